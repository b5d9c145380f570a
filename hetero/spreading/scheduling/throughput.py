"""Measures how fast each worker runs a kernel, and decides from that who should take a tile."""

import time
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from hetero.runtime.jit.specialisations import Specialisation
from hetero.runtime.launch.launch import Launch
from hetero.runtime.memory import pinning
from hetero.spreading.scheduling.scheduler import WorkerState
from hetero.spreading.workers.interface import TilePhase, Worker

_DECAY = 0.95  # the weight that earlier measurements keep after each tile
_MOST_IDLE_LAUNCHES = 16  # a worker that was left out of this many is tried again
_MOST_THROUGHPUTS = 256
_SLACK = 1e-3  # seconds by which an idle worker may delay the end of the launch
_SHORTEST_TRIAL = 0.02  # seconds that a launch must take to be tried without the GPUs
_LEAST_SHARE = 0.25  # of the work that the CPU must have done, for the same


@dataclass
class Throughput:
    """A moving average of one worker's speed on one kind of launch."""

    items: float = 0
    seconds: float = 0  # during which the worker had a tile in flight
    tiles: int = 0
    idle_launches: int = 0

    @property
    def rate(self) -> float:
        """The speed in work-items a second."""
        return self.items / max(self.seconds, 1e-9)

    def add(self, items: int, seconds: float) -> None:
        """Record a tile of `items` work-items that took `seconds`."""
        # The second tile replaces the first, which paid for page faults and perhaps for compiling.
        kept = _DECAY if self.tiles > 1 else 0
        self.items = kept * self.items + items
        self.seconds = kept * self.seconds + seconds
        self.tiles, self.idle_launches = self.tiles + 1, 0


_throughputs: "weakref.WeakKeyDictionary[Specialisation, dict[object, Throughput]]" = (
    weakref.WeakKeyDictionary()
)


def throughputs_of(launch: Launch, workers: Sequence[Worker]) -> dict[Worker, Throughput]:
    """Return each worker's throughput in earlier launches like this one.

    Workers slow each other down, so each set of workers has its own measurements. A worker that has
    had no tile for many launches loses its measurement, and so gets another chance.
    """
    throughputs = _throughputs.setdefault(launch.specialisation, {})
    if len(throughputs) > _MOST_THROUGHPUTS:
        throughputs.clear()
    arrays: Any = launch.arguments.arrays
    pinned, names = (
        tuple(map(pinning.backend_of, arrays.values())),
        tuple(each.name for each in workers),
    )
    key = (launch.operations, launch.count.bit_length(), pinned, names)
    found = {each: throughputs.setdefault((each.name, key), Throughput()) for each in workers}
    for throughput in found.values():
        throughput.idle_launches += 1
        if throughput.idle_launches > _MOST_IDLE_LAUNCHES:
            throughput.tiles = 0
    return found


def total_rate(throughputs: Iterable[Throughput]) -> float:
    """Return the sum of the rates that have been measured, or 0 if none has."""
    return sum(each.rate for each in throughputs if each.tiles > 1)


def helpful_workers(launch: Launch, workers: Sequence[Worker]) -> dict[Worker, Throughput]:
    """Return the workers to use for a launch, each with its throughput.

    These are usually all of them. But feeding a GPU takes the CPU's time and memory bandwidth,
    which can cost more than the GPU contributes. So if the CPU did a good share of a long launch,
    the next one is tried without the local GPUs, and the faster way is kept.
    """
    throughputs = throughputs_of(launch, workers)
    others = [each for each in workers if not each.is_local_gpu]
    together = total_rate(throughputs.values())
    of_cpu = total_rate(throughputs[each] for each in others if each.works_in_place)
    is_long = launch.count > together * _SHORTEST_TRIAL
    if len(others) == len(workers) or not is_long or of_cpu <= together * _LEAST_SHARE:
        return throughputs
    without = throughputs_of(launch, others)
    return throughputs if 0 < total_rate(without.values()) < together else without


@dataclass(eq=False)
class TimedWorker(WorkerState):
    """A worker during one launch, with its speed. Its `in_flight` counts work-items."""

    throughput: Throughput = field(default_factory=Throughput)
    last_end: float = 0  # when it last finished a tile of this launch, or 0 if it has not yet

    @property
    def is_known(self) -> bool:
        """Whether its speed has been measured well enough to plan with."""
        return self.throughput.tiles > 1 or (self.throughput.tiles == 1 and self.last_end > 0)

    def record_tile(self, items: int, start: float, phases: list[TilePhase]) -> None:
        """Update the throughput with a tile that began at `start` and has just ended."""
        now = time.perf_counter()
        busy = now - max(start, self.last_end)  # tiles overlap, and no time may count twice
        if not self.last_end:  # the first tile may include compiling, which its phases leave out
            busy = min(busy, sum(each.end - each.start for each in phases))
        self.throughput.add(items, busy)
        self.last_end = now

    def end_with(self, items: int) -> float:
        """Return the seconds in which it would finish, if it took `items` more work-items."""
        return (self.in_flight + items) / self.throughput.rate

    def should_take(self, items: int, left: int, states: Sequence["TimedWorker"]) -> bool:
        """Return whether it should take a tile of `items` work-items, out of `left` untaken ones.

        It should, unless the others would finish all the remaining work before it finished that
        tile. The worker that would finish the tile soonest always says yes, so the launch never
        stalls. A worker whose speed is not known yet takes one tile at a time.
        """
        if not self.is_known:
            return not self.in_flight
        known = [each for each in states if each.is_known and not each.failure]
        others = [each for each in known if each is not self]
        if not others:
            return True
        rate = sum(each.throughput.rate for each in others)
        together = (left + sum(each.in_flight for each in others)) / rate
        soonest = min(each.end_with(items) for each in others)
        return self.end_with(items) <= max(together, soonest) + _SLACK * (not self.in_flight)
