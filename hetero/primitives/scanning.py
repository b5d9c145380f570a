"""Inclusive scans.

A scan has three steps. It finds the total of each chunk, and then scans those totals to get each
chunk's carry, which combines all chunks before it. Last, it scans each chunk from its carry.
"""

from functools import cache
from typing import Any

from hetero.language.groups import barrier, group_id, local_array, local_id
from hetero.language.ids import global_id
from hetero.primitives.operators import Operator, combine
from hetero.primitives.recipes import Operand, Recipe, Routine, form_of, remember
from hetero.primitives.reducing import TREE, Reduction, group_for
from hetero.rounding import divided_up
from hetero.runtime.arguments.flattening import AnyArray
from hetero.runtime.device.devices import Device, state_of
from hetero.runtime.kernel import Kernel, kernel

_BLOCK = 32
_RUN = _BLOCK * _BLOCK
_LONGEST_ORDERED_RUN = 64
_TILE_BYTES = 2**14

_scans: dict[object, Routine] = {}


# Error messages show a kernel's name, so these are named after the function that users call.
@kernel
def scan(out: Any, x: Any, op: Any, carries: Any) -> None:
    """Each work-item scans one chunk. It totals short blocks separately, for accurate sums."""
    number, kind = global_id(), out.dtype.type
    start, stop = number * _RUN, min(number * _RUN + _RUN, len(x))
    carry = base = total = kind(carries[max(number - 1, 0)])
    for block in range(start, stop, _BLOCK):
        own = kind(x[block])
        for k in range(block, min(block + _BLOCK, stop)):
            own = combine(op, kind, own, x[k]) if k > block else own
            total = combine(op, kind, base, own) if block > start else own
            out[k] = combine(op, kind, carry, total) if number else total
        base = total


@cache
def _scan_tiles(size: int) -> Kernel:
    """A group scans a tile in local memory, so that a GPU's loads and stores are coalesced."""
    doublings = size.bit_length() - 1

    @kernel(group=size)
    def scan(out: Any, x: Any, op: Any, carries: Any) -> None:
        local, number, kind = local_id(), group_id(), out.dtype.type
        tile = local_array((size, TREE + 1), out.dtype)  # padded to avoid bank conflicts
        totals = local_array((2, size), out.dtype)
        carry = kind(carries[max(number - 1, 0)])
        row, column = divmod(local, TREE)
        first = number * TREE * size
        # Without the `min`, a GPU starts all of the loads at once.
        if first + TREE * size <= len(x):
            for step in range(TREE):
                tile[step * (size // TREE) + row, column] = x[first + step * size + local]
        else:
            for step in range(TREE):
                k = min(first + step * size + local, len(x) - 1)
                tile[step * (size // TREE) + row, column] = x[k]
        barrier()
        total = tile[local, 0]
        for step in range(1, TREE):
            tile[local, step] = total = combine(op, kind, total, tile[local, step])
        for doubling in range(doublings):
            totals[doubling % 2, local] = total
            barrier()
            earlier = local - (size >> (doublings - doubling))
            if earlier >= 0:
                total = combine(op, kind, totals[doubling % 2, earlier], total)
        totals[doublings % 2, local] = total
        barrier()
        for step in range(TREE):
            k, owner = first + step * size + local, step * (size // TREE) + row
            total = tile[owner, column]
            if owner:
                total = combine(op, kind, totals[doublings % 2, max(owner - 1, 0)], total)
            if k < len(x):
                out[k] = combine(op, kind, carry, total) if number else total

    return scan


def scan_into(device: Device, operator: Operator, out: AnyArray, x: AnyArray) -> None:
    """Write the inclusive scan of `x` to `out`. Both must be 1-D, and not empty."""
    key = device, operator, form_of(out), form_of(x)
    if not (routine := _scans.get(key)):
        recipe = Recipe(device)
        note_scan(recipe, operator, recipe.array(form_of(out)), recipe.array(form_of(x)))
        routine = remember(_scans, key, recipe.finished())
    routine(out, x)


def note_scan(recipe: Recipe, operator: Operator, out: Operand, x: Operand) -> None:
    """Note the launches of `scan_into` in a recipe."""
    group = min(group_for(recipe.device), _TILE_BYTES // TREE // operator.dtype.itemsize)
    has_tiles = state_of(recipe.device).properties.is_gpu and group >= TREE
    chunk = group * TREE if has_tiles else _RUN
    reduction, count = Reduction(recipe, operator, group), divided_up(x.shape[0], chunk)
    # The first chunk reads a carry, but does not use it. So if it is alone, any array will do.
    is_alone = count == 1 and (x.dtype, x.strides) == (operator.dtype, (x.dtype.itemsize,))
    carries = x if is_alone else reduction.allocate(count)
    if count > 1:
        note_scan(recipe, operator, carries, _totals(reduction, x, chunk))
    scanner, length = (_scan_tiles(group), count * group) if has_tiles else (scan, count)
    recipe.launch(scanner, (length,), out, x, operator.function, carries)


def _totals(reduction: Reduction, x: Operand, chunk: int) -> Operand:
    if reduction.operator.neutral is not None:
        return reduction.stretches(reduction.allocate(divided_up(x.shape[0], chunk)), x, chunk)
    while chunk > 1:
        run = min(chunk, _LONGEST_ORDERED_RUN)
        x = reduction.runs(reduction.allocate(divided_up(x.shape[0], run)), x, run)
        chunk //= run
    return x
