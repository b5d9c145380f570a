"""`ht.spread`."""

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
from hetero.spreading.scheduling.scheduler import Scheduler
from hetero.spreading.scheduling.throughput import helpful, total_rate
from hetero.spreading.scheduling.worker_sets import Crew
from hetero.spreading.workers.interface import Result, Worker


class Run:
    """What `ht.spread` gives: the report of all the launches inside its `with`."""

    tiles: dict[str, int]
    """How many tiles each device has done, by its name."""
    timeline: list[Span]
    """The upload, compute and download of each tile."""

    def __init__(
        self, devices: Any, tile: Shape | None, memory: int | None, progress: bool | None
    ) -> None:
        self.tiles, self.timeline = {}, []
        self._spreader = Spreader(self, Crew(devices), tile, memory, progress)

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
    def __init__(
        self, run: Run, crew: Crew, tile: Shape | None, memory: int | None, progress: bool | None
    ) -> None:
        self._tiles, self._timeline = run.tiles, run.timeline
        self.crew, self.tile, self.memory, self._progress = crew, tile, memory, progress
        self.start, self._numbered = time.perf_counter(), [0]  # a list, which copies share

    def launch(self, definition: Definition, shape: Shape, arguments: Arguments) -> None:
        for leaf, array in arguments.arrays.items():
            if isinstance(array, Region):
                raise DeviceError(
                    f"`{arguments.names[leaf]}` is on {array.device}, but launches inside "
                    "ht.spread take NumPy arrays. Pass its .numpy(), or launch outside."
                )
        if self.tile is not None and len(self.tile) != len(shape):
            raise ValueError(
                f"tile is {self.tile}, but `{definition.function.__name__}` is launched with shape "
                f"{shape}. A tile needs a side for each axis."
            )
        launch = Launch(definition, shape, arguments)
        if launch.count:
            self._spread(launch, self.crew.workers())

    def _spread(self, launch: Launch, workers: list[Worker]) -> None:
        self._tiles |= {each.name: self._tiles.get(each.name, 0) for each in workers}
        paces = helpful(launch, workers)
        rate = total_rate(paces.values())
        seconds = launch.count / rate if rate else dispatcher.guess_on_cpu(launch)
        job = Job(launch, list(paces), self.tile, self.memory, seconds)
        first = self._numbered[0]
        self._numbered[0] += job.tiling.total

        def note(worker: Worker, number: int, result: Result) -> None:
            self._tiles[worker.name] = self._tiles.get(worker.name, 0) + 1
            self._timeline += [
                Span(
                    worker.name, first + number, phase, start - self.start, end - self.start, nbytes
                )
                for phase, start, end, nbytes in result.phases
            ]

        progress = Progress(self._progress, launch.name, job.tiling.total, "tile")
        try:
            Scheduler(job, self.crew, note).run(paces, progress)
        finally:
            progress.close()
        job.harvest.deliver()


def spread(
    devices: Any = None,
    *,
    tile: ShapeLike | None = None,
    memory: int | None = None,
    progress: bool | None = None,
) -> Run:
    """`with ht.spread() as run:` cuts each launch on NumPy arrays into tiles, for several devices.

    `devices` is a list or a `dask.distributed.Client`; by default, each physical device once.
    `tile` counts work-items on each axis of the launch; by default it is chosen from memory and
    speed. `memory` caps the bytes used on each device. `progress` shows a bar; by default, on long
    runs in a terminal or a notebook.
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
