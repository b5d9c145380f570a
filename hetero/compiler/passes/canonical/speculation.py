"""Moves loads out of the branches in a loop, where they are safe whichever way the branch goes.

In `if mask[i, p]: total += x[i, p]`, only the load keeps the branch from becoming a select.
"""

from hetero.compiler.analysis.cost import weight
from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import bodies
from hetero.compiler.ir.operations import DIVISIONS
from hetero.compiler.ir.walk import contains, escaping_labels, walk, with_bodies
from hetero.compiler.passes.canonical.hoisting import Hoisting
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.passes.scalar.if_conversion import HEAVIEST_BRANCH

_PURE = (ir.Assign, ir.Load, ir.Index, ir.Fits, ir.If, ir.Block, ir.Exit)


@optimisation
def speculate_loads(body: ir.Body, compilation: Compilation) -> ir.Body:
    ranges = compilation.ranges
    assert ranges
    # The general variant may run with the windows of the proved one, which can be smaller.
    return _speculated(body, ranges, is_round=False) if ranges.assumptions.allowed else body


def _speculated(body: ir.Body, ranges: Ranges, *, is_round: bool) -> ir.Body:
    result: list[ir.Statement] = []
    for statement in body:
        if is_round and isinstance(statement, ir.If | ir.Block):
            moved = _loads_of(statement, ranges)
            if moved:
                result += [*moved, *_without((statement,), set(moved))]
                continue
        is_inside = isinstance(statement, ir.For) or (is_round and isinstance(statement, ir.Block))
        result.append(
            with_bodies(statement, lambda inner: _speculated(inner, ranges, is_round=is_inside))  # noqa: B023
        )
    return tuple(result)


def _loads_of(branch: ir.If | ir.Block, ranges: Ranges) -> list[ir.Statement]:
    """All the loads in the branch, with what they need, if the branch can go once they have."""
    statements = list(walk([branch]))
    loads = [each for each in statements if isinstance(each, ir.Load)]
    tests = [each for each in statements if isinstance(each, ir.If)]
    if not (loads and tests and branch in ranges.facts_at) or escaping_labels([branch]):
        return []
    if not all(isinstance(each, _PURE) for each in statements):
        return []
    if any(ranges.verdicts[each].may_fail for each in statements if each in ranges.verdicts):
        return []
    hoisting = Hoisting([branch], ranges.facts_at[branch], ranges)
    if not all(map(ranges.is_open, tests)) or not all(map(hoisting.can_move, loads)):
        return []
    moved = hoisting.sources(each.target for each in loads)
    rest = [each for each in _conditional((branch,)) if each not in moved]
    is_slow = any(getattr(each, "operation", None) in DIVISIONS for each in rest)
    return [] if is_slow or sum(map(weight, rest)) > HEAVIEST_BRANCH else moved


def _conditional(body: ir.Body) -> list[ir.Statement]:
    """The statements that a branch or an exit may skip."""
    found: list[ir.Statement] = []
    for place, statement in enumerate(body):
        for inner in bodies(statement):
            found += walk(inner) if isinstance(statement, ir.If) else _conditional(inner)
        if contains([statement], ir.Exit) and escaping_labels([statement]):
            return [*found, *walk(body[place + 1 :])]
    return found


def _without(body: ir.Body, moved: set[ir.Statement]) -> ir.Body:
    kept = (each for each in body if each not in moved)
    return tuple(with_bodies(each, lambda inner: _without(inner, moved)) for each in kept)
