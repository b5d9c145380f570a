"""Gathers the time steps for Dask workers, and sends them in batches.

A message takes about a millisecond, which is as long as many a step. So steps that cannot fail wait
here until there are enough of them, or until something needs one of their arrays.
"""

import math
import uuid
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import ExitStack
from typing import Any, NamedTuple

from hetero.backends.interrupts import deferring_interrupts
from hetero.language.errors import DeviceError
from hetero.spreading.on_device.time_steps import is_kernels_own
from hetero.spreading.scheduling.resident_job import GRACE, ResidentJob
from hetero.spreading.scheduling.tile_scheduler import Report
from hetero.spreading.workers import messages, remote_steps
from hetero.spreading.workers.interface import Scalars
from hetero.spreading.workers.remote_tiles import on_this_clock

_BATCH_SECONDS, _POLL_SECONDS = 0.1, 0.1
_LEAST_STEP_SECONDS = 5e-4


class _WaitingStep(NamedTuple):
    job: ResidentJob
    scalars: Scalars
    report: Report


class StepBacklog:
    def __init__(self) -> None:
        self._steps: list[_WaitingStep] = []
        self._seconds = 0.0  # that they are expected to take

    def add(self, job: ResidentJob, scalars: Scalars, report: Report) -> None:
        for source in job.residents.values():
            if source.settle != self.run or source.problem:
                source.check()
                source.settle = self.run
        self._steps.append(_WaitingStep(job, scalars, report))
        self._seconds += math.inf if job.may_fail(scalars) else job.seconds
        if self._seconds >= _BATCH_SECONDS:
            self.run()

    def run(self) -> None:
        if not self._steps:
            return
        with deferring_interrupts(GRACE), ExitStack() as stack:
            steps, self._steps, self._seconds = self._steps, [], 0.0
            for job in {each.job for each in steps}:
                stack.enter_context(job.running())
            shares: dict[Any, list[int]] = {}
            for number, step in enumerate(steps):
                for worker in step.job.steps:
                    shares.setdefault(worker, []).append(number)
            for worker, (phases, end) in _results(steps, shares).items():
                for number, tiles in zip(shares[worker], phases, strict=True):
                    job, _, report = steps[number]
                    job.report_step(worker, on_this_clock(tiles, end), report)
                    if tiles:
                        seconds = tiles[-1][-1].end - min(each[0].start for each in tiles)
                        job.seconds = seconds + _LEAST_STEP_SECONDS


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
