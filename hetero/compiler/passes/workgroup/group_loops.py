"""Runs a whole group on one CPU thread.

Each barrier region becomes a loop over the group's work-items, in SIMD lanes where that pays. The
barriers then have nothing left to do. A value that a later region needs is either computed again
there, if that is cheap, or spilled to a *slot*: an array with an element for each work-item.
"""

import math
from collections import defaultdict
from dataclasses import replace

from hetero.compiler.analysis.uniformity import within_group
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Draft, Rewriter, freeze, integer
from hetero.compiler.ir.nodes import bodies, operands
from hetero.compiler.ir.types import INT64, stored_as
from hetero.compiler.ir.walk import clone, target, walk, with_operands
from hetero.compiler.passes.manager import Compilation, required
from hetero.compiler.passes.vector.vectorise import in_lanes
from hetero.compiler.passes.workgroup.barrier_regions import is_region, split_into_regions
from hetero.rounding import power_of_two_within

_HIGHEST_RECOMPUTE_COST = 24
_REPEATABLE = ("add", "subtract", "multiply", "negative", "convert")


@required
def loop_over_groups(body: ir.Body, compilation: Compilation) -> ir.Body:
    """Turn the code of one work-item into the code with which one thread runs a whole group."""
    if not compilation.function.group:
        return body
    axes, body = compilation.function.axes, split_into_regions(body)
    return _ItemLoops(axes, _LiveValues(body, axes), compilation.schedule.vector_width).run(body)


class _LiveValues:
    """The values that one region makes and another uses, and how each gets there."""

    def __init__(self, body: ir.Body, axes: tuple[ir.Axis, ...]) -> None:
        self.size = math.prod(axis.side for axis in axes)
        self.slots: dict[ir.Atom, ir.Buffer] = {}
        self.rematerialised: dict[ir.Atom, ir.Assign] = {}
        self.arrays: dict[ir.Buffer, ir.Buffer] = {}  # a private array -> all the group's copies
        self._uniformities = within_group(body, axes)
        self._homes: dict[object, set[object]] = defaultdict(set)
        self._made: dict[ir.Atom, ir.Statement] = {}
        self._recompute_costs: dict[ir.Atom, float] = {}
        self._survey(body, in_loop=False)
        for thing, homes in self._homes.items():
            if len(homes) > 1 and isinstance(thing, ir.Buffer):
                length = thing.length * self.size
                self.arrays[thing] = ir.scratch(thing.name, thing.type, (length,), "local")
            elif len(homes) > 1 and isinstance(thing, ir.Variable):
                self._keep(thing)

    def _survey(self, body: ir.Body, in_loop: bool) -> None:
        for statement in body:
            for each in walk([statement]) if is_region(statement) else [statement]:
                for atom in (*operands(each), target(each)):
                    self._homes[atom].add(statement)
                if is_region(statement) and (result := target(each)):
                    self._made[result] = each
                    self._recompute_costs[result] = self._recompute_cost(each)
                if isinstance(each, ir.Access) and each.buffer.space == "private":
                    self._homes[each.buffer] |= {statement, None} if in_loop else {statement}
            for inner in () if is_region(statement) else bodies(statement):
                self._survey(inner, in_loop or isinstance(statement, ir.For | ir.Loop))

    def _is_shared(self, atom: ir.Atom) -> bool:
        return all(each.step(atom) == 0 for each in self._uniformities)

    def _recompute_cost(self, statement: ir.Statement) -> float:
        if getattr(result := target(statement), "mutable", True):
            return math.inf
        if result and self._is_shared(result):
            return 0
        if not isinstance(statement, ir.Assign) or statement.operation not in _REPEATABLE:
            return math.inf
        return 1 + sum(self._recompute_costs.get(atom, 0) for atom in statement.operands)

    def _keep(self, atom: ir.Atom) -> None:
        if atom not in self._made or atom in self.slots or atom in self.rematerialised:
            return
        made = self._made[atom]
        if (
            isinstance(made, ir.Assign)
            and 0 < self._recompute_costs[atom] <= _HIGHEST_RECOMPUTE_COST
        ):
            self.rematerialised[atom] = made
            for operand in made.operands:
                self._keep(operand)
        else:
            type = stored_as(atom.type)
            length = 1 if self._is_shared(atom) else self.size
            self.slots[atom] = ir.scratch(getattr(atom, "hint", ""), type, (length,), "local")


class _ItemLoops(Rewriter):
    def __init__(self, axes: tuple[ir.Axis, ...], live: _LiveValues, lanes: int) -> None:
        super().__init__()
        self.axes, self.live = axes, live
        self.lanes = min(lanes, power_of_two_within(axes[-1].side))
        self.place: ir.Atom = integer(0)

    def rewrite(self, statement: ir.Statement) -> None:
        if is_region(statement):
            self._region(statement)
        elif not isinstance(statement, ir.Barrier):
            super().rewrite(with_operands(statement, self._of_first_item))

    def _of_first_item(self, atom: ir.Atom) -> ir.Atom:
        """The value in the group's first work-item, for a value on which the whole group agrees."""
        if atom in self.live.slots:
            return self._fetch(atom, integer(0))
        if definition := self.live.rematerialised.get(atom):
            atoms = map(self._of_first_item, definition.operands)
            return self.emit(definition.operation, *atoms, type=atom.type)
        for axis in self.axes:
            if atom is axis.id:
                return self.emit("multiply", axis.group, axis.side)
        return integer(0) if any(atom is axis.local for axis in self.axes) else atom

    def _fetch(self, atom: ir.Atom, index: ir.Atom) -> ir.Atom:
        return self.convert(self.load(self.live.slots[atom], index), atom.type)

    def _region(self, region: ir.Statement) -> None:
        *outer, last = self.axes
        before = self.placeholder()
        with self.into() as draft:
            self._one_item(region, before)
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

    def _one_item(self, region: ir.Statement, before: Draft) -> None:
        for axis in self.axes:
            first = self.emit("multiply", axis.group, axis.side, cannot_wrap=True)
            self.assign(axis.id, self.emit("add", first, axis.local, cannot_wrap=True))
        self.place = self.place_in_group(self.axes)
        statements = list(walk([region]))
        made = dict.fromkeys(filter(None, map(target, statements)))
        present: set[ir.Atom] = {each for each in made if not each.mutable}
        for atom in (*made, *(atom for each in statements for atom in operands(each))):
            self._bring(atom, present, before)
        self.draft += _Spilling(self.live, self.place).whole(region)

    def _bring(self, atom: ir.Atom, present: set[ir.Atom], before: Draft) -> None:
        """Make a value of an earlier region available in this one."""
        if atom in present or not isinstance(atom, ir.Variable):
            return
        present.add(atom)
        if definition := self.live.rematerialised.get(atom):
            for operand in definition.operands:
                self._bring(operand, present, before)
            self.draft.append(definition)
        elif slot := self.live.slots.get(atom):
            # A shared slot is read before any work-item runs, since the first may change it.
            with self.into(before if slot.length == 1 else self.draft):
                value = self._fetch(atom, integer(0) if slot.length == 1 else self.place)
            self.assign(atom, value)


class _Spilling(Rewriter):
    """Stores in slots the values that later regions need."""

    def __init__(self, live: _LiveValues, place: ir.Atom) -> None:
        super().__init__()
        self.live, self.place = live, place

    def rewrite(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Access) and statement.buffer in self.live.arrays:
            start = self.emit("multiply", *statement.indices, self.live.size)
            statement = replace(
                statement,
                buffer=self.live.arrays[statement.buffer],
                indices=(self.emit("add", start, self.place),),
            )
        super().rewrite(statement)
        if (result := target(statement)) and not (result.mutable and self._has_own_slot(result)):
            self.keep(result)

    def _has_own_slot(self, variable: ir.Variable) -> bool:
        return variable in self.live.slots and self.live.slots[variable].length > 1

    def keep(self, variable: ir.Variable) -> None:
        if slot := self.live.slots.get(variable):
            value = self.convert(self.read(variable), slot.type)
            self.add(ir.Store(slot, (self.place if slot.length > 1 else integer(0),), value))

    def whole(self, region: ir.Statement) -> ir.Body:
        """Rewrite a region. A mutable variable is stored only once, at its end.

        That will not do for a slot that the whole group shares, since a work-item that has left the
        region early would put an old value back. Such a slot is stored at each assignment.
        """
        self.rewrite(region)
        for variable in dict.fromkeys(filter(None, map(target, walk([region])))):
            if variable.mutable and self._has_own_slot(variable):
                self.keep(variable)
        return freeze(self.draft)
