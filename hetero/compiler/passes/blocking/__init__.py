"""Runs a block of work-items together on a CPU, so that their loops share the caches."""
