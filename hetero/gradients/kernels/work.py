"""A launch as a step of a tape."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hetero.caching import cached_property
from hetero.gradients.kernels.derived import DerivedKernels, launcher_for
from hetero.gradients.kernels.reversal import KernelReversal
from hetero.gradients.kernels.roles import LeafRoles
from hetero.gradients.steps import SlotPlace, TapeStep, Work, Write
from hetero.gradients.sweep import (
    GradientSweep,
)
from hetero.primitives import copying
from hetero.primitives.recipes import form_of, remember
from hetero.runtime.launch.launch import Launch
from hetero.runtime.launcher import Launcher, launch_with_values
from hetero.runtime.memory.storage import DeviceArgument, Region

_FEW_ELEMENTS = 2**15  # copying this many takes less time than finding which of them are written
_MOST = 2**31 - 1  # for an index of a footprint


def work_of(launch: Launch, regions: Mapping[int, Region]) -> "KernelWork":
    derived, arrays = DerivedKernels.of(launch), launch.arguments.arrays | dict(regions)
    key = launch.shape, *map(form_of, arrays.values())
    known: KernelWork | None = derived.works.get(key)
    return known or remember(derived.works, key, KernelWork(launch, regions))


class KernelWork(Work):
    """The launches of a specialisation that have one shape, and arrays of the same forms."""

    takes_stale_boxes = True

    def __init__(self, launch: Launch, regions: Mapping[int, Region]) -> None:
        self._roles = roles = LeafRoles(launch, regions)
        self._reversal, summary = KernelReversal(roles), roles.derived.summary
        self.arrays, self.values = roles.used, sorted(summary.values)
        self.may_refuse, self.is_repeatable = summary.may_refuse, summary.is_repeatable
        as_bits = ((leaf, roles.bits_read) for leaf in roles.bits_written if roles.bits_read)
        self.flows = [*summary.flows.items(), *as_bits]
        self._most_stores = max(roles.operations, _FEW_ELEMENTS)
        large = (e for e, each in regions.items() if math.prod(each.shape) > self._most_stores)
        self._vast = {e for e in large if not regions[e].blocks and max(regions[e].shape) <= _MOST}
        self._footprints: dict[int, Launcher] = {}

    def reverse(self, step: TapeStep, sweep: GradientSweep) -> None:
        self._reversal.reverse(step, sweep)

    def writes_of(self, leaves: Sequence[Any]) -> Mapping[int, Write]:
        writes = {}
        for leaf, (form, shift, is_replaced) in self._roles.geometries.of(leaves).written.items():
            slot, _, offset = place = leaves[leaf]
            writes[leaf] = Write(
                SlotPlace(slot, form, offset + shift), is_replaced and place.is_whole
            )
        return writes

    def part_read(self, leaf: int, leaves: Sequence[Any]) -> SlotPlace:
        slot, _, offset = leaves[leaf]
        form, shift = self._roles.geometries.part_used(leaf, leaves)
        return SlotPlace(slot, form, offset + shift)

    def touched_exactly(self, leaf: int, regions: Sequence[Any]) -> Region | None:
        """The analysis cannot tell the row of `history[t % n, i]`, and would save all of them."""
        if leaf not in self._vast:
            return None
        form = self._roles.geometries.of(regions).written[leaf].form
        is_vague = math.prod(form[-1]) > self._most_stores
        if not (is_vague and (definition := self._roles.derived.footprint(leaf))):
            return None
        region = regions[leaf]
        ends = Region.allocate(self._roles.device, (len(region.shape), 2), np.dtype(np.int32))
        copying.fill(ends, -_MOST)
        if not (launcher := self._footprints.get(leaf)):
            launcher = self._footprints[leaf] = launcher_for(definition, self._roles.shape)
        launch_with_values(launcher, (*self._arguments(regions), DeviceArgument(ends)))
        box = (slice(-low, max(high + 1, 0)) for low, high in copying.to_host(ends).tolist())
        return region.part(tuple(box))  # type: ignore[no-any-return]

    @cached_property
    def _again(self) -> Launcher:
        return launcher_for(self._roles.derived.again, self._roles.shape)

    def repeat(self, leaves: Sequence[Any]) -> None:
        launch_with_values(self._again, self._arguments(leaves))

    def _arguments(self, regions: Sequence[Any]) -> tuple[Any, ...]:
        values = self._roles.with_outlines(regions)
        for leaf in self.arrays:
            values[leaf] = DeviceArgument(regions[leaf])
        return tuple(values)
