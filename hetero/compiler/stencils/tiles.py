"""Writes the kernel that takes a tile of cells through several steps on a GPU.

A group loads a tile, and each of its threads keeps a small *patch* of it in registers. Before each
sweep, the threads pass the rims of their patches to each other through local memory. The cells at
the border of the tile lack neighbours, so they go wrong, and the damage spreads inwards with each
step. This *halo* is not stored: tiles overlap by that much.

A tile that lies wholly in the interior runs code that knows nothing of edges.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from operator import add
from typing import Any, NamedTuple

from hetero.compiler.directives import Directives
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import unfinished
from hetero.compiler.ir.types import INT32, INT64
from hetero.compiler.ir.walk import clone, walk, with_bodies
from hetero.compiler.kernel_ir import KernelBuilder, KernelIR
from hetero.compiler.signature import Signature
from hetero.compiler.stencils.patches import Exchange, TileLayout, borrowed, points_in
from hetero.compiler.stencils.steps import Point, StepRules, SweepRules, invariants
from hetero.rounding import rounded_up

# Two groups must fit a multiprocessor, so that one computes while the other waits for memory.
_MOST_REGISTERS = 128

Patch = dict[Point, ir.Atom]  # one field's values, by their place in the thread's patch


class TileArguments(NamedTuple):
    """The parameters of the kernel. Its own numbers are all int32."""

    sources: tuple[Any, ...]  # an array for each field, as the first step names them
    targets: tuple[Any, ...]  # and as the step after the last one does
    steps: Any
    is_last: Any  # if 0, fields that the next step overwrites need not be stored
    interior: tuple[Any, ...]  # for each axis, its first cell and the one after its last
    lengths: tuple[Any, ...]  # the shape of each field
    shifts: tuple[Any, ...]  # the first cell of each sweep
    extents: tuple[Any, ...]  # and its shape
    outside: tuple[Any, ...]  # a value for each of `outside_values`


def outside_values(sweep: SweepRules) -> list[ir.Input | ir.Buffer]:
    """The numbers and the read-only arrays that a sweep gets from its launch."""
    rules = (sweep.anywhere, sweep.interior)
    statements = [each for rule in rules for each in walk(rule.body)]
    atoms = [atom for each in statements for atom in ir.operands(each)]
    atoms += [atom for rule in rules for atom in rule.results.values()]
    buffers = [each.buffer for each in statements if isinstance(each, ir.Access)]
    found = dict.fromkeys(each for each in atoms if isinstance(each, ir.Input))
    return [*found, *dict.fromkeys(each for each in buffers if each.space == "global")]


def tile_kernel(step: StepRules, layout: TileLayout, signature: Signature) -> KernelIR:
    builder = _TileBuilder(step, layout, signature)
    arms = []
    for is_interior in (True, False):
        with builder.into() as arm:
            builder.write_pass(is_interior=is_interior)
        arms.append(unfinished(arm))
    builder.add(ir.If(builder.is_tile_inside(), *arms))
    kernel = builder.finish("steps")
    function = replace(kernel.function, group=layout.threads)
    # Each rule has its own multiply-adds already. Any others would change the rounding.
    directives = Directives(may_contract=False, most_registers=_MOST_REGISTERS)
    return kernel._replace(function=function, directives=directives)


class _TileBuilder(KernelBuilder):
    def __init__(self, step: StepRules, layout: TileLayout, signature: Signature) -> None:
        super().__init__(signature)
        self._step, self._layout, self._points = step, layout, points_in(layout.patch)
        self._given = TileArguments(
            *map(self.parameter, TileArguments._fields, signature.arguments)
        )
        self._exchange = Exchange(step, layout.threads, layout.patch)
        self._thread = self.convert(self.place_in_group(self.axes), INT32)
        self._corner: list[ir.Atom] = []  # the tile's first cell
        self._places: list[ir.Atom] = []  # where the patch starts in the tile
        self._cells: list[list[ir.Atom]] = []  # for each axis, those of the patch
        for number, axis in enumerate(self.axes):
            self.global_id(number)
            group, local = (self.convert(each, INT32) for each in (axis.group, axis.local))
            first = self.emit("multiply", group, layout.owned[number])
            self._corner.append(self.emit("subtract", first, layout.before[number]))
            self._places.append(self.emit("multiply", local, layout.patch[number]))
            start = self.emit("add", self._corner[-1], self._places[-1])
            self._cells.append([self.emit("add", start, n) for n in range(layout.patch[number])])

    def is_tile_inside(self) -> ir.Atom:
        tests = []
        for corner, side, (low, high) in zip(
            self._corner, self._layout.tile, self._given.interior, strict=True
        ):
            end = self.emit("add", corner, side)
            tests += [self.emit("less_equal", low, corner), self.emit("less_equal", end, high)]
        boxes = zip(self._step.sweeps, self._given.shifts, self._given.extents, strict=True)
        tests += [self._misses(shift, extent) for sweep, shift, extent in boxes if sweep.is_thin]
        return self.chain("bitwise_and", tests)

    def _misses(self, first: Sequence[ir.Atom], extent: Sequence[ir.Atom]) -> ir.Atom:
        """Whether the tile has no cell of a box."""
        tests = []
        for corner, side, start, length in zip(
            self._corner, self._layout.tile, first, extent, strict=True
        ):
            tests.append(self.emit("less_equal", self.emit("add", corner, side), start))
            tests.append(self.emit("less_equal", self.emit("add", start, length), corner))
        return self.chain("bitwise_or", tests)

    def write_pass(self, *, is_interior: bool) -> None:
        """Load the patches, take them through the steps, and store them."""
        self._is_interior, step = is_interior, self._step
        overwritten = step.overwritten(is_interior=is_interior)
        kept = [field for field in range(len(step.types)) if field not in overwritten]
        state = {field: self._load(field) for field in kept}
        self._before_loop = self.placeholder()
        with self.striding(_int32(0), self._given.steps, _int32(1)) as number:
            is_final = self.emit("equal", self.emit("add", number, 1), self._given.steps)
            is_wanted = self.emit("not_equal", self._given.is_last, 0)
            patches = {field: self._read(patch) for field, patch in state.items()}
            # Storing these fields as soon as they are known frees their registers.
            leaving = {step.successors[field]: field for field in sorted(overwritten)}
            for count in range(len(step.sweeps) + 1):
                changing = {
                    field for each in step.sweeps[count:] for field in each.anywhere.results
                }
                for old in sorted(leaving.keys() - changing):
                    with self.inside(ir.If(self.emit("bitwise_and", is_final, is_wanted), ())):
                        self._store(leaving.pop(old), patches[old])
                if count < len(step.sweeps):
                    patches |= self._sweep(count, patches)
            for field, patch in state.items():
                for point, variable in patch.items():
                    self.assign(variable, patches[step.successors[field]][point])
        for field, patch in state.items():
            self._store(field, self._read(patch))

    def _read(self, patch: dict[Point, ir.Variable]) -> Patch:
        return {point: self.read(variable) for point, variable in patch.items()}

    def _wrapped(self, axis: int) -> list[ir.Atom]:
        """The patch's cells on one axis. Beyond the ends of a periodic axis, they start again."""
        if self._is_interior or not self._step.is_periodic[axis]:
            return self._cells[axis]
        return [self.emit("mod", each, self._given.lengths[0][axis]) for each in self._cells[axis]]

    def _clamped(self, indices: list[ir.Atom], length: ir.Atom) -> list[ir.Atom]:
        if self._is_interior:
            return indices
        last = self.emit("subtract", length, 1)
        return [self.emit("maximum", self.emit("minimum", each, last), 0) for each in indices]

    def _widened(self, indices: Iterable[ir.Atom]) -> list[ir.Atom]:
        return [self.convert(each, INT64) for each in indices]

    def _load(self, field: int) -> dict[Point, ir.Variable]:
        source, patch = self._given.sources[field], {}
        cells = [
            self._widened(self._clamped(self._wrapped(axis), length))
            for axis, length in enumerate(self._given.lengths[field])
        ]
        for point in self._points:
            value = ir.Variable("cell", source.type)
            self.add(ir.Load(source, tuple(_at(cells, point)), value))
            patch[point] = self.variable("cell", value)
        return patch

    def _store(self, field: int, patch: Patch) -> None:
        """Store the part of a patch that is neither in the halo nor beyond the field."""
        cells = list(map(self._widened, self._cells))
        tests = [list(self._are_stored(field, axis)) for axis in range(len(cells))]
        for condition, points in itertools.groupby(self._points, lambda each: _at(tests, each)):
            with self.inside(ir.If(self.chain("bitwise_and", condition), ())):
                for point in points:
                    target = self._given.targets[field]
                    self.add(ir.Store(target, tuple(_at(cells, point)), patch[point]))

    def _are_stored(self, field: int, axis: int) -> Iterator[ir.Atom]:
        """A test for each cell of the patch along an axis. Cells share one where they can."""
        layout, place, tests = self._layout, self._places[axis], {}
        side, first = layout.patch[axis], layout.before[axis]
        for offset, cell in enumerate(self._cells[axis]):
            ends = (first - offset, first + layout.owned[axis] - offset)
            low, high = (rounded_up(each, side) for each in ends)
            if (low, high) not in tests:
                pair = self.emit("less_equal", low, place), self.emit("less", place, high)
                tests[low, high] = self.emit("bitwise_and", *pair)
            test = tests[low, high]
            if not self._is_interior:
                exists = self.emit("less", cell, self._given.lengths[field][axis])
                test = self.emit("bitwise_and", test, exists)
            yield test

    def _sweep(self, number: int, patches: dict[int, Patch]) -> dict[int, Patch]:
        sweep = self._step.sweeps[number]
        rule = sweep.interior if self._is_interior else sweep.anywhere
        values = {(field, at): each for field, one in patches.items() for at, each in one.items()}
        values |= self._borrow(borrowed(rule, self._layout.patch), patches)
        outside: dict[Any, Any] = dict(
            zip(outside_values(sweep), self._given.outside[number], strict=True)
        )
        body = _with_buffers(rule.body, outside)
        hoisted = set(invariants(rule))
        with self.into(self._before_loop):
            ids, are_inside = self._ids(number)
        new: dict[int, Patch] = {field: {} for field in rule.results}
        for point in self._points:
            renamed = outside | {id: ids[axis][point[axis]] for axis, id in sweep.ids.items()}
            for (field, distance), variable in rule.reads.items():
                renamed[variable] = values[field, tuple(map(add, point, distance))]
            for original, statement in zip(rule.body, clone(body, renamed), strict=True):
                (self._before_loop if original in hoisted else self.draft).append(statement)
            for field, result in rule.results.items():
                value = renamed.get(result, result)
                if not (self._is_interior or sweep.covers_all) and field in patches:
                    has_item = self.chain("bitwise_and", _at(are_inside, point))
                    value = self.emit("select", has_item, value, patches[field][point])
                new[field][point] = value
        return new

    def _ids(self, number: int) -> tuple[list[list[ir.Atom]], list[list[ir.Atom]]]:
        """For each axis, the ids of the patch's work-items in a sweep, and whether each exists.

        A cell without a work-item gets the nearest id, so that it reads other arrays safely.
        """
        ids, are_inside = [], []
        for axis, shift in enumerate(self._given.shifts[number]):
            first = 0 if self._step.sweeps[number].covers_all else shift
            wanted = [self.emit("subtract", each, first) for each in self._wrapped(axis)]
            nearest = self._clamped(wanted, self._given.extents[number][axis])
            ids.append(self._widened(nearest))
            are_inside.append([self.emit("equal", *e) for e in zip(wanted, nearest, strict=True)])
        return ids, are_inside

    def _borrow(
        self, needs: list[tuple[int, Point]], patches: dict[int, Patch]
    ) -> dict[tuple[int, Point], ir.Atom]:
        if not needs:
            return {}
        exchange, types, values = self._exchange, self._step.types, {}
        slots = exchange.slots(needs)
        self.add(ir.Barrier())
        for (field, point), start in slots.items():
            index = self.emit("add", self._thread, start)
            self.add(ir.Store(exchange.arrays[types[field]], (index,), patches[field][point]))
        self.add(ir.Barrier())
        for field, place in needs:
            threads, point = exchange.lender(place)
            # At the border of the tile there is no such thread, and any other's value will do.
            lender = self.emit("add", self._thread, threads)
            lender = self.emit("bitwise_and", lender, math.prod(self._layout.threads) - 1)
            index = self.emit("add", lender, slots[field, point])
            values[field, place] = self.load(exchange.arrays[types[field]], index)
        return values


def _int32(value: int) -> ir.Constant:
    return ir.Constant(value, INT32)


def _at(by_axis: Sequence[Sequence[ir.Atom]], point: Point) -> list[ir.Atom]:
    return [values[place] for values, place in zip(by_axis, point, strict=True)]


def _with_buffers(body: ir.Body, buffers: dict[Any, Any]) -> ir.Body:
    return tuple(
        replace(each, buffer=buffers.get(each.buffer, each.buffer))
        if isinstance(each, ir.Access)
        else with_bodies(each, lambda inner: _with_buffers(inner, buffers))
        for each in body
    )
