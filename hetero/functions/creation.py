"""Makes new arrays, and those that follow a pattern of positions."""

import math
import operator
from typing import Any

import numpy as np

from hetero.arrays import creation
from hetero.arrays.array import Array
from hetero.expressions import conversion
from hetero.expressions.building import formula
from hetero.expressions.conversion import (
    INDEX,
    asarray,
    chosen,
    device_among,
    positions,
    rearranged,
)
from hetero.expressions.operations import spelling
from hetero.functions import views
from hetero.runtime.dtypes import shape_of


def empty(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Array:
    is_vector = isinstance(shape, Array | np.ndarray) and shape.ndim == 1
    place, lengths = (
        device_among((), device),
        shape_of(shape.tolist() if is_vector else shape, "shape"),
    )
    wanted = chosen(dtype, float, place)
    if order == "F":
        return creation.empty(lengths[::-1], wanted, place).T
    return creation.empty(lengths, wanted, place)


def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None
) -> Array:
    place = device_among([fill_value], device)
    own = fill_value.dtype if isinstance(fill_value, Array) else np.asarray(fill_value).dtype
    result = empty(shape, chosen(dtype, own, place), order, device=place)
    result[...] = fill_value
    return result


def zeros(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Array:
    return full(shape, 0, float if dtype is None else dtype, order, device=device)


def ones(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Array:
    return full(shape, 1, float if dtype is None else dtype, order, device=device)


def empty_like(
    a: Any, /, dtype: Any = None, order: str = "K", *, shape: Any = None, device: Any = None
) -> Array:
    place, a = device_among([a], device), a if hasattr(a, "dtype") else np.asarray(a)
    lengths = a.shape if shape is None else shape
    return empty(lengths, chosen(dtype, a.dtype, place), order, device=place)


def full_like(
    a: Any,
    /,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    *,
    shape: Any = None,
    device: Any = None,
) -> Array:
    result = empty_like(a, dtype, order, shape=shape, device=device)
    result[...] = fill_value
    return result


def zeros_like(
    a: Any, /, dtype: Any = None, order: str = "K", *, shape: Any = None, device: Any = None
) -> Array:
    return full_like(a, 0, dtype, order, shape=shape, device=device)


def ones_like(
    a: Any, /, dtype: Any = None, order: str = "K", *, shape: Any = None, device: Any = None
) -> Array:
    return full_like(a, 1, dtype, order, shape=shape, device=device)


class _ArrayClass(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Array)

    def __call__(cls, shape: Any, dtype: Any = None) -> Array:
        return empty(shape, dtype)

    def __getitem__(cls, parameters: object) -> type:
        return Array


class ndarray(metaclass=_ArrayClass):  # noqa: N801
    """Stands for `ht.Array` in `isinstance` and in annotations. Calling it is like `empty`."""


def _number(value: Any) -> Any:
    is_array = isinstance(value, Array | np.ndarray | np.generic)
    return np.asarray(value).item() if is_array else value  # a tape refuses to lose a gradient


def arange(
    start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None
) -> Array:
    given = (
        (0, start, 1 if step is None else step)
        if stop is None
        else (start, stop, 1 if step is None else step)
    )
    place, (start, stop, step) = device_among(given, device), map(_number, given)
    are_ints = all(isinstance(each, int) for each in (start, stop, step))
    count = max(-((start - stop) // step) if are_ints else math.ceil((stop - start) / step), 0)
    wanted = chosen(dtype, INDEX if are_ints else float, place)
    numbers = positions(shape_of(count, "the length"), place)
    # As NumPy does, this rounds the first two elements to the type, and goes on from those.
    first, second = [*np.array([start, start + step][:count], wanted).tolist(), 0, 0][:2]
    if wanted.kind in "biu":
        first, step = (np.uint64(each % 2**64) for each in (first, second - first))
        return formula(
            f"{spelling(wanted)}({{1}} + np.uint64({{0}}) * {{2}})", wanted, numbers, first, step
        )
    return conversion.typed(
        "{} + {} * {}", wanted, first, numbers, wanted.type(second) - wanted.type(first)
    )


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    if (count := operator.index(num)) < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    place, ends = device_among([start, stop], device), conversion.operands(start, stop)
    with place:
        wide = conversion.common_type([*ends, 1.0])
        first, last = (
            e if type(e) in conversion.NUMBERS else asarray(e, device=place) for e in ends
        )
        gaps, rank = count - bool(endpoint), max(np.ndim(first), np.ndim(last))
        numbers = positions((count, *[1] * rank), place)
        step = conversion.typed("({1} - {0}) / {2}", wide, first, last, max(gaps, 1))
        result = conversion.typed("{} * {} + {}", wide, numbers, step, first)
        if endpoint and count > 1:
            ending = conversion.typed("{}", wide, last)
            result = formula("{1} if {0} == {3} else {2}", wide, numbers, ending, result, gaps)
    if dtype is not None:
        is_whole = np.dtype(dtype).kind in "iu"
        result = asarray(
            conversion.typed("np.floor({})", wide, result) if is_whole else result, dtype
        )
    result = views.moveaxis(result, 0, axis) if axis else result
    return (result, step if gaps > 0 else step * np.nan) if retstep else result


def logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None
) -> Array:
    return asarray(base ** linspace(start, stop, num, endpoint), dtype)


def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None
) -> Array:
    first, last = _number(start), _number(stop)
    if not first * last > 0:
        raise ValueError(f"geomspace takes two real numbers of one sign, not {first} and {last}.")
    result = logspace(math.log10(abs(first)), math.log10(abs(last)), num, endpoint)
    result *= math.copysign(1, first)
    result[:1], result[max(num - 1, 1) if endpoint else num :] = first, last
    return asarray(result, dtype)


def _window_of(name: str, *weights: float) -> Any:
    """A sum of cosines, with so much of each."""

    def window(M: int) -> Any:  # noqa: N803
        if M <= 1:
            return ones(max(M, 0))
        angles = linspace(-np.pi, np.pi, M)
        return sum(weight * np.cos(k * angles) for k, weight in enumerate(weights))

    window.__name__ = window.__qualname__ = name
    return window


hanning, hamming = _window_of("hanning", 0.5, 0.5), _window_of("hamming", 0.54, 0.46)
blackman = _window_of("blackman", 0.42, 0.5, 0.08)


def _by_diagonal(
    test: str, shape: Any, k: int, inside: Any, outside: Any, dtype: Any, device: Any
) -> Array:
    """Choose between two values by the distance of each element from the diagonal."""
    rows, columns = (positions(shape[-2:], device, axis) for axis in (0, 1))
    name, offset = spelling(dtype), max(min(operator.index(k), 2**60), -(2**60))
    template = f"{name}({{3}}) if {{1}} - {{0}} {test} {{2}} else {name}({{4}})"
    return formula(template, dtype, rows, columns, offset, inside, outside)


def eye(N: int, M: Any = None, k: int = 0, dtype: Any = None, *, device: Any = None) -> Array:  # noqa: N803
    place, shape = device_among((), device), shape_of((N, N if M is None else M), "shape")
    return _by_diagonal("==", shape, k, 1, 0, chosen(dtype, float, place), place)


def identity(n: int, dtype: Any = None) -> Array:
    return eye(n, dtype=dtype)


def tri(N: int, M: Any = None, k: int = 0, dtype: Any = None) -> Array:  # noqa: N803
    place, shape = device_among(()), shape_of((N, N if M is None else M), "shape")
    return _by_diagonal("<=", shape, k, 1, 0, chosen(dtype, float, place), place)


def tril(m: Any, k: int = 0) -> Array:
    m = asarray(m)
    return _by_diagonal("<=", (m.shape[0], *m.shape), k, m, 0, m.dtype, m.device)


def triu(m: Any, k: int = 0) -> Array:
    m = asarray(m)
    return _by_diagonal(">=", (m.shape[0], *m.shape), k, m, 0, m.dtype, m.device)


def tril_indices(n: int, k: int = 0, m: Any = None) -> Any:
    return tri(n, m, k, bool).nonzero()


def triu_indices(n: int, k: int = 0, m: Any = None) -> Any:
    return (~tri(n, m, k - 1, bool)).nonzero()


def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    return (arange(n),) * ndim


def diag(v: Any, k: int = 0) -> Array:
    if (v := asarray(v)).ndim not in (1, 2):
        raise ValueError("Input must be 1- or 2-d.")
    if v.ndim == 2:
        return views.diagonal(v, k)  # type: ignore[no-any-return]
    result = zeros((len(v) + abs(k),) * 2, v.dtype, device=v.device)
    views.diagonal(result, k)[...] = v
    return result


def fill_diagonal(a: Array, val: Any) -> None:
    if conversion.destination(a).ndim != 2:
        raise ValueError(f"fill_diagonal takes a matrix, not an array of shape {a.shape}.")
    views.diagonal(a)[...] = val


def _grids(lines: list[Array], order: list[int], is_sparse: bool) -> tuple[Array, ...]:
    """Line `k` of the result varies along axis `order[k]`."""
    shape = tuple(len(lines[order.index(axis)]) for axis in range(len(lines)))
    thin = (
        rearranged(line, tuple(0 if axis == own else None for axis in range(len(lines))))
        for line, own in zip(lines, order, strict=True)
    )
    return tuple(each if is_sparse else conversion.expanded(each, shape) for each in thin)


def meshgrid(
    *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    order = list(range(len(xi)))
    if indexing == "xy":
        order[:2] = order[:2][::-1]
    return _grids([each.reshape(-1) for each in conversion.arrays(*xi)], order, sparse)


def ix_(*args: Any) -> tuple[Array, ...]:
    lines = (each.nonzero()[0] if each.dtype == bool else each for each in conversion.arrays(*args))
    return meshgrid(*lines, sparse=True, indexing="ij")


def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    grids = meshgrid(
        *(arange(each, dtype=dtype) for each in dimensions), sparse=sparse, indexing="ij"
    )
    return grids if sparse else asarray(grids)


def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **keywords: Any) -> Any:
    return function(*meshgrid(*(arange(e, dtype=dtype) for e in shape), indexing="ij"), **keywords)


class _SliceGrid:
    """Like NumPy's object of the same name: index it with slices."""

    def __init__(self, *, is_sparse: bool) -> None:
        self._is_sparse = is_sparse

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            if isinstance(key.step, complex):
                return linspace(key.start or 0, key.stop, int(abs(key.step)))
            return arange(key.start or 0, key.stop, key.step)
        lines = [self[each] for each in key]
        dtype = conversion.common_type(lines)
        grids = meshgrid(*(asarray(e, dtype) for e in lines), sparse=self._is_sparse, indexing="ij")
        return grids if self._is_sparse else asarray(grids)


mgrid, ogrid = _SliceGrid(is_sparse=False), _SliceGrid(is_sparse=True)
