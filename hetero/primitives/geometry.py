"""Makes views quickly from shapes and strides, for host arrays and device arrays alike."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hetero.primitives.recipes import Operand
from hetero.runtime.arguments.flattening import AnyArray
from hetero.runtime.memory.storage import DeviceArgument, Region
from hetero.runtime.memory.views import indexed


class SharedAxis(NamedTuple):
    """An axis that some arrays share."""

    length: int
    strides: tuple[int, ...]  # one for each array


def argument(array: AnyArray) -> Any:
    """The array in a form that can be passed to a kernel."""
    return DeviceArgument(array) if isinstance(array, Region) else array


def axes_of(*arrays: AnyArray | Operand) -> list[SharedAxis]:
    strides = zip(*(each.strides for each in arrays), strict=True)
    return list(map(SharedAxis, arrays[0].shape, strides))


def in_memory_order(axes: Iterable[SharedAxis]) -> list[SharedAxis]:
    """Sort the axes by the first array's strides, from the longest to the shortest."""
    return sorted(axes, key=lambda axis: -abs(axis.strides[0]))


def merged(axes: Iterable[SharedAxis]) -> list[SharedAxis]:
    """Merge neighbouring axes where every array allows it. The elements keep their order."""
    result: list[SharedAxis] = []
    for length, strides in (axis for axis in axes if axis.length != 1):
        follows = result and result[-1].strides == tuple(stride * length for stride in strides)
        result.append(SharedAxis(length * result.pop().length if follows else length, strides))
    return result


def along(array: AnyArray | Operand, axes: Sequence[SharedAxis], which: int = 0) -> Any:
    """A view of `array` that has these axes. `which` says which of their strides are its own."""
    shape = tuple(axis.length for axis in axes)
    strides = tuple(axis.strides[which] for axis in axes)
    if (shape, strides) == (array.shape, array.strides):
        return array
    if isinstance(array, np.ndarray):
        return np.lib.stride_tricks.as_strided(array, shape, strides)
    return array.like(array.dtype, shape, strides)


def part(array: AnyArray | Operand, index: Any) -> Any:
    """`array[index]`, for an index that gives a view."""
    if isinstance(array, Operand):
        return array.like(array.dtype, *indexed(array.shape, array.strides, index))
    return array.part(index) if isinstance(array, Region) else array[index]


def section(array: Region, start: int, count: int) -> Region:
    """`array[start : start + count]` of a 1-D array, but quicker."""
    offset = array.offset + start * array.strides[0]
    return Region(array.storage, array.dtype, (count,), array.strides, offset, array.blocks)
