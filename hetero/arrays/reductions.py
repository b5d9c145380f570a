"""`ht.reduce` and `ht.scan`. This checks their arguments, and `primitives` has their kernels."""

import math
import os
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from operator import index
from types import FunctionType
from typing import Any

import numpy as np

from hetero.arrays import results, transfers
from hetero.language.errors import CompileError, KernelWarning
from hetero.primitives import copying, scanning
from hetero.primitives.geometry import SharedAxis, along, axes_of, merged, part
from hetero.primitives.operators import Operator, operator_for, operator_into, wrapping_warning
from hetero.primitives.reducing import Reduction
from hetero.runtime import registry
from hetero.runtime.arguments.flattening import AnyArray
from hetero.runtime.device.devices import Device
from hetero.runtime.dtypes import element_type
from hetero.runtime.memory.storage import Region

Op = str | Callable[[Any, Any], Any]

_KERNELS_FOLDER = re.escape(os.path.dirname(scanning.__file__) + os.sep)
_OWN_LINES = re.compile(rf'(\n[^\n]* was called from)?\n  File "{_KERNELS_FOLDER}.*', re.DOTALL)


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
    The type of `out` may be wider or narrower than the result's, as for `np.sum`.
    A device array gives a `ht.Array` there, 0-d for a whole reduction.
    """
    source = results.operand(x, "x")
    axes = _axes(axis, len(source.shape))
    shape = tuple(length for number, length in enumerate(source.shape) if number not in axes)
    to, operator = _checked(source, op, out, shape)
    start = _identity(identity, op, operator, to, is_neutral=op in ("sum", "prod"))
    is_empty = any(source.shape[each] == 0 for each in axes)
    if is_empty and start is None:
        raise ValueError(
            f"there are no elements to reduce in shape {source.shape}, and this op has no result "
            "for none. Pass identity=."
        )
    result = to if is_empty and to is not None else _room(to, shape, operator.dtype, source)
    if is_empty:
        _fill(result, start)
    elif 0 not in shape:
        try:
            with _place(source, result) as device:
                Reduction(device, operator).reduce(result, source, axes)
        except CompileError as error:
            raise _about_op(error, op, "ht.reduce") from None
    _deliver(to, result)
    return results.given_back(result, out)


def scan(
    x: Any, op: Op = "sum", *, exclusive: bool = False, identity: Any = None, out: Any = None
) -> Any:
    """The running results of `op` over `x`, which is flattened as by `np.cumsum`.

    `op` is as for `reduce`. With `exclusive`, each result leaves its own element out, and the first
    is `identity`, which only a function needs to be given.
    """
    source = results.operand(x, "x")
    count = math.prod(source.shape)
    to, operator = _checked(source, op, out, (count,))
    start = _identity(identity, op, operator, to, is_neutral=True)
    if exclusive and start is None:
        raise ValueError("an exclusive scan starts with the identity of its op. Pass identity=.")
    result = _room(to, (count,), operator.dtype, source)
    if count > bool(exclusive):
        totals, source = result, _flat(source)
        if exclusive:
            totals, source = part(result, slice(1, None)), part(source, slice(-1))
        try:
            with _place(source, result) as device:
                scanning.scan_into(device, operator, totals, source)
        except CompileError as error:
            raise _about_op(error, op, "ht.scan") from None
    _deliver(to, result)
    if exclusive:
        _fill(part(result if to is None else to, slice(1)), start)
    return results.given_back(result, out)


def _checked(
    source: AnyArray, op: Op, out: Any, shape: tuple[int, ...]
) -> tuple[AnyArray | None, Operator]:
    dtype = element_type(source.dtype, "x")
    if out is not None:
        to = results.output(out, shape, [source])
        return to, operator_into(op, dtype, element_type(to.dtype, "out"))
    operator = operator_for(op, dtype)
    if message := wrapping_warning(operator):
        warnings.warn(message, KernelWarning, stacklevel=3)
    return None, operator


def _axes(axis: Any, rank: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(rank))
    try:
        given = tuple(map(index, axis if np.iterable(axis) else (axis,)))
    except TypeError:
        raise TypeError(f"axis must be an int, a tuple of them or None, not {axis!r}.") from None
    for each in given:
        if not -rank <= each < rank:
            raise np.exceptions.AxisError(each, rank)
    axes = tuple(each % rank for each in given)
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis is {axis!r}, which has a repeated axis.")
    return axes


def _room(
    to: AnyArray | None, shape: tuple[int, ...], dtype: np.dtype[Any], source: AnyArray
) -> AnyArray:
    """The array that the kernels write. It is `to`, unless that is missing or has another type."""
    if to is None:
        return results.room_for(None, shape, dtype, [source])
    is_narrower = element_type(to.dtype, "out") != dtype
    return results.room_for(None, shape, dtype, [source, to]) if is_narrower else to


def _deliver(to: AnyArray | None, result: AnyArray) -> None:
    if to is None or to is result:
        return
    if isinstance(to, Region):
        transfers.assign_array(to, result)
    else:
        with np.errstate(all="ignore"):  # as on a device
            to[...] = copying.to_host(result) if isinstance(result, Region) else result


def _about_op(error: CompileError, op: Op, caller: str) -> CompileError:
    """Reword a compile error so that it shows the lines of `op`, but not those of our kernels."""
    problem = re.sub(r"^in kernel `\w+`: ", "", _OWN_LINES.sub("", str(error)))
    if isinstance(op, FunctionType) and "\n" not in problem:  # no line of op is named
        code = op.__code__
        problem += (
            " An op takes two numbers, and returns one.\n"
            f'  File "{code.co_filename}", line {code.co_firstlineno}'
        )
    return CompileError(f"in the op of {caller}: {problem}")


def _identity(
    given: Any, op: Op, operator: Operator, to: AnyArray | None, *, is_neutral: bool
) -> Any:
    """The identity in the type of the result, or None if there is none.

    If none is given and `is_neutral` is set, a built-in operator's neutral element is used.
    """
    dtype = operator.dtype if to is None else element_type(to.dtype, "out")
    if given is None:
        neutral = operator_for(op, dtype).neutral if is_neutral else None
        return None if neutral is None else dtype.type(neutral)
    if not isinstance(given, int | float | complex | np.number | np.bool):
        raise TypeError(f"identity must be a number, not {given!r}.")
    with suppress(OverflowError, TypeError, ValueError), np.errstate(all="ignore"):
        value = dtype.type(given.item() if isinstance(given, np.generic) else given)
        if dtype.kind in "fc" or value == given:
            return value
    raise ValueError(f"identity is {given}, which {dtype} cannot hold.")


def _place(*arrays: AnyArray) -> Device:
    """The device to run on. For host arrays that is the CPU, unless a device is named.

    Copying them to a GPU would take longer than the work itself.
    """
    for array in arrays:
        if isinstance(array, Region):
            return array.device
    return registry.current_device() or registry.device("cpu")


def _flat(array: AnyArray) -> AnyArray:
    axes = merged(axes_of(array)) or [SharedAxis(1, (array.dtype.itemsize,))]
    if len(axes) > 1:
        return _flat(copying.dense(array)) if isinstance(array, Region) else array.ravel()
    flat: AnyArray = along(array, axes)
    return flat


def _fill(array: AnyArray, value: Any) -> None:
    if isinstance(array, Region):
        copying.fill(array, value)
    else:
        array[...] = value
