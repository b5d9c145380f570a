"""Launches the kernels of one adjoint, with the stashes and the logs that they need."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from hetero.arrays import creation
from hetero.backends.interface import Shape
from hetero.compiler.gradients import interface
from hetero.compiler.gradients.interface import (
    GRADIENT,
    AdjointPart,
    AdjointPlan,
    ExtraArgument,
    Margins,
)
from hetero.gradients.history import copy_of
from hetero.gradients.kernels.derived import launcher_for
from hetero.gradients.sweep import GradientSweep
from hetero.primitives import copying
from hetero.runtime.arguments.flattening import Arguments
from hetero.runtime.device.devices import Device, state_of
from hetero.runtime.jit.specialisations import Definition
from hetero.runtime.launch.launch import Box, Launch
from hetero.runtime.launch.submit import submit
from hetero.runtime.launcher import launch_with_values
from hetero.runtime.memory.storage import DeviceArgument, Form, Region, Storage, region_of

_LOG_BYTES = 2**28  # a launch whose logs would be larger is run in parts


@cache
def _nowhere(device: Device) -> Storage:
    return Storage(device, 16)


def outline(device: Device, form: Form) -> DeviceArgument:
    """An argument that has only a shape, for a kernel that touches none of its elements."""
    _, dtype, strides, blocks, _, shape = form
    return DeviceArgument(Region(_nowhere(device), dtype, shape, strides, 0, blocks))


class AdjointLaunches:
    def __init__(
        self,
        plan: AdjointPlan,
        definitions: Sequence[Definition],
        device: Device,
        forms: Mapping[int, Form],
        sizes: Mapping[str, Any],
        shape: Shape,
    ) -> None:
        """`forms` are those of the gradients. `sizes` and `shape` are the kernel's launch's."""
        self.plan, self._definitions, self._device = plan, definitions, device
        self._forms, self._sizes, self._whole = forms, sizes, shape or (1,)
        self._widths: list[int] = []
        self._cleared: dict[Margins, bool] = {}
        self._shapes = list(map(self._shape_of, plan.parts))
        self._launchers = list(map(launcher_for, definitions, self._shapes))
        self.gradients = [each.detail for each in plan.extras if each.role == GRADIENT]
        self._has_logs = any(each.role == interface.LOG for each in plan.extras)
        form = (device, np.dtype(np.uint8), (0,) * len(self._whole), None, 0, self._whole)
        self._outline = outline(device, form)

    def _shape_of(self, part: AdjointPart) -> Shape:
        if part.edges:
            from hetero.compiler.gradients.gathering.edges import rim_size, rim_widths

            self._widths = rim_widths(*part.edges, self._whole, self._sizes)
            return (rim_size(self._widths, self._whole),)
        if part.covers is None:
            return self._whole
        lengths = (max(self._forms[leaf][-1][k] for leaf, k in axis) for axis in part.covers)
        return tuple(lengths) or (1,)

    def _outlined(self, leaves: Sequence[Any]) -> Arguments:
        gradients = {leaf: outline(self._device, self._forms[leaf]) for leaf in self.gradients}
        return _flat(self._values(leaves, gradients))

    def unfilled(self, leaves: Sequence[Any]) -> frozenset[int]:
        """The gradients that the plan would set whole, but not at this launch's sizes."""
        sizes: dict[Any, Any] = self._outlined(leaves).sizes | dict(self._sizes)
        pairs = ((leaf, pair) for leaf, each in self.plan.filled.items() for pair in each)
        return frozenset(leaf for leaf, (a, b) in pairs if sizes.get(a, a) != sizes.get(b, b))

    def wasteful(self, leaves: Sequence[Any], most: float) -> frozenset[int]:
        """The arrays whose gathers would take more than `most` operations.

        A gather visits every element, which is a waste if the launch has read only a few.
        """
        arguments, found = self._outlined(leaves), frozenset[int]()
        for place, part in enumerate(self.plan.parts):
            if part.gathered:
                launch = Launch(
                    self._definitions[place], self._shapes[place], arguments, is_checked=True
                )
                found |= part.gathered if launch.count * launch.operations > most else set()
        return found

    def clears_all_of(self, leaf: int, margins: Margins, leaves: Sequence[Any]) -> bool:
        """Whether the last kernel zeroes a whole box of a gradient. It is tried on ones, once."""
        if margins not in self._cleared:
            _, dtype, _, _, _, shape = self._forms[leaf]
            ones = creation.full(
                shape, 1, dtype if dtype.itemsize > 2 else np.float32, self._device
            )
            gradients = {each: outline(self._device, self._forms[each]) for each in self.gradients}
            launch_with_values(self._launchers[-1], self._values(leaves, gradients | {leaf: ones}))
            box = (
                slice(start, n - after) for (start, after), n in zip(margins, shape, strict=True)
            )
            self._cleared[margins] = not ones[tuple(box)].any()
        return self._cleared[margins]

    def run(
        self,
        leaves: Sequence[Any],
        gradients: Mapping[int, Any],
        sweep: GradientSweep,
        *,
        clears: bool,
    ) -> None:
        """Unless it `clears`, the last kernel is left out."""
        values = self._values(leaves, gradients)
        if sweep.shown is not None:
            texts = (each.source(*values, backend=sweep.backend) for each in self._launchers)
            sweep.shown.update(dict.fromkeys(texts))
        if self._has_logs:
            self._run_with_logs(leaves, gradients)
            return
        for launcher in self._launchers if clears else self._launchers[:-1]:
            launch_with_values(launcher, values)

    def _values(
        self,
        leaves: Sequence[Any],
        gradients: Mapping[int, Any],
        rows: int = 0,
        box: Box | None = None,
    ) -> tuple[Any, ...]:
        extras = [
            gradients[each.detail] if each.role == GRADIENT else self._extra(each, rows, box)
            for each in self.plan.extras
        ]
        return *leaves, *extras

    def _extra(self, extra: ExtraArgument, rows: int, box: Box | None) -> Any:
        role, detail = extra
        if role == interface.OUTLINE:
            return self._outline
        if role == interface.RIM:
            return self._widths[detail]
        if role == interface.FIRST_ID:
            return box.origin[detail] if box else 0
        if role == interface.LOG:
            return DeviceArgument(self._log(detail.dtype, rows, box.extent if box else self._whole))
        shape = self._whole if role == interface.STASH else ()
        made = Region.allocate(self._device, shape, detail.dtype)
        if role == interface.LOG_LENGTH:
            copying.fill(made, 0)
        return DeviceArgument(made)

    def _log(self, dtype: np.dtype[Any], rows: int, extent: Shape) -> Region:
        """On a GPU, neighbouring work-items are side by side. On a CPU, each one's rows are."""
        if state_of(self._device).properties.is_gpu:
            return Region.allocate(self._device, (rows, *extent), dtype)
        made = Region.allocate(self._device, (*extent, rows), dtype)
        return made.like(dtype, (rows, *extent), (made.strides[-1], *made.strides[:-1]))

    def _run_with_logs(self, leaves: Sequence[Any], gradients: Mapping[int, Any]) -> None:
        """The kernel runs once to count its loads, and then part by part to log them."""
        counting = self._values(self._with_copies(leaves), gradients)
        launch_with_values(self._launchers[0], counting)
        roles = [each.role for each in self.plan.extras]
        rows = int(
            copying.element(region_of(counting[len(leaves) + roles.index(interface.LOG_LENGTH)]))
        )
        size = sum(each.detail.bits // 8 for each in self.plan.extras if each.role == interface.LOG)
        copies, whole = self._with_copies(leaves), Box((0,) * len(self._whole), self._whole)
        sides = self._definitions[0].group or (1,) * len(self._whole)
        for box in _boxes(whole, sides, _LOG_BYTES // max(rows * size, 1)):
            values = self._values(leaves, gradients, rows, box)
            for number, definition in enumerate(self._definitions):
                given = values if number else (*copies, *values[len(leaves) :])
                float64 = self._device.supports_float64
                submit(
                    Launch(definition, self._whole, _flat(given), box, float64=float64),
                    self._device,
                )

    def _with_copies(self, leaves: Sequence[Any]) -> list[Any]:
        copies = list(leaves)
        for leaf in self.plan.parts[0].rewritten:
            old = region_of(leaves[leaf])
            place = old.dtype, old.shape, old.strides, old.offset, old.blocks
            copies[leaf] = DeviceArgument(Region(copy_of(old.storage), *place))
        return copies


def _flat(values: Sequence[Any]) -> Arguments:
    return Arguments([f"x{k}" for k in range(len(values))], values)


def _boxes(box: Box, sides: Shape, most: int) -> Iterator[Box]:
    """Cut a box into ones of at most `most` work-items, or else of one group."""
    axes = [
        k for k, (length, side) in enumerate(zip(box.extent, sides, strict=True)) if length > side
    ]
    if math.prod(box.extent) <= most or not axes:
        yield box
        return
    for half in box.halves(axes[0], sides[axes[0]]):
        yield from _boxes(half, sides, most)
