"""Cuts a launch into tiles that fit the devices' memory, and are many enough to share out."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hetero.backends.interface import Shape
from hetero.rounding import divided_up, rounded_up
from hetero.runtime.launch.launch import Box, Launch
from hetero.spreading.tiling.footprints import FootprintFinder, unit_of

_LEAST_GAIN = 0.1  # halving a tile must save this share of its bytes to be worthwhile
_NEAR_TIE = 1.1  # an earlier axis is halved if that saves nearly as much as the best one


class Tiling(NamedTuple):
    """A launch of `shape`, cut into tiles of shape `tile`. Those at the edges may be smaller."""

    shape: Shape
    tile: Shape

    @property
    def counts(self) -> Shape:
        """The number of tiles along each axis."""
        return tuple(
            divided_up(length, side) for length, side in zip(self.shape, self.tile, strict=True)
        )

    @property
    def total(self) -> int:
        return math.prod(self.counts)

    def box(self, number: int) -> Box:
        """Return the work-items of one tile. Tiles are numbered in C order."""
        origin: list[int] = []
        for count, side in zip(self.counts[::-1], self.tile[::-1], strict=True):
            number, place = divmod(number, count)
            origin.insert(0, place * side)
        return self._from(tuple(origin))

    def slab(self, axis: int, start: int) -> Box:
        """Return the box of all the tiles that begin at `start` on `axis`: in 2-D, a strip."""
        tile = (*self.shape[:axis], self.tile[axis], *self.shape[axis + 1 :])
        return Tiling(self.shape, tile)._from(
            (0,) * axis + (start,) + (0,) * (len(tile) - axis - 1)
        )

    def samples(self) -> list[Box]:
        """Return the first tile, one in the middle and the last, to estimate the others by."""
        middle = tuple(
            count // 2 * side for count, side in zip(self.counts, self.tile, strict=True)
        )
        return [self.box(0), self._from(middle), self.box(self.total - 1)]

    def _from(self, origin: Shape) -> Box:
        return Box(origin, tuple(map(min, self.tile, map(int.__sub__, self.shape, origin))))


class MemoryNeed(NamedTuple):
    """The bytes that tiles need on one device."""

    shared: int  # for the arrays that all tiles share
    own: int  # for each tile in flight

    @property
    def least(self) -> int:
        return self.shared + self.own


class Tiler:
    """Chooses the tiles of one launch, and says how much memory they need."""

    def __init__(self, launch: Launch, footprints: FootprintFinder) -> None:
        self._launch, self._footprints = launch, footprints
        self._shape, self._unit = launch.box.extent, unit_of(launch)
        self._whole = footprints.of(launch.box)

    def is_shared(self, leaf: int, box: Box) -> bool:
        """Return whether the tile reads as much of a read-only array as the whole launch does.

        Such an array is uploaded once to each device, and shared by its tiles.
        """
        is_part = box != self._launch.box and leaf not in self._launch.specialisation.writes
        return is_part and self._footprints.of(box)[leaf] == self._whole[leaf]

    def need(self, boxes: Iterable[Box]) -> MemoryNeed:
        """Return the memory needed to run any of the boxes.

        Each array has its own buffer, which must hold the largest part that any of the boxes uses.
        """
        largest: tuple[dict[int, int], ...] = ({}, {})
        for box in boxes:
            for leaf, (window, _) in self._footprints.of(box).items():
                array, sizes = (
                    self._launch.arguments.arrays[leaf],
                    largest[not self.is_shared(leaf, box)],
                )
                axes = zip(window, array.strides, strict=True)
                lengths = (stop - start for (start, stop), stride in axes if stride)
                sizes[leaf] = max(sizes.get(leaf, 0), math.prod(lengths) * array.dtype.itemsize)
        return MemoryNeed(*(sum(sizes.values()) for sizes in largest))

    def given(self, tile: Shape) -> Tiling:
        """Return the tiling for a tile, rounded up to whole groups and clipped to the launch."""
        sides = zip(tile, self._unit, self._shape, strict=True)
        return Tiling(
            self._shape, tuple(min(rounded_up(side, unit), most) for side, unit, most in sides)
        )

    def chosen(self, count: int, largest: float, memory: float, most_in_flight: int) -> Tiling:
        """Cut the launch into about `count` tiles, and then halve them until they are small enough.

        A tile should take at most `largest` bytes, and `most_in_flight` tiles should fit in
        `memory` together. Halving stops early when it no longer saves much, as when a tile is
        mostly halo.
        """
        tile = []
        for length, unit in zip(self._shape, self._unit, strict=True):  # whole rows copy fastest
            pieces = min(count, length // unit)
            tile.append(divided_up(length, pieces))
            count = divided_up(count, pieces)
        tiling = self.given(tuple(tile))
        need = self.need(tiling.samples())
        while need.own > largest or need.shared + most_in_flight * need.own > memory:
            halves = {each: self.need(each.samples()) for each in self._halves(tiling)}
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
