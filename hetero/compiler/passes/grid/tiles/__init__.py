"""Runs a tile of work-items in each group, so that they reuse their loads."""
