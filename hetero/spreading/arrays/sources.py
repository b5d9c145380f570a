"""What is behind a stand-in: the source of an array's elements."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from hetero.backends.interface import Shape
from hetero.compiler.analysis.accesses import Window
from hetero.runtime.arguments.stand_ins import memory_behind, new_stand_in
from hetero.runtime.memory.storage import HostArray, address_of
from hetero.runtime.support.packings import host_fields


class ElementSource:
    """An array of numbers. An array of records has one for each field."""

    def __init__(self, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape, dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def fields_in(shape: Shape, dtype: np.dtype[Any]) -> list[tuple[Shape, np.dtype[Any]]]:
    """The shape and the type of each source that an array needs."""
    return [(each.shape, each.dtype) for each in host_fields(new_stand_in(shape, dtype))]


def stand_in_for(shape: Shape, dtype: np.dtype[Any], sources: Sequence[ElementSource]) -> HostArray:
    array = new_stand_in(shape, dtype)
    memory = memory_behind(array)
    assert memory is not None
    memory.sources = dict(zip(map(address_of, host_fields(array)), sources, strict=True))
    return array


def source_of(array: Any) -> Any:
    """The source behind a stand-in for numbers, or None for an ordinary array."""
    if (memory := memory_behind(array)) is None:
        return None
    first, *others = memory.sources.values()
    return memory.sources[address_of(array)] if others else first


def windows_in(window: Window, sides: Sequence[int]) -> Iterator[Window]:
    """Cut a window wherever an index is a multiple of the side for its axis."""

    def cut(stretch: tuple[int, int], side: int) -> list[tuple[int, int]]:
        start, stop = stretch
        return [
            (max(e, start), min(e + side, stop)) for e in range(start - start % side, stop, side)
        ]

    return product(*map(cut, window, sides))


def grown(sides: Shape, shape: Shape, most: int) -> Shape:
    """Multiples of the sides that hold up to `most` elements. The last axes grow first."""
    larger = [max(min(pair), 1) for pair in zip(sides, shape, strict=True)]
    for axis in reversed(range(len(shape))):
        times = min(most // math.prod(larger), -(-shape[axis] // larger[axis]))
        larger[axis] *= max(times, 1)
    return tuple(larger)
