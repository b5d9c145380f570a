"""Types and arithmetic of single numbers, by NumPy's rules and Python's."""
