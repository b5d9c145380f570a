"""Whether two accesses can reach one element from different work-items of a given launch."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hetero.compiler.analysis.affine import split_index
from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.analysis.integers.symbolic import Formula
from hetero.compiler.ir import nodes as ir


class Reach(NamedTuple):
    """An index is the sum of each id times its weight, plus something from `low` to `high`."""

    weights: tuple[int, ...]
    low: int
    high: int


Reaches = tuple[Reach, ...]  # for each axis of the array


def reaches(access: ir.Access, ranges: Ranges, values: Mapping[str, Any]) -> Reaches:
    def reach(index: Formula) -> Reach:
        steps, rest = split_index(index, ranges.ids)
        weights = tuple(steps[id].at(values) if id in steps else 0 for id in ranges.ids)
        low, high = ranges.facts_at[access].interval(rest)
        return Reach(weights, low.at(values), high.at(values))

    return tuple(reach(ranges.formula(each)) for each in access.indices)


def shared_axes(first: Reaches, second: Reaches, shape: Sequence[int]) -> set[int]:
    """The axes of the launch on which two work-items may differ, and still reach one element."""
    open_axes = {axis for axis, length in enumerate(shape) if length > 1}
    for one, other in zip(first, second, strict=True):
        (low, high), (other_low, other_high) = _ends(one, shape), _ends(other, shape)
        if high < other_low or other_high < low:
            return set()
        if one.weights == other.weights:
            width = max(one.high - other.low, other.high - one.low)
            open_axes -= _pinned_axes(one.weights, width, shape)
    return open_axes


def _ends(reach: Reach, shape: Sequence[int]) -> tuple[int, int]:
    spans = [weight * (length - 1) for weight, length in zip(reach.weights, shape, strict=True)]
    below, above = sum(min(each, 0) for each in spans), sum(max(each, 0) for each in spans)
    return reach.low + below, reach.high + above


def _pinned_axes(weights: Sequence[int], width: int, shape: Sequence[int]) -> set[int]:
    """The ids that the index gives away, as a number gives away its digits."""
    axes = [axis for axis, length in enumerate(shape) if length > 1]
    axes.sort(key=lambda axis: abs(weights[axis]))
    pinned = set()
    while axes:
        axis = axes.pop()
        if abs(weights[axis]) <= width + sum(
            abs(weights[each]) * (shape[each] - 1) for each in axes
        ):
            break
        pinned.add(axis)
    return pinned
