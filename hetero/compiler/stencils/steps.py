"""Rewrites the kernels of one step as rules, which give a cell's new values from its neighbours'.

A *field* is an array that some launch writes, and a *cell* is one index of all the fields. A
*sweep* is one launch, in which each work-item writes only its own cell.
"""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter, freeze, integer
from hetero.compiler.ir.printer import show
from hetero.compiler.ir.types import Type
from hetero.compiler.ir.walk import target, walk, with_operands
from hetero.compiler.passes.manager import Compilation
from hetero.compiler.passes.scalar.if_conversion import if_convert
from hetero.compiler.passes.scalar.simplify import simplified
from hetero.compiler.stencils.offsets import Stencil, moving_indices

Point = tuple[int, ...]


class Tap(NamedTuple):
    """Where an access to a field lies."""

    field: int
    # For each axis, this maps an offset from the id to a distance from the work-item's own cell.
    # It is empty if no work-item makes the access.
    distances: tuple[Mapping[int, int], ...]


class CellRule(NamedTuple):
    """What a sweep does to one cell."""

    reads: dict[tuple[int, Point], ir.Variable]  # old values, by field and distance
    body: ir.Body
    results: dict[int, ir.Atom]  # new values, by field


class SweepRules(NamedTuple):
    ids: dict[int, ir.Variable]  # by the axis of the grid that each runs along
    is_thin: bool  # if so, tiles that meet it count as being at an edge, and others skip it
    covers_all: bool  # whether every cell has a work-item
    anywhere: CellRule
    interior: CellRule


class StepRules(NamedTuple):
    """The sweeps of one step. In the next one, field `successors[n]` plays field `n`'s part."""

    sweeps: tuple[SweepRules, ...]
    types: tuple[Type, ...]  # of the fields
    successors: tuple[int, ...]
    is_periodic: tuple[bool, ...]  # for each axis

    def rules(self, *, is_interior: bool) -> list[CellRule]:
        return [each.interior if is_interior else each.anywhere for each in self.sweeps]

    def overwritten(self, *, is_interior: bool) -> set[int]:
        """The fields whose values at the start of a step do not matter."""
        found, needed = set[int](), set[int]()
        for sweep, rule in zip(self.sweeps, self.rules(is_interior=is_interior), strict=True):
            needed |= {field for field, _ in rule.reads}
            # Cells near an edge may read those of the interior.
            needed |= {field for field, distance in sweep.anywhere.reads if any(distance)}
            if is_interior or sweep.covers_all:
                found |= rule.results.keys() - needed
        return found

    def halos(self, axis: int, direction: int, steps: int) -> list[int]:
        """How many cells beyond a tile it takes to do 1, 2 and up to `steps` steps on it."""
        depths, found = [0] * len(self.types), []
        for _ in range(steps):
            for rule in self.rules(is_interior=False):
                reached = [depths[field] + direction * far[axis] for field, far in rule.reads]
                for field in rule.results:
                    depths[field] = max([depths[field], *reached])
            depths = [depths[each] for each in self.successors]
            found.append(max(depths))
        return found

    def text(self) -> str:
        """A description that differs between any two steps of the same kernels that differ."""
        parts: list[object] = [self[1:]]
        for sweep in self.sweeps:
            for reads, body, results in (sweep.anywhere, sweep.interior):
                ends = ir.Print((), (*reads.values(), *results.values()))
                parts += [[*sweep.ids], sweep[1:3], [*reads], [*results], show((*body, ends))]
        return repr(parts)


def invariants(rule: CellRule) -> list[ir.Statement]:
    """The statements of a rule that give the same value in every step."""
    changing: set[ir.Atom | None] = set(rule.reads.values())
    found = []
    for statement in rule.body:
        result = target(statement)
        is_pure = isinstance(statement, ir.Assign) or (
            isinstance(statement, ir.Load) and statement.buffer.space == "global"
        )
        if (
            is_pure
            and result
            and not result.mutable
            and changing.isdisjoint(ir.operands(statement))
        ):
            found.append(statement)
        else:
            changing.update(map(target, walk([statement])))
    return found


def rule_of(
    stencil: Stencil, taps: Mapping[ir.Access, Tap], types: Sequence[Type], *, is_interior: bool
) -> CellRule:
    """The rule of a launch, for all of its work-items or only for those in the interior."""
    writer = _RuleWriter(stencil, taps, types, is_interior)
    body = simplified(writer.whole(), stencil.replacements if is_interior else None)
    body = _TableHoisting(writer.fields).whole(body)
    body = if_convert.run(body, Compilation(ir.Function("rule", stencil.axes, body), "exact"))
    body = simplified(_without_plain_mutables(body))
    reads, others, results = {}, [], {}
    for statement in body:
        match statement:
            case ir.Load(buffer, indices, value) if buffer in writer.fields:
                reads[writer.fields[buffer], tuple(map(_number, indices))] = value
            case ir.Store(buffer, _, result) if buffer in writer.fields:
                results[writer.fields[buffer]] = result
            case _:
                others.append(statement)
    return CellRule(reads, tuple(others), results)


def _number(atom: ir.Atom) -> int:
    assert isinstance(atom, ir.Constant)
    return int(atom.value)


class _TableHoisting(Rewriter):
    """Moves loads of read-only arrays out of branches, so that they can leave the loop of steps.

    Their indices are clamped, because they were proved only where the branch is taken.
    """

    def __init__(self, fields: Container[ir.Buffer]) -> None:
        super().__init__()
        self._fields = fields

    def whole(self, body: ir.Body) -> ir.Body:
        self._top, self._changing = self.draft, set(map(target, walk(body)))
        for statement in body:
            self.rewrite(statement)
        return simplified(freeze(self.draft))

    def rewrite(self, statement: ir.Statement) -> None:
        result = target(statement)
        if not result or result.mutable or not self._is_movable(statement):
            super().rewrite(statement)
            return
        self._changing.remove(result)
        if isinstance(statement, ir.Load) and self.draft is not self._top:
            with self.into(self._top):
                indices = tuple(map(self._clamped, statement.indices, statement.buffer.shape))
            statement = replace(statement, indices=indices)
        self._top.append(statement)

    def _is_movable(self, statement: ir.Statement) -> bool:
        if isinstance(statement, ir.Load):
            is_pure = statement.buffer.space == "global" and statement.buffer not in self._fields
        else:
            is_pure = isinstance(statement, ir.Assign) and statement.target.type.is_integer
        return is_pure and self._changing.isdisjoint(ir.operands(statement))

    def _clamped(self, index: ir.Atom, length: ir.Atom) -> ir.Atom:
        return self.emit(
            "maximum", self.emit("minimum", index, self.emit("subtract", length, 1)), 0
        )


class _RuleWriter(Rewriter):
    """Moves the loads of fields to the start of a body, and the stores to its end.

    Their indices become constant distances. A load that may have several picks among them.
    """

    def __init__(
        self,
        stencil: Stencil,
        taps: Mapping[ir.Access, Tap],
        types: Sequence[Type],
        is_interior: bool,
    ) -> None:
        super().__init__()
        self._stencil, self._taps, self._is_interior = stencil, taps, is_interior
        self._buffers = [ir.Buffer("field", "", type) for type in types]
        self.fields = {buffer: field for field, buffer in enumerate(self._buffers)}
        self._start, self._loaded = self.placeholder(), dict[tuple[int, Point], ir.Variable]()
        self._here = (0,) * max(len(tap.distances) for tap in taps.values())
        written = sorted({tap.field for each, tap in taps.items() if isinstance(each, ir.Store)})
        self._own = {field: self.variable("new", self._old(field, self._here)) for field in written}

    def whole(self) -> ir.Body:
        self.draft += self.run(self._stencil.body)
        for field, value in self._own.items():
            self.add(ir.Store(self._buffers[field], (), self.read(value)))
        return freeze(self.draft)

    def rewrite(self, statement: ir.Statement) -> None:
        if not isinstance(statement, ir.Load | ir.Store) or statement not in self._taps:
            super().rewrite(statement)
        elif isinstance(statement, ir.Store):
            own = self._own[self._taps[statement].field]
            self.assign(own, self._as(own.type, statement.value))
        else:
            self.assign(
                statement.target, self._as(statement.target.type, self._picked(statement, ()))
            )

    def _as(self, type: Type, value: ir.Atom) -> ir.Atom:
        return self.emit("reinterpret", value, type=type)

    def _picked(self, load: ir.Load, distance: Point) -> ir.Atom:
        """The value of a load, given its distance on the first few axes."""
        (field, distances), axis = self._taps[load], len(distance)
        if axis == len(distances):
            is_own = field in self._own and not any(distance)
            return (
                self.read(self._own[field]) if is_own else self._old(field, distance or self._here)
            )
        if len(choices := set(distances[axis].values())) == 1:
            return self._picked(load, (*distance, *choices))
        component, anywhere, interior = self._stencil.neighbourhoods[load]
        index, id = moving_indices(load, component)[axis], self._stencil.axes[axis].id
        offsets = interior if self._is_interior and interior else anywhere
        usual = distances[axis][(interior or anywhere)[axis][0]]
        value = self._picked(load, (*distance, usual))
        for offset in offsets[axis]:
            if (other := distances[axis][offset]) != usual:
                test = self.emit("equal", index, self.emit("add", id, offset))
                value = self.emit("select", test, self._picked(load, (*distance, other)), value)
        return value

    def _old(self, field: int, distance: Point) -> ir.Variable:
        if (field, distance) not in self._loaded:
            buffer = self._buffers[field]
            value = self._loaded[field, distance] = ir.Variable("old", buffer.type)
            self._start.append(ir.Load(buffer, tuple(map(integer, distance)), value))
        return self._loaded[field, distance]


def _without_plain_mutables(body: ir.Body) -> ir.Body:
    """Give each assignment a variable of its own, where none to that variable is in a branch."""
    in_branches = Counter(map(target, walk(body))) - Counter(map(target, body))
    nested = (each for one in body for inner in ir.bodies(one) for each in walk(inner))
    kept = {*in_branches, *(atom for each in nested for atom in ir.operands(each))}
    latest: dict[Any, ir.Atom] = {}
    result = []
    for statement in body:
        statement = with_operands(statement, lambda atom: latest.get(atom, atom))
        if (
            isinstance(statement, ir.Assign)
            and (old := statement.target).mutable
            and old not in kept
        ):
            latest[old] = new = ir.Variable(old.hint, old.type)
            statement = replace(statement, target=new)
        result.append(statement)
    return tuple(result)
