"""Turns the recorded steps of a graph into the commands that a backend replays."""

import math
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import groupby
from typing import Any, NamedTuple

from hetero.backends.interface import Copy, Executable, KernelCall, Recording
from hetero.graphs.recorder import Recorder
from hetero.graphs.stages import BoxedLaunches, Repetition, Stage
from hetero.graphs.timed import TimedCall, TimedLoop, TimedRecording
from hetero.runtime.device.devices import Device, scope, state_of
from hetero.runtime.device.reports import ErrorRecord, PendingError
from hetero.runtime.device.stream_state import Replay, StreamState
from hetero.runtime.launch.facts import KernelFacts
from hetero.runtime.launch.interceptors import Transfer
from hetero.runtime.launch.launch import Box, Launch
from hetero.runtime.launch.plan import LaunchPlan, Staged
from hetero.runtime.launch.submit import load, runs_of
from hetero.runtime.memory.storage import Storage

# Rough speeds, which err on the slow side. They only decide how much work is queued at once.
_COMMAND_SECONDS = 2e-6
_GPU_OPERATIONS, _OTHER_OPERATIONS = 1e12, 1e10  # per second
_COPIED_BYTES = 1e10  # per second


class _KernelCommand(NamedTuple):
    """A launch that is compiled and has its arguments, but no place to report errors yet."""

    launch_plan: LaunchPlan
    executable: Executable
    inputs: dict[str, Any]
    pending_error: PendingError | None
    box: Box


class _RepeatedPlan(NamedTuple):
    plan: "GraphPlan"
    times: int


class GraphPlan:
    """The commands of a graph. Making a plan compiles the kernels. It keeps the arrays alive."""

    def __init__(self, stages: Sequence[Stage], device: Device) -> None:
        self._device, self._seconds = device, 0.0
        self._reads: set[Storage] = set()
        self.writes: set[Storage] = set()
        self._hosts: list[object] = []
        self._has_stages = False
        self._pending_errors: list[PendingError] = []
        self._commands: list[_KernelCommand | Transfer | _RepeatedPlan] = []
        for work, _ in stages:
            if isinstance(work, Transfer):
                self._add_copy(work)
            elif isinstance(work, Repetition):
                self._add_inner(GraphPlan(work.stages, device), work.times)
            elif isinstance(work, BoxedLaunches):
                self._add_kernels(*work)
            else:
                launch = work.launch()
                self._add_kernels([(launch, launch.box)], work.launches)
        self._replays: dict[object, Replay] = {}
        self._timed: dict[ErrorRecord, list[TimedCall | TimedLoop | Copy]] = {}

    @property
    def is_shared(self) -> bool:
        """Whether another library can see some of its memory."""
        return any(each.is_shared for group in (self._reads, self.writes) for each in group)

    def replay_for(self, stream: StreamState) -> Replay:
        """The backend's recording of the commands for a stream, which is made at first use.

        If a kernel can fail, each thread gets a recording of its own, so that a failure is reported
        to the thread that ran the graph. So it does if a kernel has stages, which need memory.
        """
        errors = stream.own.error_log.queued
        key = errors if self._pending_errors or self._has_stages else stream
        if key not in self._replays:
            kept: list[object] = []
            recording = self._record(stream, errors, kept)
            reads = self._reads - self.writes
            self._replays[key] = Replay(
                recording, reads, self.writes, self._hosts, self._pending_errors, kept
            )
        return self._replays[key]

    def timed_replay_for(self, stream: StreamState) -> Replay:
        """The same commands, to be queued one by one so that the current profiler can time each."""
        errors = stream.own.error_log.queued
        if errors not in self._timed:
            self._timed[errors] = list(self._timed_commands(errors))
        commands, reads = self._timed[errors], self._reads - self.writes
        recording = TimedRecording(self._device, stream, commands, self._seconds)
        return Replay(recording, reads, self.writes, self._hosts, self._pending_errors, self)

    def _timed_commands(self, errors: ErrorRecord) -> Iterator[TimedCall | TimedLoop | Copy]:
        facts_of = cache(partial(KernelFacts, device=self._device))
        for command in self._commands:
            if isinstance(command, _RepeatedPlan):
                inner = command.plan
                yield TimedLoop(list(inner._timed_commands(errors)), command.times, inner._seconds)
            elif isinstance(command, Transfer):
                yield command.as_copy()
            else:
                # A launch that runs box by box, or in stages, is counted once.
                launch, box = command.launch_plan.launch, command.box
                calls = int(box.origin == launch.box.origin)
                share = math.prod(box.extent) / launch.count
                for call in _with_errors([command], errors):
                    assert isinstance(call, KernelCall)
                    yield TimedCall(call, facts_of(launch), calls, share)
                    calls, share = 0, 0

    def _record(self, stream: StreamState, errors: ErrorRecord, kept: list[object]) -> Recording:
        """Record the commands. Whatever must live as long as the recording is added to `kept`."""
        parts: list[tuple[Recording, int]] = []
        for is_inner, some in groupby(self._commands, lambda each: isinstance(each, _RepeatedPlan)):
            commands: list[Any] = list(some)
            if is_inner:
                parts += [(plan._record(stream, errors, kept), times) for plan, times in commands]
            else:
                kept.append(commands := list(_with_errors(commands, errors)))
                parts.append((stream.queue.record(commands, self._seconds), 1))
        kept.append(parts)
        is_flat = len(parts) == 1 and parts[0][1] == 1
        return parts[0][0] if is_flat else stream.queue.chain(parts, self._seconds)

    def _add_inner(self, plan: "GraphPlan", times: int) -> None:
        self._commands.append(_RepeatedPlan(plan, times))
        self._reads |= plan._reads
        self.writes |= plan.writes
        self._hosts += plan._hosts
        self._pending_errors += plan._pending_errors
        self._has_stages |= plan._has_stages
        self._seconds += plan._seconds * times

    def _add_copy(self, transfer: Transfer) -> None:
        self._commands.append(transfer)
        self._reads.update(transfer.reads)
        self.writes.update(transfer.writes)
        sides = (transfer.to, transfer.source)
        self._hosts += [each for each in sides if not isinstance(each, Storage)]
        self._seconds += _COMMAND_SECONDS + transfer.nbytes / _COPIED_BYTES

    def _add_kernels(self, calls: list[tuple[Launch, Box]], originals: list[Launch]) -> None:
        commands: dict[Launch, _KernelCommand] = {}
        rate = _GPU_OPERATIONS if state_of(self._device).properties.is_gpu else _OTHER_OPERATIONS
        for launch, box in calls:
            if launch not in commands:
                commands[launch] = self._command(launch)
            self._commands.append(commands[launch]._replace(box=box))
            self._seconds += _COMMAND_SECONDS + math.prod(box.extent) * launch.operations / rate
        # A fused kernel takes equal views once. If they are another library's memory, each still
        # has a storage of its own, which must learn of the write.
        for each in originals:
            self.writes.update(each.written_storages)

    def _command(self, launch: Launch) -> _KernelCommand:
        launch_plan = LaunchPlan(launch, state_of(self._device).hardware.compiler)
        executable, program = load(launch_plan, self._device), launch_plan.program
        staged = self._staged(launch_plan)
        pending_error = PendingError(program, launch.sizes) if program.failures else None
        self._pending_errors += [pending_error] if pending_error else []
        self._has_stages |= len(program.stages) > 1
        self._reads.update(staged.reads)
        self.writes.update(staged.writes)
        inputs = launch_plan.sizes | staged.inputs
        return _KernelCommand(launch_plan, executable, inputs, pending_error, launch.box)

    def _staged(self, launch_plan: LaunchPlan) -> Staged:
        """Place a launch's arrays. If one must be copied first, that copy becomes a command."""
        recorder = Recorder()
        scope.enter_interceptor(recorder, is_capturing=True)
        try:
            staged = Staged(launch_plan, self._device)
        finally:
            scope.leave()
        for transfer in recorder.steps:
            assert isinstance(transfer, Transfer)
            self._add_copy(transfer)
        return staged


def _with_errors(
    commands: list[_KernelCommand | Transfer], errors: ErrorRecord
) -> Iterator[KernelCall | Copy]:
    """The commands as a backend takes them, with each kernel reporting failures to `errors`."""
    for command in commands:
        if isinstance(command, Transfer):
            yield command.as_copy()
            continue
        launch_plan, executable, inputs, pending_error, box = command
        reporting = errors.inputs(launch_plan.program, pending_error)
        yield from runs_of(launch_plan, executable, inputs | reporting, box)
