"""Gathers what the tiles of a launch append to its lists."""

import threading
from typing import NamedTuple

import numpy as np

from hetero.lists import ordering
from hetero.runtime import registry
from hetero.runtime.launch.launch import Launch
from hetero.runtime.memory.storage import HostArray

_COPIES = 2  # of the entries, while they are joined


class Request(NamedTuple):
    capacity: int  # to begin with
    most: float  # beyond which the entries are only counted


class Yield(NamedTuple):
    """Of one tile, for one list."""

    total: int
    arrays: list[HostArray]  # the values and, if it is ordered, their work-items; none past `most`


class Harvest:
    def __init__(self, launch: Launch, tile_items: int) -> None:
        self._lists, self._sinks = launch.arguments.lists, launch.arguments.sinks
        self._guesses = [each._guess(tile_items) for each in self._lists]
        self._totals = [0] * len(self._lists)
        self._yields: list[list[list[HostArray]]] = [[] for _ in self._lists]
        self._nbytes, self._memory = 0, registry.device("cpu").memory
        self._lock = threading.Lock()

    def requests(self) -> tuple[Request, ...]:
        rooms = (
            found._room - total for found, total in zip(self._lists, self._totals, strict=True)
        )
        return tuple(map(Request, self._guesses, rooms))

    def add(self, yields: tuple[Yield, ...]) -> None:
        with self._lock:
            for number, (total, arrays) in enumerate(yields):
                self._totals[number] += total
                self._guesses[number] = max(
                    self._guesses[number], int(min(total + total // 4, self._lists[number]._room))
                )
                self._yields[number] += [arrays] * bool(arrays)
                self._nbytes += sum(each.nbytes for each in arrays)
                if _COPIES * self._nbytes > self._memory:
                    raise MemoryError(
                        f"`{self._sinks[number].name}` needs room for {self._totals[number]} "
                        "elements or more, which the host does not have. Launch on less at a "
                        "time, and take the results in between."
                    )

    def deliver(self) -> None:
        """To all the lists, or to none."""
        for found, sink, total in zip(self._lists, self._sinks, self._totals, strict=True):
            found._check_room(total, sink.name)
        for found, yields in zip(self._lists, self._yields, strict=True):
            values, *items = zip(*yields, strict=True)
            if items:
                found._extend(ordering.sorted_on_host(values, items[0]), None)
            else:
                found._extend(np.concatenate(values, dtype=found._dtype), None)
