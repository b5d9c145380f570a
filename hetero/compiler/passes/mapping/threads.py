"""Writes the loops in which a CPU thread runs its work-items.

The work-items of a launch are numbered in C order, and a thread gets those from `begin` to `end`.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hetero.compiler.analysis.integers.symbolic import Factor, Formula
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, freeze, integer
from hetero.compiler.ir.types import INT64
from hetero.compiler.ir.walk import clone
from hetero.compiler.passes.loops.partitioning import versions
from hetero.compiler.passes.manager import Compilation, required


class InteriorBody(NamedTuple):
    """A faster body, which does `lanes` work-items at a time.

    It is valid for ids on the last axis that are at least each of `firsts`, and at most each of
    `lasts`. If it `may_overlap`, a row ends with a vector that does some work-items again, in place
    of several work-items one at a time.
    """

    body: ir.Body
    lanes: int
    firsts: set[Formula]
    lasts: set[Formula]
    may_overlap: bool


class _LoopAxis(NamedTuple):
    id: ir.Variable
    origin: ir.Atom
    extent: ir.Atom


@required
def map_to_threads(body: ir.Body, compilation: Compilation) -> ir.Body:
    """Put the body in loops over the work-items from `BEGIN` to `END`.

    If the kernel has groups, `body` already runs a whole group, and those two ends count groups.
    """
    if compilation.cover:  # `body` has its own loops over blocks of work-items
        return body
    (inner, general), schedule, interior = versions(body), compilation.schedule, None
    if inner is not None:
        ends = compilation.interior
        firsts, lasts = (ends.firsts, ends.lasts) if ends else (set(), set())
        lanes, has_rows = schedule.vector_width, len(compilation.function.axes) > 1
        may_overlap = compilation.are_items_repeatable and has_rows and lanes > 1
        interior = InteriorBody(inner, lanes, firsts, lasts, may_overlap)
    loops = _ThreadLoops(compilation.with_body(general), interior, schedule.tile_sizes)
    loops.write()
    return _with_folded_range(freeze(loops.draft), math.prod(schedule.folded_extents))


def _with_folded_range(body: ir.Body, count: int) -> ir.Body:
    """Divide `BEGIN` and `END` by `count`, rounding up.

    They count the work-items of the launch as the user made it. But once axes are folded, each run
    of the body does `count` of those.
    """
    if count == 1:
        return body
    builder = Builder()
    ends = {
        each: builder.emit("quotient", builder.emit("add", each, count - 1), count)
        for each in (ir.BEGIN, ir.END)
    }
    return (*freeze(builder.draft), *clone(body, ends))


class _ThreadLoops(Builder):
    def __init__(
        self, function: ir.Function, interior: InteriorBody | None, tile_sizes: tuple[int, ...]
    ) -> None:
        super().__init__()
        self.function, self.interior, self.tile_sizes = function, interior, tile_sizes
        self.axes = list(map(self._walk, function.axes))
        self.last = self.axes[-1]

    def _walk(self, axis: ir.Axis) -> _LoopAxis:
        if not self.function.group:
            return _LoopAxis(axis.id, axis.origin, axis.extent)
        origin, extent = (self.emit("quotient", each, axis.side) for each in axis[1:3])
        return _LoopAxis(axis.group, origin, extent)

    def write(self) -> None:
        if len(self.axes) == 1:
            self._row(ir.BEGIN, ir.END)
            return
        position, finished = self.variable("position", ir.BEGIN), ir.Label()
        with self.inside(ir.Block(finished, ())), self.inside(ir.Loop(())):
            first = self.read(position)
            self.exit_if(self.emit("less_equal", ir.END, first), finished)
            self.assign(position, self.emit("add", first, self._rows(first)))

    def _rows(self, first: ir.Atom) -> ir.Atom:
        """From work-item `first`, run whole rows of one plane, or else a part of one row.

        Returns how many work-items that was.
        """
        *planes, rows, columns = self.axes
        left = self.emit("subtract", ir.END, first)
        column, rest = self._divided(first, columns.extent)
        row, rest = self._divided(rest, rows.extent)
        for axis in reversed(planes):
            offset, rest = self._divided(rest, axis.extent)
            self.assign(axis.id, self.emit("add", axis.origin, offset))
        whole = self.emit(
            "minimum",
            self.emit("quotient", left, columns.extent),
            self.emit("subtract", rows.extent, row),
        )
        count = self.emit(
            "select", self.emit("equal", column, 0), self.emit("maximum", whole, 1), 1
        )
        stop = self.emit("minimum", self.emit("add", column, left), columns.extent)
        start = self.emit("add", rows.origin, row)
        each_row = ir.For(rows.id, start, self.emit("add", start, count), 1, ())
        with self._tiles(column, stop) as ends, self.inside(each_row):
            self._row(*ends)
        return self.emit("multiply", count, self.emit("subtract", stop, column))

    @contextmanager
    def _tiles(self, start: ir.Atom, stop: ir.Atom) -> Iterator[tuple[ir.Atom, ir.Atom]]:
        """The ends of each tile of the innermost axis in turn."""
        if not self.tile_sizes:
            yield start, stop
            return
        left, (size,) = ir.Variable("tile", INT64), self.tile_sizes
        with self.inside(ir.For(left, start, stop, size, ())):
            yield left, self.emit("minimum", self.emit("add", left, size), stop)

    def _divided(self, value: ir.Atom, divisor: ir.Atom) -> tuple[ir.Atom, ir.Atom]:
        return self.emit("rest", value, divisor), self.emit("quotient", value, divisor)

    def _row(self, begin: ir.Atom, end: ir.Atom) -> None:
        start, stop = (self.emit("add", self.last.origin, each) for each in (begin, end))
        interior = self.interior
        if interior is None:
            self._each(start, stop, 1, self.function.body)
            return
        low = self.emit("minimum", self._extreme("maximum", start, interior.firsts), stop)
        high = self._extreme("minimum", stop, (last + 1 for last in interior.lasts))
        length = self.emit("subtract", self.emit("maximum", high, low), low)
        # One loop serves both edges, so that their code is compiled once.
        position, finished = self.variable("position", start), ir.Label()
        with self.inside(ir.Block(finished, ())), self.inside(ir.Loop(())):
            with self.inside(ir.If(self.emit("equal", self.read(position), low), ())):
                self.assign(position, self._vectors(interior, low, length))
            id = self.read(position)
            self.exit_if(self.emit("less_equal", stop, id), finished)
            self.draft += clone(self.function.body, {self.last.id: id})
            self.assign(position, self.emit("add", id, 1))

    def _vectors(self, interior: InteriorBody, low: ir.Atom, length: ir.Atom) -> ir.Atom:
        """Run as much of the interior as vectors can, and return the next id."""
        covered = self.emit("bitwise_and", length, -interior.lanes)
        lanes, high = interior.lanes, self.emit("add", low, covered)
        if not interior.may_overlap:
            self._each(low, high, lanes, interior.body)
            return high
        end = self.emit(
            "select", self.emit("equal", covered, 0), low, self.emit("add", low, length)
        )
        start, stop = self.variable("start", low), self.variable("stop", high)
        with self.inside(ir.Block(finished := ir.Label(), ())), self.inside(ir.Loop(())):
            self._each(self.read(start), reached := self.read(stop), lanes, interior.body)
            self.exit_if(self.emit("equal", reached, end), finished)
            self.assign(start, self.emit("subtract", end, lanes))
            self.assign(stop, end)
        return end

    def _each(self, start: ir.Atom, stop: ir.Atom, step: int, body: ir.Body) -> None:
        id = ir.Variable("id", INT64)
        self.add(ir.For(id, start, stop, step, clone(body, {self.last.id: id}), is_parallel=True))

    def _extreme(self, operation: str, start: ir.Atom, others: Iterable[Formula]) -> ir.Atom:
        return self.chain(operation, [start, *map(self._compute, sorted(others, key=str))])

    def _compute(self, value: Formula) -> ir.Atom:
        """Write the IR that evaluates a formula of the launch's inputs."""
        total: ir.Atom = integer(0)
        for monomial, weight in sorted(value.terms.items()):
            factors = map(self._factor, monomial)
            total = self.emit("add", total, self.chain("multiply", [integer(weight), *factors]))
        return total

    def _factor(self, factor: Factor) -> ir.Atom:
        if factor.input:
            return self.convert(factor.input, INT64)
        first, *others = map(self._compute, factor.arguments)
        if factor.function in (min, max):
            return self.emit("minimum" if factor.function is min else "maximum", first, *others)
        if not others:
            return self.convert(self.emit("equal", first, 0), INT64)
        is_rounded_up = self.emit("less", self.emit("rest", first, *others), 0)
        return self.emit(
            "subtract", self.emit("quotient", first, *others), self.convert(is_rounded_up, INT64)
        )
