"""Compiles a kernel at its first launch with each set of types, and keeps the result."""
