"""Random numbers for kernels.

Each number is computed from a seed, an index and a draw, with no state. So the results do not
depend on the device, or on how a launch is cut into tiles.
"""

import math
from typing import Any

import numpy as np

__all__ = ["normal", "philox", "uniform"]

_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = (0, 1, 2, 3, 4, 5, 6, 7, 8, 9)  # a loop over a tuple is unrolled
_LOW_HALF = 0xFFFFFFFF

# These go in the counter's last word, to keep the distributions independent. Users' saved results
# depend on them, so they must never change.
_UNIFORM, _NORMAL = 0, 1


def philox(counter: Any, key: Any) -> tuple[Any, Any, Any, Any]:
    """Return four random uint32, from a `counter` of four uint32 and a `key` of two.

    This is the generator Philox4x32-10 of Salmon et al. (2011).
    """
    first, second, third, fourth = counter
    first, second, third, fourth = _word(first), _word(second), _word(third), _word(fourth)
    low_key, high_key = key
    for number in _ROUNDS:
        low, high = _halves(np.uint64(first) * _MULTIPLIERS[0])
        other_low, other_high = _halves(np.uint64(third) * _MULTIPLIERS[1])
        first = other_high ^ second ^ _word(int(low_key) + number * _KEY_STEPS[0])
        third = high ^ fourth ^ _word(int(high_key) + number * _KEY_STEPS[1])
        second, fourth = other_low, low
    return first, second, third, fourth


def uniform(seed: Any, index: Any, draw: Any = 0, dtype: Any = np.float32) -> Any:
    """Return a random number in [0, 1), as float32 or float64.

    The same seed, index and draw always give the same number. Pass the work-item's id as `index`,
    and count `draw` up to get several numbers in one work-item.
    """
    words = _words(seed, index, draw, _UNIFORM)
    return _fraction(words[0], words[1], dtype)


def normal(seed: Any, index: Any, draw: Any = 0, dtype: Any = np.float32) -> Any:
    """Return a normally distributed number with mean 0 and variance 1.

    The arguments are those of `uniform`. The two results are independent, even for equal arguments.
    """
    words = _words(seed, index, draw, _NORMAL)
    radius = np.sqrt(-2 * np.log(1 - _fraction(words[0], words[1], dtype)))
    return radius * np.cos(math.tau * _fraction(words[2], words[3], dtype))


def _words(seed: Any, index: Any, draw: Any, distribution: int) -> tuple[Any, Any, Any, Any]:
    low, high = _halves(index)
    return philox((low, high, draw, distribution), _halves(seed))


def _word(number: Any) -> Any:
    """Return the low 32 bits. The `| 0` refuses a float, which `int` would silently truncate."""
    return np.uint32(int(number | 0) & _LOW_HALF)


def _halves(number: Any) -> tuple[Any, Any]:
    return _word(number), _word(int(number) >> 32)


def _fraction(first: Any, second: Any, dtype: Any) -> Any:
    """Return a number in [0, 1), of only as many bits as `dtype` holds, so it is never 1."""
    if np.dtype(dtype) == np.float64:
        return np.float64(int(first) << 21 | int(second >> 11)) * 2.0**-53
    if np.dtype(dtype) == np.float32:
        return np.float32(np.int32(first >> 8)) * 2.0**-24
    raise TypeError("the dtype of a random number must be np.float32 or np.float64.")
