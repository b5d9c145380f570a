"""Blocks stencil steps on a GPU: one launch takes every tile through several steps.

A group reads cells that its neighbours own, so such a *pass* cannot work in place. The passes go to
and fro between the fields and spare copies of them.
"""

import math
from collections.abc import Iterable

import numpy as np

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.types import INT32, type_of
from hetero.compiler.kernel_ir import KernelIR
from hetero.compiler.signature import Signature
from hetero.compiler.stencils.bodies import NotBlockedError
from hetero.compiler.stencils.cost_model import TileModel, time_of_step
from hetero.compiler.stencils.patches import TileLayout
from hetero.compiler.stencils.steps import CellRule, StepRules, SweepRules, Tap, rule_of
from hetero.compiler.stencils.tiles import TileArguments, outside_values, tile_kernel
from hetero.compiler.strides import WIDEST_VECTOR
from hetero.graphs.fusing import precision_of
from hetero.graphs.stencils.fields import CellGrid
from hetero.graphs.stencils.periods import period_of
from hetero.graphs.stencils.sweeps import DerivedKernel, Sweep, definition_of
from hetero.primitives.geometry import argument
from hetero.rounding import divided_up
from hetero.runtime.arguments.flattening import Arguments
from hetero.runtime.device.devices import Device
from hetero.runtime.jit.specialisations import Definition
from hetero.runtime.launch.launch import Box, Launch
from hetero.runtime.memory.storage import Region, Storage, byte_bounds

_LEAST_GAIN = 1.2
_PASSES_IN_UNIT = 16
_NO_RULE = CellRule({}, (), {})
_LARGEST_SHARE = 0.25  # of the device's memory, for the spare copies


class TiledPasses:
    def __init__(self, grid: CellGrid, device: Device, *, may_cycle: bool) -> None:
        if (period := period_of(grid, may_cycle=may_cycle)) is None:
            raise NotBlockedError("no short run of launches repeats with the same scalars")
        self._grid, self._period, self._device = grid, period, device
        self._sweeps = grid.sweeps[period.start :][: period.length]
        self._numbers = sorted(period.successors)  # in the grid, of the fields of a step
        self._fields = [grid.fields[each] for each in self._numbers]
        self._check()
        self._step = self._rules()
        self._choose_layout()
        steps = _PASSES_IN_UNIT * self._layout.steps
        self.rounds_in_unit = divided_up(steps, period.steps) if period.is_cyclic else 1
        if not self._pays(self.rounds_in_unit * period.steps):
            raise NotBlockedError("it would take no less time")
        self._spares = _spares(self._fields, device)
        self._definition = _definition(self._sweeps, self._step, self._layout, self._precision)
        self._launches: dict[object, Launch] = {}

    def __str__(self) -> str:
        layout = self._layout
        return (
            f"in tiles of shape {layout.tile}, with up to {layout.steps} steps for each pass over "
            f"memory and {layout.patch} cells in each thread's registers"
        )

    def calls(self, rounds: int) -> list[tuple[Launch, Box]] | None:
        """The launches that do all the sweeps `rounds` times, or None if they would not gain."""
        start, length, count, *_ = self._period
        if not self._pays(steps := count * rounds):
            return None
        passes = self._estimate.passes(steps)
        ends = [steps * number // passes for number in range(passes + 1)]
        tiled = [self._pass(ends[n], ends[n + 1], n % 2, n + 1 == passes) for n in range(passes)]
        plain = [sweep.source.launch for sweep in self._grid.sweeps]
        return [
            (each, each.box) for each in plain[:start] + tiled + plain[start + length * count :]
        ]

    def _check(self) -> None:
        launches = [sweep.source.launch for sweep in self._sweeps]
        precisions = set(filter(None, map(precision_of, launches)))
        if len(precisions) > 1:
            raise NotBlockedError("the kernels differ in precision")
        self._precision = precisions.pop() if precisions else "standard"
        if any(each.strides[-1] != min(each.strides) for each in self._fields):
            raise NotBlockedError("the arrays are not in C order")
        if any(0 in table.shape for sweep in self._sweeps for table in sweep.tables):
            raise NotBlockedError("an array is empty")
        if max(self._grid.shape) > INT32.highest // 2:
            raise NotBlockedError("an axis is too long")

    def _rules(self) -> StepRules:
        types = tuple(type_of(each.dtype) for each in self._fields)
        sweeps = []
        for sweep in self._sweeps:
            stencil, is_thin = sweep.source.stencil, sweep.source.is_thin
            taps = {
                access: Tap(self._numbers.index(field), distances)
                for access, (field, distances) in sweep.taps.items()
            }
            anywhere = rule_of(stencil, taps, types, is_interior=False)
            interior = _NO_RULE if is_thin else rule_of(stencil, taps, types, is_interior=True)
            own = sweep.source.launch.variant.function.axes
            ids = {axis: each.id for axis, each in zip(sweep.axes, own, strict=True)}
            covers_all = sweep.extent == self._grid.shape and not any(sweep.shift)
            sweeps.append(SweepRules(ids, is_thin, covers_all, anywhere, interior))
        successors = (self._numbers.index(self._period.successors[each]) for each in self._numbers)
        return StepRules(tuple(sweeps), types, tuple(successors), tuple(self._grid.is_periodic))

    def _choose_layout(self) -> None:
        model, device = TileModel(self._step, self._grid.shape), self._device
        widest = min(map(_widest_patch, self._fields))
        estimates = model.estimates(device.local_memory, device.max_group_size, widest)
        if (best := min(estimates, key=time_of_step, default=None)) is None:
            raise NotBlockedError("a tile would not fit in registers and local memory")
        self._estimate, self._layout = best, best.layout
        swept = max(each.source.launch.count for each in self._sweeps)
        self._plain_step = model.plain_step() * swept / math.prod(self._grid.shape)

    def _pays(self, steps: int) -> bool:
        is_enough = steps >= self._estimate.passes(steps)
        return is_enough and self._estimate.of_steps(steps) * _LEAST_GAIN < self._plain_step * steps

    def _parts_in(self, step: int) -> list[int]:
        """For each part that a field plays, the field that plays it in this step."""
        orders = [list(range(len(self._fields)))]
        while (order := [self._step.successors[each] for each in orders[-1]]) != orders[0]:
            orders.append(order)
        return orders[step % len(orders)]

    def _pass(self, first: int, stop: int, is_back: int, is_last: bool) -> Launch:
        """The launch that does the steps from `first` to `stop`, to the spare copies or back."""
        before, after = self._parts_in(first), self._parts_in(stop)
        key = (tuple(before), stop - first, is_back, is_last)
        if key not in self._launches:
            sources, targets = (self._fields, self._spares)[:: -1 if is_back else 1]
            given = TileArguments(
                sources=tuple(argument(sources[each]) for each in before),
                targets=tuple(argument(targets[each]) for each in after),
                steps=np.int32(stop - first),
                is_last=np.int32(is_last),
                interior=_as_int32(map(self._interior, range(len(self._grid.shape)))),
                lengths=_as_int32(each.shape for each in self._fields),
                shifts=_as_int32(each.shift for each in self._sweeps),
                extents=_as_int32(each.extent for each in self._sweeps),
                outside=tuple(map(_outside, self._sweeps, self._step.sweeps)),
            )
            tiles = map(divided_up, self._grid.shape, self._layout.owned)
            shape = tuple(map(int.__mul__, tiles, self._layout.threads))
            arguments = Arguments(TileArguments._fields, given)
            self._launches[key] = Launch(self._definition, shape, arguments, is_checked=True)
        return self._launches[key]

    def _interior(self, axis: int) -> tuple[int, int]:
        """The cells on one axis that are in every field and in every wide sweep's interior."""
        starts, stops = [0], [each.shape[axis] for each in self._fields]
        for sweep in (each for each in self._sweeps if not each.source.is_thin):
            margin = sweep.source.stencil.margins[axis]
            starts.append(sweep.shift[axis] + margin)
            stops.append(sweep.shift[axis] + sweep.extent[axis] - margin)
        return max(starts), min(stops)


def _definition(
    sweeps: list[Sweep], step: StepRules, layout: TileLayout, precision: str
) -> Definition:
    def stencil_steps(signature: Signature) -> KernelIR:
        return tile_kernel(step, layout, signature)

    identity = (tuple(each.source.identity for each in sweeps), step.text(), layout)
    name = f"steps of {' + '.join(dict.fromkeys(each.source.name for each in sweeps))}"
    return definition_of(DerivedKernel(name, stencil_steps, identity), layout.threads, precision)


def _widest_patch(field: Region) -> int:
    """The most cells in a row of a patch. A warp's accesses coalesce only if it is one vector."""
    size, (*others, last) = field.dtype.itemsize, field.strides
    width = min(WIDEST_VECTOR // size, 4)
    is_vector = last == size and math.gcd(field.address, *others) % (width * size) == 0
    return (width if is_vector or size < 4 else 2) * (1 if others else 2)


def _as_int32(rows: Iterable[Iterable[int]]) -> tuple[tuple[np.int32, ...], ...]:
    return tuple(tuple(map(np.int32, row)) for row in rows)


def _outside(sweep: Sweep, rules: SweepRules) -> tuple[object, ...]:
    return tuple(
        argument(sweep.source.array(each))
        if isinstance(each, ir.Buffer)
        else each.type.dtype.type(sweep.source.launch.sizes[each.key])
        for each in outside_values(rules)
    )


def _spares(fields: list[Region], device: Device) -> list[Region]:
    """A copy of each field with the same strides and alignment, so that one program suits both."""
    bounds: dict[Storage, tuple[int, int]] = {}
    for field in fields:
        start = field.offset // WIDEST_VECTOR * WIDEST_VECTOR
        stop = field.offset + byte_bounds(field)[1]
        low, high = bounds.get(field.storage, (start, stop))
        bounds[field.storage] = min(low, start), max(high, stop)
    try:
        if sum(high - low for low, high in bounds.values()) > _LARGEST_SHARE * device.memory:
            raise MemoryError
        copies = {old: Storage(device, high - low) for old, (low, high) in bounds.items()}
    except MemoryError:
        raise NotBlockedError("the device has no room for a spare copy of the arrays") from None
    return [
        Region(copies[e.storage], e.dtype, e.shape, e.strides, e.offset - bounds[e.storage][0])
        for e in fields
    ]
