"""Products and norms, as in `numpy.linalg`. It has no decompositions of large matrices."""

import itertools
import operator
import string
import sys
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from hetero.arrays.array import Array
from hetero.expressions import conversion
from hetero.expressions.conversion import asarray
from hetero.functions import creation, products, reductions, views
from hetero.functions.products import cross, matmul, outer, tensordot, vecdot
from hetero.functions.views import matrix_transpose
from hetero.numpy.namespaces import missing, publish

__all__ = [
    "LinAlgError", "cross", "diagonal", "matmul", "matrix_norm", "matrix_power",
    "matrix_transpose", "multi_dot", "norm", "outer", "tensordot", "trace", "vecdot",
    "vector_norm",
]  # fmt: skip

LinAlgError = np.linalg.LinAlgError


def diagonal(x: Any, /, *, offset: int = 0) -> Any:
    return views.diagonal(x, offset, -2, -1)


def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Any:
    return reductions.trace(x, offset, -2, -1, dtype)


def _inexact(x: Any) -> Array:
    x = asarray(x)
    return asarray(x, float) if x.dtype.kind in "biu" else x


def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x = _inexact(x)
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order {ord!r} for vectors")
    if ord == 2:
        return reductions.length_from(reductions.squared_magnitude(x).sum(axis, keepdims=keepdims))
    if ord == np.inf:
        return abs(x).max(axis, keepdims=keepdims, initial=0)
    if ord == -np.inf:
        return abs(x).min(axis, keepdims=keepdims)
    if ord == 0:
        return (x != 0).sum(axis, np.finfo(x.dtype).dtype, keepdims=keepdims)
    if ord == 1:
        return abs(x).sum(axis, keepdims=keepdims)
    power = float(np.asarray(ord))  # a tape refuses to make a constant of an array
    return (abs(x) ** power).sum(axis, keepdims=keepdims) ** (1 / power)


def _of_matrices(x: Array, ord: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    if ord in (None, "fro", "f"):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if ord not in (1, -1, np.inf, -np.inf):
        raise ValueError(
            f"the matrix norm {ord!r} is missing: there are 'fro', 1, -1, inf and -inf. Those of "
            "2, -2 and 'nuc' need singular values."
        )
    sums = abs(x).sum(axes[abs(ord) != 1], keepdims=True)
    return (
        sums.max(axes, keepdims=keepdims, initial=0)
        if ord > 0
        else sums.min(axes, keepdims=keepdims)
    )


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = _inexact(x)
    if axis is None and ord is None:
        return vector_norm(x, keepdims=keepdims)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if len(axes) == 2:
        return _of_matrices(x, ord, axes, keepdims)
    if len(axes) != 1:
        raise ValueError("Improper number of dimensions to norm.")
    return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)


def matrix_power(a: Any, n: int) -> Any:
    a, count = asarray(a), operator.index(n)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise LinAlgError("Last 2 dimensions of the array must be square")
    if count < 0:
        raise ValueError("a negative power needs linalg.inv, which is missing.")
    if not count:
        return conversion.expanded(
            creation.eye(a.shape[-1], dtype=a.dtype, device=a.device), a.shape
        )
    result = conversion.astype(a, a.dtype)
    for digit in f"{count:b}"[1:]:
        result = result @ result @ a if digit == "1" else result @ result
    return result


def multi_dot(arrays: Any, *, out: Any = None) -> Any:
    given = conversion.arrays(*arrays)
    names = string.ascii_letters[: len(given) + 1]
    pairs = ["".join(each) for each in itertools.pairwise(names)]
    pairs[0], pairs[-1] = pairs[0][-given[0].ndim :], pairs[-1][: given[-1].ndim]
    kept = pairs[0][:-1] + pairs[-1][1:]
    return products.einsum(f"{','.join(pairs)}->{kept}", *given, out=out)


def __getattr__(name: str) -> Any:
    raise missing(__name__, np.linalg, name)


publish(sys.modules[__name__], np.linalg)
