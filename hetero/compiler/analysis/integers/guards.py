"""A range analysis for launches in which the guards at the start of a kernel stop no work-item.

Many kernels begin with `if i >= n: return`, out of habit, and are then launched with exactly `n`
work-items. With that as one more condition, the guard goes, and the kernel is the same as if it
had none. The clamps of a slice such as `a[i * n : (i + 1) * n]` go in the same way.
"""

from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from hetero.compiler.analysis.integers.assumptions import SIZED, Assumptions
from hetero.compiler.analysis.integers.facts import Facts
from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.analysis.integers.symbolic import Formula
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.walk import walk

_TESTS = ("less", "less_equal", "minimum", "maximum")


class Unguarded(Ranges):
    """A wrong guess only makes launches miss the conditions, and use the next variant."""

    def __init__(
        self,
        function: ir.Function,
        assumptions: Assumptions,
        numbers: Mapping[str, Any] | None = None,
    ) -> None:
        self._tests, self.has_guessed = set(opening_tests(function.body)), False
        super().__init__(function, assumptions, numbers)

    def at_most(self, left: Formula, right: Formula, facts: Facts, operation: str) -> bool | None:
        answer, gap = super().at_most(left, right, facts, operation), right - left
        if answer is not None or self.statement not in self._tests:
            return answer
        if gap.is_fixed and not (self.has_guessed and operation == "maximum"):
            return None
        grant, (low, high) = self.assumptions.grant, facts.interval(gap)
        if operation == "minimum":  # no sample has an array as long as a product of two lengths
            has_rows = right.is_fixed and any(left.split(id)[0].value is None for id in self.ids)
            answer = (has_rows and grant(low)) or None
        elif operation == "maximum":
            answer = (self.has_guessed and left.value == 0 and grant(low)) or None
        elif grant(low, if_true_of=(SIZED,)):
            answer = True
        elif grant(-high - 1, if_true_of=(SIZED,)):
            answer = False
        self.has_guessed |= answer is not None
        return answer


def opening_tests(body: ir.Body) -> list[ir.Assign]:
    """The comparisons and clamps that come before the kernel's first access and first loop."""
    opening = takewhile(lambda each: not isinstance(each, ir.Access | ir.Repeating), walk(body))
    return [each for each in opening if isinstance(each, ir.Assign) and each.operation in _TESTS]


def has_guards(function: ir.Function, proved: Ranges) -> bool:
    """Whether the analysis that makes no guess has left any of the opening tests undecided."""
    tests = (each for each in opening_tests(function.body) if each in proved.facts_at)
    return any(each.target not in proved.replacements for each in tests)
