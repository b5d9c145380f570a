"""Checks a launch, plans its copies, and submits it to a device."""
