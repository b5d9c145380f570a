"""Places work-items on a GPU's grid: the last axis on x, the one before on y, all others on z.

The host splits a box whose grid would be too large, so offsets in it always fit 32 bits.
"""

from hetero.compiler.analysis.cost import weight
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, freeze
from hetero.compiler.ir.types import INT32, UINT32, Type
from hetero.compiler.ir.walk import clone

_HEAVIEST_SHARED_BODY = 64


def can_share_thread(body: ir.Body) -> bool:
    """Whether it is short, straight and bound by memory: then one thread should run several."""
    is_straight = all(isinstance(each, ir.Assign | ir.Access) for each in body)
    return is_straight and sum(map(weight, body)) <= _HEAVIEST_SHARED_BODY


def place_on_grid(function: ir.Function, id_type: Type, items: int) -> ir.Body:
    """Each thread runs `items` work-items, a group's width apart."""
    grid = _Grid(id_type)
    for rows in function.axes[-2:-1]:
        grid.bind(rows, grid.inside_extent(grid.offset(1), [rows]))
    if outer := list(function.axes[:-2]):
        rest = grid.inside_extent(grid.offset(2), outer)
        for axis in reversed(outer[1:]):
            pair = [grid.convert(each, UINT32) for each in (rest, axis.extent)]
            grid.bind(axis, grid.emit("rest", *pair))
            rest = grid.emit("quotient", *pair)
        grid.bind(outer[0], rest)
    grid.columns(function.axes[-1], function.body, items)
    return freeze(grid.draft)


class _Grid(Builder):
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

    def extent(self, axes: list[ir.Axis]) -> ir.Atom:
        return self.chain("multiply", (self.convert(axis.extent, INT32) for axis in axes))

    def inside_extent(self, offset: ir.Atom, axes: list[ir.Axis]) -> ir.Atom:
        self.add(ir.If(self.emit("less_equal", self.extent(axes), offset), (ir.Return(),)))
        return offset

    def id(self, axis: ir.Axis, offset: ir.Atom) -> ir.Atom:
        id = self.add_exactly(*(self.convert(each, self.id_type) for each in (axis.origin, offset)))
        return self.emit("convert", id, type=axis.id.type, hint="id")

    def bind(self, axis: ir.Axis, offset: ir.Atom) -> None:
        self.assign(axis.id, self.id(axis, offset))

    def columns(self, axis: ir.Axis, body: ir.Body, items: int) -> None:
        offsets = [self.offset(0, items)]
        while len(offsets) < items:
            offsets.append(self.add_exactly(offsets[-1], self.hardware("group_size", 0)))
        if can_share_thread(body):
            # The whole group decides alike, so that a driver for CPUs needs no masks here.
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
