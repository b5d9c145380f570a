"""Checks what library functions are given, and makes room for their results."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hetero.arrays import transfers
from hetero.arrays.array import Array
from hetero.language.errors import DeviceError
from hetero.runtime.arguments import AnyArray, as_array
from hetero.runtime.devices import scope
from hetero.runtime.dtypes import element_type
from hetero.runtime.foreign import is_foreign
from hetero.runtime.interceptors import refuse_in_capture
from hetero.runtime.storage import Region, is_read_only, new_host_array


def operand(value: object, subject: str, *, takes_records: bool = False) -> AnyArray:
    if not isinstance(value, np.ndarray | Array) and not is_foreign(value):
        raise TypeError(
            f"{subject} is a {type(value).__name__}. Pass np.array(...) of it, or a device array."
        )
    array = as_array(value, subject)
    if isinstance(array, np.ndarray):
        refuse_in_capture(f"{subject}, a NumPy array,", "Make a ht.array of it before the capture.")
    if element_type(array.dtype, subject).names and not takes_records:
        raise TypeError(f"{subject} holds records. Pass their fields: a['x'].")
    return array


def room_for(
    out: object, shape: tuple[int, ...], dtype: np.dtype[Any], inputs: Sequence[AnyArray]
) -> AnyArray:
    """`out` once it is checked, or else a new array where the inputs are."""
    result = None if out is None else operand(out, "out", takes_records=True)
    devices = [*{each.device: 0 for each in (*inputs, result) if isinstance(each, Region)}]
    if len(devices) > 1:
        raise DeviceError(
            f"the arrays are on {devices[0]} and on {devices[1]}. Move them with .to(device)."
        )
    if devices and scope.device not in (None, devices[0]):
        raise DeviceError(
            f"the arrays are on {devices[0]}, but the enclosing `with` names {scope.device}. "
            "Move them with .to(device)."
        )
    if result is None:
        if devices:
            return transfers.allocate(devices[0], shape, dtype)
        return new_host_array(shape, dtype)
    if result.shape != shape:
        raise ValueError(f"out has shape {result.shape}, but the result has shape {shape}.")
    if element_type(result.dtype, "out") != dtype:
        raise TypeError(f"out is {result.dtype}, but the result is {dtype}.")
    if is_read_only(result):
        raise ValueError("out is read-only.")
    return result


def given_back(result: AnyArray, out: object) -> Any:
    """A whole reduction on the host is a NumPy scalar, as NumPy's own is."""
    if out is not None:
        return out
    return Array(result) if isinstance(result, Region) else result if result.ndim else result[()]
