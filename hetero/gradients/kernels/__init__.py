"""Launches as steps of a tape, and the running of their adjoints."""
