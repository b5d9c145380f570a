"""A range analysis for one box of work-items that also follows integers which jump.

For the ids 0 to 9, `(i - 1) % 100` is 99 or else at most 8. An interval would have all that lies
between, so this keeps a list of intervals. It also notes the digits that `//` and `%` take out of a
flat index.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from hetero.compiler.analysis.integers import transfer
from hetero.compiler.analysis.integers.assumptions import Assumptions
from hetero.compiler.analysis.integers.facts import Facts, Relation, between
from hetero.compiler.analysis.integers.ranges import Known, Ranges, State
from hetero.compiler.analysis.integers.symbolic import Factor, Formula
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.types import Type
from hetero.compiler.ir.walk import target, walk

Runs = list[tuple[int, int]]  # the first and the last number of each

_MOST_RUNS = 8
_OF_A_RATIO = ("convert", "divide", "floor")  # the analysis reads these as `int(k / n)`


class Digit(NamedTuple):
    """The value `number // unit % base`. Without a base, it is `number // unit`."""

    number: Formula
    unit: int = 1
    base: int | None = None


class JumpingRanges(Ranges):
    def __init__(self, function: ir.Function, numbers: Mapping[str, Any]) -> None:
        self._runs: dict[Factor, Runs] = {}
        self.digits: dict[Formula, Digit] = {}
        super().__init__(function, Assumptions(allowed=False), numbers)

    def runs(self, value: Formula, facts: Facts) -> Runs:
        """Intervals that together hold every value of the formula."""
        low, high = _ends(value, facts)
        for factor in filter(self._runs.__contains__, value.symbols()):
            weight, rest = value.split(factor)
            if step := weight.value:
                least, most = _ends(rest, facts)
                ends = (sorted((step * first, step * last)) for first, last in self._runs[factor])
                runs = ((max(a + least, low), min(b + most, high)) for a, b in ends)
                return [(first, last) for first, last in runs if first <= last] or [(low, high)]
        return [(low, high)]

    def _one_of(self, runs: Iterable[tuple[int, int]], type: Type) -> Formula:
        firsts, lasts = zip(*(found := sorted(set(runs))), strict=True)
        value = self._local(between(min(firsts), max(lasts)), type)
        if 1 < len(found) <= _MOST_RUNS:
            self._runs[next(value.symbols())] = found
        return value

    def _integer(self, statement: ir.Assign, values: list[Formula], facts: Facts) -> Known:
        known, type = super()._integer(statement, values, facts), statement.target.type
        assert isinstance(known, Formula)
        if known in values or known.is_fixed:
            return known
        if pair := _remainder_in(statement, values):
            runs = (run for each in self.runs(pair[0], facts) for run in _wrapped(each, pair[1]))
            known = self._one_of(runs, type)
            number, unit, base = self.digits.get(pair[0], Digit(pair[0]))
            if not (base or 0) % pair[1]:
                self.digits[known] = Digit(number, unit, pair[1])
        elif divisor := _divisor_in(statement, values):
            number, unit, base = self.digits.get(values[0], Digit(values[0]))
            if not (base or 0) % divisor:
                self.digits[known] = Digit(number, unit * divisor, base and base // divisor)
        return known

    def _index(self, check: ir.Index, state: State) -> State:
        """A negative index counts from the end."""
        runs = self.runs(self.formula(check.index), state.facts)
        after, length = super()._index(check, state), self.formula(check.length).value
        if length and runs[0][0] < 0 and all(-length <= a and b < length for a, b in runs):
            wrapped = (run for each in runs for run in _wrapped(each, length))
            self.values[check.target] = self._one_of(wrapped, check.target.type)
        return after

    def _either(
        self,
        type: Type,
        knowns: list[Any],
        facts: list[Facts],
        learnt: Sequence[tuple[Relation, ...]],
    ) -> Known:
        known = super()._either(type, knowns, facts, learnt)
        if isinstance(known, Formula) and known not in knowns:
            runs = {run for each in map(self.runs, knowns, facts) for run in each}
            if 1 < len(runs) <= _MOST_RUNS:
                self._runs[next(known.symbols())] = sorted(runs)
        return known


def _ends(value: Formula, facts: Facts) -> tuple[int, int]:
    low, high = facts.interval(value)
    return low.limits[0], high.limits[1]


def _wrapped(run: tuple[int, int], length: int) -> Runs:
    first, last = run
    if last - first >= length - 1 or last < first:
        return [(0, length - 1)]
    first, last = first % length, last % length
    return [(first, last)] if first <= last else [(0, last), (first, length - 1)]


def _remainder_in(statement: ir.Assign, values: list[Formula]) -> tuple[Formula, int] | None:
    """Return `(k, n)` if the statement is `k % n`, in any spelling, for a positive number `n`."""
    last = values[-1].value or 0
    if statement.operation == "mod" and last > 0:
        return values[0], last
    if statement.operation == "bitwise_and" and last > 0 and not last & (last + 1):
        return values[0], last + 1
    exact = transfer.exact(statement.operation, values)
    for factor in exact.symbols() if exact and transfer.divisor_of(exact) else ():
        match factor.origin:
            case "floor_divide", value, divisor if exact == value - divisor * Formula(
                {(factor,): 1}
            ):
                return (value, divisor.value) if divisor.value else None
    return None


def _divisor_in(statement: ir.Assign, values: list[Formula]) -> int | None:
    """Return `n` if the statement is `k // n`, or a shift that does the same."""
    last = values[-1].value or 0
    if statement.operation == "right_shift" and 0 < last < statement.target.type.bits:
        return 1 << last
    return last if statement.operation == "floor_divide" and last > 0 else None


def deciding_inputs(function: ir.Function) -> set[str]:
    """The keys of the inputs on which the range analysis of the kernel's accesses may depend."""
    sources: dict[ir.Atom | None, list[ir.Atom]] = defaultdict(list)
    waiting: list[ir.Atom] = []
    for statement in walk(function.body):
        operands = list(ir.operands(statement))
        if isinstance(statement, ir.Access):
            waiting += statement.indices
        elif not isinstance(statement, ir.Assign):
            waiting += operands if isinstance(statement, ir.If | ir.For | ir.Index) else ()
        elif statement.operation in _OF_A_RATIO or not any(e.type.is_float for e in operands):
            sources[target(statement)] += operands
    keys = set()
    while waiting:
        if isinstance(atom := waiting.pop(), ir.Input) and not atom.type.is_float:
            keys.add(atom.key)
        waiting += sources.pop(atom, ())
    return keys
