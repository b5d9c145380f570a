"""Turns the short branches in a loop into selects, before any schedule is chosen for that loop."""

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.walk import contains, with_bodies
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.passes.scalar.if_conversion import IfConversion, Updates
from hetero.compiler.passes.scalar.simplify import simplified


@optimisation
def straighten_loops(body: ir.Body, compilation: Compilation) -> ir.Body:
    if not contains(body, ir.For):
        return body
    return simplified(_SingleUpdates().run(simplified(_LoopBranches().run(body))))


class _LoopBranches(IfConversion):
    def __init__(self) -> None:
        super().__init__(may_be_gpu=True)
        self._depth = 0

    def rewrite(self, statement: ir.Statement) -> None:
        self._depth += isinstance(statement, ir.For)
        super().rewrite(statement)
        self._depth -= isinstance(statement, ir.For)

    def applies(self, branch: ir.If) -> bool:
        return self._depth > 0 and super().applies(branch)


class _SingleUpdates(Rewriter):
    """Makes a round without branches read each variable once, and assign it once."""

    def rewrite(self, statement: ir.Statement) -> None:
        statement = with_bodies(statement, self.run)
        if isinstance(statement, ir.For) and _is_straight(statement.body):
            updates = Updates(statement.body)
            with self.inside(statement):
                self.draft += updates.statements
                for variable, value in updates.outputs.items():
                    self.assign(variable, value)
        else:
            self.draft.append(statement)


def _is_straight(body: ir.Body) -> bool:
    """The quick version of a loop is left alone: each of its guards has to read the flag anew."""
    is_plain = all(isinstance(each, ir.Assign | ir.Access) for each in body)
    return is_plain and not any(getattr(each, "operation", None) == "guard" for each in body)
