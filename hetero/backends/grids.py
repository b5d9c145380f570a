"""Chooses the shape and the number of groups for a launch on a grid with axes x, y and z."""

import math
from typing import Any, NamedTuple

from hetero.backends.interface import Workload
from hetero.compiler.program import Program
from hetero.rounding import divided_up

Triple = tuple[int, int, int]

_MOST_GROUPS = 65535  # This limit applies to the axes y and z.
_MOST_COLUMNS = 2**30
_MOST_STRIDING_GROUPS = 2048
_MOST_LONE_THREADS = 256
_NARROWEST_GROUP = 32
_DEEPEST_GROUP = 64
_WIDEST_TILE = 128  # A narrower group has several rows, which share a stencil's loads.

# What a `Target` says of every NVIDIA GPU, under CUDA and OpenCL alike.
NVIDIA_GRID: dict[str, Any] = {
    "largest_group": 1024,
    "lockstep": 32,
    "local_bytes": 48 * 2**10,
    "may_peek": True,
}


class Grid(NamedTuple):
    groups: Triple
    group: Triple


class Planner(NamedTuple):
    """Lays out the launches of one program."""

    program: Program
    group_size: int  # This is used if the kernel does not ask for a group shape.
    max_group_size: int

    def grid(self, workload: Workload) -> Grid:
        if self.program.computes_range:
            return Grid((self._lone_threads(workload), 1, 1), (1, 1, 1))
        if self.program.cover and self.program.threads:
            groups = self.program.group_count(workload.extent)
            return Grid((groups, workload.parts, 1), self.program.threads)
        grid = self._whole_grid(workload)
        if self.program.items_per_thread:
            return grid
        # In this program each thread loops over many work-items. A few thousand groups fill the
        # device, and each can then combine many atomic updates into one.
        most = _MOST_STRIDING_GROUPS
        x = min(grid.groups[0], most)
        y = min(grid.groups[1], most // x)
        return Grid((x, y, min(grid.groups[2], most // (x * y))), grid.group)

    def oversized_axis(self, workload: Workload) -> int | None:
        if self.program.computes_range or self.program.cover:  # a cover has conditions of its own
            return None
        if workload.extent[-1] <= _MOST_COLUMNS and math.prod(workload.extent[:-1]) <= _MOST_GROUPS:
            return None
        counts = self._counts(workload)
        _, rows, planes = self._whole_grid(workload).groups
        # Threads that loop over work-items are limited only by their 32-bit offsets.
        if not self.program.items_per_thread:
            rows, planes = (
                divided_up(each * _MOST_GROUPS, _MOST_COLUMNS) for each in _three_axes(counts)[1:]
            )
        if workload.extent[-1] > _MOST_COLUMNS:
            return len(counts) - 1
        if rows > _MOST_GROUPS:
            return len(counts) - 2
        return counts.index(max(counts[:-2])) if planes > _MOST_GROUPS else None

    def _lone_threads(self, workload: Workload) -> int:
        """Count the threads for a CPU driver. Each is a group, and runs many work-items."""
        shares = workload.shares(self.program.items_per_thread)
        return max(1, min(shares, math.prod(self._counts(workload)), _MOST_LONE_THREADS))

    def _counts(self, workload: Workload) -> tuple[int, ...]:
        """Return the number of work-items on each axis, or that of groups if they cooperate."""
        sides = self.program.function.group
        return tuple(map(int.__floordiv__, workload.extent, sides)) if sides else workload.extent

    def _whole_grid(self, workload: Workload) -> Grid:
        columns, rows, planes = _three_axes(self._counts(workload))
        if self.program.threads:
            return Grid((columns, rows, planes), self.program.threads)
        threads = (divided_up(columns, max(self.program.items_per_thread, 1)), rows, planes)
        group = _three_axes(workload.group) if workload.group else None
        if not group or math.prod(group) > self.max_group_size or group[2] > _DEEPEST_GROUP:
            group = self._group(threads)  # These work-items do not cooperate, so any shape will do.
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
    """Map a shape to x, y and z. The last axis is x, and all before the last two share z."""
    *planes, rows, columns = (1, *shape)
    return columns, rows, math.prod(planes)
