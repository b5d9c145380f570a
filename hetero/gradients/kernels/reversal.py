"""Takes gradients back through one launch."""

from collections.abc import Sequence
from typing import Any

from hetero.gradients.kernels.adjoint_launches import AdjointLaunches
from hetero.gradients.kernels.decisions import AdjointChooser, Decision
from hetero.gradients.kernels.roles import LeafRoles
from hetero.gradients.steps import SlotPlace, TapeSlot, TapeStep
from hetero.gradients.sweep import (
    AS_BITS,
    GradientSweep,
    StaleBox,
    add_into,
    gradient_in,
    unset_shadow,
    writable,
    zero_shadow,
)
from hetero.language.errors import Error
from hetero.primitives import copying
from hetero.primitives.recipes import remember
from hetero.runtime.memory.storage import DeviceArgument, Region, Storage, region_of


class KernelReversal:
    def __init__(self, roles: LeafRoles) -> None:
        self._roles, self._chooser = roles, AdjointChooser(roles)
        self._decisions: dict[object, Decision] = {}

    def reverse(self, step: TapeStep, sweep: GradientSweep) -> None:
        leaves, shadows = step.leaves, sweep.shadows
        for leaf in self._roles.bits_written:
            if leaves[leaf].slot in shadows:
                raise Error(f"there is no gradient through `{self._roles.derived.name}`: {AS_BITS}")
        if not (decision := self._decisions.get(key := self._situation(leaves, sweep))):
            decision = remember(self._decisions, key, self._chooser.decision(step, sweep))
        ended: dict[TapeSlot, Any] = {leaves[leaf].slot: None for leaf in decision.ending}
        for slot in ended:
            ended[slot] = shadows.pop(slot, None)
        if decision.adjoint:
            self._run(decision.adjoint, decision, step, sweep, ended)

    def _situation(self, leaves: Sequence[Any], sweep: GradientSweep) -> tuple[object, ...]:
        """All that a decision rests on, which repeats in a loop of time steps.

        Any stale box that no adjoint could take over is cleared here.
        """
        floats, shadows, since, now = self._roles.floats, sweep.shadows, sweep.since, sweep.now
        slots = [leaves[leaf].slot for leaf in floats]
        facts: list[object] = [(e in shadows, since.get(e, now) < now, e.nbytes) for e in slots]
        if is_repeated := len(set(slots)) < len(slots):
            facts += [(slots.index(leaves[e].slot), leaves[e].offset) for e in floats]
        for leaf in floats if sweep.stale else ():
            if stale := sweep.stale.get(leaves[leaf].slot):
                if leaf in self._roles.inputs and stale.array == leaves[leaf] and not is_repeated:
                    facts.append((leaf, stale.margins))
                else:
                    sweep.clear(leaves[leaf].slot)
        return self._roles.geometries.of(leaves), *facts

    def _run(
        self,
        adjoint: AdjointLaunches,
        decision: Decision,
        step: TapeStep,
        sweep: GradientSweep,
        ended: dict[TapeSlot, Any],
    ) -> None:
        plan, places, values = adjoint.plan, step.leaves, self._roles.with_outlines(step.leaves)
        for leaf in plan.values:
            values[leaf] = sweep.rewinder.argument_for(places[leaf], step.saved[leaf])
        if decision.wholes:
            places = list(places)
            for leaf, (form, offset) in decision.wholes.items():
                places[leaf] = SlotPlace(places[leaf].slot, form, offset)
        for leaf in plan.filled:
            sweep.shadows[places[leaf].slot] = unset_shadow(places[leaf])
        for leaf in decision.direct if sweep.stale else ():
            if leaf in plan.renewed:
                del sweep.stale[places[leaf].slot]
            else:
                sweep.clear(places[leaf].slot)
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
        adjoint.run(values, gradients, sweep, clears=not decision.box)
        if decision.box:
            leaf, margins = decision.box
            sweep.stale[places[leaf].slot] = StaleBox(
                places[leaf], step.writes[leaf].touched, margins
            )
        for leaf in decision.indirect:
            add_into(sweep.gradient(places[leaf]), region_of(gradients[leaf]))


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
