"""`ht.spread`, which cuts each launch inside its `with` into tiles for several devices."""

import operator
import time
from typing import Any

from hetero.backends.interface import Shape
from hetero.language.errors import DeviceError
from hetero.runtime.arguments.flattening import Arguments
from hetero.runtime.device.devices import scope
from hetero.runtime.dtypes import shape_of
from hetero.runtime.jit.specialisations import Definition
from hetero.runtime.kernel import ShapeLike
from hetero.runtime.launch.interceptors import Interceptor, refuse_in_capture
from hetero.runtime.launch.launch import Launch
from hetero.runtime.memory.storage import Region
from hetero.runtime.placement import dispatcher
from hetero.runtime.support import display
from hetero.spreading import report
from hetero.spreading.progress import Progress, check_progress
from hetero.spreading.report import Span
from hetero.spreading.scheduling.job import Job
from hetero.spreading.scheduling.throughput import helpful_workers, total_rate
from hetero.spreading.scheduling.tile_scheduler import TileScheduler
from hetero.spreading.scheduling.worker_sets import WorkerSet
from hetero.spreading.workers.interface import TileResult, Worker


class Run:
    """What `with ht.spread() as run` gives: a report of all the launches inside the `with`."""

    tiles: dict[str, int]
    """How many tiles each device has done, by its name."""
    timeline: list[Span]
    """The upload, compute and download of each tile."""

    def __init__(
        self, devices: Any, tile: Shape | None, memory: int | None, progress: bool | None
    ) -> None:
        self._spreader = Spreader(WorkerSet(devices), tile, memory, progress)
        self.tiles, self.timeline = self._spreader.tiles, self._spreader.timeline

    def __enter__(self) -> "Run":
        refuse_in_capture("ht.spread", "A graph runs on one device, on arrays that are there.")
        if not self.timeline:
            self._spreader.start = time.perf_counter()
        scope.enter_interceptor(self._spreader)
        return self

    def __exit__(self, *exception: object) -> None:
        scope.leave()

    def plot(self, axes: Any = None) -> Any:
        """Draw the timeline, on new matplotlib axes unless some are given, and return them."""
        return report.plot(self.tiles, self.timeline, axes)

    def __repr__(self) -> str:
        title, rows = report.summary(self.tiles, self.timeline)
        return "\n".join([title, *(f"  {name}: {text}" for name, text in rows.items())])

    def _repr_html_(self) -> str:
        return display.table(*report.summary(self.tiles, self.timeline))


class Spreader(Interceptor):
    """Takes over the launches inside a `ht.spread`, runs each in tiles, and records the tiles."""

    def __init__(
        self,
        worker_set: WorkerSet,
        tile: Shape | None = None,
        memory: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.tiles: dict[str, int] = {}
        self.timeline: list[Span] = []
        self.worker_set, self.tile, self.memory, self._progress = worker_set, tile, memory, progress
        self.start = time.perf_counter()
        # How many tiles have been numbered. It is in a list so that `copy.copy` shares it.
        self._numbered = [0]

    def launch(self, definition: Definition, shape: Shape, arguments: Arguments) -> None:
        if self.tile is not None and len(self.tile) != len(shape):
            raise ValueError(
                f"tile is {self.tile}, but `{definition.function.__name__}` is launched with shape "
                f"{shape}. A tile needs a side for each axis."
            )
        launch = Launch(definition, shape, arguments)
        for leaf, array in launch.arguments.arrays.items():
            if isinstance(array, Region):
                raise DeviceError(
                    f"`{launch.arguments.names[leaf]}` is on {array.device}, but launches inside "
                    "ht.spread take NumPy arrays. Pass its .numpy(), or launch outside."
                )
        if launch.count:
            self._spread(launch, self.worker_set.workers())

    def _spread(self, launch: Launch, workers: list[Worker]) -> None:
        """Choose the workers and the tiles for one launch, run it, and fill its lists."""
        self.tiles |= {each.name: self.tiles.get(each.name, 0) for each in workers}
        throughputs = helpful_workers(launch, workers)
        rate = total_rate(throughputs.values())
        seconds = launch.count / rate if rate else dispatcher.guess_on_cpu(launch)
        job = Job(launch, list(throughputs), self.tile, self.memory, seconds)
        first = self._numbered[0]
        self._numbered[0] += job.tiling.total

        def record(worker: Worker, number: int, result: TileResult) -> None:
            self.tiles[worker.name] = self.tiles.get(worker.name, 0) + 1
            self.timeline += [
                Span(
                    worker.name, first + number, phase, start - self.start, end - self.start, nbytes
                )
                for phase, start, end, nbytes in result.phases
            ]

        progress = Progress(self._progress, launch.name, job.tiling.total, "tile")
        try:
            TileScheduler(job, self.worker_set, throughputs, progress, record).run()
        finally:
            progress.close()
        job.list_results.deliver()


def spread(
    devices: Any = None,
    *,
    tile: ShapeLike | None = None,
    memory: int | None = None,
    progress: bool | None = None,
) -> Run:
    """`with ht.spread() as run:` cuts each launch on NumPy arrays into tiles, for several devices.

    `devices` is a list of devices or a `dask.distributed.Client`. By default, each physical device
    is used once. `tile` is the number of work-items on each axis of a tile. By default it is chosen
    from the devices' memory and speed. `memory` caps the bytes used on each device. `progress`
    shows a bar. By default there is one on long runs in a terminal or a notebook.
    """
    check_progress(progress)
    return Run(devices, checked_tile(tile), _checked_memory(memory), progress)


def checked_tile(tile: ShapeLike | None) -> Shape | None:
    sides = None if tile is None else shape_of(tile, "tile")
    if sides and 0 in sides:
        raise ValueError(f"tile is {tile!r}, but every side must be at least 1.")
    return sides


def _checked_memory(memory: Any) -> int | None:
    if memory is None:
        return None
    try:  # 2e9 is a natural way to write it
        nbytes = int(memory) if isinstance(memory, float) else operator.index(memory)
    except (TypeError, ValueError, OverflowError):
        raise TypeError(f"memory must be a number of bytes, not {memory!r}.") from None
    if nbytes < 1:
        raise ValueError(f"memory must be at least 1 byte, not {memory!r}.")
    return nbytes
