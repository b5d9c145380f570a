"""Blocks stencil steps on a CPU: each box of cells goes through many sweeps while it is in cache.

The kernels are the ordinary ones, and work in place. With each sweep, a box moves back by the
stencil's radius, so it needs only cells that it or an earlier box has computed already. This is
known as time skewing. With a radius of 1, a row of cells is cut like this:

    sweep 2   0 0 1 1 1 1 2 2 2 2 3 3
    sweep 1   0 0 0 1 1 1 1 2 2 2 2 3
    sweep 0   0 0 0 0 1 1 1 1 2 2 2 2
"""

import itertools
import math
from collections.abc import Iterator

from hetero.backends.cores import usable_cores
from hetero.backends.cpu_caches import cache_sizes
from hetero.compiler.stencils.bodies import NotBlockedError
from hetero.graphs.stencils.fields import CellGrid
from hetero.graphs.stencils.sweeps import Sweep
from hetero.rounding import divided_up
from hetero.runtime.launch.launch import Box, Launch

_SMALLEST_BOX = 2**22  # bytes; smaller boxes would be too many to record quickly
_MOST_SWEEPS = 32  # for each pass over memory
_ROW_PREFERENCE = 128  # a box is this many times longer on the axis where cells are neighbours
_MOST_MISSES = 0.5  # the part of a box that may come from memory in each sweep
_MOST_OPERATIONS_FOR_A_BYTE = 12  # with more, the arithmetic takes longer than memory does


class Wavefront:
    def __init__(self, grid: CellGrid) -> None:
        self._grid = grid
        self._wide = [each for each in grid.sweeps if not each.source.is_thin]
        self.rounds_in_unit = max(1, _MOST_SWEEPS // len(self._wide))
        tables = {each.address: each for sweep in grid.sweeps for each in sweep.tables}
        nbytes = sum(each.nbytes for each in (*grid.fields, *tables.values()))
        caches = cache_sizes()
        cached = max(usable_cores() * caches.own, _SMALLEST_BOX)
        if nbytes <= max(caches.last, cached):
            raise NotBlockedError("the arrays fit in the cache")
        self._box = self._box_of(math.prod(grid.shape) * cached // nbytes)
        self._check_gain()

    def __str__(self) -> str:
        return f"as a wavefront of boxes of shape {self._box}, each of which stays in the cache"

    def calls(self, rounds: int) -> list[tuple[Launch, Box]] | None:
        """The launches that do all the sweeps `rounds` times, or None if they would not gain."""
        sweeps, wide = self._grid.sweeps * rounds, len(self._wide) * rounds
        if wide == 1:
            return None
        size = divided_up(len(sweeps), divided_up(wide, 2 * _MOST_SWEEPS))
        passes = (sweeps[start : start + size] for start in range(0, len(sweeps), size))
        return [call for each in passes for call in self._pass(each)]

    def _box_of(self, cells: int) -> tuple[int, ...]:
        """Halve the longest side of a thread's part of the box, until the box is small enough."""
        sides, strides = list(self._grid.shape), self._grid.fields[0].strides
        order = sorted(range(len(sides)), key=lambda axis: -strides[axis])
        units = [1] * len(sides)
        units[order[0]] *= usable_cores()
        units[order[-1]] *= _ROW_PREFERENCE
        while math.prod(sides) > max(cells, 1):
            axis = max(order, key=lambda axis: (sides[axis] > 1, sides[axis] / units[axis]))
            sides[axis] = divided_up(sides[axis], 2)
        return tuple(sides)

    def _check_gain(self) -> None:
        grid = self._grid
        cut = [(axis, side) for axis, side in enumerate(self._box) if side < grid.shape[axis]]
        moved = (_skews(grid.sweeps * 2, axis)[-1] / side for axis, side in cut)
        if sum(moved) / (2 * len(self._wide) - 1) > _MOST_MISSES:
            raise NotBlockedError("the stencil reaches too far for the cache")
        for_a_byte = min(
            each.source.stencil.interior_operations
            / sum(grid.fields[n].dtype.itemsize for n in {tap.field for tap in each.taps.values()})
            for each in self._wide
        )
        if for_a_byte > _MOST_OPERATIONS_FOR_A_BYTE:
            raise NotBlockedError("the arithmetic takes longer than memory does")

    def _pass(self, sweeps: list[Sweep]) -> Iterator[tuple[Launch, Box]]:
        axes = range(len(self._box))
        by_axis = [self._cuts(axis, sweeps) for axis in axes]
        for box in itertools.product(*by_axis):
            for sweep, *spans in zip(sweeps, *box, strict=True):
                for part in itertools.product(*spans):
                    origin, extent = zip(*(part[axis] for axis in sweep.axes), strict=True)
                    yield sweep.source.launch, Box(origin, extent)

    def _cuts(self, axis: int, sweeps: list[Sweep]) -> list[list[list[tuple[int, int]]]]:
        """For each box along an axis and each sweep, the first id and length of its stretches."""
        side, length = self._box[axis], self._grid.shape[axis]
        skews = _skews(sweeps, axis) if side < length else [0] * len(sweeps)
        # On a periodic axis the first cells need the last ones, so they are left for the last box.
        starts = skews if self._grid.is_periodic[axis] else [0] * len(sweeps)
        swept = [range(each.shift[axis], each.shift[axis] + each.extent[axis]) for each in sweeps]
        return [
            [
                _stretches(
                    max(first - skew, start),
                    min(first + side - skew, start + length),
                    length,
                    cells,
                )
                for skew, start, cells in zip(skews, starts, swept, strict=True)
            ]
            for first in range(0, starts[-1] + length + skews[-1], side)
        ]


def _skews(sweeps: list[Sweep], axis: int) -> list[int]:
    """How far back a box has moved at each sweep.

    A sweep must not read what the next box has yet to write, nor write what that has yet to read.
    """
    radii = [each.radius(axis) for each in sweeps]
    return [0, *itertools.accumulate(map(max, radii, radii[1:]))]


def _stretches(start: int, stop: int, period: int, swept: range) -> list[tuple[int, int]]:
    """The ids of the cells from `start` to `stop`, which may run round the end of the axis."""
    turn = start // period * period
    ends = (
        (max(start - each, swept.start, 0), min(stop - each, swept.stop, period))
        for each in (turn, turn + period)
    )
    return [(low - swept.start, high - low) for low, high in ends if low < high]
