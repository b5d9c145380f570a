"""Runs a launch whose work-items reserve slots in its lists, and retries it if they overflow.

Each `append` takes the next slot with an atomic counter. The counter goes on counting when the
slots have run out, so a launch that overflows tells us how much room it needs. Whole launches and
the tiles of `ht.spread` both come here.
"""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np

from hetero.compiler.ir.types import INT32
from hetero.primitives import copying
from hetero.primitives.geometry import section
from hetero.runtime.arguments.lists import SORT_KEY_TYPES
from hetero.runtime.device import reports
from hetero.runtime.device.devices import Device, state_of
from hetero.runtime.launch.launch import Launch
from hetero.runtime.launch.submit import submit
from hetero.runtime.memory.storage import Region

_MEMORY_PER_GUESS = 8  # a guessed capacity takes at most an eighth of the device's memory
_SORT_KEY_BYTES = sum(each.itemsize for each in SORT_KEY_TYPES)


class RoomRequest(NamedTuple):
    """How much room a launch should have in one list."""

    capacity: int  # the number of entries to try first
    most: float  # the most that the list's `limit` allows, which may be infinite


class Appended(NamedTuple):
    """What a launch appended to one list, in the order in which the slots were taken."""

    total: int  # the number of appends, including those that found no room
    values: Region
    sort_keys: tuple[Region, ...]  # empty unless the list is ordered

    @property
    def capacity(self) -> int:
        return self.values.shape[0]

    def filled(self) -> list[Region]:
        """Return the used part of the values, and then that of each sort key."""
        return [section(each, 0, self.total) for each in (self.values, *self.sort_keys)]


class ListAttempt(NamedTuple):
    """One run of a launch with lists."""

    appended: list[Appended]  # for each list
    seconds: float
    printed: list[str]  # held back, since the launch may have to run again
    is_over_limit: bool = False  # if so, only the totals may be used


def run_until_it_fits(
    launch: Launch,
    device: Device,
    requests: Sequence[RoomRequest],
    undo: Callable[[], object],
    around_attempt: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> ListAttempt:
    """Run the launch on the current device until its entries fit or one list is over its limit.

    `undo` is called between attempts, and must restore the arrays that the launch has changed.
    Each attempt runs inside `with around_attempt()`. The last attempt is returned.
    """
    capacities = first_capacities(launch, device, requests)
    while True:
        with around_attempt():
            attempt = _attempt(launch, device, capacities)
        totals = [each.total for each in attempt.appended]
        if any(total > each.most for total, each in zip(totals, requests, strict=True)):
            return attempt._replace(is_over_limit=True)
        if all(total <= room for total, room in zip(totals, capacities, strict=True)):
            sys.stdout.writelines(attempt.printed)
            return attempt
        del attempt  # free its arrays before larger ones are allocated
        capacities = list(map(_next_capacity, capacities, totals, requests))
        undo()


def first_capacities(launch: Launch, device: Device, requests: Sequence[RoomRequest]) -> list[int]:
    """Return the requested capacities, cut down so that a guess cannot exhaust the memory."""
    most = min(device.memory, state_of(device).properties.largest_allocation) // _MEMORY_PER_GUESS
    return [
        min(request.capacity, most // (parameter.dtype.itemsize + _SORT_KEY_BYTES))
        for request, parameter in zip(requests, launch.arguments.list_parameters, strict=True)
    ]


def _next_capacity(capacity: int, total: int, request: RoomRequest) -> int:
    """Add a small margin, since a kernel that uses atomics may append more the next time."""
    return capacity if total <= capacity else int(min(total + total // 64, request.most))


def _attempt(launch: Launch, device: Device, capacities: Sequence[int]) -> ListAttempt:
    arrays, parameters = dict(launch.arguments.arrays), launch.arguments.list_parameters
    counters = Region.allocate(device, (len(parameters),), np.dtype(np.int64))
    copying.upload(counters, np.zeros(len(parameters), np.int64))
    state_of(device).stream.drain()
    made = []
    for number, (parameter, capacity) in enumerate(zip(parameters, capacities, strict=True)):
        _check_countable(device, capacity, parameter.name)
        types = (parameter.dtype, *SORT_KEY_TYPES * parameter.is_ordered)
        values, *keys = (allocate(device, capacity, each, parameter.name) for each in types)
        leaves = (*(values.fields or [values]), section(counters, number, 1), *keys)
        arrays |= dict(zip(parameter.leaves, leaves, strict=True))
        made.append((values, tuple(keys)))
    with reports.holding_prints() as printed:
        outcome = submit(launch.with_list_buffers(arrays), device)
    totals = copying.to_host(counters).tolist()
    appended = [Appended(total, *each) for total, each in zip(totals, made, strict=True)]
    return ListAttempt(appended, outcome.seconds, printed)


def _check_countable(device: Device, count: int, name: str) -> None:
    if count > INT32.highest and not state_of(device).properties.supports_64_bit_atomics:
        raise MemoryError(
            f"`{name}` needs room for {count} elements. {device} has no 64-bit atomics, so one "
            f"launch can append at most {INT32.highest}. Launch on less at a time."
        )


def allocate(device: Device, count: int, dtype: np.dtype[np.generic], name: str) -> Region:
    try:
        return Region.allocate(device, (count,), dtype)
    except MemoryError:
        raise MemoryError(
            f"`{name}` needs room for {count} elements, which {device} does not have. Launch on "
            "less at a time, and take the results in between."
        ) from None
