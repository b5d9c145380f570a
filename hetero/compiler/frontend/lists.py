"""`found.append(value)`, in each of the ways in which a launch fills a list.

To RESERVE, a work-item takes the next slot with an atomic, and notes who it is, so that the
entries can be put in order afterwards. Otherwise the kernel runs twice, in chunks of neighbouring
work-items that one thread takes in turn: first to COUNT, with no effects, and then to FILL.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from hetero.compiler.frontend import records, views
from hetero.compiler.frontend.context import Context
from hetero.compiler.frontend.values import (
    NONE,
    Number,
    Record,
    Refusal,
    Static,
    Tuple,
    Value,
    Vector,
    View,
    buffers_in,
    describe,
    python_int,
)
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import freeze, integer
from hetero.compiler.ir.types import INT64
from hetero.compiler.ir.walk import walk, with_bodies
from hetero.compiler.signature import COUNT, FILL_DENSELY, RESERVE


class List:
    """To reserve, its parts are values, counter and, if it is ordered, items and turns.

    Otherwise they are values, the counts of the chunks, their running sums, and the length of the
    launch's last axis.
    """

    def __init__(self, context: Context, parts: tuple[Value, ...]) -> None:
        self.values, self.counts, *self.others = parts
        self.buffers = buffers_in(Tuple(parts))
        self.appended = context.variable("appended", integer(0))  # by this work-item, or chunk
        self.first: ir.Atom = integer(0)  # to fill: the chunk's slots
        self.room: ir.Atom = integer(0)


def append(context: Context, owner: Static, value: Value, /) -> Value:
    found: List = owner.object
    if isinstance(found.values, View):
        if isinstance(value, Tuple | Vector | Record) or (isinstance(value, View) and value.shape):
            raise Refusal(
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


def _fill(context: Context, found: List, value: Value, turn: ir.Atom) -> None:
    with context.into() as draft:
        _store(context, found.values, [context.emit("add", found.first, turn)], value)
    is_dense = context.signature.appending == FILL_DENSELY
    stores = (
        replace(each, may_be_early=is_dense) if isinstance(each, ir.Store) else each
        for each in freeze(draft)
    )
    context.add(ir.If(context.emit("less", turn, found.room), tuple(stores)))


def _reserve(context: Context, found: List, value: Value, turn: ir.Atom) -> None:
    slot, (counter,) = ir.Variable("slot", INT64), buffers_in(found.counts)
    context.add(ir.Atomic(counter, (integer(0),), "add", (integer(1),), slot, is_append=True))
    values = found.values
    assert isinstance(values, View | Record)
    (capacity,) = records.shape_of(values) if isinstance(values, Record) else values.shape
    with context.inside(ir.If(context.emit("less", slot, capacity), ())):
        _store(context, values, [slot], value)
        item: ir.Atom = integer(0)
        for axis in context.axes:
            item = context.emit("add", context.emit("multiply", item, axis.size), axis.id)
        for notes, note in zip(found.others, (item, turn), strict=False):
            _store(context, notes, [slot], python_int(note))


@contextmanager
def in_chunks(context: Context, chunk: int) -> Iterator[None]:
    """What is written meanwhile runs for each work-item of a chunk of the last axis."""
    lists: list[List] = context.lists
    axes, length = context.axes, lists[0].others[1]
    assert isinstance(length, Number) and isinstance(length.atom, ir.Input)
    ids, id = list[ir.Atom](axis.id for axis in axes), ir.Variable("id", INT64)
    start = context.emit("multiply", ids[-1], chunk)
    stop = context.emit("minimum", context.emit("add", start, chunk), length.atom)
    context.axes = (*axes[:-1], axes[-1]._replace(id=id, size=length.atom))
    is_counting = context.signature.appending == COUNT
    for found in () if is_counting else lists:
        found.room = _load(context, found.counts, ids)
        found.first = context.emit("subtract", _load(context, found.others[0], ids), found.room)
    with context.into() as draft, context.repeating(ir.For(id, start, stop, 1, ())):
        yield
    context.axes, context.position = axes, None
    context.axes_asked.update(range(len(axes)))
    loop, own = freeze(draft), set().union(*(each.buffers for each in lists))
    if is_counting:
        context.draft += _without_effects(loop)
        for found in lists:
            _store(context, found.counts, ids, python_int(context.read(found.appended)))
    elif any(_is_effect(each) and getattr(each, "buffer", None) not in own for each in walk(loop)):
        context.draft += loop
    else:  # a chunk that appends nothing has nothing to do
        total = context.chain("add", (each.room for each in lists))
        context.add(ir.If(context.emit("less", 0, total), loop))


def _is_effect(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Store | ir.Atomic) and statement.buffer.space == "global"


def _without_effects(body: ir.Body) -> ir.Body:
    return tuple(with_bodies(each, _without_effects) for each in body if not _is_effect(each))


def _element(context: Context, array: Value, indices: list[ir.Atom]) -> Value:
    """For indices that are known to be in range."""
    for index in indices:
        if isinstance(array, Record):
            array = records.row(context, array, index)
        else:
            assert isinstance(array, View)
            array = views.drop_axis(context, array, 0, index)
    return array


def _store(context: Context, array: Value, indices: list[ir.Atom], value: Value) -> None:
    records.store(context, _element(context, array, indices), value)


def _load(context: Context, array: Value, indices: list[ir.Atom]) -> ir.Atom:
    number = views.as_number(context, _element(context, array, indices))
    return context.convert(number.atom, INT64)
