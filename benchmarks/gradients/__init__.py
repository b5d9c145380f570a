"""Gradients beside their forward runs, JAX and Warp."""
