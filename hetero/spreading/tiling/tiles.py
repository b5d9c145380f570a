"""Cuts a launch into tiles that fit the devices' memory, and are many enough to share out."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

from hetero.backends.interface import Shape
from hetero.rounding import divided_up, rounded_up
from hetero.runtime.launch.launch import Box

_LEAST_GAIN = 0.1  # halving a tile must save this share of its bytes to be worthwhile
_NEAR_TIE = 1.1  # an earlier axis is halved if that saves nearly as much as the best one


class Tiling(NamedTuple):
    """A launch of `shape`, cut into tiles of shape `tile`. Some may be smaller."""

    shape: Shape
    tile: Shape
    starts: tuple[Sequence[int], ...]  # where the tiles begin, on each axis

    @classmethod
    def even(cls, shape: Shape, tile: Shape) -> "Tiling":
        return cls(shape, tile, tuple(map(range, (0,) * len(shape), shape, tile)))

    @property
    def counts(self) -> Shape:
        """The number of tiles along each axis."""
        return tuple(map(len, self.starts))

    @property
    def total(self) -> int:
        return math.prod(self.counts)

    @property
    def is_in_rows(self) -> bool:
        """Whether each tile's work-items follow each other in C order."""
        last_cut = max((axis for axis, count in enumerate(self.counts) if count > 1), default=0)
        return all(side == 1 for side in self.tile[:last_cut])

    def box(self, number: int) -> Box:
        """Return the work-items of one tile. Tiles are numbered in C order."""
        origin: Shape = ()
        extent: Shape = ()
        for starts, length in zip(self.starts[::-1], self.shape[::-1], strict=True):
            number, place = divmod(number, len(starts))
            stop = starts[place + 1] if place + 1 < len(starts) else length
            origin, extent = (starts[place], *origin), (stop - starts[place], *extent)
        return Box(origin, extent)

    def places(self, box: Box) -> Shape:
        """Return how many tiles come before this one, on each axis."""
        return tuple(bisect_right(*each) - 1 for each in zip(self.starts, box.origin, strict=True))

    def stretches(self, axis: int) -> Iterator[tuple[int, int]]:
        """Return the start and the stop of each tile along an axis."""
        return pairwise(chain(self.starts[axis], [self.shape[axis]]))

    def samples(self) -> list[Box]:
        """Return the first tile, one in the middle and the last, to estimate the others by."""
        middle = 0
        for count in self.counts:
            middle = middle * count + count // 2
        return [self.box(0), self.box(middle), self.box(self.total - 1)]

    def cut_at(self, axis: int, starts: Iterable[int]) -> "Tiling":
        """Return the tiling in which tiles begin at just these places on an axis, and at 0."""
        own = tuple(sorted({0, *(each for each in starts if 0 < each < self.shape[axis])}))
        return self._replace(starts=(*self.starts[:axis], own, *self.starts[axis + 1 :]))


class MemoryNeed(NamedTuple):
    """The bytes that tiles need on one device."""

    shared: int  # for the arrays that all tiles share
    own: int  # for each tile in flight
    staged: int = 0  # for each tile besides, on the host, while a store decodes or encodes it

    @property
    def least(self) -> int:
        return self.shared + self.own

    def for_tiles(self, count: int) -> int:
        return self.shared + count * (self.own + self.staged)


class Tiler:
    """Chooses the tiles of one launch. `need` says how much memory any of some boxes needs."""

    def __init__(
        self, shape: Shape, unit: Shape, need: Callable[[Iterable[Box]], MemoryNeed]
    ) -> None:
        self._shape, self._unit, self._need = shape, unit, need

    def given(self, tile: Shape) -> Tiling:
        """Return the tiling for a tile, rounded up to whole units and clipped to the launch."""
        sides = zip(tile, self._unit, self._shape, strict=True)
        return Tiling.even(
            self._shape, tuple(min(rounded_up(side, unit), most) for side, unit, most in sides)
        )

    def about(self, count: int) -> Tiling:
        """Cut the launch into about `count` tiles."""
        tile = []
        for length, unit in zip(self._shape, self._unit, strict=True):  # whole rows copy fastest
            pieces = min(count, max(length // unit, 1))
            tile.append(divided_up(length, pieces))
            count = divided_up(count, pieces)
        return self.given(tuple(tile))

    def halved(
        self, tiling: Tiling, largest: float, memory: float, in_flight: int, *, in_rows: bool
    ) -> Tiling:
        """Halve the tiles until they are small enough.

        A tile should take at most `largest` bytes, and `in_flight` tiles should fit in `memory`
        together. Halving stops early when it no longer saves much, as when a tile is mostly halo.
        With `in_rows`, each tile's work-items follow each other in C order.
        """
        need = self._need(tiling.samples())
        while need.own > largest or need.for_tiles(in_flight) > memory:
            choices = [*self._halves(tiling)][: 1 if in_rows else None]
            halves = {each: self._need(each.samples()) for each in choices}
            best = min((each.least for each in halves.values()), default=need.least)
            if need.least - best <= (_LEAST_GAIN * need.own if need.least <= memory else 0):
                break
            near = best + (_NEAR_TIE - 1) * (need.least - best)
            tiling, need = next(pair for pair in halves.items() if pair[1].least <= near)
        return tiling

    def _halves(self, tiling: Tiling) -> Iterator[Tiling]:
        """Yield the tilings that result from halving the tile along each axis in turn."""
        for axis, (side, unit) in enumerate(zip(tiling.tile, self._unit, strict=True)):
            if side > unit:
                yield self.given(
                    (*tiling.tile[:axis], divided_up(side, 2), *tiling.tile[axis + 1 :])
                )
