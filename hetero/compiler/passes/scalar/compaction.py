"""Branchless compaction: takes away the branch round an append, which a CPU could not predict.

In `if x > 0: found.append(x)`, the value is stored in the next slot whether it is wanted or not,
and only the count depends on the condition. That is safe when the list has been counted beforehand,
which shows that a later append will overwrite the slot.
"""

from dataclasses import replace
from itertools import filterfalse

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.walk import target, walk, with_bodies
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.passes.scalar.if_conversion import if_convert, is_cheap
from hetero.compiler.passes.scalar.simplify import simplified


@optimisation
def compact_without_branches(body: ir.Body, compilation: Compilation) -> ir.Body:
    if not (speculable := compilation.directives.speculable):
        return body
    return simplified(_Compaction(speculable).run(if_convert.run(body, compilation)))


class _Compaction(Rewriter):
    def __init__(self, speculable: frozenset[ir.Buffer]) -> None:
        super().__init__()
        self._speculable = speculable

    def rewrite(self, statement: ir.Statement) -> None:
        statement = with_bodies(statement, self.run)
        if isinstance(statement, ir.If) and self._only_appends(statement):
            self.draft += _Speculation(statement.condition).run(statement.body)
        else:
            self.add(statement)

    def _is_append(self, statement: ir.Statement) -> bool:
        return isinstance(statement, ir.Store) and statement.buffer in self._speculable

    def _only_appends(self, branch: ir.If) -> bool:
        # The branch directly round a store is the test for room in the list, which has to stay.
        if branch.otherwise or any(map(self._is_append, branch.body)):
            return False
        statements = [each for each in walk(branch.body) if not isinstance(each, ir.If)]
        others = tuple(filterfalse(self._is_append, statements))
        # A join has no earlier value that it could keep when the condition is false.
        has_join = any(getattr(target(each), "is_join", False) for each in others)
        return len(others) < len(statements) and is_cheap(others) and not has_join


class _Speculation(Rewriter):
    """Runs a branch's body unconditionally. Mutable variables change only if `condition` holds."""

    def __init__(self, condition: ir.Atom) -> None:
        super().__init__()
        self.condition = condition

    def rewrite(self, statement: ir.Statement) -> None:
        if not isinstance(statement, ir.Assign):
            super().rewrite(statement)
        elif (result := statement.target).mutable:
            self.assign(
                result, self.emit("select", self.condition, *statement.operands, self.read(result))
            )
        else:  # it was proved not to wrap only where the condition holds
            self.add(replace(statement, cannot_wrap=False))
