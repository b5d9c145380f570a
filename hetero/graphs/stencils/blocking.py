"""Finds the runs of stencil steps in a graph, and replaces those that gain from temporal blocking.

If the whole graph is one such run, the blocking reaches across the repeats of `graph.run(times)`.
Each `times` then has a plan of its own.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import TYPE_CHECKING, Any, Protocol

from hetero.compiler.settings import disabled_passes
from hetero.compiler.target import GRID, THREADS
from hetero.graphs.fusing import FusionGroup
from hetero.graphs.plan import GraphPlan
from hetero.graphs.stages import BoxedLaunches, Repetition, Stage
from hetero.runtime.device.devices import Device

_FEWEST_CELLS = 2**20  # a smaller grid would not repay the analysis and the compile
_MOST_PLANS = 16


class TemporalBlocking:
    """Making one compiles whatever its plans will need. `notes` are lines for `explain`."""

    def __init__(self, stages: list[Stage], device: Device, *, is_allowed: bool) -> None:
        self._device, self.notes = device, list[str]()
        self._runs: Any = None
        self._plans: dict[int, tuple[GraphPlan, int] | None] = {}
        if is_allowed and _has_large_launch(stages):
            # Graphs of small launches never load the analysis.
            from hetero.graphs.stencils.runs import StageRuns

            runs = StageRuns(stages, device, _FEWEST_CELLS)
            self.notes = [f"  {note}" for note in runs.notes()]
            self._runs = runs if runs.has_blocked else None

    def plan_for(self, times: int) -> tuple[GraphPlan, int] | None:
        """A plan and how often to replay it, or None if the graph's own plan is as fast."""
        if self._runs is None:
            return None
        if not self._runs.is_cyclic:
            plan = self._plan(1)
            return plan and (plan, times)
        plan = self._plan(times)
        return plan and (plan, 1)

    def _plan(self, times: int) -> GraphPlan | None:
        if (plan := self._plans.get(times, self)) is self:
            stages = self._runs.stages(times)
            plan = stages and GraphPlan(stages, self._device)
            self._plans = dict([*self._plans.items()][-_MOST_PLANS:]) | {times: plan}
        return plan


def _has_large_launch(stages: list[Stage]) -> bool:
    return any(
        _has_large_launch(work.stages)
        if isinstance(work, Repetition)
        else isinstance(work, FusionGroup) and work.launches[0].count >= _FEWEST_CELLS
        for work, _ in stages
    )
