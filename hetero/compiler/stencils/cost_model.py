"""Estimates the time of stencil steps on a GPU, with tiles and without, and chooses the tiles.

Times are in units of one simple instruction of one thread.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from hetero.compiler.analysis.cost import weight
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.walk import walk
from hetero.compiler.stencils.patches import Exchange, TileLayout, borrowed
from hetero.compiler.stencils.steps import CellRule, Point, StepRules, invariants
from hetero.compiler.strides import WIDEST_VECTOR
from hetero.rounding import divided_up, rounded_up

# These were fitted to measurements on an H100. Other GPUs have less bandwidth for each instruction,
# so they gain more than the model says.
_BYTE = 10.5  # to move one byte of global memory
_LOCAL_WORD = 2  # to load or store four bytes of local memory
_CACHED_LOAD = 5
_BARRIER = 16
_ITEM = 12  # to start a work-item of an ordinary launch
_PATCH_ROW = 16  # to load and store a row of a patch, apart from the time that memory takes
_EDGE_TILE = 1.6  # a tile at an edge takes this many times as long as one in the interior
_CACHE_BYTES, _IN_CACHE = 2**26, 0.75  # ordinary launches take less time if all fields fit in cache
_MISSED_HALO = 0.25  # the part of the halos' loads that the cache does not serve
_WASTE_IN_A_ROW = 32  # bytes that each row of a tile moves for nothing at its ends

_GROUP_SIZE = 256
_MOST_LOCAL_BYTES = 2**15
_MOST_WORDS = 80  # of a patch's values, which have to stay in registers
_MOST_STATEMENTS = 1700  # for a whole patch, so that the kernel compiles in a second or two
_MOST_STEPS = 24
_SIDES = (1, 2, 4, 8, 16)


class TileEstimate(NamedTuple):
    """The time of a pass, for each cell of the grid."""

    layout: TileLayout
    memory: float
    start: float
    step: float

    def of_pass(self, steps: float) -> float:
        """Groups overlap their transfers with each other's arithmetic, but only in part."""
        return math.hypot(self.memory, self.start + self.step * steps)

    def passes(self, steps: int) -> int:
        """Their number is even, so that the last one writes the arrays that the first one read."""
        return 2 * divided_up(steps, 2 * self.layout.steps)

    def of_steps(self, steps: int) -> float:
        return self.passes(steps) * self.of_pass(steps / self.passes(steps))


class TileModel:
    """The times of one step's rules on a grid of this shape."""

    def __init__(self, step: StepRules, shape: Point) -> None:
        self._step, self._shape = step, shape
        self._sizes = [type.bits // 8 for type in step.types]
        self._rules = [each.interior for each in step.sweeps if not each.is_thin]
        self._halos = [
            [step.halos(axis, direction, _MOST_STEPS) for axis in range(len(shape))]
            for direction in (-1, 1)
        ]
        overwritten = step.overwritten(is_interior=True)
        self._moved = sum(n for field, n in enumerate(self._sizes) if field not in overwritten)
        self._tables = sum(map(_table_bytes, self._rules))

    def plain_step(self) -> float:
        """The time of one step of ordinary launches, for each cell."""
        total = 0.0
        for rule in self._rules:
            fields = [*{field for field, _ in rule.reads}, *rule.results]
            traffic = sum(self._sizes[field] for field in fields) + _table_bytes(rule)
            work = _ITEM + _CACHED_LOAD * len(rule.reads) + sum(map(weight, walk(rule.body)))
            total += math.hypot(_BYTE * traffic, work)
        is_cached = math.prod(self._shape) * sum(self._sizes) <= _CACHE_BYTES
        return total * (_IN_CACHE if is_cached else 1)

    def estimates(
        self, local_bytes: int, largest_group: int, widest: int
    ) -> Iterator[TileEstimate]:
        """For each shape of tile that fits the device, the best numbers of steps.

        A patch has at most `widest` cells on the last axis.
        """
        size = min(_GROUP_SIZE, 1 << (largest_group.bit_length() - 1))
        powers = [1 << power for power in range(size.bit_length())]
        shapes = itertools.product(powers, repeat=len(self._shape))
        groups = [each for each in shapes if math.prod(each) == size]
        for patch in self._patches(widest):
            work = self._work(patch)
            found = [each for group in groups for each in self._with_halos(group, patch, work)]
            for each in sorted(found, key=time_of_step)[:3]:
                arrays = Exchange(self._step, each.layout.threads, patch).arrays.values()
                needed = sum(rounded_up(array.nbytes, WIDEST_VECTOR) for array in arrays)
                if needed <= min(local_bytes, _MOST_LOCAL_BYTES):
                    yield each

    def _patches(self, widest: int) -> Iterator[Point]:
        rules = self._rules + self._step.rules(is_interior=False)
        statements = sum(map(_statements_for_each_cell, rules)) + 6 * len(self._sizes)
        statements += 2 * sum(not each.covers_all for each in self._step.sweeps)
        words = sum(divided_up(size, 4) for size in self._sizes)
        words += sum(divided_up(_table_bytes(rule), 4) for rule in self._rules)
        for patch in itertools.product(_SIDES, repeat=len(self._shape)):
            count = math.prod(patch)
            fits = count * words <= _MOST_WORDS and count * statements <= _MOST_STATEMENTS
            if fits and patch[-1] <= widest:
                yield patch

    def _work(self, patch: Point) -> float:
        """The time of a step for each cell of a tile."""
        total = 0.0
        for rule in self._rules:
            needs = borrowed(rule, patch)
            lent = {(field, tuple(map(int.__mod__, place, patch))) for field, place in needs}
            words = sum(divided_up(self._sizes[field], 4) for field, _ in (*needs, *lent))
            total += (_LOCAL_WORD * words + 2 * _BARRIER * bool(needs)) / math.prod(patch)
            total += sum(map(weight, walk(rule.body))) - sum(map(weight, invariants(rule)))
        return total

    def _with_halos(self, threads: Point, patch: Point, work: float) -> Iterator[TileEstimate]:
        units = (1,) * (len(patch) - 1) + patch[-1:]  # rows stay aligned for vector accesses
        for steps in range(1, _MOST_STEPS + 1):
            before, after = (
                tuple(rounded_up(each[steps - 1], n) for each, n in zip(side, units, strict=True))
                for side in self._halos
            )
            layout = TileLayout(threads, patch, before, after, steps)
            if min(layout.owned) < 1:
                return
            yield self._estimate(layout, work)

    def _estimate(self, layout: TileLayout, work: float) -> TileEstimate:
        counts = list(map(divided_up, self._shape, layout.owned))
        repeats = math.prod(counts) * math.prod(layout.tile) / math.prod(self._shape)
        inner = math.prod(
            max(count - 1 - bool(halo), 0) / count
            for count, halo in zip(counts, layout.before, strict=True)
        )
        waste = 1 + _WASTE_IN_A_ROW / (layout.owned[-1] * max(self._sizes))
        loaded = (self._moved + self._tables) * (1 + _MISSED_HALO * (repeats - 1))
        memory = _BYTE * (loaded + self._moved) * (waste if counts[-1] > 1 else 1)
        cells = repeats * (inner + _EDGE_TILE * (1 - inner))
        return TileEstimate(layout, memory, cells * _PATCH_ROW / layout.patch[-1], cells * work)


def time_of_step(estimate: TileEstimate) -> float:
    return estimate.of_pass(estimate.layout.steps) / estimate.layout.steps


def _statements_for_each_cell(rule: CellRule) -> int:
    """Tests and clamps of one id are shared by a whole row or column, so they hardly count."""
    shared = (each for each in invariants(rule) if isinstance(each, ir.Assign))
    return len(list(walk(rule.body))) - sum(not each.target.type.is_float for each in shared)


def _table_bytes(rule: CellRule) -> int:
    """The bytes for each cell in the arrays that no sweep writes, such as coefficients."""
    loads = (each for each in walk(rule.body) if isinstance(each, ir.Load))
    moving = (each for each in loads if any(type(i) is ir.Variable for i in each.indices))
    return sum(buffer.type.bits // 8 for buffer in {each.buffer for each in moving})
