"""The derivatives of matrix functions, which those of their iterations and pivots would not give.

Each takes a matrix and its results. It writes how the results change with the matrix, as a formula
that is linear in it, and the reverse sweep transposes that formula like any other code.
"""

from typing import Any

import numpy as np

from hetero.compiler.frontend.library.intrinsics import differentiate_as
from hetero.language.gradients import stop_gradient


def of_solve(a: Any, b: Any, x: Any, inverse: Any) -> Any:
    x, inverse = stop_gradient((x, inverse))
    return differentiate_as(x, inverse @ (b - a @ x))


def of_det(a: Any, det: Any, inverse: Any) -> Any:
    """Only a 3 by 3 matrix may be singular. For a larger one that gives NaN."""
    if len(a) == 3:
        return differentiate_as(det, np.cross(a[0], a[1]) @ a[2])
    return differentiate_as(det, (stop_gradient(det * inverse.T) * a).sum())


def _separated(values: Any) -> Any:
    """Move apart those of some ascending values that are equal, or nearly so.

    The derivative of the vectors divides by their differences. A function of the whole matrix, such
    as `u @ np.diag(f(s)) @ vt`, has a finite one all the same, with `f'(s)` in place of a quotient
    of differences. Values that are the square root of the precision apart give just that.
    """
    eps, largest = np.finfo(values.dtype).eps, np.abs(values).max()
    moved = list(values)
    for k in tuple(range(1, len(moved))):
        size = np.maximum(abs(values[k]), abs(values[k - 1]))
        size = np.where(size > 16 * eps * largest, size, np.where(largest > 0, largest, 1))
        moved[k] = np.maximum(moved[k], moved[k - 1] + np.sqrt(eps) * size)
    return np.array(moved)


def _over(x: Any) -> Any:
    return np.where(x == 0, 0, 1 / x)


def of_eigh(a: Any, values: Any, vectors: Any) -> Any:
    """`a` is symmetric."""
    values, vectors = stop_gradient((values, vectors))
    apart, inner = _separated(values), vectors.T @ a @ vectors
    turn = inner * _over(apart - apart[:, None])
    return differentiate_as(apart, inner.diagonal()), differentiate_as(vectors, vectors @ turn)


def of_eigvalsh(a: Any, values: Any, vectors: Any) -> Any:
    vectors = stop_gradient(vectors)
    return differentiate_as(values, (vectors.T @ a @ vectors).diagonal())


def of_svdvals(a: Any, u: Any, s: Any, vt: Any) -> Any:
    u, vt = stop_gradient((u, vt))
    return differentiate_as(s, (u[:, : len(s)].T @ a @ vt.T).diagonal())


def of_svd(a: Any, u: Any, s: Any, vt: Any) -> Any:
    """`a` has at least as many rows as columns. `u` may have more columns than `a`."""
    u, s, vt = stop_gradient((u, s, vt))
    zeros = [s.dtype.type(0)] if len(u) > len(s) else []  # the missing values of a tall matrix
    s, thin = _separated(np.array([*zeros, *s[::-1]]))[::-1][: len(s)], u[:, : len(s)]
    image = a @ vt.T
    inner = thin.T @ image
    together = (inner + inner.T) * _over(2 * (s - s[:, None]))
    against = (inner - inner.T) * _over(2 * (s + s[:, None]))
    left = thin @ (together + against)
    if len(u) > len(s):
        left = left + (image - thin @ inner) * _over(s)
    if u.shape[1] > len(s):  # the other columns turn just enough to stay orthogonal to these
        others = -thin @ (left.T @ u[:, len(s) :])
        left = np.array([*left.T, *others.T]).T
    right = (together - against).T @ vt
    return (
        differentiate_as(u, left),
        differentiate_as(s, inner.diagonal()),
        differentiate_as(vt, right),
    )
