"""Conversions between separate arrays (SoA) and records (AoS), and which of them is faster."""

from hetero.layout.comparison import compare
from hetero.layout.interleaving import deinterleave, interleave

__all__ = ["compare", "deinterleave", "interleave"]
