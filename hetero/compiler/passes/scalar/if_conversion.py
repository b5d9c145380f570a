"""If-conversion: a short branch that only computes becomes a select, which vectorises better."""

from dataclasses import replace

from hetero.compiler.analysis.cost import weight
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.nodes import bodies
from hetero.compiler.ir.operations import DIVISIONS, OPERATIONS
from hetero.compiler.ir.walk import escaping_labels, falls_through, with_bodies, with_operands
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.passes.scalar.simplify import simplified
from hetero.compiler.target import GRID

HEAVIEST_BRANCH = 16
_DEEPEST_NESTING = 12


@optimisation
def if_convert(body: ir.Body, compilation: Compilation) -> ir.Body:
    return simplified(IfConversion(may_be_gpu=compilation.target.kind == GRID).run(body))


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
    def __init__(self, *, may_be_gpu: bool) -> None:
        super().__init__()
        self._may_be_gpu = may_be_gpu
        self._assigned: list[ir.Variable] = []  # mutable variables that have a value on every path

    def applies(self, branch: ir.If) -> bool:
        arms = branch.body + branch.otherwise
        rows = (OPERATIONS[each.operation] for each in arms if isinstance(each, ir.Assign))
        return is_cheap(arms) and not (self._may_be_gpu and any(e.has_slow_cases for e in rows))

    def run(self, body: ir.Body) -> ir.Body:
        count, body = len(self._assigned), super().run(body)
        del self._assigned[count:]
        return body

    def rewrite(self, statement: ir.Statement) -> None:
        statement = with_bodies(statement, self.run)
        if isinstance(statement, ir.Assign) and statement.target.mutable:
            self._assigned.append(statement.target)
        if not (
            isinstance(statement, ir.If) and self.applies(statement) and self._merge(statement)
        ):
            self.add(statement)

    def _merge(self, branch: ir.If) -> bool:
        """Run both arms, and choose between their results. Return whether that was possible."""
        first, second = map(Updates, bodies(branch))
        has_value = {*self._assigned, *first.inputs, *second.inputs}
        variables = dict.fromkeys([*first.outputs, *second.outputs])
        if any(e not in has_value for e in first.outputs.keys() ^ second.outputs.keys()):
            return False
        for each in first.statements + second.statements:
            # It was proved not to wrap only where the condition holds.
            self.draft.append(
                replace(each, cannot_wrap=False) if isinstance(each, ir.Assign) else each
            )
        for variable in variables:  # an arm that does not assign it keeps its old value
            values = (arm.outputs.get(variable) or self.read(variable) for arm in (first, second))
            chosen = self.emit("select", branch.condition, *values, hint=variable.hint)
            self.assign(variable, chosen)
        return True


class Updates:
    """Takes the assignments to mutable variables out of a body that has no branch or loop.

    The `statements` that are left read each variable in `inputs` once. `outputs` has the last value
    of each variable that was assigned, except a join that the body has already read.
    """

    def __init__(self, body: ir.Body) -> None:
        self.statements: list[ir.Statement] = []
        self.inputs: list[ir.Variable] = []
        self.outputs: dict[ir.Variable, ir.Atom] = {}
        self._values: dict[ir.Atom, ir.Atom] = {}
        for statement in body:
            self._position = statement.position
            statement = with_operands(statement, self._value)
            if isinstance(statement, ir.Assign) and (variable := statement.target).mutable:
                self._values[variable] = self.outputs[variable] = statement.operands[0]
            else:
                self.statements.append(statement)

    def _value(self, atom: ir.Atom) -> ir.Atom:
        if isinstance(atom, ir.Constant) or not atom.mutable:
            return atom
        if atom.is_join:
            self.outputs.pop(atom, None)
        if atom not in self._values:
            copy = self._values[atom] = ir.Variable(atom.hint, atom.type)
            self.statements.append(ir.Assign(copy, "copy", (atom,), position=self._position))
            self.inputs.append(atom)
        return self._values[atom]
