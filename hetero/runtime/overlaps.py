"""Whether arrays share memory, with each other or with themselves."""

from typing import Any, NamedTuple

import numpy as np

from hetero.runtime.arguments import AnyArray
from hetero.runtime.storage import Region, address_of, byte_bounds, outline_of

_MOST_OVERLAP_WORK: Any = 10_000


class Place(NamedTuple):
    space: object  # None for the host's
    address: int
    low: int
    high: int


def place_of(array: AnyArray) -> Place:
    if not isinstance(array, Region):
        return Place(None, address_of(array), *byte_bounds(array))
    is_host = array.device._hardware.compiler.shares_host_memory
    space = (array.device, array.blocks) if array.blocks or not is_host else None
    return Place(space, array.address, *byte_bounds(array))


def may_overlap(first: AnyArray, second: AnyArray) -> bool:
    return place_of(first).space == place_of(second).space and may_share(first, second)


def may_share(first: AnyArray, second: AnyArray) -> bool:
    try:
        return bool(np.shares_memory(outline_of(first), outline_of(second), _MOST_OVERLAP_WORK))
    except np.exceptions.TooHardError:
        return True


def overlaps_itself(array: AnyArray) -> bool:
    """Other than along a broadcast axis."""
    axes = [axis for axis, length in enumerate(array.shape) if length > 1 and array.strides[axis]]
    reach = array.dtype.itemsize
    for axis in sorted(axes, key=lambda axis: abs(array.strides[axis])):
        if abs(array.strides[axis]) < reach:
            turned = (np.moveaxis(outline_of(array), each, 0) for each in axes)
            return any(np.shares_memory(each[:1], each[1:]) for each in turned)
        reach += abs(array.strides[axis]) * (array.shape[axis] - 1)
    return False
