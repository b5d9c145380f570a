"""Dependence analysis: whether two work-items of a given launch can touch the same element."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

from hetero.compiler.analysis.accesses import AccessSummary
from hetero.compiler.analysis.affine import split_index
from hetero.compiler.analysis.integers.jumps import JumpingRanges
from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.analysis.integers.symbolic import Formula, formula
from hetero.compiler.ir import nodes as ir


class Reach(NamedTuple):
    """The values of one index: the sum of each id times its weight, plus `low` to `high`."""

    weights: tuple[int, ...]
    low: int
    high: int


Reaches = tuple[Reach, ...]  # for each axis of the array


def reaches(access: ir.Access, ranges: Ranges, values: Mapping[str, Any]) -> Reaches:
    """Return the `Reach` of each index of an access, for a launch with these input values."""

    return tuple(_reach(ranges.formula(each), access, ranges, values) for each in access.indices)


def _reach(index: Formula, access: ir.Access, ranges: Ranges, values: Mapping[str, Any]) -> Reach:
    steps, rest = split_index(index, ranges.ids)
    weights = tuple(steps[id].at(values) if id in steps else 0 for id in ranges.ids)
    low, high = ranges.facts_at[access].interval(rest)
    return Reach(weights, low.at(values), high.at(values))


def flat_reaches(access: ir.Access, ranges: JumpingRanges) -> dict[object, Reach]:
    """Return the `Reach` of each number that an element's indices decide, as digits of it.

    `a[n // w, n % w]` decides `n`. A key says how, so two accesses with one key that touch one
    element have the same number.
    """
    digits: dict[Formula, dict[int, tuple[object, ...]]] = defaultdict(dict)
    for axis, index in enumerate(map(ranges.formula, access.indices)):
        for factor in index.symbols():
            weight, rest = index.split(factor)
            if (digit := ranges.digits.get(formula(factor))) and weight.value and rest.is_fixed:
                digits[digit.number][digit.unit] = (digit.base, axis, weight, rest)
    found: dict[object, Reach] = {}
    for number, by_unit in digits.items():
        unit: Any = 1
        chain = []
        while unit in by_unit:
            chain.append(by_unit.pop(unit))
            unit = chain[-1][0] and unit * chain[-1][0]
        low, high = (each.at({}) for each in ranges.facts_at[access].interval(number))
        if unit is None or 0 <= low <= high < unit:
            found[tuple(chain)] = _reach(number, access, ranges, {})
    return found


def shared_axes(first: Reaches, second: Reaches, shape: Sequence[int]) -> set[int]:
    """Return the launch's axes along which two work-items may differ, yet touch one element.

    One work-item makes the first access and the other makes the second. For `a[i]` and `a[i]` in a
    launch over `i` and `j`, that is the axis of `j`. An empty set means that no two different
    work-items meet.
    """
    open_axes = {axis for axis, length in enumerate(shape) if length > 1}
    for one, other in zip(first, second, strict=True):
        (low, high), (other_low, other_high) = _ends(one, shape), _ends(other, shape)
        if high < other_low or other_high < low:
            return set()
        if one.weights == other.weights:
            width = max(one.high - other.low, other.high - one.low)
            open_axes -= _pinned_axes(one.weights, width, shape)
    return open_axes


def may_meet(
    accesses: Iterable[AccessSummary],
    ranges: Ranges,
    values: Mapping[str, Any],
    shape: Sequence[int],
    harmless: Collection[type] = (),
) -> bool:
    """Whether two work-items may touch one element. Two accesses of a `harmless` kind may."""
    kinds = {(type(e.statement), reaches(e.statement, ranges, values)) for e in accesses}
    return any(
        not (kind is other and kind in harmless) and shared_axes(first, second, shape)
        for (kind, first), (other, second) in combinations_with_replacement(kinds, 2)
    )


def _ends(reach: Reach, shape: Sequence[int]) -> tuple[int, int]:
    """Return the lowest and highest value of an index over the whole launch."""
    spans = [weight * (length - 1) for weight, length in zip(reach.weights, shape, strict=True)]
    below, above = sum(min(each, 0) for each in spans), sum(max(each, 0) for each in spans)
    return reach.low + below, reach.high + above


def _pinned_axes(weights: Sequence[int], width: int, shape: Sequence[int]) -> set[int]:
    """Return the axes whose ids must be equal if two indices with these weights are equal.

    If `j` is below 10, then `10 * i + j` decides both `i` and `j`, as a number decides its digits.
    `width` is how far the remaining terms of the two indices can differ.
    """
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
