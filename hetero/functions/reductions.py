"""Sums, means, extremes and their kin."""

import builtins
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from hetero.arrays import creation
from hetero.arrays.array import Array
from hetero.compiler.signature import is_half
from hetero.expressions import conversion
from hetero.expressions.building import formula, lent
from hetero.expressions.conversion import BOOL, INDEX, asarray, delivered, positions, typed
from hetero.functions import elementwise, joining, views
from hetero.functions.indexing import selected
from hetero.functions.reducing import accumulated, count_along, reduced


def _total_by(ufunc: Any, name: str, for_nan: Any = None) -> Any:
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Array:
        a = a if for_nan is None else _without_nan(a, for_nan)
        return delivered(reduced(ufunc, a, axis, dtype, keepdims, initial, where), out)

    total.__name__ = total.__qualname__ = name
    return total


def _extreme_by(ufunc: Any, name: str) -> Any:
    def extreme(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Array:
        return delivered(reduced(ufunc, a, axis, None, keepdims, initial, where), out)

    extreme.__name__ = extreme.__qualname__ = name
    return extreme


def _without_nan(a: Any, value: Any) -> Array:
    a = asarray(a)
    return a if a.dtype.kind in "biu" else selected(np.isnan(a), value, a, a.dtype)


sum, prod = _total_by(np.add, "sum"), _total_by(np.multiply, "prod")
nansum, nanprod = _total_by(np.add, "nansum", 0), _total_by(np.multiply, "nanprod", 1)
min, max = _extreme_by(np.minimum, "min"), _extreme_by(np.maximum, "max")
nanmin, nanmax = _extreme_by(np.fmin, "nanmin"), _extreme_by(np.fmax, "nanmax")
any, all = _extreme_by(np.logical_or, "any"), _extreme_by(np.logical_and, "all")


def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return reduced(np.add, asarray(a, BOOL), axis, None, keepdims)


def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Array:
    a = asarray(a)
    return delivered(max(a, axis, None, keepdims) - min(a, axis, None, keepdims), out)


def _types_of_mean(a: Array, dtype: Any) -> tuple[Any, Any]:
    """The type in which a mean is computed, and that of the result."""
    wanted = conversion.chosen(dtype, float if a.dtype.kind in "biu" else a.dtype, a.device)
    return np.dtype(np.float32) if is_half(wanted) else wanted, wanted


def _count(a: Array, axis: Any, keepdims: bool, where: Any) -> Any:
    if where is True:
        return count_along(a, axis)
    return count_nonzero(
        conversion.expanded(conversion.arrays(a, where)[1], a.shape), axis, keepdims=keepdims
    )


def _divided(total: Array, count: Any, dtype: Any) -> Array:
    is_whole = total.dtype.kind in "biu"
    return asarray(
        total / count if is_whole else typed("{} / {}", total.dtype, total, count), dtype
    )


def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Array:
    a = asarray(a)
    wide, wanted = _types_of_mean(a, dtype)
    count = _count(a, axis, keepdims, where)
    return delivered(
        _divided(reduced(np.add, a, axis, wide, keepdims, None, where), count, wanted), out
    )


def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    correction: Any = None,
) -> Array:
    a = asarray(a)
    wide, wanted = _types_of_mean(a, dtype)
    squares = squared_magnitude(asarray(a, wide) - mean(a, axis, wide, None, True, where=where))
    count = _count(a, axis, keepdims, where) - (ddof if correction is None else correction)
    count = np.maximum(count, 0) if type(count) is Array else builtins.max(count, 0)
    total = reduced(np.add, squares, axis, None, keepdims, None, where)
    del squares
    return delivered(_divided(total, count, np.empty(0, wanted).real.dtype), out)


def length_from(squares: Array) -> Any:
    """The root of a sum of squares, whose gradient at 0 is 0."""
    return formula("routines.length_from({0})", squares.dtype, lent(squares))


def squared_magnitude(x: Array) -> Any:
    if x.dtype.kind != "c":
        return x * x
    return formula("{0}.real * {0}.real + {0}.imag * {0}.imag", np.finfo(x.dtype).dtype, x)


def std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    correction: Any = None,
) -> Array:
    squares = var(a, axis, dtype, None, ddof, keepdims, where=where, correction=correction)
    root: Any = length_from(squares) if squares.dtype.kind == "f" else np.sqrt(squares)
    return delivered(root, out)


def _skipping_nan(function: Any) -> Any:
    def skipping(a: Any, *arguments: Any, where: Any = True, **keywords: Any) -> Any:
        a = asarray(a)
        return function(a, *arguments, where=(a == a) & where, **keywords)

    skipping.__name__ = skipping.__qualname__ = f"nan{function.__name__}"
    return skipping


nanmean, nanvar, nanstd = _skipping_nan(mean), _skipping_nan(var), _skipping_nan(std)


def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a, weights = conversion.arrays(a, 1 if weights is None else weights)
    if weights.ndim == 1 and a.ndim > 1 and axis is not None:
        later = [None] * (a.ndim - 1 - normalize_axis_index(axis, a.ndim))
        weights = conversion.rearranged(weights, (0, *later))
    elif weights.ndim and weights.shape != a.shape:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    dtype = conversion.common_type([a, 1.0, *[weights] * bool(weights.ndim)])
    weights = conversion.expanded(asarray(weights, dtype), a.shape)
    scale = sum(weights, axis, keepdims=keepdims)
    result = sum(a * weights, axis, keepdims=keepdims) / scale
    return (result, scale) if returned else result


def _place_by(ufunc: Any, name: str) -> Any:
    """The place of an extreme is the first one that holds it. Each step may go in any order."""

    def place(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Array:
        a = asarray(a)
        if not count_along(a, axis):
            raise ValueError(f"attempt to get {name} of an empty sequence")
        own = None if axis is None else normalize_axis_index(axis, a.ndim)
        test = "{0} == {1}" if name.startswith("nan") else "({0} == {1}) | ({0} != {0})"
        found = formula(
            f"np.int64({{2}} if {test} else {{3}})",
            INDEX,
            *(a, reduced(ufunc, a, axis, None, True), positions(a.shape, a.device, own), a.size),
        )
        found = reduced(np.minimum, found, axis, None, keepdims)
        if name.startswith("nan") and (found == a.size).any():
            raise ValueError("All-NaN slice encountered")
        return delivered(found, out)

    place.__name__ = place.__qualname__ = name
    return place


nanargmin, nanargmax = _place_by(np.fmin, "nanargmin"), _place_by(np.fmax, "nanargmax")
argmin, argmax = _place_by(np.minimum, "argmin"), _place_by(np.maximum, "argmax")


def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    return sum(views.diagonal(a, offset, axis1, axis2), -1, dtype, out)


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = views.moveaxis(y, axis, -1)
    if x is not None:
        x = conversion.arrays(y, x)[1]
        dx = elementwise.diff(views.moveaxis(x, axis, -1) if x.ndim > 1 else x)
    return sum(dx * (y[..., 1:] + y[..., :-1]) / 2.0, -1)


def cumsum(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Array:
    return delivered(accumulated(np.add, a, axis, dtype), out)


def nancumsum(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Array:
    return cumsum(_without_nan(a, 0), axis, dtype, out)


def cumprod(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Array:
    return delivered(accumulated(np.multiply, a, axis, dtype), out)


def _cumulative_by(ufunc: Any, name: str) -> Any:
    def cumulative(
        x: Any,
        /,
        *,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        include_initial: bool = False,
    ) -> Array:
        x = views.atleast_1d(x)
        if axis is None and x.ndim > 1:
            raise ValueError("For arrays which have more than one dimension axis is required.")
        result = accumulated(ufunc, x, place := normalize_axis_index(axis or 0, x.ndim), dtype)
        if include_initial:
            thin = (*x.shape[:place], 1, *x.shape[place + 1 :])
            first = creation.full(thin, ufunc.identity, result.dtype, x.device)
            result = joining.concatenate([first, result], place)
        return delivered(result, out)

    cumulative.__name__ = cumulative.__qualname__ = name
    return cumulative


cumulative_sum = _cumulative_by(np.add, "cumulative_sum")
cumulative_prod = _cumulative_by(np.multiply, "cumulative_prod")
