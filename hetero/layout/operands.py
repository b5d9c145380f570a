"""Checks what the layout functions are given, and allocates their results."""

import operator
from typing import Any

import numpy as np

from hetero.arrays import results
from hetero.arrays.array import Array
from hetero.compiler.signature import canonical
from hetero.runtime import registry
from hetero.runtime.arguments.flattening import AnyArray, fields_of
from hetero.runtime.device.devices import Device
from hetero.runtime.dtypes import element_type
from hetero.runtime.memory.storage import HostArray, Region, outline_of, region_of

Operand = Array | HostArray


def operand(value: object, subject: str) -> Operand:
    return _public(results.operand(value, subject, takes_records=True))


def _public(array: AnyArray) -> Operand:
    return Array(array) if isinstance(array, Region) else array


def _inner(array: Operand) -> AnyArray:
    return region_of(array) if isinstance(array, Array) else array


def whole_number(value: Any, name: str, least: int = 1) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an int, not {value!r}.") from None
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}.")
    return number


def split_evenly(flat: Operand, subject: str, count: int | None) -> int:
    """The length of each of the `count` fields in a flat buffer."""
    if count is None:
        raise ValueError(f"{subject} is one flat buffer: say how many fields it has, with count=.")
    if len(flat) % count:
        raise ValueError(f"count={count} does not divide the {len(flat)} elements of {subject}.")
    return len(flat) // count


def check_alike(fields: list[Operand]) -> None:
    first = fields[0]
    for number, field in enumerate(fields):
        if field.ndim != 1:
            raise ValueError(f"field {number} has shape {field.shape}, but each field must be 1-D.")
        if len(field) != len(first):
            raise ValueError(
                f"field {number} has length {len(field)}, but field 0 has length {len(first)}."
            )
        if element_type(field.dtype, "a field") != element_type(first.dtype, "a field"):
            raise TypeError(f"field {number} is {field.dtype}, but field 0 is {first.dtype}.")


def result_for(out: object, shape: tuple[int, ...], inputs: list[Operand]) -> Operand:
    """Check and return `out`. If it is None, allocate an array on the device of the inputs."""
    arrays = list(map(_inner, inputs))
    return _public(results.room_for(out, shape, element_type(inputs[0].dtype, "a field"), arrays))


def numbers_of(records: Operand) -> list[Operand]:
    """Split records into one view for each number that a record holds."""
    fields = fields_of(_inner(records))
    return [
        _public(field)[(..., *index)]
        for field in fields
        for index in np.ndindex(field.shape[records.ndim :])
    ]


def device_of(arrays: list[Operand]) -> Device | None:
    holders = (each.device for each in arrays if isinstance(each, Array))
    return next(holders, None) or registry.current_device()


def movable(*arrays: Operand) -> tuple[Operand, ...]:
    """View the arrays of a launch as unsigned integers, if it could not move them unchanged.

    A kernel would turn each bool into 0 or 1, and a device may refuse host arrays of float64.
    """
    dtype, are_on_host = arrays[0].dtype, not any(isinstance(each, Array) for each in arrays)
    needs_bits = dtype.kind == "b" or (dtype.char == "d" and are_on_host)
    return tuple(map(_as_bits, arrays)) if needs_bits else arrays


def _as_bits(array: Operand) -> Operand:
    bits = np.dtype(f"u{array.dtype.itemsize}").newbyteorder(array.dtype.byteorder)
    if not isinstance(array, Array):
        return array.view(bits)
    region = region_of(array)
    return Array(region.like(canonical(bits), region.shape, region.strides))


def overlap(first: Operand, second: Operand) -> bool:
    return bool(np.may_share_memory(outline_of(_inner(first)), outline_of(_inner(second))))
