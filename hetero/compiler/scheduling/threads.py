"""Chooses how a kernel's loops are laid out on a CPU's threads.

The choice follows from the accesses that a kernel makes most often:

| those accesses | as in | the schedule |
| --- | --- | --- |
| are shared along an axis of the launch | `t += a[i, p] * b[p, j]` | register tiles |
| are the same in each round of an outer loop | `d += x[i, p] * c[k, p]` | packed strips |
| go down columns | `t += a[p, j]` | wide strips of work-items |
| go along rows, in any order | `top = max(top, a[i, p])` | rounds in SIMD lanes |
| go along rows, in order | `t += a[i, p]` | transposes in registers |
| cross the stores | `out[i, j] = a[j, i]` | transposed blocks |
"""

import math
from collections.abc import Hashable
from typing import NamedTuple

from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.directives import Directives
from hetero.compiler.ir import nodes as ir
from hetero.compiler.schedule import Schedule, Sizes
from hetero.compiler.scheduling.indices import LONGEST_ROW, divisions_of, name_of, value_of
from hetero.compiler.scheduling.register_tiles import best_tile
from hetero.compiler.scheduling.scatters import ScatterSurvey
from hetero.compiler.scheduling.thread_schedules import Blocking, RoundsInLanes, Transposing
from hetero.compiler.scheduling.thread_survey import (
    SHORTEST_ROW,
    HotLoop,
    Strides,
    ThreadSurvey,
    as_rows_and_columns,
)
from hetero.compiler.target import THREADS, Target
from hetero.rounding import power_of_two_within

_FEWEST_ACCESSES = 2**16  # in a launch's loop; fewer would not repay compiling a schedule
_SHORTEST_COLUMN = 16
_SHORTEST_TRANSPOSED_ROW, _COLLIDING_ROW = 512, 128
_LONGEST_UNROLLED_ROW, _SHORTEST_STREAMED_ROW = 8, 2**13
_STRIP_DEPTH, _STRIP_BYTES, _ROW_DEPTH = 8, 2**14, 2**12
_LIGHTEST_ROUND = 4  # operations for each access
_MOST_DIVISORS = 2
_PANEL_DEPTHS = (256, 2048)
_BLOCK_SIDE, _SMALLEST_SQUARE = 256, 4

# Loops are split until there are this many pieces of work. The number does not follow the number of
# cores, since it decides the order of float sums.
_ENOUGH_PIECES = 64
_PARTS = (1, 4, 16, 64)
_FEWEST_ACCESSES_IN_A_PART = 2**16
_FEW_COLUMNS, _LINE = 256, 64  # work-items, and the bytes in a cache line
_PAGE = 2**12  # bytes; the processor reads ahead only within a page


class _LoopChoice(NamedTuple):
    loops: Hashable
    axes: tuple[int, ...] = ()  # those of a block: its columns, or its rows and its columns


class ThreadLoopHeuristics:
    """It goes into the disk cache, so it keeps only what it has learnt from the kernel's body."""

    def __init__(
        self,
        function: ir.Function,
        ranges: Ranges,
        precision: str,
        directives: Directives,
        target: Target,
    ) -> None:
        self._axes, self._lanes = function.axes, target.lanes
        self._fewest_accesses = _FEWEST_ACCESSES // directives.eagerness
        is_free = target.kind == THREADS and directives.may_vectorise_items and not function.group
        self._survey = ThreadSurvey(function, ranges, precision) if is_free else None
        self._scatters = ScatterSurvey(function) if is_free else None
        is_flat = is_free and len(function.axes) == 1
        divisions = divisions_of(function.axes[0].id, function.body) if is_flat else ()
        self._as_rows = {
            each: ThreadSurvey(as_rows_and_columns(function, each), ranges, precision)
            for each in list(dict.fromkeys(name_of(by) for _, by in divisions))[:_MOST_DIVISORS]
        }

    def improved(self, schedule: Schedule, sizes: Sizes) -> Schedule:
        """Return the schedule with its choices for the loops, or with their obstacles."""
        if not (self._survey and self._scatters):
            return schedule
        if unflattened := self._unflattened(sizes):
            return unflattened
        extents = [int(sizes[axis.extent.key]) for axis in self._axes]
        order = schedule.axis_order or tuple(range(len(extents)))
        long_axes = {each: extents[each] for each in reversed(order) if extents[each] > 1}
        loop = self._survey.hot_loop(sizes, long_axes, self._lanes)
        choice = self._choice(self._survey, loop, sizes, long_axes)
        if choice and choice.loops:
            order = (*(each for each in order if each not in choice.axes), *choice.axes)
            lengths = (
                schedule.fixed_lengths if len(choice.axes) < 2 else ()
            )  # a tile is long enough
            return Schedule(order * (order != tuple(sorted(order))), lengths, loops=choice.loops)
        obstacles = (loop.obstacle,) if choice and loop and loop.obstacle else ()
        scattering = self._scatters.choice(sizes)
        schedule = schedule._replace(loops=scattering, obstacles=obstacles)
        if scattering and scattering.has_rows:  # its own pass puts the plain updates in lanes
            return schedule._replace(vector_width=1)
        return _with_suitable_lanes(schedule, loop) if loop and loop.axes else schedule

    def _choice(
        self, survey: ThreadSurvey, loop: HotLoop | None, sizes: Sizes, axes: dict[int, int]
    ) -> _LoopChoice | None:
        """The choice has no `loops` if only the loop's obstacle stands in the way."""
        if not loop:
            return _transposing(survey.outside_loops(sizes), axes, self._lanes)
        if loop.repeats * loop.items < self._fewest_accesses:
            return None
        choice = _tiles(loop) or _searching(loop) or _strips(loop) or _rows(loop)
        if choice and isinstance(choice.loops, Blocking) and loop.obstacle:
            is_along = choice.loops.vectors == 1 and loop.is_any_in_lanes
            return _in_lanes(loop) if is_along else _LoopChoice(None)
        return choice

    def _unflattened(self, sizes: Sizes) -> Schedule | None:
        """Blocks for a flat launch that is a whole number of rows, as in `divmod(id, n)`."""
        _, origin, extent, *_ = self._axes[0]
        for divisor, survey in self._as_rows.items():
            items, row = int(sizes[extent.key]), value_of(divisor, sizes)
            if sizes[origin.key] or not SHORTEST_ROW <= row < items <= LONGEST_ROW or items % row:
                continue
            axes = {1: row, 0: items // row}
            choice = self._choice(survey, survey.hot_loop(sizes, axes, self._lanes), sizes, axes)
            if choice and choice.axes[-1:] == (1,):
                assert isinstance(choice.loops, Blocking | Transposing)
                loops = choice.loops._replace(flat_row=row)
                loops = loops._replace(parts=1) if isinstance(loops, Blocking) else loops
                return Schedule(loops=loops, row_length=divisor)
        return None


def _with_suitable_lanes(schedule: Schedule, loop: HotLoop) -> Schedule:
    """Correct the use of SIMD lanes for work-items whose loop is not blocked."""
    axis, extent = next(iter(loop.axes.items()))
    strides = [each.axes[axis] for each in loop.accesses]
    is_light = loop.arithmetic <= _LIGHTEST_ROUND * len(strides)
    if loop.is_uneven and is_light and min(strides) >= SHORTEST_ROW:
        return schedule._replace(vector_width=1)  # lanes would gather, and wait for the longest
    if schedule.folded_extents and max(strides) == 1 and extent >= _SMALLEST_SQUARE:
        # One loop for a short row of work-items is quicker than a loop for each of them.
        return schedule._replace(folded_extents=(), vector_width=power_of_two_within(extent))
    return schedule


def _tiles(loop: HotLoop) -> _LoopChoice | None:
    if not (tile := best_tile(loop)):
        return None
    blocking, axes = tile
    pieces = loop.items / (blocking.lanes * blocking.vectors * blocking.height / 4)
    return _LoopChoice(blocking._replace(parts=_parts(loop, pieces)), axes)


def _searching(loop: HotLoop) -> _LoopChoice | None:
    """Each work-item compares a row of its own with many others, which all work-items share."""
    depths = [
        each
        for each in _PANEL_DEPTHS
        if _LONGEST_UNROLLED_ROW * loop.rounds < loop.repeats <= each * loop.rounds
    ]
    for axis, extent in loop.axes.items():
        varying = [each for each in loop.accesses if each.axes[axis]]
        is_repeated = varying and all(each.inner and not each.outer for each in varying)
        if is_repeated and depths and extent >= loop.lanes and loop.rounds >= _SMALLEST_SQUARE:
            columns = loop.lanes * loop.vectors
            return _LoopChoice(
                Blocking(loop.lanes, loop.vectors, columns, depths[0], packs=True), (axis,)
            )
    return None


def _strips(loop: HotLoop) -> _LoopChoice | None:
    """Each round reads a new stretch of memory, in which the work-items are neighbours."""
    for axis, extent in loop.axes.items() if loop.rounds >= _SHORTEST_COLUMN else ():
        varying = [each for each in loop.accesses if each.axes[axis]]
        is_dense = all(each.axes[axis] == 1 for each in varying)
        if is_dense and any(extent <= each.outer for each in varying):
            lanes, width = loop.lanes_for(axis), _STRIP_BYTES // loop.size
            parts = _parts(loop, loop.items / min(extent, _PAGE // loop.size))
            if parts == 1 and loop.items <= _FEW_COLUMNS:
                lanes = min(lanes, _LINE // loop.size // 2)  # a thread can then take just one line
            return _LoopChoice(
                Blocking(lanes, loop.vectors, width, _STRIP_DEPTH, parts=parts), (axis,)
            )
    return None


def _rows(loop: HotLoop) -> _LoopChoice | None:
    """Each work-item reads a row of its own."""
    rows = [each for each in loop.accesses if each.inner == 1]
    axes = [axis for axis in loop.axes if any(each.axes[axis] >= SHORTEST_ROW for each in rows)]
    if not rows or loop.repeats < SHORTEST_ROW or (loop.axes and not axes):
        return None
    if loop.are_all_in_lanes:
        return _in_lanes(loop)
    # For short rows `unroll_rows` is quicker, unless they compete for a few of the cache's sets.
    do_collide = any(each.axes[axis] % _COLLIDING_ROW == 0 for each in rows for axis in axes)
    if not axes or loop.repeats < (_COLLIDING_ROW if do_collide else _SHORTEST_TRANSPOSED_ROW):
        return None
    axis = max(axes, key=lambda each: min(loop.axes[each], 4 * loop.lanes))
    along = RoundsInLanes(loop.lanes, loop.vectors) if loop.is_any_in_lanes else None
    return _LoopChoice(Blocking(loop.lanes, 1, loop.lanes, _ROW_DEPTH, along=along), (axis,))


def _in_lanes(loop: HotLoop) -> _LoopChoice:
    parts = _parts(loop, loop.items)
    is_long = loop.repeats == loop.rounds >= _SHORTEST_STREAMED_ROW * parts
    return _LoopChoice(RoundsInLanes(loop.lanes, loop.vectors, parts, is_long))


def _parts(loop: HotLoop, pieces: float) -> int:
    """Into how many parts to cut the loop, if the work-items alone make so many pieces of work."""
    most = loop.repeats * loop.items / max(pieces, 1) / _FEWEST_ACCESSES_IN_A_PART
    wanted = 2 * _ENOUGH_PIECES / max(pieces, 1) if loop.is_splittable and not loop.is_uneven else 1
    return max(each for each in _PARTS if each <= max(1, min(most, wanted, loop.rounds / 256)))


def _transposing(accesses: list[Strides], axes: dict[int, int], lanes: int) -> _LoopChoice | None:
    """Some load is dense along one axis of the launch, and the stores along another."""
    stores = [each for each in accesses if not each.is_load]
    columns = [axis for axis in axes if stores and all(each.axes[axis] == 1 for each in stores)]
    if not columns or axes[column := columns[0]] < _SMALLEST_SQUARE:
        return None
    loads = (e for e in accesses if e.is_load and not e.is_conditional)
    crossing = [each for each in loads if each.axes[column] > _SMALLEST_SQUARE]
    for row, extent in axes.items():
        sizes = [each.size for each in crossing if each.axes[row] == 1]
        if (
            sizes
            and extent >= 2 * _SMALLEST_SQUARE
            and math.prod(axes.values()) >= _FEWEST_ACCESSES
        ):
            lanes = min(lanes * 4 // max(4, *sizes), power_of_two_within(axes[column]))
            side = min(lanes, power_of_two_within(extent))
            height = _BLOCK_SIDE // power_of_two_within(max(1, sum(sizes[:4]) // 4))
            blocks = Transposing(lanes, side, _BLOCK_SIDE, height, axes[column] >= _BLOCK_SIDE)
            return _LoopChoice(blocks, (row, column))
    return None
