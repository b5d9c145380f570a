"""One attempt at a launch whose work-items reserve slots in its lists."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hetero.compiler.ir.types import INT32
from hetero.primitives import copying
from hetero.primitives.geometry import section
from hetero.runtime.arguments.lists import NOTE_TYPES
from hetero.runtime.device import reports
from hetero.runtime.device.devices import Device, state_of
from hetero.runtime.launch.launch import Launch
from hetero.runtime.launch.submit import submit
from hetero.runtime.memory.storage import Region

_LARGEST_GUESS = 8  # as a fraction of the device's memory


class Batch(NamedTuple):
    """What a launch appended to one list, in no order."""

    total: int  # that it tried to append
    values: Region
    notes: tuple[Region, ...]  # for an ordered list: each entry's work-item, and its turn there

    @property
    def is_whole(self) -> bool:
        return self.total <= self.values.shape[0]

    def filled(self) -> list[Region]:
        return [section(each, 0, self.total) for each in (self.values, *self.notes)]


class Attempt(NamedTuple):
    batches: list[Batch]
    seconds: float
    printed: list[str]  # held back, since the launch may have to run again

    @property
    def is_whole(self) -> bool:
        return all(each.is_whole for each in self.batches)

    def capacities(self) -> list[int]:
        """For another attempt. With atomics, that one may append a little more."""
        return [
            each.values.shape[0] if each.is_whole else each.total + each.total // 64
            for each in self.batches
        ]


def modest(capacities: Sequence[int], launch: Launch, device: Device) -> list[int]:
    """A mere guess must not exhaust the memory."""
    most = min(device.memory, state_of(device).properties.largest_allocation) // _LARGEST_GUESS
    sinks = zip(capacities, launch.arguments.sinks, strict=True)
    return [min(each, most // (sink.dtype.itemsize + 16)) for each, sink in sinks]


def attempt(launch: Launch, device: Device, capacities: Sequence[int]) -> Attempt:
    """`device` is current."""
    arrays, sinks = dict(launch.arguments.arrays), launch.arguments.sinks
    counters = Region.allocate(device, (len(sinks),), np.dtype(np.int64))
    copying.upload(counters, np.zeros(len(sinks), np.int64))
    state_of(device).stream.drain()
    made = []
    for number, (sink, capacity) in enumerate(zip(sinks, capacities, strict=True)):
        _check_countable(device, capacity, sink.name)
        types = (sink.dtype, *NOTE_TYPES * sink.is_ordered)
        values, *notes = (allocate(device, capacity, each, sink.name) for each in types)
        leaves = (*(values.fields or [values]), section(counters, number, 1), *notes)
        arrays |= dict(zip(sink.leaves, leaves, strict=True))
        made.append((values, tuple(notes)))
    with reports.holding_prints() as printed:
        outcome = submit(launch.with_sinks(arrays), device)
    totals = copying.to_host(counters).tolist()
    batches = [Batch(total, *each) for total, each in zip(totals, made, strict=True)]
    return Attempt(batches, outcome.seconds, printed)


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
