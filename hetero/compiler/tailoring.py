"""Fits the schedule to the lengths and strides of a large launch. No result depends on it."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from hetero.caching import cached_property
from hetero.compiler.analysis.locality import Locality
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.operations import LIBRARY
from hetero.compiler.ir.walk import contains, walk
from hetero.compiler.program import Target

_FEWEST_ITEMS = 2**14  # fewer would not repay compiling again
_MOST_FITS = 8  # if the launches keep changing, compiling stops
_LONGEST_LOOP = 8
_MOST_FOLDED = 16  # work-items that become one
_MOST_FOLDED_ON_GRID = 2  # with more, a warp's accesses are spread too thinly
_THREADS_TO_FILL_GRID = 2**18
_FEWEST_LANES = 4
_SHORT = 16  # an axis under this length cannot fill a warp, or a cache line
_LEAST_GAIN = 1.5  # in traffic, for which axes change places
_LEAST_GAIN_IN_ROUNDS = 1.3
_WIDEST_OPENCL_VECTOR = 16
# Calls of exp and its kin that are too long for a core to start the next work-items meanwhile.
_LONG_CHAIN = 3

Sizes = Mapping[str, Any]


class Fit(NamedTuple):
    order: tuple[int, ...] = ()  # of the axes, if it changes; neighbours are along the last
    lengths: tuple[tuple[ir.Input, int], ...] = ()  # that are compiled in
    folded: tuple[int, ...] = ()  # the extents of the last axes, which one work-item does
    lanes: int = 0  # if rows are too short for the usual number


def lane_count(target: Target, body: ir.Body) -> int:
    """Two registers' worth keep the units busier where each step waits for the last."""
    if target.finds_range:
        return min(2 * target.lanes, _WIDEST_OPENCL_VECTOR)
    calls = sum(getattr(each, "operation", None) in LIBRARY for each in walk(body))
    is_chain = calls >= _LONG_CHAIN or contains(body, ir.For, ir.Loop)
    return target.lanes * (2 if is_chain else 1)


class Tailor:
    """For one kernel on one kind of device."""

    def __init__(self, function: ir.Function, target: Target) -> None:
        self._function, self._target = function, target
        stops = dict.fromkeys(each.stop for each in walk(function.body) if isinstance(each, ir.For))
        self._stops = [each for each in stops if isinstance(each, ir.Input) and each.rank]
        self._lanes = lane_count(target, function.body)
        self._fits: set[Fit] = set()

    def fit(self, sizes: Sizes) -> Fit:
        if math.prod(sizes[axis.extent.key] for axis in self._function.axes) < _FEWEST_ITEMS:
            return Fit()
        fit = self._best(sizes)
        if len(self._fits) < _MOST_FITS:
            self._fits.add(fit)
        return fit if fit in self._fits else Fit()

    def _best(self, sizes: Sizes) -> Fit:
        function = self._function
        lengths = {
            each: sizes[each.key] for each in self._stops if sizes[each.key] <= _LONGEST_LOOP
        }
        if function.group or function.is_chunk or len(function.axes) == 1:
            return Fit((), tuple(lengths.items()))
        order = self._order(sizes)
        axes = [function.axes[number] for number in order] or list(function.axes)
        folded: list[int] = []
        while len(axes) > 1 and self._can_fold(axes, math.prod(folded), sizes):
            axis = axes.pop()
            folded.insert(0, sizes[axis.extent.key])
            lengths |= {axis.origin: 0, axis.extent: folded[0]}
        lanes = self._fewer_lanes(sizes[axes[-1].extent.key])
        return Fit(order, tuple(lengths.items()), tuple(folded), lanes)

    @cached_property
    def _localities(self) -> list[Locality]:
        return [Locality(self._function.body, axis.id) for axis in self._function.axes]

    def _order(self, sizes: Sizes) -> tuple[int, ...]:
        """For Fortran's arrays, or for `image[y, x]` in a launch over x and y."""
        extents = [sizes[axis.extent.key] for axis in self._function.axes]
        count = len(extents)
        while count > 1 and math.prod(extents[count - 1 :]) < _SHORT:  # these stay last
            count -= 1
        traffic = [each.traffic(sizes) for each in self._localities[:count]]
        numbers = [number for number in range(count) if extents[number] > 1]
        best = min(numbers, key=traffic.__getitem__, default=-1)
        if traffic[best] * _LEAST_GAIN >= traffic[-1]:
            return ()
        others = [number for number in range(count) if number != best]
        others.sort(key=lambda number: -self._localities[number].reach(sizes))
        return (*others, best, *range(count, len(extents)))

    def _can_fold(self, axes: list[ir.Axis], folded: int, sizes: Sizes) -> bool:
        *others, extent = (int(sizes[axis.extent.key]) for axis in axes)
        if sizes[axes[-1].origin.key]:
            return False
        if self._lanes:
            return extent < self._lanes and extent * folded <= _MOST_FOLDED
        fills_grid = math.prod(others) >= _THREADS_TO_FILL_GRID
        return fills_grid and extent * folded <= _MOST_FOLDED_ON_GRID

    def _fewer_lanes(self, row: int) -> int:
        def rounds(lanes: int) -> float:
            """What is left over goes one by one, and a stencil's two edges may too."""
            registers = max(1, lanes / self._target.lanes)
            return sum(each // lanes * registers + each % lanes for each in (row, max(row - 2, 0)))

        choices = [each for each in (self._lanes // 2, self._lanes // 4) if each >= _FEWEST_LANES]
        best = min(choices, key=rounds, default=0)
        return best if best and rounds(best) * _LEAST_GAIN_IN_ROUNDS < rounds(self._lanes) else 0
