"""Exact integer formulas, such as `2 * shape_0_0 + min(scalar_1, 3)`.

A formula is a polynomial. Each factor is a symbol, or the min, max or floor division of other
formulas. The values are mathematical integers, which never wrap. `str()` of a formula is a Python
expression.
"""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CodeType
from typing import Any

from hetero.caching import cached_property
from hetero.compiler.ir import nodes as ir


class Factor(str):
    """A symbol, or a function of formulas. Two factors are equal if their text is.

    `low` and `high` bound its value in every launch.
    """

    low: int
    high: int
    input: ir.Input | None  # the input that it stands for, if any
    is_local: bool  # whether it differs between work-items, or between rounds of a loop
    function: Callable[..., int] | None
    arguments: tuple["Formula", ...]
    # For a local factor that stands for `a // b`, `min(a, b)` or `max(a, b)`: the operation's name,
    # then `a` and `b`. A divisor is positive, and the same in the whole launch.
    origin: tuple[str, "Formula", "Formula"] | None = None

    def __new__(cls, text: str, low: int, high: int, **facts: Any) -> "Factor":
        factor = super().__new__(cls, text)
        defaults = {"input": None, "is_local": False, "function": None, "arguments": ()}
        vars(factor).update(defaults, low=low, high=high, **facts)
        return factor


Monomial = tuple[Factor, ...]


_USES_BEFORE_COMPILING = 4
_FUNCTIONS: dict[str, Any] = {"__builtins__": {"min": min, "max": max}}


class Formula:
    """A polynomial in factors. `terms` maps each product of factors to its weight."""

    _uses = 0

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = {monomial: weight for monomial, weight in terms.items() if weight}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return self.text

    def __add__(self, other: "Formula | int") -> "Formula":
        terms = dict(self.terms)
        for monomial, weight in formula(other).terms.items():
            terms[monomial] = terms.get(monomial, 0) + weight
        return Formula(terms)

    def __neg__(self) -> "Formula":
        return Formula({monomial: -weight for monomial, weight in self.terms.items()})

    def __sub__(self, other: "Formula | int") -> "Formula":
        return self + -other

    def __mul__(self, other: "Formula | int") -> "Formula":
        terms: dict[Monomial, int] = {}
        for left, first in self.terms.items():
            for right, second in formula(other).terms.items():
                monomial = tuple(sorted(left + right))
                terms[monomial] = terms.get(monomial, 0) + first * second
        return Formula(terms)

    @cached_property
    def text(self) -> str:
        products = [
            " * ".join((str(weight),) * (weight != 1 or not monomial) + monomial)
            for monomial, weight in sorted(self.terms.items())
        ]
        return " + ".join(products) or "0"

    @property
    def value(self) -> int | None:
        """The formula's value if it is a constant, and otherwise None."""
        return None if any(self.terms) else self.terms.get((), 0)

    @cached_property
    def limits(self) -> tuple[int, int]:
        """A lower and an upper bound that hold in every launch."""
        low = high = 0
        for monomial, weight in self.terms.items():
            ends = [weight]
            for factor in monomial:
                products = [end * limit for end in ends for limit in (factor.low, factor.high)]
                ends = [min(products), max(products)]
            low, high = low + ends[0], high + ends[-1]
        return low, high

    @cached_property
    def parts(self) -> tuple["Formula", "Formula"]:
        """The terms that have a local factor, and the terms that are constant within a launch."""
        local = {m: weight for m, weight in self.terms.items() if any(f.is_local for f in m)}
        fixed = {m: weight for m, weight in self.terms.items() if m not in local}
        return Formula(local), Formula(fixed)

    @property
    def is_fixed(self) -> bool:
        """Whether it has one value for all the work-items and loop rounds of a launch."""
        return not self.parts[0].terms

    def split(self, factor: Factor) -> tuple["Formula", "Formula"]:
        """Return `(a, b)` such that this formula is `a * factor + b`, with no `factor` in `b`."""
        inside = {}
        for monomial, weight in self.terms.items():
            if factor in monomial:
                place = monomial.index(factor)
                inside[monomial[:place] + monomial[place + 1 :]] = weight
        return Formula(inside), Formula({m: w for m, w in self.terms.items() if factor not in m})

    def symbols(self) -> Iterator[Factor]:
        for monomial in self.terms:
            for factor in monomial:
                if factor.function is None:
                    yield factor
                for argument in factor.arguments:
                    yield from argument.symbols()

    def evaluate(self, value_of: Callable[[Factor], int]) -> int:
        def of(factor: Factor) -> int:
            if factor.function is None:
                return value_of(factor)
            return factor.function(*(each.evaluate(value_of) for each in factor.arguments))

        return sum(weight * math.prod(map(of, monomial)) for monomial, weight in self.terms.items())

    def at(self, values: Mapping[str, Any]) -> int:
        """Return the value for a launch's inputs. A formula that is often asked for is compiled."""
        self._uses += 1
        if self._uses < _USES_BEFORE_COMPILING:
            return self.evaluate(values.__getitem__)
        return int(eval(self._code, _FUNCTIONS, values))

    @cached_property
    def _code(self) -> CodeType:
        """The compiled formula. It is safe to run: its text holds nothing that a user wrote."""
        return compile(self.text, "<hetero formula>", "eval")


def formula(value: Formula | Factor | int) -> Formula:
    if isinstance(value, Formula):
        return value
    return Formula({(value,): 1} if isinstance(value, Factor) else {(): value})


def symbol(input: ir.Input) -> Formula:
    """Return the formula that stands for an input, bounded by its type or by the longest axis."""
    is_length = input.key.startswith(("shape", "size", "origin", "extent"))
    low, high = (0, ir.LONGEST_AXIS) if is_length else (input.type.lowest, input.type.highest)
    # An empty launch runs nothing, so inside a kernel the launch's lengths are at least 1.
    low += input.key.startswith(("size", "extent"))
    return formula(Factor(input.key, low, high, input=input))


def _applied(
    text: str, function: Any, arguments: tuple[Formula, ...], ends: Iterable[int]
) -> Formula:
    ends = list(ends)
    return formula(Factor(text, min(ends), max(ends), function=function, arguments=arguments))


def is_never_negative(value: Formula, effort: int = 4) -> bool:
    """Return True only if `value >= 0` in every launch. False means that this was not proved."""
    if value.limits[0] >= 0:
        return True
    for monomial, weight in value.terms.items():
        if effort and len(monomial) == 1 and monomial[0].function in (min, max):
            rest = value - Formula({monomial: weight})
            cases = (
                is_never_negative(rest + each * weight, effort - 1)
                for each in monomial[0].arguments
            )
            return all(cases) if (monomial[0].function is min) == (weight > 0) else any(cases)
    return False


def _extreme(function: Any, first: Formula, second: Formula) -> Formula:
    for small, large in ((first, second), (second, first)):
        if is_never_negative(large - small):
            return small if function is min else large
    first, second = sorted((first, second), key=str)
    ends = map(function, first.limits, second.limits)
    return _applied(f"{function.__name__}({first}, {second})", function, (first, second), ends)


def least(first: Formula, second: Formula) -> Formula:
    return _extreme(min, first, second)


def greatest(first: Formula, second: Formula) -> Formula:
    return _extreme(max, first, second)


def floor_divided(value: Formula, divisor: Formula) -> Formula:
    """Return `value // divisor`. A divisor below 1 counts as 1, so evaluating never raises."""
    divisor = greatest(divisor, formula(1))
    ends = [
        top // bottom
        for top in value.limits
        for bottom in (max(1, each) for each in divisor.limits)
    ]
    if min(ends) == max(ends):
        return formula(ends[0])
    return _applied(f"(({value}) // ({divisor}))", operator.floordiv, (value, divisor), ends)


def one_if_zero(value: Formula) -> Formula:
    if value.value is not None or not value.limits[0] <= 0 <= value.limits[1]:
        return formula(int(value.value == 0))
    return _applied(f"({value} == 0)", operator.not_, (value,), (0, 1))
