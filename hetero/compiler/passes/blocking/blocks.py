"""Writes the loops in which a CPU thread goes through blocks of work-items.

A block has some neighbouring *columns*, which are ids on the launch's last axis. It may also have
some *rows*, on the axis before that. It has one id on every other axis.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, freeze, integer
from hetero.compiler.ir.types import INT64
from hetero.compiler.ir.walk import clone
from hetero.compiler.passes.vector.vectorise import always_in_lanes, in_lanes
from hetero.compiler.scheduling.thread_schedules import Blocking, Transposing

Tuner = Callable[[ir.Body], ir.Body]


class IdRange(NamedTuple):
    start: ir.Atom
    stop: ir.Atom


class BlockBuilder(Builder):
    @contextmanager
    def blocks(
        self, axes: tuple[ir.Axis, ...], shape: Blocking | Transposing
    ) -> Iterator[list[IdRange]]:
        """Loop over the blocks from `BEGIN` to `END`, and yield their offsets on their own axes.

        `BEGIN` and `END` count units like `shape.cover`. A block is a run of units along the last
        side, so the thread pool can make blocks smaller if there would be too few for its threads.
        The last span on an axis may reach beyond the axis's extent.
        """
        sides = shape.cover(len(axes))
        *others, (last, length) = [(axes[side.axes[0]], side.length) for side in sides]
        counts = (self.divided_up(axes[side.axes[0]].extent, side.length) for side in sides)
        end = self.emit("minimum", ir.END, self.chain("multiply", counts))  # a guard may cut it
        position, finished = self.variable("position", ir.BEGIN), ir.Label()
        with self.inside(ir.Block(finished, ())), self.inside(ir.Loop(())):
            first = self.read(position)
            self.exit_if(self.emit("less_equal", end, first), finished)
            units = self.divided_up(last.extent, length)
            unit, rest = self.emit("rest", first, units), self.emit("quotient", first, units)
            limits = (self.emit("subtract", end, first), self.emit("subtract", units, unit))
            count = self.chain("minimum", (*limits, integer(shape.longest_run)))
            self.assign(position, self.emit("add", first, count))
            spans = {last: self._span(unit, count, length)}
            for axis, length in reversed(others):
                units = self.divided_up(axis.extent, length)
                spans[axis] = self._span(self.emit("rest", rest, units), integer(1), length)
                rest = self.emit("quotient", rest, units)
            for axis in axes[: -shape.rank]:
                self.assign(axis.id, self.emit("add", axis.origin, spans[axis].start))
            yield [spans[axis] for axis in axes[-shape.rank :]]

    def _span(self, unit: ir.Atom, count: ir.Atom, length: int) -> IdRange:
        start = self.emit("multiply", unit, length)
        return IdRange(start, self.emit("add", start, self.emit("multiply", count, length)))

    def ids(self, axis: ir.Axis, offsets: IdRange) -> IdRange:
        stop = self.emit("minimum", offsets.stop, axis.extent)
        return IdRange(*(self.emit("add", axis.origin, each) for each in (offsets.start, stop)))

    def place(
        self, line: tuple[ir.Atom, IdRange], pitch: int, item: tuple[ir.Atom, IdRange]
    ) -> ir.Body:
        """Return code that finds an element in a matrix of the block, from two counters."""
        with self.into() as draft:
            down, along = (self.emit("subtract", each, span.start) for each, span in (line, item))
            index = self.emit("add", self.emit("multiply", down, pitch), along)
            self.assign(ir.Variable("place", INT64), index)
        return freeze(draft)

    def divided_up(self, total: ir.Atom, size: int) -> ir.Atom:
        return self.emit("quotient", self.emit("add", total, size - 1), size)

    @contextmanager
    def counting(self, hint: str, span: IdRange, step: int = 1) -> Iterator[ir.Variable]:
        counter = ir.Variable(hint, INT64)
        with self.inside(ir.For(counter, *span, step, ())):
            yield counter

    def each_id(
        self, id: ir.Variable, span: IdRange, body: ir.Body, lanes: int, tune: Tuner | None = None
    ) -> None:
        """Run the body for each id, in SIMD lanes if that pays. The last vector has a mask.

        `tune` may improve the code for the whole vectors.
        """
        if lanes == 1 or (vector := in_lanes(body, id, lanes)) is None:
            self._parallel(id, span, 1, body)
            return
        whole = self.emit("bitwise_and", self.emit("subtract", span.stop, span.start), -lanes)
        rest = self.emit("add", span.start, whole)
        self._parallel(id, IdRange(span.start, rest), lanes, tune(vector) if tune else vector)
        with self.inside(ir.If(self.emit("less", rest, span.stop), ())):
            self.draft += clone(
                always_in_lanes(self.below(id, span.stop, body), id, lanes), {id: rest}
            )

    def below(self, id: ir.Atom, stop: ir.Atom, body: ir.Body) -> ir.Body:
        """Return code that runs the body only if `id < stop`."""
        with self.into() as draft:
            self.add(ir.If(self.emit("less", id, stop), body))
        return freeze(draft)

    def _parallel(self, id: ir.Variable, span: IdRange, step: int, body: ir.Body) -> None:
        counter = ir.Variable(id.hint, INT64)
        self.add(ir.For(counter, *span, step, clone(body, {id: counter}), is_parallel=True))
