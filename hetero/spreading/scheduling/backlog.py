"""Lets the program run ahead of its time steps, so that no device waits for Python.

A step that cannot fail need not have ended when its launch returns. Whatever else uses one of its
arrays first calls `settle`.
"""

import math
import uuid
from abc import ABC, abstractmethod
from concurrent.futures import FIRST_COMPLETED, wait
from typing import Any, NamedTuple, NoReturn

from hetero.backends.interrupts import deferring_interrupts
from hetero.language.errors import DeviceError
from hetero.spreading.on_device.time_steps import StepRun, calls_for, is_kernels_own
from hetero.spreading.scheduling.resident_job import GRACE, ResidentJob
from hetero.spreading.scheduling.tile_scheduler import Report
from hetero.spreading.workers import messages, remote_steps
from hetero.spreading.workers.interface import Scalars, Worker
from hetero.spreading.workers.remote_tiles import on_this_clock

_BATCH_SECONDS, _POLL_SECONDS = 0.1, 0.1
_LEAST_STEP_SECONDS = 5e-4


class _WaitingStep(NamedTuple):
    job: ResidentJob
    scalars: Scalars
    report: Report


class StepBacklog(ABC):
    def add(self, job: ResidentJob, scalars: Scalars, report: Report) -> None:
        for source in job.residents.values():
            if source.settle != self.settle or source.problem:
                source.check()
                source.settle = self.settle
        self._add(_WaitingStep(job, scalars, report))

    @abstractmethod
    def _add(self, step: _WaitingStep) -> None: ...

    @abstractmethod
    def settle(self) -> None:
        """Return when all steps have ended."""


class LocalBacklog(StepBacklog):
    """Queues each step at once, and then waits for the one before it."""

    def __init__(self) -> None:
        self._running: list[tuple[_WaitingStep, dict[StepRun, Worker]]] = []

    def _add(self, step: _WaitingStep) -> None:
        runs: dict[StepRun, Worker] = {}
        with deferring_interrupts(GRACE):
            self._running.append((step, runs))
            worker = step.job.workers[0]
            try:
                for worker, each in step.job.steps.items():
                    runs[StepRun(each, step.scalars)] = worker
                for call, run in calls_for([*runs]):
                    worker = runs[run]
                    call(run)
            except BaseException as error:
                self._fail(error, worker)
            self._wait(spared=not any(each.may_fail for each in runs))

    def settle(self) -> None:
        if self._running:
            with deferring_interrupts(GRACE):
                self._wait(spared=0)

    def _wait(self, spared: int) -> None:
        while len(self._running) > spared:
            (job, _, report), runs = self._running[0]
            for run, worker in runs.items():
                try:
                    job.report_step(worker, run.wait(), report)
                    if len(self._running) == 1:
                        run.step.stream.wait()  # this raises a failed check
                except BaseException as error:
                    self._fail(error, worker)
            del self._running[0]

    def _fail(self, error: BaseException, worker: Worker) -> NoReturn:
        running, self._running = self._running, []
        failure = (
            running[-1][0].job.lost(worker, error) if isinstance(error, DeviceError) else error
        )
        for step, runs in running:
            step.job.spoil(failure)
            for run in runs:
                run.abandon(error)
        raise failure from (error if failure is not error else error.__cause__)


class RemoteBacklog(StepBacklog):
    """Sends steps in batches, since a message to a Dask worker takes as long as many a step."""

    def __init__(self) -> None:
        self._steps: list[_WaitingStep] = []
        self._seconds = 0.0  # that they are expected to take

    def _add(self, step: _WaitingStep) -> None:
        self._steps.append(step)
        self._seconds += math.inf if step.job.may_fail(step.scalars) else step.job.seconds
        if self._seconds >= _BATCH_SECONDS:
            self.settle()

    def settle(self) -> None:
        if not self._steps:
            return
        with deferring_interrupts(GRACE):
            steps, self._steps, self._seconds = self._steps, [], 0.0
            shares: dict[Any, list[int]] = {}
            for number, step in enumerate(steps):
                for worker in step.job.steps:
                    shares.setdefault(worker, []).append(number)
            try:
                results = _results(steps, shares)
            except BaseException as error:
                for job in {each.job for each in steps}:
                    job.spoil(error)
                raise
            for worker, (phases, end) in results.items():
                for number, tiles in zip(shares[worker], phases, strict=True):
                    job, _, report = steps[number]
                    job.report_step(worker, on_this_clock(tiles, end), report)
                    if times := [time for tile in tiles for _, *both, _ in tile for time in both]:
                        job.seconds = max(times) - min(times) + _LEAST_STEP_SECONDS


def _results(steps: list[_WaitingStep], shares: dict[Any, list[int]]) -> dict[Any, Any]:
    """Run each worker's steps. Only the last step can have a failure of the kernel's own."""
    batch, calls, results, failure = uuid.uuid4().hex, {}, {}, None
    try:
        for worker, numbers in shares.items():
            own = [(each, steps[each].job.steps[worker]) for each in numbers]
            listed = [(each, step.token, steps[each].scalars) for each, step in own]
            place, packs = (worker.address, worker.name), dict(step for _, step in own)
            calls[worker] = worker.start(remote_steps.run_batch, batch, place, packs, listed)
        while calls:
            wait([answer for _, answer in calls.values()], _POLL_SECONDS, FIRST_COMPLETED)
            for worker in list(calls):
                try:
                    if worker.has_answered(calls[worker]):
                        results[worker] = messages.result_of(calls.pop(worker)[1], worker.address)
                except DeviceError as error:
                    raise steps[-1].job.lost(worker, error) from error
                except Exception as error:
                    if not is_kernels_own(error):
                        raise
                    failure = error
    except BaseException:
        for worker, call in calls.items():
            worker.stop(call)
        raise
    if failure:
        raise failure
    return results
