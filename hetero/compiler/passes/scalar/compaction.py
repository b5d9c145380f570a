"""Takes the branch from round an append, where a CPU could not predict it.

The value is stored in the next slot whether or not it is wanted, and only the count depends on the
condition. That is safe, since the count has shown that a later append will take the slot.
"""

from dataclasses import replace

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.walk import target, walk, with_bodies
from hetero.compiler.passes.scalar.if_conversion import Selects, is_cheap
from hetero.compiler.passes.scalar.simplify import simplify


def fill_without_branches(body: ir.Body) -> ir.Body:
    if not any(map(_is_append, walk(body))):
        return body
    return simplify(_Filling().run(simplify(Selects().run(body))))


def _is_append(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Store) and statement.may_be_early


def _only_appends(branch: ir.If) -> bool:
    """A branch right round the store is the test for room, which has to stay."""
    statements = list(walk(branch.body))
    others = tuple(each for each in statements if not (_is_append(each) or isinstance(each, ir.If)))
    is_users = not (branch.otherwise or any(map(_is_append, branch.body)))
    has_join = any(getattr(target(each), "is_join", False) for each in others)  # unset before
    return is_users and any(map(_is_append, statements)) and is_cheap(others) and not has_join


class _Filling(Rewriter):
    def rewrite(self, statement: ir.Statement) -> None:
        statement = with_bodies(statement, self.run)
        if isinstance(statement, ir.If) and _only_appends(statement):
            self.draft += _Speculation(statement.condition).run(statement.body)
        else:
            self.add(statement)


class _Speculation(Rewriter):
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
        else:  # what held only under the condition no longer does
            self.add(replace(statement, cannot_wrap=False))
