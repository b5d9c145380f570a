"""The conditions that a launch must meet to run the variant of a kernel with fewer checks.

For `a[i]`, the analysis may assume that the launch is no longer than `a`. The launcher tests every
such condition, and runs the general variant if one fails, so any condition is safe to adopt. But
the general variant is slower, so a condition is adopted only if it holds for a *sample*, an
imagined ordinary launch.
"""

from collections.abc import Callable, Mapping
from typing import Any

from hetero.compiler.analysis.integers.symbolic import Factor, Formula, is_never_negative

Sample = Callable[[Factor], int]

SMALL_LENGTH = 64
_LONGEST_CONDITION = 400  # characters; evaluating more at each launch would not pay


def _sample(length: Callable[[int], int], scalar: int) -> Sample:
    def value_of(factor: Factor) -> int:
        if factor.startswith("origin"):
            return 0
        assert factor.input is not None
        return length(factor.input.rank) if factor.input.rank else min(scalar, factor.high)

    return value_of


# In each sample, every array has the launch's shape.
SMALL = _sample(lambda rank: SMALL_LENGTH, scalar=3)  # scalars are radii or offsets
SIZED = _sample(lambda rank: SMALL_LENGTH, scalar=SMALL_LENGTH)  # scalars are lengths
LARGE = _sample(lambda rank: 2 ** (26 // rank), scalar=1000)  # a large launch, to judge overflow
# The same, for a kernel whose work-items each do much work.
MODEST = _sample(lambda rank: 2 ** (18 // rank), scalar=1000)
# A launch whose arrays may have more than 2**31 elements.
HUGE = _sample(lambda rank: 2 ** (40 // max(rank, 2)), scalar=2**20)


class Assumptions:
    """The conditions adopted so far. If `allowed` is False, none is ever adopted.

    Given the `sizes` of a real launch, it adopts only conditions which that launch meets. `answers`
    then says for each condition whether it did. A copy does not keep the sizes.
    """

    def __init__(self, *, allowed: bool, sizes: Mapping[str, Any] | None = None) -> None:
        self.allowed, self._sizes = allowed, sizes
        self.answers: list[bool] = []
        # Of conditions that differ by a constant, only the strongest is kept.
        self._margins: dict[Formula, int] = {}

    def copy(self) -> "Assumptions":
        twin = Assumptions(allowed=self.allowed)
        twin._margins = dict(self._margins)
        return twin

    def closed(self) -> "Assumptions":
        """A copy that knows the same, but adopts no more conditions."""
        twin = self.copy()
        twin.allowed = False
        return twin

    @property
    def conditions(self) -> list[Formula]:
        """The formulas that must not be negative for a launch to meet the assumptions."""
        return [variable + margin for variable, margin in self._margins.items()]

    def know(self, value: Formula) -> bool:
        """Return whether `value >= 0` follows from what is assumed already."""
        variable, margin = _split(value)
        return self._margins.get(variable, margin + 1) <= margin or is_never_negative(value)

    def grant(self, *values: Formula, if_true_of: tuple[Sample, ...] = ()) -> bool:
        """Try to assume that all of `values` are at least 0, and return whether they now are.

        Each new condition must be able to hold. If `if_true_of` names samples, it must also hold in
        one of them. If any condition is refused, none is adopted.
        """
        new = [value for value in values if not self.know(value)]
        for value in new:
            is_likely = not if_true_of or any(value.evaluate(each) >= 0 for each in if_true_of)
            is_possible = value.limits[1] >= 0 and len(value.text) <= _LONGEST_CONDITION
            if not (self.allowed and is_possible and is_likely and self._is_met(value)):
                return False
        for variable, margin in map(_split, new):
            self._margins[variable] = min(margin, self._margins.get(variable, margin))
        return True

    def _is_met(self, value: Formula) -> bool:
        if self._sizes is None:
            return True
        self.answers.append(value.at(self._sizes) >= 0)
        return self.answers[-1]


def _split(value: Formula) -> tuple[Formula, int]:
    margin = value.terms.get((), 0)
    return value - margin, margin
