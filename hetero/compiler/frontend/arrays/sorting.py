"""Translates `np.sort`, `np.argsort` and `np.median`. NaN is sorted last.

A short array goes through a *sorting network*, a fixed list of exchanges. That has no branch and no
memory, so work-items can run it in SIMD lanes. A longer one is copied, and goes through the same
network in loops.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import cast

import numpy as np

from hetero.compiler.frontend.aggregates import views
from hetero.compiler.frontend.arrays import creation, elements, lengths, memory, shaping, traversal
from hetero.compiler.frontend.arrays.elements import Indices, Operand
from hetero.compiler.frontend.arrays.lengths import Shape
from hetero.compiler.frontend.arrays.reductions import axes_of
from hetero.compiler.frontend.core import joins
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    NONE,
    Array,
    Diagnostic,
    Handler,
    Number,
    Tuple,
    Value,
    Vector,
    View,
    python_bool,
    python_int,
)
from hetero.compiler.frontend.library import ordering
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.ir.operations import constant
from hetero.compiler.ir.types import INT64
from hetero.compiler.signature import NumberType

_LAST_AXIS = python_int(-1)
_WHY = "this array is sorted"


def exchanges(count: int) -> Iterator[tuple[int, int]]:
    """Yield the pairs of places that Batcher's merge exchange compares, for any count."""
    top = 1 << max(count - 1, 1).bit_length() - 1
    bit = top
    while bit:
        half, wanted, distance = top, 0, bit
        while distance:
            yield from ((k, k + distance) for k in range(count - distance) if k & bit == wanted)
            half, wanted, distance = half // 2, bit, half - bit
        bit //= 2


def _network(
    context: Context, rows: list[list[ir.Atom]], is_before: Callable[..., ir.Atom] | None
) -> list[list[ir.Atom]]:
    """Sort rows of atoms. Without `is_before`, each row is one number that is not NaN."""
    for low, high in exchanges(len(rows)):
        first, second = rows[low], rows[high]
        if is_before is None and not first[0].type.is_float:
            rows[low], rows[high] = (
                [context.emit(e, *first, *second)] for e in ("minimum", "maximum")
            )
            continue
        pairs = list(zip(first, second, strict=True))
        # Each select has a test of its own, so that it becomes one `min` or `max` instruction.
        swap = is_before(second, first) if is_before else context.emit("less", *second, *first)
        stay = None if is_before else context.emit("less", *first, *second)
        rows[low] = [context.emit("select", swap, b, a) for a, b in pairs]
        rows[high] = [
            context.emit("select", stay, b, a) if stay else context.emit("select", swap, a, b)
            for a, b in pairs
        ]
    return rows


def _is_before(context: Context, first: list[ir.Atom], second: list[ir.Atom]) -> ir.Atom:
    """Compare rows of a number and perhaps its place, which settles ties."""

    def less(a: ir.Atom, b: ir.Atom) -> ir.Atom:
        if not a.type.is_float:
            return context.emit("less", a, b)
        is_not_more = context.emit("invert", context.emit("less_equal", b, a))
        return context.emit("bitwise_and", is_not_more, context.emit("equal", a, a))

    if len(first) == 1:
        return less(first[0], second[0])
    is_no_later = context.emit("invert", less(second[0], first[0]))
    is_first = context.emit("less", first[1], second[1])
    return context.emit("select", is_first, is_no_later, less(first[0], second[0]))


def _ends(type: NumberType) -> tuple[ir.Atom, ir.Atom]:
    part = type.part
    low, high = (-math.inf, math.inf) if part.is_float else (part.lowest, part.highest)
    return constant(low, part), constant(high, part)


def _padded(
    context: Context, array: Array, room: tuple[int, ...], pad: Callable[[ir.Atom], ir.Atom]
) -> list[ir.Atom]:
    """Load an array as if it had the shape `room`. `pad` takes how many pads came before."""
    type, whole = elements.type_of(array), tuple(map(integer, room))
    shape = lengths.resolved(context, elements.shape_of(array))

    def load(shape: Shape) -> Value:
        memory.check_room(context, shape, room)
        numbers, pads = [], cast(ir.Atom, integer(0))
        for indices in traversal.every_index(whole):
            tests = [context.emit("less", *each) for each in zip(indices, shape, strict=True)]
            is_inside = context.chain("bitwise_and", tests)
            numbers.append(
                joins.choose(
                    context,
                    is_inside,
                    partial(elements.element, context, array, indices),
                    partial(lambda pads: Number(type, (pad(pads),)), pads),
                )
            )
            pads = context.emit(
                "add", pads, context.convert(context.emit("invert", is_inside), INT64)
            )
        return Tuple(tuple(numbers))

    loaded = load(shape) if shape == whole else traversal.if_shape_is(context, shape, whole, load)
    assert isinstance(loaded, Tuple)
    return [each.atom for each in views.as_numbers(context, loaded.items)]


def _real_array(context: Context, a: Value) -> Array:
    array = elements.as_array(context, a)
    if isinstance(array, Number) or elements.type_of(array).kind == "c":
        raise Diagnostic("only an array of real numbers can be sorted here.")
    if elements.type_of(array).weak:
        return _real_array(
            context, elements.copied(context, array, NumberType(elements.type_of(array).dtype))
        )
    return array


def _sorted_row(context: Context, row: Array, *, gives_places: bool) -> Array:
    (length,), type = elements.shape_of(row), elements.type_of(row)
    result_type = NumberType(INT64.dtype) if gives_places else type
    room = memory.require_room(context, (length,), _WHY)
    if room[0] > lengths.MOST_IN_REGISTERS:
        keys = memory.kept(context, row, _WHY)
        counting = (
            elements.build(context, (length,), lambda k: Number(result_type, k))
            if gives_places
            else None
        )
        places = (
            memory.kept(context, counting, _WHY)
            if counting and elements.is_array(counting)
            else None
        )
        context.inline(ordering.sort_in_place, keys, places or NONE)
        return places or keys
    last = constant(math.nan, type.part) if type.part.is_float else _ends(type)[1]
    atoms = _padded(context, row, room, lambda _: last)
    rows = [[atom, integer(place)] if gives_places else [atom] for place, atom in enumerate(atoms)]
    is_before = partial(_is_before, context) if gives_places or type.part.is_float else None
    whole = Vector(
        tuple(Number(result_type, (each[-1],)) for each in _network(context, rows, is_before))
    )
    result = (
        whole
        if lengths.known(context, length) == room[0]
        else elements.build(context, (length,), partial(elements.element, context, whole))
    )
    assert elements.is_array(result)
    return result


def _sort(
    gives_places: bool,
    context: Context,
    a: Value,
    /,
    axis: Value = _LAST_AXIS,
    kind: Value = NONE,
    *,
    stable: Value = NONE,
) -> Value:
    """Every sort here is stable, so `kind` and `stable` change nothing."""
    array = _real_array(context, shaping.ravel(context, a) if axis == NONE else a)
    rank = len(elements.shape_of(array))
    (along,) = axes_of(context, axis, rank)
    order = list(range(rank))
    order[along], order[-1] = order[-1], order[along]

    def along_last(array: Operand) -> Operand:
        assert not isinstance(array, Number)
        if len(elements.shape_of(array)) == 1:
            return _sorted_row(context, array, gives_places=gives_places)
        count = len(array.items) if isinstance(array, Vector) else elements.count_of(context, array)
        rows = (
            elements.as_array(context, elements.part(context, array, integer(k)))
            for k in range(count)
        )
        return elements.stacked(context, list(map(along_last, rows)))

    return creation.made(
        shaping.permuted(context, along_last(shaping.permuted(context, array, order)), order)
    )


def _median(context: Context, a: Value, /, axis: Value = NONE) -> Value:
    array = _real_array(context, a)
    shape = elements.shape_of(array)
    axes = axes_of(context, axis, len(shape))
    others = [each for each in range(len(shape)) if each not in axes]
    turned = shaping.permuted(context, array, others + axes)

    def at(indices: Indices) -> Number:
        part: Value = turned
        for index in indices:
            assert elements.is_array(part)
            part = elements.part(context, part, index)
        return views.as_number(context, _median_of_all(context, _real_array(context, part)))

    return elements.build(context, tuple(shape[each] for each in others), at)


def _median_of_all(context: Context, array: Array) -> Value:
    """Pad a short window with the highest and lowest values in turn, so that its middle stays."""
    shape, type = elements.shape_of(array), elements.type_of(array)
    room = memory.require_room(context, shape, "this array's median is taken")
    size = elements.size_of(context, shape := lengths.resolved(context, shape))
    if (count := math.prod(room)) > lengths.MOST_IN_REGISTERS:
        flat = memory.allocate(context, "private", "sorted", type.dtype, (count,))
        memory.check_room(context, shape, room)
        return traversal.in_versions(context, shape, partial(_median_in, context, flat, array))

    def is_even(number: ir.Atom) -> ir.Atom:
        return context.emit("equal", context.emit("bitwise_and", number, 1), 0)

    low, high = _ends(type)
    atoms = _padded(
        context, array, room, lambda pads: context.emit("select", is_even(pads), high, low)
    )
    tests = [context.emit("not_equal", each, each) for each in atoms if each.type.is_float]
    has_nan = context.chain("bitwise_or", [context.emit("equal", size, 0), *tests])
    ordered = [
        Number(type, tuple(each)) for each in _network(context, [[each] for each in atoms], None)
    ]
    middle = (count - 1) // 2
    beside = ordered[max(middle - 1, 0) if count % 2 else middle + 1]
    return context.inline(
        ordering.middle_of, ordered[middle], beside, *map(python_bool, (is_even(size), has_nan))
    )


def _median_in(context: Context, flat: View, array: Array, shape: Shape) -> Value:
    room = shaping.reshaped(context, flat, shape)
    assert isinstance(room, View)
    memory.fill(context, room, array, shape)
    filled = flat._replace(shape=(elements.size_of(context, shape),))
    return context.inline(ordering.median_in_place, filled)


HANDLERS: dict[object, Handler] = {
    np.sort: partial(_sort, False),
    np.argsort: partial(_sort, True),
    np.median: _median,
}
