"""Whether arrays share memory, with each other or with themselves."""

from typing import Any, NamedTuple

import numpy as np

from hetero.runtime.arguments.flattening import AnyArray
from hetero.runtime.arguments.foreign import why_read_only
from hetero.runtime.arguments.stand_ins import memory_behind
from hetero.runtime.device.devices import state_of
from hetero.runtime.memory.storage import Region, address_of, byte_bounds, is_read_only, outline_of

_MOST_OVERLAP_WORK = 10_000
_MOST_WORK_TO_REFUSE = 1_000_000  # search longer where giving up means an error, not just a copy


class MemorySpan(NamedTuple):
    space: object  # the address space, which is None for the host's
    address: int
    low: int
    high: int


class Overlap(NamedTuple):
    """Two arrays of a launch that lie in one address space. At least one of them is written."""

    first: int  # a leaf of the arguments
    second: int
    distance: int  # the bytes from the first array's address to the second's
    touching: range  # the distances at which their bounds would meet


def place_of(array: AnyArray) -> MemorySpan:
    if not isinstance(array, Region):
        return MemorySpan(None, address_of(array), *byte_bounds(array))
    is_host = state_of(array.device).hardware.compiler.shares_host_memory
    space = (array.device, array.blocks) if array.blocks or not is_host else None
    return MemorySpan(space, array.address, *byte_bounds(array))


def may_be_in_other_processes(array: AnyArray) -> bool:
    """Whether its memory comes from neither NumPy nor hetero, as a map's or a tensor's does."""
    if isinstance(array, Region):
        return array.storage.is_borrowed
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array.base is not None


def may_overlap(first: AnyArray, second: AnyArray) -> bool:
    return place_of(first).space == place_of(second).space and may_share(first, second)


def may_share(first: AnyArray, second: AnyArray, work: Any = _MOST_OVERLAP_WORK) -> bool:
    try:
        return bool(np.shares_memory(outline_of(first), outline_of(second), work))
    except np.exceptions.TooHardError:
        return True


def overlaps_itself(array: AnyArray) -> bool:
    """Whether two of its elements share memory, as in a broadcast array or a sliding window."""
    axes = [axis for axis, length in enumerate(array.shape) if length > 1]
    if 0 in array.strides and memory_behind(array) is not None:
        return False
    reach = array.dtype.itemsize
    for axis in sorted(axes, key=lambda axis: abs(array.strides[axis])):
        if abs(array.strides[axis]) < reach:
            turned = (np.moveaxis(outline_of(array), each, 0) for each in axes)
            return any(may_share(each[:1], each[1:], _MOST_WORK_TO_REFUSE) for each in turned)
        reach += abs(array.strides[axis]) * (array.shape[axis] - 1)
    return False


def check_writable(array: AnyArray, subject: str, writer: str) -> None:
    if isinstance(array, Region):
        array.storage.own_memory()
    if is_read_only(array):
        problem = f"{subject} is read-only, but {writer} writes to it. {why_read_only(array)}"
        raise ValueError(
            f"{problem.rstrip()} Pass a writable array, such as one from np.empty or ht.empty, and "
            "take the result from that."
        )
    if overlaps_itself(array):
        raise ValueError(
            f"{subject} is written, but its elements overlap each other, as those of a broadcast "
            "(expanded) array or a sliding window do. Write to the array behind it, or to one with "
            "memory for each element."
        )
