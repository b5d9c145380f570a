"""Converts ordinary IR to the functional form, and back."""

from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from hetero.compiler.gradients.form.functional import (
    FALSE,
    TRUE,
    Arm,
    Atoms,
    Conditional,
    FoldLoop,
    FunctionalBuilder,
    alike,
    duplicate,
    with_paths,
    written_in,
    zero,
)
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.ir.nodes import bodies, operands
from hetero.compiler.ir.types import INT64
from hetero.compiler.ir.walk import escaping_labels, falls_through, target, walk, with_operands


def to_functional(body: ir.Body) -> ir.Body:
    converter = _ToFunctional(body)
    return converter.arm(lambda: converter.run(body)).body


class _ToFunctional(FunctionalBuilder):
    """An `Exit` sets a flag for its label, and what it would skip is put under that flag."""

    def __init__(self, body: ir.Body) -> None:
        super().__init__()
        # The present value of each variable and flag, and the checks and loads that can be reused.
        self._values: ChainMap[Any, ir.Atom] = ChainMap()
        self._lasting = _lasting_variables(body)
        self._written = written_in(body)

    def run(self, body: ir.Body) -> Atoms:
        for place, statement in enumerate(body):
            self.position, rest = statement.position, body[place + 1 :]
            if isinstance(statement, ir.Exit):
                self._values[statement.label] = TRUE
                break
            if isinstance(statement, ir.If) and not all(map(falls_through, bodies(statement))):
                arms = (arm + rest if falls_through(arm) else arm for arm in bodies(statement))
                self._branch(self._value(statement.condition), *arms)
                break
            self._statement(statement)
            if rest and (labels := _escapes(statement)):
                self._branch(self._has_left(labels), (), rest)
                break
        return ()

    def _value(self, key: Any) -> Any:
        if key in self._values:
            return self._values[key]
        return zero(key.type) if key in self._lasting else key  # no path reads such a zero

    def _has_left(self, labels: Iterable[ir.Label]) -> ir.Atom:
        return self.chain("bitwise_or", map(self._value, labels))

    def _statement(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Block(label, body):
                self._values[label] = FALSE
                self.run(body)
            case ir.If(condition, body, otherwise):
                self._branch(self._value(condition), body, otherwise)
            case ir.For() | ir.Loop():
                self._loop(statement)
            case ir.Assign(result, "copy", (source,)):
                self._values[result] = self._value(source)
            case _:
                self._plain(with_operands(statement, self._value))

    def _plain(self, statement: Any) -> None:
        key: object = None
        result = target(statement)
        if result and result.mutable:
            statement = replace(statement, target=duplicate(result))
        if isinstance(statement, ir.Index):
            key = (statement.index, statement.length)
        elif isinstance(statement, ir.Load) and statement.buffer not in self._written:
            key = (statement.buffer, statement.indices)
        if key in self._values:
            self._values[result] = self._values[key]
            return
        self.add(statement)
        for name in filter(None, (key, result)):
            self._values[name] = statement.target

    def _scoped(
        self, body: ir.Body, given: Mapping[Any, ir.Atom]
    ) -> tuple[ir.Body, dict[Any, Any]]:
        """Convert a body, and return it with the values that it has changed."""
        self._values = self._values.new_child(changes := dict(given))
        converted = self.arm(lambda: self.run(body)).body
        self._values = self._values.parents
        return converted, changes

    def _branch(self, condition: ir.Atom, body: ir.Body, otherwise: ir.Body) -> None:
        sides = [self._scoped(body, {}), self._scoped(otherwise, {})]
        keys = self._outliving([*sides[0][1], *sides[1][1]])
        arms = (Arm(arm, self._ends(keys, changes)) for arm, changes in sides)
        self._values.update(zip(keys, self.join(condition, *arms), strict=True))

    def _outliving(self, keys: Iterable[Any]) -> list[Any]:
        is_open = self._values.__contains__
        outer = (e for e in keys if e in self._lasting or (isinstance(e, ir.Label) and is_open(e)))
        return list(dict.fromkeys(outer))

    def _ends(self, keys: list[Any], changes: Mapping[Any, ir.Atom]) -> Atoms:
        return tuple(changes[key] if key in changes else self._value(key) for key in keys)

    def _loop(self, loop: ir.For | ir.Loop) -> None:
        labels, is_counted = _escapes(loop), isinstance(loop, ir.For)
        keys = self._outliving([*map(target, walk([loop])), *labels])
        inits = self._ends(keys, {})
        params = alike(inits)
        counter = loop.target if isinstance(loop, ir.For) else ir.Variable("round", INT64)
        given = dict(zip(keys, params, strict=True)) | dict.fromkeys(labels, FALSE)
        body, changes = self._scoped(loop.body, given | {counter: counter})
        results, goes_on = self._ends(keys, changes), None
        if labels or not is_counted:
            count = ir.Variable("rounds", INT64)
            flags = [changes[each] for each in labels] or [FALSE]
            ending, (rounds, goes_on) = self.arm(
                lambda: (
                    self.emit("add", count, 1, cannot_wrap=True),
                    self.emit("invert", self.chain("bitwise_or", flags)),
                )
            )
            keys, inits, params = [count, *keys], (integer(0), *inits), (count, *params)
            body, results = body + ending, (rounds, *results)
        outputs = alike(params)
        made = FoldLoop(
            outputs, counter, integer(0), None, 1, inits, params, body, results, goes_on
        )
        if isinstance(loop, ir.For):
            start, stop = self._value(loop.start), self._value(loop.stop)
            made = replace(made, start=start, stop=stop, step=loop.step)
            made = replace(made, may_reorder=loop.may_reorder, is_rare=loop.is_rare)
        self.add(made)
        self._values.update(zip(keys, outputs, strict=True))


def _escapes(statement: ir.Statement) -> list[ir.Label]:
    """The labels that it may leave by, in the order of their first exits."""
    labels = escaping_labels([statement]) if statement.body_fields else ()
    exits = (each.label for each in walk([statement]) if isinstance(each, ir.Exit))
    return [each for each in dict.fromkeys(exits) if each in labels] if labels else []


def _lasting_variables(body: ir.Body) -> set[ir.Atom]:
    """The mutable variables, and any other that may be read outside the body that assigns it."""
    homes: dict[ir.Atom, ir.Statement] = {}
    lasting: set[ir.Atom] = set()
    for statement, path in with_paths(body):
        lasting.update(e for e in operands(statement) if e in homes and homes[e] not in path)
        if result := target(statement):
            if isinstance(statement, ir.For):
                path = (statement,)
            # What follows an exit in a block goes into a branch, so a block is a home too.
            if path:
                homes[result] = path[-1]
            if result.mutable:
                lasting.add(result)
    return lasting


class FromFunctional(FunctionalBuilder):
    """Writes ordinary IR. A subclass may change what becomes of each `plain` statement."""

    def write(self, body: ir.Body) -> None:
        for statement in body:
            self.position = statement.position
            if isinstance(statement, Conditional):
                self._branch(statement)
            elif isinstance(statement, FoldLoop):
                self._loop(statement)
            else:
                self.plain(statement)

    def plain(self, statement: ir.Statement) -> None:
        self.add(statement)

    def _branch(self, branch: Conditional) -> None:
        joins = [ir.Variable(e.hint, e.type, mutable=True, is_join=True) for e in branch.outputs]
        arms: list[Any] = []
        for body, results in (
            (branch.body, branch.results),
            (branch.otherwise, branch.other_results),
        ):
            with self.into() as draft:
                self.write(body)
                self._assign_all(joins, results)
            arms.append(draft)
        self.draft.append(ir.If(branch.condition, *arms, position=branch.position))
        self._assign_all(branch.outputs, joins)

    def _loop(self, loop: FoldLoop) -> None:
        carried = [
            self.variable(p.hint, init) for p, init in zip(loop.params, loop.inits, strict=True)
        ]
        header: ir.For | ir.Loop = ir.Loop(())
        if loop.stop is not None:
            flags = {"may_reorder": loop.may_reorder, "is_rare": loop.is_rare}
            header = ir.For(loop.counter, loop.start, loop.stop, loop.step, (), **flags)  # type: ignore[arg-type]
        finished = ir.Label()
        with self.inside(ir.Block(finished, ())), self.inside(header):
            self._assign_all(loop.params, carried)
            self.write(loop.body)
            self._assign_all(carried, loop.results)
            if loop.goes_on is not None:
                self.exit_if(self.emit("invert", loop.goes_on), finished)
        self._assign_all(loop.outputs, carried)

    def _assign_all(self, targets: Iterable[ir.Variable], values: Iterable[ir.Atom]) -> None:
        for variable, value in zip(targets, values, strict=True):
            self.assign(variable, value)
