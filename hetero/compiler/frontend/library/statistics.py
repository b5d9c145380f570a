"""Means, variances and other summaries of an array."""

import math
from typing import Any

import numpy as np

from hetero.compiler.frontend.library import intrinsics

__all__ = [
    "allclose", "array_equal", "average", "count_nonzero", "cumsum", "diff", "isclose", "mean",
    "nanmax", "nanmean", "nanmin", "nansum", "ptp", "std", "var",
]  # fmt: skip


def inexact(a: Any) -> Any:
    """Return an array of floats or complex numbers. Integers become float64, as in NumPy."""
    a = np.asarray(a)
    return a.astype(float) if a.dtype.kind in "biu" else a


def squared(a: Any) -> Any:
    return a.real * a.real + a.imag * a.imag if a.dtype.kind == "c" else a * a


def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    if dtype is None and a.dtype.kind in "biu":
        dtype = float
    elif dtype is None and a.dtype.itemsize == 2:  # its sum or its count might overflow
        return mean(a, axis, np.float32, keepdims=keepdims).astype(a.dtype)
    return np.sum(a, axis, dtype, keepdims=keepdims) / np.size(a, axis)


def var(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Any:
    a = np.asarray(a)
    if dtype is None and a.dtype.itemsize == 2 and a.dtype.kind not in "iu":
        return var(a.astype(np.float32), axis, ddof=ddof, keepdims=keepdims).astype(a.dtype)
    squares = squared(a - mean(a, axis, dtype, keepdims=axis is not None))
    return np.sum(squares, axis, dtype, keepdims=keepdims) / max(np.size(a, axis) - ddof, 0)


def std(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Any:
    return np.sqrt(var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


def average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return mean(a, axis)
    a, weights = np.asarray(a), np.asarray(weights)
    if weights.ndim != a.ndim:
        raise TypeError("the weights need as many axes as the array here. Add axes with None.")
    return np.sum(inexact(a * weights), axis) / np.sum(weights, axis)


def ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.sum(np.asarray(a) != 0, axis, keepdims=keepdims)


def nansum(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    return np.sum(np.where(a == a, a, 0), axis, keepdims=keepdims)


def nanmean(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = inexact(a)
    count = np.sum(a == a, axis, keepdims=keepdims)
    return nansum(a, axis, keepdims=keepdims) / count.astype(a.dtype)


def nanmax(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _without_nan(np.max, -math.inf, np.asarray(a), axis, keepdims)


def nanmin(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _without_nan(np.min, math.inf, np.asarray(a), axis, keepdims)


def _without_nan(extreme: Any, loser: Any, a: Any, axis: Any, keepdims: Any) -> Any:
    if a.dtype.kind in "biu":
        return extreme(a, axis, keepdims=keepdims)
    best = extreme(np.where(a == a, a, loser), axis, keepdims=keepdims)
    return np.where(np.any(a == a, axis, keepdims=keepdims), best, math.nan)


def cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    a = np.asarray(a)
    if axis is not None and a.ndim > 1:
        raise TypeError("np.cumsum takes one row at a time here. Index the array, or write a loop.")
    total = np.sum(np.zeros(1, a.dtype), None, dtype)
    sums = intrinsics.writable(a.ravel().astype(total.dtype), "this has running sums")
    for k in range(len(sums)):
        total += intrinsics.at(sums, k)
        intrinsics.put(sums, k, total)
    return sums


def diff(a: Any, n: Any = 1, axis: Any = -1) -> Any:
    a = np.swapaxes(np.asarray(a), axis, -1)
    for _ in tuple(range(n)):
        a = a[..., 1:] != a[..., :-1] if a.dtype.kind == "b" else a[..., 1:] - a[..., :-1]
    return np.swapaxes(a, axis, -1)


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    is_near = np.abs(np.subtract(a, np.multiply(b, 1.0))) <= atol + rtol * np.abs(b)
    return (is_near & np.isfinite(b)) | np.equal(a, b)


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    return bool(np.all(isclose(a, b, rtol, atol)))


def array_equal(a1: Any, a2: Any) -> Any:
    first, second = np.asarray(a1), np.asarray(a2)
    return np.shape(first) == np.shape(second) and bool(np.all(first == second))
