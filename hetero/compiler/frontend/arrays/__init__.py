"""Arrays as a whole: arithmetic, indexing, reductions and NumPy's functions."""
