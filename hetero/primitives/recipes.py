"""Plans an operation once for arrays of given forms, and writes a function that repeats it.

Choosing the kernels, views and temporary arrays of a small reduction takes many times as long as
launching them. So a planner only notes the steps in a `Recipe`, with `Operand`s in place of arrays.
The steps become a function, whose launches take the usual path. For example:

    def run(array_0, array_1):
        array_2 = allocate()
        launch((DeviceArgument(array_2), view(array_1), np.add, 33))
        launch((view(array_0), DeviceArgument(array_2), np.add, 33))
"""

from collections.abc import Callable, Hashable
from functools import lru_cache
from types import CodeType, SimpleNamespace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hetero.backends.interface import Shape
from hetero.runtime.arguments.flattening import AnyArray
from hetero.runtime.device.devices import Device, scope
from hetero.runtime.kernel import Kernel, new_launcher
from hetero.runtime.launcher import launch_with_values
from hetero.runtime.memory.storage import (
    DeviceArgument,
    Form,
    HostArray,
    Region,
    address_of,
    allocator,
    dense_form,
    form_of_view,
)

_MOST_REMEMBERED = 2048

Routine = Callable[..., Any]
Value = TypeVar("Value")


class Operand(NamedTuple):
    """A view of one of a recipe's arrays. `shift` counts bytes from that array's first element."""

    name: str
    dtype: np.dtype[Any]
    shape: Shape
    strides: Shape
    shift: int = 0

    def like(self, dtype: np.dtype[Any], shape: Shape, strides: Shape, shift: int = 0) -> "Operand":
        return Operand(self.name, dtype, shape, strides, self.shift + shift)


class NumberParameter(NamedTuple):
    name: str


class Recipe:
    """The steps of an operation on `device`. Parameters come in the order of their declaration."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._parameters: list[str] = []
        self._lines: list[str] = []
        self._forms: dict[str, Form] = {}
        self._namespace: dict[str, Any] = {
            "scope": scope,
            "device": device,
            "own": (device, None),
            "DeviceArgument": DeviceArgument,
        }

    def array(self, form: Form) -> Operand:
        """Declare a parameter, which takes any array of that form."""
        operand = self._operand(form)
        self._parameters.append(operand.name)
        return operand

    def number(self) -> NumberParameter:
        self._parameters.append(name := f"number_{len(self._parameters)}")
        return NumberParameter(name)

    def allocate(self, shape: Shape, dtype: np.dtype[Any]) -> Operand:
        operand = self._operand(dense_form(self.device, shape, dtype))
        self._lines.append(
            f"{operand.name} = {self._known(allocator(self.device, shape, dtype))}()"
        )
        return operand

    def launch(self, kernel: Kernel, shape: Shape, *arguments: object) -> None:
        launcher = self._known(new_launcher(kernel, shape))
        values = "".join(f"{self._argument(each)}, " for each in arguments)
        self._lines.append(f"{self._known(launch_with_values)}({launcher}, ({values}))")

    def call(self, function: Routine, *arguments: object) -> None:
        """Call an ordinary function. It gets arrays as a kernel would."""
        self._lines.append(f"{self._known(function)}({', '.join(map(self._argument, arguments))})")

    def finished(self) -> Routine:
        # Naming the device overrides an enclosing `with`, but takes longer than a launch.
        test = "scope.device is not device or scope.interceptor"
        if all(form[0] for form in self._forms.values()):
            test = "scope.summary is not None and (scope.device not in own or scope.interceptor)"
        steps = [*self._lines, "return"]
        lines = [f"if {test}:", "    with device:", *(f"        {each}" for each in steps), *steps]
        text = "\n    ".join([f"def run({', '.join(self._parameters)}):", *lines])
        exec(_compiled(text), self._namespace)
        routine: Routine = self._namespace.pop("run")
        return routine

    def _operand(self, form: Form) -> Operand:
        self._forms[name := f"array_{len(self._forms)}"] = form
        _, dtype, strides, _, _, shape = form
        return Operand(name, dtype, shape, strides)

    def _known(self, value: object) -> str:
        self._namespace[name := f"known_{len(self._namespace)}"] = value
        return name

    def _argument(self, value: object) -> str:
        if isinstance(value, NumberParameter):
            return value.name
        if not isinstance(value, Operand):
            return self._known(value)
        name, view = value.name, value[1:]
        device, dtype, strides, _, _, shape = form = self._forms[name]
        if view == (dtype, shape, strides, 0):
            return f"DeviceArgument({name})" if device else name
        return f"{self._known(_device_view(form, *view) if device else _host_view(*view))}({name})"


def form_of(array: AnyArray) -> Form:
    """All that a recipe depends on. A NumPy array has no device."""
    if isinstance(array, Region):
        return array.form
    return None, array.dtype, array.strides, None, 0, array.shape


def remember(table: dict[Any, Value], key: Hashable, value: Value) -> Value:
    if len(table) >= _MOST_REMEMBERED:
        table.clear()
    table[key] = value
    return value


@lru_cache(maxsize=256)
def _compiled(text: str) -> CodeType:
    return compile(text, "<hetero recipe>", "exec")


@lru_cache(maxsize=1024)
def _device_view(
    of: Form, dtype: np.dtype[Any], shape: Shape, strides: Shape, shift: int
) -> Callable[[Region], DeviceArgument]:
    """A function that makes this view of a region. The region keeps it for the next call."""
    form, token = form_of_view(of, dtype, shape, strides, shift), object()

    def view(region: Region) -> DeviceArgument:
        maker, argument = region.last_view
        if maker is not token:
            offset = region.offset + shift
            seen = Region(region.storage, dtype, shape, strides, offset, region.blocks, form)
            region.last_view = token, (argument := DeviceArgument(seen))
        return argument

    return view


def _host_view(
    dtype: np.dtype[Any], shape: Shape, strides: Shape, shift: int
) -> Callable[[HostArray], HostArray]:
    interface = {"shape": shape, "strides": strides, "typestr": dtype.str, "version": 3}

    def view(array: HostArray) -> HostArray:
        if array.flags.forc:  # only such an array is a buffer, which is ten times as quick
            return np.ndarray(shape, dtype, array, shift, strides)
        data = address_of(array) + shift, not array.flags.writeable
        holder = SimpleNamespace(__array_interface__=interface | {"data": data}, of=array)
        return np.asarray(holder).view(dtype)  # `typestr` cannot name bfloat16

    return view
