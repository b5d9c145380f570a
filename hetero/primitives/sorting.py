"""A stable radix sort of the rows of a matrix, by unsigned keys.

Each pass sorts by one digit, in three steps: count each chunk's digits, scan those counts, and
move each key to its place. No group ever waits for another, so it runs on any device. Short rows
need no passes: a key's place is the number of keys that go before it.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hetero.compiler.directives import Directives
from hetero.language.atomics import atomic_add
from hetero.language.groups import (
    barrier,
    group_id,
    group_scan,
    local_array,
    local_id,
    private_array,
)
from hetero.language.ids import global_id
from hetero.primitives import copying
from hetero.primitives.operators import operator_into
from hetero.primitives.scanning import scan_into
from hetero.primitives.serial import one_by_one
from hetero.rounding import divided_up
from hetero.runtime.device.devices import state_of
from hetero.runtime.jit.sources import DirectedFunction
from hetero.runtime.jit.specialisations import Definition
from hetero.runtime.kernel import Kernel, kernel
from hetero.runtime.memory.storage import DeviceArgument, Region
from hetero.runtime.support.packings import dense_strides

_GROUP = _DIGITS = 256  # on a GPU, each work-item of a group looks after one digit
_MOST_CHUNKS = {True: 2048, False: 32}  # by whether the device is a GPU
_LONGEST_RANKED = {True: 1024, False: 160}
_SHORTEST_CHUNK = 2**15  # on a CPU
_WIDE_DIGIT = 11  # bits; a CPU's caches hold the ends of this many runs
_MOST_REGISTERS = 80  # so that other groups can run while one waits at a barrier
_WORDS = (0, 1, 2, 3, 4, 5, 6, 7)


class KeyCoding(NamedTuple):
    """Maps the bits of numbers to keys that sort in the same order, with NaN last, and back."""

    sign: Any
    if_negative: Any  # the bits to flip
    otherwise: Any
    below: Any  # how many keys would go before that of -inf; they wrap round to the end


def coding_for(dtype: np.dtype[Any]) -> KeyCoding | None:
    if dtype.kind in "bu":
        return None
    bits = np.dtype(f"u{dtype.itemsize}").type
    sign = bits(1 << 8 * dtype.itemsize - 1)
    if dtype.kind == "i":
        return KeyCoding(sign, sign, sign, bits(0))
    return KeyCoding(sign, ~bits(0), sign, ~np.array(-np.inf, dtype).view(bits)[()])


def _encoded(bits: Any, coding: Any) -> Any:
    if coding is None:
        return bits
    return (bits ^ (coding.if_negative if bits & coding.sign else coding.otherwise)) - coding.below


def _decoded(key: Any, coding: Any) -> Any:
    if coding is None:
        return key
    key += coding.below
    return key ^ (coding.otherwise if key & coding.sign else coding.if_negative)


def _digit(key: Any, shift: int, count: int) -> int:
    return int(np.int32(key >> (shift & (8 * key.dtype.itemsize - 1))) & (count - 1))


@kernel(checked=False)
def sort_by_rank(out: Any, order: Any, keys: Any, coding: Any) -> None:
    row, place = global_id()
    key, rank = _encoded(keys[row, place], coding), np.int32(0)
    for k in range(keys.shape[1]):
        other = _encoded(keys[row, k], coding)
        rank += np.int32((other < key) | ((other == key) & (k < place)))
    if out is not None:
        out[row, rank] = keys[row, place]
    if order is not None:
        order[row, rank] = place


@cache
def _for_threads(digits: int) -> tuple[Kernel, Kernel]:
    """The kernels for a CPU, on which one work-item goes through a whole chunk."""

    def count_digits(counts: Any, keys: Any, coding: Any, shift: int, length: int) -> None:
        row, chunk = global_id()
        own = private_array(digits, counts.dtype)
        own[:] = 0
        for k in range(chunk * length, min(chunk * length + length, keys.shape[1])):
            own[_digit(_encoded(keys[row, k], coding), shift, digits)] += 1
        for digit in range(digits):
            counts[row, digit, chunk] = own[digit]

    def move_keys(
        out: Any,
        order: Any,
        keys: Any,
        places: Any,
        starts: Any,
        codings: Any,
        shift: int,
        length: int,
    ) -> None:
        row, chunk = global_id()
        own = private_array(digits, starts.dtype)
        for digit in range(digits):
            own[digit] = starts[row, digit, chunk] - row * keys.shape[1]
        for k in range(chunk * length, min(chunk * length + length, keys.shape[1])):
            key = _encoded(keys[row, k], codings[0])
            digit = _digit(key, shift, digits)
            to = max(int(own[digit]), 0)
            own[digit] = to + 1
            out[row, to] = _decoded(key, codings[1])
            if order is not None:
                order[row, to] = k if places is None else places[row, k]

    return one_by_one(count_digits), one_by_one(move_keys)


def _padded(place: int) -> int:
    return place + (place >> 5)  # so that a warp's words lie in different banks


def _sort_tile(
    tile: Any, sources: Any, counters: Any, steps: Any, shift: int, is_first: bool
) -> None:
    """Sort a tile in local memory by four bits. Each work-item has a few neighbouring keys.

    It counts their digits in the nibbles of one word. The counts of two digits then share each
    word of `counters`, which the group scans.
    """
    local = local_id(1)
    first, packed = local * len(steps), np.uint64(0)
    keys = [tile[first + k] for k in steps]
    origins = [first + k if is_first or sources is None else sources[first + k] for k in steps]
    ranks = private_array(len(steps), np.uint32)
    for k in steps:
        nibble = 4 * _digit(keys[k], shift, 16)
        ranks[k] = np.uint32(packed >> nibble) & 15
        packed += np.uint64(1) << nibble
    low, high = np.uint32(packed), np.uint32(packed >> 32)
    for w in _WORDS:
        counters[_padded(w * _GROUP + local)] = (low >> 4 * w) & 15 | ((high >> 4 * w) & 15) << 16
    barrier()
    words = [counters[_padded(8 * local) + w] for w in _WORDS]
    own = sum(words[1:], words[0])
    running = np.uint32(group_scan(own)) - own
    for w in _WORDS:
        counters[_padded(8 * local) + w] = running
        running += words[w]
    if local == _GROUP - 1:
        counters[-1] = running << 16  # the higher eight digits start after all the lower ones
    barrier()
    lower = counters[-1]
    for k in steps:
        digit = _digit(keys[k], shift, 16)
        word = counters[_padded(local) + (digit & 7) * _padded(_GROUP)] + lower
        to = int(np.uint16((word >> 2 * (digit & 8)) + ranks[k]))
        tile[to] = keys[k]
        if sources is not None:
            sources[to] = origins[k]
    barrier()


def _tile_of(line: Any, first: int, count: int, steps: Any, coding: Any) -> Any:
    """A work-item's share of `count` keys. The greatest key fills the rest of the tile."""
    places = [k * _GROUP + local_id(1) for k in steps]
    if count == len(steps) * _GROUP:  # with no tests, a GPU starts all of the loads at once
        return [_encoded(line[first + each], coding) for each in places]
    return [_encoded(line[first + e], coding) if e < count else ~line.dtype.type(0) for e in places]


@cache
def _for_groups(items: int) -> tuple[Kernel, Kernel]:
    """The kernels for a GPU. A group sorts each tile first, so that it stores runs of keys."""
    steps, size = tuple(range(items)), items * _GROUP

    @kernel(group=(1, _GROUP), checked=False)
    def count_digits(counts: Any, keys: Any, coding: Any, shift: int, length: int) -> None:
        row, chunk, local = global_id(0), group_id(1), local_id(1)
        own, stop = local_array(_DIGITS, np.int32), min(chunk * length + length, keys.shape[1])
        own[local] = 0
        barrier()
        for first in range(chunk * length, stop, size):
            count = min(stop - first, size)
            for k, key in enumerate(_tile_of(keys[row], first, count, steps, coding)):
                if k * _GROUP + local < np.int32(count):
                    atomic_add(own, _digit(key, shift, _DIGITS), 1)
        barrier()
        counts[row, local, chunk] = own[local]

    def move_keys(
        out: Any,
        order: Any,
        keys: Any,
        places: Any,
        starts: Any,
        codings: Any,
        shift: int,
        length: int,
    ) -> None:
        row, chunk, local = global_id(0), group_id(1), local_id(1)
        tile, index = local_array(size, keys.dtype), starts.dtype.type
        counters = local_array(_padded(8 * _GROUP) + 1, np.uint32)
        sources = None if order is None else local_array(size, np.uint16)
        # How often the tile has each digit, and how far its keys go from their places in the tile.
        tally, offsets = local_array(_DIGITS, np.int32), local_array(_DIGITS, starts.dtype)
        end = starts[row, local, chunk] - index(row * keys.shape[1])  # of this work-item's digit
        stop, tally[local] = min(chunk * length + length, keys.shape[1]), 0
        for first in range(chunk * length, stop, size):
            count = min(stop - first, size)
            seen = _tile_of(keys[row], first, count, steps, codings[0])
            barrier()
            for k in steps:
                tile[k * _GROUP + local] = seen[k]
                atomic_add(tally, _digit(seen[k], shift, _DIGITS), 1)
            barrier()
            own, tally[local] = tally[local], 0
            end += own
            offsets[local] = end - index(group_scan(own))
            _sort_tile(tile, sources, counters, steps, shift, True)
            _sort_tile(tile, sources, counters, steps, shift + 4, False)
            for k in steps:
                place = k * _GROUP + local
                to = int(max(offsets[_digit(tile[place], shift, _DIGITS)] + index(place), 0))
                if place < np.int32(count):
                    out[row, to] = _decoded(tile[place], codings[1])
                    if order is not None:
                        origin = first + int(sources[place])  # type: ignore[index]
                        order[row, to] = origin if places is None else places[row, origin]

    source = DirectedFunction(move_keys, Directives(most_registers=_MOST_REGISTERS))
    return count_digits, Kernel(Definition(source, (1, _GROUP), "standard", checked=False))


def sort_rows(keys: Region, coding: KeyCoding | None, *, gives_order: bool) -> Region:
    """Return the sorted rows of a dense matrix of unsigned integers, or the order of each."""
    device, (rows, length) = keys.device, keys.shape
    is_gpu = state_of(device).properties.is_gpu and device.max_group_size >= _GROUP
    with device:
        if length > _LONGEST_RANKED[is_gpu] and rows:
            return _by_digits(keys, coding, gives_order, is_gpu)
        result = Region.allocate(
            device, keys.shape, np.dtype(np.int64) if gives_order else keys.dtype
        )
        outputs = (None, DeviceArgument(result))[:: 1 if gives_order else -1]
        sort_by_rank[keys.shape](*outputs, DeviceArgument(keys), coding)
        return result


def _by_digits(keys: Region, coding: KeyCoding | None, gives_order: bool, is_gpu: bool) -> Region:
    device, (rows, length), width = keys.device, keys.shape, 8 * keys.dtype.itemsize
    # An odd number of keys for each work-item avoids bank conflicts. A group has under 32 KiB.
    items = 7 if width == 64 else 9 if gives_order else 15
    unit = items * _GROUP if is_gpu else _SHORTEST_CHUNK
    stretch = unit * divided_up(length, unit * divided_up(_MOST_CHUNKS[is_gpu], rows))
    chunks = divided_up(length, stretch)
    bits = _WIDE_DIGIT if not is_gpu and length >= _SHORTEST_CHUNK and width >= 32 else 8
    count_digits, move_keys = _for_groups(items) if is_gpu else _for_threads(1 << bits)
    shape, table = (rows, chunks * _GROUP if is_gpu else chunks), (rows, 1 << bits, chunks)
    index = np.dtype(np.int32 if rows * length < 2**31 - unit else np.int64)

    def new(lengths: tuple[int, ...], dtype: np.dtype[Any]) -> Region:
        return Region.allocate(device, lengths, dtype)

    # The counts come after a zero, so that their running sums are where each chunk's digits start.
    flat, sums = (new((1 + (rows * chunks << bits),), index) for _ in range(2))
    counts, starts = (
        DeviceArgument(each.like(index, table, dense_strides(table, index.itemsize), shift))
        for each, shift in ((flat, index.itemsize), (sums, 0))
    )
    copying.fill(flat.part(slice(1)), 0)
    shifts, spare = range(0, width, bits), None
    order: Region | None = None
    for shift in shifts:
        is_last = shift == shifts[-1]
        codings = None if shift else coding, coding if is_last and not gives_order else None
        out, places = spare or new(keys.shape, keys.dtype), order
        order = new(keys.shape, np.dtype(np.int64) if is_last else index) if gives_order else None
        count_digits[shape](counts, DeviceArgument(keys), codings[0], shift, stretch)
        scan_into(device, operator_into("sum", index, index), sums, flat)
        arrays = (each and DeviceArgument(each) for each in (out, order, keys, places))
        move_keys[shape](*arrays, starts, codings, shift, stretch)
        keys, spare = out, keys if shift else None
    return order or keys
