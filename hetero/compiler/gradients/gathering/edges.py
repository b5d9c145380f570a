"""Writes the kernel that makes a gather's atomic adds at the edges, for the work-items near them.

Those are the *rim* of the launch: on each axis, some ids at both ends. The rim is numbered slab by
slab. Slab 0 is the rim of axis 0, with all of the other axes. Slab 1 is the rim of axis 1, with
only the interior of axis 0; and so on. A rim that is wide enough is the whole launch.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from hetero.compiler.analysis.integers.assumptions import Assumptions
from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.gradients.form.conversion import FromFunctional
from hetero.compiler.gradients.form.functional import copied
from hetero.compiler.gradients.interface import RIM, AdjointArguments
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import freeze, integer
from hetero.compiler.ir.walk import walk
from hetero.compiler.kernel_ir import launch_axes

_WIDTHS = (1, 2, 4, 8, 32)


def rim_widths(
    edges: ir.Function, axes: Sequence[int], shape: Sequence[int], sizes: Mapping[str, Any]
) -> list[int]:
    """The width on each axis of a rim outside which no work-item gets to an atomic of `edges`."""
    lengths = {key: each for key, each in sizes.items() if key.startswith(("shape", "size"))}
    for width in _WIDTHS:
        widths = [width * (axis in axes) for axis in range(len(shape))]
        box: dict[str, int] = {}
        for axis, own, length in zip(edges.axes, widths, shape, strict=True):
            box |= {axis.origin.key: own, axis.extent.key: length - 2 * own}
        if min(box[each.extent.key] for each in edges.axes) > 0:
            reached = Ranges(edges, Assumptions(allowed=False), lengths | box).facts_at
            if not any(
                isinstance(each, ir.Atomic) and each in reached for each in walk(edges.body)
            ):
                return widths
    return list(shape)


def rim_size(widths: Sequence[int], shape: Sequence[int]) -> int:
    interior = (max(length - 2 * width, 0) for width, length in zip(widths, shape, strict=True))
    return math.prod(shape) - math.prod(interior)


class RimWriter(FromFunctional):
    """`function` runs `body` once for each work-item of the rim."""

    def __init__(
        self, name: str, axes: Sequence[ir.Axis], body: ir.Body, arguments: AdjointArguments
    ) -> None:
        super().__init__()
        (own,) = launch_axes(1, None)
        self._shape = arguments.launch_shape()
        self._widths = [arguments.number(RIM, axis) for axis in range(len(axes))]
        self._rims = [
            self.emit("minimum", self.emit("multiply", width, 2), length)
            for width, length in zip(self._widths, self._shape, strict=True)
        ]
        ids = [self.variable("id", integer(0)) for _ in axes]
        rest: ir.Atom = own.id
        for slab in range(len(axes)):
            lengths = [self._length(slab, axis) for axis in range(len(axes))]
            count = self.chain("multiply", lengths)
            is_inside = self.emit("less_equal", 0, rest), self.emit("less", rest, count)
            with self.inside(ir.If(self.chain("bitwise_and", is_inside), ())):
                self._assign_all(ids, self._ids(slab, lengths, rest))
            rest = self.emit("subtract", rest, count)
        names = arguments.launch_inputs()
        names |= {axis.id: self.read(id) for axis, id in zip(axes, ids, strict=True)}
        self.write(copied(body, names))
        self.function = ir.Function(name, (own,), freeze(self.draft))

    def _length(self, slab: int, axis: int) -> ir.Atom:
        if axis < slab:
            return self.emit("subtract", self._shape[axis], self._rims[axis])
        return self._rims[axis] if axis == slab else self._shape[axis]

    def _ids(self, slab: int, lengths: Sequence[ir.Atom], number: ir.Atom) -> list[ir.Atom]:
        ids = []
        for axis in reversed(range(len(lengths))):
            length = self.emit("maximum", lengths[axis], 1)  # so that no lane divides by zero
            place, number = (self.emit(each, number, length) for each in ("mod", "floor_divide"))
            if axis < slab:
                place = self.emit("add", place, self._widths[axis])
            elif axis == slab:
                far = self.emit("add", place, self._length(slab + 1, axis))
                place = self.emit(
                    "select", self.emit("less", place, self._widths[axis]), place, far
                )
            ids.append(place)
        return ids[::-1]
