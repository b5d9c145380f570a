"""Cuts the stages of a graph into runs of stencil launches, and chooses a schedule for each."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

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
_COPY = Definition(copy_elements.__wrapped__, None, "standard", checked=True)  # type: ignore[attr-defined]


class _Run(NamedTuple):
    """Neighbouring stages, with their schedule if they are blocked."""

    first: int  # the number that `explain` gives the first stage
    stages: list[Stage]
    schedule: "Wavefront | TiledPasses | StageRuns | None" = None
    obstacle: str | None = None

    def blocked(self, rounds: int) -> Stage | None:
        assert isinstance(self.schedule, Wavefront | TiledPasses)
        groups = (work for work, _ in self.stages if isinstance(work, FusionGroup))
        originals = [launch for group in groups for launch in group.launches]
        calls = self.schedule.calls(rounds)
        return Stage(BoxedLaunches(calls, originals)) if calls else None

    def repeated(self, rounds: int, times: int) -> list[Stage]:
        """Stages that do a block of `rounds` rounds, `times` times."""
        blocked = self.blocked(rounds) if times else None
        return _repeated([blocked], times) if blocked else _repeated(self.stages, rounds * times)


class StageRuns:
    def __init__(self, stages: list[Stage], device: Device, fewest_cells: int) -> None:
        self._stages, self._device, self._fewest_cells = stages, device, fewest_cells
        self._stencils: dict[object, Stencil] = {}
        self._runs = list(self._find_runs())

    @property
    def has_blocked(self) -> bool:
        return any(run.schedule and getattr(run.schedule, "has_blocked", True) for run in self._runs)

    @property
    def is_cyclic(self) -> bool:
        """Whether the blocking reaches from one repeat of the stages into the next."""
        return len(self._runs) == 1 and getattr(self._runs[0].schedule, "rounds_in_unit", 1) > 1

    def stages(self, times: int) -> list[Stage]:
        """Stages that do the same as `times` repeats of the original ones."""
        if not self.is_cyclic:
            return _repeated([each for run in self._runs for each in self._once(run)], times)
        # The arrays are whole only between units, so that is where Ctrl-C can stop a long run.
        (run,) = self._runs
        unit = run.schedule.rounds_in_unit
        units = max(times // unit - 1, 0)
        return run.repeated(unit, units) + run.repeated(times - unit * units, 1)

    def notes(self, prefix: str = "") -> Iterator[str]:
        for first, stages, schedule, obstacle in self._runs:
            last = first + len(stages) - 1
            subject = prefix + (f"{first} to {last}" if last > first else f"{first}")
            if isinstance(schedule, StageRuns):
                yield from schedule.notes(f"in {subject}, ")
            elif schedule:
                yield f"{subject}: temporal blocking {schedule}"
            elif obstacle:
                yield f"{subject}: no temporal blocking, because {obstacle}"

    def _once(self, run: _Run) -> list[Stage]:
        work = run.stages[0].work
        if isinstance(run.schedule, StageRuns) and isinstance(work, Repetition):
            return run.schedule.stages(work.times)
        return [blocked] if run.schedule and (blocked := run.blocked(1)) else run.stages

    def _find_runs(self) -> Iterator[_Run]:
        found = [self._analysed(work) for work, _ in self._stages]

        def kind(number: int) -> object:
            each = found[number]
            return len(each.launch.shape) if isinstance(each, StencilLaunch) else (number,)

        for _, same in groupby(range(len(found)), kind):
            numbers = list(same)
            run, first = _Run(numbers[0] + 1, [self._stages[n] for n in numbers]), found[numbers[0]]
            if isinstance(work := run.stages[0].work, Repetition):
                yield run._replace(schedule=StageRuns(work.stages, self._device, self._fewest_cells))
            elif isinstance(first, StencilLaunch):
                yield self._scheduled(run, [found[number] for number in numbers])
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
        groups = (work for work, _ in self._stages if isinstance(work, FusionGroup))
        launches = (launch for group in groups for launch in group.launches)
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
                GraphPlan([run.blocked(run.schedule.rounds_in_unit)], self._device)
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


def _repeated(stages: list[Stage], times: int) -> list[Stage]:
    return stages * times if times <= 1 else [Stage(Repetition(stages, times))]
