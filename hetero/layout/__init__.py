"""Conversions between separate arrays (SoA) and interleaved records (AoS)."""

from hetero.layout.interleaving import deinterleave, interleave

__all__ = ["deinterleave", "interleave"]
