"""Plays a graph's commands from Python, since a backend's recording has no times for its parts."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from hetero.backends.interface import Copy, KernelCall, Playback, Recording
from hetero.language.errors import Error
from hetero.runtime.device.devices import Device, scope, state_of
from hetero.runtime.device.stream_state import StreamState
from hetero.runtime.device.timing import direction_of
from hetero.runtime.launch.facts import KernelFacts

_MOST_BRIEF_CALLS = 16
_MOST_QUEUED_SECONDS = 0.25  # by a cautious estimate; work that is queued cannot be stopped


class TimedCall(NamedTuple):
    call: KernelCall
    facts: KernelFacts
    calls: int  # the launches that it counts as
    share: float  # of its launch's bytes


class TimedLoop(NamedTuple):
    commands: "Sequence[TimedCall | TimedLoop | Copy]"
    times: int
    seconds: float  # an estimate for one round


class TimedRecording(Recording):
    """One run of a graph, for the profiler of the thread that makes this."""

    def __init__(
        self,
        device: Device,
        stream: StreamState,
        commands: Sequence[TimedCall | TimedLoop | Copy],
        seconds: float,
    ) -> None:
        self._device, self._stream, self._seconds = device, stream, seconds
        self._is_flat = not any(isinstance(each, TimedLoop) for each in commands)
        self._playback = Playback()
        self._steps = list(map(self._step, commands))

    def is_brief(self, times: int) -> bool:
        is_short = times * len(self._steps) <= _MOST_BRIEF_CALLS
        is_short &= (times - 1) * self._seconds < _MOST_QUEUED_SECONDS
        return is_short and self._is_flat and not state_of(self._device).is_host

    def play(self, times: int, playback: Playback) -> None:
        state = state_of(self._device)
        self._playback = playback
        if state.is_host:
            playback.abort = partial(state.hardware.stop_launch, threading.get_ident())
        playback.begin()
        try:
            self._repeat(self._steps, times, self._seconds)
        except Error:  # the run's event tells of a stop
            if not playback.is_stopped:
                raise
        finally:
            playback.abort = None

    def _step(self, command: TimedCall | TimedLoop | Copy) -> Callable[[], None]:
        profiler, stream = scope.profiler, self._stream
        if isinstance(command, TimedLoop):
            steps = list(map(self._step, command.commands))
            return partial(self._repeat, steps, command.times, command.seconds)
        if isinstance(command, Copy):
            details = direction_of(command), "", command.nbytes
            run = profiler.bind_copy(self._device, stream, stream.queue.copy, *details)
            return partial(run, command)
        (executable, workload, values), *counts = command
        return partial(profiler.kept(stream, (executable, workload), *counts), *values)

    def _repeat(self, steps: list[Callable[[], None]], times: int, seconds: float) -> None:
        between_drains = max(1, int(_MOST_QUEUED_SECONDS / max(seconds, 1e-9)))
        for done in range(times):
            if self._playback.is_stopped:
                raise Error("this run was stopped.")
            if done and not done % between_drains:
                self._stream.queue.synchronize()
            for step in steps:
                step()
