"""Maps work-items to a GPU's grid: the last axis to x, the one before to y, and all others to z.

The host splits a launch whose grid would be too large, so offsets in a grid always fit 32 bits.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack

from hetero.compiler.analysis.cost import weight
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, freeze
from hetero.compiler.ir.types import INT32, INT64, UINT32, Type
from hetero.compiler.ir.walk import clone, scratch_buffers
from hetero.compiler.passes.manager import Compilation, required
from hetero.compiler.schedule import GRID_STRIDE

_HEAVIEST_SHARED_BODY = 64


@required
def map_to_grid(body: ir.Body, compilation: Compilation) -> ir.Body:
    function, items = compilation.function, compilation.schedule.items_per_thread
    id_type = INT32 if compilation.has_32_bit_ids else INT64
    if group := function.group:
        compilation.group_threads = (group[-1], math.prod(group[:-1]), 1)
        compilation.most_registers = compilation.directives.most_registers
        return _place_groups_on_grid(function, id_type)
    if items == GRID_STRIDE:
        return _stride_over_grid(function, id_type)
    return _place_on_grid(function, id_type, items)


def can_share_thread(body: ir.Body) -> bool:
    """Whether the body is short and has no branches.

    Such a kernel is limited by memory bandwidth, and gains if each thread has the loads of several
    work-items in flight.
    """
    is_straight = all(isinstance(each, ir.Assign | ir.Access) for each in body)
    return (
        is_straight
        and not scratch_buffers(body)
        and sum(map(weight, body)) <= _HEAVIEST_SHARED_BODY
    )


def _place_on_grid(function: ir.Function, id_type: Type, items: int) -> ir.Body:
    """Each thread runs `items` work-items, which are as far apart as a group is wide."""
    grid = _GridBuilder(id_type)
    for rows in function.axes[-2:-1]:
        grid.bind(rows, grid.inside_extent(grid.offset(1), [rows]))
    if planes := function.axes[:-2]:
        grid.bind_all(planes, grid.inside_extent(grid.offset(2), planes))
    grid.columns(function.axes[-1], function.body, items)
    return freeze(grid.draft)


def _stride_over_grid(function: ir.Function, id_type: Type) -> ir.Body:
    """A grid-stride loop: each thread runs every n-th work-item, for a grid of n threads."""
    grid = _GridBuilder(id_type)
    with ExitStack() as loops:
        for dimension, axes in reversed(_dimensions(function.axes)):
            sizes = (grid.hardware(name, dimension) for name in ("group_size", "group_count"))
            step = grid.chain("multiply", sizes)
            offset = loops.enter_context(
                grid.striding(grid.offset(dimension), grid.extent(axes), step)
            )
            grid.bind_all(axes, offset)
        grid.draft += function.body
    return freeze(grid.draft)


@required
def map_to_threads_on_grid(body: ir.Body, compilation: Compilation) -> ir.Body:
    """Let a CPU's thread work out its own range, where the driver only offers a grid.

    The grid has groups of one thread each, along x, and they share the work-items equally.
    """
    function, compilation.group_threads = compilation.function, (1, 1, 1)
    grid, unit = _GridBuilder(INT64), 1 if function.group else compilation.schedule.vector_width
    count = grid.chain(
        "multiply",
        (
            grid.groups_in(axis.extent, axis, INT64) if function.group else axis.extent
            for axis in function.axes
        ),
    )
    count = grid.emit("multiply", count, math.prod(compilation.schedule.folded_extents))
    number, threads = (
        grid.convert(grid.hardware(name, 0), INT64) for name in ("group_id", "group_count")
    )
    length = grid.emit("quotient", grid.emit("subtract", count, 1), threads)
    length = grid.emit("bitwise_and", grid.emit("add", length, unit), -unit)
    begin = grid.emit("minimum", grid.emit("multiply", number, length), count, hint="begin")
    end = grid.emit("minimum", grid.emit("add", begin, length), count, hint="end")
    return (*freeze(grid.draft), *clone(body, {ir.BEGIN: begin, ir.END: end}))


def _place_groups_on_grid(function: ir.Function, id_type: Type) -> ir.Body:
    """Make each group of the kernel a group of the hardware: its last side on x, the rest on y."""
    grid, (*others, last) = _GridBuilder(id_type), function.axes
    offsets = {last: grid.hardware("local_id", 0)}
    offsets |= grid.unravelled(grid.hardware("local_id", 1), {each: _side(each) for each in others})
    for dimension, axes in _dimensions(function.axes):
        counts = {each: grid.groups_in(each.extent, each, INT32) for each in axes}
        for axis, group in grid.unravelled(grid.hardware("group_id", dimension), counts).items():
            grid.bind_in_group(axis, group, offsets[axis])
    return (*freeze(grid.draft), *function.body)


def _dimensions(axes: tuple[ir.Axis, ...]) -> list[tuple[int, tuple[ir.Axis, ...]]]:
    return [pair for pair in enumerate((axes[-1:], axes[-2:-1], axes[:-2])) if pair[1]]


def _side(axis: ir.Axis) -> ir.Atom:
    return ir.Constant(axis.side, INT32)


class _GridBuilder(Builder):
    def __init__(self, id_type: Type) -> None:
        super().__init__()
        self.id_type = id_type

    def hardware(self, name: str, dimension: int) -> ir.Atom:
        return self.emit(name, ir.Constant(dimension, INT32), hint=name)

    def add_exactly(self, first: ir.Atom, second: ir.Atom) -> ir.Atom:
        return self.emit("add", first, second, cannot_wrap=True)

    def offset(self, dimension: int, items: int = 1) -> ir.Atom:
        width = self.emit("multiply", self.hardware("group_size", dimension), items)
        start = self.emit("multiply", self.hardware("group_id", dimension), width, cannot_wrap=True)
        return self.add_exactly(start, self.hardware("local_id", dimension))

    def extent(self, axes: Sequence[ir.Axis]) -> ir.Atom:
        return self.chain("multiply", (self.convert(axis.extent, INT32) for axis in axes))

    def inside_extent(self, offset: ir.Atom, axes: Sequence[ir.Axis]) -> ir.Atom:
        self.add(ir.If(self.emit("less_equal", self.extent(axes), offset), (ir.Return(),)))
        return offset

    def id(self, axis: ir.Axis, offset: ir.Atom) -> ir.Atom:
        id = self.add_exactly(*(self.convert(each, self.id_type) for each in (axis.origin, offset)))
        return self.emit("convert", id, type=axis.id.type, hint="id")

    def bind(self, axis: ir.Axis, offset: ir.Atom) -> None:
        self.assign(axis.id, self.id(axis, offset))

    def bind_all(self, axes: Sequence[ir.Axis], offset: ir.Atom) -> None:
        for axis, own in self.unravelled(offset, {each: each.extent for each in axes}).items():
            self.bind(axis, own)

    def unravelled(self, flat: ir.Atom, lengths: dict[ir.Axis, ir.Atom]) -> dict[ir.Axis, ir.Atom]:
        axes, offsets = list(lengths), {}
        for axis in reversed(axes[1:]):
            pair = [self.convert(each, UINT32) for each in (flat, lengths[axis])]
            offsets[axis], flat = self.emit("rest", *pair), self.emit("quotient", *pair)
        return offsets | dict.fromkeys(axes[:1], flat)

    def groups_in(self, length: ir.Atom, axis: ir.Axis, type: Type) -> ir.Atom:
        unsigned = self.convert(length, type._replace(kind="u"))
        return self.convert(self.emit("quotient", unsigned, axis.side), type)

    def bind_in_group(self, axis: ir.Axis, offset: ir.Atom, local: ir.Atom) -> None:
        first = self.groups_in(axis.origin, axis, self.id_type)
        group = self.add_exactly(first, self.convert(offset, self.id_type))
        start = self.emit("multiply", group, axis.side, cannot_wrap=True)
        id = self.add_exactly(start, self.convert(local, self.id_type))
        for variable, value in ((axis.group, group), (axis.local, local), (axis.id, id)):
            self.assign(variable, self.convert(value, variable.type))

    def columns(self, axis: ir.Axis, body: ir.Body, items: int) -> None:
        offsets = [self.offset(0, items)]
        while len(offsets) < items:
            offsets.append(self.add_exactly(offsets[-1], self.hardware("group_size", 0)))
        if can_share_thread(body):
            width = self.emit("multiply", self.hardware("group_size", 0), items)
            end = self.emit("multiply", self.emit("add", self.hardware("group_id", 0), 1), width)
            with self.inside(ir.If(self.emit("less_equal", end, self.extent([axis])), ())):
                # Work-items are independent, so all their loads may go before any store.
                copies = [clone(body, {axis.id: self.id(axis, offset)}) for offset in offsets]
                self.draft += [
                    statement for step in zip(*copies, strict=True) for statement in step
                ]
                self.add(ir.Return())
        for offset in offsets:
            self.draft += clone(body, {axis.id: self.id(axis, self.inside_extent(offset, [axis]))})
