"""A job on resident arrays, in which each tile runs on the device that has its data.

A device's thick middle tile needs nothing from the others, and its thin edge tiles need only halos.
If no tile needs anything from the host, the job is a time step, which can be repeated quickly.
"""

import math
from bisect import bisect_right
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from itertools import takewhile
from operator import add
from typing import Any, NamedTuple

from hetero.backends.interface import Shape
from hetero.backends.interrupts import deferring_interrupts
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.walk import contains
from hetero.language.errors import DeviceError
from hetero.runtime.launch.launch import Box
from hetero.spreading.arrays.chunks import listed
from hetero.spreading.arrays.resident import ResidentSource
from hetero.spreading.on_device.time_steps import is_kernels_own
from hetero.spreading.scheduling.job import Ending, Job
from hetero.spreading.scheduling.tile_scheduler import Report
from hetero.spreading.tiling import alignment, areas
from hetero.spreading.tiling.pipeline import LaunchPipeline
from hetero.spreading.tiling.tiles import Tiling
from hetero.spreading.workers.interface import (
    ArrayPart,
    HaloSends,
    Scalars,
    TilePhase,
    TileTask,
    Worker,
)
from hetero.spreading.workers.threads import ThreadGroup, check_interrupt, in_helper, interrupt_all

_LARGEST_TILE = 2**28  # bytes, of the arrays that are not resident
GRACE = 0.4  # seconds for which Ctrl-C is held back, so that brief steps leave their arrays whole
_POLL_SECONDS = 0.1


def residents_in(pipeline: LaunchPipeline) -> dict[int, ResidentSource]:
    return {k: each for k, each in enumerate(pipeline.sources) if isinstance(each, ResidentSource)}


class _RunState(NamedTuple):
    done: list[Box]
    failed_reads: list[Exception]


class ResidentJob(Job):
    """It can run again, for another pipeline with the same `key`."""

    def __init__(
        self,
        pipeline: LaunchPipeline,
        tile: Shape | None,
        memory: int | None,
        ending: Ending | None = None,
    ) -> None:
        self.residents = residents = residents_in(pipeline)
        rows = {slot: each for slot, each in residents.items() if each.shape} or residents
        bounds = {slot: each.bounds for slot, each in rows.items()}
        self._guide, self._axis, self._cuts = alignment.cuts_at_parts(pipeline, bounds)
        super().__init__(pipeline, residents[self._guide].workers, tile, memory, 0, ending)
        self._is_shared_out = False
        self._homes: dict[Worker, list[int]] = {}
        for number in range(self.tiling.total):
            self._homes.setdefault(self._home_of(self.box(number)), []).append(number)
        for worker in self._homes:
            if not self.budget.room_for_tiles(worker):
                raise self.no_room(worker.memory)
        is_alone = len(self._homes) == 1
        # A Dask worker with no tile may still have halos to send.
        workers = self.workers if self.workers[0].address else self._homes
        self._runners = {e: e.open(self.work, may_lower_precision=is_alone) for e in workers}
        self.steps = self._time_steps() if self._is_on_devices() else {}
        self._has_checks: dict[object, bool] = {}
        self.seconds = math.inf  # that a step on Dask workers takes

    def _cut(self, tile: Shape | None, seconds: float) -> Tiling:
        tiling = self._tiler.given(tile) if tile else self._fitted(1, _LARGEST_TILE)
        return tiling.cut_at(self._axis, [*tiling.starts[self._axis], *self._cuts])

    def _home_of(self, box: Box) -> Worker:
        """The worker that has the middle of what the tile touches, or else the one for its cut."""
        source, rows = self.residents[self._guide], self.pipeline.of(box)[self._guide].area[:1]
        whole = self.pipeline.of(self.launch.box)[self._guide].area[:1]
        if rows and rows[0] and rows != whole:
            row = sum(max(rows[0], key=lambda each: each[1] - each[0])) // 2
        else:
            row = (
                (box.origin[self._axis] * 2 + box.extent[self._axis])
                * source.bounds[-1]
                // (2 * self.tiling.shape[self._axis])
            )
        return self.workers[min(bisect_right(source.bounds, row), len(self.workers)) - 1]

    def _is_on_devices(self) -> bool:
        pipeline = self.pipeline
        is_held = all(
            e in self.residents or e in pipeline.scratch for e in range(len(pipeline.arrays))
        )
        return is_held and not (self._ending or self.launch.arguments.lists)

    def _time_steps(self) -> dict[Worker, Any]:
        """A step for each worker, or none if some tile's parts are not plain enough for one."""
        tasks: dict[Worker, list[TileTask]] = {worker: [] for worker in self._runners}
        sends: dict[Worker, HaloSends] = {worker: {} for worker in self.workers}
        holders = {
            token: worker
            for source in residents_in(self.pipeline).values()  # these include any snapshots
            for token, worker in zip(source.tokens, source.workers, strict=True)
        }
        if not sends.keys() >= {*holders.values()}:  # the arrays come from different spreads
            return {}
        for worker, numbers in self._homes.items():
            for number in numbers:
                tasks[worker].append(task := self.prepare(self.box(number), worker).task)
                if not all(self._is_plain(*each) for each in task.parts.items()):
                    return {}
                for halo in (each for part in task.parts.values() for each in part.halos):
                    if (holder := holders[halo.token]) is not worker:
                        sends[holder].setdefault((worker.address, worker.name), set()).add(halo)
        return {
            each: self._runners[each].time_step(own, sends[each]) for each, own in tasks.items()
        }

    def _is_plain(self, slot: int, part: ArrayPart) -> bool:
        rows = areas.whole_window(self.pipeline.arrays[slot].shape)[1:]
        return not part.piece.is_downloaded and all(each.window[1:] == rows for each in part.halos)

    def run(self, scalars: Scalars, report: Report, show: Callable[[], None]) -> None:
        """Run a job that has no `steps`. `show` is called now and then, while this waits."""
        group, state = ThreadGroup(), _RunState([], [])
        serve = partial(group.run, self._serve, scalars, report, state)
        with deferring_interrupts(GRACE), self.running():
            try:
                _wait_for([in_helper(serve, each) for each in self._homes], show)
            except BaseException:
                interrupt_all(group)
                raise
        for error in state.failed_reads[:1]:
            done = listed(tuple(zip(a, map(add, a, b), strict=True)) for a, b in state.done)
            error.add_note(
                f"Only these work-items of `{self.launch.name}` have run: {done}."
                if done
                else f"No work-item of `{self.launch.name}` has run, so its arrays are unchanged."
            )
            raise error

    def spoil(self, error: BaseException) -> None:
        for slot in self.pipeline.results:
            self.residents[slot].spoil(error)

    def report_step(self, worker: Worker, tiles: list[list[TilePhase]], report: Report) -> None:
        for number, phases in zip(self._homes.get(worker, ()), tiles, strict=True):
            report(worker, number, phases)

    def may_fail(self, scalars: Scalars) -> bool:
        """Whether a kernel has a check left in, for these numbers."""
        for (launch, _), numbers in zip(self.work.stages, scalars, strict=True):
            variant = launch.specialisation.variant_for(launch.sizes | numbers)
            if variant not in self._has_checks:
                self._has_checks[variant] = contains(variant.checked_body, ir.Fail)
            if self._has_checks[variant]:
                return True
        return False

    def close(self) -> None:
        for runner in self._runners.values():
            runner.close()

    def _serve(self, scalars: Scalars, report: Report, state: _RunState, worker: Worker) -> None:
        """After a store has failed to read, the tiles under way end, so the arrays stay whole."""
        for number in takewhile(lambda _: not state.failed_reads, self._homes[worker]):
            try:
                tile = self.prepare(self.box(number), worker)
            except DeviceError:
                raise
            except Exception as error:
                state.failed_reads.append(error)
                return
            try:
                result = self._runners[worker].run_resident(tile.task, scalars)
            except DeviceError as error:
                raise self.lost(worker, error) from error
            check_interrupt()
            report(worker, number, self.commit(tile, result))
            state.done.append(tile.task.box)

    def lost(self, worker: Worker, error: DeviceError) -> DeviceError:
        return DeviceError(
            f"`{self.launch.name}` failed on {worker.name}, and no other device can take over, so "
            f"its part of the resident arrays is lost: {error}"
        )


def _wait_for(homes: list[Future[None]], show: Callable[[], None]) -> None:
    """Raise the first failure. After a kernel's own, the arrays stay in use, so all must end."""
    while (state := wait(homes, _POLL_SECONDS)).not_done:
        check_interrupt()
        show()
        for error in filter(None, map(Future.exception, state.done)):
            if not is_kernels_own(error):
                raise error
    for each in homes:
        each.result()
