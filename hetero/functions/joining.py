"""Joins, repeats, rolls and pads arrays."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from hetero.arrays import creation
from hetero.arrays.array import Array
from hetero.expressions import conversion
from hetero.expressions.building import apply, lent, refuse_devices
from hetero.expressions.conversion import INDEX, asarray, positions, rearranged
from hetero.expressions.operations import element_formula
from hetero.functions import reducing, views
from hetero.functions.creation import mgrid
from hetero.functions.indexing import of_positions, remapped, take
from hetero.runtime.memory.storage import contents_of, region_of

# For each mode of `pad`, the position that is read, from one that may be outside and the length.
_PADDINGS = {
    "edge": "min(max({0} - {1}, 0), {2} - 1)",
    "wrap": "({0} - {1}) % {2}",
    "reflect": "routines.reflected({0} - {1}, {2}, 0)",
    "symmetric": "routines.reflected({0} - {1}, {2}, 1)",
}


def along(axis: int, part: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, part)


def concatenate(
    arrays: Any, /, axis: int | None = 0, out: Any = None, *, dtype: Any = None
) -> Array:
    parts = conversion.arrays(*arrays)
    if not parts:
        raise ValueError("need at least one array to concatenate")
    if axis is None:
        parts, axis = [each.reshape(-1) for each in parts], 0
    if not parts[0].ndim:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis, shapes = normalize_axis_index(axis, parts[0].ndim), [each.shape for each in parts]
    if len({(len(each), each[:axis], each[axis + 1 :]) for each in shapes}) > 1:
        raise ValueError(f"arrays of shapes {shapes} cannot be joined along axis {axis}.")
    shape = (*shapes[0][:axis], sum(each[axis] for each in shapes), *shapes[0][axis + 1 :])
    device = parts[0].device
    result = creation.empty(
        shape, conversion.chosen(dtype, conversion.common_type(parts), device), device
    )
    start = 0
    for part in parts:
        if not np.can_cast(part.dtype, result.dtype, "same_kind"):
            raise TypeError(
                f"cannot cast from {part.dtype} to {result.dtype} by the rule 'same_kind'."
            )
        if part.device is not device:
            refuse_devices(device, part.device)
        result[along(axis, slice(start, start := start + part.shape[axis]))] = part
    return conversion.delivered(result, out, "same_kind")


def stack(arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None) -> Array:
    parts = conversion.arrays(*arrays)
    if len({each.shape for each in parts}) != 1:
        raise ValueError("stack needs at least one array, and all must have the same shape.")
    axes: list[int | None] = list(range(parts[0].ndim))
    axes.insert(place := normalize_axis_index(axis, len(axes) + 1), None)
    return concatenate([_with_axes(each, tuple(axes)) for each in parts], place, out, dtype=dtype)


def _with_axes(x: Array, axes: tuple[int | None, ...]) -> Array:
    """A view if `x` is computed, and otherwise an expression that will be fused with its store."""
    if contents_of(x).form is None:
        return rearranged(lent(x), axes)
    return x[tuple(None if each is None else slice(None) for each in axes)]  # type: ignore[no-any-return]


def vstack(tup: Any, *, dtype: Any = None) -> Array:
    return concatenate(list(map(views.atleast_2d, conversion.arrays(*tup))), 0, dtype=dtype)


def hstack(tup: Any, *, dtype: Any = None) -> Array:
    parts = [each if each.ndim else each[None] for each in conversion.arrays(*tup)]
    return concatenate(parts, int(bool(parts) and parts[0].ndim > 1), dtype=dtype)


def dstack(tup: Any) -> Array:
    return concatenate(list(map(views.atleast_3d, conversion.arrays(*tup))), 2)


def column_stack(tup: Any) -> Array:
    return concatenate([e.reshape(-1, 1) if e.ndim < 2 else e for e in conversion.arrays(*tup)], 1)


def append(arr: Any, values: Any, axis: int | None = None) -> Array:
    return concatenate((arr, values), axis)


def delete(arr: Any, obj: Any, axis: int | None = None) -> Array:
    arr = asarray(arr).reshape(-1) if axis is None else asarray(arr)
    place = normalize_axis_index(axis or 0, arr.ndim)
    kept = creation.full(arr.shape[place], True, device=arr.device)
    kept[list(obj) if isinstance(obj, tuple) else obj] = False
    return arr[along(place, kept)]  # type: ignore[no-any-return]


def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Array:
    arr = asarray(arr).reshape(-1) if axis is None else asarray(arr)
    moved, values = views.moveaxis(arr, axis or 0, 0), asarray(values, arr.dtype, device=arr.device)
    places = np.arange(*obj.indices(len(moved))) if isinstance(obj, slice) else np.asarray(obj)
    if (abs(places) > len(moved)).any():
        raise IndexError(f"index {obj} is out of bounds for an axis with size {len(moved)}")
    values = conversion.array(values, copy=None, ndmin=arr.ndim)
    values = views.moveaxis(values, axis or 0, 0) if places.ndim else values
    places = np.where(places < 0, places + len(moved), places).ravel()
    places = places.repeat(len(values)) if places.size == 1 else places
    places[np.argsort(places, kind="stable")] += np.arange(len(places))
    result = creation.empty((len(moved) + len(places), *moved.shape[1:]), arr.dtype, arr.device)
    is_old = creation.full(len(result), True, device=arr.device)
    is_old[places], result[places] = False, values
    result[is_old] = moved
    return views.moveaxis(result, 0, axis or 0)  # type: ignore[no-any-return]


def block(arrays: Any) -> Array:
    def depth_of(part: Any) -> int:
        return 1 + depth_of(part[0]) if isinstance(part, list) else 0

    def joined(part: Any, depth: int) -> Array:
        if depth_of(part) != depth:
            raise ValueError("the lists of a block must all be nested equally deeply.")
        if not depth:
            return conversion.array(part, copy=None, ndmin=depth_of(arrays), device=device)
        pieces = [joined(each, depth - 1) for each in part]
        rank = max(each.ndim for each in pieces)
        return concatenate([conversion.array(e, copy=None, ndmin=rank) for e in pieces], -depth)

    device = conversion.device_among([arrays])
    return joined(arrays, depth_of(arrays))


class _JoiningIndex:
    """Like NumPy's object of the same name: index it with arrays, numbers and slices."""

    def __init__(self, join: Callable[[list[Array]], Array]) -> None:
        self._join = join

    def __getitem__(self, key: Any) -> Array:
        parts = key if isinstance(key, tuple) else (key,)
        with conversion.device_among(parts):
            given = conversion.operands(*(mgrid[e] if isinstance(e, slice) else e for e in parts))
            dtype = conversion.common_type(given)
            return self._join([views.atleast_1d(asarray(each, dtype)) for each in given])


r_, c_ = _JoiningIndex(concatenate), _JoiningIndex(column_stack)


def roll(a: Any, shift: Any, axis: Any = None) -> Array:
    a = asarray(a)
    if axis is None and a.ndim != 1:
        return roll(a.reshape(-1), shift, 0).reshape(a.shape)
    axes = normalize_axis_tuple(0 if axis is None else axis, a.ndim, allow_duplicate=True)
    shifts = dict.fromkeys(axes, 0)
    for step, place in np.broadcast(np.asarray(shift), axes):
        shifts[place] += operator.index(step)

    def index_for(place: int, numbers: Array) -> Array:
        if place not in shifts:
            return numbers
        length = a.shape[place]
        return of_positions("({0} + {1}) % {2}", numbers, -shifts[place] % max(length, 1), length)

    return remapped(a, a.shape, index_for)


def tile(A: Any, reps: Any) -> Array:  # noqa: N803
    counts = np.broadcast_shapes(reps)
    x = conversion.array(A, copy=None, ndmin=len(counts))
    counts = (1,) * (x.ndim - len(counts)) + counts
    pairs = [each for pair in zip(counts, x.shape, strict=True) for each in pair]
    axes = tuple(each for axis in range(x.ndim) for each in (None, axis))
    return _spread(x, axes, pairs, list(map(operator.mul, counts, x.shape)))


def _spread(x: Array, axes: tuple[int | None, ...], lengths: Sequence[int], shape: Any) -> Array:
    return conversion.expanded(rearranged(lent(x), axes), tuple(lengths)).reshape(shape)


def repeat(a: Any, repeats: Any, axis: int | None = None) -> Array:
    a = asarray(a).reshape(-1) if axis is None else asarray(a)
    place = normalize_axis_index(axis or 0, a.ndim)
    before, length, after = a.shape[:place], a.shape[place], a.shape[place + 1 :]
    if np.size(repeats) == 1:
        if (count := operator.index(np.ravel(repeats)[0])) < 0:
            raise ValueError("repeats may not be negative.")
        axes = (*range(place + 1), None, *range(place + 1, a.ndim))
        return _spread(a, axes, (*before, length, count, *after), (*before, length * count, *after))
    counts = conversion.astype(conversion.arrays(a, repeats)[1], INDEX)
    if counts.shape != (length,) or (length and counts.min() < 0):
        raise ValueError(f"repeats must be one count, or {length} of them, and none negative.")
    ends = reducing.accumulated(np.add, counts, 0)
    numbers = positions((int(ends[-1]) if length else 0,), a.device)
    search = element_formula("routines.search({0}, {1}, True)", INDEX, 2, 1, 1)
    return take(a, apply(search, [region_of(ends), contents_of(numbers)], numbers.shape), place)


def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Array:
    x, widths = asarray(array), np.asarray(pad_width)
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError(f"pad_width must be integers, none of them negative, not {pad_width!r}.")
    sides = np.broadcast_to(widths, (x.ndim, 2)).tolist()
    shape = tuple(length + sum(pair) for length, pair in zip(x.shape, sides, strict=True))
    if mode in ("constant", "empty"):
        return _padded_by_constants(x, shape, sides, np.broadcast_to(constant_values, (x.ndim, 2)))
    if mode not in _PADDINGS:
        raise ValueError(f"pad has no mode {mode!r}. It has constant, {', '.join(_PADDINGS)}.")
    if not x.size and 0 not in shape:
        raise ValueError(f"an empty axis can be padded only with a constant, not by {mode!r}.")

    def index_for(axis: int, numbers: Array) -> Array:
        index = of_positions(_PADDINGS[mode], numbers, sides[axis][0], x.shape[axis])
        return index if any(sides[axis]) else numbers

    return remapped(x, shape, index_for)


def _padded_by_constants(x: Array, shape: Any, sides: list[list[int]], values: Any) -> Array:
    result = creation.empty(shape, x.dtype, x.device)
    inside = [slice(pair[0], pair[0] + length) for pair, length in zip(sides, x.shape, strict=True)]
    result[(*inside, ...)] = x
    for axis, part in enumerate(inside):
        result[along(axis, slice(part.start))] = values[axis, 0]
        result[along(axis, slice(part.stop, None))] = values[axis, 1]
    return result
