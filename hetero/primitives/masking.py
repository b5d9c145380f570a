"""Packs the elements that a mask selects, and unpacks them again.

The mask is cut into chunks, and the running count of their true elements says where each chunk's
share of the packed array ends.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hetero.language.groups import group_id, group_scan, group_sum, local_id
from hetero.language.ids import global_id
from hetero.primitives import copying
from hetero.primitives.operators import operator_for
from hetero.primitives.reducing import group_for
from hetero.primitives.scanning import scan_into
from hetero.primitives.serial import one_by_one
from hetero.rounding import divided_up
from hetero.runtime.device.devices import state_of
from hetero.runtime.kernel import Kernel, kernel
from hetero.runtime.memory.storage import DeviceArgument, Region

PACK, UNPACK, NUMBER = "pack", "unpack", "number"  # the last packs the elements' positions

_INDEX = np.dtype(np.int64)
_MOST_CHUNKS, _SHORTEST_CHUNK = 1024, 2**13
_STEPS = (0, 1, 2, 3, 4, 5, 6)  # each work-item of a group has this many elements at a time
_BLOCK = 64  # a CPU skips this many elements at once, if none is selected


class MaskCounts(NamedTuple):
    mask: Region  # a vector of uint8
    ends: Region
    chunk: int
    total: int


def _move(way: str, packed: Any, place: int, x: Any, k: int) -> None:
    if way == UNPACK:
        x[k] = packed[place]
    else:
        packed[place] = k if way == NUMBER else x[k]


@one_by_one
def count_selected(counts: Any, mask: Any, chunk: int) -> None:
    first, total = global_id() * chunk, 0
    for k in range(first, min(first + chunk, len(mask))):
        total += int(mask[k] != 0)
    counts[global_id()] = total


@one_by_one
def move_selected(way: str, packed: Any, x: Any, mask: Any, ends: Any, chunk: int) -> None:
    first = global_id() * chunk
    place, end = int(ends[global_id() - 1]) if first else 0, int(ends[global_id()])
    stop = min(first + chunk, len(mask))
    for start in range(first, stop, _BLOCK):
        seen = np.uint8(start + _BLOCK > stop)
        if start + _BLOCK <= stop:
            for k in range(_BLOCK):
                seen |= mask[start + k]
        for k in range(start, min(start + _BLOCK, stop) if seen else start):
            # Packing needs no branch that data decides: a later element overwrites a wrong one.
            if mask[k] if way == UNPACK else place < end:
                _move(way, packed, max(place, 0), x, k)
            place += int(mask[k] != 0)


@cache
def _for_groups(size: int) -> tuple[Kernel, Kernel]:
    @kernel(group=size, checked=False)
    def count_selected(counts: Any, mask: Any, chunk: int) -> None:
        first, own = group_id() * chunk, np.int32(0)
        for start in range(first + local_id(), min(first + chunk, len(mask)), size * len(_STEPS)):
            for step in _STEPS:
                k = start + step * size
                own += np.int32((k < len(mask)) & (mask[min(k, len(mask) - 1)] != 0))
        total = group_sum(own)
        if local_id() == 0:
            counts[group_id()] = total

    @kernel(group=size, checked=False)
    def move_selected(way: str, packed: Any, x: Any, mask: Any, ends: Any, chunk: int) -> None:
        first = group_id() * chunk
        done = int(ends[group_id() - 1]) if first else 0
        for start in range(first, min(first + chunk, len(mask)), size * len(_STEPS)):
            own = start + local_id() * len(_STEPS)
            flags = [
                (own + e < len(mask)) & (mask[min(own + e, len(mask) - 1)] != 0) for e in _STEPS
            ]
            count = sum([np.int32(each) for each in flags])
            place = done + int(group_scan(count) - count)
            for step in _STEPS:
                if flags[step]:
                    _move(way, packed, max(place, 0), x, own + step)
                    place += 1
            done += int(group_sum(count))

    return count_selected, move_selected


def _kernels(mask: Region) -> tuple[int, Kernel, Kernel]:
    """The work-items for each chunk, and the two kernels."""
    if not state_of(mask.device).properties.is_gpu:
        return 1, count_selected, move_selected
    return (size := group_for(mask.device)), *_for_groups(size)


def counted(mask: Region) -> MaskCounts:
    """Count a mask's chunks, and wait for the total. The mask must not be empty."""
    (size, count, _), (length,), device = _kernels(mask), mask.shape, mask.device
    unit = _SHORTEST_CHUNK if size == 1 else size * len(_STEPS)
    chunk = unit * divided_up(length, unit * _MOST_CHUNKS)
    ends = counts = Region.allocate(device, (chunks := divided_up(length, chunk),), _INDEX)
    with device:
        count[chunks * size](DeviceArgument(counts), DeviceArgument(mask), chunk)
    if chunks > 1:
        ends = Region.allocate(device, (chunks,), _INDEX)
        scan_into(device, operator_for("sum", _INDEX), ends, counts)
    return MaskCounts(mask, ends, chunk, int(copying.element(ends.part(-1))))


def move(way: str, counts: MaskCounts, packed: Region, x: Region | None) -> None:
    """`packed` has an element for each true one of the mask, and `x` has one for every one."""
    mask, ends, chunk, total = counts
    size, _, mover = _kernels(mask)
    arrays = (each and DeviceArgument(each) for each in (packed, x, mask, ends))
    with mask.device:
        mover[ends.shape[0] * size * bool(total)](way, *arrays, chunk)
