"""How fast each worker has got through a kernel's work-items, and who should take a tile."""

import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from hetero.runtime.jit.specialisations import Specialisation
from hetero.runtime.launch.launch import Launch
from hetero.runtime.memory import pinning
from hetero.spreading.workers.interface import Worker

_MEMORY = 0.95  # how much of the past is left after each tile
_MOST_IDLE_LAUNCHES = 16  # then a worker is tried again
_MOST_PACES = 256
_SLACK = 1e-3  # seconds by which a worker may hold up the end
_SHORTEST_TRIAL = 0.02  # seconds
_LEAST_SHARE = 0.25  # of the work, that the CPU has done beside the GPUs


@dataclass
class Pace:
    items: float = 0
    seconds: float = 0  # in which it had some tile in flight
    tiles: int = 0
    idle_launches: int = 0

    @property
    def rate(self) -> float:
        return self.items / max(self.seconds, 1e-9)

    def add(self, items: int, seconds: float) -> None:
        # A first tile pays for page faults, and perhaps for the driver's compiler.
        kept = _MEMORY if self.tiles > 1 else 0
        self.items = kept * self.items + items
        self.seconds = kept * self.seconds + seconds
        self.tiles, self.idle_launches = self.tiles + 1, 0


_paces: "weakref.WeakKeyDictionary[Specialisation, dict[object, Pace]]" = (
    weakref.WeakKeyDictionary()
)


def paces_of(launch: Launch, workers: Sequence[Worker]) -> dict[Worker, Pace]:
    """As earlier launches like this one have left them, in just this company."""
    paces = _paces.setdefault(launch.specialisation, {})
    if len(paces) > _MOST_PACES:
        paces.clear()
    arrays: Any = launch.arguments.arrays
    pinned, names = (
        tuple(map(pinning.backend_of, arrays.values())),
        tuple(each.name for each in workers),
    )
    key = (launch.operations, launch.count.bit_length(), pinned, names)
    found = {each: paces.setdefault((each.name, key), Pace()) for each in workers}
    for pace in found.values():
        pace.idle_launches += 1
        if pace.idle_launches > _MOST_IDLE_LAUNCHES:
            pace.tiles = 0
    return found


def total_rate(paces: Iterable[Pace]) -> float:
    """0 if none is known."""
    return sum(each.rate for each in paces if each.tiles > 1)


def helpful(launch: Launch, workers: Sequence[Worker]) -> dict[Worker, Pace]:
    """All, unless the GPUs' copies might take more from the CPU than their work gives back."""
    paces = paces_of(launch, workers)
    others = [each for each in workers if not each.is_local_gpu]
    together = total_rate(paces.values())
    of_cpu = total_rate(paces[each] for each in others if each.works_in_place)
    is_long = launch.count > together * _SHORTEST_TRIAL
    if len(others) == len(workers) or not is_long or of_cpu <= together * _LEAST_SHARE:
        return paces
    without = paces_of(launch, others)
    return paces if 0 < total_rate(without.values()) < together else without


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
