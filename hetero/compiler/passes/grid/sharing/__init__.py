"""Lets several threads share the rounds of one work-item's loop."""
