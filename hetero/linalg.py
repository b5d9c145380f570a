"""Linear algebra on matrices that may be larger than any device's memory."""

from functools import cache
from typing import Any

import numpy as np

from hetero.arrays import results
from hetero.arrays.array import Array
from hetero.arrays.creation import array
from hetero.arrays.reductions import reduce
from hetero.language.errors import DeviceError
from hetero.language.groups import group_id, group_sum, local_id, private_array
from hetero.language.ids import global_id
from hetero.primitives.geometry import argument
from hetero.primitives.reducing import group_for
from hetero.rounding import divided_up, rounded_up
from hetero.runtime import registry
from hetero.runtime.arguments.flattening import AnyArray
from hetero.runtime.arguments.stand_ins import needs_spread
from hetero.runtime.device.devices import scope, state_of
from hetero.runtime.dtypes import element_type
from hetero.runtime.kernel import Kernel, ShapeLike, kernel
from hetero.runtime.memory.storage import HostArray, Region
from hetero.spreading.arrays.sources import source_of
from hetero.spreading.run import checked_tile
from hetero.spreading.scheduling.worker_sets import WorkerSet
from hetero.spreading.spreader import Spreader

__all__ = ["matvec"]

_ROWS_ON_CPU = 4  # a core fetches several runs of memory at once faster than one
_LONGEST_CHUNK = 2**16  # columns in one partial sum
_COLUMN_CHUNK = 256
_ENOUGH_GROUPS = 1024
_SMALLEST_SPREAD = 2**26  # bytes; less would not repay starting a GPU


def _term(kind: Any, row: Any, vector: Any, k: int) -> Any:
    """Return one product of a dot product, computed in the type `kind`."""
    return kind(row[k]) * kind(vector[k])


def _four_terms(kind: Any, row: Any, vector: Any, k: int, step: int) -> Any:
    """Return the sum of four products, `step` apart, added in pairs."""
    first = _term(kind, row, vector, k) + _term(kind, row, vector, k + step)
    return first + (_term(kind, row, vector, k + 2 * step) + _term(kind, row, vector, k + 3 * step))


def _several_terms(kind: Any, row: Any, vector: Any, k: int, step: int, count: int) -> Any:
    """Return the sum of `count` products, `step` apart. `count` is 4 or 8."""
    first = _four_terms(kind, row, vector, k, step)
    return first + _four_terms(kind, row, vector, k + 4 * step, step) if count == 8 else first


@cache
def _along_rows(size: int, rows: int) -> Kernel:
    """Return a kernel in which a group of `size` work-items sums a chunk of each of `rows` rows.

    Neighbouring work-items read neighbouring elements, which suits long rows that are dense in
    memory. The sum of chunk `c` of row `i` goes to `sums[c, i]`.
    """
    terms = 8 if rows == 1 else 4

    @kernel(group=(1, size))
    def matvec(sums: Any, matrix: Any, vector: Any, chunk: int) -> None:
        kind, local, totals = sums.dtype.type, local_id(1), private_array(rows, sums.dtype)
        top, (height, width), start = global_id(0) * rows, matrix.shape, group_id(1) * chunk
        stop = min(start + chunk, width)
        for number in range(rows):
            totals[number] = 0
        for end in range(start + terms * size, stop + 1, terms * size):
            for number in range(rows):
                row = matrix[min(top + number, height - 1), :]
                totals[number] += _several_terms(
                    kind, row, vector, end - terms * size + local, size, terms
                )
        for k in range(max(stop - (stop - start) % (terms * size), start), stop, size):
            for number in range(rows):
                if k + local < stop:
                    row = matrix[min(top + number, height - 1), :]
                    totals[number] += _term(kind, row, vector, k + local)
        for number in range(rows):
            total = kind(group_sum(totals[number]))
            if local == 0 and top + number < height:
                sums[group_id(1), top + number] = total

    return matvec


@kernel
def matvec_across_rows(sums: Any, matrix: Any, vector: Any, chunk: int) -> None:
    """Each work-item sums a chunk of one row. This suits short rows, and column-major matrices."""
    number, i = global_id()
    kind, row = sums.dtype.type, matrix[i, :]
    start = number * chunk
    stop, total = min(start + chunk, len(row)), kind(0)
    for end in range(start + 4, stop + 1, 4):
        total = kind(total + _four_terms(kind, row, vector, end - 4, 1))
    for k in range(max(stop - (stop - start) % 4, start), stop):
        total = kind(total + _term(kind, row, vector, k))
    sums[number, i] = total


def matvec(
    matrix: Any, vector: Any, *, tile: ShapeLike | None = None, devices: Any = None, out: Any = None
) -> Any:
    """Return `matrix @ vector`.

    A host matrix is streamed through `devices` in tiles of `tile` rows and columns, as `ht.spread`
    would do. Inside a `ht.spread`, it takes that one's settings and adds to its report. A device
    matrix is used where it is, and the result is a `ht.Array`.
    """
    rows, numbers = _operand(matrix, "matrix"), _operand(vector, "vector")
    if len(rows.shape) != 2 or numbers.shape != rows.shape[1:]:
        raise ValueError(
            f"matrix has shape {rows.shape} and vector {numbers.shape}, not (m, n) and (n,)."
        )
    sides = checked_tile(tile)
    if sides is not None and len(sides) != 2:
        raise ValueError(f"tile must be (rows, columns), not {tile!r}.")
    dtype = np.result_type(
        element_type(rows.dtype, "matrix"), element_type(numbers.dtype, "vector")
    )
    result = results.room_for(out, rows.shape[:1], dtype, [rows, numbers])
    to: Any = Array(result) if isinstance(result, Region) else result
    if isinstance(outer := scope.interceptor, Spreader) and isinstance(to, np.ndarray):
        outer.deferrals.before_write(to, "matvec writes out", [])
    if 0 in rows.shape:
        to[...] = 0
    elif isinstance(rows, Region):
        _check_stays(rows, devices)
        _on_device(to, rows, numbers, dtype)
    else:
        host = np.asarray(Array(numbers)) if isinstance(numbers, Region) else numbers
        to[...] = _streamed(rows, host, dtype, sides, devices)
    return results.given_back(result, out)


def _operand(value: Any, name: str) -> AnyArray:
    if isinstance(outer := scope.interceptor, Spreader) and needs_spread(value):
        return outer.stand_in(value, name)
    return results.operand(value, name)


def _check_stays(matrix: Region, devices: Any) -> None:
    """Raise if `devices` is given and leaves out the device that holds the matrix."""
    named = [each.name for each in WorkerSet(devices).workers()] if devices is not None else []
    if named and matrix.device.name not in named:
        raise DeviceError(
            f"matrix is on {matrix.device}, but devices names {', '.join(named)}. Nothing moves by "
            "itself: pass its .numpy(), or leave devices out."
        )


def _has_long_rows(matrix: AnyArray, group: int) -> bool:
    """Return whether `_along_rows` suits the matrix better than `matvec_across_rows`."""
    down, along = map(abs, matrix.strides)
    return matrix.shape[1] >= 2 * group and (along <= down or matrix.shape[0] < group)


def _rows_at_once(height: int) -> int:
    return _ROWS_ON_CPU if height >= _ROWS_ON_CPU**2 else 1


def _on_device(out: Any, matrix: Region, vector: AnyArray, dtype: np.dtype[Any]) -> None:
    """Multiply a matrix that is on a device: sum chunks of its rows, and then add up the chunks."""
    (height, width), device = matrix.shape, matrix.device
    warp = state_of(device).properties.warp_size
    group = min(group_for(device), max(warp, 1 << (width // 16).bit_length()))
    lanes = state_of(device).hardware.compiler.target.lanes
    group, rows = (lanes, _rows_at_once(height)) if lanes else (group, 1)
    has_groups = _has_long_rows(matrix, group)
    if has_groups:  # if there are few rows, cut them into chunks so that all cores have work
        chunk = max(8 * group, min(width * height // _ENOUGH_GROUPS, _LONGEST_CHUNK))
    else:
        chunk = _COLUMN_CHUNK
    count = divided_up(width, chunk)
    with device:
        numbers = argument(vector) if isinstance(vector, Region) else array(vector)
        is_direct = count == 1 and isinstance(out, Array)
        sums = (
            out[np.newaxis] if is_direct else Array(Region.allocate(device, (count, height), dtype))
        )
        if has_groups:
            launcher = _along_rows(group, rows)[divided_up(height, rows), count * group]
        else:
            launcher = matvec_across_rows[count, height]
        launcher(sums, argument(matrix), numbers, chunk)
        if not is_direct:
            reduce(sums, np.add, axis=0, out=out)


def _streamed(
    matrix: HostArray, vector: HostArray, dtype: np.dtype[Any], tile: Any, devices: Any
) -> HostArray:
    """Multiply a host matrix in tiles.

    Each tile writes its own partial sums, so the result does not depend on the order in which tiles
    finish.
    """
    height, width = matrix.shape
    spreader = _spreader(devices, is_small=matrix.nbytes < _SMALLEST_SPREAD and tile is None)
    tile, spreads_own = tile or spreader.tile, spreader.tile
    if tile and len(tile) != 2:
        raise ValueError(f"the tile of ht.spread is {tile}, but matvec needs (rows, columns).")
    # A group is as wide as a SIMD register, so that a CPU reads each row in order. The size hardly
    # matters to a GPU, which is limited by the upload.
    group = state_of(registry.device("cpu")).hardware.compiler.target.lanes
    has_groups = _has_long_rows(matrix, group)
    usual = _LONGEST_CHUNK if has_groups else max(_COLUMN_CHUNK, width // _COLUMN_CHUNK)
    if spreader.memory:  # a few tiles of a row and its part of the vector have to fit
        usual = min(usual, max(spreader.memory // (8 * dtype.itemsize), group))
    if chunks := getattr(source_of(matrix), "chunks", None):  # tiles can then follow them
        usual = rounded_up(_COLUMN_CHUNK, chunks[1])
    chunk = tile[1] if tile else usual
    count = divided_up(width, chunk)
    sums = np.zeros((count, height), dtype)
    if has_groups:
        is_free = not (spreader.memory or (tile and tile[0] % _ROWS_ON_CPU))
        rows = _rows_at_once(height) if is_free else 1
        launcher = _along_rows(group, rows)[divided_up(height, rows), count * group]
        spreader.tile = tile and (tile[0] // rows, group)
    else:
        launcher, spreader.tile = matvec_across_rows[count, height], tile and (1, tile[0])
    scope.enter_interceptor(spreader)
    try:
        launcher(sums, matrix, vector, chunk)
    finally:
        scope.leave()
        spreader.tile = spreads_own
    with np.errstate(all="ignore"):
        total: HostArray = sums.sum(axis=0, dtype=dtype)
    return total


def _spreader(devices: Any, *, is_small: bool) -> Spreader:
    """Return the enclosing spreader, or else a new one, with the settings of any that encloses."""
    if isinstance(outer := scope.interceptor, Spreader):
        if devices is None:
            return outer
        return Spreader(WorkerSet(devices), outer.tile, outer.memory, outer.progress, outer.tally)
    if devices is None:
        devices = registry.current_device() or ("cpu" if is_small else None)
    return Spreader(WorkerSet(devices))
