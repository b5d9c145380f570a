"""Builds IR one statement at a time."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from typing import Union, cast

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.operations import constant, fold, result_type
from hetero.compiler.ir.types import INT64, Type
from hetero.compiler.ir.walk import with_bodies

# A draft holds statements that are still being built. A nested list keeps a place for statements
# that are added later.
Draft = list[Union[ir.Statement, "Draft"]]
Operand = ir.Atom | float


def integer(value: int) -> ir.Constant:
    return ir.Constant(value, INT64)


def unfinished(draft: Draft) -> ir.Body:
    """Let a draft stand as a statement's body, so that it can grow until `freeze` is called."""
    return cast(ir.Body, draft)


def freeze(draft: Draft | ir.Body) -> ir.Body:
    """Turn a draft, and all the drafts inside it, into an immutable body."""
    if isinstance(draft, tuple):
        return draft
    body: list[ir.Statement] = []
    for item in draft:
        body += freeze(item) if isinstance(item, list) else [with_bodies(item, freeze)]
    return tuple(body)


class Builder:
    """Appends statements to `draft`, and marks each with the source position in `position`."""

    def __init__(self) -> None:
        self.draft: Draft = []
        self.position: ir.Position | None = None

    def add(self, statement: ir.Statement) -> None:
        """Append a copy of the statement, marked with the present source position."""
        self.draft.append(replace(statement, position=self.position))

    def emit(
        self,
        operation: str,
        *operands: Operand,
        type: Type | None = None,
        hint: str = "t",
        cannot_wrap: bool = False,
    ) -> ir.Atom:
        """Apply an operation, and return its result. Nothing is added if the result can be folded.

        An operand may be a Python number, which takes the type of the last operand that is an atom.
        For example, `emit("add", x, 1)` adds a 1 of x's type.
        """
        atoms = _as_atoms(operands)
        type = type or result_type(operation, atoms)
        folded = fold(operation, atoms, type)
        if folded is not None and not folded.mutable:
            return folded
        target = ir.Variable(hint, type)
        self.draft.append(ir.Assign(target, operation, atoms, cannot_wrap, position=self.position))
        return target

    def chain(self, operation: str, atoms: Iterable[ir.Atom]) -> ir.Atom:
        """Apply an operation of two operands from left to right."""
        return reduce(partial(self.emit, operation), atoms)

    def convert(self, atom: ir.Atom, type: Type) -> ir.Atom:
        return self.emit("convert", atom, type=type)

    def assign(self, target: ir.Variable, value: Operand) -> None:
        """Copy a value to `target`. A Python number takes the type of `target`."""
        atom = _as_atoms((value, target))[0]
        self.draft.append(ir.Assign(target, "copy", (atom,), position=self.position))

    def variable(self, hint: str, value: ir.Atom, type: Type | None = None) -> ir.Variable:
        """Make a mutable variable, and assign `value` to it."""
        target = ir.Variable(hint, type or value.type, mutable=True)
        self.assign(target, value)
        return target

    def read(self, variable: ir.Variable) -> ir.Atom:
        """Copy a mutable variable's present value, so that later assignments do not change it."""
        return self.emit("copy", variable, hint=variable.hint)

    def load(self, buffer: ir.Buffer, index: ir.Atom, lanes: int = 1) -> ir.Atom:
        result = ir.Variable(buffer.name, buffer.type.with_lanes(lanes))
        self.add(ir.Load(buffer, (index,), result))
        return result

    def place_in_group(self, axes: Iterable[ir.Axis]) -> ir.Atom:
        """Compute a work-item's number within its group, counting in C order."""
        place: ir.Atom = integer(0)
        for axis in axes:
            first = self.emit("multiply", place, axis.side, cannot_wrap=True)
            place = self.emit("add", first, axis.local, hint="place", cannot_wrap=True)
        return place

    def placeholder(self) -> Draft:
        """Keep a place here for statements that are written later, with `into`."""
        place: Draft = []
        self.draft.append(place)
        return place

    @contextmanager
    def into(self, draft: Draft | None = None) -> Iterator[Draft]:
        """Send the statements that the `with` block makes to `draft`, or to a new draft."""
        outer, self.draft = self.draft, [] if draft is None else draft
        try:
            yield self.draft
        finally:
            self.draft = outer

    @contextmanager
    def inside(self, statement: ir.If | ir.Loop | ir.For | ir.Block) -> Iterator[None]:
        """Add `statement`. The statements that the `with` block makes become its body."""
        position = self.position
        with self.into() as draft:
            yield
        self.draft.append(replace(statement, body=unfinished(draft), position=position))

    @contextmanager
    def striding(self, start: ir.Atom, stop: ir.Atom, step: ir.Atom) -> Iterator[ir.Atom]:
        """Add a loop like `range(start, stop, step)`, and yield its counter.

        The step must be positive. Unlike that of a `For`, it need not be a constant.
        """
        if isinstance(step, ir.Constant):
            counter = ir.Variable("counter", start.type)
            with self.inside(ir.For(counter, start, stop, int(step.value), ())):
                yield counter
            return
        counter, finished = self.variable("counter", start), ir.Label()
        with self.inside(ir.Block(finished, ())), self.inside(ir.Loop(())):
            index = self.read(counter)
            self.exit_if(self.emit("less_equal", stop, index), finished)
            yield index
            self.assign(counter, self.emit("add", index, step, cannot_wrap=True))

    def exit_if(self, condition: ir.Atom, label: ir.Label) -> None:
        self.add(ir.If(condition, (ir.Exit(label),)))

    def fail_if(
        self, condition: ir.Atom, failure: ir.Failure, value: ir.Atom, limit: ir.Atom
    ) -> None:
        with self.inside(ir.If(condition, ())):
            self.fail(failure, self.convert(value, INT64), self.convert(limit, INT64))

    def fail(self, failure: ir.Failure, value: ir.Atom, limit: ir.Atom, *details: ir.Atom) -> None:
        ids = self.work_item()
        self.add(ir.Fail(failure._replace(ids=len(ids)), value, limit, (*ids, *details)))

    def work_item(self) -> tuple[ir.Atom, ...]:
        """The ids by which a failure names the work-item, if this builder knows them."""
        return ()


class Rewriter(Builder):
    """The base of passes that replace some statements. `run` returns the new body.

    A subclass overrides `rewrite`, which is called for each statement. To replace an `Assign`,
    compute the new value with `emit`, and give it to the old target, which later statements read:

        self.assign(statement.target, self.emit("add", x, x))

    To keep a statement, call `super().rewrite(statement)`, which also rewrites the bodies inside
    it. A statement for which `rewrite` writes nothing is dropped.
    """

    def run(self, body: ir.Body) -> ir.Body:
        with self.into() as draft:
            for statement in body:
                self.position = statement.position
                self.rewrite(statement)
        return freeze(draft)

    def rewrite(self, statement: ir.Statement) -> None:
        self.draft.append(with_bodies(statement, self.run))


def _as_atoms(operands: tuple[Operand, ...]) -> tuple[ir.Atom, ...]:
    real = [operand for operand in operands if isinstance(operand, ir.Atom)]
    if len(real) == len(operands):
        return tuple(real)
    type = real[-1].type.with_lanes(1)
    return tuple(
        operand if isinstance(operand, ir.Atom) else constant(operand, type) for operand in operands
    )
