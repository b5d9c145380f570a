"""How a tile is divided among the threads of a group, and what they need from each other."""

import itertools
import math
from collections.abc import Iterable
from operator import add
from typing import NamedTuple

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.types import Type
from hetero.compiler.stencils.steps import CellRule, Point, StepRules


class TileLayout(NamedTuple):
    threads: Point  # the shape of a group, whose size is a power of two
    patch: Point
    before: Point  # the width of the halo at the start of each axis
    after: Point
    steps: int  # the most that the halo allows

    @property
    def tile(self) -> Point:
        return tuple(map(int.__mul__, self.threads, self.patch))

    @property
    def owned(self) -> Point:
        """The shape of the part of a tile that is stored."""
        return tuple(t - b - a for t, b, a in zip(self.tile, self.before, self.after, strict=True))


def points_in(shape: Point) -> list[Point]:
    return list(itertools.product(*map(range, shape)))


def borrowed(rule: CellRule, patch: Point) -> list[tuple[int, Point]]:
    """The values outside its patch that a thread needs for a rule, by field and place."""
    inside = points_in(patch)
    needed = {(field, tuple(map(add, far, each))) for field, far in rule.reads for each in inside}
    return sorted(needed - {(field, each) for field, _ in rule.reads for each in inside})


class Exchange:
    """The local arrays through which threads lend values. There is one for each type.

    A *slot* holds the same place of every thread's patch, so a warp's accesses never conflict.
    """

    def __init__(self, step: StepRules, threads: Point, patch: Point) -> None:
        self._patch, self._count, self._types = patch, math.prod(threads), step.types
        self._strides = [math.prod(threads[axis + 1 :]) for axis in range(len(threads))]
        rules = step.rules(is_interior=False) + step.rules(is_interior=True)
        needs = [borrowed(rule, patch) for rule in rules]
        lengths: dict[Type, int] = {}
        for each in needs:
            for (field, _), start in self.slots(each).items():
                type = step.types[field]
                lengths[type] = max(lengths.get(type, 0), start + self._count)
        self.arrays = {t: ir.scratch("rims", t, (n,), "local") for t, n in lengths.items()}

    def lender(self, place: Point) -> tuple[int, Point]:
        """How many threads further on a place lies, and where it is in that thread's patch."""
        patches, own = zip(*map(divmod, place, self._patch), strict=True)
        return sum(map(int.__mul__, patches, self._strides)), own

    def slots(self, needs: Iterable[tuple[int, Point]]) -> dict[tuple[int, Point], int]:
        """Where the slot of each value that is lent starts."""
        starts = {type: itertools.count(0, self._count) for type in self._types}
        lent = sorted({(field, self.lender(place)[1]) for field, place in needs})
        return {each: next(starts[self._types[each[0]]]) for each in lent}
