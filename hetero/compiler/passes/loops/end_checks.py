"""Tests the two ends of a loop, in place of the index in each round.

In `for p in range(starts[i], starts[i + 1]): out[p] = x[p] / total`, no check can be proved, since
the ends come from data. But if the first and the last index are in range, so are all between. The
loop gets a version without those checks, and the exact one runs only if the test fails.
"""

from collections import Counter

from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter, integer
from hetero.compiler.ir.walk import clone, contains, outer_variables, target, walk
from hetero.compiler.passes.manager import Compilation, optimisation

_LONGEST_BODY = 100


@optimisation
def check_loop_ends(body: ir.Body, compilation: Compilation) -> ir.Body:
    assert compilation.ranges
    return _EndChecks(body, compilation.ranges).run(body)


class _EndChecks(Rewriter):
    def __init__(self, body: ir.Body, ranges: Ranges) -> None:
        super().__init__()
        self._ranges, self._assignments = ranges, Counter(map(target, walk(body)))
        self._has_barrier = contains(body, ir.Barrier, ir.Collective)

    def rewrite(self, statement: ir.Statement) -> None:
        offsets = self._offsets(statement) if isinstance(statement, ir.For) else {}
        if not (offsets and isinstance(statement, ir.For)):
            super().rewrite(statement)
            return
        loop, tests = statement, []
        low, high = (loop.start, loop.stop) if loop.step > 0 else (loop.stop, loop.start)
        for check, offset in offsets.items():
            shift = self.emit("add", offset, int(loop.step < 0))
            first, end = (self.emit("add", each, shift) for each in (low, high))
            pairs = ((0, first), (first, end), (end, check.length))  # a sum that wraps fails one
            tests += [self.emit("less_equal", *pair) for pair in pairs]
        is_empty = self.emit("less_equal", high, low)
        is_safe = self.emit("bitwise_or", is_empty, self.chain("bitwise_and", tests))
        self.add(ir.If(is_safe, (self._without(loop, offsets),), (loop,)))

    def _offsets(self, loop: ir.For) -> dict[ir.Index, ir.Atom]:
        """The checks that may fail and whose index is the counter plus a fixed offset.

        There are none for a loop that `version_loops` serves: one that only reads, at the counter.
        """
        statements = list(walk(loop.body))
        if (
            self._has_barrier
            or len(statements) > _LONGEST_BODY
            or contains(loop.body, ir.Repeating)
        ):
            return {}
        inner = set(map(target, [loop, *statements]))
        offsets: dict[ir.Atom, ir.Atom] = {loop.target: integer(0)}
        for each in loop.body:
            match each:
                case ir.Assign(result, "add", atoms) if loop.target in atoms:
                    other = atoms[atoms[0] is loop.target]
                    if other not in inner and not other.mutable:
                        offsets[result] = other
        found = {
            each: offsets[each.index]
            for each in statements
            if isinstance(each, ir.Index) and each.index in offsets and each.length not in inner
            if each.failure and self._ranges.verdicts[each].may_fail
        }
        is_served = any(each.index is loop.target for each in found)
        return {} if is_served and not contains(loop.body, ir.Store, ir.Atomic) else found

    def _without(self, loop: ir.For, checks: dict[ir.Index, ir.Atom]) -> ir.Statement:
        """A copy of the loop, whose other checks have the verdicts of the originals."""
        (copy,) = clone((loop,), {e: e for e in outer_variables(loop, self._assignments)})
        verdicts = self._ranges.verdicts
        for old, new in zip(walk([loop]), walk([copy]), strict=True):
            if old in verdicts:
                safe = verdicts[old]._replace(may_be_negative=False, may_fail=False)
                verdicts[new] = safe if old in checks else verdicts[old]
        return copy
