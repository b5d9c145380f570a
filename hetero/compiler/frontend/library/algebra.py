"""Products, norms and linear systems."""

import math
from typing import Any

import numpy as np

from hetero.compiler.frontend.library import intrinsics, tangents
from hetero.compiler.frontend.library.statistics import inexact, length_from, squared

__all__ = [
    "cholesky", "cross", "det", "inner", "inv", "matrix_power", "norm", "outer", "solve", "trace",
    "vdot", "vecdot",
]  # fmt: skip


def outer(a: Any, b: Any, /) -> Any:
    return np.ravel(a)[:, None] * np.ravel(b)


def inner(a: Any, b: Any, /) -> Any:
    return np.dot(a, np.transpose(b))


def vdot(a: Any, b: Any, /) -> Any:
    return np.conj(np.ravel(a)) @ np.ravel(b)


def vecdot(a: Any, b: Any, /) -> Any:
    return np.sum(products := np.conj(a) * b, -1, products.dtype)


def trace(a: Any, /, offset: Any = 0) -> Any:
    return np.diagonal(a, offset).sum()


def cross(a: Any, b: Any, /) -> Any:
    a, b = list(np.asarray(a).T), list(np.asarray(b).T)
    if len(a) == len(b) == 2:
        return a[0] * b[1] - a[1] * b[0]
    (ax, ay, az), (bx, by, bz) = a, b
    return np.stack((ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx)).T


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x = inexact(x)
    if ord is None or ord == "fro":
        return length_from(np.sum(squared(x), axis, keepdims=keepdims))
    if isinstance(axis, tuple) or (axis is None and x.ndim != 1 and (keepdims or x.ndim != 2)):
        raise TypeError("with `ord`, np.linalg.norm takes one vector or matrix here, or one axis.")
    if axis is None and x.ndim == 2:
        return _matrix_norm(x, ord)
    if ord == 2:
        return length_from(np.sum(squared(x), axis, keepdims=keepdims))
    if ord == 1:
        return np.sum(np.abs(x), axis, keepdims=keepdims)
    if ord == math.inf:
        return np.max(np.abs(x), axis, keepdims=keepdims)
    if ord == -math.inf:
        return np.min(np.abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return np.sum((x != 0).astype(x.real.dtype), axis, keepdims=keepdims)
    return np.sum(np.abs(x) ** ord, axis, keepdims=keepdims) ** (1 / ord)


def _matrix_norm(x: Any, ord: Any) -> Any:
    if ord == "nuc":
        return np.linalg.svdvals(x).sum()
    if abs(ord) == 2:
        sizes = np.linalg.svdvals(x)
    elif abs(ord) in (1, math.inf):
        sizes = np.abs(x).sum(0 if abs(ord) == 1 else 1)
    else:
        raise TypeError('the `ord` of a matrix is a constant: "fro", "nuc", or ±1, ±2 or ±np.inf.')
    return sizes.max() if ord > 0 else sizes.min()


def square_matrix(a: Any) -> Any:
    a = inexact(intrinsics.small(a))
    if a.ndim != 2 or a.shape[0] != a.shape[1]:
        raise TypeError(f"this takes one square matrix, not an array of shape {a.shape}.")
    return a


def det(a: Any, /) -> Any:
    a = square_matrix(a)
    if len(a) == 1:
        return a[0, 0]
    if len(a) == 2:
        return a[0, 0] * a[1, 1] - a[0, 1] * a[1, 0]
    rows, _, is_odd = _eliminated(a, np.zeros(len(a), a.dtype))
    product = np.array([row[k] for k, row in enumerate(rows)]).prod()
    product = -product if is_odd else product
    return tangents.of_det(a, product, _inverse(a)) if intrinsics.is_differentiated() else product


@intrinsics.discards_nans
def _eliminated(a: Any, b: Any) -> Any:
    """Make `a` upper triangular, with the largest pivot in each column. `b` has the same done."""
    rows, sides, is_odd = list(a), list(b), np.False_
    for k in tuple(range(len(a))):
        for j in tuple(range(k + 1, len(a))):
            swaps = abs(rows[j][k]) > abs(rows[k][k])
            rows[k], rows[j] = exchanged(swaps, rows[k], rows[j])
            sides[k], sides[j] = exchanged(swaps, sides[k], sides[j])
            is_odd = is_odd ^ swaps
        for j in tuple(range(k + 1, len(a))):
            factor = np.where(rows[k][k] == 0, 0, rows[j][k] / rows[k][k])
            rows[j], sides[j] = rows[j] - factor * rows[k], sides[j] - factor * sides[k]
    return rows, sides, is_odd


def exchanged(swaps: Any, first: Any, second: Any) -> Any:
    return np.where(swaps, second, first), np.where(swaps, first, second)


def solve(a: Any, b: Any, /) -> Any:
    a, b = square_matrix(a), inexact(intrinsics.small(b))
    if b.ndim > 2 or len(b) != len(a):
        raise TypeError(f"a matrix of shape {a.shape} cannot be solved for one of shape {b.shape}.")
    dtype = np.result_type(a.dtype, b.dtype)
    a, b = a.astype(dtype), b.astype(dtype)
    x = _solve(a, b)
    return tangents.of_solve(a, b, x, _inverse(a)) if intrinsics.is_differentiated() else x


def _inverse(a: Any) -> Any:
    return _solve(a, np.eye(len(a), dtype=a.dtype))


def _solve(a: Any, b: Any) -> Any:
    rows, x, _ = _eliminated(a, b)
    for k in tuple(reversed(range(len(a)))):
        for j in tuple(range(k + 1, len(a))):
            x[k] = x[k] - rows[k][j] * x[j]
        x[k] = x[k] / rows[k][k] if b.ndim == 1 else x[k] * (1 / rows[k][k])
    return np.array(x)


def inv(a: Any, /) -> Any:
    a = square_matrix(a)
    return solve(a, np.eye(len(a), dtype=a.dtype))


def cholesky(a: Any, /) -> Any:
    """A matrix that is not positive definite gives NaN."""
    a = square_matrix(a)
    columns = []
    for k in tuple(range(len(a))):
        column = np.where(np.arange(len(a)) < k, 0, a[:, k] / np.sqrt(a[k, k].real))
        columns.append(column)
        a = a - outer(column, np.conj(column))
    return np.array(columns).T


def matrix_power(a: Any, n: Any, /) -> Any:
    factor = inv(a) if n < 0 else intrinsics.small(a)
    result, count = np.eye(len(factor), dtype=factor.dtype), abs(n)
    while count > 0:
        if count & 1:
            result = result @ factor
        factor, count = factor @ factor, count >> 1
    return result
