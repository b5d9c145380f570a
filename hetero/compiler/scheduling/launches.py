"""Chooses the parts of a schedule that depend on a large launch's lengths and strides.

This happens before any of the target's passes run.
"""

import math

from hetero.compiler.analysis.affine import Affine
from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.analysis.locality import Locality
from hetero.compiler.directives import Directives
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.operations import LIBRARY
from hetero.compiler.ir.walk import walk
from hetero.compiler.schedule import Schedule, Sizes
from hetero.compiler.scheduling.grid import GridLoopHeuristics
from hetero.compiler.scheduling.indices import IndexHeuristics, value_of
from hetero.compiler.scheduling.threads import ThreadLoopHeuristics
from hetero.compiler.target import GRID, THREADS, Target

# A launch with fewer work-items, and fewer operations, would not repay compiling a schedule for it.
FEWEST_ITEMS, FEWEST_OPERATIONS = 2**14, 2**17
_MOST_SCHEDULES = 8  # of one kernel, so that changing launches do not compile for ever
_MOST_LOOP_SCHEDULES = 64  # these count apart, since going without one costs far more
_MOST_FOLDED = 16  # the most work-items that may be folded into one
_MOST_FOLDED_ON_GRID = 2  # with more, the threads of a warp touch elements too far apart
_THREADS_TO_FILL_GRID = 2**18
_FEWEST_LANES = 4
_SHORT = 16  # an axis under this length cannot fill a warp, or a cache line
_LEAST_GAIN = 1.5  # axes change places only if that cuts the memory traffic by this factor
_LEAST_GAIN_IN_ROUNDS = 1.3  # fewer lanes are used only if a row gets faster by this factor
# With this many calls of math functions, a core cannot overlap one work-item with the next.
_LONG_CHAIN = 3


def lane_count(target: Target, body: ir.Body) -> int:
    """How many work-items usually run together in SIMD lanes.

    In a loop or a chain of math functions, each step waits for the one before. Two registers' worth
    of work-items then keep the core's units busier than one does.
    """
    if target.widest_vector:
        return min(2 * target.lanes, target.widest_vector)
    calls = sum(getattr(each, "operation", None) in LIBRARY for each in walk(body))
    loops = (each for each in walk(body) if isinstance(each, ir.Repeating))
    is_chain = calls >= _LONG_CHAIN or not all(map(ir.is_rare, loops))
    return target.lanes * (2 if is_chain else 1)


def _has_many_items(axes: tuple[ir.Axis, ...], sizes: Sizes) -> bool:
    return bool(math.prod(sizes[axis.extent.key] for axis in axes) >= FEWEST_ITEMS)


class LaunchHeuristics:
    """Chooses the schedules of one kernel on one kind of device.

    It goes into the disk cache, so it keeps only what it has learnt from the kernel's body.
    """

    def __init__(
        self,
        function: ir.Function,
        ranges: Ranges,
        precision: str,
        directives: Directives,
        target: Target,
    ) -> None:
        kind = GridLoopHeuristics if target.kind == GRID else ThreadLoopHeuristics
        self._loops = kind(function, ranges, precision, directives, target)
        is_free = directives.may_vectorise_items and not function.group
        self._may_move_axes = is_free and len(function.axes) > 1
        self._may_unflatten = is_free and target.kind == THREADS
        self._axes, self._target = function.axes, target
        self._indices, self._has_groups = IndexHeuristics(function, ranges), bool(function.group)
        self._lanes = lane_count(target, function.body)
        if self._may_move_axes:
            affine = Affine(function.body, function.axes)
            self._localities = [Locality(function.body, axis.id, affine) for axis in function.axes]
        self._chosen: tuple[set[Schedule], ...] = (set(), set())  # without loops, and with them

    def schedule(self, sizes: Sizes) -> Schedule:
        """The schedule for a launch of these sizes. Each new one costs a compile."""
        for_items = self._for_items(sizes) if _has_many_items(self._axes, sizes) else Schedule()
        schedule = self._for_indices(self._loops.improved(for_items, sizes), sizes)
        has_loops = schedule.loops is not None
        if (
            self._indices.has_windows and schedule.vector_width == 1
        ):  # they are uneven only at edges
            schedule = schedule._replace(vector_width=for_items.vector_width)
        chosen = self._chosen[has_loops]
        if len(chosen) < (_MOST_LOOP_SCHEDULES if has_loops else _MOST_SCHEDULES):
            chosen.add(schedule)
        return schedule if schedule in chosen else Schedule()

    def _for_items(self, sizes: Sizes) -> Schedule:
        lengths = self._indices.fixed_lengths(sizes)
        if not self._may_move_axes:
            return Schedule((), lengths)
        order = self._order(sizes)
        axes = [self._axes[number] for number in order] or list(self._axes)
        folded: list[int] = []
        while len(axes) > 1 and self._can_fold(axes, math.prod(folded), sizes):
            folded.insert(0, sizes[axes.pop().extent.key])
        lanes = self._fewer_lanes(sizes[axes[-1].extent.key])
        return Schedule(order, lengths, tuple(folded), vector_width=lanes)

    def _for_indices(self, schedule: Schedule, sizes: Sizes) -> Schedule:
        schedule = schedule._replace(single_wraps=self._indices.single_wraps(sizes))
        if self._target.kind == GRID or self._has_groups or schedule.loops is not None:
            return schedule
        order = schedule.axis_order or range(len(self._axes))
        number = order[-1 - len(schedule.folded_extents)]
        axis = self._axes[number]
        if self._may_unflatten and self._indices.is_grid_stride and self._has_rounds(axis, sizes):
            return Schedule(vector_width=1, gathers_strides=True)
        divisor = self._indices.row_length(axis, sizes) if self._may_unflatten else 0
        row = value_of(divisor or axis.size.key, sizes)
        magnitudes = self._indices.magnitudes(number, row, sizes)
        return schedule._replace(row_length=divisor, magnitudes=magnitudes)

    def _has_rounds(self, axis: ir.Axis, sizes: Sizes) -> bool:
        """Whether this is a whole launch, with far fewer work-items than an array has elements."""
        longest = max((value for key, value in sizes.items() if key.startswith("shape")), default=0)
        return bool(sizes[axis.extent.key] == sizes[axis.size.key] <= longest // _SHORT)

    def _order(self, sizes: Sizes) -> tuple[int, ...]:
        """Put innermost the axis along which neighbouring work-items touch neighbouring elements.

        That is not the last axis for a Fortran-order array, or for `image[y, x]` in a launch over x
        and y. The result is empty if the order should stay.
        """
        extents = [sizes[axis.extent.key] for axis in self._axes]
        count = len(extents)
        while count > 1 and math.prod(extents[count - 1 :]) < _SHORT:  # short last axes stay last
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
        """Whether the last of `axes` is short enough for one work-item to do all of it.

        `folded` is the product of the extents of the axes that have been folded already.
        """
        *others, extent = (int(sizes[axis.extent.key]) for axis in axes)
        if sizes[axes[-1].origin.key]:
            return False
        if self._lanes:
            return extent < self._lanes and extent * folded <= _MOST_FOLDED
        fills_grid = math.prod(others) >= _THREADS_TO_FILL_GRID
        return fills_grid and extent * folded <= _MOST_FOLDED_ON_GRID

    def _fewer_lanes(self, row: int) -> int:
        """Return a smaller vector width if that suits rows of this length much better, or else 0.

        Work-items that do not fill all the lanes run one by one. With 16 lanes, that is every
        work-item in a row of 12.
        """

        def rounds(lanes: int) -> float:
            """Estimate the steps for a whole row, plus those for a row without its two ends.

            The second case is that of a stencil, whose first and last work-items run apart.
            """
            registers = max(1, lanes / self._target.lanes)
            return sum(each // lanes * registers + each % lanes for each in (row, max(row - 2, 0)))

        choices = [each for each in (self._lanes // 2, self._lanes // 4) if each >= _FEWEST_LANES]
        best = min(choices, key=rounds, default=0)
        return best if best and rounds(best) * _LEAST_GAIN_IN_ROUNDS < rounds(self._lanes) else 0
