"""Finds which part of each array a box of work-items touches."""

from collections.abc import Mapping
from typing import NamedTuple

from hetero.compiler.analysis.accesses import Accesses, Window, volume
from hetero.compiler.analysis.integers.assumptions import Assumptions
from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.runtime.launch.launch import Box, Launch

_MOST_BOXES = 2**14
_MOST_LAUNCHES = 16


class Footprint(NamedTuple):
    """What a box of work-items does to one array."""

    window: Window  # holds every element that is touched
    is_overwritten: bool  # the window's old contents are not needed, so need no upload


Footprints = Mapping[int, Footprint]  # by leaf


class _CachedFootprints(NamedTuple):
    boxes: dict[Box, Footprints]
    needs_numbers: bool


_cache: dict[object, _CachedFootprints] = {}  # for loops that repeat the same launch


class FootprintFinder:
    """Finds the footprints of boxes of one launch, and remembers them.

    The compiler gives formulas for a footprint in terms of the box, and evaluating those is quick.
    But a formula must hold for every box. For a kernel that mirrors or wraps indices at the edges,
    it includes the edge even for a box in the middle. Such a kernel is analysed again for each box,
    with the box's own numbers in place of the symbols.
    """

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        integers = (each for each in launch.sizes.items() if isinstance(each[1], int))
        key = (launch.specialisation, *integers)
        if (known := _cache.get(key)) is None:
            if len(_cache) >= _MOST_LAUNCHES:
                _cache.clear()
            known = _cache[key] = _CachedFootprints({}, self._gains_from_numbers())
        self._boxes, self._needs_numbers = known

    def of(self, box: Box) -> Footprints:
        if (footprints := self._boxes.get(box)) is None:
            if len(self._boxes) >= _MOST_BOXES:
                self._boxes.clear()
            footprints = self._boxes[box] = self._find(box, with_numbers=self._needs_numbers)
        return footprints

    def _find(self, box: Box, *, with_numbers: bool) -> Footprints:
        launch = self._launch.narrowed(box)
        specialisation = launch.specialisation
        windows = {leaf: launch.window(leaf) for leaf in launch.given_leaves}
        if with_numbers:
            function = specialisation.proved.function
            accesses = Accesses(
                function, Ranges(function, Assumptions(allowed=False), launch.sizes)
            )
            for leaf, window in windows.items():
                windows[leaf] = intersection(window, accesses.window(*launch.access_question(leaf)))
        return {
            leaf: Footprint(window, leaf in specialisation.writes and launch.overwrites(leaf))
            for leaf, window in windows.items()
        }

    def _gains_from_numbers(self) -> bool:
        """Return whether analysing each box again is worthwhile.

        It is, if that more than halves some window of the smallest box in the middle of the launch.
        """
        unit = unit_of(self._launch)
        sides = zip(self._launch.box.extent, unit, strict=True)
        box = Box(tuple(length // 2 // side * side for length, side in sides), unit)
        loose, tight = (self._find(box, with_numbers=each) for each in (False, True))
        return any(volume(loose[leaf].window) > 2 * volume(tight[leaf].window) for leaf in loose)


def unit_of(launch: Launch) -> tuple[int, ...]:
    """Return the sides of the smallest possible tile: one work-group, or else one work-item."""
    return launch.specialisation.proved.function.group or (1,) * len(launch.box.extent)


def intersection(first: Window, second: Window) -> Window:
    pairs = zip(first, second[: len(first)], strict=True)
    ends = [(max(one[0], other[0]), min(one[1], other[1])) for one, other in pairs]
    return tuple((start, max(start, stop)) for start, stop in ends)
