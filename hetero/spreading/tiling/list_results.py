"""Gathers what the tiles of a launch append to its lists."""

import threading
from typing import NamedTuple

import numpy as np

from hetero.lists import ordering
from hetero.lists.reserving import RoomRequest
from hetero.runtime import registry
from hetero.runtime.launch.launch import Launch
from hetero.runtime.memory.storage import HostArray

_COPIES = 2  # the entries exist this many times while they are being joined


class TileEntries(NamedTuple):
    """What one tile appended to one list.

    `arrays` holds the values and, for an ordered list, the work-item of each. It is empty if the
    tile went over the list's limit, and then only `total` is known.
    """

    total: int
    arrays: list[HostArray]


class ListResults:
    """Holds the entries of finished tiles on the host, until the whole launch has succeeded."""

    def __init__(self, launch: Launch, tile_items: int) -> None:
        self._lists, self._parameters = launch.arguments.lists, launch.arguments.list_parameters
        self._guesses = [each.request(tile_items).capacity for each in self._lists]
        self._totals = [0] * len(self._lists)
        self._entries: list[list[list[HostArray]]] = [[] for _ in self._lists]
        self._nbytes, self._memory = 0, registry.device("cpu").memory
        self._lock = threading.Lock()

    def requests(self) -> tuple[RoomRequest, ...]:
        """Return how much room the next tile should have in each list."""
        rooms = (found.room - total for found, total in zip(self._lists, self._totals, strict=True))
        return tuple(map(RoomRequest, self._guesses, rooms))

    def add(self, entries: tuple[TileEntries, ...]) -> None:
        """Keep a finished tile's entries, and give later tiles a quarter more room than it used."""
        with self._lock:
            for number, (total, arrays) in enumerate(entries):
                self._totals[number] += total
                self._guesses[number] = max(
                    self._guesses[number], int(min(total + total // 4, self._lists[number].room))
                )
                self._entries[number] += [arrays] * bool(arrays)
                self._nbytes += sum(each.nbytes for each in arrays)
                if _COPIES * self._nbytes > self._memory:
                    raise MemoryError(
                        f"`{self._parameters[number].name}` needs room for {self._totals[number]} "
                        "elements or more, which the host does not have. Launch on less at a "
                        "time, and take the results in between."
                    )

    def deliver(self) -> None:
        """Append the entries to the user's lists. If one is over its limit, change none."""
        for found, parameter, total in zip(
            self._lists, self._parameters, self._totals, strict=True
        ):
            found.check_room(total, parameter.name)
        for found, entries in zip(self._lists, self._entries, strict=True):
            values, *items = zip(*entries, strict=True)
            if items:
                found.extend(ordering.sorted_on_host(values, items[0]), None)
            else:
                found.extend(np.concatenate(values, dtype=found.dtype), None)
