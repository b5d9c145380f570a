"""Compiles several steps of a stencil into one pass over memory, which is temporal blocking."""
