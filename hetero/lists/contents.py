"""The entries of a list. Each launch adds a segment, which stays on the device that made it."""

import math
import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from hetero.arrays import transfers
from hetero.lists.reserving import RoomRequest
from hetero.primitives import copying
from hetero.primitives.geometry import part
from hetero.runtime.arguments.flattening import AnyArray
from hetero.runtime.arguments.lists import ListState
from hetero.runtime.device.devices import Device
from hetero.runtime.memory.storage import Region, new_host_array

_FIRST_GUESSES = 2**10, 2**20  # the least and the most entries that a first guess can be
_LARGEST_MERGED = 2**20  # bytes


class ListContents(ListState):
    """The entries of one `ht.List`, and what it has learnt about the room that launches need."""

    def __init__(
        self,
        dtype: np.dtype[Any],
        is_ordered: bool,
        device: Device | None,
        capacity: int | None,
        limit: int | None,
    ) -> None:
        super().__init__(dtype, is_ordered, device)
        self._capacity, self._limit = capacity, limit
        self._segments: list[AnyArray] = []
        self.length = self._needed = 0
        self.last_device: Device | None = None
        self._locks: dict[int, threading.Lock] = {}  # by process: a fork may leave one taken

    @property
    def _lock(self) -> "threading.Lock":
        return self._locks.setdefault(os.getpid(), threading.Lock())

    @property
    def room(self) -> float:
        """How many more entries the list's `limit` allows."""
        return math.inf if self._limit is None else self._limit - self.length

    def request(self, items: int) -> RoomRequest:
        """Guess how much room a launch of `items` work-items needs.

        The guess is the user's `capacity`, or else one entry for each work-item. It is raised to a
        little more than recent launches have needed.
        """
        least, most = _FIRST_GUESSES
        first = min(max(items, least), most) if self._capacity is None else self._capacity
        capacity = min(max(first, self._needed + self._needed // 8), self.room)
        return RoomRequest(int(capacity), self.room)

    def check_room(self, count: int, name: str) -> None:
        """Raise `MemoryError` if `count` more entries would exceed the limit of the list `name`."""
        if count > self.room:
            raise MemoryError(
                f"`{name}` would need {self.length + count} elements, and its limit is "
                f"{self._limit}. It keeps the {self.length} that it had. Raise the limit, or "
                "launch on less at a time."
            )

    def extend(self, segment: AnyArray, device: Device | None) -> None:
        """Add the entries of a launch that ran on `device`, which is None under `ht.spread`."""
        with self._lock:
            count = segment.shape[0]
            self._needed, self.last_device = max(count, self._needed // 2), device
            segments = [*self._segments, segment] if count else self._segments
            while len(segments) > 1 and _should_merge(*segments[-2:]):
                segments = [*segments[:-2], self._joined(segments[-2:], _device_of(segments[-1]))]
            self._segments, self.length = segments, self.length + count

    def clear(self) -> None:
        with self._lock:
            self._segments, self.length = [], 0

    def copy_to(self, device: Device | None) -> Any:
        """Return all the entries in one new array, which is on the host if `device` is None."""
        return self._joined(self._segments, device)

    def _joined(self, segments: Sequence[AnyArray], device: Device | None) -> Any:
        """Join the segments in a new array, which is on the host if `device` is None."""
        shape, start = (sum(each.shape[0] for each in segments),), 0
        if not device and len(segments) == 1 and isinstance(segments[0], Region):
            return copying.to_host(segments[0])
        whole = (
            transfers.allocate(device, shape, self.dtype)
            if device
            else new_host_array(shape, self.dtype)
        )
        for segment in segments:
            place = part(whole, slice(start, start := start + segment.shape[0]))
            if device:
                transfers.assign_array(place, segment)
            else:
                place[...] = copying.to_host(segment) if isinstance(segment, Region) else segment
        return whole


def _device_of(segment: AnyArray) -> Device | None:
    return segment.device if isinstance(segment, Region) else None


def _should_merge(first: AnyArray, second: AnyArray) -> bool:
    """Return whether two neighbouring segments are small, similar in size, and on one device.

    Merging only those leaves few segments after many launches, and copies each entry only a few
    times.
    """
    is_alike = _device_of(first) is _device_of(second) and first.nbytes <= 2 * second.nbytes
    return is_alike and first.nbytes + second.nbytes <= _LARGEST_MERGED
