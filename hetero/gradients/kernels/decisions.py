"""Chooses the adjoint for a step, and which gradients it is to get."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hetero.compiler.gradients.interface import AdjointRequest, Margins, NoAdjointError
from hetero.compiler.ir.printer import excerpt
from hetero.compiler.target import THREADS_ON_GRID
from hetero.gradients.kernels.adjoint_launches import AdjointLaunches, outline
from hetero.gradients.kernels.roles import LeafRoles
from hetero.gradients.kernels.views import joined_views
from hetero.gradients.steps import SlotPlace, TapeSlot, TapeStep
from hetero.gradients.sweep import (
    GradientSweep,
)
from hetero.language.errors import Error
from hetero.primitives import copying
from hetero.primitives.recipes import remember
from hetero.runtime.device.devices import state_of
from hetero.runtime.memory.storage import region_of

# A gather may take this many times the operations of the launch, and a few more.
_MOST_GROWTH, _FEW_OPERATIONS = 16, 2**16
_LARGE_BYTES = 2**16  # for a smaller array, filling a shadow costs less than another adjoint would


class Decision(NamedTuple):
    """How to reverse some steps. Each field names arrays by their leaves."""

    # What their allocations held before does not matter, so their shadows end here, uncleared.
    ending: Sequence[int] = ()
    adjoint: AdjointLaunches | None = None
    wholes: Mapping[int, Any] = {}  # the form and offset of the array that holds several views
    direct: Sequence[int] = ()  # the adjoint gets their gradients themselves
    # A kernel may read one array twice, or read what it writes. Its adjoint may not write such
    # gradients, so it gets arrays of zeros, which are added to them afterwards.
    indirect: Sequence[int] = ()
    box: tuple[int, Margins] | None = None  # it is left stale, in place of the last kernel


class AdjointChooser:
    def __init__(self, roles: LeafRoles) -> None:
        self._roles, self._most = roles, _MOST_GROWTH * roles.operations + _FEW_OPERATIONS
        # Such a device has no loop schedules, so a gather's sum is one long chain of roundings.
        is_serial = state_of(roles.device).hardware.compiler.target.kind == THREADS_ON_GRID
        self._sums_widely = is_serial and roles.device.supports_float64
        self._adjoints: dict[object, AdjointLaunches] = {}

    def decision(self, step: TapeStep, sweep: GradientSweep) -> Decision:
        leaves, is_varied = step.leaves, sweep.is_varied
        if not (
            results := [leaf for leaf in self._roles.written if leaves[leaf].slot in sweep.shadows]
        ):
            return Decision()
        sources = [leaf for leaf in self._roles.read if is_varied(leaves[leaf].slot)]
        ending = [
            e
            for e in self._roles.written
            if step.writes[e].is_total or not is_varied(leaves[e].slot)
        ]
        cleared = [leaf for leaf in results if leaf not in ending]
        if not (sources or cleared):
            return Decision(ending)
        staying = sweep.shadows.keys() - {leaves[leaf].slot for leaf in ending}
        request, places = self._request(step, sources, results, cleared, staying)
        stale = ((e, own.margins) for e in sources if (own := sweep.stale.get(leaves[e].slot)))
        request = request._replace(stale=tuple(stale))
        key = request, *(places[leaf].form for leaf in self._roles.used)
        if not (adjoint := self._adjoints.get(key)):
            adjoint = remember(self._adjoints, key, self._adjoint(step, request, places))
        wholes = {e: places[e][1:] for e in self._roles.used if places[e] is not leaves[e]}
        direct = self._direct(adjoint.gradients, places, ending)
        indirect = [leaf for leaf in adjoint.gradients if leaf not in direct]
        box = None if indirect else self._cleared_box(step, adjoint, cleared)
        return Decision(ending, adjoint, wholes, direct, indirect, box)

    def _direct(self, gradients: list[int], places: Sequence[Any], ending: list[int]) -> list[int]:
        """The written arrays, and as many of the others as overlap nothing."""
        direct = [leaf for leaf in gradients if leaf in self._roles.written]
        for leaf in gradients:
            others = (places[each] for each in direct if each not in ending)
            if not (
                leaf in direct or leaf in self._roles.overlapping or _meets(places[leaf], others)
            ):
                direct.append(leaf)
        return direct

    def _cleared_box(
        self, step: TapeStep, adjoint: AdjointLaunches, cleared: list[int]
    ) -> tuple[int, Margins] | None:
        """If all that the adjoint's last kernel does is to clear a box of one array, that box."""
        if len(cleared) != 1 or not adjoint.plan.parts or not adjoint.plan.parts[-1].only_clears:
            return None
        place, box = step.leaves[leaf := cleared[0]], step.writes[leaf].touched
        _, dtype, _, _, _, shape = place.form
        if not (dtype.kind == "f" and place.is_dense and box.nbytes >= _LARGE_BYTES):
            return None
        starts = np.unravel_index((box.offset - place.offset) // dtype.itemsize, shape)
        ends = zip(map(int, starts), box.form[-1], shape, strict=True)
        margins = tuple((start, length - start - inner) for start, inner, length in ends)
        is_box = adjoint.clears_all_of(leaf, margins, self._roles.with_outlines(step.leaves))
        return (leaf, margins) if is_box else None

    def _request(
        self,
        step: TapeStep,
        sources: list[int],
        results: list[int],
        cleared: list[int],
        taken: Container[TapeSlot],
    ) -> tuple[AdjointRequest, list[Any]]:
        """Return it with the places of the gradients, which differ from the leaves' for views."""
        geometry, places = self._roles.geometries.of(step.leaves), list(step.leaves)
        own, apart, views = geometry.own, sources, []
        inputs = [leaf for leaf in sources if leaf in self._roles.inputs]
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
            plan, definitions = self._roles.derived.adjoint(request)
        except NoAdjointError as error:
            reason, position = error.args
            is_users = position and not position.filename.startswith("<hetero")
            lines = [
                f"in kernel `{self._roles.derived.name}`: {reason}",
                excerpt(position if is_users else None),
            ]
            raise Error(
                "\n".join([*filter(None, lines), f"It was launched from{step.origin}"])
            ) from None
        forms = {leaf: places[leaf].form for leaf in self._roles.used}
        values, sizes = self._roles.with_outlines(step.leaves), self._roles.geometries.sizes
        made = AdjointLaunches(
            plan, definitions, self._roles.device, forms, sizes, self._roles.shape
        )
        if unfilled := made.unfilled(values):
            return self._adjoint(step, request._replace(fresh=request.fresh - unfilled), places)
        if wasteful := made.wasteful(values, self._most):
            request = request._replace(scattered=request.scattered | wasteful)
            return self._adjoint(step, request, places)
        return made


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
