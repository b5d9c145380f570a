"""Views of host and device arrays alike, made quickly from shapes and strides."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hetero.runtime.arguments.flattening import AnyArray
from hetero.runtime.memory.storage import DeviceArgument, Region


class Axis(NamedTuple):
    """An axis that some arrays share."""

    length: int
    strides: tuple[int, ...]  # one for each array


def argument(array: AnyArray) -> Any:
    """What a kernel takes for it."""
    return DeviceArgument(array) if isinstance(array, Region) else array


def axes_of(*arrays: AnyArray) -> list[Axis]:
    strides = zip(*(each.strides for each in arrays), strict=True)
    return list(map(Axis, arrays[0].shape, strides))


def in_memory_order(axes: Iterable[Axis]) -> list[Axis]:
    """That of the first array."""
    return sorted(axes, key=lambda axis: -abs(axis.strides[0]))


def merged(axes: Iterable[Axis]) -> list[Axis]:
    """The same elements in the same order, on the fewest axes."""
    result: list[Axis] = []
    for length, strides in (axis for axis in axes if axis.length != 1):
        follows = result and result[-1].strides == tuple(stride * length for stride in strides)
        result.append(Axis(length * result.pop().length if follows else length, strides))
    return result


def along(array: AnyArray, axes: Sequence[Axis], which: int = 0) -> Any:
    """A view from the array's first element, with each axis's stride number `which`."""
    shape = tuple(axis.length for axis in axes)
    strides = tuple(axis.strides[which] for axis in axes)
    if (shape, strides) == (array.shape, array.strides):
        return array
    if isinstance(array, Region):
        return array.like(array.dtype, shape, strides)
    return np.lib.stride_tricks.as_strided(array, shape, strides)


def part(array: AnyArray, index: Any) -> Any:
    """`array[index]`, for an index that gives a view."""
    return array.view(lambda outline: outline[index]) if isinstance(array, Region) else array[index]


def section(array: Region, start: int, count: int) -> Region:
    """`array[start : start + count]` of a 1-D array, but quicker."""
    offset = array.offset + start * array.strides[0]
    return Region(array.storage, array.dtype, (count,), array.strides, offset, array.blocks)
