"""The functions that a kernel may call, from Python, NumPy and hetero."""
