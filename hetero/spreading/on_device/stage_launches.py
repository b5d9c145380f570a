"""Launches the stages of a pipeline for a tile whose parts are on the device."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from hetero.compiler.signature import canonical, input_key
from hetero.compiler.strides import hole_keys
from hetero.runtime.device.devices import Device, scope, state_of
from hetero.runtime.device.stream_state import StreamState
from hetero.runtime.launch.launch import Box, Launch
from hetero.runtime.launch.moving import MovableLaunch, inputs_of
from hetero.runtime.launch.plan import LaunchPlan
from hetero.runtime.launch.submit import submit
from hetero.runtime.memory.storage import Region, Storage
from hetero.spreading.workers.interface import ArrayPart, PipelineStage

_MOST_FORMS = 256

Movables = dict[object, list[MovableLaunch]]  # of one stage on one device, by extent and forms


class StageLaunch:
    """One stage for one box. Each array keeps its whole shape, with the strides of its part."""

    def __init__(
        self,
        stage: PipelineStage,
        box: Box,
        parts: Mapping[int, ArrayPart],
        storages: Mapping[int, Storage],
        movables: Movables,
    ) -> None:
        self._launch, self._box, self._regions = stage.launch, box, {}
        self._holes: dict[str, int] = {}
        self._changes, forms = box.inputs(), [box.extent]
        for leaf, slot in stage.slots.items():
            if part := parts.get(slot):
                whole, (_, strides, offset, *_) = stage.launch.arguments.arrays[leaf], part.piece
                region = Region(
                    storages[slot], canonical(whole.dtype), whole.shape, strides, offset
                )
                self._regions[leaf] = region
                self._changes |= inputs_of(leaf, region)
                forms.append((leaf, region.form))  # type: ignore[arg-type]
                for axis, *numbers in part.holes:
                    keys = hole_keys(input_key("data", leaf), axis)
                    self._holes.update(zip(keys, numbers, strict=True))
        self._changes |= self._holes
        if len(movables) >= _MOST_FORMS:
            movables.clear()
        self._movables = movables.setdefault((*forms, *self._holes), [])

    def launch(self, scalars: dict[str, Any]) -> Launch:
        arrays = self._launch.arguments.arrays | self._regions
        return self._launch.narrowed(self._box, arrays, scalars | self._holes)

    def compiled(self, device: Device, scalars: dict[str, Any]) -> Callable[[StreamState], object]:
        """Return a function that queues it on a stream, which must be the current one."""
        if scope.debugger:
            return lambda stream: submit(self.launch(scalars), device)
        changes = self._changes | scalars if scalars else self._changes
        for movable in self._movables:
            if inputs := movable.inputs_with(changes):
                return partial(movable.queue, inputs=inputs)
        plan = LaunchPlan(self.launch(scalars), state_of(device).hardware.compiler)
        if (movable := MovableLaunch(plan, device)).is_possible and (
            inputs := movable.inputs_with({})
        ):
            self._movables.append(movable)
            return partial(movable.queue, inputs=inputs)
        return lambda stream: submit(plan.launch, device, plan)
