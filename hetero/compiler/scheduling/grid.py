"""Chooses how a kernel's loops are laid out on a GPU's grid.

| the launch | the schedule |
| --- | --- |
| its loops load values that are shared along two sides | `Tiles` |
| an inner loop loads the same values in each round of an outer one | `Jam` |
| its loops are short on average, and their lengths come from data | `RoundPool` |
| its loops are long, and walk along rows or are in few work-items | `Teams` |
| it loads along one axis, and stores along another | `Transposition` |
| it updates large arrays atomically, at places that vary | `Scatter` |
"""

import math
from collections.abc import Hashable, Iterator, Sequence

from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.analysis.loops.flat import as_rows, divisors_of
from hetero.compiler.analysis.loops.sharing import SHORTEST_LOOP
from hetero.compiler.analysis.loops.survey import (
    FAR,
    LoopFacts,
    ReuseFacts,
    SharedLoops,
    Survey,
    Touch,
)
from hetero.compiler.directives import Directives
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.walk import walk
from hetero.compiler.schedule import FlatShape, Obstacle, Schedule, Sizes
from hetero.compiler.scheduling.grid_schedules import (
    MOST_ITEMS,
    RUN,
    Jam,
    RoundPool,
    Scatter,
    Transposition,
)
from hetero.compiler.scheduling.team_sizes import TeamWork, best_teams
from hetero.compiler.scheduling.tile_sizes import TileWork, best_tiles
from hetero.compiler.target import Target
from hetero.rounding import power_above, power_below

_USUAL_MULTIPROCESSORS = 128  # for code that is made without a device
_LONGEST_KERNEL = 2000  # statements; the schedules copy code, which would take too long to compile
_FEWEST_ROUNDS = 2**16  # in all work-items together; less is over before a schedule pays
_FEWEST_TRANSPOSED = 2**16  # work-items
_SHORTEST_TILED_LOOP = 8
_FEWEST_JAMMED = 128  # work-items for each multiprocessor; fewer are better served by teams
_MOST_JAMMED, _HEAVIEST_JAM = 16, 128
_MOST_FLAT_SURVEYS = 16
_SECTOR = 32  # bytes; a warp's loads are not coalesced if they are this far apart
_LONGEST_POOLED_LOOP = 512  # on average
_POOL_THREADS, _POOL_BATCH, _POOLED_ROUNDS = 128, 8, 2**12
_TILE_THREADS, _TILE_SIDE, _SHORTEST_SIDE = 256, 64, 8


class GridLoopHeuristics:
    """It goes into the disk cache, so it keeps only what it has learnt from the kernel's body."""

    def __init__(
        self,
        function: ir.Function,
        ranges: Ranges,
        precision: str,
        directives: Directives,
        target: Target,
    ) -> None:
        self._axes, self._eagerness = function.axes, directives.eagerness
        self._target = target._replace(
            multiprocessors=target.multiprocessors or _USUAL_MULTIPROCESSORS
        )
        # The author of a kernel with groups, lists or directives has laid it out already.
        is_free = not (function.group or directives.counters or directives.speculable)
        is_free = is_free and directives.may_vectorise_items
        is_free = is_free and len(list(walk(function.body))) <= _LONGEST_KERNEL
        self._survey = Survey(function, precision, target) if is_free else None
        # Only a kernel that splits a flat id is kept whole, to be surveyed again for each shape.
        self._divisors, self._precision = divisors_of(function) if is_free else [], precision
        self._flat = function if self._divisors else None
        self._flat_surveys: dict[FlatShape, Survey] = {}

    def improved(self, schedule: Schedule, sizes: Sizes) -> Schedule:
        """Return the schedule with its choices for the loops, or with their obstacles."""
        if not self._survey or not self._survey.suits(sizes):
            return schedule
        extents = [int(sizes[axis.extent.key]) for axis in self._axes]
        origins = [int(sizes[axis.origin.key]) for axis in self._axes]
        for shape in self._flat_shapes(extents[0], sizes) if origins == [0] else ():
            choice = _Choice(self._flat_survey(shape), shape[:2], (0, 0), self._target, sizes)
            if choice.survey.suits(sizes) and (loops := choice.tiles() or choice.transposition()):
                return Schedule(loops=loops, flat_shape=shape)
        choice = _Choice(self._survey, extents, origins, self._target, sizes, self._eagerness)
        kinds = (
            choice.tiles,
            choice.jam,
            choice.shared_loops,
            choice.transposition,
            choice.scatter,
        )
        if (
            loops := next((found for each in kinds if (found := each()) is not None), None)
        ) is not None:
            keeps_grid = isinstance(loops, Jam) or (isinstance(loops, Scatter) and not loops.axes)
            order = schedule.axis_order if keeps_grid else ()
            schedule = Schedule(order, schedule.fixed_lengths, loops=loops)
        return schedule._replace(obstacles=tuple(dict.fromkeys(choice.obstacles)))

    def _flat_shapes(self, count: int, sizes: Sizes) -> Iterator[FlatShape]:
        for each in self._divisors:
            key = each.key if isinstance(each, ir.Input) else ""
            columns = int(each.value if isinstance(each, ir.Constant) else sizes[key])
            if columns >= _SHORTEST_SIDE and count % columns == 0 and count <= MOST_ITEMS:
                yield FlatShape(count // columns, columns, key)

    def _flat_survey(self, shape: FlatShape) -> Survey:
        assert self._flat
        if shape not in self._flat_surveys:
            if len(self._flat_surveys) >= _MOST_FLAT_SURVEYS:
                self._flat_surveys.clear()
            function = as_rows(self._flat, shape)
            self._flat_surveys[shape] = Survey(function, self._precision, self._target)
        return self._flat_surveys[shape]


class _Choice:
    """The choice for one launch. Each public method returns its kind of schedule, or None."""

    def __init__(
        self,
        survey: Survey,
        extents: Sequence[int],
        origins: Sequence[int],
        target: Target,
        sizes: Sizes,
        eagerness: int = 1,
    ) -> None:
        self.fewest_shared = _FEWEST_ROUNDS // eagerness
        self.survey, self.target, self.sizes = survey, target, sizes
        self.extents, self.origins = extents, origins
        self.every_axis = tuple(range(len(extents)))
        self.items = self._count(self.every_axis)
        self.obstacles: list[Obstacle] = []

    def _count(self, axes: Sequence[int]) -> int:
        return math.prod(self.extents[axis] for axis in axes)

    def _nearest(self, touches: Sequence[Touch], axis: int) -> int:
        """The shortest step that any of the accesses takes along an axis."""
        distances = (each.distance(axis, self.sizes) for each in touches)
        return min(filter(None, distances), default=FAR) if self.extents[axis] > 1 else 2 * FAR

    def _in_order(self, axes: Sequence[int], touches: Sequence[Touch]) -> tuple[int, ...]:
        """Put last the axis along which elements are nearest."""
        return tuple(sorted(axes, key=lambda axis: -self._nearest(touches, axis)))

    def _has_runs(self, axes: tuple[int, ...]) -> bool:
        return self.extents[axes[-1]] % RUN == 0 and not self.origins[axes[-1]]

    def tiles(self) -> Hashable:
        facts = self.survey.reuse
        if isinstance(facts, Obstacle):
            self.obstacles.append(facts)
        if not isinstance(facts, ReuseFacts):
            return None
        rounds, touches = facts.rounds.at(self.sizes), (*facts.touches, *self.survey.stores)
        sides = [self._in_order(each, touches) for each in facts.sides]
        rows, columns = sorted(sides, key=lambda each: -self._nearest(self.survey.stores, each[-1]))
        counts = self._count(rows), self._count(columns)
        is_small = rounds < _SHORTEST_TILED_LOOP or rounds * self.items < _FEWEST_ROUNDS
        if is_small or min(counts) == 1 or max(*counts, self.items // 64) > MOST_ITEMS:
            return None
        work = TileWork(counts, self.items // math.prod(counts), rounds, *facts[2:8])
        has_runs = self._has_runs(rows), self._has_runs(columns)
        return best_tiles(work, self.target)._replace(rows=rows, columns=columns, has_runs=has_runs)

    def jam(self) -> Hashable:
        if not self.survey.jam or self.items < self.target.multiprocessors * _FEWEST_JAMMED:
            return None
        rounds, weight = self.survey.jam
        most = min(rounds.at(self.sizes), _MOST_JAMMED, _HEAVIEST_JAM // max(weight, 1))
        return Jam(power_below(most)) if most > 1 else None

    def shared_loops(self) -> Hashable:
        """Share the outer loops or the inner ones, whichever walk memory better or are longer."""
        levels = {False: self.survey.outer, True: self.survey.inner}
        ranked = sorted(levels, key=lambda is_inner: self._rank(levels[is_inner]), reverse=True)
        choices = (self._shared(levels[each], is_inner=each) for each in ranked)
        return next(filter(None, choices), None) if self.items <= MOST_ITEMS else None

    def _rank(self, level: SharedLoops) -> tuple[bool, int]:
        touches = [each for loop in level.loops for each in loop.touches]
        are_near = any(self._is_near(each, None) for each in touches)
        rounds = max(map(self._rounds, level.loops), default=0)
        return are_near and rounds >= 2 * SHORTEST_LOOP, rounds

    def _rounds(self, loop: LoopFacts) -> int:
        """How many rounds a work-item does, or does on average if data decides."""
        if not loop.data:
            return int(loop.rounds.at(self.sizes))
        length, axes = loop.data
        return int(length.at(self.sizes)) // self._count(axes)

    def _is_near(self, touch: Touch, axis: int | None) -> bool:
        return 0 < touch.distance(axis, self.sizes) * touch.itemsize < _SECTOR

    def _shared(self, level: SharedLoops, *, is_inner: bool) -> Hashable:
        if not level.loops:
            is_few = self.items < self.target.multiprocessors * _FEWEST_JAMMED
            self.obstacles += self.survey.uncounted * is_few
            return None
        main = max(level.loops, key=self._work)
        touches = [each for loop in level.loops for each in loop.touches]
        axes, rounds = self._in_order(self.every_axis, touches), self._rounds(main)
        # If neighbours go through the same stretch of data, as in `rows[edges[k], j]`, they stay
        # side by side.
        by_stores = self._in_order(self.every_axis, self.survey.stores)
        is_beside = bool(main.data and main.data[1] and by_stores[-1] not in main.data[1])
        axes = by_stores if is_beside else axes
        last = axes[-1]
        own = [each for each in touches if any(each.distance(e, self.sizes) for e in axes)]
        scattered = [e for e in own if e.distance(last, self.sizes) and not self._is_near(e, last)]
        is_across = not any(self._is_near(each, None) for each in scattered) and any(
            self._is_near(each, last) for each in own
        )
        # Neighbours then share what moves with the outer loop, and a batch shares the rest.
        is_jammed = bool(self.survey.jam) and not is_inner and self.items >= _SHORTEST_SIDE
        is_across = is_across or is_beside or is_jammed
        is_uneven = bool(main.data and last in main.data[1]) and rounds < _LONGEST_POOLED_LOOP
        if rounds * self.items < self.fewest_shared or (rounds < SHORTEST_LOOP and not is_uneven):
            return None
        work = TeamWork(
            self.items,
            rounds,
            is_across=is_across,
            is_scattered=is_beside or (bool(scattered) and not is_across),
            is_streaming=any(self._is_streaming(each) for each in own),
            is_uneven=is_beside,
            loops=len({each.position for each in level.loops}),
            statements=sum(each.statements for each in level.loops),
            loaded_bytes=sum(each.itemsize for each in main.touches if each.is_load),
            chain=max(each.chain for each in level.loops),
            is_scan=len(level.loops) == 1 and main.is_scan,
            largest_team=sum(map(self._work, level.loops)) // max(level.rest.at(self.sizes), 1),
        )
        teams = best_teams(work, self.target)
        if not (teams or is_uneven):
            return None
        if obstacles := [each.obstacle for each in level.loops if each.obstacle]:
            self.obstacles += obstacles
            return None
        common = [each.position for each in level.loops if each.has_common_atomics]
        if common and self.scatter() is None:
            reason = "threads do not share the loop, because each combines its own atomics instead"
            self.obstacles.append(Obstacle(reason, common[0]))
            return None
        if is_uneven and not any(each.is_late for each in level.loops) and not is_inner:
            items = min(power_below(_POOLED_ROUNDS // max(rounds, 1)), _POOL_THREADS)
            return RoundPool(axes, items, _POOL_THREADS, _POOL_BATCH)
        return teams and teams._replace(axes=axes, is_inner=is_inner, is_jammed=is_jammed)

    def _work(self, loop: LoopFacts) -> int:
        return int(self._rounds(loop) * loop.repeats.at(self.sizes) * loop.weight.at(self.sizes))

    def _is_streaming(self, touch: Touch) -> bool:
        """Whether no two rounds or work-items touch one element, so that memory is the limit."""
        axes = [axis for axis in self.every_axis if self.extents[axis] > 1]
        distances = [touch.distance(each, self.sizes) for each in (None, *axes)]
        near = [each for each in distances if each < FAR]
        return all(distances) and len(set(near)) == len(near)

    def scatter(self) -> Hashable:
        sizes = [each.at(self.sizes) for each in self.survey.scattered]
        if not sizes or min(sizes) <= self.target.privatised_bytes:
            return None
        axes = self._in_order(self.every_axis, self.survey.stores)
        is_coalesced = len(axes) > 1 and self._nearest(self.survey.stores, axes[-1]) == 1
        return Scatter(axes, RUN) if is_coalesced and self.items <= MOST_ITEMS else Scatter()

    def transposition(self) -> Hashable:
        stores, loads = self.survey.stores, self.survey.loads
        if not _FEWEST_TRANSPOSED <= self.items <= 64 * MOST_ITEMS or not stores:
            return None
        column = self._in_order(self.every_axis, stores)[-1]
        across = [e for e in loads if e.distance(column, self.sizes) * e.itemsize >= _SECTOR]
        across = [
            e for e in across if sum(bool(e.distance(n, self.sizes)) for n in self.every_axis) > 1
        ]
        row = self._in_order(self.every_axis, across)[-1]
        if self._nearest(stores, column) != 1 or self._nearest(across, row) != 1:
            return None
        columns = self._dense_axes(column, stores, taken=(row,))
        rows = self._dense_axes(row, across, taken=columns)
        counts = self._count(rows), self._count(columns)
        if min(counts) < _SHORTEST_SIDE or max(counts) > MOST_ITEMS:
            return None
        lengths = [min(_TILE_SIDE, power_above(each)) for each in counts]
        longer = int(counts[1] >= counts[0])
        lengths[longer] = min(_TILE_SIDE**2 // lengths[1 - longer], _TILE_THREADS)
        has_runs = self._has_runs(rows), self._has_runs(columns)
        return Transposition(rows, columns, (lengths[0], lengths[1]), _TILE_THREADS, has_runs)

    def _dense_axes(
        self, last: int, touches: Sequence[Touch], taken: Sequence[int]
    ) -> tuple[int, ...]:
        """The axis, after any that continue it in memory, while that makes whole tiles likelier."""
        axes = [last]
        for axis in reversed(self._in_order(self.every_axis, touches)):
            is_wanted = self._count(axes) % _TILE_SIDE and self._count(axes) < 8 * _TILE_SIDE
            is_free = axis not in (*axes, *taken)
            if is_wanted and is_free and self._nearest(touches, axis) == self._count(axes):
                axes.insert(0, axis)
        return tuple(axes)
