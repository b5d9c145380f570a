"""Sorting and searching, and the sets that are built on them."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from hetero.arrays import creation
from hetero.arrays.array import Array
from hetero.expressions import conversion, masks
from hetero.expressions.building import apply, formula, lent
from hetero.expressions.conversion import BOOL, INDEX, asarray
from hetero.expressions.operations import element_formula, spelling
from hetero.functions import elementwise, indexing, joining, reductions, views
from hetero.functions.indexing import take, take_along_axis
from hetero.primitives import copying
from hetero.primitives.sorting import coding_for, sort_rows
from hetero.runtime.device.devices import scope
from hetero.runtime.memory.storage import contents_of, region_of


def _by_rows(x: Array, axis: int, *, gives_order: bool) -> Array:
    if x.dtype.names:
        raise TypeError("records cannot be sorted. Index them with the lexsort of their fields.")
    moved = views.moveaxis(x, axis, -1)
    rows = moved.reshape(math.prod(moved.shape[:-1]), moved.shape[-1])
    keys = Array(copying.dense(region_of(rows))).view(f"u{x.itemsize}")
    result = Array(sort_rows(region_of(keys), coding_for(x.dtype), gives_order=gives_order))
    result = (result if gives_order else result.view(x.dtype)).reshape(moved.shape)
    return views.moveaxis(result, -1, axis)  # type: ignore[no-any-return]


def _line(a: Any, axis: int | None) -> tuple[Array, int]:
    x = asarray(a).reshape(-1) if axis is None else asarray(a)
    return x, normalize_axis_index(axis or 0, x.ndim)


def _opposite(x: Array) -> Any:
    """Numbers in the opposite order, except that NaN stays last."""
    return ~x if x.dtype.kind in "biu" else -x


def sort(
    a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None, descending: bool = False
) -> Array:
    x, place = _line(a, axis)
    needs_order = stable or kind in ("stable", "mergesort") or scope.tape  # bits have no gradient
    if x.dtype.kind == "c" or (x.dtype.kind in "fV" and needs_order):
        return take_along_axis(x, argsort(x, place, descending=descending), place)
    if descending:
        return _opposite(_by_rows(_opposite(x), place, gives_order=False))  # type: ignore[no-any-return]
    return _by_rows(x, place, gives_order=False)


def argsort(
    a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None, descending: bool = False
) -> Array:
    """Like NumPy's, and always stable."""
    x, place = _line(a, axis)
    x = _opposite(x) if descending else x
    if x.dtype.kind == "c":
        nans = formula("np.uint8(2 * np.isnan({0}.real) + np.isnan({0}.imag))", np.dtype("u1"), x)
        return lexsort((x.imag, x.real, nans), place)
    if x.dtype.kind in "fV" and not x.dtype.names:  # equal numbers must have equal bits
        x = conversion.typed(
            "{1} if {0} != {0} else {2} if {0} == 0 else {0}", x.dtype, lent(x), np.nan, 0
        )
    return _by_rows(x, place, gives_order=True)


def lexsort(keys: Any, axis: int = -1) -> Array:
    first, *others = conversion.arrays(*(views.unstack(keys) if isinstance(keys, Array) else keys))
    order = argsort(first, axis)
    for key in others:
        order = take_along_axis(order, argsort(take_along_axis(key, order, axis), axis), axis)
    return order


def partition(a: Any, kth: Any, axis: int | None = -1) -> Array:
    """Like NumPy's. It sorts the whole axis, which is one of the results that NumPy allows."""
    return sort(a, axis)


def argpartition(a: Any, kth: Any, axis: int | None = -1) -> Array:
    """Like NumPy's. It sorts the whole axis, which is one of the results that NumPy allows."""
    return argsort(a, axis)


def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Array:
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}.")
    a, v = conversion.arrays(a, v)
    if a.ndim != 1:
        raise ValueError(f"searchsorted searches a vector, not an array of shape {a.shape}.")
    dtype = conversion.common_type([a, v])
    line = region_of(asarray(a if sorter is None else take(a, sorter), dtype))
    template = f"routines.search({{0}}, {spelling(dtype)}({{1}}), {side == 'right'})"
    return apply(element_formula(template, INDEX, 2, 1, 1), [line, contents_of(v)], v.shape)


def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    x, bins = conversion.arrays(x, bins)
    if len(bins) and bins[-1] < bins[0]:
        return len(bins) - digitize(x, bins[::-1], right)
    return searchsorted(bins, x, "left" if right else "right")


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Array:
    x, xp, fp = conversion.arrays(x, xp, fp)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError("xp and fp must be vectors of one length, with at least one element.")
    x, xp = asarray(x, float), asarray(xp, float)
    fp = asarray(fp, complex if fp.dtype.kind == "c" else float)
    operation = element_formula("routines.interpolated({0}, {1}, {2})", fp.dtype, 3, 1, 2)
    result = apply(operation, [region_of(xp), region_of(fp), contents_of(x)], x.shape)
    for is_outside, value in ((x < xp[:1].reshape(()), left), (x > xp[-1:].reshape(()), right)):
        result = result if value is None else indexing.selected(is_outside, value, result)
    return result


def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False
) -> Any:
    x, tests = conversion.arrays(element, test_elements)
    if not tests.size:
        return creation.full(x.shape, bool(invert), BOOL, x.device)
    tests = sort(tests, None)
    nearest = take(tests, searchsorted(tests, x), mode="clip")
    return nearest != x if invert else nearest == x


def _starts(ordered: Array, equal_nan: bool) -> Array:
    """Whether each row of a sorted array differs from the one before."""
    result = creation.full(len(ordered), True, BOOL, ordered.device)
    test = "({0} != {1}) & ~(({0} != {0}) & ({1} != {1}))" if equal_nan else "{0} != {1}"
    others = tuple(range(1, ordered.ndim))
    result[1:] = reductions.any(formula(test, BOOL, ordered[1:], ordered[:-1]), others)
    return result


def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    ar = asarray(ar)
    x = ar.reshape(-1) if axis is None else views.moveaxis(ar, axis, 0)
    if x.ndim > 1 or return_index or return_inverse:
        order = lexsort(x.reshape(len(x), math.prod(x.shape[1:])).T[::-1])
        ordered = take(x, order, 0)
    else:
        ordered = sort(x)
    is_start = _starts(ordered, equal_nan and x.ndim == 1)
    starts = masks.flatnonzero(is_start)
    results = [views.moveaxis(take(ordered, starts, 0), 0, axis or 0)]
    if return_index:
        results.append(take(order, starts))
    if return_inverse:
        inverse = creation.empty(len(x), INDEX, x.device)
        indexing.effect("{0}[{1}] = {2} - 1", [inverse], order, reductions.cumsum(is_start))
        results.append(inverse.reshape(ar.shape) if axis is None else inverse)
    if return_counts:
        results.append(elementwise.diff(starts, append=len(x)))
    return tuple(results) if len(results) > 1 else results[0]


class UniqueAllResult(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    values: Array
    inverse_indices: Array


def unique_all(x: Any, /) -> UniqueAllResult:
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))


def unique_counts(x: Any, /) -> UniqueCountsResult:
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


def unique_inverse(x: Any, /) -> UniqueInverseResult:
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


def unique_values(x: Any, /) -> Any:
    return unique(x, equal_nan=False)


def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(joining.concatenate((ar1, ar2), None))


def intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    first, second = conversion.arrays(ar1, ar2)
    values = unique(asarray(first, conversion.common_type([first, second])))
    return values[isin(values, second)]


def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    first, second = conversion.arrays(ar1, ar2)
    values = first.reshape(-1) if assume_unique else unique(first)
    return values[isin(values, second, invert=True)]


def argwhere(a: Any) -> Array:
    a = asarray(a)
    return joining.stack(indexing.nonzero(views.atleast_1d(a)), 1)[:, : a.ndim]  # type: ignore[no-any-return]
