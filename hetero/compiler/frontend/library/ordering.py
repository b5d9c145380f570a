"""Searching sorted arrays, and sorting those that are too long for registers. NaN comes last."""

import math
import operator
from typing import Any

import numpy as np

from hetero.compiler.frontend.library import intrinsics
from hetero.compiler.frontend.library.intrinsics import at, put

__all__ = ["digitize", "interp", "percentile", "quantile", "searchsorted"]


def _is_before(a: Any, b: Any) -> Any:
    return (a < b) | ((b != b) & (a == a))


def searchsorted(a: Any, v: Any, side: Any = "left") -> Any:
    a = np.asarray(a)
    if a.ndim != 1 or side not in ("left", "right"):
        raise TypeError('np.searchsorted takes a 1-D array, and a side of "left" or "right".')
    return intrinsics.each(_place, np.asarray(v), a, side == "right")


def _place(x: Any, a: Any, is_right: Any) -> Any:
    """The rounds depend only on the length, so work-items stay in step."""
    first, count = 0, len(a)
    while count > 0:
        half = count // 2
        middle = at(a, first + half)
        is_past = ~_is_before(x, middle) if is_right else _is_before(middle, x)
        first = first + (count - half) if is_past else first
        count = half
    return np.int64(first)


def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    assert len(bins) < 2 or bins[0] <= bins[-1], "np.digitize takes bins that increase"
    return intrinsics.each(_place, np.asarray(x), np.asarray(bins), not right)


def interp(x: Any, xp: Any, fp: Any) -> Any:
    assert len(xp) == len(fp), "np.interp needs as many values as points"
    return intrinsics.each(_interpolated, np.asarray(x, float), np.asarray(xp), np.asarray(fp))


def _interpolated(x: Any, xp: Any, fp: Any) -> Any:
    after = _place(x, xp, True)
    low, high = max(after - 1, 0), min(after, len(xp) - 1)
    (x0, y0), (x1, y1) = [(float(xp[k]), float(fp[k])) for k in (low, high)]
    if x != x:
        return x
    return x.dtype.type(y0 if low == high or x == x0 else (y1 - y0) / (x1 - x0) * (x - x0) + y0)


def quantile(a: Any, q: Any) -> Any:
    return intrinsics.each(_quantile, q, np.sort(a, None))


def percentile(a: Any, q: Any) -> Any:
    return quantile(a, np.divide(q, 100))


def _quantile(q: Any, ordered: Any) -> Any:
    if not 0 <= q <= 1:
        raise ValueError("a quantile must be from 0 to 1, and a percentile from 0 to 100")
    place = q * (len(ordered) - 1)
    below = int(place)
    low, high = ordered[below], ordered[min(below + 1, len(ordered) - 1)]
    part = place - below
    result = low + (high - low) * part if part < 0.5 else high - (high - low) * (1 - part)
    return result if ordered[-1] == ordered[-1] else math.nan


def middle_of(middle: Any, beside: Any, is_even: Any, is_nan: Any) -> Any:
    if middle.dtype.kind in "biu":
        middle, beside = middle.astype(float), beside.astype(float)
    return math.nan if is_nan else (middle + beside) / 2 if is_even else middle


def median_in_place(a: Any) -> Any:
    count, lower, upper, has_nan = len(a), a.dtype.type(0), a.dtype.type(0), (a != a).any()
    _merge_exchange(a, None, operator.lt)
    if count > 0:
        lower, upper = at(a, (count - 1) // 2), at(a, count // 2)
    return middle_of(lower, upper, count % 2 == 0, count == 0 or has_nan)


def sort_in_place(keys: Any, places: Any) -> None:
    """Sort `keys`, and move `places` along with them. Those settle ties, so the sort is stable."""
    _merge_exchange(keys, places, _is_before)


def _merge_exchange(keys: Any, places: Any, is_before: Any) -> None:
    """Batcher's network as loops. No index depends on data, so work-items stay in step."""
    count = len(keys)
    levels = max(count - 1, 1).bit_length()
    for level in range(levels - 1, -1, -1):
        bit = 1 << level
        for turn in range(levels - level):
            distance, wanted = ((1 << levels - turn) - bit, bit) if turn else (bit, 0)
            for pair in range((count + 1) // 2):
                k = pair + (pair & -bit) + wanted
                if k + distance < count:
                    _order(keys, places, k, k + distance, is_before)


def _order(keys: Any, places: Any, j: Any, k: Any, is_before: Any) -> None:
    first, second = at(keys, j), at(keys, k)
    swaps = is_before(second, first)
    if places is not None:
        swaps |= ~is_before(first, second) & (at(places, k) < at(places, j))
    for a in (keys,) if places is None else (keys, places):
        first, second = at(a, j), at(a, k)
        put(a, j, np.where(swaps, second, first))
        put(a, k, np.where(swaps, first, second))
