"""Runs the tiles of one launch, and gives each worker as many as its speed deserves."""

import math
import threading
import time
from collections.abc import Callable

from hetero.language.errors import CompileError
from hetero.runtime.device.reports import is_kernel_failure
from hetero.spreading.progress import Progress
from hetero.spreading.scheduling.job import Job
from hetero.spreading.scheduling.scheduler import Scheduler
from hetero.spreading.scheduling.throughput import Throughput, TimedWorker
from hetero.spreading.scheduling.worker_sets import WorkerSet
from hetero.spreading.workers.interface import (
    TilePhase,
    TileRunner,
    Worker,
    WorkerUnavailableError,
)
from hetero.spreading.workers.threads import check_interrupt, interrupt_all

Report = Callable[[Worker, int, list[TilePhase]], None]  # is told the number of each done tile


class TileScheduler(Scheduler[TimedWorker]):
    """A piece of work is a tile, and its size is its number of work-items."""

    def __init__(
        self,
        job: Job,
        worker_set: WorkerSet,
        progress: Progress,
        report: Report,
    ) -> None:
        super().__init__(worker_set, untaken=job.launch.count)
        self._job, self._throughputs = job, job.throughputs
        self._progress, self._report = progress, report
        self._finished = 0  # tiles
        self._runners: dict[TimedWorker, TileRunner] = {}
        self._opening: dict[TimedWorker, threading.Lock] = {}

    def run(self) -> None:
        """Return when every tile is done, or raise the error that prevents it."""
        try:
            self._add_workers(list(self._throughputs))
            if not self._wait_until_ready():
                raise self.failures.error(f"`{self._job.launch.name}`")
            self._progress.show(self._finished)
            if self._error:
                self._threads.interrupt()
            self._threads.join()
        except BaseException:
            self._end()
            interrupt_all(self._threads)
            raise
        finally:
            for runner in list(self._runners.values()):
                runner.close()
        if self._error:
            raise self._error
        self.failures.warn("its tiles")

    def _add_workers(self, workers: list[Worker]) -> None:
        with self._changed:
            states = [
                TimedWorker(each, throughput=self._throughputs.get(each, Throughput()))
                for each in workers
            ]
            for state in states:
                if not self._job.budget.room_for_tiles(state.worker):
                    state.failure = self._job.no_room(state.worker.memory)
                    self.failures.add(state.worker.name, state.failure)
            self._states += states
            # Each worker gets a first tile now. Otherwise the quickest to start might take all.
            firsts = [self._take(each) for each in states]
            for state, first in zip(states, firsts, strict=True):
                self._opening[state] = threading.Lock()
                self._start_thread(state, first)
                if first is not None and state.is_known:
                    self._after_taking(state)

    def _size(self, number: int) -> int:
        return math.prod(self._job.box(number).extent)

    def _should_take(self, state: TimedWorker) -> bool:
        items = min(math.prod(self._job.tiling.tile), self._untaken)
        return state.should_take(items, self._untaken, self._states)

    def _after_taking(self, state: TimedWorker) -> None:
        """Add a thread if all the worker's are busy. A small launch thus starts only a few."""
        is_wanted = self._untaken and not state.idle_threads
        if is_wanted and state.threads < self._job.budget.room_for_tiles(state.worker):
            self._start_thread(state)

    def _is_ready(self) -> bool:
        return self._is_over

    def _while_waiting(self) -> None:
        self._progress.show(self._finished)
        for state in self._states:
            if state.is_gone and (runner := self._runners.pop(state, None)):
                runner.close()  # a Dask worker that has paused needs its memory back

    def _run(self, state: TimedWorker, number: int) -> None:
        start = time.perf_counter()
        tile = self._job.prepare(self._job.box(number), state.worker)  # no device is to blame here
        try:
            result = self._runner(state).run(tile.task)
        except Exception as error:
            if isinstance(error, CompileError) or is_kernel_failure(error):
                raise  # any other device would raise it too
            self._give_back(state, number, error)
            return
        check_interrupt()
        phases = self._job.commit(tile, result)  # if this fails halfway, it cannot be repeated
        with self._changed:
            state.record_tile(math.prod(tile.task.box.extent), start, phases)
            self._report(state.worker, number, phases)
            self._finished += 1
            self._is_over |= self._finished == self._job.tiling.total
            self._finish(state, number)

    def _runner(self, state: TimedWorker) -> TileRunner:
        """Return the worker's runner for this launch, which its first tile opens."""
        with self._opening[state]:
            if state not in self._runners:
                others = (each for each in self._states if each is not state)
                is_alone = all(isinstance(each.failure, WorkerUnavailableError) for each in others)
                self._runners[state] = state.worker.open(
                    self._job.work, may_lower_precision=is_alone
                )
            return self._runners[state]
