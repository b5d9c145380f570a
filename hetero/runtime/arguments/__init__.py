"""Turns what a user passes to a kernel into arrays and numbers."""
