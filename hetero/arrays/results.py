"""Checks what library functions are given, and allocates their results."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Number
from typing import Any

import numpy as np

from hetero.arrays import transfers
from hetero.arrays.array import Array
from hetero.compiler.signature import is_supported
from hetero.language.errors import DeviceError
from hetero.runtime.arguments import stand_ins, tensors
from hetero.runtime.arguments.flattening import AnyArray, as_array
from hetero.runtime.arguments.overlaps import check_writable
from hetero.runtime.device.devices import Device, scope
from hetero.runtime.dtypes import check_size, element_type
from hetero.runtime.launch.interceptors import refuse_in_capture
from hetero.runtime.memory.storage import DeviceArgument, Region, new_host_array, region_of
from hetero.runtime.support import display


def operand(value: object, subject: str, *, takes_records: bool = False) -> AnyArray:
    if isinstance(value, DeviceArgument) and not (region := region_of(value)).dtype.names:
        return region
    if type(value) is np.ndarray and is_supported(value.dtype) and not scope.is_capturing:
        return value
    if stand_ins.needs_spread(value):
        stand_ins.refuse(value, subject, "a kernel, ht.reduce or ht.scan")
    if not transfers.is_array(value):
        converts = isinstance(value, list | tuple | range | Number) or hasattr(value, "__array__")
        host = "np.array(...) of it" if converts else "a NumPy array"
        raise TypeError(f"{subject} is {display.kind_of(value)}. Pass {host}, or a device array.")
    array = as_array(value, subject)
    if isinstance(array, np.ndarray):
        refuse_in_capture(f"{subject}, a NumPy array,", "Make a ht.array of it before the capture.")
    if element_type(array.dtype, subject).names and not takes_records:
        raise TypeError(f"{subject} holds records. Pass their fields: a['x'].")
    return array


def destination(out: object) -> AnyArray:
    if not (transfers.is_array(out) or stand_ins.needs_spread(out)):
        raise TypeError(
            f"out is {display.kind_of(out)}, which cannot be written in place. Pass an array, such "
            "as one from np.empty or ht.empty, or pass no out and use what is returned."
        )
    to = operand(out, "out", takes_records=True)
    tensors.note_write(out)
    return to


def check_output(to: AnyArray, shape: tuple[int, ...], inputs: Sequence[AnyArray]) -> None:
    """Check the device, shape and writability of `out`, but not its dtype."""
    device_of([*inputs, to])
    if to.shape != shape:
        raise ValueError(f"out has shape {to.shape}, but the result has shape {shape}.")
    check_writable(to, "out", "this call")


def room_for(
    out: object, shape: tuple[int, ...], dtype: np.dtype[Any], inputs: Sequence[AnyArray]
) -> AnyArray:
    """Check and return `out`. If it is None, allocate an array on the device of the inputs."""
    if out is None:
        return allocator_on(device_of(inputs), shape, dtype)()
    check_output(result := destination(out), shape, inputs)
    if element_type(result.dtype, "out") != dtype:
        raise TypeError(f"out is {result.dtype}, but the result is {dtype}.")
    return result


def allocator_on(
    device: Device | None, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> Callable[[], AnyArray]:
    """A function that allocates such an array. With no device, it is a NumPy array."""
    if device:
        return transfers.checked_allocator(device, shape, dtype)
    check_size(shape, dtype.itemsize)
    return partial(new_host_array, shape, dtype)


def device_of(arrays: Sequence[AnyArray]) -> Device | None:
    devices = [*{each.device: 0 for each in arrays if isinstance(each, Region)}]
    if len(devices) > 1:
        raise DeviceError(
            f"the arrays are on {devices[0]} and on {devices[1]}. Move them with .to(device)."
        )
    if devices and scope.device not in (None, devices[0]):
        raise DeviceError(
            f"the arrays are on {devices[0]}, but the enclosing `with` names {scope.device}. "
            "Move them with .to(device)."
        )
    return devices[0] if devices else None


def given_back(result: AnyArray, out: object) -> Any:
    """What the user gets: `out` if it was given. A 0-d result on the host becomes a scalar."""
    if out is not None:
        return out
    return Array(result) if isinstance(result, Region) else result if result.ndim else result[()]
