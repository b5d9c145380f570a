"""Chooses a device when the user has named none."""
