"""The singular values and eigenvalues of small real matrices, by Jacobi's rotations.

Each rotation makes one pair of rows orthogonal, or one element zero. A *sweep* takes all pairs in
turn, and a few sweeps are enough. Rotations keep the vectors orthogonal whatever the matrix is, so
singular and repeated values need no care. The matrix is scaled first, so that no square overflows.
"""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from hetero.compiler.frontend.library import intrinsics, tangents
from hetero.compiler.frontend.library.algebra import exchanged, square_matrix
from hetero.compiler.frontend.library.statistics import inexact

__all__ = ["cond", "eigh", "eigvalsh", "matrix_rank", "pinv", "svd", "svdvals"]

_MOST_SWEEPS = 40  # too many to unroll; an endless `while` would rule out some schedules
_SCALE = 2.0**24  # of the largest element; its fourth power still fits a float32


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


def _factor(a: Any) -> Any:
    if a.ndim != 2 or a.dtype.char not in "fd":
        raise TypeError("svd and eigh take one matrix of float32, float64 or integers in a kernel.")
    return _SCALE / np.maximum(np.abs(a).max(), np.finfo(a.dtype).tiny * _SCALE)


@intrinsics.discards_nans
def _rotation(first: Any, second: Any, between: Any, is_needed: Any) -> Any:
    """Return the rotation that makes [[first, between], [between, second]] diagonal.

    It is the one with the smaller angle, as its cosine, its sine and its tangent.
    """
    half = (second - first) / 2
    tangent = between / (half + np.copysign(np.sqrt(half * half + between * between), half))
    tangent = np.where(is_needed, tangent, 0)
    cosine = 1 / np.sqrt(1 + tangent * tangent)
    return cosine, cosine * tangent, tangent


def _rotated(rows: Any, p: Any, q: Any, cosine: Any, sine: Any) -> Any:
    rows = rows.copy()
    rows[p], rows[q] = cosine * rows[p] - sine * rows[q], sine * rows[p] + cosine * rows[q]
    return rows


def _ascending(keys: Any, *others: Any) -> Any:
    """Sort the keys, and the rows of the other arrays with them."""
    table = [list(each) for each in (keys, *others)]
    for j, k in combinations(range(len(keys)), 2):
        swaps = table[0][k] < table[0][j]
        for rows in table:
            rows[j], rows[k] = exchanged(swaps, rows[j], rows[k])
    return [np.array(rows) for rows in table]


def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True) -> Any:
    a = inexact(intrinsics.small(a))
    if not intrinsics.is_differentiated():
        return _svd(a, full_matrices, compute_uv)
    u, s, vt = _svd(a, full_matrices, True)
    is_wide = a.shape[0] < a.shape[1]
    tall = (a.T, vt.T, s, u.T) if is_wide else (a, u, s, vt)
    if not compute_uv:
        return tangents.of_svdvals(*tall)
    u, s, vt = tangents.of_svd(*tall)
    return SVDResult(vt.T, s, u.T) if is_wide else SVDResult(u, s, vt)


def _svd(a: Any, full_matrices: Any, compute_uv: Any) -> Any:
    factor = _factor(a)
    is_wide = a.shape[0] < a.shape[1]
    rows, right = _orthogonalised((a if is_wide else a.T) * factor)
    keys, rows, right = _ascending(-(rows * rows).sum(1), rows, right)
    sizes = np.sqrt(-keys)
    if not compute_uv:
        return sizes / factor
    left = _unit_rows(rows, sizes, rows.shape[1] if full_matrices else len(rows))
    return (
        SVDResult(right.T, sizes / factor, left)
        if is_wide
        else SVDResult(left.T, sizes / factor, right)
    )


def _orthogonalised(rows: Any) -> Any:
    """Rotate the rows until they are orthogonal. Return them, and the rotation."""
    turned = np.eye(len(rows), dtype=rows.dtype)
    for _ in range(_MOST_SWEEPS):
        if not _is_any_skew(rows):
            break
        rows, turned = _sweep_of_rows(rows, turned)
    return rows, turned


def _is_skew(first: Any, second: Any, between: Any) -> Any:
    limits = np.finfo(first.dtype)
    return between * between > (2 * limits.eps) ** 2 * first * second + limits.tiny


def _is_any_skew(rows: Any) -> Any:
    squares, found = [row @ row for row in rows], np.False_
    for p, q in combinations(range(len(rows)), 2):
        found |= _is_skew(squares[p], squares[q], rows[p] @ rows[q])
    return found


def _sweep_of_rows(rows: Any, turned: Any) -> Any:
    for p, q in combinations(range(len(rows)), 2):
        products = rows[p] @ rows[p], rows[q] @ rows[q], rows[p] @ rows[q]
        cosine, sine, _ = _rotation(*products, _is_skew(*products))
        rows, turned = _rotated(rows, p, q, cosine, sine), _rotated(turned, p, q, cosine, sine)
    return rows, turned


def _unit_rows(rows: Any, sizes: Any, count: Any) -> Any:
    """Scale the rows to length 1. One that is all but zero, or missing, is made from the others."""
    units: list[Any] = []
    for k in tuple(range(count)):
        if k < len(rows) and sizes[k] > np.finfo(rows.dtype).tiny ** (1 / 6):
            unit = rows[k] * (1 / sizes[k])
        else:
            rest = np.eye(rows.shape[1], dtype=rows.dtype)
            for other in units:
                rest = rest - np.outer(other, other)
            unit = rest[rest.diagonal().argmax()]
            unit = unit / np.sqrt(unit @ unit)
        units.append(unit)
    return np.array(units)


def svdvals(x: Any, /) -> Any:
    return svd(x, compute_uv=False)


@intrinsics.discards_nans
def cond(x: Any) -> Any:
    sizes = svdvals(x)
    return np.where(sizes[0] == 0, np.inf, sizes[0] / sizes[-1])


def matrix_rank(A: Any, tol: Any = None) -> Any:  # noqa: N803
    sizes = svdvals(A)
    least = sizes[0] * max(np.shape(A)) * np.finfo(sizes.dtype).eps if tol is None else tol
    return (sizes > least).sum()


def pinv(a: Any, rcond: Any = 1e-15) -> Any:
    u, s, vt = svd(a, full_matrices=False)
    return vt.T * np.where(s > rcond * s[0], 1 / s, 0) @ u.T


def eigh(a: Any, UPLO: Any = "L") -> Any:  # noqa: N803
    a = _symmetric(a, UPLO)
    result = _eigh(a)
    return EighResult(*tangents.of_eigh(a, *result)) if intrinsics.is_differentiated() else result


def _symmetric(a: Any, triangle: Any) -> Any:
    a = square_matrix(a)
    lower = np.tril(a if triangle in ("L", "l") else a.T)
    return np.where(np.tril(np.ones(a.shape, bool)), lower, lower.T)


def _eigh(a: Any) -> Any:
    factor, vectors = _factor(a), np.eye(len(a), dtype=a.dtype)
    a = a * factor
    for _ in range(_MOST_SWEEPS):
        if not _is_any_large(a):
            break
        a, vectors = _sweep_of_elements(a, vectors)
    values, vectors = _ascending(a.diagonal(), vectors)
    return EighResult(values / factor, vectors.T)


def _is_large(a: Any, p: Any, q: Any) -> Any:
    return _is_skew(abs(a[p, p]), abs(a[q, q]), 8 * a[p, q])


def _is_any_large(a: Any) -> Any:
    found = np.False_
    for p, q in combinations(range(len(a)), 2):
        found |= _is_large(a, p, q)
    return found


def _sweep_of_elements(a: Any, vectors: Any) -> Any:
    for p, q in combinations(range(len(a)), 2):
        first, second, between = a[p, p], a[q, q], a[p, q]
        cosine, sine, tangent = _rotation(first, second, between, _is_large(a, p, q))
        a, vectors = _rotated(a, p, q, cosine, sine), _rotated(vectors, p, q, cosine, sine)
        a[:, p], a[:, q] = a[p].copy(), a[q].copy()
        a[p, p], a[q, q] = first - tangent * between, second + tangent * between
        a[p, q] = a[q, p] = 0
    return a, vectors


def eigvalsh(a: Any, UPLO: Any = "L") -> Any:  # noqa: N803
    a = _symmetric(a, UPLO)
    result = _eigh(a)
    return tangents.of_eigvalsh(a, *result) if intrinsics.is_differentiated() else result[0]
