"""Runs kernels: devices and their memory, compiling at first use, launches, and placement."""
