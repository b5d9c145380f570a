"""Areas: the parts of arrays that tiles touch.

An area has one or two stretches of indices on each axis. At an edge that wraps round, the second
stretch is the far side of the array. The *hole* between the two takes no memory: an area is packed
as if its stretches lay side by side.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise, product

from hetero.backends.interface import Shape
from hetero.compiler.analysis.accesses import Window

Stretch = tuple[int, int]  # a start and a stop
Stretches = tuple[Stretch, ...]  # in order; there are none if nothing is touched
Area = tuple[Stretches, ...]


def joined(stretches: Iterable[Stretch]) -> Stretches:
    """Stretches that cover these. A hole slows a kernel, so it must save half of the memory."""
    found = sorted(each for each in stretches if each[0] < each[1])
    if len(found) < 2:
        return (*found,)
    ends = [*accumulate((stop for _, stop in found), max)]
    first, last = found[0][0], ends[-1]
    hole, stop = max((start - end, end) for end, (start, _) in zip(ends, found[1:], strict=False))
    return ((first, stop), (stop + hole, last)) if 2 * hole > last - first else ((first, last),)


def common(first: Stretches, second: Stretches) -> Stretches:
    return joined((max(a, c), min(b, d)) for a, b in first for c, d in second)


def union(first: Area | None, second: Area) -> Area:
    if first is None or first == second or not all(first):
        return second
    if not all(second):
        return first
    return tuple([joined(one + other) for one, other in zip(first, second, strict=True)])


def area_of(windows: list[Window], rank: int) -> Area:
    """An area that covers the windows. Their axes past `rank` are left out."""
    return tuple([joined([each[axis] for each in windows]) for axis in range(rank)])


def hull(area: Area) -> Window:
    if not all(area):
        return ((0, 0),) * len(area)
    return tuple([(each[0][0], each[-1][1]) for each in area])


def packed_shape(area: Area) -> Shape:
    return tuple([sum([stop - start for start, stop in each]) for each in area])


def size_of(area: Area) -> int:
    return math.prod(packed_shape(area))


def blocks_of(area: Area) -> Iterator[tuple[Window, Window]]:
    """Each window that the area is made of, and where that lies once the area is packed."""
    places = ([*pairwise(accumulate((b - a for a, b in each), initial=0))] for each in area)
    return zip(product(*area), product(*places), strict=True)


def intersection(first: Window, second: Window) -> Window:
    pairs = zip(first, second[: len(first)], strict=True)
    ends = [(max(one[0], other[0]), min(one[1], other[1])) for one, other in pairs]
    return tuple((start, max(start, stop)) for start, stop in ends)


def rounded_out(window: Window, sides: Shape) -> Window:
    """The window of the whole chunks that this one touches."""
    return tuple((a - a % side, b + -b % side) for (a, b), side in zip(window, sides, strict=True))


def encloses(outer: Window, inner: Window) -> bool:
    return all(a <= c and d <= b for (a, b), (c, d) in zip(outer, inner, strict=True))


def within(outer: Window, inner: Window) -> Window:
    """The inner window, counted from the corner of the outer one."""
    return tuple((c - a, d - a) for (a, _), (c, d) in zip(outer, inner, strict=True))


def shape_of_window(window: Window) -> Shape:
    return tuple(stop - start for start, stop in window)


def whole_window(shape: Shape) -> Window:
    return tuple((0, length) for length in shape)
