"""Finds the *interior* of the last axis: the ids for which no clamp or edge test takes effect.

In `a[min(max(j - 1, 0), n - 1)]`, the index is simply `j - 1` for `j` from 1 to `n`. Loop
partitioning gives that stretch a loop of its own, without the clamps.
"""

from hetero.compiler.analysis.integers.assumptions import SMALL, SMALL_LENGTH, Assumptions
from hetero.compiler.analysis.integers.facts import Facts
from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.analysis.integers.symbolic import Factor, Formula, floor_divided, formula
from hetero.compiler.ir import nodes as ir
from hetero.compiler.schedule import Magnitudes

WIDEST_EDGE = SMALL_LENGTH // 2 - 1
_RADIUS = 3
_LARGEST = ir.LONGEST_AXIS


class Interior(Ranges):
    """A range analysis that holds only in the interior, which it narrows as it goes.

    The interior is the ids that are at least every formula in `firsts`, and at most every formula
    in `lasts`. The analysis guesses which way each comparison goes there. A wrong guess makes the
    interior small, but never makes a result wrong.
    """

    def __init__(self, function: ir.Function, assumptions: Assumptions, sizes: Magnitudes) -> None:
        self._sizes, self._row = sizes, sizes.row or SMALL_LENGTH
        self.firsts: set[Formula] = set()
        self.lasts: set[Formula] = set()
        super().__init__(function, assumptions)

    def at_most(self, left: Formula, right: Formula, facts: Facts, operation: str) -> bool | None:
        answer = super().at_most(left, right, facts, operation)
        gap = right - left
        slope, rest = gap.split(self.ids[-1])
        if answer is not None or not slope.value or self.ids[-1] in rest.symbols():
            return answer
        rising = slope.value > 0
        if operation in ("minimum", "maximum"):
            # Guess that a clamp gives the operand that depends on the id. If both do, there is no
            # guess.
            moves = [bool(side.split(self.ids[-1])[0].terms) for side in (left, right)]
            if all(moves):
                return None
            answer = moves[0] == (operation == "minimum")
            if not answer:
                return None  # the caller asks again, with the operands swapped
        elif (is_first := self._is_near_start(gap.parts[1], slope.value)) is not None:
            answer = rising == is_first
        else:
            return None
        return answer if self._require(gap if answer else -gap - 1, facts) else None

    def _is_near_start(self, offset: Formula, slope: int) -> bool | None:
        """Return True if `slope * id + offset` crosses zero near the start of the axis.

        Return False if it crosses near the end, and None if that cannot be told.
        """
        symbols, known = list(offset.symbols()), self._sizes.short + self._sizes.long
        if symbols and not any(
            each in known or (each.input and each.input.rank) for each in symbols
        ):
            return None  # a scalar may be a radius as well as a length
        crossing = -offset.evaluate(self._sample) // slope
        if crossing <= WIDEST_EDGE and (symbols or crossing >= -WIDEST_EDGE):
            return True
        is_near_end = crossing > self._row - WIDEST_EDGE
        return False if is_near_end and (symbols or self._sizes.row) else None

    def _sample(self, factor: Factor) -> int:
        """The value of an input in an imagined launch like the real one."""
        if factor in self._sizes.short:
            return _RADIUS
        is_long = factor in self._sizes.long or SMALL(factor) == SMALL_LENGTH
        return self._row if is_long else SMALL(factor)

    def _require(self, gap: Formula, facts: Facts) -> bool:
        """Narrow the interior so that `gap >= 0` holds in it, and return whether that was done.

        It is not done if the other varying terms of `gap` are large, since little would be left.
        """
        slope, rest = gap.split(self.ids[-1])
        assert slope.value
        if any(factor.startswith("size") for factor in rest.parts[0].symbols()):
            return False  # a loop strides over the launch, which no sample shows
        spread = facts.interval(rest.parts[0])
        if max(abs(end.evaluate(self._sample)) for end in spread) > WIDEST_EDGE:
            return False
        reach = facts.interval(rest).low
        known = self._sizes.short + self._sizes.long
        scalars = [formula(each) for each in reach.symbols() if each in known]
        # Computing the ends of the interior must not overflow.
        if not self.assumptions.grant(*(s * sign + _LARGEST for s in scalars for sign in (1, -1))):
            return False
        if abs(slope.value) > 1:
            reach = floor_divided(reach, formula(abs(slope.value)))
        if slope.value > 0:
            self.firsts.add(-reach)
        else:
            self.lasts.add(reach)
        return True
