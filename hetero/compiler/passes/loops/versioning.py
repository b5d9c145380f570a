"""Loop versioning: takes the branches of checks out of a loop that only reads.

In `total += values[k] * x[columns[k]]`, the check of `columns[k]` cannot be proved, and its branch
keeps the loads of different rounds from overlapping. So the loop gets a quick version without
branches. If an index is negative or out of range there, it reads element 0 instead and notes the
*miss*. Only after a miss does the exact version run, from the start.
"""

from collections import Counter
from dataclasses import replace

from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.types import BOOL, INT64
from hetero.compiler.ir.walk import (
    clone,
    definitions,
    escaping_labels,
    outer_variables,
    target,
    walk,
    with_bodies,
)
from hetero.compiler.passes.manager import Compilation, optimisation, required

_HARMLESS = (ir.Assign, ir.Load, ir.Index, ir.Fits, ir.If, ir.Block, ir.Exit)
_LONGEST_BODY = 100
_TRUE = ir.Constant(True, BOOL)


@optimisation
def version_loops(body: ir.Body, compilation: Compilation) -> ir.Body:
    assert compilation.ranges
    return _Versioning(body, compilation.ranges).run(body)


class _Versioning(Rewriter):
    def __init__(self, body: ir.Body, ranges: Ranges) -> None:
        super().__init__()
        self._ranges, self._assignments = ranges, Counter(map(target, walk(body)))

    def rewrite(self, statement: ir.Statement) -> None:
        if not (isinstance(statement, ir.For) and _has_quick_version(statement, self._ranges)):
            super().rewrite(statement)
            return
        quick, finished = _QuickVersion(self._assignments), ir.Label()
        quick.try_quickly(statement, finished)
        with self.inside(ir.Block(finished, ())):
            self.draft += [quick.draft, statement]


def _has_quick_version(loop: ir.For, ranges: Ranges) -> bool:
    """Whether the loop only reads, and has a check that may fail.

    Its counter must also index an array, whose length then limits the number of rounds. The quick
    version carries on after a miss, so without that limit an error could take very long to appear.
    """
    statements = list(walk(loop.body))
    if not all(isinstance(each, _HARMLESS) for each in statements):
        return False
    checks = [each for each in statements if isinstance(each, ir.Index)]
    inner = set(map(target, [loop, *statements]))
    return (
        len(statements) <= _LONGEST_BODY
        and not escaping_labels(loop.body)
        and all(each.failure and each.length not in inner for each in checks)
        and any(each.index is loop.target for each in loop.body if isinstance(each, ir.Index))
        and any(ranges.verdicts[each].may_fail for each in checks)
    )


class _QuickVersion(Rewriter):
    """Writes the quick version of one loop.

    It uses nothing that the range analysis proved about the loop. After a miss it reads the wrong
    element, and those proofs may then be false.
    """

    def __init__(self, assignments: Counter[ir.Variable | None]) -> None:
        super().__init__()
        self.assignments = assignments

    def try_quickly(self, loop: ir.For, finished: ir.Label) -> None:
        """Write the quick version, which exits to `finished` if it had no miss.

        After a miss, it restores the loop's variables for the exact version that follows.
        """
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
        # Every value of the counter is at least `low`, and below `high`.
        low, high = loop.start, loop.stop
        if loop.step < 0:  # a sum that wraps is negative, and fails the tests below
            low, high = (self.emit("add", each, 1) for each in (loop.stop, loop.start))
        tests = [self.emit("less_equal", 0, each) for each in (low, high)[: 1 + (loop.step < 0)]]
        for length in dict.fromkeys(each.length for each in checks):
            is_counted = length in self.counted
            tests += [
                self.emit("less", 0, length),
                *[self.emit("less_equal", high, length)] * is_counted,
            ]
        # An index that the loop does not change is tested once, so that its access stays dense.
        inner = set(map(target, walk([quick])))
        self.steady = [e for e in quick.body if isinstance(e, ir.Index) and e.index not in inner]
        for check in self.steady:
            tests += [self.emit("less_equal", 0, check.index)]
            tests += [self.emit("less", check.index, check.length)]
        with self.inside(ir.If(self.chain("bitwise_and", tests), ())):
            before = list(map(self.read, carried))
            self.is_right = ir.Variable("is_right", BOOL, mutable=True)
            self.assign(self.is_right, _TRUE)
            self.draft.append(replace(quick, body=self.run(quick.body)))
            self.exit_if(self.read(self.is_right), finished)
            for variable, value in zip(carried, before, strict=True):
                self.assign(variable, value)

    def rewrite(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Fits):
            low, high = statement.type.lowest, min(statement.type.highest, INT64.highest)
            ends = (
                self.emit("less_equal", low, statement.value),
                self.emit("less_equal", statement.value, high),
            )
            self._guard(*ends)
        elif not isinstance(statement, ir.Index):
            super().rewrite(statement)
        elif statement in self.steady or (
            statement.index is self.counter and statement.length in self.counted
        ):
            self.assign(statement.target, statement.index)
        else:
            index = statement.index
            ends = (self.emit("less_equal", 0, index), self.emit("less", index, statement.length))
            self.assign(statement.target, self.emit("select", self._guard(*ends), index, 0))

    def _guard(self, *tests: ir.Atom) -> ir.Atom:
        """Note a miss unless all the tests hold. Returns whether they do."""
        holds = self.chain("bitwise_and", tests)
        self.assign(self.is_right, self.emit("guard", self.read(self.is_right), holds))
        return holds


@optimisation
def leave_at_guards(body: ir.Body, compilation: Compilation) -> ir.Body:
    """Leave a quick loop at its first miss, unless each SIMD lane has an index of its own.

    A CPU predicts that branch well. With the branch there, LLVM can drop the selects that replace a
    bad index by 0, and they take more time than the branch does.
    """
    flags = _guarded_flags(body)
    return _EarlyMisses(flags).run(body) if flags else body


@required
def lower_guards(body: ir.Body, compilation: Compilation) -> ir.Body:
    """Emitters do not know `guard`, which from here on is a plain `and`."""
    has_guards = any(getattr(each, "operation", None) == "guard" for each in walk(body))
    return _PlainGuards().run(body) if has_guards else body


def _guarded_flags(body: ir.Body) -> set[ir.Atom]:
    """The variables in which guards note their misses, unless each SIMD lane has its own."""
    made = definitions(body)
    guards = (each for each in made.values() if each.operation == "guard")
    reads = (made[each.operands[0]] for each in guards if each.operands[0] in made)
    return {each.operands[0] for each in reads if each.target.type == BOOL}


class _PlainGuards(Rewriter):
    def rewrite(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Assign) and statement.operation == "guard":
            statement = replace(statement, operation="bitwise_and")
        super().rewrite(statement)


class _EarlyMisses(Rewriter):
    """Finds the loops in which a flag is updated, after it was set to true outside them."""

    def __init__(self, flags: set[ir.Atom]) -> None:
        super().__init__()
        self.flags = flags
        self.begun = frozenset[ir.Variable]()

    def run(self, body: ir.Body) -> ir.Body:
        outer, body = self.begun, super().run(body)
        self.begun = outer
        return body

    def rewrite(self, statement: ir.Statement) -> None:
        if flag := self._begins_trial(statement):
            self.begun |= {flag}
        inner = list(walk(statement.body)) if self.begun and isinstance(statement, ir.For) else []
        flags = self.begun.intersection(map(target, inner))
        if not flags or any(map(self._begins_trial, inner)):  # this is not the quick loop itself
            super().rewrite(statement)
            return
        missed = ir.Label()
        loop = with_bodies(statement, _LeaveAtMiss(flags, missed).run)
        self.draft.append(ir.Block(missed, (loop,), position=statement.position))

    def _begins_trial(self, statement: ir.Statement) -> ir.Variable | None:
        is_set = isinstance(statement, ir.Assign) and statement.operands == (_TRUE,)
        return flag if is_set and (flag := target(statement)) in self.flags else None


class _LeaveAtMiss(Rewriter):
    def __init__(self, flags: frozenset[ir.Variable], missed: ir.Label) -> None:
        super().__init__()
        self.flags, self.missed = flags, missed

    def rewrite(self, statement: ir.Statement) -> None:
        super().rewrite(statement)
        if (flag := target(statement)) and flag in self.flags:
            self.exit_if(self.emit("invert", self.read(flag)), self.missed)
