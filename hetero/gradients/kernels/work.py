"""A launch as a step of a tape."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hetero.caching import cached_property
from hetero.compiler.gradients.interface import AdjointRequest, NoAdjointError
from hetero.compiler.ir.printer import excerpt
from hetero.compiler.target import THREADS_ON_GRID
from hetero.gradients.kernels.adjoint_launches import AdjointLaunches, outline
from hetero.gradients.kernels.derived import DerivedKernels, launcher_for
from hetero.gradients.kernels.geometry import Geometries
from hetero.gradients.kernels.views import joined_views
from hetero.gradients.steps import SlotPlace, TapeSlot, TapeStep, Work, Write
from hetero.gradients.sweep import (
    AS_BITS,
    GradientSweep,
    add_into,
    gradient_in,
    is_inexact,
    unset_shadow,
    writable,
    zero_shadow,
)
from hetero.language.errors import Error
from hetero.primitives import copying
from hetero.primitives.recipes import form_of, remember
from hetero.runtime.arguments.overlaps import overlaps_itself
from hetero.runtime.device.devices import Device, state_of
from hetero.runtime.launch.launch import Launch
from hetero.runtime.launcher import Launcher, launch_with_values
from hetero.runtime.memory.storage import DeviceArgument, Region, Storage, region_of

# A gather may take this many times the operations of the launch, and a few more.
_MOST_GROWTH, _FEW_OPERATIONS = 16, 2**16
_FEW_ELEMENTS = 2**15  # copying this many takes less time than finding which of them are written
_MOST = 2**31 - 1  # for an index of a footprint
_LARGE_BYTES = 2**16  # for a smaller array, filling a shadow costs less than another adjoint would


def work_of(launch: Launch, regions: Mapping[int, Region]) -> "KernelWork":
    """`regions` has the arrays that the kernel uses, with copies in place of those on the host."""
    derived, arrays = DerivedKernels.of(launch), launch.arguments.arrays | dict(regions)
    key = launch.shape, *map(form_of, arrays.values())
    known: KernelWork | None = derived.works.get(key)
    return known or remember(derived.works, key, KernelWork(launch, regions))


class KernelWork(Work):
    """The launches of a specialisation that have one shape, and arrays of the same forms."""

    def __init__(self, launch: Launch, regions: Mapping[int, Region]) -> None:
        self._derived, self._shape = DerivedKernels.of(launch), launch.shape
        self._device: Device = next(iter(regions.values())).device
        summary, specialisation = self._derived.summary, launch.specialisation
        self._forms = {
            e: form_of(array) for e, array in (launch.arguments.arrays | dict(regions)).items()
        }
        self._outlines = {leaf: outline(self._device, form) for leaf, form in self._forms.items()}
        self.arrays, self.values = list(regions), sorted(summary.values)
        self.may_refuse, self.is_repeatable = summary.may_refuse, summary.is_repeatable
        floats = [leaf for leaf, each in regions.items() if is_inexact(each.dtype)]
        self._floats = floats
        self._read = [leaf for leaf in floats if leaf in specialisation.reads]
        self._written = list(summary.flows)
        # Integers may be the bits of floats, which a later step could read as floats again.
        bits = [e for e, each in regions.items() if e not in floats and not each.storage.packing]
        self._bits = [leaf for leaf in bits if leaf in specialisation.writes]
        given = [leaf for leaf in bits if leaf in specialisation.reads]
        self.flows = [*summary.flows.items(), *((leaf, given) for leaf in self._bits if given)]
        self._overlapping = {leaf for leaf in self._read if overlaps_itself(regions[leaf])}
        self._inputs = {*self._read} - {*self._written} - self._overlapping
        self._geometries = Geometries(launch, self._forms, floats)
        self._most = _MOST_GROWTH * launch.count * launch.operations + _FEW_OPERATIONS
        self._most_stores = max(launch.count * launch.operations, _FEW_ELEMENTS)
        large = (e for e, each in regions.items() if math.prod(each.shape) > self._most_stores)
        self._vast = {e for e in large if not regions[e].blocks and max(regions[e].shape) <= _MOST}
        self._footprints: dict[int, Launcher] = {}
        # Such a device has no loop schedules, so a gather's sum is one long chain of roundings.
        is_serial = state_of(self._device).hardware.compiler.target.kind == THREADS_ON_GRID
        self._sums_widely = is_serial and self._device.supports_float64
        self._adjoints: dict[object, AdjointLaunches] = {}
        self._decisions: dict[object, _Decision] = {}

    def writes_of(self, leaves: Sequence[Any]) -> Mapping[int, Write]:
        writes = {}
        for leaf, (form, shift, is_replaced) in self._geometries.of(leaves).written.items():
            slot, _, offset = place = leaves[leaf]
            writes[leaf] = Write(
                SlotPlace(slot, form, offset + shift), is_replaced and place.is_whole
            )
        return writes

    def part_read(self, leaf: int, leaves: Sequence[Any]) -> SlotPlace:
        slot, _, offset = leaves[leaf]
        form, shift = self._geometries.part_used(leaf, leaves)
        return SlotPlace(slot, form, offset + shift)

    def touched_exactly(self, leaf: int, regions: Sequence[Any]) -> Region | None:
        """The analysis cannot tell the row of `history[t % n, i]`, and would save all of them."""
        if leaf not in self._vast:
            return None
        form = self._geometries.of(regions).written[leaf].form
        is_vague = math.prod(form[-1]) > self._most_stores
        if not (is_vague and (definition := self._derived.footprint(leaf))):
            return None
        region = regions[leaf]
        ends = Region.allocate(self._device, (len(region.shape), 2), np.dtype(np.int32))
        copying.fill(ends, -_MOST)
        if not (launcher := self._footprints.get(leaf)):
            launcher = self._footprints[leaf] = launcher_for(definition, self._shape)
        launch_with_values(launcher, (*self._arguments(regions), DeviceArgument(ends)))
        box = (slice(-low, max(high + 1, 0)) for low, high in copying.to_host(ends).tolist())
        return region.part(tuple(box))  # type: ignore[no-any-return]

    @cached_property
    def _again(self) -> Launcher:
        return launcher_for(self._derived.again, self._shape)

    def repeat(self, leaves: Sequence[Any]) -> None:
        launch_with_values(self._again, self._arguments(leaves))

    def _arguments(self, regions: Sequence[Any]) -> tuple[Any, ...]:
        values = self._with_outlines(regions)
        for leaf in self.arrays:
            values[leaf] = DeviceArgument(regions[leaf])
        return tuple(values)

    def _with_outlines(self, leaves: Sequence[Any]) -> list[Any]:
        values = list(leaves)
        for leaf, each in self._outlines.items():
            values[leaf] = each
        return values

    def reverse(self, step: TapeStep, sweep: GradientSweep) -> None:
        leaves, shadows, since, now = step.leaves, sweep.shadows, sweep.since, sweep.now
        for leaf in self._bits:
            if leaves[leaf].slot in shadows:
                raise Error(f"there is no gradient through `{self._derived.name}`: {AS_BITS}")
        # All that decides the adjoint. In a loop of time steps, it repeats.
        slots, geometry = [leaves[leaf].slot for leaf in self._floats], self._geometries.of(leaves)
        key: list[Any] = [
            (each in shadows, since.get(each, now) < now, each.nbytes) for each in slots
        ]
        if len(set(slots)) < len(slots):
            key += [(slots.index(leaves[e].slot), leaves[e].offset) for e in self._floats]
        if not (decision := self._decisions.get(whole := (geometry, *key))):
            decision = remember(self._decisions, whole, self._decision(step, sweep))
        ended: dict[TapeSlot, Any] = {leaves[leaf].slot: None for leaf in decision.ending}
        for slot in ended:
            ended[slot] = shadows.pop(slot, None)
        if decision.adjoint:
            self._run(decision.adjoint, decision, step, sweep, ended)

    def _decision(self, step: TapeStep, sweep: GradientSweep) -> "_Decision":
        leaves, is_varied = step.leaves, sweep.is_varied
        if not (results := [leaf for leaf in self._written if leaves[leaf].slot in sweep.shadows]):
            return _Decision()
        sources = [leaf for leaf in self._read if is_varied(leaves[leaf].slot)]
        ending = [
            e for e in self._written if step.writes[e].is_total or not is_varied(leaves[e].slot)
        ]
        cleared = [leaf for leaf in results if leaf not in ending]
        if not (sources or cleared):
            return _Decision(ending)
        staying = sweep.shadows.keys() - {leaves[leaf].slot for leaf in ending}
        request, places = self._request(step, sources, results, cleared, staying)
        key = request, *(places[leaf].form for leaf in self.arrays)
        if not (adjoint := self._adjoints.get(key)):
            adjoint = remember(self._adjoints, key, self._adjoint(step, request, places))
        wholes = {e: places[e][1:] for e in self.arrays if places[e] is not leaves[e]}
        order = sorted(adjoint.gradients, key=self._written.__contains__, reverse=True)
        direct: list[int] = []
        for leaf in order:
            others = (places[e] for e in direct if e not in ending)
            if leaf in self._written or not (
                leaf in self._overlapping or _meets(places[leaf], others)
            ):
                direct.append(leaf)
        return _Decision(ending, adjoint, wholes, direct, [e for e in order if e not in direct])

    def _request(
        self,
        step: TapeStep,
        sources: list[int],
        results: list[int],
        cleared: list[int],
        taken: Container[TapeSlot],
    ) -> tuple[AdjointRequest, list[Any]]:
        """Return it with the places of the gradients, which differ from the leaves' for views."""
        geometry, places = self._geometries.of(step.leaves), list(step.leaves)
        own, apart, views = geometry.own, sources, []
        inputs = [leaf for leaf in sources if leaf in self._inputs]
        for members, whole, starts in joined_views(step.leaves, inputs):
            places[members[0]], apart = whole, [e for e in apart if e not in members[1:]]
            views += [(e, members[0], start) for e, start in zip(members, starts, strict=True)]
            if any(map(any, starts)) or not geometry.are_own(tuple(members)):
                own -= {*members}
        fresh = frozenset(e for e in inputs if e in apart and _is_fresh(e, apart, places, taken))
        request = AdjointRequest(frozenset(sources), frozenset(results), frozenset(cleared), own)
        return request._replace(fresh=fresh, views=(*views,), sums_widely=self._sums_widely), places

    def _adjoint(
        self, step: TapeStep, request: AdjointRequest, places: Sequence[Any]
    ) -> AdjointLaunches:
        """Ask for less, until the adjoint suits the sizes of this launch."""
        try:
            plan, definitions = self._derived.adjoint(request)
        except NoAdjointError as error:
            reason, position = error.args
            is_users = position and not position.filename.startswith("<hetero")
            lines = [
                f"in kernel `{self._derived.name}`: {reason}",
                excerpt(position if is_users else None),
            ]
            raise Error(
                "\n".join([*filter(None, lines), f"It was launched from{step.origin}"])
            ) from None
        forms = {leaf: places[leaf].form for leaf in self.arrays}
        values, sizes = self._with_outlines(step.leaves), self._geometries.sizes
        made = AdjointLaunches(plan, definitions, self._device, forms, sizes, self._shape)
        if unfilled := made.unfilled(values):
            return self._adjoint(step, request._replace(fresh=request.fresh - unfilled), places)
        if wasteful := made.wasteful(values, self._most):
            request = request._replace(scattered=request.scattered | wasteful)
            return self._adjoint(step, request, places)
        return made

    def _run(
        self,
        adjoint: AdjointLaunches,
        decision: "_Decision",
        step: TapeStep,
        sweep: GradientSweep,
        ended: dict[TapeSlot, Any],
    ) -> None:
        plan, places, values = adjoint.plan, step.leaves, self._with_outlines(step.leaves)
        for leaf in plan.values:
            values[leaf] = sweep.rewinder.argument_for(places[leaf], step.saved[leaf])
        if decision.wholes:
            places = list(places)
            for leaf, (form, offset) in decision.wholes.items():
                places[leaf] = SlotPlace(places[leaf].slot, form, offset)
        for leaf in plan.filled:
            sweep.shadows[places[leaf].slot] = unset_shadow(places[leaf])
        gradients = {}
        for leaf in decision.direct:
            if leaf in decision.ending:
                shadow = ended[(place := places[leaf]).slot] or zero_shadow(place)
                ended[place.slot] = shadow = writable(shadow) if leaf in plan.changed else shadow
                gradients[leaf] = DeviceArgument(gradient_in(shadow, place))
            else:
                gradients[leaf] = DeviceArgument(sweep.gradient(places[leaf]))
        for leaf in decision.indirect:
            gradients[leaf] = DeviceArgument(_zeros_like(sweep.gradient(places[leaf])))
        adjoint.run(values, gradients, sweep)
        for leaf in decision.indirect:
            add_into(sweep.gradient(places[leaf]), region_of(gradients[leaf]))


class _Decision(NamedTuple):
    """How to reverse some steps. Each field names arrays by their leaves."""

    # What their allocations held before does not matter, so their shadows end here, uncleared.
    ending: Sequence[int] = ()
    adjoint: AdjointLaunches | None = None
    wholes: Mapping[int, Any] = {}  # the form and offset of the array that holds several views
    direct: Sequence[int] = ()  # the adjoint gets their gradients themselves
    # A kernel may read one array twice, or read what it writes. Its adjoint may not write such
    # gradients, so it gets arrays of zeros, which are added to them afterwards.
    indirect: Sequence[int] = ()


def _is_fresh(
    leaf: int, sources: list[int], leaves: Sequence[SlotPlace], taken: Container[TapeSlot]
) -> bool:
    """Whether this array alone is to give a whole allocation its first gradient."""
    place = leaves[leaf]
    is_first = place.slot not in taken and place.slot.nbytes >= _LARGE_BYTES and place.is_whole
    return is_first and sum(leaves[each].slot is place.slot for each in sources) == 1


def _meets(place: SlotPlace, others: Iterable[SlotPlace]) -> bool:
    nowhere = region_of(outline(place.slot.device, place.form)).storage
    same = (each.within(nowhere) for each in others if each.slot is place.slot)
    return any(copying.overlap(place.within(nowhere), each) for each in same)


def _zeros_like(region: Region) -> Region:
    if region.blocks:  # the adjoint has this layout compiled in
        storage = Storage(region.device, region.storage.nbytes)
        made = Region(
            storage, region.dtype, region.shape, region.strides, region.offset, region.blocks
        )
    else:
        made = Region.allocate(region.device, region.shape, region.dtype)
    copying.fill(made, 0)
    return made
