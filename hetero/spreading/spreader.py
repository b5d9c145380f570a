"""Takes over the launches inside a `ht.spread`, runs them in tiles, and records the tiles."""

import threading
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from hetero.backends.interface import Shape
from hetero.language.errors import DeviceError, Error, KernelWarning
from hetero.runtime.arguments import stand_ins
from hetero.runtime.arguments.flattening import Arguments
from hetero.runtime.device.devices import scope
from hetero.runtime.jit.specialisations import Definition
from hetero.runtime.launch.interceptors import Interceptor
from hetero.runtime.launch.launch import Launch
from hetero.runtime.launch.stubs import Stub
from hetero.runtime.memory.storage import HostArray, Region
from hetero.runtime.placement import dispatcher
from hetero.spreading import reducing
from hetero.spreading.arrays import stored
from hetero.spreading.arrays.resident import Resident, ResidentSource, shares_of
from hetero.spreading.arrays.sources import source_of
from hetero.spreading.arrays.temporary import Deferrals, Temporary
from hetero.spreading.progress import Progress
from hetero.spreading.report import Span
from hetero.spreading.scheduling.backlog import LocalBacklog, RemoteBacklog
from hetero.spreading.scheduling.job import Ending, Job
from hetero.spreading.scheduling.resident_job import ResidentJob, residents_in
from hetero.spreading.scheduling.step_stubs import make_step_stub
from hetero.spreading.scheduling.throughput import helpful_workers, throughputs_of, total_rate
from hetero.spreading.scheduling.tile_scheduler import TileScheduler
from hetero.spreading.scheduling.worker_sets import WorkerSet, depth_of_user
from hetero.spreading.tiling.pipeline import LaunchPipeline
from hetero.spreading.workers.interface import TilePhase, Worker
from hetero.spreading.workers.threads import dismiss_helpers

_MOST_JOBS = 32  # on resident arrays, which are kept for the next time step
_MOST_KEPT = 2**28  # bytes of a temporary that is kept whole, if there is no cap


class Tally:
    """The tiles of all launches so far."""

    def __init__(self) -> None:
        self.tiles: dict[str, int] = {}
        self.timeline: list[Span] = []
        self.start, self.numbered, self.done = time.perf_counter(), 0, 0
        self._lock = threading.Lock()

    def reporter(self, job: Job) -> Callable[[Worker, int, list[TilePhase]], None]:
        first, start = self.numbered, self.start
        self.numbered += job.tiling.total

        def report(worker: Worker, number: int, phases: list[TilePhase]) -> None:
            name, tile = worker.name, first + number
            with self._lock:
                self.tiles[name], self.done = self.tiles.get(name, 0) + 1, self.done + 1
                self.timeline += [
                    Span(name, tile, e, a - start, b - start, n) for e, a, b, n in phases
                ]

        return report

    def add_workers(self, workers: Sequence[Worker]) -> None:
        for worker in workers:
            self.tiles.setdefault(worker.name, 0)


class Spreader(Interceptor):
    def __init__(
        self,
        worker_set: WorkerSet,
        tile: Shape | None = None,
        memory: int | None = None,
        progress: bool | None = None,
        tally: Tally | None = None,
    ) -> None:
        self.worker_set, self.tile, self.memory, self.progress = worker_set, tile, memory, progress
        self.tally = tally or Tally()
        self.deferrals = Deferrals(self._run, memory // 4 if memory else _MOST_KEPT)
        self._stores = stored.Stores()
        self._homes: tuple[list[Worker], list[float]] | None = None
        self._jobs: dict[object, ResidentJob] = {}
        self._stubs: dict[tuple[Definition, Shape], list[Stub]] = {}
        self.backlog = RemoteBacklog() if worker_set.is_remote else LocalBacklog()
        self._bar: Progress | None = None

    def close(self) -> None:
        """Let go of all that the block's launches needed."""
        try:
            self._forget_jobs()
        finally:
            self.deferrals.close()
            self._show_progress()
            if self._bar:
                self._bar.close()
            self._stores, self._homes, self._bar = stored.Stores(), None, None
            dismiss_helpers()

    # --- arrays

    def stand_in(self, value: Any, subject: str) -> HostArray:
        """The stand-in of a stored, temporary or resident array."""
        if isinstance(value, Temporary) and not self.deferrals.owns(value):
            raise Error(f"{subject} is a temporary, which is valid only in the block that made it.")
        if isinstance(value, stand_ins.SpreadArray):
            return stand_ins.stand_in_of(value)
        return self._stores.stand_in(value, subject)

    def resident(self, host: HostArray) -> Resident:
        self._forget_jobs()  # they keep arrays that the program may have dropped
        if not self._homes or any(each.has_left() for each in self._homes[0]):
            workers = self.worker_set.workers()
            self._homes = workers, shares_of(workers, host.nbytes)
        return Resident(host, *self._homes)

    # --- launches

    def repeat(self, definition: Definition, shape: Shape, values: tuple[object, ...]) -> bool:
        # A stub does not look whether a deferred launch needs what it writes.
        for stub in (
            () if self.deferrals.has_temporaries else self._stubs.get((definition, shape), ())
        ):
            if stub(values):
                return True
        return False

    def launch(self, definition: Definition, shape: Shape, arguments: Arguments) -> None:
        launch = Launch(definition, shape, arguments)
        for leaf, array in launch.arguments.arrays.items():
            if isinstance(array, Region):
                raise DeviceError(
                    f"`{launch.arguments.names[leaf]}` is on {array.device}, but launches inside "
                    "ht.spread take NumPy arrays. Pass its .numpy(), or launch outside."
                )
        if launch.count:
            launch.note_tensor_writes()
            self.deferrals.add(launch)
            launch.warn_of_races()

    def spreads(self, x: object, out: object) -> bool:
        return reducing.is_spread(x, out)

    def reduce(self, *arguments: Any) -> Any:
        return reducing.reduce(self, *arguments)

    def scan(self, *arguments: Any) -> Any:
        return reducing.scan(self, *arguments)

    def _run(self, launches: list[Launch], *, is_tiled: bool = True) -> None:
        pipeline, tile = LaunchPipeline(launches), self.tile if is_tiled else None
        if tile is not None and len(tile) != len(pipeline.launch.shape):
            raise ValueError(
                f"tile is {tile}, but `{pipeline.launch.name}` is launched with shape "
                f"{pipeline.launch.shape}. A tile needs a side for each axis."
            )
        is_repeatable = not (pipeline.snapshots or pipeline.launch.arguments.lists)
        job: Job | None = self._jobs.get(pipeline.key) if is_repeatable and self._jobs else None
        if isinstance(job, ResidentJob) and job.steps and len(launches) == 1:
            self._add_stub(pipeline.launch, job)
        if not job:
            job = self.job_for(pipeline, tile)
            if isinstance(job, ResidentJob) and is_repeatable:
                if len(self._jobs) >= _MOST_JOBS:
                    self._forget_jobs()
                self._jobs[pipeline.key] = job
        self.carry_out(job, [_scalars_of(each) for each in launches])

    def _add_stub(self, launch: Launch, job: ResidentJob) -> None:
        stubs = self._stubs.setdefault((launch.definition, launch.shape), [])
        is_resident = all(
            isinstance(source_of(e), ResidentSource) for e in launch.arguments.arrays.values()
        )
        if is_resident and len(stubs) < _MOST_JOBS and not self.deferrals.has_temporaries:
            stubs.append(make_step_stub(launch, partial(self.carry_out, job)))

    def job_for(
        self, pipeline: LaunchPipeline, tile: Shape | None, ending: Ending | None = None
    ) -> Job:
        """Choose the workers and the tiles."""
        if residents := residents_in(pipeline):
            homes = self._homes[0] if self._homes else self.worker_set.workers()
            for slot, source in residents.items():
                if others := {e.name for e in source.workers} - {e.name for e in homes}:
                    source.check_workers()
                    raise DeviceError(
                        f"{pipeline.names[slot]} is resident on {', '.join(sorted(others))}, which "
                        "this ht.spread does not use. Make a run.array of its .numpy()."
                    )
            self.tally.add_workers(homes)
            return ResidentJob(pipeline, tile, self.memory, ending)
        launch, workers = pipeline.launch, self.worker_set.workers()
        self.tally.add_workers(workers)
        # A reduction's tiles decide the order of its sums, so they must not depend on timings.
        throughputs = (throughputs_of if ending else helpful_workers)(launch, workers)
        rate = 0 if ending else total_rate(throughputs.values())
        seconds = launch.count / rate if rate else dispatcher.guess_on_cpu(launch)
        job = Job(pipeline, list(throughputs), tile, self.memory, seconds, ending, throughputs)
        return self._for_debugging(job) if scope.debugger else job

    def _for_debugging(self, job: Job) -> Job:
        """Races are found within a tile, so tiles that may write one element become one tile."""
        if self.worker_set.is_remote:
            problem = "ht.debug does not reach Dask workers. Start them with HETERO_DEBUG=1."
        elif job.has_overlapping_writes and scope.debugger.checks.races:
            try:
                whole = job.launch.box.extent
                return Job(job.pipeline, job.workers, whole, self.memory, 0, None, job.throughputs)
            except MemoryError:
                problem = (
                    f"`{job.launch.name}` does not fit in one tile, so ht.debug cannot find a race "
                    "between two of its tiles."
                )
        else:
            return job
        warnings.warn(problem, KernelWarning, stacklevel=depth_of_user())
        return job

    def carry_out(self, job: Job, scalars: Sequence[dict[str, Any]] = ()) -> None:
        report = self.tally.reporter(job)
        if isinstance(job, ResidentJob):
            if not self._bar:  # time steps are brief and many, so they share one
                self._bar = Progress(self.progress, "resident arrays", None, "tile")
            if job.steps:
                self.backlog.add(job, scalars, report)
            else:
                job.run(scalars or [{}] * len(job.work.stages), report, self._show_progress)
            self._show_progress()
            return
        progress = Progress(self.progress, job.launch.name, job.tiling.total, "tile")
        try:
            with job.running():
                TileScheduler(job, self.worker_set, progress, report).run()
        finally:
            progress.close()

    def _show_progress(self) -> None:
        if self._bar:
            self._bar.show(self.tally.done)

    def _forget_jobs(self) -> None:
        try:
            self.backlog.settle()
        finally:
            self._stubs = {}
            while self._jobs:
                self._jobs.popitem()[1].close()


def _scalars_of(launch: Launch) -> dict[str, Any]:
    return {
        key: each for key, each in launch.sizes.items() if key.startswith(("scalar", "imaginary"))
    }
