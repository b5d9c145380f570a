"""What is known about the integers at one place in a kernel.

Each integer is a formula in two kinds of factor. The launch's inputs are the same for all
work-items. *Local* factors vary: they are ids, loop counters, and values that are not a polynomial
of other values, such as a loaded one. The *interval* of an integer is a pair of formulas without
local factors, so it can be evaluated before the launch.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from hetero.compiler.analysis.integers.symbolic import (
    Factor,
    Formula,
    Monomial,
    floor_divided,
    formula,
    greatest,
    is_never_negative,
    least,
    one_if_zero,
)

_LONGEST_BOUND = 300  # characters; a longer bound is replaced by a plain number


class Interval(NamedTuple):
    """The integers from `low` to `high`, both included."""

    low: Formula
    high: Formula

    def plus(self, other: "Interval") -> "Interval":
        return Interval(self.low + other.low, self.high + other.high)

    def negated(self) -> "Interval":
        return Interval(-self.high, -self.low)

    def scaled(self, by: Formula) -> "Interval":
        ends = Interval(self.low * by, self.high * by)
        if by.limits[0] >= 0:
            return ends
        if by.limits[1] <= 0:
            return Interval(ends.high, ends.low)
        return Interval(least(*ends), greatest(*ends))

    def times(self, other: "Interval") -> "Interval":
        if self.low.limits[0] >= 0 and other.low.limits[0] >= 0:
            return Interval(self.low * other.low, self.high * other.high).shortened()
        return self.scaled(other.low).hull(self.scaled(other.high))

    def hull(self, other: "Interval") -> "Interval":
        """Return the smallest interval that holds both."""
        return Interval(least(self.low, other.low), greatest(self.high, other.high)).shortened()

    def meet(self, other: "Interval") -> "Interval":
        """Return the intersection of the two."""
        both = Interval(greatest(self.low, other.low), least(self.high, other.high))
        return both.shortened(lambda: other.shortened(self.shortened))

    def shortened(self, looser: Callable[[], "Interval"] | None = None) -> "Interval":
        """Replace an end whose formula has grown too long by that of `looser`, or by a number."""

        def short(side: int, end: Formula) -> Formula:
            if len(end.text) <= _LONGEST_BOUND:
                return end
            return looser()[side] if looser else formula(end.limits[side])

        return Interval(short(0, self.low), short(1, self.high))


def between(low: Formula | int, high: Formula | int) -> Interval:
    return Interval(formula(low), formula(high))


class Relation(NamedTuple):
    """The statement `left <= right`, or `left != right` if `differs` is set."""

    left: Formula
    right: Formula
    differs: bool = False


class Facts:
    """The relations that hold at one place, and the intervals that follow from them.

    It never changes, except for `definitions`. That has the interval of each local factor, is
    shared by all places, and only gains entries.
    """

    def __init__(
        self,
        definitions: dict[str, Interval],
        path: tuple[Relation, ...] = (),
        narrowed: dict[Formula, Interval] | None = None,
    ) -> None:
        self.definitions = definitions
        self.path = path  # the relations that hold here, in the order they were learnt
        self._narrowed = narrowed or {}  # keyed by the local part of a formula

    def interval(self, value: Formula) -> Interval:
        local, fixed = value.parts
        return self._of_local(local).plus(Interval(fixed, fixed))

    def is_at_most(self, left: Formula, right: Formula) -> bool:
        """Return whether `left <= right` holds here in every launch."""
        gap = right - left
        return gap.limits[0] >= 0 or is_never_negative(self.interval(gap).low)

    def given(self, relations: Iterable[Relation]) -> "Facts":
        """Return new facts in which `relations` hold too."""
        facts = self
        for relation in relations:
            facts = Facts(self.definitions, (*facts.path, relation), dict(facts._narrowed))
            facts._learn(relation)
        return facts

    def _learn(self, relation: Relation) -> None:
        left, right, differs = relation
        gap = right - left
        low, high = self.interval(gap)
        if differs:
            self._narrow(gap, Interval(low + one_if_zero(low), high - one_if_zero(high)))
            return
        if not left.is_fixed and not right.is_fixed:
            below, above = self.interval(left), self.interval(right)
            self._narrow(left, Interval(below.low, least(below.high, above.high)))
            self._narrow(right, Interval(greatest(below.low, above.low), above.high))
        self._narrow(gap, Interval(greatest(low, formula(0)), high))

    def _narrow(self, value: Formula, interval: Interval) -> None:
        local, fixed = value.parts
        if local.terms:
            ends = interval.plus(Interval(-fixed, -fixed))
            self._narrowed[local] = ends.shortened(lambda: self._of_local(local))
            self._narrowed[-local] = self._narrowed[local].negated()
        if (factor := _sole_factor(local)) and factor.origin and factor.origin[0] == "floor_divide":
            # A bound on `k // n` also bounds `k`.
            (_, dividend, divisor), (low, high) = factor.origin, self._narrowed[formula(factor)]
            bounds = Interval(low * divisor, high * divisor + divisor - 1)
            self._narrow(dividend, bounds.meet(self.interval(dividend)))
        if len(local.terms) == 1 and (scale := abs(*local.terms.values())) > 1:
            # A bound on `64 * group` also bounds `group`, and so `64 * group + local`.
            unit = Formula({monomial: weight // scale for monomial, weight in local.terms.items()})
            low, high = self._narrowed[local]
            units = (floor_divided(each, formula(scale)) for each in (low + (scale - 1), high))
            self._narrow(unit, self.interval(unit).meet(Interval(*units)))

    def _of_local(self, local: Formula) -> Interval:
        if len(local.terms) == 1 and local in self._narrowed:
            return self._narrowed[local]
        groups: dict[Monomial, Formula] = {}
        for monomial, weight in local.terms.items():
            inner = tuple(factor for factor in monomial if factor.is_local)
            outer = tuple(factor for factor in monomial if not factor.is_local)
            groups[inner] = groups.get(inner, formula(0)) + Formula({outer: weight})
        total = between(0, 0)
        for inner, weight_of_group in groups.items():
            product, *others = (
                self._narrowed.get(formula(each)) or self.definitions[each] for each in inner
            )
            for other in others:
                product = product.times(other)
            total = total.plus(product.scaled(weight_of_group))
        return total.meet(self._narrowed[local]) if local in self._narrowed else total.shortened()


def _sole_factor(value: Formula) -> Factor | None:
    """Return `x` if the formula is `x` or `-x`."""
    match list(value.terms.items()):
        case [((factor,), 1 | -1)]:
            return factor
    return None
