"""The kernels that interleave and deinterleave up to 16 fields, and the choice between them.

In the `rows_` kernels, a work-item moves one record. That becomes a vector access on a GPU, and
SIMD shuffles on a CPU. But a GPU's neighbouring work-items then touch memory a whole record apart,
which is slow for records that are wider than a vector. Those use the `tiles_` kernels, in which a
group transposes a tile of records in local memory.
"""

from functools import cache
from typing import Any, NamedTuple

from hetero.compiler.strides import WIDEST_VECTOR
from hetero.language.groups import barrier, group_id, local_array, local_id
from hetero.language.ids import global_id
from hetero.rounding import divided_up, power_of_two_within
from hetero.runtime.device.devices import Device, state_of
from hetero.runtime.kernel import Kernel, kernel
from hetero.runtime.launcher import Launcher

# This is the longest vector. It also fits the 1024 bytes of arguments that OpenCL guarantees.
MOST_FIELDS = 16

_GROUP = 256
_TILE_BYTES = 2**13
_SHORTEST_TILE = 128  # a tile with fewer records than this is made twice as long
_FEWEST_TILES = 128  # fewer would leave most of a GPU idle


class Tile(NamedTuple):
    """A group of `size` work-items moves `length` records of `width` elements."""

    width: int
    length: int
    size: int


def tile_for(width: int, itemsize: int, max_group_size: int) -> Tile:
    length = power_of_two_within(_TILE_BYTES // (width * max(itemsize, 4)))
    length *= 1 + (length < _SHORTEST_TILE)
    return Tile(width, length, min(_GROUP, length, power_of_two_within(max_group_size)))


def _record(fields: Any, zeros: Any, i: int) -> Any:
    record: Any = ()
    for field in fields:
        record += (field[i],)
    return record + zeros


@kernel
def rows_to_records(out: Any, fields: Any, zeros: Any) -> None:
    i = global_id()
    out[i] = _record(fields, zeros, i)


@kernel
def rows_from_records(out: Any, records: Any) -> None:
    i = global_id()
    for k, value in enumerate(records[i].copy()):
        out[k, i] = value


@cache
def tiles_to_records(width: int, length: int, size: int) -> Kernel:
    @kernel(group=size)
    def tiles_to_records(out: Any, fields: Any, zeros: Any) -> None:
        first, local = group_id() * length, local_id()
        tile = local_array((length, width | 1), out.dtype)  # an odd width avoids bank conflicts
        for start in range(0, length, size):
            i = min(first + start + local, len(out) - 1)
            for k, value in enumerate(_record(fields, zeros, i)):
                tile[start + local, k] = value
        barrier()
        for start in range(0, length * width, size):
            row, k = divmod(start + local, width)
            if first + row < len(out):
                out[first + row, k] = tile[row, k]

    return tiles_to_records


@cache
def tiles_from_records(width: int, length: int, size: int) -> Kernel:
    @kernel(group=size)
    def tiles_from_records(out: Any, records: Any) -> None:
        first, local = group_id() * length, local_id()
        tile = local_array((length, width | 1), out.dtype)
        for start in range(0, length * width, size):
            row, k = divmod(start + local, width)
            tile[row, k] = records[min(first + row, len(records) - 1), k]
        barrier()
        for start in range(0, length, size):
            if first + start + local < len(records):
                for k in range(width):
                    out[k, first + start + local] = tile[start + local, k]

    return tiles_from_records


@kernel
def to_blocks(out: Any, fields: Any, zeros: Any) -> None:
    block, place = global_id()
    i = block * out.shape[2] + place
    for k, field in enumerate(fields):
        out[block, k, place] = field[i] if i < len(field) else field.dtype.type(0)
    for k, zero in enumerate(zeros):
        out[block, len(fields) + k, place] = zero


@kernel
def from_blocks(out: Any, records: Any) -> None:
    block, k, place = global_id()
    i = block * records.shape[2] + place
    if i < out.shape[1]:
        out[k, i] = records[block, k, place]


def launcher_for(
    device: Device | None, count: int, width: int, itemsize: int, *, to_records: bool
) -> Launcher:
    """Choose the kernel and its shape for `count` records of `width` elements.

    `device` is None if the dispatcher is to choose one.
    """
    is_one_vector = to_records and width * itemsize <= WIDEST_VECTOR and width in (1, 2, 4)
    if device and state_of(device).properties.is_gpu and not is_one_vector:
        tile = tile_for(width, itemsize, device.max_group_size)
        if (tiles := divided_up(count, tile.length)) >= _FEWEST_TILES:
            by_tiles = tiles_to_records if to_records else tiles_from_records
            return by_tiles(*tile)[tiles * tile.size]
    return (rows_to_records if to_records else rows_from_records)[count]
