"""Takes the first round out of a loop that treats it differently, so that the test can go.

In `out[p] = x[p] if p == 0 else out[p - 1] + x[p]`, the other rounds then have no branch.
"""

from collections import Counter
from dataclasses import replace

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.walk import contains, definitions, rounds_of, target, walk, with_bodies
from hetero.compiler.passes.canonical.promotion import has_rounds
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.passes.scalar.simplify import simplified

_LONGEST_BODY = 100


@optimisation
def peel_first_rounds(body: ir.Body, compilation: Compilation) -> ir.Body:
    if not any(map(_tests_first_round, walk(body))):
        return body
    return simplified(_Peeling(body).run(body))


class _Peeling(Rewriter):
    def __init__(self, body: ir.Body) -> None:
        super().__init__()
        self._assignments = Counter(map(target, walk(body)))

    def rewrite(self, statement: ir.Statement) -> None:
        if not (isinstance(statement, ir.For) and _tests_first_round(statement)):
            self.draft.append(with_bodies(statement, self.run))
            return
        first = rounds_of(statement, self._assignments)(statement.body, statement.start)
        self.add(ir.If(has_rounds(self, statement), first))
        self.draft.append(replace(statement, start=self.emit("add", statement.start, 1)))


def _tests_first_round(loop: ir.Statement) -> bool:
    """Whether a test such as `p == 0` or `p > 0` decides what a short loop loads."""
    if not (isinstance(loop, ir.For) and isinstance(loop.start, ir.Constant) and loop.step == 1):
        return False
    statements, start, counter = list(walk(loop.body)), loop.start, loop.target
    is_simple = not contains(statements, ir.Repeating, ir.Barrier, ir.Collective)
    if len(statements) > _LONGEST_BODY or not is_simple or abs(start.value) > ir.LONGEST_AXIS:
        return False
    tests = [(each, counter, start) for each in ("equal", "not_equal")] + [("less", start, counter)]
    made = definitions(loop.body)
    branches = (
        each for each in statements if isinstance(each, ir.If) and contains([each], ir.Load)
    )
    conditions = (made[each.condition] for each in branches if each.condition in made)
    return any((each.operation, *each.operands) in tests for each in conditions)
