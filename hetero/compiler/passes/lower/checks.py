"""Applies the range analysis: checks that it has proved vanish, and the rest become branches."""

from dataclasses import replace

from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.types import UINT64
from hetero.compiler.passes.manager import Compilation, required
from hetero.compiler.passes.scalar.simplify import simplified


@required
def drop_unreachable(body: ir.Body, compilation: Compilation) -> ir.Body:
    """Remove the code that the range analysis has found cannot run.

    The analysis says nothing about the checks in such code, so `lower_checks` could not handle
    them. Any statement that the analysis has not seen is removed too.
    """
    ranges = compilation.ranges
    assert ranges

    def reachable(statements: ir.Body) -> ir.Body:
        kept = filter(ranges.can_reach, statements)
        return tuple(ranges.with_bodies(each, reachable) for each in kept)

    return reachable(body)


@required
def lower_checks(body: ir.Body, compilation: Compilation) -> ir.Body:
    assert compilation.ranges
    axes = compilation.function.axes if compilation.directives.has_users_ids else ()
    lowering = _CheckLowering(compilation.ranges, tuple(axis.id for axis in axes))
    return simplified(lowering.run(body), compilation.ranges.replacements)


class _CheckLowering(Rewriter):
    def __init__(self, ranges: Ranges, ids: tuple[ir.Atom, ...]) -> None:
        super().__init__()
        self.ranges, self._ids = ranges, ids

    def work_item(self) -> tuple[ir.Atom, ...]:
        return self._ids

    def rewrite(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Index):
            self._index(statement)
        elif isinstance(statement, ir.Fits):
            self._fits(statement)
        elif isinstance(statement, ir.Assign) and statement.target in self.ranges.divisions:
            self.add(self.ranges.divisions[statement.target])
        elif isinstance(statement, ir.Assign) and statement.target in self.ranges.cannot_wrap:
            self.add(replace(statement, cannot_wrap=True))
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
