"""Runs the stencil steps of a graph several at a time, with the same results."""
