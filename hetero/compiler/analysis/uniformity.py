"""Uniformity analysis: how values and control flow differ between neighbouring work-items."""

from collections.abc import Mapping
from typing import NamedTuple

from hetero.compiler.analysis.affine import step_of
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import bodies, operands
from hetero.compiler.ir.types import INT64
from hetero.compiler.ir.walk import target

Enclosing = tuple[ir.Statement, ...]


class Divergence(NamedTuple):
    """Where and why only some of the work-items run a part of a branch, block or loop."""

    # A bit for each statement, in program order; it is set if some work-items may skip that
    # statement.
    places: int
    cause: ir.Statement  # the branch or loop whose condition differs between work-items


class Uniformity:
    """Finds the values that neighbouring work-items share, and the branches where they part.

    A value's *step* is what it grows by from one work-item to the next. It is 0 if they all share
    the value, and None if there is no such number. `ids` gives the steps of the ids, from which all
    others follow.

    A branch, block or loop is *divergent* if only some of the work-items that reach it may run a
    part of it.
    """

    def __init__(self, body: ir.Body, ids: Mapping[ir.Variable, int]) -> None:
        self._steps: dict[ir.Atom, int | None] = {id: step for id, step in ids.items()}  # noqa: C416
        self.divergent: dict[ir.Statement, Divergence] = {}
        # For each statement that only some work-items run: the branch or loop that decides which.
        self.causes: dict[ir.Statement, ir.Statement] = {}
        # The assignments to mutable variables that only some work-items may make.
        self.masked: dict[ir.Statement, ir.Variable] = {}
        self._places: list[tuple[ir.Statement, Enclosing]] = []
        self._starts: dict[ir.Statement, int] = {}
        self._last_bodies: dict[ir.Statement, range] = {}
        self._sources: dict[ir.Variable, set[ir.Atom]] = {}
        self._scopes: dict[ir.Atom, set[ir.Statement]] = {}
        self._survey(body, ())
        while self._update():
            pass

    def step(self, atom: ir.Atom) -> int | None:
        return self._steps.get(atom, 0)

    def _survey(self, body: ir.Body, enclosing: Enclosing) -> None:
        """Number the statements, and note which statements enclose each of them."""
        for statement in body:
            self._starts[statement] = len(self._places)
            self._places.append((statement, enclosing))
            for atom in (*operands(statement), target(statement)):
                if isinstance(atom, ir.Variable) and atom.mutable:
                    # A variable's scope is the statements that enclose all its uses. A work-item
                    # that skips one of those never needs the variable.
                    self._scopes.setdefault(atom, set(enclosing)).intersection_update(enclosing)
            for inner in bodies(statement):
                first = len(self._places)
                self._survey(inner, (*enclosing, statement))
                self._last_bodies[statement] = range(first, len(self._places))

    def _update(self) -> bool:
        """Go through the kernel once more, and return whether anything changed."""
        before = (dict(self._steps), dict(self.divergent), len(self.masked))
        for place, (statement, enclosing) in enumerate(self._places):
            parted = [
                each
                for each in enclosing
                if each in self.divergent and self.divergent[each].places >> place & 1
            ]
            if parted:
                self.causes[statement] = self.divergent[parted[-1]].cause
            if isinstance(statement, ir.If | ir.For):
                if any(self.step(atom) != 0 for atom in operands(statement)):
                    self.divergent[statement] = Divergence(-1, statement)
            elif isinstance(statement, ir.Exit) and parted:
                self._leave_early(statement, place, enclosing, parted[-1])
            if result := target(statement):
                self._update_step(statement, result, parted)
        return before != (self._steps, self.divergent, len(self.masked))

    def _leave_early(
        self, exit: ir.Exit, place: int, enclosing: Enclosing, parted: ir.Statement
    ) -> None:
        """Mark a block as divergent, because only some work-items take this exit from it."""
        for depth, block in enumerate(enclosing):
            inner = enclosing[depth + 1 :]
            if isinstance(block, ir.Block) and block.label is exit.label and parted in inner:
                places, cause = self.divergent.get(block) or (0, self.divergent[parted].cause)
                self.divergent[block] = Divergence(places | self._skipped(place, inner), cause)

    def _skipped(self, place: int, enclosing: Enclosing) -> int:
        """Return a bit for each statement that a work-item skips by taking the exit at `place`.

        Those are the later statements and all of an enclosing loop, but not the `else` of an
        enclosing `if`, which that work-item would not have run anyway.
        """
        other_arms = 0
        for each in enclosing:
            if isinstance(each, ir.For | ir.Loop):
                return -1 << self._starts[each] & ~other_arms
            if isinstance(each, ir.If) and place < (arm := self._last_bodies[each]).start:
                other_arms |= (1 << arm.stop) - (1 << arm.start)
        return -1 << place & ~other_arms

    def _update_step(
        self, statement: ir.Statement, result: ir.Variable, parted: list[ir.Statement]
    ) -> None:
        step = self._step_of(statement)
        if result.mutable:
            varies = step != 0 or self.step(result) is None
            if not self._scopes[result].issuperset(parted):
                # If every path assigns the same value, the work-items still agree on it after the
                # paths meet.
                sources = self._sources.setdefault(result, set())
                sources.update(operands(statement))
                if varies or not result.is_join or len(sources) > 1:
                    self.masked[statement], varies = result, True
            step = None if varies else 0
        self._steps[result] = step

    def _step_of(self, statement: ir.Statement) -> int | None:
        if isinstance(statement, ir.Collective):
            return None if statement.is_scan else 0
        is_private = isinstance(statement, ir.Load) and statement.buffer.space == "private"
        if is_private or isinstance(statement, ir.Atomic):
            return None
        atoms = operands(statement)
        step = step_of(statement, [self.step(atom) for atom in atoms])
        # The vectoriser computes a step from the first lane, even if that lane is switched off.
        # "Cannot wrap" says nothing about such a lane, so only int64, which may wrap, has steps.
        return step if step == 0 or all(atom.type == INT64 for atom in atoms) else None


def within_group(body: ir.Body, axes: tuple[ir.Axis, ...]) -> list[Uniformity]:
    """Return one analysis for each axis along which a group has several work-items."""
    return [Uniformity(body, {axis.id: 1, axis.local: 1}) for axis in axes if axis.side > 1]
