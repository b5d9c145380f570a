"""The conditions under which a kernel's proved variant is right. The launcher tests them.

Any condition is safe to adopt, since a launch that breaks it runs the general variant. But that
is slower, so only conditions that hold for an ordinary launch are worth adopting.
"""

from collections.abc import Callable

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


# Imagined launches, in which every array has the launch's shape.
SMALL = _sample(lambda rank: SMALL_LENGTH, scalar=3)  # where scalars are radii or offsets
SIZED = _sample(lambda rank: SMALL_LENGTH, scalar=SMALL_LENGTH)  # where they are lengths
LARGE = _sample(lambda rank: 2 ** (26 // rank), scalar=1000)  # to judge overflow by
MODEST = _sample(lambda rank: 2 ** (18 // rank), scalar=1000)  # if each work-item does a lot


class Assumptions:
    def __init__(self, *, allowed: bool) -> None:
        self.allowed = allowed
        # Of conditions that differ by a constant, only the strongest is kept.
        self._margins: dict[Formula, int] = {}

    def copy(self) -> "Assumptions":
        twin = Assumptions(allowed=self.allowed)
        twin._margins = dict(self._margins)
        return twin

    @property
    def conditions(self) -> list[Formula]:
        """Formulas that must not be negative."""
        return [variable + margin for variable, margin in self._margins.items()]

    def know(self, value: Formula) -> bool:
        """Whether `value >= 0` follows from what is assumed already."""
        variable, margin = _split(value)
        return self._margins.get(variable, margin + 1) <= margin or is_never_negative(value)

    def grant(self, *values: Formula, if_true_of: tuple[Sample, ...] = ()) -> bool:
        """Assume that all `values >= 0`, if that can hold, and does in one of the samples."""
        new = [value for value in values if not self.know(value)]
        for value in new:
            is_likely = not if_true_of or any(value.evaluate(each) >= 0 for each in if_true_of)
            is_possible = value.limits[1] >= 0 and len(value.text) <= _LONGEST_CONDITION
            if not (self.allowed and is_possible and is_likely):
                return False
        for variable, margin in map(_split, new):
            self._margins[variable] = min(margin, self._margins.get(variable, margin))
        return True


def _split(value: Formula) -> tuple[Formula, int]:
    margin = value.terms.get((), 0)
    return value - margin, margin
