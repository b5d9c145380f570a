"""Runs a kernel that appends in two passes: first to COUNT, with no effects, and then to FILL.

One thread takes a chunk of neighbouring work-items in turn. In a long chunk, counting also marks
those that append, with a bit each. Filling goes from mark to mark, so it reads nothing for the
others, and a CPU has no branch to guess for each.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from hetero.compiler.frontend.aggregates.lists import List, load, store
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import Number, python_int
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import freeze, integer
from hetero.compiler.ir.operations import constant
from hetero.compiler.ir.types import FLOAT32, INT32, INT64
from hetero.compiler.ir.walk import is_global_write, walk, with_bodies
from hetero.compiler.signature import COUNT, FILL_DENSELY, MARKED_CHUNK, MARKS


@contextmanager
def in_chunks(context: Context, size: int) -> Iterator[None]:
    """What is written meanwhile runs for each work-item of a chunk of the last axis."""
    chunk, axes = _Chunk(context, size), context.axes
    is_counting = context.signature.appending == COUNT
    if not is_counting:
        chunk.find_slots()
    context.axes = (*axes[:-1], axes[-1]._replace(id=chunk.id, size=chunk.length))
    whole = _over(context, chunk.id, axes[-1].id, size, chunk.length)
    with context.into() as draft, context.repeating(whole):
        yield
    context.axes, context.position = axes, None
    context.axes_asked.update(range(len(axes)))
    (loop,) = freeze(draft)
    assert isinstance(loop, ir.For)
    (chunk.count if is_counting else chunk.fill)(loop)


class _Chunk:
    def __init__(self, context: Context, size: int) -> None:
        self.context, self.has_marks = context, size == MARKED_CHUNK
        self.lists: list[List] = context.lists
        _, self.marks, length = self.lists[0].others
        assert isinstance(length, Number) and isinstance(length.atom, ir.Input)
        self.length, self.id = length.atom, ir.Variable("id", INT64)
        self.place = list[ir.Atom](axis.id for axis in context.axes)

    def find_slots(self) -> None:
        for found in self.lists:
            found.room = load(self.context, found.counts, self.place)
            end = load(self.context, found.others[0], self.place)
            found.first = self.context.emit("subtract", end, found.room)

    def count(self, loop: ir.For) -> None:
        context, body = self.context, _without_effects(loop.body)
        totals = [found.appended for found in self.lists]
        if self.has_marks and not self._has_other_effects(loop):
            totals = [context.variable("total", integer(0)) for _ in totals]
            number = ir.Variable("word", INT64)
            with context.inside(_over(context, number, self.place[-1], MARKS.bits, self._words())):
                self._mark(number, body, totals)
        else:
            context.draft.append(replace(loop, body=body))
        for found, total in zip(self.lists, totals, strict=True):
            store(context, found.counts, self.place, python_int(context.read(total)))

    def fill(self, loop: ir.For) -> None:
        context = self.context
        if self._has_other_effects(loop):
            context.draft.append(loop)
            return
        total = context.chain("add", (found.room for found in self.lists))
        with context.inside(ir.If(context.emit("less", 0, total), ())):
            if self.has_marks and context.signature.appending != FILL_DENSELY:
                self._follow_marks(loop.body)
            else:
                context.draft.append(loop)

    def _has_other_effects(self, loop: ir.For) -> bool:
        own = set().union(*(found.buffers for found in self.lists))
        return any(is_global_write(each) and each.buffer not in own for each in walk(loop.body))

    def _words(self) -> ir.Atom:
        """Of marks, along the last axis."""
        emit = self.context.emit
        return emit("floor_divide", emit("add", self.length, MARKS.bits - 1), MARKS.bits)

    def _mark(self, number: ir.Atom, body: ir.Body, totals: list[ir.Variable]) -> None:
        context = self.context
        word = context.variable("marks", constant(0, MARKS))
        with context.inside(_over(context, self.id, number, MARKS.bits, self.length)):
            for found in self.lists:
                context.assign(found.appended, 0)
            context.draft += body
            counts = [context.read(found.appended) for found in self.lists]
            for total, count in zip(totals, counts, strict=True):
                context.assign(total, context.emit("add", context.read(total), count))
            _set_bit_if_any(context, word, self.id, context.chain("bitwise_or", counts))
        marks = python_int(context.convert(context.read(word), INT64))
        store(context, self.marks, [*self.place[:-1], number], marks)

    def _follow_marks(self, body: ir.Body) -> None:
        """The words are marked in their turn, since a test of each would be hard to guess too."""
        context, (*outer, chunk), words = self.context, self.place, self._words()
        used, each = context.variable("used", constant(0, MARKS)), ir.Variable("word", INT64)
        with context.inside(_over(context, each, chunk, MARKS.bits, words)):
            _set_bit_if_any(context, used, each, load(context, self.marks, [*outer, each]))
        with _each_set_bit(context, context.read(used), chunk, words) as number:
            marks = context.convert(load(context, self.marks, [*outer, number]), MARKS)
            with _each_set_bit(context, marks, number, self.length) as id:
                context.draft += (ir.Assign(self.id, "copy", (id,)), *body)


def _over(context: Context, counter: ir.Variable, part: ir.Atom, size: int, end: ir.Atom) -> ir.For:
    """A loop over one of the parts, of `size` each, of the numbers below `end`."""
    start = context.emit("multiply", part, size)
    stop = context.emit("minimum", context.emit("add", start, size), end)
    return ir.For(counter, start, stop, 1, ())


def _set_bit_if_any(context: Context, word: ir.Variable, number: ir.Atom, value: ir.Atom) -> None:
    emit = context.emit
    place = emit("bitwise_and", context.convert(number, MARKS), MARKS.bits - 1)
    bit = emit("left_shift", context.convert(emit("not_equal", value, 0), MARKS), place)
    context.assign(word, emit("bitwise_or", context.read(word), bit))


@contextmanager
def _each_set_bit(
    context: Context, word: ir.Atom, part: ir.Atom, end: ir.Atom
) -> Iterator[ir.Atom]:
    """Like `_over`, but only for the numbers that have their bit set."""
    emit, left, finished = context.emit, context.variable("left", word), ir.Label()
    start, last = emit("multiply", part, MARKS.bits), emit("subtract", end, 1)
    with context.inside(ir.Block(finished, ())), context.inside(ir.Loop(())):
        bits = context.read(left)
        context.exit_if(emit("equal", bits, 0), finished)
        context.assign(left, emit("bitwise_and", bits, emit("subtract", bits, 1)))
        # As a float, a power of two has its place, plus 127, in the exponent.
        lowest = context.convert(emit("bitwise_xor", bits, context.read(left)), FLOAT32)
        exponent = emit("right_shift", emit("reinterpret", lowest, type=INT32), 23)
        place = emit("subtract", context.convert(exponent, INT64), 127)
        # The two limits change nothing, but let the checks of indices be proved.
        yield emit("minimum", emit("add", start, emit("bitwise_and", place, MARKS.bits - 1)), last)


def _without_effects(body: ir.Body) -> ir.Body:
    return tuple(with_bodies(each, _without_effects) for each in body if not is_global_write(each))
