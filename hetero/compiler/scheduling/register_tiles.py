"""Chooses the axes and the shape of a CPU's register tile, by a model of the time that it takes."""

import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from hetero.compiler.scheduling.thread_schedules import Blocking
from hetero.compiler.scheduling.thread_survey import HotLoop, Strides
from hetero.rounding import divided_up, power_of_two_within, rounded_up

_SHORTEST_LOOP = 9
# The rows and vectors of a tile. The last one serves if no other fits.
_SHAPES = ((6, 4), (8, 3), (12, 2), (4, 4), (8, 2), (6, 2), (2, 4), (4, 2), (3, 2), (2, 2))
_MOST_OPERATIONS = 400  # in one round of a tile, since each takes time to compile
_LATENCY = 4  # the cycles for which an addition waits for the one before
_DEPTH, _HEIGHT, _MOST_TILES_ACROSS = 256, 512, 4
_ITEMS_FOR_A_TILE_ACROSS = 2**18  # a smaller launch has narrower blocks, so that it has enough
_FIRST_CACHE = 2**15  # bytes


class RegisterTile(NamedTuple):
    blocking: Blocking
    axes: tuple[int, int]  # that of the rows, and that of the columns


def best_tile(loop: HotLoop) -> RegisterTile | None:
    return min(_candidates(loop), key=partial(_cycles, loop), default=None)


def _candidates(loop: HotLoop) -> Iterator[RegisterTile]:
    """Tiles pay if the rows can share a load that has a different element for each column."""
    for column, row in itertools.permutations(
        loop.axes if loop.repeats >= _SHORTEST_LOOP else (), 2
    ):
        shared = [each for each in loop.accesses if each.axes[column] and not each.axes[row]]
        # An element that only one work-item reads has to come from memory, which takes longer.
        is_streamed = any(e.axes[column] and e.axes[row] and e.inner for e in loop.accesses)
        if not is_streamed and any(each.is_load and not each.is_conditional for each in shared):
            most = min(loop.registers, _MOST_OPERATIONS // (loop.arithmetic + 1))
            for shape in [each for each in _SHAPES if math.prod(each) <= most] or _SHAPES[-1:]:
                yield RegisterTile(_blocking(loop, *shape, column, shared), (row, column))


def _blocking(
    loop: HotLoop, rows: int, vectors: int, column: int, shared: list[Strides]
) -> Blocking:
    lanes = loop.lanes_for(column)
    across = min(_MOST_TILES_ACROSS, divided_up(loop.items, _ITEMS_FOR_A_TILE_ACROSS))
    width = lanes * vectors * power_of_two_within(across)
    depth = power_of_two_within(max(1, _DEPTH * loop.rounds // loop.repeats))
    is_cached = all(
        each.axes[column] == 1 and each.outer * loop.rounds * each.size <= _FIRST_CACHE
        for each in shared
    )
    return Blocking(lanes, vectors, width, depth, rows, rounded_up(_HEIGHT, rows), not is_cached)


def _cycles(loop: HotLoop, tiling: RegisterTile) -> float:
    """Estimate the time for each work-item. A core does two loads and two sums in a cycle."""
    (lanes, vectors, _, _, rows, height, *_), (row, column) = tiling
    all_rows, all_columns = loop.axes[row], loop.axes[column]

    def steps(access: Strides) -> int:
        """What an access costs for one vector, if that is dense, transposed or gathered."""
        return 1 if access.axes[column] <= 1 else lanes // 4 + 1 if access.inner == 1 else lanes

    loads = packing = 0.0
    for each in loop.accesses:
        down, across = (rows if each.axes[row] else 1), (vectors if each.axes[column] else 1)
        if each.axes[column] and not each.axes[row]:
            loads += vectors
            packing += (steps(each) + 2) / lanes / min(height, all_rows)
        else:
            loads += down * across * steps(each)
    sums = rows * vectors * max(1, loop.arithmetic - 1)
    tiles = divided_up(all_rows, rows) * divided_up(all_columns, lanes * vectors)
    round = (max(sums / 2, loads / 2, _LATENCY) + loads / 8) * tiles / (all_rows * all_columns)
    return loop.repeats * (round + packing) + 2 * sum(map(steps, loop.outside)) / lanes
