"""Loads an index once, before a loop, if it is the same in every round.

In `t += a[rows[i], p]`, loop versioning can then check `rows[i]` once too.
"""

from collections.abc import Iterator

from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import bodies
from hetero.compiler.ir.walk import walk, with_bodies
from hetero.compiler.passes.canonical.hoisting import Hoisting
from hetero.compiler.passes.manager import Compilation, optimisation


@optimisation
def hoist_index_loads(body: ir.Body, compilation: Compilation) -> ir.Body:
    ranges = compilation.ranges
    assert ranges
    statements = list(walk(body))
    failing = (e for e in statements if isinstance(e, ir.Index) and ranges.verdicts[e].may_fail)
    # The general variant may run with the windows of the proved one, which can be smaller.
    if not (ranges.assumptions.allowed and any(failing)):
        return body
    written = {each.buffer for each in statements if isinstance(each, ir.Store | ir.Atomic)}
    return _Invariants(ranges, written).run(body)


class _Invariants:
    def __init__(self, ranges: Ranges, written: set[ir.Buffer]) -> None:
        self._ranges, self._written = ranges, written
        self._moved: set[ir.Statement] = set()

    def run(self, body: ir.Body) -> ir.Body:
        result: list[ir.Statement] = []
        for statement in (each for each in body if each not in self._moved):
            is_known = statement in self._ranges.facts_at
            if is_known and isinstance(statement, ir.For):
                result += self._take_from(statement)
            rebuild = self._ranges.with_bodies if is_known else with_bodies
            result.append(rebuild(statement, self.run))
        return tuple(result)

    def _take_from(self, loop: ir.For) -> list[ir.Statement]:
        loads = [e for e in _unconditional(loop.body) if isinstance(e, ir.Load)]
        loads = [e for e in loads if e.target.type.is_integer and e.buffer not in self._written]
        if not loads:
            return []
        hoisting = Hoisting([loop], self._ranges.facts_at[loop], self._ranges)
        wanted: set[ir.Atom] = {each.target for each in loads if hoisting.can_move(each)}
        for each in _unconditional(loop.body):  # such as the conversion of an int32 to an index
            if (
                isinstance(each, ir.Assign)
                and hoisting.can_move(each)
                and wanted & {*each.operands}
            ):
                wanted.add(each.target)
        sources = hoisting.sources(wanted)
        if any(isinstance(each, ir.Load) and each not in loads for each in sources):
            return []
        moved = [each for each in sources if each not in self._moved]
        self._moved.update(moved)
        return moved


def _unconditional(body: ir.Body) -> Iterator[ir.Statement]:
    """The statements before the first branch, in nested loops too."""
    for each in walk(body):
        if bodies(each) and not isinstance(each, ir.For):
            return
        yield each
