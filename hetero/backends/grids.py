"""The shape of the groups, and their number, for a launch on a grid of x, y and z."""

import math
from typing import NamedTuple

from hetero.backends.interface import Workload
from hetero.compiler.program import Program
from hetero.rounding import divided_up

Triple = tuple[int, int, int]

_MOST_GROUPS = 65535  # on y and z
_MOST_COLUMNS = 2**30
_MOST_STRIDING_GROUPS = 2048
_MOST_LONE_THREADS = 256
_NARROWEST_GROUP = 32
_DEEPEST_GROUP = 64
_WIDEST_TILE = 128  # a group of several rows shares a stencil's loads


class Grid(NamedTuple):
    groups: Triple
    group: Triple


class Planner(NamedTuple):
    program: Program
    group_size: int  # where the kernel has no wish
    max_group_size: int

    def grid(self, workload: Workload) -> Grid:
        if self.program.computes_range:
            return Grid((self._lone_threads(workload), 1, 1), (1, 1, 1))
        grid = self._whole_grid(workload)
        if self.program.items_per_thread:
            return grid
        # Threads stride, so a few waves of groups do: each then has many updates to combine.
        most = _MOST_STRIDING_GROUPS
        x = min(grid.groups[0], most)
        y = min(grid.groups[1], most // x)
        return Grid((x, y, min(grid.groups[2], most // (x * y))), grid.group)

    def oversized_axis(self, workload: Workload) -> int | None:
        if self.program.computes_range:
            return None
        counts = self._counts(workload)
        _, rows, planes = self._whole_grid(workload).groups
        if not self.program.items_per_thread:  # threads stride, so only 32-bit offsets limit them
            rows, planes = (
                divided_up(each * _MOST_GROUPS, _MOST_COLUMNS) for each in _three_axes(counts)[1:]
            )
        if workload.extent[-1] > _MOST_COLUMNS:
            return len(counts) - 1
        if rows > _MOST_GROUPS:
            return len(counts) - 2
        return counts.index(max(counts[:-2])) if planes > _MOST_GROUPS else None

    def _lone_threads(self, workload: Workload) -> int:
        shares = workload.shares(self.program.items_per_thread)
        return max(1, min(shares, math.prod(self._counts(workload)), _MOST_LONE_THREADS))

    def _counts(self, workload: Workload) -> tuple[int, ...]:
        """On each axis, of what cannot be split: work-items, or groups that cooperate."""
        sides = self.program.function.group
        return tuple(map(int.__floordiv__, workload.extent, sides)) if sides else workload.extent

    def _whole_grid(self, workload: Workload) -> Grid:
        columns, rows, planes = _three_axes(self._counts(workload))
        if self.program.threads:
            return Grid((columns, rows, planes), self.program.threads)
        threads = (divided_up(columns, max(self.program.items_per_thread, 1)), rows, planes)
        group = _three_axes(workload.group) if workload.group else None
        if not group or math.prod(group) > self.max_group_size or group[2] > _DEEPEST_GROUP:
            group = self._group(threads)  # no result depends on it
        x, y, z = (divided_up(count, side) for count, side in zip(threads, group, strict=True))
        return Grid((x, y, z), group)

    def _group(self, threads: Triple) -> Triple:
        columns, rows, planes = threads
        if rows * planes == 1:
            return self._side(max(columns, _NARROWEST_GROUP), self.group_size), 1, 1
        x = self._side(columns, min(self.group_size, _WIDEST_TILE) if rows > 1 else self.group_size)
        if planes == 1:
            return x, self.group_size // x, 1
        y = self._side(rows, self.group_size // x)
        return x, y, min(self.group_size // (x * y), _DEEPEST_GROUP)

    def _side(self, length: int, most: int) -> int:
        return min(1 << (length - 1).bit_length(), most)


def _three_axes(shape: tuple[int, ...]) -> Triple:
    *planes, rows, columns = (1, *shape)
    return columns, rows, math.prod(planes)
