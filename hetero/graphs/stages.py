"""Groups the recorded steps of a graph into stages, each of which becomes one command or a few."""

from collections.abc import Sequence
from typing import NamedTuple

from hetero.graphs.fusing import FusionGroup
from hetero.graphs.recorder import RepeatedSteps, Step
from hetero.runtime.device.devices import Device
from hetero.runtime.launch.interceptors import Transfer
from hetero.runtime.launch.launch import Box, Launch


class BoxedLaunches(NamedTuple):
    """Launches that stand for several stages. Each runs only for the work-items in its box."""

    calls: list[tuple[Launch, Box]]
    originals: list[Launch]  # the launches of those stages


class Repetition(NamedTuple):
    """The stages of another graph, whose `run(times)` was captured."""

    stages: "list[Stage]"
    times: int


class Stage(NamedTuple):
    """The steps that become one command, and why they were not fused with the stage before."""

    work: FusionGroup | Transfer | Repetition | BoxedLaunches
    obstacle: str | None = None


def stages_of(steps: Sequence[Step], device: Device, *, fuse: bool) -> list[Stage]:
    """Go through the steps in order, and let each launch join the one before it if it can."""
    stages: list[Stage] = []
    for step in steps:
        if isinstance(step, Transfer):
            stages.append(Stage(step, None))
            continue
        if isinstance(step, RepeatedSteps):
            inner = stages_of(step.steps, device, fuse=fuse)
            stages.append(Stage(Repetition(inner, step.times), None))
            continue
        before = stages[-1].work if stages else None
        if isinstance(before, FusionGroup):
            obstacle = before.obstacle(step) if fuse else "fuse=False"
            if obstacle is None:
                before.add(step)
                continue
        elif isinstance(before, Repetition):
            obstacle = "it follows a repeated graph"
        else:
            obstacle = before and "a copy comes between"
        stages.append(Stage(FusionGroup(step, device), obstacle))
    return stages


def launches_in(stages: Sequence[Stage]) -> list[Launch]:
    """The recorded launches of these stages, without those of the graphs that they repeat."""
    return [each for work, _ in stages if isinstance(work, FusionGroup) for each in work.launches]
