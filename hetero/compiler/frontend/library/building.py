"""Arrays that are made from a rule, or from other arrays."""

import math
from typing import Any

import numpy as np

from hetero.compiler.frontend.library import intrinsics

__all__ = [
    "append", "arange", "ascontiguousarray", "column_stack", "diag", "expand_dims", "fill_diagonal",
    "flatnonzero", "flip", "fliplr", "flipud", "hstack", "linspace", "meshgrid", "nonzero",
    "repeat", "roll", "select", "take", "tile", "tril", "triu", "unravel_index", "vstack",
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
    step = (1.0 * stop - start) / max(parts, 1)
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


def append(arr: Any, values: Any, axis: Any = None) -> Any:
    if axis is None:
        return np.concatenate((np.ravel(arr), np.ravel(values)))
    return np.concatenate((arr, values), axis)


def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    return np.array(a, dtype)


def flipud(m: Any) -> Any:
    return flip(m, 0)


def fliplr(m: Any) -> Any:
    return flip(m, 1)


def fill_diagonal(a: Any, val: Any) -> None:
    places = arange(min(np.shape(a)))
    a[places, places] = val


def take(a: Any, indices: Any, axis: Any = None) -> Any:
    if axis is None:
        return np.ravel(a)[np.asarray(indices)]
    key: Any = *[slice(None)] * (axis % np.ndim(a)), np.asarray(indices)
    return np.asarray(a)[key]


def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    return take(a, arange(np.size(a, axis) * repeats) // repeats, axis)


def tile(A: Any, reps: Any) -> Any:  # noqa: N803
    a, counts = np.asarray(A), reps if isinstance(reps, tuple | list) else (reps,)
    a = a.reshape((1,) * (len(counts) - a.ndim) + np.shape(a))
    for axis, count in enumerate(counts, a.ndim - len(counts)):
        a = take(a, arange(np.size(a, axis) * count) % np.size(a, axis), axis)
    return a


def meshgrid(*xi: Any, indexing: Any = "xy") -> Any:
    axes = [1 - k if indexing == "xy" and k < 2 <= len(xi) else k for k in range(len(xi))]
    shape = tuple(np.size(xi[k]) for k in axes)
    lines = [np.ravel(x)[(..., *[None] * (len(xi) - 1 - k))] for k, x in zip(axes, xi)]  # noqa: B905
    return tuple(np.full(shape, line) for line in lines)


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        default = np.where(condition, choice, default)
    return default


def unravel_index(indices: Any, shape: Any) -> Any:
    rest = np.int64(indices)
    found: Any = ()
    for length in shape[::-1]:
        rest, found = rest // length, (rest % length, *found)
    if np.any(rest != 0):
        raise ValueError(f"np.unravel_index got an index that is outside the shape {shape}")
    return found


def masked(a: Any, mask: Any) -> Any:
    """Return `a[mask]`. Every element is copied, and the next overwrites it unless it is kept."""
    if mask.ndim != a.ndim:
        return a[nonzero(mask)]
    keeps, count = np.ravel(mask & np.ones_like(a, bool)), 0
    kept = intrinsics.writable(a.ravel(), "this picks elements by a mask")
    for k in range(len(kept)):
        intrinsics.put(kept, count, intrinsics.at(kept, k))
        count += int(intrinsics.at(keeps, k))
    return kept[:count]


def flatnonzero(a: Any) -> Any:
    return masked(arange(np.size(a)), np.ravel(a) != 0)


def nonzero(a: Any) -> Any:
    return (flatnonzero(a),) if np.ndim(a) == 1 else unravel_index(flatnonzero(a), np.shape(a))


def as_list(a: Any) -> Any:
    return [as_list(each) for each in a] if np.ndim(a) else a.item()


def item(a: Any, /, *index: Any) -> Any:
    if len(index) > 1:
        return a[index].item()
    return (a.ravel()[index] if index else a.reshape(1)[0]).item()
