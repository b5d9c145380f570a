"""Turns a kernel into a short body without loops, or says why it cannot be a stencil."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from hetero.compiler.analysis.cost import weight
from hetero.compiler.analysis.integers.assumptions import Assumptions
from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.walk import definitions, rounds_of, target, walk
from hetero.compiler.passes.manager import Compilation
from hetero.compiler.passes.scalar.fma import Contraction
from hetero.compiler.passes.scalar.if_conversion import if_convert
from hetero.compiler.passes.scalar.simplify import simplified
from hetero.compiler.schedule import Sizes
from hetero.compiler.variant import Variant

_MOST_OPERATIONS = 1000
_TOO_HEAVY = "does too much work on each element to gain"
_REFUSED = {
    ir.Fail: "has a check that may fail",
    ir.Atomic: "uses an atomic",
    ir.Loop: "has a `while` loop",
}


class NotBlockedError(Exception):
    """Steps cannot be run several at a time. The message is a clause that says why."""


def unrolled_body(variant: Variant, sizes: Sizes) -> ir.Body:
    """The body for a launch of these sizes. It rounds as that of the ordinary launch does."""
    if variant.function.group:
        raise NotBlockedError("has groups that work together")
    for statement in walk(variant.checked_body):
        if problem := _REFUSED.get(type(statement)):
            line = statement.position and statement.position.line
            raise NotBlockedError(f"{problem} on line {line}" if line else problem)
    body = if_convert.run(variant.checked_body, Compilation(variant.function, variant.precision))
    if variant.precision != "exact" and variant.kernel_ir.directives.may_contract:
        body = simplified(Contraction(body).run(body))
    ranges = Ranges(replace(variant.function, body=body), Assumptions(allowed=False), sizes)
    body = simplified(_FullUnrolling(body, ranges, sizes).run(body))
    if operations_in(body) > _MOST_OPERATIONS:
        raise NotBlockedError(_TOO_HEAVY)
    return body


def operations_in(body: ir.Body) -> int:
    return sum(map(weight, walk(body)))


class _FullUnrolling(Rewriter):
    """Writes out the most rounds that each loop can have. Those that may not run get a test."""

    def __init__(self, body: ir.Body, ranges: Ranges, sizes: Sizes) -> None:
        super().__init__()
        self._ranges, self._sizes = ranges, sizes
        self._assignments, self._definitions = Counter(map(target, walk(body))), definitions(body)

    def rewrite(self, statement: ir.Statement) -> None:
        if not isinstance(statement, ir.For):
            super().rewrite(statement)
        elif statement in self._ranges.facts_at:
            self._unroll(statement)

    def _unroll(self, loop: ir.For) -> None:
        order = 1 if loop.step > 0 else -1
        low, high = (loop.start, loop.stop)[::order]
        shortest = self._distance(loop, low, high)[0]
        longest = min(
            self._distance(loop, first, last)[1]
            for first in self._bounds(low, "maximum")
            for last in self._bounds(high, "minimum")
        )
        round_of, body = rounds_of(loop, self._assignments), self.run(loop.body)
        if longest // abs(loop.step) * max(operations_in(body), 1) > _MOST_OPERATIONS:
            raise NotBlockedError(_TOO_HEAVY)
        known = self._ranges.formula(loop.start).value
        start = loop.start if known is None else ir.Constant(known, loop.start.type)
        for distance in range(0, longest, abs(loop.step)):
            counter = self.emit("add", start, order * distance)
            if distance < shortest:
                self.draft += round_of(body, counter)
            else:
                is_run = self.emit("less", *(counter, loop.stop)[::order])
                self.add(ir.If(is_run, round_of(body, counter)))

    def _distance(self, loop: ir.For, low: ir.Atom, high: ir.Atom) -> list[int]:
        """The least and the most that `high - low` can be."""
        difference = self._ranges.formula(high) - self._ranges.formula(low)
        return [end.at(self._sizes) for end in self._ranges.facts_at[loop].interval(difference)]

    def _bounds(self, atom: ir.Atom, operation: str) -> Iterator[ir.Atom]:
        """The atom, and the operands of the minimum or maximum that it is."""
        yield atom
        if (made := self._definitions.get(atom)) and made.operation == operation:
            for operand in (each for each in made.operands if not each.mutable):
                yield from self._bounds(operand, operation)
