"""Says which statements may run earlier than they are written, and when they would be skipped.

Such a statement takes along all that the range analysis has proved about it. So nothing that the
analysis learnt on the way from the new place to the old one may concern its operands. A load must
also stay inside the window of its array, since a device may have a copy of nothing else.
"""

from collections.abc import Collection, Iterable

from hetero.compiler.analysis.integers.facts import Facts, Relation
from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.analysis.integers.symbolic import Factor, Formula
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import operands
from hetero.compiler.ir.walk import target, walk


class Hoisting:
    """The statements in `region` that can move in front of it, where `facts` hold."""

    def __init__(self, region: Iterable[ir.Statement], facts: Facts, ranges: Ranges) -> None:
        self._facts, self._ranges = facts, ranges
        self._statements = list(walk(region))
        self._stuck = set(map(target, self._statements))
        written = {e.buffer for e in self._statements if isinstance(e, ir.Store | ir.Atomic)}
        for each in self._statements:
            is_stale = isinstance(each, ir.Load) and each.buffer in written
            if not is_stale and self._is_movable(each):
                self._stuck.discard(target(each))

    def can_move(self, statement: ir.Load | ir.Assign) -> bool:
        return statement.target not in self._stuck

    def can_reach(self, access: ir.Access) -> bool:
        """Whether the access's element can be found, and touched, in front of the region."""
        if not self._are_unaffected(access, access.indices):
            return False
        know, formula = self._ranges.assumptions.know, self._ranges.formula
        intervals = (self._facts.interval(formula(each)) for each in access.indices)
        return all(
            know(low) and know(formula(length) - 1 - high)
            for (low, high), length in zip(intervals, access.buffer.shape, strict=True)
        )

    def sources(self, atoms: Iterable[ir.Atom]) -> list[ir.Statement]:
        """The statements in the region that compute these values, in order."""
        needed, found = set(atoms), []
        for each in reversed(self._statements):
            if target(each) in needed:
                needed.update(operands(each))
                found.append(each)
        return found[::-1]

    def _is_movable(self, statement: ir.Statement) -> bool:
        if isinstance(statement, ir.Load):
            return statement.buffer.space == "global" and self.can_reach(statement)
        if isinstance(statement, ir.Index):
            is_safe = not self._ranges.verdicts[statement].may_fail
        else:
            is_safe = isinstance(statement, ir.Assign) and not statement.target.mutable
        return is_safe and self._are_unaffected(statement, operands(statement))

    def _are_unaffected(self, statement: ir.Statement, atoms: Collection[ir.Atom]) -> bool:
        if statement not in self._ranges.facts_at or not self._stuck.isdisjoint(atoms):
            return False
        if any(each.mutable or not each.type.is_integer for each in atoms):
            return False
        symbols = _locals(*map(self._ranges.formula, atoms))
        learnt = self._ranges.facts_at[statement].path[len(self._facts.path) :]
        return not any(_concerns(each, symbols) for each in learnt)


def _concerns(relation: Relation, symbols: set[Factor]) -> bool:
    """`i < j` bounds both `i` and `j`. But `i != j` tells only about their difference."""
    named = _locals(relation.left, relation.right)
    if relation.differs:
        gap = relation.right - relation.left
        return symbols.issuperset(each for each in gap.symbols() if each.is_local) or (
            any(each.origin for each in named) and not named.isdisjoint(symbols)
        )
    return not named.isdisjoint(symbols)


def _locals(*values: Formula) -> set[Factor]:
    """The local factors, with those from which they were computed."""
    found = {each for value in values for each in value.symbols() if each.is_local}
    return found.union(*(_locals(*each.origin[1:]) for each in found if each.origin))
