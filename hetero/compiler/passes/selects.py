"""Turns short branches that only compute into selects, which compile and vectorise better."""

from dataclasses import replace

from hetero.compiler.analysis.cost import weight
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.operations import DIVISIONS
from hetero.compiler.ir.walk import escaping_labels, falls_through, operands, with_bodies

_HEAVIEST_BRANCH = 16
_DEEPEST_NESTING = 12


def is_cheap(body: ir.Body) -> bool:
    """Whether running it for nothing is harmless, and quicker than a branch."""
    is_pure = all(isinstance(each, ir.Assign) and each.operation not in DIVISIONS for each in body)
    return is_pure and sum(map(weight, body)) <= _HEAVIEST_BRANCH


def nest_early_exits(body: ir.Body, label: ir.Label | None = None, depth: int = 0) -> ir.Body:
    """`if c: return` and what follows becomes `if c: ... else: ...`, with no exit left.

    `label` is where the end of `body` leads.
    """
    result: list[ir.Statement] = []
    for place, statement in enumerate(body):
        rest = body[place + 1 :]
        if isinstance(statement, ir.Exit) and statement.label is label:
            break
        if isinstance(statement, ir.If):
            arms = [statement.body, statement.otherwise]
            open_arms = [number for number, arm in enumerate(arms) if falls_through(arm)]
            if (
                len(open_arms) == 1
                and depth < _DEEPEST_NESTING
                and label in escaping_labels([statement])
            ):
                arms[open_arms[0]] += rest
                rest = ()
            first, second = (
                nest_early_exits(arm, None if rest else label, depth + 1) for arm in arms
            )
            result.append(replace(statement, body=first, otherwise=second))
            if not rest:
                break
        else:
            end = statement.label if isinstance(statement, ir.Block) else None
            result.append(with_bodies(statement, lambda inner: nest_early_exits(inner, end, depth)))  # noqa: B023
    return tuple(result)


class Selects(Rewriter):
    def rewrite(self, statement: ir.Statement) -> None:
        statement = with_bodies(statement, self.run)
        if not isinstance(statement, ir.If) or not is_cheap(statement.body + statement.otherwise):
            self.add(statement)
            return
        first, second = _merged(statement.body), _merged(statement.otherwise)
        if first.keys() != second.keys():
            self.add(statement)
            return
        for each in statement.body + statement.otherwise:
            if isinstance(each, ir.Assign) and each.target not in first:
                # What held only under the condition no longer does.
                self.draft.append(replace(each, cannot_wrap=False))
        for variable, value in first.items():
            chosen = self.emit(
                "select", statement.condition, value, second[variable], hint=variable.hint
            )
            self.assign(variable, chosen)


def _merged(arm: ir.Body) -> dict[ir.Variable, ir.Atom]:
    """What an arm leaves in mutable variables, but for those that it reads back itself."""
    read = {atom for statement in arm for atom in operands(statement)}
    assignments = [each for each in arm if isinstance(each, ir.Assign) and each.target.mutable]
    return {each.target: each.operands[0] for each in assignments if each.target not in read}
