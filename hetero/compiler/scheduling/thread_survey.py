"""Describes how a kernel's loops walk through memory, for the heuristics of a CPU.

These values go into the disk cache, so they hold numbers and formulas, and no statements.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from hetero.compiler.analysis.affine import Affine
from hetero.compiler.analysis.cost import weight
from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.analysis.integers.symbolic import Formula, floor_divided, formula
from hetero.compiler.analysis.loops.reductions import Selection
from hetero.compiler.analysis.loops.sources import Sources
from hetero.compiler.analysis.loops.survey import FAR, Touch
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, freeze
from hetero.compiler.ir.nodes import bodies
from hetero.compiler.ir.types import BOOL, INT64
from hetero.compiler.ir.walk import contains, scratch_buffers, walk, with_bodies
from hetero.compiler.schedule import Obstacle, Sizes
from hetero.compiler.scheduling.indices import divisions_of, name_of
from hetero.compiler.scheduling.thread_schedules import (
    guarded_arm,
    obstacle_to_blocking,
    search_along_row,
    split_along_row,
    split_among_threads,
)
from hetero.rounding import divided_up, power_of_two_within

SHORTEST_ROW = 32  # rounds; a shorter loop is left to the passes that serve all kernels
_GUESSED_ROUNDS, _SHORTEST_SEARCH = 32, 256
_NESTED = 4  # the lanes of an inner loop are merged many times, so it must be this much longer
_RARELY = 8  # an access that is this many times rarer than another plays no part in a choice


class Strides(NamedTuple):
    """How many elements an access moves by in one launch, and how often a work-item makes it."""

    axes: tuple[int, ...]  # from one work-item to the next, on each axis of the launch
    outer: int  # from one round of the outermost loop to the next
    inner: int  # the same, for the innermost loop
    repeats: int
    size: int  # of an element, in bytes
    is_load: bool
    is_conditional: bool


class HotLoop(NamedTuple):
    """The outermost loop in which one launch makes most of its accesses."""

    axes: dict[int, int]  # the extent of each axis that has several ids, the innermost first
    rounds: int
    is_uneven: bool  # Its length differs between work-items, and `rounds` is a guess.
    repeats: int  # the rounds of its innermost loop, for each work-item
    accesses: list[Strides]
    outside: list[Strides]  # the kernel's accesses that are in no loop
    arithmetic: int  # the cost of a round, without its addresses
    size: int  # the bytes in a SIMD lane
    lanes: int
    registers: int  # the most vectors of work-items whose carried values fit in the registers
    obstacle: Obstacle | None  # to blocking it
    is_splittable: bool  # among threads
    # Whether the rounds of all the kernel's long loops should go in SIMD lanes, or those of some.
    are_all_in_lanes: bool
    is_any_in_lanes: bool

    @property
    def items(self) -> int:
        return math.prod(self.axes.values())

    @property
    def vectors(self) -> int:
        """How many vectors keep a core's units busy. A long round does that by itself."""
        return 4 if self.registers >= 8 and self.arithmetic <= 8 else 2

    def lanes_for(self, axis: int) -> int:
        return min(self.lanes, power_of_two_within(self.axes[axis]))


class _Walk(NamedTuple):
    """One load or store."""

    touch: Touch  # Its last "axis" is the outermost loop, and its loop is the innermost.
    repeats: Formula
    is_conditional: bool

    def at(self, sizes: Sizes) -> Strides:
        touch = self.touch
        *axes, outer, inner = (
            touch.distance(each, sizes) for each in (*range(len(touch.along_axes)), None)
        )
        facts = (touch.itemsize, touch.is_load, self.is_conditional)
        return Strides(tuple(axes), outer, inner, max(self.repeats.at(sizes), 0), *facts)


class _OuterLoop(NamedTuple):
    rounds: Formula | None  # None if the launch does not fix them
    inner_rounds: Formula | None
    walks: tuple[_Walk, ...]
    carried: tuple[int, ...]  # the width in bytes of each value that a round hands to the next
    arithmetic: int
    obstacle: Obstacle | None
    # The fewest rounds for which its innermost loop gains from SIMD lanes; inf if it has an order.
    fewest_in_lanes: float


class ThreadSurvey:
    """What is known about a kernel's loops and accesses before any launch."""

    def __init__(self, function: ir.Function, ranges: Ranges, precision: str) -> None:
        body, walker = function.body, _Walker(function, ranges, precision)
        while arm := guarded_arm(body):
            body = arm  # blocks drop a guard, if it only makes the launch smaller
        reason = "the kernel has a private array" if scratch_buffers(body) else None
        self._loops = [each for each in walker.loops(body, reason) if each.walks]
        outside = tuple(each for each in body if not contains([each], ir.Repeating))
        self._outside = () if reason else tuple(walker.walks(outside))
        self._is_splittable = bool(split_among_threads(function.body, walker.sources, precision))

    def outside_loops(self, sizes: Sizes) -> list[Strides]:
        return [each.at(sizes) for each in self._outside]

    def hot_loop(self, sizes: Sizes, axes: dict[int, int], lanes: int) -> HotLoop | None:
        """`lanes` is how many float32 values fit in a SIMD register."""
        if not self._loops:
            return None
        loop = max(self._loops, key=lambda each: sum(one.repeats.at(sizes) for one in each.walks))
        accesses = [each.at(sizes) for each in loop.walks]
        count = max(each.repeats for each in accesses)
        hot = [each for each in accesses if each.repeats * _RARELY >= count]
        size = max(4, min(loop.carried, default=0), *(each.size for each in hot))
        registers = 24 if lanes == 16 else 12  # a quarter are left for the operands
        registers //= max(1, sum(divided_up(each, size) for each in loop.carried))
        lengths = [e.inner_rounds.at(sizes) if e.inner_rounds else FAR for e in self._loops]
        in_lanes = [
            each.fewest_in_lanes <= length
            for each, length in zip(self._loops, lengths, strict=True)
            if length >= SHORTEST_ROW or each is loop
        ]
        return HotLoop(
            axes, loop.rounds.at(sizes) if loop.rounds else _GUESSED_ROUNDS, not loop.rounds,
            count, hot,
            self.outside_loops(sizes), loop.arithmetic, size, lanes * 4 // size, registers,
            loop.obstacle, self._is_splittable, all(in_lanes), any(in_lanes),
        )  # fmt: skip


def as_rows_and_columns(function: ir.Function, divisor: str | int) -> ir.Function:
    """What a kernel of one axis becomes if `divmod(id, divisor)` gives the ids on two."""
    (axis,), ids = function.axes, {e: ir.Variable(e, INT64) for e in ("floor_divide", "mod")}
    divisions = {
        each: by for each, by in divisions_of(axis.id, function.body) if name_of(by) == divisor
    }

    def rewritten(body: ir.Body) -> ir.Body:
        return tuple(
            ir.Assign(each.target, "copy", (ids[each.operation],))
            if isinstance(each, ir.Assign) and each in divisions
            else with_bodies(each, rewritten)
            for each in body
        )

    start, (row, column) = Builder(), ids.values()
    first = start.emit("multiply", row, start.convert(next(iter(divisions.values())), INT64))
    start.assign(axis.id, start.emit("add", first, column))
    axes = (axis._replace(id=row), axis._replace(id=column))
    return ir.Function(function.name, axes, (*freeze(start.draft), *rewritten(function.body)))


class _Walker:
    """Finds the walks and the trip counts of one body."""

    def __init__(self, function: ir.Function, ranges: Ranges, precision: str) -> None:
        self._affine, self._ranges = Affine(function.body, function.axes), ranges
        self._ids = [axis.id for axis in function.axes]
        self._precision, self.sources = precision, Sources(function.body, self._ids)

    def loops(self, body: ir.Body, reason: str | None) -> Iterator[_OuterLoop]:
        """Describe the outermost loops. `reason` says why they cannot be blocked, if that is so."""
        for statement in body:
            if isinstance(statement, ir.If):
                arms = (*statement.body, *statement.otherwise)
                yield from self.loops(arms, reason or "it is inside a branch")
            elif isinstance(statement, ir.Block):
                why = "it has a check, or a `break` or `return` can skip its rounds"
                yield from self.loops(statement.body, reason or why)
            elif isinstance(statement, ir.For) and not statement.is_rare:
                yield self._described(statement, reason or obstacle_to_blocking(statement))

    def _described(self, loop: ir.For, reason: str | None) -> _OuterLoop:
        nest = [each for each in walk([loop]) if isinstance(each, ir.For) and not each.is_rare]
        if (rounds := self.rounds(loop)) is None:
            reason = reason or "its length differs between work-items"
        text = f"a loop is not blocked for the cache, because {reason}"
        return _OuterLoop(
            rounds,
            self.rounds(nest[-1]),
            tuple(self.walks((loop,))),
            tuple(each.type.bits // 8 for each in max((one.carried for one in nest), key=len)),
            _arithmetic(nest[-1].body),
            Obstacle(text, loop.position) if reason else None,
            self._fewest_in_lanes(nest[-1]) * (_NESTED if nest[1:] else 1),
        )

    def _fewest_in_lanes(self, loop: ir.For) -> float:
        if not (split := split_along_row(loop, self.sources, self._precision)):
            is_search = search_along_row(loop, self.sources, self._precision)
            return _SHORTEST_SEARCH if is_search else math.inf
        walks = self.walks((loop,))
        if self.rounds(loop) is None and any(None in each.touch.along_loop for each in walks):
            return math.inf  # such a loop is often short, and a gather takes long for few lanes too
        is_slow_to_merge = any(isinstance(each, Selection) for each in split.reductions)
        return SHORTEST_ROW * (8 if is_slow_to_merge else 1)

    def rounds(self, loop: ir.For) -> Formula | None:
        """The loop's trip count, if the launch fixes it."""
        ends = (loop.start, loop.stop)
        if not all(isinstance(e, ir.Constant | ir.Input) or e in self._ranges.values for e in ends):
            return None
        start, stop = map(self._ranges.formula, ends if loop.step > 0 else ends[::-1])
        is_fixed = (distance := stop - start).is_fixed
        return floor_divided(distance, formula(abs(loop.step))) if is_fixed else None

    def walks(
        self, body: ir.Body, loops: tuple[ir.For, ...] = (), *, is_conditional: bool = False
    ) -> Iterator[_Walk]:
        for each in body:
            if isinstance(each, ir.Load | ir.Store) and each.buffer.space == "global":
                yield self._walk(each, loops, is_conditional)
            around = (*loops, each) if isinstance(each, ir.For) else loops
            is_skippable = is_conditional or isinstance(each, ir.If | ir.Loop)
            for inner in () if ir.is_rare(each) else bodies(each):
                yield from self.walks(inner, around, is_conditional=is_skippable)

    def _walk(self, access: ir.Access, loops: tuple[ir.For, ...], is_conditional: bool) -> _Walk:
        counters = [loops[0].target, loops[-1].target] if loops else [None, None]
        indices = self._affine.steps(access)
        steps = tuple(
            tuple(index.get(variable, 0) if variable else 0 for index in indices)
            for variable in (*self._ids, *counters)
        )
        count = formula(1)
        for loop in loops:
            count *= self.rounds(loop) or _GUESSED_ROUNDS
        buffer, is_load = access.buffer, isinstance(access, ir.Load)
        touch = Touch(is_load, buffer.type.bits // 8, buffer.strides, steps[:-1], steps[-1])
        return _Walk(touch, count, is_conditional)


def _arithmetic(body: ir.Body) -> int:
    """The cost of the operations in a body, other than those on addresses and conditions."""
    assignments = (each for each in walk(body) if isinstance(each, ir.Assign))
    return sum(weight(each) for each in assignments if each.target.type not in (INT64, BOOL))
