"""How fast each worker has got through a kernel's work-items, and who should take a tile."""

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hetero.backends.cores import usable_cores
from hetero.runtime import pinning
from hetero.runtime.launch import Launch
from hetero.runtime.specialisations import Specialisation
from hetero.spreading.workers import Worker

_MEMORY = 0.95  # how much of the past is left after each tile
_MOST_IDLE_LAUNCHES = 16  # then a worker is tried again
_MOST_PACES = 256
_SLACK = 1e-3  # seconds by which a worker may hold up the end
_LEAST_RELIEF = 1.5  # the CPU's time that a GPU has to save, over what feeding it takes


@dataclass
class Pace:
    items: float = 0
    seconds: float = 0  # in which it had some tile in flight
    host_seconds: float = 0
    tiles: int = 0
    idle_launches: int = 0

    @property
    def rate(self) -> float:
        return self.items / max(self.seconds, 1e-9)

    def add(self, items: int, seconds: float, host_seconds: float) -> None:
        # A first tile pays for page faults, and perhaps for the driver's compiler.
        kept = _MEMORY if self.tiles > 1 else 0
        self.items = kept * self.items + items
        self.seconds = kept * self.seconds + seconds
        self.host_seconds = kept * self.host_seconds + host_seconds
        self.tiles, self.idle_launches = self.tiles + 1, 0


_paces: "weakref.WeakKeyDictionary[Specialisation, dict[object, Pace]]" = (
    weakref.WeakKeyDictionary()
)


def pace_of(launch: Launch, worker: Worker) -> Pace:
    """As earlier launches like this one have left it."""
    paces = _paces.setdefault(launch.specialisation, {})
    if len(paces) > _MOST_PACES:
        paces.clear()
    arrays: Any = launch.arguments.arrays
    pinned = tuple(map(pinning.backend_of, arrays.values()))
    return paces.setdefault(
        (worker.name, launch.operations, launch.count.bit_length(), pinned), Pace()
    )


def helpful(launch: Launch, workers: Sequence[Worker]) -> dict[Worker, Pace]:
    """All but the GPUs that have taken the CPU about as long to feed as to do their work."""
    paces = {each: pace_of(launch, each) for each in workers}
    for pace in paces.values():
        pace.idle_launches += 1
        if pace.idle_launches > _MOST_IDLE_LAUNCHES:
            pace.tiles = 0
    rates = [pace.rate for each, pace in paces.items() if each.works_in_place and pace.tiles > 1]
    most = usable_cores() / rates[0] / _LEAST_RELIEF if rates else math.inf
    return {
        each: pace
        for each, pace in paces.items()
        if pace.tiles < 2 or pace.host_seconds <= most * pace.items
    }


@dataclass(eq=False)
class Runner:
    """A worker in the course of one launch."""

    worker: Worker
    pace: Pace
    in_flight: int = 0  # work-items
    lanes: int = 0
    idle_lanes: int = 0
    last_end: float = 0
    failure: Exception | None = None

    @property
    def is_known(self) -> bool:
        return self.pace.tiles > 1 or (self.pace.tiles == 1 and self.last_end > 0)

    def end_with(self, items: int) -> float:
        return (self.in_flight + items) / self.pace.rate

    def should_take(self, items: int, left: int, runners: Sequence["Runner"]) -> bool:
        """`left` counts the work-items that nobody has taken. Someone always should."""
        if not self.is_known:
            return not self.in_flight
        known = [each for each in runners if each.is_known and not each.failure]
        others = [each for each in known if each is not self]
        if not others:
            return True
        rate = sum(each.pace.rate for each in others)
        together = (left + sum(each.in_flight for each in others)) / rate
        soonest = min(each.end_with(items) for each in others)
        return self.end_with(items) <= max(together, soonest) + _SLACK * (not self.in_flight)
