"""Fits tiles to the chunks of stored arrays, and to the parts of resident ones."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import partial
from typing import NamedTuple

from hetero.backends.interface import Shape
from hetero.rounding import divided_up, power_below
from hetero.runtime.launch.launch import Box
from hetero.spreading.tiling.areas import Stretch
from hetero.spreading.tiling.footprints import largest
from hetero.spreading.tiling.pipeline import LaunchPipeline
from hetero.spreading.tiling.tiles import Tiling

_SLACK = 1.4  # tiles in flight are already on the next row


class Movement(NamedTuple):
    """Along `axis` of the launch, work-item `i` touches index `first + i * step` on `side`."""

    axis: int
    side: int  # an axis of the array
    first: Fraction
    step: Fraction

    def item_at(self, index: float) -> int:
        return math.floor((index - self.first) / self.step)


def movements(pipeline: LaunchPipeline, slot: int) -> Iterator[Movement]:
    """Guess from two probes how an array's footprint moves. No result rests on the guess."""
    finder = pipeline.finder
    for axis, (length, unit) in enumerate(zip(finder.whole.extent, finder.unit, strict=True)):
        if (count := length // unit) < 2:
            continue
        distance = power_below(max(count // 4, 1))
        items = [(count - distance) // 2 * unit + each * distance * unit for each in (0, 1)]
        one, other = (pipeline.of(finder.slab(axis, e, e + unit))[slot].area for e in items)
        for side in range(len(one)) if all(one) and all(other) else ():
            here, there = (_middle(each[side], unit) for each in (one, other))
            if step := (there - here) / (items[1] - items[0]):
                yield Movement(axis, side, here - items[0] * step, step)


def _middle(stretches: Sequence[Stretch], unit: int) -> Fraction:
    start, stop = max(stretches, key=lambda each: each[1] - each[0])
    return Fraction(start + stop - unit, 2)


def chunk_steps(pipeline: LaunchPipeline, slot: int, chunks: Shape) -> tuple[Shape, Shape]:
    """On each axis of the launch: the work-items for a whole chunk, and where one begins."""
    steps, shifts = list(pipeline.finder.unit), [0] * len(pipeline.finder.unit)
    for axis, side, first, step in movements(pipeline, slot):
        unit, items = pipeline.finder.unit[axis], chunks[side] / abs(step)
        steps[axis] = math.lcm(items.numerator if items.denominator < 4 else 1, unit)
        if abs(step) == 1 == unit == first.denominator:
            shifts[axis] = int(-first if step > 0 else first + 1) % chunks[side]
    return tuple(steps), tuple(shifts)


def shifted(tiling: Tiling, shifts: Shape) -> Tiling:
    for axis, (shift, side) in enumerate(zip(shifts, tiling.tile, strict=True)):
        if shift and len(tiling.starts[axis]) > 1:
            tiling = tiling.cut_at(axis, range(shift % side, tiling.shape[axis], side))
    return tiling


def bytes_of_row(
    tiling: Tiling, widths: Sequence[int], pipeline: LaunchPipeline, slot: int, block: Shape
) -> int:
    """The size of an array's blocks that a row of tiles touches, which is `widths` tiles wide."""
    sides = zip([1, *widths[1:]], tiling.tile, tiling.shape, strict=True)
    extent = tuple(min(count * side, length) for count, side, length in sides)
    starts = zip(tiling.samples()[1].origin, tiling.shape, extent, strict=True)
    box = Box(tuple(min(start, length - side) for start, length, side in starts), extent)
    axes = zip(pipeline.of(box)[slot].area, block, strict=True)
    counts = (sum(divided_up(b, side) - a // side for a, b in each) for each, side in axes)
    return math.prod(counts) * math.prod(block) * int(pipeline.arrays[slot].itemsize)


def in_bands(
    tiling: Tiling, pipeline: LaunchPipeline, blocks: dict[int, Shape], nbytes: int
) -> list[int] | None:
    """An order in which each array keeps the blocks that tiles share within `nbytes`.

    A band is a few tiles wide on every axis but the first, and is done to its end before the next.
    Return None if one band can have all the tiles.
    """
    widths = list(tiling.counts)

    def fits(slot: int) -> bool:
        return bytes_of_row(tiling, widths, pipeline, slot, blocks[slot]) * _SLACK <= nbytes

    while max(widths[1:], default=1) > 1 and not all(map(fits, blocks)):
        widest = max(range(1, len(widths)), key=widths.__getitem__)
        widths[widest] = widths[widest] * 3 // 4
    if widths == list(tiling.counts):
        return None
    places = map(tiling.places, map(tiling.box, range(tiling.total)))
    bands = [tuple(map(int.__floordiv__, each, widths)) for each in places]
    return sorted(range(tiling.total), key=bands.__getitem__)


def cuts_at_parts(
    pipeline: LaunchPipeline, bounds: dict[int, list[int]]
) -> tuple[int, int, list[int]]:
    """Choose where to cut a launch on resident arrays, whose parts begin at `bounds`, by slot.

    Each part gets a thick tile that touches no other part, and thin ones at its edges. Return the
    slot that says where a tile runs, the axis of the launch, and the cuts.
    """
    lengths, units = pipeline.finder.whole.extent, pipeline.finder.unit
    slots = sorted(bounds, key=lambda e: (e not in pipeline.results, -pipeline.arrays[e].nbytes))
    for slot in slots:
        if found := [each for each in movements(pipeline, slot) if each.side == 0]:
            move = max(found, key=lambda each: abs(each.step) * lengths[each.axis])
            parts = range(len(bounds[slot]) - 1)
            cuts = (_cuts_of(pipeline, bounds, slot, move, part) for part in parts)
            return slot, move.axis, [each * units[move.axis] for some in cuts for each in some]
    rows = bounds[slots[0]]
    return slots[0], 0, [lengths[0] * each // rows[-1] // units[0] * units[0] for each in rows]


def _cuts_of(
    pipeline: LaunchPipeline, bounds: dict[int, list[int]], guide: int, move: Movement, part: int
) -> Iterator[int]:
    """Yield the ends of the work-items that write only one part, and of those that touch no other.

    They count the launch's units. Both stretches are grown from a seed in the middle of the part.
    """
    finder = pipeline.finder
    length, unit = finder.whole.extent[move.axis], finder.unit[move.axis]
    ends = (
        min(max(move.item_at(row), 0), length) // unit for row in bounds[guide][part : part + 2]
    )
    first, last = sorted(ends)
    seed = min((first + last) // 2, divided_up(length, unit) - 1)

    def stay(slots: Sequence[int], before: int, after: int) -> bool:
        found = pipeline.of(finder.slab(move.axis, (seed - before) * unit, (seed + after) * unit))
        pairs = ((found[each].window[0], bounds[each][part : part + 2]) for each in slots)
        return all(a == b or (low <= a and b <= high) for (a, b), (low, high) in pairs)

    alike = (each for each in bounds if len(bounds[each]) == len(bounds[guide]))
    inside = [each for each in alike if stay([each], 0, 1)]
    if guide not in inside:
        yield from (first, last)
    for slots in filter(
        None, ([e for e in inside if e == guide and e in pipeline.results], inside)
    ):
        yield seed - largest(partial(stay, slots, after=1), seed, seed - first)
        yield seed + largest(partial(stay, slots, 0), length // unit - seed, last - seed)
