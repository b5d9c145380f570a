"""Helpers in the kernel language, which the templates of expressions call."""

import math
from typing import Any

import numpy as np

from hetero import random
from hetero.compiler.frontend.library.intrinsics import differentiate_as
from hetero.compiler.frontend.library.statistics import length_from as length_from
from hetero.language.gradients import stop_gradient as stop_gradient

_SMALL_MEAN = 10  # below it, a count is drawn by inversion, and above it by rejection
_DRAWS = 2**16  # that are set aside for one beta variable


def checked(index: Any, length: int, axis: int) -> Any:
    """An index as a position from the start."""
    place = int(index)
    if place < -length or place >= length:
        raise IndexError(f"index {place} is out of bounds for axis {axis} with size {length}")
    return place + length if place < 0 else place


def within(index: Any, size: int) -> Any:
    if not 0 <= index < size:
        raise ValueError(f"index {index} is out of bounds for an array of size {size}")
    return np.int64(index)


def precedes(first: Any, second: Any) -> Any:
    """The order of a sort, in which NaN comes last."""
    return (first < second) | ((second != second) & (first == first))


def search(sorted: Any, value: Any, is_right: bool) -> Any:
    """How many elements precede `value`, or with `is_right`, do not follow it."""
    low, high = 0, len(sorted)
    while low < high:
        middle = (low + high) >> 1
        seen = sorted[middle]
        is_later = not precedes(value, seen) if is_right else precedes(seen, value)
        low, high = (middle + 1, high) if is_later else (low, middle)
    return np.int64(low)


def interpolated(places: Any, values: Any, x: Any) -> Any:
    after = int(search(places, x, True))
    low, high = max(after - 1, 0), min(after, len(places) - 1)
    if x != x:
        return values.dtype.type(x)
    if low == high:
        return values[low]
    slope = (values[high] - values[low]) / (places[high] - places[low])
    line = slope * (x - places[low]) + values[low]
    is_exact = x == places[low] or values[low] == values[high]  # also if the slope is not finite
    return differentiate_as(values[low], line) if is_exact else line


def uneven_bin(edges: Any, value: Any) -> Any:
    """The bin of a value, or else -1. The last bin has both its edges."""
    found = min(search(edges, value, True), len(edges) - 1) - 1
    return np.int64(found if value <= edges[-1] else -1)


def even_bin(edges: Any, value: Any) -> Any:
    """The bin of a value among edges that are evenly spaced but for rounding, or else -1."""
    last = len(edges) - 2
    scale = (last + 1) / (edges[last + 1] - edges[0])
    guess = min(max(int(np.int64((value - edges[0]) * scale)), 0), last)
    guess -= int(value < edges[guess])
    guess += int((value >= edges[guess + 1]) & (guess < last))
    return np.int64(guess if (edges[0] <= value) & (value <= edges[last + 1]) else -1)


def reflected(place: int, length: int, repeats_edge: int) -> int:
    """The position that a pad by mirrors reads."""
    period = max(2 * (length - 1 + repeats_edge), 1)
    place %= period
    return place if place < length else period - place - repeats_edge


# --- Random numbers. Each element has an index of its own, and counts its draws from `first`.


def integer(seed: Any, index: Any, low: Any, top: Any) -> Any:
    """A number from `low` to `low + top`, as uint64. Trying again leaves no bias."""
    mask = top
    for shift in (1, 2, 4, 8, 16, 32):
        mask |= mask >> shift
    key, draw = (seed, seed >> 32), 0
    while True:
        words = random.philox((index, index >> 32, draw, 2), key)
        for high, rest in (words[:2], words[2:]):
            bits = (np.uint64(high) << 32 | np.uint64(rest)) & mask
            if bits <= top:
                return low + bits
        draw += 1


def uniform(seed: Any, index: Any, kind: Any) -> Any:
    return random.uniform(seed, index, 0, kind)


def normal(seed: Any, index: Any, kind: Any) -> Any:
    return random.normal(seed, index, 0, kind)


def exponential(seed: Any, index: Any, kind: Any, first: int = 0) -> Any:
    return -np.log1p(-random.uniform(seed, index, first, kind))


def gamma(seed: Any, index: Any, kind: Any, shape: Any, first: int = 0) -> Any:
    """The method of Marsaglia and Tsang (2000). A shape under 1 is raised by 1, and scaled back."""
    if not shape > 0:
        return shape * 0
    scale = (1 - random.uniform(seed, index, first, kind)) ** (1 / shape) if shape < 1 else kind(1)
    middle, draw = (shape + 1 if shape < 1 else shape) - 1 / 3, first
    while True:
        draw += 1
        z = random.normal(seed, index, draw, kind)
        cube = (1 + z / np.sqrt(9 * middle)) ** 3
        limit = z * z / 2 + middle * (1 - cube + np.log(cube))
        if cube > 0 and not -exponential(seed, index, kind, draw) >= limit:
            return scale * middle * cube


def beta(seed: Any, index: Any, kind: Any, a: Any, b: Any, first: int = 0) -> Any:
    share = gamma(seed, index, kind, a, first)
    total = share + gamma(seed, index, kind, b, first + _DRAWS // 2)
    # For tiny parameters both may underflow, and nearly every result is 0 or 1.
    return (
        share / total
        if total
        else kind(random.uniform(seed, index, first + _DRAWS - 1, kind) * (a + b) < a)
    )


def poisson(seed: Any, index: Any, kind: Any, mean: Any) -> Any:
    """For large means, the transformed rejection of Hörmann (1993)."""
    if not mean >= _SMALL_MEAN:
        count, time = 0, exponential(seed, index, kind)
        while time < mean:
            count += 1
            time += exponential(seed, index, kind, count)
        return np.int64(count)
    b, draw = 0.931 + 2.53 * np.sqrt(mean), 0
    a = -0.059 + 0.02483 * b
    while True:
        u, v = (
            random.uniform(seed, index, draw, kind) - 0.5,
            random.uniform(seed, index, draw + 1, kind),
        )
        edge, draw = 0.5 - abs(u), draw + 2
        found = np.floor((2 * a / edge + b) * u + mean + 0.43)
        if edge >= 0.07 and v <= 0.9277 - 3.6224 / (b - 2):
            return np.int64(found)
        height = np.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b))
        if found >= 0 and height <= found * np.log(mean) - mean - math.lgamma(found + 1):
            return np.int64(found)


def binomial(seed: Any, index: Any, kind: Any, trials: Any, chance: Any) -> Any:
    """Halves the trials by drawing their median, which is a beta variable, until few are left."""
    count, left, draw = 0, int(trials), 0
    while left > 2 * _SMALL_MEAN:
        half = (left + 1) // 2
        median = beta(seed, index, kind, kind(half), kind(left + 1 - half), draw)
        if median < chance:
            count, left, chance = count + half, left - half, (chance - median) / (1 - median)
        else:
            left, chance = half - 1, chance / median
        draw += _DRAWS
    for trial in range(left):
        count += int(random.uniform(seed, index, draw + trial, kind) < chance)
    return np.int64(count)
