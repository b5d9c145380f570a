"""Arrays that are made from a rule, or from other arrays."""

import math
from typing import Any

import numpy as np

__all__ = [
    "arange", "column_stack", "diag", "expand_dims", "flip", "hstack", "linspace", "roll", "tril",
    "triu", "vstack",
]  # fmt: skip


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    if stop is None:
        start, stop = 0, start
    if np.asarray(start + stop + step).dtype.kind in "iu":
        return np.array(range(start, stop, step), dtype)
    count = math.ceil((stop - start) / step)
    return np.array(start + np.array(range(count)) * ((start + step) - start), dtype)


def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, *, dtype: Any = None
) -> Any:
    places, parts = np.array(range(num)), num - 1 if endpoint else num
    step = (stop - start) / max(parts, 1)
    points = np.array(places, np.asarray(step).dtype) * step + start
    return np.array(np.where((places == parts) & (parts > 0), stop, points), dtype)


def diag(v: Any, k: Any = 0) -> Any:
    v = np.asarray(v)
    if v.ndim == 2:
        return v.diagonal(k)
    if k != 0:
        v = np.concatenate((v, np.zeros(abs(k), v.dtype)))
    places = arange(np.size(v))
    return np.where(places - places[:, None] == k, v if k <= 0 else v[:, None], v.dtype.type(0))


def triu(m: Any, k: Any = 0) -> Any:
    m = np.asarray(m)
    return np.where(_above(m) >= k, m, m.dtype.type(0))


def tril(m: Any, k: Any = 0) -> Any:
    m = np.asarray(m)
    return np.where(_above(m) <= k, m, m.dtype.type(0))


def _above(m: Any) -> Any:
    return arange(np.size(m, -1)) - arange(np.size(m, -2))[:, None]


def flip(m: Any, axis: Any = None) -> Any:
    m = np.asarray(m)
    for each in tuple(range(m.ndim)) if axis is None else (axis,):
        m = np.swapaxes(np.swapaxes(m, each, 0)[::-1], each, 0)
    return m


def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    if axis is None and a.ndim > 1:
        return roll(a.ravel(), shift, 0).reshape(a.shape)
    a = np.swapaxes(a, axis or 0, 0)
    return np.swapaxes(a[(arange(np.size(a, 0)) - shift) % len(a)], axis or 0, 0)


def expand_dims(a: Any, axis: Any) -> Any:
    a = np.asarray(a)
    place = axis % (a.ndim + 1)
    return a[None].transpose((*range(1, place + 1), 0, *range(place + 1, a.ndim + 1)))


def vstack(arrays: Any, /) -> Any:
    return np.concatenate(
        [each if np.ndim(each) > 1 else np.reshape(each, (1, -1)) for each in arrays]
    )


def hstack(arrays: Any, /) -> Any:
    arrays = [each if np.ndim(each) else np.reshape(each, 1) for each in arrays]
    return np.concatenate(arrays, min(np.ndim(arrays[0]) - 1, 1))


def column_stack(arrays: Any, /) -> Any:
    return np.concatenate(
        [each if np.ndim(each) > 1 else np.reshape(each, (-1, 1)) for each in arrays], 1
    )
