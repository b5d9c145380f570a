"""Launch stubs for launches whose lengths keep changing, such as those over slices of an array.

The arrays must keep their types and strides. Their shapes and the launch's shape are read on each
call, so these stubs get a guard for every rule that depends on a length.
"""

from collections.abc import Callable
from typing import Any

from hetero.backends.interface import Shape, Workload
from hetero.compiler.signature import input_key
from hetero.runtime.arguments.flattening import AnyArray
from hetero.runtime.device.devices import Device, state_of
from hetero.runtime.device.reports import PendingError
from hetero.runtime.launch.facts import KernelFacts
from hetero.runtime.launch.launch import Launch
from hetero.runtime.launch.rules import Rule, lengths_of
from hetero.runtime.launch.stubs import StubWriter
from hetero.runtime.launch.submit import Repeat
from hetero.runtime.memory.storage import Region

_MOST_STUBS = 8
_LAUNCHES_FOR_ONE = 4  # between two new stubs, which limits the cost if no stub ever fits


class Resizings:
    """The resizing stubs of one kernel."""

    def __init__(self) -> None:
        self._stubs: tuple[Callable[[Shape, tuple[Any, ...]], bool], ...] = ()
        self._launches = 0  # since the last stub was made
        self._has_missed = False

    def run(self, shape: Shape, values: tuple[Any, ...]) -> bool:
        """Try each stub, and return whether one of them has done the launch."""
        self._launches += 1
        for stub in self._stubs:
            if stub(shape, values):
                self._has_missed = False
                return True
        self._has_missed = True
        return False

    def learn(self, launch: Launch, device: Device, repeat: Repeat) -> None:
        is_lifted = len(repeat.program.function.axes) > len(launch.box.extent)
        if self._has_missed and self._launches >= _LAUNCHES_FOR_ONE and not is_lifted:
            stub = _ResizingStubWriter(launch, repeat.inputs).for_repeat(device, repeat)
            self._stubs = (stub, *self._stubs[: _MOST_STUBS - 1])
            self._launches = 0


class _ResizingStubWriter(StubWriter):
    parameters = "shape, arguments"
    keeps_threads = False

    def read_arguments(self) -> None:
        axes = range(len(self.launch.shape))
        self.require(f"len(shape) == {len(axes)}")
        self._read("shape", [input_key("size", axis) for axis in axes])
        self._read("shape", extents := [input_key("extent", axis) for axis in axes])
        self.varying["count"] = f"({' * '.join(extents) or 1})"
        super().read_arguments()
        for first, second, _, _ in self.launch.overlaps:
            (low, high), (other_low, other_high) = self._bounds(first), self._bounds(second)
            self.varying[input_key("start", first, second)] = f"({low} - {other_high} + 1)"
            self.varying[input_key("stop", first, second)] = f"({high} - {other_low})"

    def _read(self, shape: str, keys: list[str]) -> None:
        self.lines.append(f"[{', '.join(keys)}] = {shape}")
        self.varying |= {key: key for key in keys}

    def check_form(self, name: str, array: AnyArray, leaf: int) -> None:
        if isinstance(array, Region):
            self.lines.append(f"{name} = {name}.computed()")
            self.require(f"{name}.form[:-1] == {self.known(array.form[:-1])}")
        else:
            self.require_same(name, array, "dtype", "strides")
        self._read(f"{name}.shape", lengths_of(leaf, array))

    def check_tensor_form(self, name: str, tensor: Any, leaf: int) -> None:
        """The strides are those that were compiled in. DLPack may change that of a length of 1."""
        array = self.launch.arguments.arrays[leaf]
        strides = tuple(each // array.dtype.itemsize for each in array.strides)
        self.require(f"{name}.stride() == {self.known(strides)}")
        self._read(f"{name}.shape", lengths_of(leaf, array))

    def test_for(self, rule: Rule) -> str:
        """Shapes change here, so a slow test has to be made again whenever the quick one fails."""
        if rule.slow_test and (
            self.varies(rule.test) or not rule.evaluate(rule.test, self.launch.sizes)
        ):
            return f"{rule.test} or {rule.slow_test}"
        return super().test_for(rule)

    def _bounds(self, leaf: int) -> tuple[str, str]:
        """The code that computes the two results of `byte_bounds` for an array."""
        array = self.launch.arguments.arrays[leaf]
        lows, highs = ["0"], [str(array.dtype.itemsize)]
        for length, stride in zip(lengths_of(leaf, array), array.strides, strict=True):
            (lows if stride < 0 else highs).append(f"({length} - 1) * {self.known(stride)}")
        return f"({' + '.join(lows)})", f"({' + '.join(highs)})"

    def find_stream(self, device: Device, repeat: Repeat) -> None:
        self.check_scope()
        executable, group = self.known(repeat.executable), self.known(repeat.workload.group)
        extent = "".join(f"{input_key('extent', axis)}, " for axis in repeat.program.order)
        operations = self.varying.get("operations") or self.known(self.launch.operations)
        self.lines.append(f"workload = {self.known(Workload)}(({extent}), {operations}, {group})")
        self.require(f"{executable}.oversized_axis(workload) is None")
        self.lines.append(f"stream = {self.known(state_of(device))}.stream")
        facts = self.known(KernelFacts(self.launch, device))
        share = f"{self.varying['count']} / {self.known(self.launch.count)}"
        self.lines += [
            "if is_watched and scope.profiler:",
            f"    run = scope.profiler.bind(stream, ({executable}, workload), {facts}, 1, {share})",
            f"else: run = {executable}.bind(stream.queue, workload)",
        ]

    def pending_error(self, repeat: Repeat) -> str:
        """Each launch needs a `PendingError` of its own, since an error message gives shapes."""
        self.require("not record.is_crowded")
        keys = sorted({key for each in repeat.program.failures for key in each.shape})
        sizes = ", ".join(f"{key!r}: {key}" for key in keys)
        program = self.known(repeat.program)
        self.lines.append(f"pending_error = {self.known(PendingError)}({program}, {{{sizes}}})")
        self.varying["launch_id"] = "pending_error.launch_id"
        return "pending_error"
