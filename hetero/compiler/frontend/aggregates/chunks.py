"""Translates the two runs of a kernel that appends to a list: one counts, and one fills.

The counting run writes nothing but the counts. In both runs, one thread takes a *chunk* of
neighbouring work-items in turn. In a long chunk, counting also sets a bit, a *mark*, for each
work-item that appends. Filling then runs only the marked work-items. So it reads no data for the
others, and a CPU has no branch to predict for each of them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from hetero.compiler.frontend.aggregates.lists import KernelList, load, store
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
    """Run the code that the `with` block writes for each work-item in a chunk of the last axis."""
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
    """Emits the code that one thread runs for its chunk."""

    def __init__(self, context: Context, size: int) -> None:
        self.context, self.has_marks = context, size == MARKED_CHUNK
        self.lists: list[KernelList] = context.lists
        _, self.marks, length = self.lists[0].others
        assert isinstance(length, Number) and isinstance(length.atom, ir.Input)
        self.length, self.id = length.atom, ir.Variable("id", INT64)
        self.place = list[ir.Atom](axis.id for axis in context.axes)

    def find_slots(self) -> None:
        """Load where this chunk's entries start in each list, and how many there are."""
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
        """Return whether the kernel writes other arrays too. Then no work-item may be skipped."""
        own = set().union(*(found.buffers for found in self.lists))
        return any(is_global_write(each) and each.buffer not in own for each in walk(loop.body))

    def _words(self) -> ir.Atom:
        """Return how many words of marks the last axis has."""
        emit = self.context.emit
        return emit("floor_divide", emit("add", self.length, MARKS.bits - 1), MARKS.bits)

    def _mark(self, number: ir.Atom, body: ir.Body, totals: list[ir.Variable]) -> None:
        """Count for the work-items of word `number`, and store that word of marks."""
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
        """Run `body` for each marked work-item.

        One more word gets a bit for each word of marks that is not zero. Testing the words one by
        one would be another branch that a CPU cannot predict.
        """
        context, (*outer, chunk), words = self.context, self.place, self._words()
        used, each = context.variable("used", constant(0, MARKS)), ir.Variable("word", INT64)
        with context.inside(_over(context, each, chunk, MARKS.bits, words)):
            _set_bit_if_any(context, used, each, load(context, self.marks, [*outer, each]))
        with _each_set_bit(context, context.read(used), chunk, words) as number:
            marks = context.convert(load(context, self.marks, [*outer, number]), MARKS)
            with _each_set_bit(context, marks, number, self.length) as id:
                context.draft += (ir.Assign(self.id, "copy", (id,)), *body)


def _over(context: Context, counter: ir.Variable, part: ir.Atom, size: int, end: ir.Atom) -> ir.For:
    """Return a loop from `part * size` over the next `size` numbers, which stops early at `end`."""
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
    """Loop over the numbers that `_over` would give, but only those whose bit in `word` is set."""
    emit, left, finished = context.emit, context.variable("left", word), ir.Label()
    start, last = emit("multiply", part, MARKS.bits), emit("subtract", end, 1)
    with context.inside(ir.Block(finished, ())), context.inside(ir.Loop(())):
        bits = context.read(left)
        context.exit_if(emit("equal", bits, 0), finished)
        context.assign(left, emit("bitwise_and", bits, emit("subtract", bits, 1)))
        # To find the lowest set bit, convert it to a float32: the exponent is its position plus
        # 127.
        lowest = context.convert(emit("bitwise_xor", bits, context.read(left)), FLOAT32)
        exponent = emit("right_shift", emit("reinterpret", lowest, type=INT32), 23)
        place = emit("subtract", context.convert(exponent, INT64), 127)
        # The mask and the minimum change no value. They let the range analysis prove that indices
        # are in bounds.
        yield emit("minimum", emit("add", start, emit("bitwise_and", place, MARKS.bits - 1)), last)


def _without_effects(body: ir.Body) -> ir.Body:
    return tuple(with_bodies(each, _without_effects) for each in body if not is_global_write(each))
