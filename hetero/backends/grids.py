"""The shape of the groups, and their number, for a launch on a grid of x, y and z."""

import math
from typing import NamedTuple

from hetero.backends.interface import Workload

Triple = tuple[int, int, int]

EVERY_WIDTH = tuple(2**power for power in range(11))
_MOST_GROUPS = 65535  # on y and z
_MOST_COLUMNS = 2**30
_NARROWEST_GROUP = 32
_DEEPEST_GROUP = 64
_WIDEST_TILE = 128  # a group of several rows shares a stencil's loads


class Grid(NamedTuple):
    groups: Triple
    group: Triple


class Planner(NamedTuple):
    group_size: int
    items_per_thread: int
    widths: tuple[int, ...] = EVERY_WIDTH  # what a group's sides may be

    def grid(self, workload: Workload) -> Grid:
        columns, rows, planes = _three_axes(workload.extent)
        threads = (-(-columns // self.items_per_thread), rows, planes)
        group = _three_axes(workload.group) if workload.group else self._group(threads)
        x, y, z = (-(-count // side) for count, side in zip(threads, group, strict=True))
        return Grid((x, y, z), group)

    def oversized_axis(self, workload: Workload) -> int | None:
        extent = workload.extent
        _, rows, planes = self.grid(workload).groups
        if extent[-1] > _MOST_COLUMNS:
            return len(extent) - 1
        if rows > _MOST_GROUPS:
            return len(extent) - 2
        return extent.index(max(extent[:-2])) if planes > _MOST_GROUPS else None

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
        return next((width for width in self.widths if length <= width <= most), most)


def _three_axes(shape: tuple[int, ...]) -> Triple:
    *planes, rows, columns = (1, *shape)
    return columns, rows, math.prod(planes)
