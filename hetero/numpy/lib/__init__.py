"""The part of `numpy.lib` that works on device arrays."""

from hetero.numpy.lib import stride_tricks

__all__ = ["stride_tricks"]
