"""Applies what the analysis found: checks that it proved vanish, and the rest become branches."""

from collections import Counter
from dataclasses import replace

from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.types import UINT64
from hetero.compiler.ir.walk import target, walk
from hetero.compiler.passes.loops.versioning import Optimism, has_quick_version
from hetero.compiler.passes.scalar.simplify import simplify


def lower_checks(function: ir.Function, ranges: Ranges) -> ir.Body:
    return simplify(_Checks(function, ranges).run(function.body), ranges.replacements)


class _Checks(Rewriter):
    def __init__(self, function: ir.Function, ranges: Ranges) -> None:
        super().__init__()
        self.ranges, self.assignments = ranges, Counter(map(target, walk(function.body)))

    def rewrite(self, statement: ir.Statement) -> None:
        if statement not in self.ranges.facts_at:
            return
        if isinstance(statement, ir.Index):
            self._index(statement)
        elif isinstance(statement, ir.Fits):
            self._fits(statement)
        elif isinstance(statement, ir.Assign) and statement.target in self.ranges.cannot_wrap:
            self.add(replace(statement, cannot_wrap=True))
        elif isinstance(statement, ir.For) and has_quick_version(statement, self.ranges):
            optimism, finished = Optimism(self.assignments), ir.Label()
            optimism.try_quickly(statement, finished)
            with self.inside(ir.Block(finished, ())):
                self.draft.append(optimism.draft)
                super().rewrite(statement)
        else:
            super().rewrite(statement)

    def _index(self, check: ir.Index) -> None:
        verdict, index = self.ranges.verdicts[check], check.index
        if verdict.may_be_negative:
            from_end = self.emit("add", index, check.length)
            index = self.emit("select", self.emit("less", index, 0), from_end, index)
        if verdict.may_fail and check.failure:
            outside = self.emit("less_equal", check.length, index)
            if verdict.may_be_negative:
                outside = self.emit("bitwise_or", outside, self.emit("less", index, 0))
            self.fail_if(outside, check.failure, check.index, check.length)
        self.assign(check.target, index)

    def _fits(self, check: ir.Fits) -> None:
        if self.ranges.verdicts[check].may_fail:
            outside = self.emit("less", check.value, check.type.lowest)
            if check.type != UINT64:
                outside = self.emit(
                    "bitwise_or", outside, self.emit("less", check.type.highest, check.value)
                )
            self.fail_if(outside, check.failure, check.value, check.value)
