"""Finds which part of each array a box of work-items touches, and the reverse."""

import weakref
from collections.abc import Callable, Mapping
from itertools import pairwise, product
from typing import NamedTuple

from hetero.backends.interface import Shape
from hetero.compiler.analysis.accesses import Accesses, Window
from hetero.compiler.analysis.integers.jumps import JumpingRanges, deciding_inputs
from hetero.runtime.jit.specialisations import Specialisation
from hetero.runtime.launch.launch import Box, Launch
from hetero.spreading.tiling import areas
from hetero.spreading.tiling.areas import Area, Stretch, Stretches

_MOST_BOXES = 2**14
_MOST_LAUNCHES = 32


class Footprint(NamedTuple):
    """What a box of work-items does to one array."""

    area: Area  # holds every element that is touched
    is_overwritten: bool  # the area's old contents are not needed, so need no upload

    @property
    def window(self) -> Window:
        return areas.hull(self.area)


Footprints = Mapping[int, Footprint]  # by leaf
_Slab = tuple[int, int, int]  # an axis of the launch, and the origin and the extent on it

_finders: dict[object, "FootprintFinder"] = {}  # for loops that repeat the same launch
_deciding: "weakref.WeakKeyDictionary[Specialisation, set[str]]" = weakref.WeakKeyDictionary()


def finder_for(launch: Launch) -> "FootprintFinder":
    """Launches that differ only in numbers on which no index depends get the same finder."""
    specialisation = launch.specialisation
    if (deciding := _deciding.get(specialisation)) is None:
        deciding = _deciding[specialisation] = deciding_inputs(specialisation.proved.function)
    numbers = (
        value
        for key, value in launch.sizes.items()
        if key in deciding or not key.startswith(("scalar", "imaginary"))
    )
    if (finder := _finders.get(key := (specialisation, *numbers))) is None:
        if len(_finders) >= _MOST_LAUNCHES:
            _finders.clear()
        finder = _finders[key] = FootprintFinder(launch)
    return finder


class FootprintFinder:
    """Finds the footprints of boxes of one launch, and remembers them.

    The compiler gives formulas for a footprint in terms of the box, and evaluating those is quick.
    But a formula must hold for every box. For a kernel that mirrors or wraps indices at the edges,
    it includes the edge even for a box in the middle. Such a kernel is analysed again, with numbers
    in place of the symbols. That is done for *slabs*, which are cut on one axis only, since many
    tiles share each. A box touches only what all of its slabs touch.
    """

    def __init__(self, launch: Launch) -> None:
        self._specialisation, self._sizes = launch.specialisation, launch.sizes
        self._accesses = launch.variant.accesses
        self._questions = {leaf: launch.access_question(leaf)[:2] for leaf in launch.given_leaves}
        self._ranks = {leaf: len(launch.arguments.arrays[leaf].shape) for leaf in self._questions}
        self.whole, self.unit = launch.box, unit_of(launch)
        self._boxes: dict[Box, Footprints] = {}
        self._slabs: dict[_Slab, list[tuple[int, int, Stretches]]] = {}
        self._writers: dict[tuple[int, int, int, Stretch], Stretches] = {}
        self._runs_of: dict[Box, dict[int, list[list[Stretch]]]] = {}
        sides = zip(self.whole.extent, self.unit, strict=True)
        self.middle = Box(tuple(length // 2 // side * side for length, side in sides), self.unit)
        loose, tight = self._by_formulas(self.middle), self._by_numbers(self.middle)
        self._loose = {e for e in loose if areas.size_of(loose[e]) > 2 * areas.size_of(tight[e])}
        self._of_whole = self._analysed(self.whole)
        # The slabs alone may be too loose, as for `a[i + j]`, and do not tell what is overwritten.
        self._asked_again = [
            leaf
            for leaf, area in self._by_slabs(self.middle).items()
            if leaf in self._specialisation.writes
            or areas.size_of(area) > areas.size_of(loose[leaf])
        ]

    def of(self, box: Box) -> Footprints:
        if (footprints := self._boxes.get(box)) is None:
            if len(self._boxes) >= _MOST_BOXES:
                self._boxes.clear()
            footprints = self._boxes[box] = self._find(box)
        return footprints

    def slab(self, axis: int, start: int, stop: int) -> Box:
        origin, extent = map(list, self.whole)
        origin[axis], extent[axis] = start, stop - start
        return Box(tuple(origin), tuple(extent))

    def writers(self, wanted: Mapping[int, Area]) -> list[Box]:
        """Boxes that do not overlap, with every work-item that may touch these areas of leaves."""
        found: Area | None = None
        for leaf, area in wanted.items():
            for window in product(*area):
                items = (self._items_for(leaf, axis, window) for axis in range(len(self.unit)))
                found = areas.union(found, tuple(items))
        return [
            Box(tuple(start for start, _ in each), areas.shape_of_window(each))
            for each in (product(*found) if found else ())
        ]

    def _items_for(self, leaf: int, axis: int, window: Window) -> Stretches:
        """The analysis has a work-item touch nothing if it is sure to fail a check. Such work-items
        lie at the launch's ends. They must run, and raise, if what they leave unset is needed.
        """
        whole, length = areas.hull(self._of_whole[leaf]), self.whole.extent[axis]
        if areas.encloses(whole, window):
            return self._items_in(leaf, axis, window)
        nearest = tuple(
            (min(max(start, low), high - 1), max(min(stop, high), low + 1))
            for (start, stop), (low, high) in zip(window, whole, strict=True)
        )
        ((first, last),) = areas.hull((self._items_in(leaf, axis, nearest) or ((0, length),),))
        before, after = (
            self._by_formulas(self.slab(axis, *e)) for e in ((0, first), (last, length))
        )
        return ((first if all(before[leaf]) else 0, last if all(after[leaf]) else length),)

    def _items_in(self, leaf: int, axis: int, window: Window) -> Stretches:
        items: Stretches = ((0, self.whole.extent[axis]),)
        for side, stretch in enumerate(window):
            if (found := self._writers.get(key := (leaf, axis, side, stretch))) is None:
                if len(self._writers) >= _MOST_BOXES:
                    self._writers = {}
                found = self._writers[key] = self._search(*key)
            items = areas.common(items, found)
        return items

    def _search(self, leaf: int, axis: int, side: int, stretch: Stretch) -> Stretches:
        """Leave out the work-items that miss a stretch of the array.

        They lie at the ends of `axis`, or in its middle if the writes wrap round.
        """
        length, unit = self.whole.extent[axis], self.unit[axis]
        by_numbers = leaf in self._loose
        quarters = sorted({length // unit * each // 4 * unit for each in (1, 2, 3)})

        def misses(start: int, stop: int) -> bool:
            if by_numbers:  # the analysis follows a wrap only over a short slab
                cuts = (start, *(each for each in quarters if start < each < stop), stop)
                slabs = (self.slab(axis, *each) for each in pairwise(cuts))
                touched = [run for each in slabs for run in self._runs(each)[leaf][side]]
            else:
                sizes = self._sizes | self.slab(axis, start, stop).inputs()
                touched = [e[side] for e in self._accesses.boxes(*self._questions[leaf], sizes)]
            return all(b <= stretch[0] or stretch[1] <= a for a, b in touched)

        count = length // unit
        ends: tuple[Callable[[int], bool], ...] = (
            lambda n: misses(0, n * unit),
            lambda n: misses(length - n * unit, length),
        )
        before, after = (
            largest(holds, count, guess // unit) if holds(1) else 0
            for holds, guess in zip(ends, (stretch[0], length - stretch[1]), strict=True)
        )
        half, seed = count // 2, count // 2 * unit
        if by_numbers and not (before or after) and half and misses(seed, seed + unit):
            before = largest(lambda n: misses(seed - n * unit, seed), half, half)
            after = largest(lambda n: misses(seed, seed + n * unit), count - half, half)
            return areas.joined([(0, seed - before * unit), (seed + after * unit, length)])
        return areas.joined([(before * unit, length - after * unit)])

    def _find(self, box: Box) -> Footprints:
        found = {leaf: Footprint(area, False) for leaf, area in self._by_slabs(box).items()}
        sizes = self._sizes | box.inputs()
        for leaf in self._asked_again:
            question, area = (*self._questions[leaf], sizes), found[leaf].area
            own = areas.area_of(self._accesses.boxes(*question), len(area))
            area = area if own == area else tuple(map(areas.common, area, own))
            found[leaf] = Footprint(area, self._accesses.overwrites(*question))
        return found

    def _by_slabs(self, box: Box) -> dict[int, Area]:
        found, whole = {leaf: [*area] for leaf, area in self._of_whole.items()}, self._of_whole
        for slab in zip(range(len(self.unit)), *box, strict=True):
            if (narrower := self._slabs.get(slab)) is None:
                narrower = self._add_slab(slab)
            for leaf, side, stretches in narrower:
                area = found[leaf]
                is_first = area[side] is whole[leaf][side]
                area[side] = stretches if is_first else areas.common(area[side], stretches)
        return {leaf: tuple(area) for leaf, area in found.items()}

    def _add_slab(self, slab: _Slab) -> list[tuple[int, int, Stretches]]:
        """Find the axes of arrays on which a slab touches less than the whole launch does."""
        axis, start, extent = slab
        box = self.slab(axis, start, start + extent)
        if len(self._slabs) >= _MOST_BOXES:
            self._slabs.clear()
        self._slabs[slab] = narrower = [
            (leaf, side, areas.common(stretches, whole))
            for leaf, area in (self._analysed(box) if box != self.whole else {}).items()
            for side, (stretches, whole) in enumerate(zip(area, self._of_whole[leaf], strict=True))
            if stretches != whole
        ]
        return narrower

    def _analysed(self, box: Box) -> dict[int, Area]:
        found = self._by_formulas(box)
        for leaf, area in self._by_numbers(box).items() if self._loose else ():
            found[leaf] = tuple(map(areas.common, found[leaf], area))
        return found

    def _by_formulas(self, box: Box) -> dict[int, Area]:
        sizes = self._sizes | box.inputs()
        return {
            leaf: areas.area_of(self._accesses.boxes(*question, sizes), self._ranks[leaf])
            for leaf, question in self._questions.items()
        }

    def _by_numbers(self, box: Box) -> dict[int, Area]:
        return {leaf: tuple(map(areas.joined, axes)) for leaf, axes in self._runs(box).items()}

    def _runs(self, box: Box) -> dict[int, list[list[Stretch]]]:
        """The stretches that each access touches, by leaf and axis."""
        if known := self._runs_of.get(box):
            return known
        if len(self._runs_of) >= _MOST_BOXES:
            self._runs_of = {}
        function = self._specialisation.proved.function
        ranges = JumpingRanges(function, self._sizes | box.inputs())
        accesses, found = Accesses(function, ranges), {}
        for leaf, (buffer, shape) in self._questions.items():
            axes: list[list[Stretch]] = [[] for _ in range(self._ranks[leaf])]
            for access in accesses.of(buffer):
                facts = ranges.facts_at[access.statement]
                runs = [ranges.runs(index, facts) for index in access.indices[: len(axes)]]
                clipped = [
                    areas.common(((0, length),), tuple((a, b + 1) for a, b in each))
                    for each, length in zip(runs, shape, strict=False)
                ]
                for axis, stretches in zip(axes, clipped if all(clipped) else (), strict=False):
                    axis += stretches
            found[leaf] = axes
        self._runs_of[box] = found
        return found


def largest(holds: Callable[[int], bool], most: int, guess: int) -> int:
    """The largest number up to `most` that passes a test, if all smaller ones do too, or else 0.

    The nearer the guess, the fewer tests it takes.
    """
    low, high, probe, step = 0, most + 1, guess, 1
    while high - low > 1:
        probe = min(max(probe, low + 1), high - 1)
        if holds(probe):
            low, probe = probe, min(probe + step, (probe + high) // 2)
        else:
            high, probe = probe, max(probe - step, (low + probe) // 2)
        step *= 2
    return low


def unit_of(launch: Launch) -> Shape:
    """Return the sides of the smallest possible tile: one work-group, or else one work-item."""
    return launch.specialisation.proved.function.group or (1,) * len(launch.box.extent)
