"""From recorded steps to the commands that a backend replays."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from hetero.backends.interface import Copy, Executable, Run
from hetero.graphs.fusing import Group
from hetero.graphs.recorder import Recorder, Step
from hetero.runtime.channels import Channel, Replay
from hetero.runtime.devices import Device, scope
from hetero.runtime.interceptors import Transfer
from hetero.runtime.launch import Launch
from hetero.runtime.reports import Suspect
from hetero.runtime.staging import Layout, Staged
from hetero.runtime.storage import Storage
from hetero.runtime.submit import load, runs_of

# Round figures, on the slow side. They only decide how much is queued at once.
_COMMAND_SECONDS = 2e-6
_GPU_OPERATIONS, _OTHER_OPERATIONS = 1e12, 1e10  # a second
_COPIED_BYTES = 1e10


class Stage(NamedTuple):
    """One command's worth of steps, and why it did not join the one before."""

    work: Group | Transfer
    obstacle: str | None


class _Kernel(NamedTuple):
    layout: Layout
    executable: Executable
    inputs: dict[str, Any]
    suspect: Suspect | None


def stages_of(steps: Sequence[Step], device: Device, *, fuse: bool) -> list[Stage]:
    stages: list[Stage] = []
    for step in steps:
        if isinstance(step, Transfer):
            stages.append(Stage(step, None))
            continue
        before = stages[-1].work if stages else None
        if isinstance(before, Group):
            obstacle = before.obstacle(step) if fuse else "fuse=False"
            if obstacle is None:
                before.add(step)
                continue
        else:
            obstacle = before and "a copy comes between"
        stages.append(Stage(Group(step, device), obstacle))
    return stages


class Plan:
    """Making one compiles all its kernels. It keeps every array alive."""

    def __init__(self, stages: Sequence[Stage], device: Device) -> None:
        self._device, self._seconds = device, 0.0
        self._reads: set[Storage] = set()
        self._writes: set[Storage] = set()
        self._commands: list[_Kernel | Transfer] = []
        for work, _ in stages:
            if isinstance(work, Transfer):
                self._add_copy(work)
            else:
                self._add_kernel(work)
        self._replays: dict[Channel, Replay] = {}

    @property
    def is_shared(self) -> bool:
        """Whether another library can see some of its memory."""
        return any(each.is_shared for group in (self._reads, self._writes) for each in group)

    def replay_for(self, channel: Channel) -> Replay:
        if channel not in self._replays:
            commands = list(self._commands_for(channel))
            sides = (
                side
                for each in self._commands
                if isinstance(each, Transfer)
                for side in (each.to, each.source)
            )
            self._replays[channel] = Replay(
                channel.queue.record(commands, self._seconds),
                self._reads - self._writes,
                self._writes,
                [each for each in sides if not isinstance(each, Storage)],
                [
                    each.suspect
                    for each in self._commands
                    if isinstance(each, _Kernel) and each.suspect
                ],
                commands,
            )
        return self._replays[channel]

    def _commands_for(self, channel: Channel) -> Iterator[Run | Copy]:
        for command in self._commands:
            if isinstance(command, Transfer):
                yield command.as_copy()
                continue
            layout, executable, inputs, suspect = command
            reporting = {
                "errors": channel.errors.memory.handle,
                "ticket": suspect and suspect.ticket,
            }
            yield from runs_of(layout, executable, inputs | reporting)

    def _add_copy(self, transfer: Transfer) -> None:
        self._commands.append(transfer)
        self._reads.update(transfer.reads)
        self._writes.update(transfer.writes)
        self._seconds += _COMMAND_SECONDS + transfer.nbytes / _COPIED_BYTES

    def _add_kernel(self, group: Group) -> None:
        launch, device = group.launch(), self._device
        layout = Layout(launch, device._hardware.compiler)
        executable = load(layout, device)
        staged = self._staged(layout)
        suspect = Suspect(layout.program, launch.sizes) if layout.program.failures else None
        self._commands.append(_Kernel(layout, executable, layout.sizes | staged.inputs, suspect))
        self._reads.update(staged.reads)
        self._writes.update(staged.writes)
        for each in group.launches:  # equal views of another library's memory have own storages
            self._note_writes(each)
        rate = _GPU_OPERATIONS if device._facts.is_gpu else _OTHER_OPERATIONS
        self._seconds += _COMMAND_SECONDS + launch.count * launch.operations / rate

    def _note_writes(self, launch: Launch) -> None:
        arrays: Any = launch.arguments.arrays
        self._writes.update(arrays[leaf].storage for leaf in launch.specialisation.writes)

    def _staged(self, layout: Layout) -> Staged:
        """The copies of overlapping arguments become commands too."""
        recorder = Recorder()
        scope.enter_interceptor(recorder, is_capturing=True)
        try:
            staged = Staged(layout, self._device)
        finally:
            scope.leave()
        for transfer in recorder.steps:
            assert isinstance(transfer, Transfer)
            self._add_copy(transfer)
        return staged
