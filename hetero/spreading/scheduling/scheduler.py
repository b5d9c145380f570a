"""Hands a job's tiles to whichever worker is free, and has those of a failed one done again."""

import heapq
import math
import threading
import time
from collections.abc import Callable

from hetero.language.errors import CompileError
from hetero.spreading.progress import Progress
from hetero.spreading.scheduling.job import Job
from hetero.spreading.scheduling.throughput import Pace, Runner
from hetero.spreading.scheduling.worker_sets import Crew, Failures
from hetero.spreading.workers.interface import AbsenceError, Result, Stint, Worker
from hetero.spreading.workers.lanes import Lanes, check_interrupt, cut_short

# The kernel's own, which any device would raise again.
_KERNEL_ERRORS = (IndexError, AssertionError, OverflowError, CompileError)
_GLANCE = 0.1  # seconds


class Scheduler:
    def __init__(self, job: Job, crew: Crew, report: Callable[[Worker, int, Result], None]) -> None:
        self._job, self._crew, self._report = job, crew, report
        # Lanes wait for the first, and the caller for the second, which no mere tile wakes.
        self._changed = threading.Condition(lock := threading.RLock())
        self._attention = threading.Condition(lock)
        self._fresh, self._returned = iter(range(job.tiling.total)), list[int]()
        self._untaken, self._finished = job.launch.count, 0  # work-items, and tiles
        self._runners: list[Runner] = []
        self._lanes = Lanes()
        self._stints: dict[Runner, Stint] = {}
        self._opening: dict[Runner, threading.Lock] = {}
        self._failures = Failures()
        self._error: BaseException | None = None
        self._is_over = False

    def run(self, workers: dict[Worker, Pace], progress: Progress) -> None:
        try:
            self._start(workers)
            self._watch(progress)
            if self._error:
                self._lanes.interrupt()
            self._lanes.join()
        except BaseException:
            self._abandon()
            raise
        finally:
            for stint in list(self._stints.values()):
                stint.close()
        if self._error:
            raise self._error
        self._failures.warn("its tiles")

    def _start(self, workers: dict[Worker, Pace]) -> None:
        with self._changed:
            runners = [Runner(*each) for each in workers.items()]
            for runner in runners:
                if not self._job.lanes_of(runner.worker):
                    runner.failure = self._job.no_room(runner.worker.memory)
                    self._failures.add(runner.worker.name, runner.failure)
            self._runners += runners
            # A first tile for each, or the quickest to start might take them all.
            firsts = [self._take(each) for each in runners]
            for runner, first in zip(runners, firsts, strict=True):
                self._opening[runner] = threading.Lock()
                self._add_lane(runner, first)
                if first is not None and runner.is_known:
                    self._widen(runner)

    def _add_lane(self, runner: Runner, number: int | None) -> None:
        runner.lanes += 1
        self._lanes.start(runner.worker.name, self._serve, runner, number)

    def _watch(self, progress: Progress) -> None:
        while True:
            check_interrupt()
            with self._changed:
                self._attention.wait_for(self._needs_attention, _GLANCE)
                if self._is_over:
                    progress.show(self._finished)
                    return
                gone = [each for each in self._runners if each.failure and not each.in_flight]
            progress.show(self._finished)
            for runner in gone:
                if stint := self._stints.pop(runner, None):
                    stint.close()  # a paused worker needs the memory back
            self._hire(is_deserted=len(gone) == len(self._runners))

    def _hire(self, *, is_deserted: bool) -> None:
        known, may_hire = {each.worker for each in self._runners}, self._failures.allow_newcomers
        if newcomers := may_hire and self._crew.newcomers(known, wait=is_deserted):
            self._start({each: Pace() for each in newcomers})
        elif is_deserted:
            raise self._failures.error(f"`{self._job.launch.name}`")

    def _needs_attention(self) -> bool:
        return self._is_over or all(each.failure and not each.in_flight for each in self._runners)

    def _abandon(self) -> None:
        with self._changed:
            self._is_over = True
            self._changed.notify_all()
        cut_short(self._lanes)

    # --- a lane's thread

    def _serve(self, runner: Runner, number: int | None) -> None:
        try:
            self._run_tiles(runner, number)
        except BaseException as error:  # such as a thread that cannot start; its tile would be lost
            with self._changed:
                self._error, self._is_over = self._error or error, True
                self._announce()

    def _run_tiles(self, runner: Runner, number: int | None) -> None:
        while (number := self._next(runner) if number is None else number) is not None:
            start, result = time.perf_counter(), None
            try:
                task, before = self._job.task(number, runner.worker)
                result = self._stint(runner).run(task)
                check_interrupt()
                self._job.commit(task, before, result)
            except BaseException as error:
                self._fail(runner, number, error, is_fatal=result is not None)
                return
            self._finish(runner, number, result, start)
            number = None

    def _stint(self, runner: Runner) -> Stint:
        with self._opening[runner]:
            if runner not in self._stints:
                others = (each for each in self._runners if each is not runner)
                is_alone = all(isinstance(each.failure, AbsenceError) for each in others)
                self._stints[runner] = runner.worker.open(
                    self._job.launch, may_lower_precision=is_alone
                )
            return self._stints[runner]

    def _next(self, runner: Runner) -> int | None:
        with self._changed:
            while not (self._is_over or runner.failure):
                if (number := self._take(runner)) is not None:
                    self._widen(runner)
                    return number
                runner.idle_lanes += 1
                self._changed.wait()
                runner.idle_lanes -= 1
        return None

    def _widen(self, runner: Runner) -> None:
        """Lanes start one by one, so that a small launch pays for few threads."""
        if (
            self._untaken
            and not runner.idle_lanes
            and runner.lanes < self._job.lanes_of(runner.worker)
        ):
            self._add_lane(runner, None)

    def _take(self, runner: Runner) -> int | None:
        items = min(math.prod(self._job.tiling.tile), self._untaken)
        if (
            not items
            or runner.failure
            or not runner.should_take(items, self._untaken, self._runners)
        ):
            return None
        number = heapq.heappop(self._returned) if self._returned else next(self._fresh)
        runner.in_flight += self._items(number)
        self._untaken -= self._items(number)
        return number

    def _items(self, number: int) -> int:
        return math.prod(self._job.tiling.box(number).extent)

    def _finish(self, runner: Runner, number: int, result: Result, start: float) -> None:
        with self._changed:
            now, items = time.perf_counter(), self._items(number)
            busy = now - max(start, runner.last_end)
            working = sum(each.end - each.start for each in result.phases)  # not compiling
            runner.pace.add(items, busy if runner.last_end else min(busy, working))
            runner.in_flight, runner.last_end = runner.in_flight - items, now
            self._report(runner.worker, number, result)
            self._failures.clear(number)
            self._finished += 1
            self._is_over |= self._finished == self._job.tiling.total
            self._announce()

    def _fail(self, runner: Runner, number: int, error: BaseException, *, is_fatal: bool) -> None:
        with self._changed:
            runner.in_flight -= self._items(number)
            if is_fatal or isinstance(error, _KERNEL_ERRORS) or not isinstance(error, Exception):
                self._error, self._is_over = self._error or error, True
            else:
                if isinstance(error, AbsenceError):
                    error.__traceback__ = None  # it would keep the tile's data
                runner.failure = error
                self._failures.add(runner.worker.name, error, number)
                heapq.heappush(self._returned, number)
                self._untaken += self._items(number)
            self._announce()

    def _announce(self) -> None:
        self._changed.notify_all()
        if self._needs_attention():
            self._attention.notify()
