"""Barriers, group operations and atomics: what work-items do together."""
