"""Rewrites one round of a loop as a list of steps without branches or mutable variables.

    if a[i, p] > 0:           x = a[i, p]
        t += b[p]        →    c = 0 < x
                              y = b[p] if c
                              t_after = select(c, t_before + y, t_before)

A schedule can then give the steps to different threads. The *chain* is the steps that depend on
what earlier rounds have left in the variables. The others can be done in any order.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

from hetero.compiler.analysis.loops.sources import Sources
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, freeze
from hetero.compiler.ir.nodes import operands
from hetero.compiler.ir.operations import DIVISIONS, LIBRARY, constant
from hetero.compiler.ir.types import BOOL
from hetero.compiler.ir.walk import clone, contains, escaping_labels, target, walk, with_operands
from hetero.compiler.schedule import Obstacle

_TRUE, _FALSE = ir.Constant(True, BOOL), ir.Constant(False, BOOL)


class ObstacleError(Exception):
    """Some code rules out a schedule. `reason` completes a sentence that ends in "because"."""

    def __init__(self, reason: str, statement: ir.Statement | None) -> None:
        super().__init__(reason)
        self.reason, self.position = reason, statement.position if statement else None

    @property
    def obstacle(self) -> Obstacle:
        return Obstacle(f"threads do not share the loop, because {self.reason}", self.position)


class Step(NamedTuple):
    """One operation, or one access or inner loop together with the `If` that guards it."""

    body: ir.Body
    reads: frozenset[ir.Atom]
    results: tuple[ir.Variable, ...]

    @property
    def has_effect(self) -> bool:
        return contains(self.body, ir.Store, ir.Atomic)

    def wrapping(self) -> "Step":
        """The step without the promise that its integer result fits its type."""
        body = (replace(e, cannot_wrap=False) if isinstance(e, ir.Assign) else e for e in self.body)
        return self._replace(body=tuple(body))


class Round:
    """One round of `loop`.

    `before` and `after` have each variable's value at the round's start and end. A failed check
    does not end the round here. It skips the accesses that follow, and sets the variable `rerun`.
    If that is true after the last round, the loop has to be run again as it was written.
    """

    def __init__(self, loop: ir.For, sources: Sources) -> None:
        if escaping_labels(loop.body):
            raise ObstacleError("it can end early", loop)
        kept = filter(set(map(target, walk(loop.body))).__contains__, sources.outside(loop))
        self.loop, self.rerun = loop, ir.Variable("rerun", BOOL, mutable=True)
        self.before = {each: ir.Variable(each.hint, each.type) for each in kept}
        self._writer = _StepWriter(dict(self.before))
        self._writer.follow(loop.body)
        self.after = {each: self._writer.values[each] for each in self.before}
        self.added: dict[ir.Variable, ir.Constant] = {}  # new variables, with their first values
        self.failing = reduce(partial(self.emit, "bitwise_or"), [_FALSE, *self._writer.failures])
        if self._writer.failures:
            self.rerun_if(self.failing)

    @property
    def steps(self) -> list[Step]:
        return self._writer.steps

    def emit(self, operation: str, *atoms: ir.Atom) -> ir.Atom:
        """Add a step at the end."""
        return self._writer.step(operation, *atoms)

    def carry(self, variable: ir.Variable, first: ir.Constant) -> ir.Atom:
        """Add a variable unless it is there, and return its value at the round's end so far."""
        if variable not in self.added:
            self.added[variable] = first
            self.after[variable] = self.before[variable] = ir.Variable(variable.hint, variable.type)
        return self.after[variable]

    def rerun_if(self, condition: ir.Atom) -> None:
        self.after[self.rerun] = self.emit("bitwise_or", self.carry(self.rerun, _FALSE), condition)

    def dependents(self, atoms: Iterable[ir.Atom]) -> set[ir.Atom]:
        """Return the atoms, and all results that are computed from them."""
        found = set(atoms)
        for step in self.steps:
            if not found.isdisjoint(step.reads):
                found.update(step.results)
        return found

    def slice(self, atoms: Iterable[ir.Atom], given: Iterable[ir.Atom] = ()) -> list[Step]:
        """Return the steps that compute the atoms from those that are given, in order."""
        known, found = set(given), []
        needed = set(atoms) - known
        for step in reversed(self.steps):
            if not needed.isdisjoint(step.results):
                found.append(step)
                needed |= step.reads - known
        return found[::-1]

    def outer_values(self, steps: list[Step]) -> list[ir.Variable]:
        """Return the variables from outside the loop that the steps read, in order."""
        own = {self.loop.target, *self.before.values()}
        own.update(each for step in self.steps for each in step.results)
        read = (
            e for step in steps for one in walk(step.body) for e in operands(one) if e in step.reads
        )
        return list(dict.fromkeys(e for e in read if type(e) is ir.Variable and e not in own))


Values = dict[ir.Variable, ir.Atom]


class _StepWriter(Builder):
    def __init__(self, values: Values) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.failures: list[ir.Atom] = []  # the condition under which each check fails
        self.values = values  # of the mutable variables, on the present path
        self._names: dict[Any, ir.Atom] = {}  # what stands for each of the other variables
        self._active: ir.Atom = _TRUE  # whether the present path is taken
        self._exits: dict[ir.Label, list[tuple[ir.Atom, Values]]] = {}

    def step(self, operation: str, *atoms: ir.Atom) -> ir.Atom:
        return self._in_one_step(lambda: [self.emit(operation, *atoms)])[0]

    def follow(self, body: ir.Body) -> None:
        for statement in body:
            if self._active == _FALSE:
                return
            self.position = statement.position
            match statement:
                case ir.If():
                    self._branch(statement)
                case ir.Block(label, inner):
                    self._block(label, inner)
                case ir.Exit(label):
                    self._exits[label].append((self._active, self.values))
                    self._active = _FALSE
                case ir.Fail():
                    self.failures.append(self._active)
                    self._active = _FALSE
                case ir.Assign(result, "copy", (atom,)) if result.mutable or atom in self.values:
                    self._set(result, self._value(atom))
                case ir.Assign() | ir.Access() | ir.For() | ir.Loop():
                    self._guarded(statement)
                case _:
                    raise ObstacleError("it prints", statement)

    def _value(self, atom: ir.Atom) -> ir.Atom:
        return self.values.get(atom) or self._names.get(atom, atom)  # type: ignore[arg-type]

    def _set(self, variable: ir.Variable, value: ir.Atom) -> None:
        if variable.mutable:
            self.values = self.values | {variable: value}
        else:
            self._names[variable] = value

    def _branch(self, branch: ir.If) -> None:
        condition, entering, values = self._value(branch.condition), self._active, self.values
        ends = []
        for arm, taken in (
            (branch.body, condition),
            (branch.otherwise, self.step("invert", condition)),
        ):
            self._active, self.values = self.step("bitwise_and", entering, taken), values
            self.follow(arm)
            ends.append((self._active, self.values))
        self._active, self.values = ends[1]
        self._join(*ends[0], condition)
        if not (escaping_labels([branch]) or contains([branch], ir.Fail)):
            self._active = entering

    def _block(self, label: ir.Label, body: ir.Body) -> None:
        entering, self._exits[label] = self._active, []
        self.follow(body)
        for active, values in self._exits.pop(label):
            self._join(active, values, active)
        if escaping_labels(body) <= {label} and not contains(body, ir.Fail):
            self._active = entering

    def _join(self, active: ir.Atom, values: Values, is_theirs: ir.Atom) -> None:
        """Join another path to the present one."""
        if self._active == _FALSE:
            self._active, self.values = active, values
        elif active != _FALSE:
            self._active, ours = self.step("bitwise_or", self._active, active), self.values
            self.values = ours | values
            for variable in [
                each for each in values if ours.get(each, values[each]) != values[each]
            ]:
                self._set(
                    variable, self.step("select", is_theirs, values[variable], ours[variable])
                )

    def _guarded(self, statement: ir.Statement) -> None:
        if contains([statement], ir.Fail, ir.Print) or escaping_labels([statement]):
            raise ObstacleError("an inner loop can fail, print or leave it", statement)
        results = [target(statement)]
        if isinstance(statement, ir.Repeating):
            results = list(dict.fromkeys(filter(None, map(target, walk([statement])))))
            results = [each for each in results if each and each.mutable]
        kept = list(filter(None, results))
        values = self._in_one_step(lambda: self._copy_of(statement, kept))
        for variable, value in zip(kept, values, strict=True):
            self._set(variable, value)

    def _copy_of(self, statement: ir.Statement, results: list[ir.Variable]) -> list[ir.Atom]:
        """Write the statement under the present path's condition, and return its results."""
        if isinstance(statement, ir.Assign) and (self._active == _TRUE or _is_cheap(statement)):
            result = ir.Variable(statement.target.hint, statement.target.type)
            cannot_wrap = statement.cannot_wrap and self._active == _TRUE
            statement = replace(statement, target=result, cannot_wrap=cannot_wrap)
            self.draft.append(with_operands(statement, self._value))
            return [result]
        names: dict[Any, Any] = {**self._names, **self.values}
        for each in results if isinstance(statement, ir.Repeating) else ():
            names[each] = self.variable(each.hint, self.values.get(each, constant(0, each.type)))
        copy = clone((statement,), names)
        if self._active == _TRUE:
            self.draft += copy
            return [self.read(names[each]) if each.mutable else names[each] for each in results]
        joins = [self.variable(each.hint, constant(0, each.type)) for each in results]
        with self.inside(ir.If(self._active, ())):
            self.draft += copy
            for join, each in zip(joins, results, strict=True):
                self.assign(join, names[each])
        return list(map(self.read, joins))

    def _in_one_step(self, write: Callable[[], list[ir.Atom]]) -> list[ir.Atom]:
        with self.into() as draft:
            results = write()
        if body := freeze(draft):
            statements = list(walk(body))
            reads = {atom for each in statements for atom in operands(each)}
            reads -= set(map(target, statements))
            variables = tuple(each for each in results if isinstance(each, ir.Variable))
            self.steps.append(Step(body, frozenset(reads), variables))
        return results


def _is_cheap(statement: ir.Assign) -> bool:
    return statement.operation not in DIVISIONS | LIBRARY
