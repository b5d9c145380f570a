"""Answers questions about the loops in a work-item, for the schedules that tile or share them."""
