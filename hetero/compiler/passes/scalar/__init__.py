"""Optimisations of one work-item's arithmetic and branches."""
