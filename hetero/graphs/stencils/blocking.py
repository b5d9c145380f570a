"""Finds the runs of stencil steps in a graph, and replaces those that gain from temporal blocking.

If the whole graph is one such run, the blocking reaches across the repeats of `graph.run(times)`.
Each `times` then has a plan of its own.
"""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from hetero.graphs.fusing import FusionGroup
from hetero.graphs.plan import GraphPlan
from hetero.graphs.stages import BoxedLaunches, Repetition, Stage
from hetero.runtime.device.devices import Device

if TYPE_CHECKING:
    from hetero.graphs.stencils.runs import StageRuns

_FEWEST_CELLS = 2**20  # a smaller grid would not repay the analysis and the compile
_MOST_PLANS = 16


class TemporalBlocking:
    """Making one compiles whatever its plans will need. `notes` are lines for `explain`."""

    def __init__(self, stages: list[Stage], device: Device, *, is_allowed: bool) -> None:
        self.notes: list[str] = []
        self._runs: StageRuns | None = None
        works = list(_all_work(stages))
        counts = (each.launches[0].count for each in works if isinstance(each, FusionGroup))
        if is_allowed and len(works) > 1 and max(counts, default=0) >= _FEWEST_CELLS:
            from hetero.graphs.stencils import runs  # graphs of small launches never load it

            self._runs = runs.StageRuns(stages, device, _FEWEST_CELLS)
            self.notes = [f"  {note}" for note in self._runs.notes()]
            self._plan = lru_cache(_MOST_PLANS)(partial(_plan, self._runs, device))

    def plan_for(self, times: int) -> tuple[GraphPlan, int] | None:
        """A plan and how often to replay it, or None if the graph's own plan is as fast."""
        if self._runs is None:
            return None
        rounds, repeats = (times, 1) if self._runs.rounds_in_unit > 1 else (1, times)
        plan = self._plan(rounds)
        return (plan, repeats) if plan else None


def _plan(runs: "StageRuns", device: Device, times: int) -> GraphPlan | None:
    stages = runs.stages(times)
    is_blocked = any(isinstance(work, BoxedLaunches) for work in _all_work(stages))
    return GraphPlan(stages, device) if is_blocked else None


def _all_work(stages: list[Stage]) -> Iterator[object]:
    for work, _ in stages:
        yield from _all_work(work.stages) if isinstance(work, Repetition) else [work]
