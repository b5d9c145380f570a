"""Turns the short branches in a loop into selects, before any schedule is chosen for that loop."""

from dataclasses import replace

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.nodes import operands
from hetero.compiler.ir.walk import contains, target, walk, with_bodies
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.passes.scalar.if_conversion import IfConversion
from hetero.compiler.passes.scalar.simplify import simplified


@optimisation
def straighten_loops(body: ir.Body, compilation: Compilation) -> ir.Body:
    if not contains(body, ir.For):
        return body
    return simplified(_SingleUpdates().run(simplified(_LoopBranches().run(body))))


class _LoopBranches(IfConversion):
    def __init__(self) -> None:
        super().__init__()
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
            statement = replace(statement, body=_merged(statement.body))
        self.draft.append(statement)


def _is_straight(body: ir.Body) -> bool:
    """The quick version of a loop is left alone: each of its guards has to read the flag anew."""
    return not any(e.body_fields or getattr(e, "operation", None) == "guard" for e in walk(body))


def _merged(body: ir.Body) -> ir.Body:
    values: dict[ir.Atom, ir.Atom] = {}
    updates: dict[ir.Atom, ir.Statement] = {}
    result: list[ir.Statement] = []
    for statement in body:
        is_copy = isinstance(statement, ir.Assign) and statement.operation == "copy"
        source, copy = operands(statement)[0] if is_copy else None, target(statement)
        if source and copy and source.mutable and not copy.mutable:
            known = values.get(source, source)
            values.setdefault(source, copy)
            result.append(ir.Assign(copy, "copy", (known,), position=statement.position))
        elif source and copy and copy.mutable and not source.mutable:
            values[copy], updates[copy] = source, statement
        elif any(each and each.mutable for each in (*operands(statement), copy)):
            return body
        else:
            result.append(statement)
    return (*result, *updates.values())
