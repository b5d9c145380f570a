"""Fully unrolls short loops of constant length, where that unlocks another optimisation.

There are three such cases. If `WEIGHTS` is a tuple, `WEIGHTS[k]` becomes a constant. If `own` is a
private array, `own[k]` can live in a register. And in `points[i, k]`, the loads of x, y and z can
be merged into one.
"""

from collections import Counter

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter, integer
from hetero.compiler.ir.walk import contains, rounds_of, target, walk, with_bodies
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.passes.scalar.simplify import simplified
from hetero.compiler.strides import LONGEST_POINT

_MOST_ROUNDS = 32
MOST_STATEMENTS = 400  # in an unrolled loop, not counting the picks from tuples, which fold


@optimisation
def unroll_loops(body: ir.Body, compilation: Compilation) -> ir.Body:
    return unrolled(body)


def unrolled(body: ir.Body) -> ir.Body:
    unroller = _Unroller(Counter(map(target, walk(body))))
    result = unroller.run(body)
    return simplified(result) if unroller.has_unrolled else body


class _Unroller(Rewriter):
    def __init__(self, assignments: Counter[ir.Variable | None]) -> None:
        super().__init__()
        self.assignments, self.has_unrolled = assignments, False

    def rewrite(self, statement: ir.Statement) -> None:
        if not isinstance(statement, ir.For):
            super().rewrite(statement)
            return
        round_of = rounds_of(statement, self.assignments)
        loop = with_bodies(statement, self.run)
        if (rounds := _rounds(loop)) is None:
            self.draft.append(loop)
            return
        self.has_unrolled = True
        for number in rounds:
            self.draft += round_of(loop.body, integer(number))


def _rounds(loop: ir.For) -> range | None:
    """The values of the loop's counter, or None if it should stay a loop."""
    if not (isinstance(loop.start, ir.Constant) and isinstance(loop.stop, ir.Constant)):
        return None
    rounds = range(int(loop.start.value), int(loop.stop.value), loop.step)
    if rounds[_MOST_ROUNDS:] or contains(loop.body, ir.For, ir.Loop, ir.Barrier, ir.Collective):
        return None
    statements = list(walk(loop.body))
    places = {loop.target}
    places |= {
        each.target
        for each in statements
        if isinstance(each, ir.Index) and each.index is loop.target
    }
    tests = {
        each.target
        for each in statements
        if isinstance(each, ir.Assign) and each.operation == "equal" and each.operands[0] in places
    }
    picks = [
        each
        for each in statements
        if isinstance(each, ir.Assign) and each.operation == "select" and each.operands[0] in tests
    ]
    accesses = [each for each in statements if isinstance(each, ir.Access)]
    is_private = any(
        each.buffer.space == "private" and places & {*each.indices} for each in accesses
    )
    is_point = len(rounds) <= LONGEST_POINT and any(
        places & {*each.indices[1:][-1:]} for each in accesses
    )
    size = len(rounds) * (len(statements) - len(tests) - len(picks))
    return rounds if (picks or is_private or is_point) and size <= MOST_STATEMENTS else None
