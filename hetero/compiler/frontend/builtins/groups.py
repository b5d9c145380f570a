"""Translates ids, local and private arrays, barriers, and collectives such as `ht.group_sum`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hetero.compiler.frontend.aggregates import records, views
from hetero.compiler.frontend.arrays import memory, storing
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    NONE,
    Diagnostic,
    Handler,
    MissingGroup,
    Number,
    Static,
    Tuple,
    Value,
    View,
    is_none,
    python_int,
)
from hetero.compiler.frontend.numbers import promotion
from hetero.compiler.frontend.numbers.casts import named_dtype
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.ir.types import INT32
from hetero.language import groups, ids

_LARGEST_ARRAY = 2**48  # elements; whether it fits is for the device to say
_LARGEST_CLEARED_ARRAY = 32


def _need_group(context: Context, name: str) -> None:
    if context.signature.group is None:
        raise MissingGroup(
            f"ht.{name}() needs groups of a fixed shape. Write @ht.kernel(group=...), and launch "
            "with a multiple of it, such as ht.round_up(shape, group)."
        )


def _cooperate(context: Context, name: str) -> None:
    _need_group(context, name)
    context.cooperates = True


def _per_axis(
    fact: Callable[[Context, ir.Axis], ir.Atom], context: Context, axis: Value = NONE
) -> Value:
    """Translate a call such as `ht.global_id(axis)`. `fact` gives its value for one axis."""
    rank = context.signature.rank
    facts = tuple(python_int(fact(context, each)) for each in context.axes[:rank])
    if is_none(axis):
        context.axes_asked.update(range(rank))
        return facts[0] if rank == 1 else Tuple(facts, is_id=True)
    index = views.as_index(context, axis)
    if isinstance(index, ir.Constant) and not -rank <= index.value < rank:
        raise Diagnostic(
            f"a {rank}-D launch has no axis {index.value}. Launch with a longer shape."
        )
    context.axes_asked.update(
        [int(index.value) % rank] if isinstance(index, ir.Constant) else range(rank)
    )
    return views.tuple_item(context, Tuple(facts), index)


def _of_group(name: str, context: Context, axis: Value = NONE) -> Value:
    _need_group(context, name)
    return _per_axis(_GROUP_FACTS[name], context, axis)


_GROUP_FACTS: dict[str, Callable[[Context, ir.Axis], ir.Atom]] = {
    "local_id": lambda context, axis: axis.local,
    "group_id": lambda context, axis: axis.group,
    "group_size": lambda context, axis: integer(axis.side),
    "group_count": lambda context, axis: context.emit(
        "floor_divide", context.emit("add", axis.size, axis.side - 1), axis.side
    ),
}


def _local_array(context: Context, shape: Value, dtype: Value) -> Value:
    _cooperate(context, "local_array")
    return _array(context, "local", shape, dtype)


def _private_array(context: Context, shape: Value, dtype: Value) -> Value:
    return _array(context, "private", shape, dtype)


def _lengths(context: Context, shape: Value) -> tuple[int, ...]:
    items = shape.items if isinstance(shape, Tuple) else (shape,)
    lengths = tuple(views.as_constant(context, each, "this array's shape") for each in items)
    if min(lengths, default=1) < 1:
        raise Diagnostic(f"an array cannot have the shape {lengths} here. Use lengths from 1 up.")
    if math.prod(lengths) > _LARGEST_ARRAY:
        raise Diagnostic(f"no device has room for the shape {lengths}. Make the array smaller.")
    return lengths


def _array(context: Context, space: str, shape: Value, dtype: Value) -> Value:
    """Make a local or private array. An array of records gets one buffer for each field."""
    given = dtype.object if isinstance(dtype, Static) else None
    element = given if isinstance(given, np.dtype) and given.names else None
    return records.assembled(
        context.assigning or f"{space} array",
        named_dtype(context, dtype).dtype if element is None else element,
        tuple(map(integer, _lengths(context, shape))),
        partial(_numbers, context, space),
    )


def _numbers(
    context: Context, space: str, name: str, dtype: np.dtype[Any], shape: tuple[ir.Atom, ...]
) -> View:
    lengths = tuple(int(each.value) for each in shape if isinstance(each, ir.Constant))
    view = memory.allocate(context, space, name, named_dtype(context, Static(dtype)).dtype, lengths)
    # A driver's optimiser may assume any value for memory that was never set, and so remove the
    # bounds check of an index that is read from it. Clearing the array prevents that.
    is_small = math.prod(lengths) <= _LARGEST_CLEARED_ARRAY
    if space == "private" and context.signature.checked and is_small:
        storing.store(context, view, python_int(0))
    if context.signature.is_debugged:
        context.add(ir.Probe("new", buffer=context.scratch[-1]))
    return view


def _barrier(context: Context) -> Value:
    _cooperate(context, "barrier")
    context.add(ir.Barrier())
    return NONE


def _together(context: Context, operation: str, atom: ir.Atom, is_scan: bool = False) -> ir.Atom:
    """Emit a collective. A value narrower than 32 bits is widened for it."""
    value = atom if atom.type.bits >= 32 else context.convert(atom, INT32)
    result = ir.Variable("total", value.type)
    context.add(ir.Collective(result, operation, value, is_scan))
    return context.convert(result, atom.type)


def _contribution(context: Context, x: Value) -> Number:
    return promotion.signed(context, views.as_number(context, x))


def _sum(name: str, context: Context, x: Value) -> Number:
    _cooperate(context, name)
    type, parts, *_ = promotion.for_summing(context, _contribution(context, x))
    sums = tuple(_together(context, "add", each, "scan" in name) for each in parts)
    return promotion.cast(context, Number(promotion.working_type(type), sums), type)


def _extreme(name: str, operation: str, context: Context, x: Value) -> Number:
    _cooperate(context, name)
    number = _contribution(context, x)
    if number.type.kind == "c":
        raise Diagnostic("complex numbers have no order. Compare abs(z) or z.real.")
    return promotion.typed(number.type, _together(context, operation, number.atom))


HANDLERS: dict[object, Handler] = {
    ids.global_id: partial(_per_axis, lambda context, axis: axis.id),
    ids.global_size: partial(_per_axis, lambda context, axis: axis.size),
    **{getattr(groups, name): partial(_of_group, name) for name in _GROUP_FACTS},
    groups.local_array: _local_array,
    groups.private_array: _private_array,
    groups.barrier: _barrier,
    groups.group_sum: partial(_sum, "group_sum"),
    groups.group_scan: partial(_sum, "group_scan"),
    groups.group_min: partial(_extreme, "group_min", "minimum"),
    groups.group_max: partial(_extreme, "group_max", "maximum"),
}
