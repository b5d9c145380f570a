"""The methods of Python's ints. They ignore the sign."""

from typing import Any

import numpy as np


def bit_count(x: Any) -> Any:
    return int(np.bitwise_count(x + 0))


def bit_length(x: Any) -> Any:
    """Set every bit below the highest, and count."""
    bits = -np.uint64(x) if x < 0 else np.uint64(x)
    for shift in (1, 2, 4, 8, 16, 32):
        bits |= bits >> shift
    return int(np.bitwise_count(bits))
