"""Cuts the stages of a graph into runs of stencil launches, and chooses a schedule for each."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from hetero.compiler.stencils.bodies import NotBlockedError
from hetero.compiler.target import GRID, THREADS
from hetero.graphs.plan import GraphPlan
from hetero.graphs.stages import BoxedLaunches, Repetition, Stage, launches_in
from hetero.graphs.stencils.analysis import StageAnalysis
from hetero.graphs.stencils.fields import CellGrid
from hetero.graphs.stencils.passes import TiledPasses
from hetero.graphs.stencils.sweeps import StencilLaunch
from hetero.graphs.stencils.wavefront import Wavefront
from hetero.language.errors import DeviceError
from hetero.runtime.device.devices import Device, state_of


class _Run(NamedTuple):
    """Neighbouring stages, with their schedule if they are blocked."""

    first: int  # the number that `explain` gives the first stage
    stages: list[Stage]
    schedule: Wavefront | TiledPasses | None = None
    obstacle: str | None = None
    inner: "StageRuns | None" = None  # if it is one stage that repeats another graph

    def blocked(self, rounds: int = 1, times: int = 1) -> list[Stage]:
        """Stages that do the run `rounds * times` times, with `rounds` of them blocked together."""
        if self.inner and isinstance(work := self.stages[0].work, Repetition):
            return self.inner.stages(work.times)
        if not (self.schedule and times and (calls := self.schedule.calls(rounds))):
            return _repeated(self.stages, rounds * times)
        return _repeated([Stage(BoxedLaunches(calls, launches_in(self.stages)))], times)


class StageRuns:
    """Making one compiles whatever its stages will need."""

    def __init__(self, stages: list[Stage], device: Device, fewest_cells: int) -> None:
        self._stages, self._device, self._fewest_cells = stages, device, fewest_cells
        self._analysis = StageAnalysis(stages, fewest_cells)
        self._runs = list(self._find_runs())

    @property
    def rounds_in_unit(self) -> int:
        """How many repeats of the stages are blocked together, if there are enough."""
        schedule = self._runs[0].schedule if len(self._runs) == 1 else None
        return schedule.rounds_in_unit if schedule else 1

    def stages(self, times: int) -> list[Stage]:
        """Stages that do the same as `times` repeats of the original ones."""
        if (unit := self.rounds_in_unit) == 1:
            return _repeated([each for run in self._runs for each in run.blocked()], times)
        # The arrays are whole only between units, so that is where Ctrl-C can stop a long run.
        (run,), units = self._runs, max(times // unit - 1, 0)
        return run.blocked(unit, units) + run.blocked(times - unit * units)

    def notes(self) -> Iterator[str]:
        for first, stages, schedule, obstacle, inner in self._runs:
            subject = f"{first} to {first + len(stages) - 1}" if stages[1:] else f"{first}"
            if inner:
                yield from (f"in {subject}, {note}" for note in inner.notes())
            elif schedule:
                yield f"{subject}: temporal blocking {schedule}"
            elif obstacle:
                yield f"{subject}: no temporal blocking, because {obstacle}"

    def _find_runs(self) -> Iterator[_Run]:
        """A run has wide launches with the same number of axes, and any thin ones among them."""
        run: list[list[StencilLaunch]] = []  # the launches of each of its stages
        for number, (work, _) in enumerate(self._stages):
            found = self._analysis.of(work)
            if isinstance(found, list) and _may_join(run, found[0]):
                run.append(found)
                continue
            yield from self._runs_of(number - len(run), run)
            run = [found] if isinstance(found, list) else []
            if not isinstance(found, list):
                yield self._other_run(number, found)
        yield from self._runs_of(len(self._stages) - len(run), run)

    def _other_run(self, number: int, obstacle: str | None) -> _Run:
        work = self._stages[number].work
        run = _Run(number + 1, [self._stages[number]], obstacle=obstacle)
        if isinstance(work, Repetition):
            return run._replace(inner=StageRuns(work.stages, self._device, self._fewest_cells))
        return run

    def _runs_of(self, start: int, found: list[list[StencilLaunch]]) -> Iterator[_Run]:
        """One run, or if its thin launches prevent blocking, the runs between them."""
        if not found:
            return
        whole = self._scheduled(start, found)
        parts, first = [], start
        if whole.obstacle and any(each[0].is_thin for each in found):
            for _, same in groupby(found, lambda each: each[0].is_thin):
                parts.append(self._scheduled(first, list(same)))
                first += len(parts[-1].stages)
        yield from parts if any(each.schedule for each in parts) else [whole]

    def _scheduled(self, start: int, found: list[list[StencilLaunch]]) -> _Run:
        run = _Run(start + 1, self._stages[start : start + len(found)])
        launches = [each for stage in found for each in stage]
        is_whole = len(found) == len(self._stages)
        wide = [each for each in launches if not each.is_thin]
        if len(wide) < (1 if is_whole else 2):
            is_stencil = any(each.stencil.has_neighbours for each in wide)
            return run._replace(obstacle="other work lies between the steps") if is_stencil else run
        try:
            grid = CellGrid(launches)
            if not grid.has_neighbours:
                return run
            run = run._replace(schedule=_schedule(grid, self._device, may_cycle=is_whole))
            if isinstance(run.schedule, TiledPasses):  # compile it now, and see that it fits
                GraphPlan(run.blocked(run.schedule.rounds_in_unit), self._device)
        except (NotBlockedError, DeviceError) as error:
            return run._replace(schedule=None, obstacle=str(error))
        return run


def _may_join(run: list[list[StencilLaunch]], new: StencilLaunch) -> bool:
    wide = next((first for first, *_ in run if not first.is_thin), new)
    return new.is_thin or len(wide.stencil.axes) == len(new.stencil.axes)


def _schedule(grid: CellGrid, device: Device, *, may_cycle: bool) -> Wavefront | TiledPasses:
    kind = state_of(device).hardware.compiler.target.kind
    if kind == GRID:
        return TiledPasses(grid, device, may_cycle=may_cycle)
    if kind == THREADS:
        return Wavefront(grid)
    raise NotBlockedError(f"the launches of {device} are too slow to start")


def _repeated(stages: list[Stage], times: int) -> list[Stage]:
    return stages * times if times <= 1 else [Stage(Repetition(stages, times))]
