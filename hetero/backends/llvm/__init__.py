"""The typed intrinsics that generated Python calls, for numba and numba.cuda."""
