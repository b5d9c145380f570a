"""Finds the *interior* of the last axis: the ids for which no clamp or edge test takes effect.

In `a[min(max(j - 1, 0), n - 1)]`, the index is simply `j - 1` for `j` from 1 to `n`. Loop
partitioning gives that stretch a loop of its own, without the clamps.
"""

from hetero.compiler.analysis.integers.assumptions import SMALL, SMALL_LENGTH, Assumptions
from hetero.compiler.analysis.integers.facts import Facts
from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.analysis.integers.symbolic import Formula, floor_divided, formula
from hetero.compiler.ir import nodes as ir

_WIDEST_EDGE = SMALL_LENGTH // 2 - 1


class Interior(Ranges):
    """A range analysis that holds only in the interior, which it narrows as it goes.

    The interior is the ids that are at least every formula in `firsts`, and at most every formula
    in `lasts`. The analysis guesses which way each comparison goes there. A wrong guess makes the
    interior small, but never makes a result wrong.
    """

    def __init__(self, function: ir.Function, assumptions: Assumptions) -> None:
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
        symbols = list(offset.symbols())
        if symbols and not any(each.input and each.input.rank for each in symbols):
            return None  # a scalar may be a radius as well as a length
        crossing = -offset.evaluate(SMALL) // slope
        if abs(crossing) <= _WIDEST_EDGE:
            return True
        return False if symbols and crossing > SMALL_LENGTH - _WIDEST_EDGE else None

    def _require(self, gap: Formula, facts: Facts) -> bool:
        """Narrow the interior so that `gap >= 0` holds in it, and return whether that was done.

        It is not done if the other varying terms of `gap` are large, since little would be left.
        """
        slope, rest = gap.split(self.ids[-1])
        assert slope.value
        spread = facts.interval(rest.parts[0])
        if max(abs(end.evaluate(SMALL)) for end in spread) > _WIDEST_EDGE:
            return False
        reach = facts.interval(rest).low
        if abs(slope.value) > 1:
            reach = floor_divided(reach, formula(abs(slope.value)))
        if slope.value > 0:
            self.firsts.add(-reach)
        else:
            self.lasts.add(reach)
        return True
