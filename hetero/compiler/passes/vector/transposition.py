"""Lets SIMD lanes walk along rows of their own, by transposing squares of memory in registers.

In `for p in range(n): t += a[i, p]`, each round gathers one element from each of 16 rows. Here the
loop instead loads 16 elements of each row at once, and transposes that *square*. The next 16 rounds
each read one line of it. Stores go the other way. The order of the arithmetic stays as it was.
"""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from hetero.compiler.analysis.affine import Affine
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter, freeze, integer
from hetero.compiler.ir.nodes import operands
from hetero.compiler.ir.types import INT64
from hetero.compiler.ir.walk import clone, contains, escaping_labels, lanes_of, target, walk

_MOST_SQUARES = 8
_BYTES_AHEAD = 512  # Each row is prefetched, since the processor follows so many rows badly.


def with_transposes(body: ir.Body) -> ir.Body:
    """Rewrite each loop of a vectorised body in which the lanes walk along rows."""
    return _Transposition().run(body)


class _Square(NamedTuple):
    accesses: list[ir.Access]  # all have the same buffer and index
    step: int  # 1 or -1, from one round to the next
    addressing: ir.Body  # computes the index from the loop's counter
    lines: ir.Buffer


class _Transposition(Rewriter):
    def rewrite(self, statement: ir.Statement) -> None:
        if not isinstance(statement, ir.For) or not (squares := _squares(statement)):
            super().rewrite(statement)
            return
        loop, side = statement, lanes_of(squares[0].accesses[0])
        length = self.emit("subtract", self.emit("maximum", loop.stop, loop.start), loop.start)
        rest = self.emit("add", loop.start, self.emit("bitwise_and", length, -side))
        first = ir.Variable("square", INT64)
        with self.inside(ir.For(first, loop.start, rest, side, ())):
            self._square(loop, squares, first, integer(0))
        # The last square overlaps the one before. Only a loop too short for that has to gather.
        is_short, last = self.emit("less", length, side), self.emit("subtract", loop.stop, side)
        with self.into() as overlapping, self.inside(ir.If(self.emit("less", rest, loop.stop), ())):
            self._square(loop, squares, last, self.emit("subtract", rest, last))
        self.add(ir.If(is_short, (loop,), freeze(overlapping)))

    def _square(self, loop: ir.For, squares: list[_Square], first: ir.Atom, done: ir.Atom) -> None:
        """Write a square's rounds, which start at `first`. So many of them are done already."""
        side = lanes_of(squares[0].accesses[0])
        places = [self._rows(loop, each, first, side) for each in squares]
        for (accesses, step, _, lines), rows in zip(squares, places, strict=True):
            if isinstance(accesses[0], ir.Load) or done != integer(0):
                ahead = self.emit("add", rows[1], step * _BYTES_AHEAD * 8 // lines.type.bits)
                self.add(ir.Call("prefetch", accesses[0].buffer, (rows[0], ahead)))
                whole = ir.Variable(lines.name, lines.type.with_lanes(lines.length))
                self.add(ir.Load(accesses[0].buffer, rows, whole))
                for line in range(side):
                    value = self.emit(
                        "column", whole, integer(line), type=lines.type.with_lanes(side)
                    )
                    self.add(ir.Store(lines, (integer(line * side),), value))
        self._rounds(loop, squares, first, done)
        for (accesses, _, _, lines), rows in zip(squares, places, strict=True):
            if contains(accesses, ir.Store):
                values = [self.load(lines, integer(line * side), side) for line in range(side)]
                value = self.emit("columns", *values, type=lines.type.with_lanes(lines.length))
                self.add(ir.Store(accesses[0].buffer, rows, value))

    def _rows(
        self, loop: ir.For, square: _Square, first: ir.Atom, side: int
    ) -> tuple[ir.Atom, ir.Atom]:
        """The square's start in each lane, as a vector that the loop never changes and a scalar."""
        renamed, (index,) = {loop.target: loop.start}, square.accesses[0].indices
        self.draft += clone(square.addressing, renamed)
        done = self.emit("subtract", first, loop.start)
        shared = done if square.step > 0 else self.emit("subtract", 1 - side, done)
        return renamed[index], shared  # type: ignore[index]

    def _rounds(self, loop: ir.For, squares: list[_Square], first: ir.Atom, done: ir.Atom) -> None:
        number, side = ir.Variable("line", INT64), lanes_of(squares[0].accesses[0])
        with self.inside(ir.For(number, done, integer(side), 1, ())):
            ahead = self.emit("multiply", number, side)
            places = {1: ahead, -1: self.emit("subtract", side * (side - 1), ahead)}
            moved = {
                access: replace(access, buffer=each.lines, indices=(places[each.step],))
                for each in squares
                for access in each.accesses
            }
            outer = {each: each for each in map(target, walk(loop.body)) if each and each.mutable}
            body = tuple(moved.get(each, each) for each in loop.body)  # type: ignore[call-overload]
            self.draft += clone(body, outer | {loop.target: self.emit("add", first, number)})


def _squares(loop: ir.For) -> list[_Square]:
    """Find the gathers and scatters whose index moves by one element in every round.

    A square is loaded before its rounds and stored after them. So the loop must run all of them,
    and an array that it writes must have no access but those to one square.
    """
    if loop.step != 1 or escaping_labels(loop.body) or contains(loop.body, ir.Fail):
        return []
    of_buffer: dict[ir.Buffer, list[ir.Access]] = defaultdict(list)
    for each in walk(loop.body):
        if isinstance(each, ir.Access) and each.buffer.space == "global" and not each.buffer.blocks:
            of_buffer[each.buffer].append(each)
    affine, squares = Affine((loop,)), []
    for buffer, accesses in of_buffer.items():
        is_written = contains(accesses, ir.Store, ir.Atomic)
        for group in [accesses] if is_written else [[each] for each in accesses]:
            first = group[0]
            step, lanes = affine.steps(first)[0].get(loop.target), first.indices[0].type.lanes
            is_plain = all(
                each in loop.body and each.indices == first.indices and not each.mask
                for each in group
            )
            addressing = _addressing(loop, first.indices[0])
            if is_plain and step in (1, -1) and lanes > 1 and addressing:
                lines = ir.scratch(buffer.name, buffer.type, (lanes * lanes,), "local")
                squares.append(_Square(group, step, addressing, lines))
    return squares[:_MOST_SQUARES]


def _addressing(loop: ir.For, index: ir.Atom) -> ir.Body:
    """The loop's statements that compute an index, or nothing if it depends on an earlier round."""
    needed, found = {index}, []
    for statement in reversed(loop.body):
        if target(statement) in needed:
            needed.update(operands(statement))
            found.append(statement)
    inner = set(map(target, walk(loop.body))) - set(map(target, found))
    is_settled = needed.isdisjoint(inner) and not any(each.mutable for each in needed)
    return freeze(list(reversed(found))) if is_settled else ()
