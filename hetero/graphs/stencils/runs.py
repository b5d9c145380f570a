"""Cuts the stages of a graph into runs of stencil launches, and chooses a schedule for each."""

import inspect
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple, cast

from hetero.compiler.stencils.offsets import NotBlockedError, Stencil
from hetero.compiler.target import GRID, THREADS
from hetero.graphs.fusing import FusionGroup
from hetero.graphs.plan import GraphPlan
from hetero.graphs.stages import BoxedLaunches, Repetition, Stage
from hetero.graphs.stencils.fields import CellGrid, StencilLaunch
from hetero.graphs.stencils.passes import TiledPasses
from hetero.graphs.stencils.wavefront import Wavefront
from hetero.language.errors import DeviceError
from hetero.primitives.copying import copy_elements
from hetero.primitives.geometry import argument
from hetero.runtime.arguments.flattening import Arguments
from hetero.runtime.device.devices import Device, state_of
from hetero.runtime.jit.specialisations import Definition
from hetero.runtime.launch.interceptors import Transfer
from hetero.runtime.launch.launch import Launch
from hetero.runtime.memory.storage import Region, Storage

_MOST_AXES = 3
_COPY = Definition(inspect.unwrap(copy_elements), None, "standard", checked=True)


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
        return _repeated([Stage(BoxedLaunches(calls, _launches_in(self.stages)))], times)


class StageRuns:
    """Making one compiles whatever its stages will need."""

    def __init__(self, stages: list[Stage], device: Device, fewest_cells: int) -> None:
        self._stages, self._device, self._fewest_cells = stages, device, fewest_cells
        self._stencils: dict[object, Stencil] = {}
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
        found = [self._analysed(work) for work, _ in self._stages]

        def kind(number: int) -> object:
            each = found[number]
            return len(each.launch.shape) if isinstance(each, StencilLaunch) else (number,)

        for _, same in groupby(range(len(found)), kind):
            numbers = list(same)
            run, first = _Run(numbers[0] + 1, [self._stages[n] for n in numbers]), found[numbers[0]]
            if isinstance(work := run.stages[0].work, Repetition):
                yield run._replace(inner=StageRuns(work.stages, self._device, self._fewest_cells))
            elif isinstance(first, StencilLaunch):
                yield self._scheduled(run, cast(list[StencilLaunch], [found[n] for n in numbers]))
            else:
                yield run._replace(obstacle=first)

    def _analysed(self, work: object) -> StencilLaunch | str | None:
        """A stage as a stencil, or why it is none. None is for one that needs no explanation."""
        if isinstance(work, Transfer):
            launch, name = self._as_launch(work), "a copy"
        elif isinstance(work, FusionGroup):
            launch, name = work.launch(), " + ".join(dict.fromkeys(e.name for e in work.launches))
        else:
            return None
        if launch is None or launch.count < self._fewest_cells or len(launch.shape) > _MOST_AXES:
            return None
        if launch.snapshots:
            return f"`{name}` reads a copy of an array that overlaps one that it writes"
        key = (launch.variant, repr(launch.sizes))
        try:
            if key not in self._stencils:
                self._stencils[key] = Stencil(launch.variant, launch.sizes)
        except NotBlockedError as error:
            return f"`{name}` {error}"
        return StencilLaunch(launch, name, self._stencils[key])

    def _as_launch(self, transfer: Transfer) -> Launch | None:
        """A copy as a launch, if it fills or reads a whole array that some kernel writes."""
        to, to_offset, source, offset, nbytes = transfer
        if not (isinstance(to, Storage) and isinstance(source, Storage)):
            return None
        launches = _launches_in(self._stages)
        for array in (array for each in launches for array in each.arguments.arrays.values()):
            assert isinstance(array, Region)
            is_end = (array.storage, array.offset) in ((to, to_offset), (source, offset))
            if is_end and array.nbytes == nbytes and array.is_dense and array.shape:
                ends = (
                    argument(Region(storage, array.dtype, array.shape, array.strides, start))
                    for storage, start in ((to, to_offset), (source, offset))
                )
                arguments = Arguments(("to", "source"), tuple(ends))
                return Launch(_COPY, array.shape, arguments, is_checked=True)
        return None

    def _scheduled(self, run: _Run, launches: list[StencilLaunch]) -> _Run:
        is_whole = len(run.stages) == len(self._stages)
        if len(launches) == 1 and not is_whole:
            return run
        try:
            grid = CellGrid(launches)
            if not any(grid.radii):
                return run
            run = run._replace(schedule=_schedule(grid, self._device, may_cycle=is_whole))
            if isinstance(run.schedule, TiledPasses):  # compile it now, and see that it fits
                GraphPlan(run.blocked(run.schedule.rounds_in_unit), self._device)
        except (NotBlockedError, DeviceError) as error:
            return run._replace(schedule=None, obstacle=str(error))
        return run


def _schedule(grid: CellGrid, device: Device, *, may_cycle: bool) -> Wavefront | TiledPasses:
    kind = state_of(device).hardware.compiler.target.kind
    if kind == GRID:
        return TiledPasses(grid, device, may_cycle=may_cycle)
    if kind == THREADS:
        return Wavefront(grid)
    raise NotBlockedError(f"the launches of {device} are too slow to start")


def _launches_in(stages: list[Stage]) -> list[Launch]:
    return [each for work, _ in stages if isinstance(work, FusionGroup) for each in work.launches]


def _repeated(stages: list[Stage], times: int) -> list[Stage]:
    return stages * times if times <= 1 else [Stage(Repetition(stages, times))]
