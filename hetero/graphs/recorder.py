"""Records the launches and copies inside `ht.capture`, and refuses what a graph cannot replay."""

from typing import NamedTuple

import numpy as np

from hetero.backends.interface import Shape
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.walk import contains
from hetero.language.errors import DeviceError, Error
from hetero.runtime import registry
from hetero.runtime.arguments.flattening import Arguments
from hetero.runtime.device import deferred
from hetero.runtime.device.devices import Device, scope
from hetero.runtime.jit.specialisations import Definition
from hetero.runtime.launch.interceptors import Interceptor, Transfer
from hetero.runtime.launch.launch import Launch
from hetero.runtime.launch.submit import check_runnable, submit
from hetero.runtime.launcher import placed_launch
from hetero.runtime.memory import pinning

_MOST_UNROLLED_STEPS = 32


class RepeatedSteps(NamedTuple):
    steps: "list[Step]"
    times: int


Step = Launch | Transfer | RepeatedSteps


def repeated(steps: list[Step], times: int) -> list[Step]:
    """The steps of `times` rounds. A few rounds are unrolled, so that they can be fused."""
    has_loop = any(isinstance(each, RepeatedSteps) for each in steps)
    unrolled = 1 if has_loop else max(1, _MOST_UNROLLED_STEPS // len(steps))
    rounds, rest = divmod(times, unrolled)
    return [RepeatedSteps(steps * unrolled, rounds), *steps * rest] if rounds > 1 else steps * times


def run_one_by_one(steps: list[Step], device: Device) -> None:
    """Run steps as they were written, with no fusing, so that each can be checked."""
    for step in steps:
        if isinstance(step, RepeatedSteps):
            for _ in range(step.times):
                run_one_by_one(step.steps, device)
        elif isinstance(step, Transfer):
            step.queue()
        else:
            submit(step, device)


class Recorder(Interceptor):
    """Gets the work of a capture in place of the device. All of it must be for one device."""

    def __init__(self) -> None:
        self.device: Device | None = None
        self.steps: list[Step] = []

    def launch(self, definition: Definition, shape: Shape, arguments: Arguments) -> None:
        name = definition.function.__name__
        for each in arguments.list_parameters:
            raise Error(
                f"`{each.name}` of `{name}` is a ht.List, which cannot be captured: only Python "
                "can make it grow. Launch outside, or count with ht.atomic_add into a fixed array."
            )
        launch, named = placed_launch(definition, shape, arguments, self._default_device)
        for leaf, array in launch.arguments.arrays.items():
            if isinstance(array, np.ndarray):
                raise Error(
                    f"`{launch.arguments.names[leaf]}` of `{name}` is a NumPy array, which cannot "
                    "be captured: a graph runs later, without Python, on memory that it keeps. "
                    "Make a ht.array of it before the capture."
                )
            array.storage.own_memory()  # a graph keeps addresses, so the memory must not move later
        device = named.device if named else self._default_device()
        if contains(launch.variant.function.body, ir.Print):
            raise Error(
                f"`{name}` prints, which cannot be captured: a graph runs without Python. Store "
                "the values in an array."
            )
        check_runnable(launch, device)
        launch.warn_of_races()
        deferred.before_write(scope.pending, launch.written_storages)
        self.add([launch] if launch.count else [], device)

    def _default_device(self) -> Device:
        return self.device or registry.device_or_default(None)

    def transfer(self, transfer: Transfer) -> None:
        for side in (transfer.to, transfer.source):
            if isinstance(side, np.ndarray) and not pinning.is_pinned(side, transfer.device):
                raise Error(
                    "a copy with unpinned host memory cannot be captured, nor one that NumPy has "
                    "to convert or gather: a graph copies later, without Python. Copy before the "
                    "capture, or use a contiguous array of the same type from "
                    f'ht.pinned(shape, dtype, "{transfer.device}").'
                )
        for storage in transfer.reads:
            storage.own_memory()
        self.add([transfer], transfer.device)

    def add(self, steps: list[Step], device: Device) -> None:
        if self.device not in (None, device):
            raise DeviceError(
                f"this graph has work on {self.device}, and now gets some for {device}. Capture "
                "one graph for each device."
            )
        self.device = device
        self.steps += steps
