"""Lets one CPU thread run a whole group: each phase becomes a loop over the group's work-items.

A variable that outlives its phase is kept in a slot for each work-item, or in one for all if they
agree on it. Index arithmetic is done again instead, so that its accesses stay contiguous.
"""

import math
from collections import defaultdict
from dataclasses import replace

from hetero.compiler.analysis.uniformity import within_group
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Draft, Rewriter, freeze, integer
from hetero.compiler.ir.types import BOOL, INT64, UINT8
from hetero.compiler.ir.walk import bodies, clone, operands, target, walk, with_operands
from hetero.compiler.passes.manager import Compilation, required
from hetero.compiler.passes.vector.vectorise import in_lanes
from hetero.compiler.passes.workgroup.barrier_regions import is_phase, split_into_phases
from hetero.rounding import power_of_two_within

_LONGEST_RECIPE = 24
_REPEATABLE = ("add", "subtract", "multiply", "negative", "convert")


@required
def loop_over_groups(body: ir.Body, compilation: Compilation) -> ir.Body:
    """The result is what one thread does for one whole group."""
    if not compilation.function.group:
        return body
    axes, body = compilation.function.axes, split_into_phases(body)
    return _Items(axes, _Survivors(body, axes), compilation.schedule.vector_width).run(body)


class _Survivors:
    """What outlives its phase, and how it gets to the next."""

    def __init__(self, body: ir.Body, axes: tuple[ir.Axis, ...]) -> None:
        self.size = math.prod(axis.side for axis in axes)
        self.slots: dict[ir.Atom, ir.Buffer] = {}
        self.recipes: dict[ir.Atom, ir.Assign] = {}
        self.arrays: dict[ir.Buffer, ir.Buffer] = {}  # a private one, and one for the whole group
        self._uniformities = within_group(body, axes)
        self._homes: dict[object, set[object]] = defaultdict(set)
        self._made: dict[ir.Atom, ir.Statement] = {}
        self._recipe_lengths: dict[ir.Atom, float] = {}
        self._survey(body, in_loop=False)
        for thing, homes in self._homes.items():
            if len(homes) > 1 and isinstance(thing, ir.Buffer):
                length = thing.length * self.size
                self.arrays[thing] = ir.scratch(thing.name, thing.type, (length,), "local")
            elif len(homes) > 1 and isinstance(thing, ir.Variable):
                self._keep(thing)

    def _survey(self, body: ir.Body, in_loop: bool) -> None:
        for statement in body:
            for each in walk([statement]) if is_phase(statement) else [statement]:
                for atom in (*operands(each), target(each)):
                    self._homes[atom].add(statement)
                if is_phase(statement) and (result := target(each)):
                    self._made[result] = each
                    self._recipe_lengths[result] = self._recipe_length(each)
                if isinstance(each, ir.Access) and each.buffer.space == "private":
                    self._homes[each.buffer] |= {statement, None} if in_loop else {statement}
            for inner in () if is_phase(statement) else bodies(statement):
                self._survey(inner, in_loop or isinstance(statement, ir.For | ir.Loop))

    def _is_shared(self, atom: ir.Atom) -> bool:
        return all(each.step(atom) == 0 for each in self._uniformities)

    def _recipe_length(self, statement: ir.Statement) -> float:
        if getattr(result := target(statement), "mutable", True):
            return math.inf
        if result and self._is_shared(result):
            return 0
        if not isinstance(statement, ir.Assign) or statement.operation not in _REPEATABLE:
            return math.inf
        return 1 + sum(self._recipe_lengths.get(atom, 0) for atom in statement.operands)

    def _keep(self, atom: ir.Atom) -> None:
        if atom not in self._made or atom in self.slots or atom in self.recipes:
            return
        made = self._made[atom]
        if isinstance(made, ir.Assign) and 0 < self._recipe_lengths[atom] <= _LONGEST_RECIPE:
            self.recipes[atom] = made
            for operand in made.operands:
                self._keep(operand)
        else:
            type = UINT8 if atom.type == BOOL else atom.type
            length = 1 if self._is_shared(atom) else self.size
            self.slots[atom] = ir.scratch(getattr(atom, "hint", ""), type, (length,), "local")


class _Items(Rewriter):
    def __init__(self, axes: tuple[ir.Axis, ...], survivors: _Survivors, lanes: int) -> None:
        super().__init__()
        self.axes, self.survivors = axes, survivors
        self.lanes = min(lanes, power_of_two_within(axes[-1].side))
        self.place: ir.Atom = integer(0)

    def rewrite(self, statement: ir.Statement) -> None:
        if is_phase(statement):
            self._phase(statement)
        elif not isinstance(statement, ir.Barrier):
            super().rewrite(with_operands(statement, self._of_first_item))

    def _of_first_item(self, atom: ir.Atom) -> ir.Atom:
        """The whole group agrees on it, even where that is no longer plain to see."""
        if atom in self.survivors.slots:
            return self._fetch(atom, integer(0))
        if recipe := self.survivors.recipes.get(atom):
            atoms = map(self._of_first_item, recipe.operands)
            return self.emit(recipe.operation, *atoms, type=atom.type)
        for axis in self.axes:
            if atom is axis.id:
                return self.emit("multiply", axis.group, axis.side)
        return integer(0) if any(atom is axis.local for axis in self.axes) else atom

    def _fetch(self, atom: ir.Atom, index: ir.Atom) -> ir.Atom:
        return self.convert(self.load(self.survivors.slots[atom], index), atom.type)

    def _phase(self, phase: ir.Statement) -> None:
        *outer, last = self.axes
        before = self.placeholder()
        with self.into() as draft:
            self._one_item(phase, before)
        item, done = freeze(draft), 0
        with self.into() as draft:
            if self.lanes > 1 and (vectorised := in_lanes(item, last.local, self.lanes)):
                done = last.side // self.lanes * self.lanes
                self._count(last.local, 0, done, self.lanes, vectorised)
            if done < last.side:
                self._count(last.local, done, last.side, 1, item)
        for axis in reversed(outer):
            inner = freeze(draft)
            with self.into() as draft:
                self._count(axis.local, 0, axis.side, 1, inner)
        self.draft.append(draft)

    def _count(self, id: ir.Variable, start: int, stop: int, step: int, body: ir.Body) -> None:
        counter = ir.Variable(id.hint, INT64)
        self.add(ir.For(counter, integer(start), integer(stop), step, clone(body, {id: counter})))

    def _one_item(self, phase: ir.Statement, before: Draft) -> None:
        for axis in self.axes:
            first = self.emit("multiply", axis.group, axis.side, cannot_wrap=True)
            self.assign(axis.id, self.emit("add", first, axis.local, cannot_wrap=True))
        self.place = self.place_in_group(self.axes)
        statements = list(walk([phase]))
        made = dict.fromkeys(filter(None, map(target, statements)))
        present: set[ir.Atom] = {each for each in made if not each.mutable}
        for atom in (*made, *(atom for each in statements for atom in operands(each))):
            self._bring(atom, present, before)
        self.draft += _Kept(self.survivors, self.place).whole(phase)

    def _bring(self, atom: ir.Atom, present: set[ir.Atom], before: Draft) -> None:
        if atom in present or not isinstance(atom, ir.Variable):
            return
        present.add(atom)
        if recipe := self.survivors.recipes.get(atom):
            for operand in recipe.operands:
                self._bring(operand, present, before)
            self.draft.append(recipe)
        elif slot := self.survivors.slots.get(atom):
            # A shared one is read before any work-item has run, since the first may change it.
            with self.into(before if slot.length == 1 else self.draft):
                value = self._fetch(atom, integer(0) if slot.length == 1 else self.place)
            self.assign(atom, value)


class _Kept(Rewriter):
    """Stores what later phases need."""

    def __init__(self, survivors: _Survivors, place: ir.Atom) -> None:
        super().__init__()
        self.survivors, self.place = survivors, place

    def rewrite(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Access) and statement.buffer in self.survivors.arrays:
            start = self.emit("multiply", *statement.indices, self.survivors.size)
            statement = replace(
                statement,
                buffer=self.survivors.arrays[statement.buffer],
                indices=(self.emit("add", start, self.place),),
            )
        super().rewrite(statement)
        if (result := target(statement)) and not (result.mutable and self._has_own_slot(result)):
            self.keep(result)

    def _has_own_slot(self, variable: ir.Variable) -> bool:
        return variable in self.survivors.slots and self.survivors.slots[variable].length > 1

    def keep(self, variable: ir.Variable) -> None:
        if slot := self.survivors.slots.get(variable):
            value = self.convert(self.read(variable), slot.type)
            self.add(ir.Store(slot, (self.place if slot.length > 1 else integer(0),), value))

    def whole(self, phase: ir.Statement) -> ir.Body:
        """What changes often is stored once, at the end. A shared slot cannot wait that long,
        since a work-item that has left early would put back an old value.
        """
        self.rewrite(phase)
        for variable in dict.fromkeys(filter(None, map(target, walk([phase])))):
            if variable.mutable and self._has_own_slot(variable):
                self.keep(variable)
        return freeze(self.draft)
