"""Plain loops, as users write them, beside the tuned code of NumPy, PyTorch, JAX and CuPy."""
