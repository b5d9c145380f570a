"""Means, variances and other summaries of an array."""

import math
import operator
from typing import Any

import numpy as np

from hetero.compiler.frontend.library import intrinsics
from hetero.language.gradients import stop_gradient

__all__ = [
    "allclose", "array_equal", "average", "count_nonzero", "cumprod", "cumsum", "diff", "isclose",
    "mean", "nan_to_num", "nanmax", "nanmean", "nanmedian", "nanmin", "nanstd", "nansum", "nanvar",
    "polyval", "ptp", "std", "trapezoid", "var",
]  # fmt: skip


def length_from(squares: Any) -> Any:
    """The root of a sum of squares. Where that is 0, so is its gradient, as for `abs`."""
    root = np.sqrt(squares)
    if intrinsics.is_differentiated():
        return np.where(squares == 0, stop_gradient(root), root)
    return root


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
    elif dtype is None and a.dtype == np.float16:  # its sum or its count might overflow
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
    return length_from(var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


def average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return mean(a, axis)
    a, weights = np.asarray(a), np.asarray(weights)
    if weights.ndim != a.ndim:
        if weights.ndim != 1 or axis is None:
            raise TypeError(
                "the weights need as many axes as the array, or else one and an `axis`."
            )
        weights = weights[(..., *[None] * (a.ndim - 1 - axis % a.ndim))] * np.ones_like(a, bool)
    dtype = np.result_type(inexact(a).dtype, weights.dtype)
    return np.sum(a.astype(dtype) * weights, axis) / np.sum(weights, axis, dtype)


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


def nanvar(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    a = inexact(a)
    squares = np.where(a == a, squared(a - nanmean(a, axis, keepdims=axis is not None)), 0)
    count = np.maximum(np.sum(a == a, axis, keepdims=keepdims) - ddof, 0).astype(squares.dtype)
    return np.where(count > 0, np.sum(squares, axis, keepdims=keepdims) / count, math.nan)


def nanstd(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return length_from(nanvar(a, axis, ddof=ddof, keepdims=keepdims))


def nanmedian(a: Any) -> Any:
    a = np.asarray(a)
    return np.median(a[a == a])


def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    x = np.asarray(x)
    if x.dtype.kind in "biu":
        return x.copy()
    high = np.finfo(x.dtype).max if posinf is None else posinf
    low = np.finfo(x.dtype).min if neginf is None else neginf
    return np.select([x != x, x == math.inf, x == -math.inf], [nan, high, low], x).astype(x.dtype)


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
    return _running(operator.add, np.asarray(a), axis, dtype)


def cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return _running(operator.mul, np.asarray(a), axis, dtype)


def _running(combine: Any, a: Any, axis: Any, dtype: Any) -> Any:
    a = a.astype(np.sum(np.zeros(1, a.dtype), None, dtype).dtype)
    results = intrinsics.writable(a.ravel() if axis is None else a, "this has running results")
    steps = np.swapaxes(results, axis or 0, 0)
    for k in range(1, len(steps)):
        steps[k] = combine(steps[k - 1], steps[k])
    return results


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


def polyval(p: Any, x: Any) -> Any:
    x = np.asarray(x)
    y = np.zeros_like(x)
    for coefficient in np.asarray(p):
        y = y * x + coefficient
    return y


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0) -> Any:
    y = np.asarray(y)
    return np.sum((dx if x is None else diff(x)) * (y[..., 1:] + y[..., :-1]) / 2.0, -1)
