"""Translates `found.append(value)`, for each of the ways in which a launch fills a list.

With RESERVE, a work-item takes the list's next slot with an atomic. For an ordered list it also
stores its own number, so that the entries can be sorted afterwards.

Otherwise the kernel runs twice, as `chunks.py` describes: with COUNT to count the entries, and then
with FILL or FILL_DENSELY to store them. The last is for lists that many work-items append to.
"""

from hetero.compiler.directives import Directives
from hetero.compiler.frontend.aggregates import records, views
from hetero.compiler.frontend.arrays import elements
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    NONE,
    Diagnostic,
    Instance,
    Record,
    Static,
    Tuple,
    Value,
    View,
    buffers_in,
    describe,
    python_int,
)
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.ir.types import INT64
from hetero.compiler.signature import COUNT, FILL_DENSELY, RESERVE


class KernelList:
    """A list inside a kernel, made from the arrays and numbers that the runtime passes for it.

    With RESERVE, `parts` has the values and the counter. An ordered list adds two arrays: for each
    entry, the work-item that appended it and how many that work-item had appended before.

    Otherwise `parts` has the values, each chunk's count, and the running sums of the counts. Two
    more are shared by all lists: the marks of the work-items, and the length of the last axis.
    """

    def __init__(self, context: Context, parts: tuple[Value, ...]) -> None:
        self.values, self.counts, *self.others = parts
        self.buffers = buffers_in(Tuple(parts))
        # How many entries this work-item, or this chunk, has appended.
        self.appended = context.variable("appended", integer(0))
        # When filling: the chunk's first slot, and how many it has.
        self.first: ir.Atom = integer(0)
        self.room: ir.Atom = integer(0)


def append(context: Context, owner: Static, value: Value, /) -> Value:
    found: KernelList = owner.object
    if isinstance(found.values, View):
        if isinstance(value, Tuple | Instance | Record) or elements.is_array(value):
            raise Diagnostic(
                f"this list holds single {found.values.dtype} numbers, not {describe(value)}. "
                "Append each, or give the list a record dtype."
            )
        value = views.as_number(context, value)
    value = records.copy(context, value)
    turn = context.read(found.appended)
    context.assign(found.appended, context.emit("add", turn, 1))
    if context.signature.appending == RESERVE:
        _reserve(context, found, value, turn)
    elif context.signature.appending != COUNT:
        _fill(context, found, value, turn)
    return NONE


def _fill(context: Context, found: KernelList, value: Value, turn: ir.Atom) -> None:
    with context.inside(ir.If(context.emit("less", turn, found.room), ())):
        store(context, found.values, [context.emit("add", found.first, turn)], value)


def directives(context: Context) -> Directives:
    """Return what the passes must know about the way in which this kernel appends."""
    way, lists = context.signature.appending, context.lists
    if way == RESERVE:
        return Directives(counters=frozenset().union(*(buffers_in(each.counts) for each in lists)))
    values = frozenset().union(*(buffers_in(each.values) for each in lists))
    # Counting and filling have to round alike, or they would disagree on what is appended.
    return Directives(
        may_contract=False,
        driver_may_contract=False,
        may_vectorise_items=False,
        has_users_ids=False,
        speculable=values if way == FILL_DENSELY else frozenset(),
    )


def _reserve(context: Context, found: KernelList, value: Value, turn: ir.Atom) -> None:
    slot, (counter,) = ir.Variable("slot", INT64), buffers_in(found.counts)
    context.add(ir.Atomic(counter, (integer(0),), "add", (integer(1),), slot))
    values = found.values
    assert isinstance(values, View | Record)
    (capacity,) = records.shape_of(values) if isinstance(values, Record) else values.shape
    with context.inside(ir.If(context.emit("less", slot, capacity), ())):
        store(context, values, [slot], value)
        item: ir.Atom = integer(0)
        for axis in context.axes:
            item = context.emit("add", context.emit("multiply", item, axis.size), axis.id)
        for notes, note in zip(found.others, (item, turn), strict=False):
            store(context, notes, [slot], python_int(note))


def _element(context: Context, array: Value, indices: list[ir.Atom]) -> Value:
    """Return `array[indices]` without a check. The indices must be in range."""
    for index in indices:
        if isinstance(array, Record):
            array = records.row(context, array, index)
        else:
            assert isinstance(array, View)
            array = views.drop_axis(context, array, 0, index)
    return array


def store(context: Context, array: Value, indices: list[ir.Atom], value: Value) -> None:
    records.store(context, _element(context, array, indices), value)


def load(context: Context, array: Value, indices: list[ir.Atom]) -> ir.Atom:
    number = views.as_number(context, _element(context, array, indices))
    return context.convert(number.atom, INT64)
