"""Keeps a memory-mapped file from filling the process's memory."""

import mmap
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from hetero.runtime.memory.storage import HostArray, address_of, byte_bounds

_SMALLEST_MAP = 2**24  # bytes; a smaller map may as well stay in memory
_PIECE = 2**24


def map_behind(array: HostArray) -> "np.memmap[Any, Any] | None":
    """Return the large `np.memmap` that the array is a view of, if there is one.

    A map in mode "c" does not count. Its changes exist only in memory, so its pages must stay.
    """
    while isinstance(array.base, np.ndarray):
        array = array.base
    if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
        return array if array.mode != "c" and array.nbytes >= _SMALLEST_MAP else None
    return None


def release(part: HostArray) -> None:
    """Drop the pages of a part of a map from this process. No data is lost, not even changes."""
    whole: Any = map_behind(part)
    if whole is not None and part.size and hasattr(mmap, "MADV_DONTNEED"):
        first = address_of(part) - address_of(whole) + whole.offset % mmap.ALLOCATIONGRANULARITY
        start, stop = (first + each for each in byte_bounds(part))
        start -= start % mmap.PAGESIZE
        whole.base.madvise(mmap.MADV_DONTNEED, start, stop - start)


def copy_of(array: HostArray) -> HostArray:
    """Return a copy of the array. The copy of a large map is kept in a temporary file."""
    if map_behind(array) is None:
        return array.copy(order="K")
    with tempfile.TemporaryFile() as file:
        copy = np.asarray(np.memmap(file, array.dtype, "w+", shape=array.shape))
    for index in _pieces(array, _PIECE):
        copy[index] = array[index]
        release(copy[index])
        release(array[index])
    return copy


def _pieces(
    array: HostArray, nbytes: int, outer: tuple[Any, ...] = ()
) -> Iterator[tuple[Any, ...]]:
    """Yield indices that cut the array into views of at most `nbytes`, in C order."""
    part = array[(*outer, ...)]
    if part.nbytes <= nbytes:
        yield (*outer, ...)
    elif rows := nbytes // (part.nbytes // len(part)):
        yield from ((*outer, slice(start, start + rows)) for start in range(0, len(part), rows))
    else:
        for row in range(len(part)):
            yield from _pieces(array, nbytes, (*outer, row))
