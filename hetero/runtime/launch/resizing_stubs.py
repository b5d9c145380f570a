"""Shortcuts for launches whose lengths keep changing, as over slices or a triangle.

The arrays keep their types and strides, but their shapes and the launch's are read each time. So
the generated code has to repeat every test that `Launch` makes of a shape.
"""

import math
from collections.abc import Callable
from typing import Any

from hetero.backends.interface import Shape, Workload
from hetero.compiler.ir.nodes import LONGEST_AXIS
from hetero.compiler.signature import input_key
from hetero.runtime.arguments.flattening import AnyArray
from hetero.runtime.arguments.overlaps import may_share, overlaps_itself
from hetero.runtime.device.devices import Device, state_of
from hetero.runtime.device.reports import PendingError
from hetero.runtime.launch.launch import Launch
from hetero.runtime.launch.stubs import DRIFT, Writer
from hetero.runtime.launch.submit import Repeat
from hetero.runtime.memory.storage import Region

_MOST_STUBS = 8
_LAUNCHES_FOR_ONE = 4  # so that making them costs little even where none ever fits


class Resizings:
    """Those of one kernel."""

    def __init__(self) -> None:
        self._stubs: tuple[Callable[[Shape, tuple[Any, ...]], bool], ...] = ()
        self._launches = 0  # since the last was made
        self._has_missed = False

    def run(self, shape: Shape, values: tuple[Any, ...]) -> bool:
        """Whether one has done the launch."""
        self._launches += 1
        for stub in self._stubs:
            if stub(shape, values):
                self._has_missed = False
                return True
        self._has_missed = True
        return False

    def learn(self, launch: Launch, device: Device, repeat: Repeat) -> None:
        if self._has_missed and self._launches >= _LAUNCHES_FOR_ONE:
            stub = _Writer(launch, repeat.inputs).for_repeat(device, repeat)
            self._stubs = (stub, *self._stubs[: _MOST_STUBS - 1])
            self._launches = 0


class _Writer(Writer):
    parameters = "shape, arguments"

    def check_arguments(self) -> None:
        self._arrays: dict[int, str] = {}
        self._check_shape()
        super().check_arguments()
        for key, length in self.launch.specialisation.translation.fixed.items():
            self.require(f"{self.varying.get(key, length)} == {length}")

    def _check_shape(self) -> None:
        launch, specialisation = self.launch, self.launch.specialisation
        sizes = [input_key("size", axis) for axis in range(len(launch.shape))]
        self.require(f"len(shape) == {len(sizes)}")
        self._read("shape", sizes)
        extents = [input_key("extent", axis) for axis in range(len(sizes))]
        self._read("shape", extents)
        function = specialisation.proved.function
        for number, (size, length) in enumerate(zip(sizes, launch.shape, strict=True)):
            side = function.axes[number].side
            self.require(f"{size} > 0", *[f"{size} % {side} == 0"] * bool(function.group))
            if number not in specialisation.translation.axes_asked:
                self.require(f"{size} <= {length}")

    def _read(self, shape: str, keys: list[str]) -> None:
        self.lines.append(f"[{', '.join(keys)}] = {shape}")
        self.varying |= {key: key for key in keys}

    def check_form(self, name: str, array: AnyArray, leaf: int) -> None:
        if isinstance(array, Region):
            self.require(f"{name}.form[:-1] == {self.known(array.form[:-1])}")
        else:
            self.require_same(name, array, "dtype", "strides")
        self._arrays[leaf] = name
        self._read(f"{name}.shape", _lengths(leaf, array))
        for length, stride in zip(_lengths(leaf, array), array.strides, strict=True):
            if not stride:  # memory bounds any other length
                self.require(f"{length} <= {LONGEST_AXIS}")
        is_plain = array.strides == (array.dtype.itemsize,)
        if leaf in self.launch.specialisation.writes and not is_plain:
            self.require(f"not {self.known(overlaps_itself)}({name})")

    def check_overlaps(self) -> None:
        for first, second, distance, touching in self.launch.overlaps:
            one, other = self._arrays[first], self._arrays[second]
            now = f"{self.addresses[second]} - {self.addresses[first]}"
            if distance == 0 and distance in touching:  # one array, passed twice
                self.require(f"{now} == 0", f"{one}.shape == {other}.shape")
                continue
            (low, high), (other_low, other_high) = self._bounds(first), self._bounds(second)
            are_apart = f"not {low} - {other_high} < {now} < {high} - {other_low}"
            self.require(f"({are_apart} or not {self.known(may_share)}({one}, {other}))")

    def _bounds(self, leaf: int) -> tuple[str, str]:
        """Expressions for `byte_bounds`."""
        array = self.launch.arguments.arrays[leaf]
        lows, highs = ["0"], [str(array.dtype.itemsize)]
        for length, stride in zip(_lengths(leaf, array), array.strides, strict=True):
            (lows if stride < 0 else highs).append(f"({length} - 1) * {self.known(stride)}")
        return f"({' + '.join(lows)})", f"({' + '.join(highs)})"

    def check_work(self) -> None:
        """With much more, other strides may be worth compiling in."""
        launch = self.launch
        self.lines.append(f"operations = max(1, {launch.variant.operations})")
        work = launch.count * launch.operations
        least, most = self.known(work // DRIFT * self.may_dispatch), self.known(work * DRIFT)
        self.require(f"{least} <= {self.known(math.prod)}(shape) * operations <= {most}")

    def find_stream(self, device: Device, repeat: Repeat) -> None:
        self.check_scope()
        executable, group = self.known(repeat.executable), self.known(repeat.workload.group)
        extent = "".join(f"{input_key('extent', axis)}, " for axis in repeat.program.order)
        self.lines.append(f"workload = {self.known(Workload)}(({extent}), operations, {group})")
        self.require(f"{executable}.oversized_axis(workload) is None")
        self.lines.append(f"stream = {self.known(state_of(device))}.stream")
        self.lines.append(f"run = {executable}.bind(stream.queue, workload)")

    def pending_error(self, repeat: Repeat) -> str:
        """Each launch needs its own, since a message gives the shapes."""
        self.require("not record.is_crowded")
        keys = sorted({key for each in repeat.program.failures for key in each.shape})
        sizes = ", ".join(f"{key!r}: {key}" for key in keys)
        program = self.known(repeat.program)
        self.lines.append(f"pending_error = {self.known(PendingError)}({program}, {{{sizes}}})")
        self.varying["launch_id"] = "pending_error.launch_id"
        return "pending_error"


def _lengths(leaf: int, array: AnyArray) -> list[str]:
    return [input_key("shape", leaf, axis) for axis in range(len(array.shape))]
