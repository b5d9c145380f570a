"""Transformations of the loops inside a work-item."""
