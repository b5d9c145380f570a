"""Reductions and running results of a ufunc along axes."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from hetero.arrays import creation
from hetero.arrays.array import Array
from hetero.arrays.reductions import scan
from hetero.backends.interface import Shape
from hetero.compiler.signature import is_half
from hetero.expressions import conversion
from hetero.expressions.building import apply
from hetero.expressions.conversion import BOOL, asarray
from hetero.expressions.operations import AxisReduction, Dtype, axis_reduction
from hetero.functions import indexing
from hetero.language.ids import global_id
from hetero.primitives.operators import combine
from hetero.runtime.device.devices import Device, state_of
from hetero.runtime.kernel import kernel
from hetero.runtime.memory.storage import contents_of

_ON_BOOLS = {
    np.logical_or: np.bitwise_or,
    np.logical_and: np.bitwise_and,
    np.logical_xor: np.bitwise_xor,
}
_IN_ANY_ORDER = (
    np.add,
    np.multiply,
    np.minimum,
    np.maximum,
    np.fmin,
    np.fmax,
    np.gcd,
    *_ON_BOOLS.values(),
)
_SCANNED = {np.add: "sum", np.multiply: "prod", np.minimum: "min", np.maximum: "max"}
# A CPU adds long stretches in order. So for more float32 than this, it adds in float64.
_LONGEST_NARROW_SUM = 2**12
_FEWEST_LINES, _SHORTEST_SCANNED = 32, 2**12


def axes_in(axis: Any, rank: int) -> tuple[int, ...]:
    return tuple(range(rank) if axis is None else sorted(normalize_axis_tuple(axis, rank)))


def count_along(x: Array, axis: Any) -> int:
    return math.prod(x.shape[each] for each in axes_in(axis, x.ndim))


def _result_type(ufunc: Any, given: Dtype, dtype: Any, device: Device) -> Dtype:
    if given.names:
        raise TypeError("records cannot be reduced. Pass a field: a['x'].")
    if ufunc in _ON_BOOLS:
        return BOOL
    if dtype is None and given.kind in "biu" and ufunc in (np.add, np.multiply):
        return np.dtype(np.uint64 if given.kind == "u" else np.int64)
    return given if dtype is None else conversion.chosen(dtype, None, device)


@lru_cache(maxsize=1024, typed=True)
def _operation_for(
    ufunc: Any,
    device: Device,
    given: Dtype,
    own: Shape,
    axis: Any,
    dtype: Any,
    keepdims: bool,
    is_product: bool,
) -> tuple[AxisReduction, Shape, int]:
    """The reduction, the shape of its result, and how many elements each result combines."""
    wanted, axes = _result_type(ufunc, given, dtype, device), axes_in(axis, len(own))
    if (ufunc := _ON_BOOLS.get(ufunc, ufunc)) not in _IN_ANY_ORDER:
        raise TypeError(f"{ufunc.__name__}.reduce is missing. ht.reduce takes any associative op.")
    count = math.prod(own[each] for each in axes)
    shape = tuple(1 if k in axes else n for k, n in enumerate(own) if keepdims or k not in axes)
    held = np.dtype(np.float32) if is_half(wanted) else wanted
    is_long = ufunc is np.add and count > _LONGEST_NARROW_SUM and not (is_product and shape)
    if is_long and held.char in "fF" and not state_of(device).properties.is_gpu:
        held = conversion.usable(np.promote_types(held, np.float64), device)
    return axis_reduction(wanted, ufunc.__name__, held, axes, keepdims, is_product), shape, count


def reduced(
    ufunc: Any,
    x: Any,
    axis: Any,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    *,
    is_product: bool = False,
) -> Array:
    given = contents_of(x := asarray(x))
    axis = axis if axis is None or type(axis) is int else axes_in(axis, x.ndim)
    operation, shape, count = _operation_for(
        ufunc, given.device, given.dtype, given.shape, axis, dtype, bool(keepdims), is_product
    )
    wanted, start = operation.dtype, ufunc.identity if initial is None else initial
    if start is None and (where is not True or not count):
        raise ValueError(f"{ufunc.__name__} has no result for no elements. Pass initial=.")
    if not count:
        return creation.full(shape, np.array(start).astype(wanted), wanted, x.device)
    if dtype is not None and wanted != given.dtype:
        x = conversion.astype(x, wanted)
    if where is not True:
        skipped = start if ufunc.identity is None else np.array(ufunc.identity).astype(wanted)[()]
        x = indexing.selected(where, x, skipped, wanted)
        if x.shape != given.shape:
            raise ValueError(f"where does not broadcast to the array's shape, {given.shape}.")
    result = apply(operation, [contents_of(x)], shape)
    if initial is None:
        return result
    return conversion.typed(f"np.{operation.ufunc}({{}}, {{}})", wanted, result, initial)


@kernel
def accumulate(out: Any, x: Any, op: Any) -> None:
    """Each work-item does one line, along axis 1."""
    first, *others = (global_id(),) if out.ndim == 2 else global_id()
    total = out[first, 0, *others] = out.dtype.type(x[first, 0, *others])
    for k in range(1, x.shape[1]):
        total = out[first, k, *others] = combine(op, out.dtype.type, total, x[first, k, *others])


def accumulated(ufunc: Any, x: Any, axis: int | None, dtype: Any = None) -> Array:
    x = asarray(x).reshape(-1) if axis is None else asarray(x)
    place, wanted = (
        normalize_axis_index(axis or 0, x.ndim),
        _result_type(ufunc, x.dtype, dtype, x.device),
    )
    if ufunc not in _SCANNED and dtype is None:
        wanted = conversion.usable(ufunc.accumulate(np.ones(1, x.dtype)).dtype, x.device)
    result = creation.empty(x.shape, wanted, x.device)
    before, after = math.prod(x.shape[:place]), math.prod(x.shape[place + 1 :])
    shape = (before, length := x.shape[place], *[after] * (after != 1))
    if wanted.kind != x.dtype.kind or wanted.itemsize < x.dtype.itemsize:
        x = x if x.dtype.kind in "biu" and wanted.kind in "iu" else conversion.astype(x, wanted)
    out, x = result.reshape(shape), x.reshape(shape)
    with x.device:
        is_few = before * after < _FEWEST_LINES and length >= _SHORTEST_SCANNED
        if is_few and ufunc in _SCANNED and wanted != BOOL:
            for first, *others in np.ndindex(before, *shape[2:]):
                scan(x[first, :, *others], _SCANNED[ufunc], out=out[first, :, *others])
        elif x.size:
            accumulate[before, *shape[2:]](out, x, ufunc)
    return result
