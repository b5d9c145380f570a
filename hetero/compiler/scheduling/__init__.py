"""Chooses a schedule for each launch, from its sizes and from facts about its kernel."""
