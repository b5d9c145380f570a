"""Sorts a list's new entries into the order of the work-items that appended them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hetero.arrays.array import Array
from hetero.arrays.creation import empty, zeros
from hetero.arrays.reductions import scan
from hetero.compiler.ir.types import INT32
from hetero.language.atomics import atomic_max, atomic_or
from hetero.language.ids import global_id
from hetero.lists.reserving import Appended
from hetero.primitives import copying
from hetero.rounding import divided_up
from hetero.runtime.arguments.flattening import AnyArray
from hetero.runtime.device.devices import state_of
from hetero.runtime.kernel import kernel
from hetero.runtime.memory.storage import HostArray, Region, region_of

_MOST_SORTED_ON_HOST = 2**12
_SPARSEST_ON_DEVICE = 2**15  # work-items for each entry; with more, their bits cost too much
_MOST_MARKED = 2**34


def in_order(appended: Appended, items: int) -> AnyArray:
    """Return the entries of a launch of `items` work-items, sorted if the list is ordered.

    The device that holds them must be current.
    """
    values, *keys = appended.filled()
    if not keys or appended.total < 2:  # if much room is unused, copy, to free it
        return values if 2 * appended.total > appended.capacity else copying.duplicate(values, None)
    is_few = appended.total <= _MOST_SORTED_ON_HOST or items > min(
        appended.total * _SPARSEST_ON_DEVICE, _MOST_MARKED
    )
    if is_few or state_of(values.device).hardware.compiler.shares_host_memory:
        return sorted_on_host([copying.to_host(values)], [copying.to_host(keys[0])])
    return _sorted_on_device(*map(Array, (values, *keys)), count=items)


def sorted_on_host(values: Sequence[HostArray], items: Sequence[HostArray]) -> HostArray:
    """Join the values, and sort them by the work-item numbers in `items`.

    A work-item's later appends get later slots, so a stable sort keeps them in order.
    """
    order = np.argsort(np.concatenate(items), kind="stable")
    return np.concatenate(values, dtype=values[0].dtype)[order]


def _sorted_on_device(*arrays: Array, count: int) -> Region:
    """Sort the entries of a launch of `count` work-items, with a counting sort.

    A bit is set for each work-item that appended. The number of set bits before its own is the
    work-item's rank. The running sums of the entries of each rank then say where its entries go.
    """
    values, items, positions = arrays
    total, words = len(values), divided_up(count, 32)
    marks, counts = zeros(words, np.uint32), empty(words, np.int32)
    _mark[total](marks, items)
    _count_marks[words](counts, marks)
    # Some devices have no 64-bit atomics. They never hold more entries than int32 counts.
    lengths = zeros(total, np.int32 if total <= INT32.highest else np.int64)
    result = empty(total, values.dtype)
    _rank[total](items, lengths, positions, marks, scan(counts))
    _place[total](result, values, items, positions, lengths, scan(lengths))
    return region_of(result)


def _popcount(word: Any) -> int:
    """Return the number of bits that are set in a uint32."""
    word -= word >> 1 & 0x55555555
    word = (word & 0x33333333) + (word >> 2 & 0x33333333)
    return int((word + (word >> 4) & 0x0F0F0F0F) * 0x01010101 >> 24)


@kernel
def _mark(marks: Any, items: Any) -> None:
    item = items[global_id()]
    atomic_or(marks, item >> 5, np.uint32(1) << np.uint32(item & 31))


@kernel
def _count_marks(counts: Any, marks: Any) -> None:
    counts[global_id()] = _popcount(marks[global_id()])


@kernel
def _rank(items: Any, lengths: Any, positions: Any, marks: Any, sums: Any) -> None:
    """Replace each entry's work-item by its rank, and count each rank's entries in `lengths`."""
    item = items[global_id()]
    rank = sums[item >> 5] - _popcount(marks[item >> 5] >> np.uint32(item & 31))
    items[global_id()] = rank
    atomic_max(lengths, rank, positions[global_id()] + 1)


@kernel
def _place(result: Any, values: Any, ranks: Any, positions: Any, lengths: Any, ends: Any) -> None:
    rank = ranks[global_id()]
    result[ends[rank] - lengths[rank] + positions[global_id()]] = values[global_id()]
