"""`ht.reduce` and `ht.scan`: their arguments and their results."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from hetero.arrays import results
from hetero.primitives import copying, scanning
from hetero.primitives.geometry import Axis, along, axes_of, merged, part
from hetero.primitives.operators import Operator, operator_for
from hetero.primitives.reducing import Reduction
from hetero.runtime import registry
from hetero.runtime.arguments import AnyArray
from hetero.runtime.devices import Device
from hetero.runtime.dtypes import element_type
from hetero.runtime.storage import Region

Op = str | Callable[[Any, Any], Any]


def reduce(
    x: Any,
    op: Op = "sum",
    *,
    axis: int | tuple[int, ...] | None = None,
    identity: Any = None,
    out: Any = None,
) -> Any:
    """Combine the elements of `x`: all of them, or along `axis`.

    `op` is "sum", "prod", "min" or "max", with NumPy's result types, or an associative function of
    two values, which keeps `x`'s type and order. `identity` is the result of no elements.
    A device array gives a `ht.Array` there, 0-d for a whole reduction.
    """
    source = results.operand(x, "x")
    operator = operator_for(op, element_type(source.dtype, "x"))
    rank = len(source.shape)
    try:
        axes = tuple(range(rank)) if axis is None else normalize_axis_tuple(axis, rank, "axis")
    except TypeError:
        raise TypeError(f"axis must be an int, a tuple of them or None, not {axis!r}.") from None
    start = _identity(identity, operator, is_neutral=op in ("sum", "prod"))
    is_empty = any(source.shape[each] == 0 for each in axes)
    if is_empty and start is None:
        raise ValueError(
            f"there are no elements to reduce in shape {source.shape}, and this op has no result "
            "for none. Pass identity=."
        )
    shape = tuple(length for number, length in enumerate(source.shape) if number not in axes)
    result = results.room_for(out, shape, operator.dtype, [source])
    if is_empty:
        _fill(result, start)
    elif 0 not in shape:
        with _place(source, result) as device:
            Reduction(device, operator).reduce(result, source, axes)
    return results.given_back(result, out)


def scan(
    x: Any, op: Op = "sum", *, exclusive: bool = False, identity: Any = None, out: Any = None
) -> Any:
    """The running results of `op` over `x`, which is flattened as by `np.cumsum`.

    `op` is as for `reduce`. With `exclusive`, each result leaves its own element out, and the first
    is `identity`, which only a function needs to be given.
    """
    source = results.operand(x, "x")
    operator = operator_for(op, element_type(source.dtype, "x"))
    start = _identity(identity, operator, is_neutral=True)
    if exclusive and start is None:
        raise ValueError("an exclusive scan starts with the identity of its op. Pass identity=.")
    count = math.prod(source.shape)
    result = results.room_for(out, (count,), operator.dtype, [source])
    if count > bool(exclusive):
        to, source = result, _flat(source)
        if exclusive:
            to, source = part(result, slice(1, None)), part(source, slice(-1))
        with _place(source, result) as device:
            scanning.scan(device, operator, to, source)
    if exclusive:
        _fill(part(result, slice(1)), start)
    return results.given_back(result, out)


def _identity(given: Any, operator: Operator, *, is_neutral: bool) -> Any:
    """`is_neutral`: whether a built-in operator's own will do."""
    if given is None:
        return operator.neutral if is_neutral else None
    if not isinstance(given, int | float | complex | np.number | np.bool):
        raise TypeError(f"identity must be a number, not {given!r}.")
    with suppress(OverflowError, TypeError, ValueError), np.errstate(all="ignore"):
        value = operator.dtype.type(given.item() if isinstance(given, np.generic) else given)
        if operator.dtype.kind in "fc" or value == given:
            return value
    raise ValueError(f"identity is {given}, which {operator.dtype} cannot hold.")


def _place(*arrays: AnyArray) -> Device:
    """Host arrays stay on the CPU unless a device is named: a copy takes longer than the work."""
    for array in arrays:
        if isinstance(array, Region):
            return array.device
    return registry.current_device() or registry.device("cpu")


def _flat(array: AnyArray) -> AnyArray:
    axes = merged(axes_of(array)) or [Axis(1, (array.dtype.itemsize,))]
    if len(axes) > 1:
        return _flat(copying.dense(array)) if isinstance(array, Region) else array.ravel()
    flat: AnyArray = along(array, axes)
    return flat


def _fill(array: AnyArray, value: Any) -> None:
    if isinstance(array, Region):
        copying.fill(array, value)
    else:
        array[...] = value
