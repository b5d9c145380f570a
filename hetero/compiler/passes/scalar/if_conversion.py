"""If-conversion: a short branch that only computes becomes a select, which vectorises better."""

from dataclasses import replace

from hetero.compiler.analysis.cost import weight
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.nodes import bodies, operands
from hetero.compiler.ir.operations import DIVISIONS
from hetero.compiler.ir.walk import escaping_labels, falls_through, with_bodies
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.passes.scalar.simplify import simplified

HEAVIEST_BRANCH = 16
_DEEPEST_NESTING = 12


@optimisation
def if_convert(body: ir.Body, compilation: Compilation) -> ir.Body:
    return simplified(IfConversion().run(body))


@optimisation
def nest_early_exits(body: ir.Body, compilation: Compilation) -> ir.Body:
    """Move the code after an early exit into the other arm of its branch, so the exit can go.

    In a helper, `if c: return x` followed by `return y` becomes an `if` with an `else`.
    `if_convert` can then turn that into a select.
    """
    return _nested(body)


def is_cheap(body: ir.Body) -> bool:
    """Whether the body is harmless to run when it is not wanted, and quicker than a branch."""
    is_pure = all(isinstance(each, ir.Assign) and each.operation not in DIVISIONS for each in body)
    return is_pure and sum(map(weight, body)) <= HEAVIEST_BRANCH


def _nested(body: ir.Body, label: ir.Label | None = None, depth: int = 0) -> ir.Body:
    """Return the body with its early exits nested.

    If the end of `body` is also the end of a block, `label` is that block's label. An exit to it
    then does the same as reaching the end of `body`.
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
            first, second = (_nested(arm, None if rest else label, depth + 1) for arm in arms)
            result.append(replace(statement, body=first, otherwise=second))
            if not rest:
                break
        else:
            end = statement.label if isinstance(statement, ir.Block) else None
            result.append(with_bodies(statement, lambda inner: _nested(inner, end, depth)))  # noqa: B023
    return tuple(result)


class IfConversion(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._assigned: list[ir.Variable] = []  # mutable variables that have a value on every path

    def applies(self, branch: ir.If) -> bool:
        return is_cheap(branch.body + branch.otherwise)

    def run(self, body: ir.Body) -> ir.Body:
        count, body = len(self._assigned), super().run(body)
        del self._assigned[count:]
        return body

    def rewrite(self, statement: ir.Statement) -> None:
        statement = with_bodies(statement, self.run)
        if isinstance(statement, ir.Assign) and statement.target.mutable:
            self._assigned.append(statement.target)
        if not isinstance(statement, ir.If) or not self.applies(statement):
            self.add(statement)
            return
        first, second = _merged(statement.body), _merged(statement.otherwise)
        carried = [*_carried(statement.body), *_carried(statement.otherwise)]
        carried += [each for each in first | second if not each.is_join and each in self._assigned]
        for variable in dict.fromkeys(
            carried
        ):  # an arm that does not assign it keeps its old value
            if variable in first or variable in second:
                before = self.read(variable)
                first, second = {variable: before} | first, {variable: before} | second
        is_read_back = any(
            each not in _merged(arm) for arm in bodies(statement) for each in _carried(arm)
        )
        if first.keys() != second.keys() or is_read_back:
            self.add(statement)
            return
        for each in statement.body + statement.otherwise:
            if isinstance(each, ir.Assign) and each.target not in first:
                # It was proved not to wrap only where the condition holds.
                self.draft.append(replace(each, cannot_wrap=False))
        for variable, value in first.items():
            chosen = self.emit(
                "select", statement.condition, value, second[variable], hint=variable.hint
            )
            self.assign(variable, chosen)


def _merged(arm: ir.Body) -> dict[ir.Variable, ir.Atom]:
    """The value that an arm leaves in each mutable variable, unless it reads that value back."""
    merged: dict[ir.Variable, ir.Atom] = {}
    read_back: set[ir.Atom] = set()
    for statement in arm:
        read_back.update(merged.keys() & operands(statement))
        if isinstance(statement, ir.Assign) and statement.target.mutable:
            merged[statement.target] = statement.operands[0]
    return {variable: value for variable, value in merged.items() if variable not in read_back}


def _carried(arm: ir.Body) -> list[ir.Variable]:
    """The variables that an arm reads first and assigns afterwards, as in `count += 1`."""
    read: set[ir.Atom] = set()
    is_carried: dict[ir.Variable, bool] = {}
    for statement in arm:
        read.update(operands(statement))
        if isinstance(statement, ir.Assign):
            is_carried.setdefault(statement.target, statement.target in read)
    return [variable for variable, answer in is_carried.items() if answer]
