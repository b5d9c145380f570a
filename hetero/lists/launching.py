"""Runs a launch that appends to lists, so that no entry is lost and other effects happen once."""

import time
from typing import Any

from hetero.compiler.analysis.accesses import as_index
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.walk import walk
from hetero.lists import counting, ordering, reserving
from hetero.primitives import copying
from hetero.primitives.geometry import part
from hetero.runtime.arguments.flattening import AnyArray
from hetero.runtime.arguments.lists import Rerun
from hetero.runtime.device.devices import Device, scope
from hetero.runtime.launch.launch import Launch
from hetero.runtime.launch.submit import check_runnable
from hetero.runtime.memory.storage import Region
from hetero.runtime.placement import dispatcher
from hetero.runtime.placement.dispatcher import Choice


def run(launch: Launch, named: Choice | None) -> Rerun | None:
    """Run the launch in two passes if it is cheap, and otherwise by reserving slots.

    `named` is the device that the user chose, if any. If the launch can be repeated without
    planning it again, return a function that does so.
    """
    choice = named or dispatcher.choose(launch)
    device, lists = choice.device, launch.arguments.lists
    on_device = launch if named or device.supports_float64 else launch.without_float64()
    check_runnable(on_device, device)
    if not launch.count:
        return None
    # In two passes one thread runs several work-items, which `ht.debug` could not tell apart.
    is_counted = counting.applies(on_device, device) and not scope.debugger
    plan = counting.TwoPassLaunch(on_device, device) if is_counted else None
    if plan:
        start = time.perf_counter()
        plan.run(launch.arguments.explicit.given, lists)
        seconds = time.perf_counter() - start
    else:
        with device:
            segments, seconds = _by_reserving(on_device, device)
            for found, segment in zip(lists, segments, strict=True):
                found.extend(segment, device)
    if not named:
        dispatcher.observe(launch, choice, seconds)
    return plan if choice.is_settled else None


def _by_reserving(launch: Launch, device: Device) -> tuple[list[AnyArray], float]:
    """Return the new segment for each list, and the seconds that the last attempt took."""
    lists, parameters = launch.arguments.lists, launch.arguments.list_parameters
    requests = [each.request(launch.count) for each in lists]
    may_overflow = min(reserving.first_capacities(launch, device, requests)) < launch.most_appends
    backups = _backups(launch) if may_overflow else []

    def undo() -> None:
        for place, before in backups:
            _assign(place, before)

    attempt = reserving.run_until_it_fits(launch, device, requests, undo)
    if attempt.is_over_limit:
        undo()
        for found, parameter, appended in zip(lists, parameters, attempt.appended, strict=True):
            found.check_room(appended.total, parameter.name)
        return _by_reserving(launch, device)  # another thread has cleared the list meanwhile
    return [ordering.in_order(each, launch.count) for each in attempt.appended], attempt.seconds


def _backups(launch: Launch) -> list[tuple[AnyArray, AnyArray]]:
    """Copy the parts of arrays that must be restored before a retry. Return (part, copy) pairs.

    An array that the kernel only writes needs no copy, since the retry writes the same elements
    again. That does not hold if the kernel uses the result of an atomic, which may differ between
    runs.
    """
    specialisation = launch.specialisation
    atomics = (each for each in walk(launch.variant.function.body) if isinstance(each, ir.Atomic))
    counters = specialisation.kernel_ir.directives.counters
    may_differ = any(each.target and each.buffer not in counters for each in atomics)
    aliased = {
        leaf for each in launch.overlaps if each.distance in each.touching for leaf in each[:2]
    }
    places = [
        part(launch.arguments.arrays[leaf], as_index(launch.window(leaf)))
        for leaf in specialisation.writes - launch.arguments.list_leaves
        if may_differ or leaf in specialisation.reads | aliased
    ]
    return [
        (each, copying.duplicate(each, None) if isinstance(each, Region) else each.copy())
        for each in places
    ]


def _assign(place: Any, values: Any) -> None:
    if isinstance(place, Region):
        copying.copy(place, values)
    else:
        place[...] = values
