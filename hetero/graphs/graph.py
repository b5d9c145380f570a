"""`ht.capture` and `ht.Graph`."""

import html
import operator
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import SupportsIndex

from hetero.graphs.fusing import FusionGroup
from hetero.graphs.plan import GraphPlan
from hetero.graphs.recorder import Recorder, RepeatedSteps, repeated, run_one_by_one
from hetero.graphs.stages import Repetition, Stage, stages_of
from hetero.graphs.stencils.blocking import TemporalBlocking
from hetero.language.errors import Error
from hetero.runtime import registry
from hetero.runtime.device import deferred
from hetero.runtime.device.devices import Device, scope, state_of
from hetero.runtime.launch.interceptors import Transfer
from hetero.runtime.memory.storage import Storage
from hetero.runtime.streams import Event, event_after_work
from hetero.runtime.support import display

_MOST_TIMES = 2**62


class Graph:
    """Launches and copies that were recorded once, and run as often as you like.

    Make one with `with ht.capture() as graph:`.
    """

    __module__ = "hetero"

    def __init__(self, *, fuse: bool = True) -> None:
        if fuse not in (True, False):
            raise TypeError(f"fuse must be True or False, not {fuse!r}.")
        self._fuse, self._recorder = fuse, Recorder()
        self._problem: str | None = _UNUSED
        self._stages: list[Stage] = []

    def __enter__(self) -> "Graph":
        if self._problem is not _UNUSED:
            raise Error("a graph is captured once. Make another with ht.capture().")
        if scope.is_capturing:
            raise Error(
                "one ht.capture cannot be inside another. Capture the inner graph first: its run() "
                "can then be captured."
            )
        deferred.finish(scope.pending)
        self._problem = "it is still being captured. Use it after the `with` block."
        scope.enter_interceptor(self._recorder, is_capturing=True)
        scope.pending = set()
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        self._problem = "its capture ended in an exception. Capture it again."
        try:
            if kind is None:
                deferred.finish(scope.pending)
        finally:
            scope.leave()
        if kind is not None:
            self._recorder = Recorder()
            return
        self._device = self._recorder.device or registry.current_device() or registry.device("cpu")
        self._stages = stages_of(self._recorder.steps, self._device, fuse=self._fuse)
        self._plan = GraphPlan(self._stages, self._device)
        self._blocking = TemporalBlocking(self._stages, self._device, is_allowed=self._fuse)
        if self._stages:  # record it now, so that the first run starts at once
            self._plan_for(1)[0].replay_for(state_of(self._device).stream)
        self._problem = None

    @property
    def device(self) -> Device:
        """The device that the graph runs on."""
        self._check_ready()
        return self._device

    @property
    def launches(self) -> int:
        """How many kernels one run launches, after fusion."""
        self._check_ready()
        return _total(self._stages, lambda _: 1)

    def run(self, times: SupportsIndex = 1) -> Event:
        """Queue `times` runs on the current stream, and return an `Event` that marks their end."""
        self._check_ready()
        count, device = _count(times), self._device
        if scope.tape and not scope.is_capturing:
            scope.tape.graph(self._recorder.steps, count)
            return event_after_work(device)
        deferred.before_write(scope.pending, self._plan.writes)
        if scope.is_capturing and self._stages:
            scope.interceptor.add(repeated(self._recorder.steps, count), device)
        if scope.is_capturing or not (count and self._stages):
            return event_after_work(device)
        state_of(device).hardware.check_usable()
        if scope.debugger:
            run_one_by_one([RepeatedSteps(self._recorder.steps, count)], device)
            return event_after_work(device)
        stream, is_shared = state_of(device).stream, self._plan.is_shared
        if is_shared:
            state_of(device).hardware.wait_for_other_libraries()
        plan, repeats = self._plan_for(count)
        replay = plan.timed_replay_for(stream) if scope.profiler else plan.replay_for(stream)
        event = Event(device, stream, stream.replay(replay, repeats))
        if is_shared:  # another library could not know to wait for its memory
            event.wait()
        return event

    def explain(self) -> str:
        """List what one run does, and say why each launch was not fused with the one before."""
        self._check_ready()
        recorded = _total(self._stages, lambda group: len(group.launches))
        title = f"Graph on {self._device}: {recorded} recorded, {self.launches} left to launch"
        return _Text("\n".join([title, *_listed(self._stages, "  "), *self._blocking.notes]))

    def __repr__(self) -> str:
        if self._problem:
            return "<hetero.Graph, not captured>"
        return f"<hetero.Graph on {self._device}: launches={self.launches}>"

    def __reduce__(self) -> str:
        raise TypeError("a graph cannot be copied or pickled. Capture it again.")

    def _plan_for(self, times: int) -> tuple[GraphPlan, int]:
        """A plan, and how often to replay it, to run the graph `times` times."""
        return self._blocking.plan_for(times) or (self._plan, times)

    def _check_ready(self) -> None:
        if self._problem:
            raise Error(f"this graph cannot be used, because {self._problem}")


_UNUSED = "nothing was captured. Write `with ht.capture() as graph:`."


def capture(fuse: bool = True) -> Graph:
    """`with ht.capture() as graph:` records this thread's work on device arrays, and runs none.

    With `fuse`, neighbouring launches become one kernel where that cannot change the result.
    """
    return Graph(fuse=fuse)


class _Text(str):
    """A string that a prompt or a notebook shows as plain text, without quotes."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self)}</pre>"


def _count(times: SupportsIndex) -> int:
    try:
        count = operator.index(times)
    except TypeError:
        raise TypeError(f"times must be an int, not {times!r}.") from None
    if not 0 <= count <= _MOST_TIMES:
        raise ValueError(f"times must be from 0 to 2**62, not {count}.")
    return count


def _total(stages: list[Stage], count: Callable[[FusionGroup], int]) -> int:
    """The sum of `count` over all the kernels that one run launches, repeats included."""
    total = 0
    for work, _ in stages:
        if isinstance(work, Repetition):
            total += work.times * _total(work.stages, count)
        elif isinstance(work, FusionGroup):
            total += count(work)
    return total


def _listed(stages: list[Stage], indent: str) -> Iterator[str]:
    for number, stage in enumerate(stages, 1):
        yield f"{indent}{number}. {_described(stage)}"
        if stage.obstacle:
            yield f"{indent}   not fused with {number - 1}: {stage.obstacle}"
        if isinstance(stage.work, Repetition):
            yield from _listed(stage.work.stages, f"{indent}   ")


def _described(stage: Stage) -> str:
    work = stage.work
    if isinstance(work, Repetition):
        return f"{work.times} times:"
    if isinstance(work, Transfer):
        places = (
            "the device" if isinstance(each, Storage) else "the host"
            for each in (work.source, work.to)
        )
        return f"a copy of {display.size(work.nbytes)} from {' to '.join(places)}"
    assert isinstance(work, FusionGroup)
    runs = ((name, len(list(same))) for name, same in groupby(each.name for each in work.launches))
    names = " + ".join(name if count == 1 else f"{count} x {name}" for name, count in runs)
    return f"{names}, on shape {work.launches[0].shape}"
