"""Takes the branches of index checks out of a loop that only reads, such as a sparse row's sum.

They would keep its loads from overlapping. A quick version of the loop reads element 0 in the place
of one that is out of range or negative, and notes the miss. Only then does the exact version run.
"""

from collections import Counter
from dataclasses import replace

from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.types import BOOL
from hetero.compiler.ir.walk import (
    clone,
    escaping_labels,
    outer_variables,
    target,
    walk,
    with_bodies,
)

_HARMLESS = (ir.Assign, ir.Load, ir.Index, ir.If, ir.Block, ir.Exit)
_LONGEST_BODY = 100
_TRUE = ir.Constant(True, BOOL)


def has_quick_version(loop: ir.For, ranges: Ranges) -> bool:
    """Its counter has to index an array, so that a loop which would fail cannot run for long."""
    statements = list(walk(loop.body))
    if not all(isinstance(each, _HARMLESS) and each in ranges.facts_at for each in statements):
        return False
    checks = [each for each in statements if isinstance(each, ir.Index)]
    inner = set(map(target, [loop, *statements]))
    return (
        loop.step == 1
        and len(statements) <= _LONGEST_BODY
        and not escaping_labels(loop.body)
        and all(each.failure and each.length not in inner for each in checks)
        and any(each.index is loop.target for each in loop.body if isinstance(each, ir.Index))
        and any(ranges.verdicts[each].may_fail for each in checks)
    )


class Optimism(Rewriter):
    """Nothing that was proved of the loop is relied on, since a miss changes what it reads."""

    def __init__(self, assignments: Counter[ir.Variable | None]) -> None:
        super().__init__()
        self.assignments = assignments

    def try_quickly(self, loop: ir.For, finished: ir.Label) -> None:
        """Leaves through `finished`, or else puts all variables back for the exact version."""
        carried = outer_variables(loop, self.assignments)
        (quick,) = clone((loop,), {each: each for each in carried})
        assert isinstance(quick, ir.For)
        self.position, self.counter = loop.position, quick.target
        checks = [each for each in walk(quick.body) if isinstance(each, ir.Index)]
        self.counted = {
            each.length
            for each in quick.body
            if isinstance(each, ir.Index) and each.index is self.counter
        }
        tests = [self.emit("less_equal", 0, loop.start)]
        for length in dict.fromkeys(each.length for each in checks):
            is_counted = length in self.counted
            tests += [
                self.emit("less", 0, length),
                *[self.emit("less_equal", loop.stop, length)] * is_counted,
            ]
        with self.inside(ir.If(self.chain("bitwise_and", tests), ())):
            before = list(map(self.read, carried))
            self.is_right = ir.Variable("is_right", BOOL, mutable=True, is_trial=True)
            self.assign(self.is_right, _TRUE)
            self.draft.append(replace(quick, body=self.run(quick.body)))
            self.exit_if(self.read(self.is_right), finished)
            for variable, value in zip(carried, before, strict=True):
                self.assign(variable, value)

    def rewrite(self, statement: ir.Statement) -> None:
        if not isinstance(statement, ir.Index):
            super().rewrite(statement)
        elif statement.index is self.counter and statement.length in self.counted:
            self.assign(statement.target, statement.index)
        else:
            ends = (
                self.emit("less_equal", 0, statement.index),
                self.emit("less", statement.index, statement.length),
            )
            is_inside = self.emit("bitwise_and", *ends)
            self.assign(
                self.is_right, self.emit("bitwise_and", self.read(self.is_right), is_inside)
            )
            self.assign(statement.target, self.emit("select", is_inside, statement.index, 0))


class EarlyMisses(Rewriter):
    """Leaves a quick loop at its first miss, unless each SIMD lane has an index of its own.

    A CPU guesses that branch right, and LLVM then drops the selects, which cost it more.
    """

    def __init__(self) -> None:
        super().__init__()
        self.begun = frozenset[ir.Variable]()

    def run(self, body: ir.Body) -> ir.Body:
        outer, body = self.begun, super().run(body)
        self.begun = outer
        return body

    def rewrite(self, statement: ir.Statement) -> None:
        if flag := _begins_trial(statement):
            self.begun |= {flag}
        inner = list(walk(statement.body)) if self.begun and isinstance(statement, ir.For) else []
        flags = self.begun.intersection(map(target, inner))
        if not flags or any(map(_begins_trial, inner)):  # that is a loop round a whole trial
            super().rewrite(statement)
            return
        missed = ir.Label()
        loop = with_bodies(statement, _Exits(flags, missed).run)
        self.draft.append(ir.Block(missed, (loop,), position=statement.position))


def _begins_trial(statement: ir.Statement) -> ir.Variable | None:
    if isinstance(statement, ir.Assign) and statement.operands == (_TRUE,):
        flag = statement.target
        return flag if flag.is_trial and flag.type == BOOL else None
    return None


class _Exits(Rewriter):
    def __init__(self, flags: frozenset[ir.Variable], missed: ir.Label) -> None:
        super().__init__()
        self.flags, self.missed = flags, missed

    def rewrite(self, statement: ir.Statement) -> None:
        super().rewrite(statement)
        if (flag := target(statement)) and flag in self.flags:
            self.exit_if(self.emit("invert", self.read(flag)), self.missed)
