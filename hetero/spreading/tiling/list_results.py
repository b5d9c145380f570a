"""Gathers what the tiles of a launch append to its lists."""

import threading
from typing import NamedTuple

import numpy as np

from hetero.lists import ordering
from hetero.lists.reserving import RoomRequest
from hetero.runtime import registry
from hetero.runtime.launch.launch import Launch
from hetero.runtime.memory.storage import HostArray

_COPIES = 2  # of the entries, while they are joined


class Yield(NamedTuple):
    """Of one tile, for one list."""

    total: int
    arrays: list[HostArray]  # the values and, if it is ordered, their work-items; none past `most`


class Harvest:
    def __init__(self, launch: Launch, tile_items: int) -> None:
        self._lists, self._parameters = launch.arguments.lists, launch.arguments.list_parameters
        self._guesses = [each.request(tile_items).capacity for each in self._lists]
        self._totals = [0] * len(self._lists)
        self._yields: list[list[list[HostArray]]] = [[] for _ in self._lists]
        self._nbytes, self._memory = 0, registry.device("cpu").memory
        self._lock = threading.Lock()

    def requests(self) -> tuple[RoomRequest, ...]:
        rooms = (found.room - total for found, total in zip(self._lists, self._totals, strict=True))
        return tuple(map(RoomRequest, self._guesses, rooms))

    def add(self, yields: tuple[Yield, ...]) -> None:
        with self._lock:
            for number, (total, arrays) in enumerate(yields):
                self._totals[number] += total
                self._guesses[number] = max(
                    self._guesses[number], int(min(total + total // 4, self._lists[number].room))
                )
                self._yields[number] += [arrays] * bool(arrays)
                self._nbytes += sum(each.nbytes for each in arrays)
                if _COPIES * self._nbytes > self._memory:
                    raise MemoryError(
                        f"`{self._parameters[number].name}` needs room for {self._totals[number]} "
                        "elements or more, which the host does not have. Launch on less at a "
                        "time, and take the results in between."
                    )

    def deliver(self) -> None:
        """To all the lists, or to none."""
        for found, parameter, total in zip(
            self._lists, self._parameters, self._totals, strict=True
        ):
            found.check_room(total, parameter.name)
        for found, yields in zip(self._lists, self._yields, strict=True):
            values, *items = zip(*yields, strict=True)
            if items:
                found.extend(ordering.sorted_on_host(values, items[0]), None)
            else:
                found.extend(np.concatenate(values, dtype=found.dtype), None)
