"""What each integer operation makes of its operands' formulas or intervals."""

import operator
from collections.abc import Callable, Sequence

from hetero.compiler.analysis.integers.facts import Interval, between
from hetero.compiler.analysis.integers.symbolic import (
    Formula,
    floor_divided,
    formula,
    greatest,
    is_never_negative,
    least,
)
from hetero.compiler.ir.types import Type

_MOST_TERMS = 12
_HIGHEST_DEGREE = 8

_POLYNOMIAL: dict[str, Callable[..., Formula]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "convert": lambda value: value,
}


def exact(operation: str, values: Sequence[Formula], type: Type) -> Formula | None:
    """The result before any wrapping, where that is a polynomial."""
    if (
        operation == "left_shift"
        and (count := values[1].value) is not None
        and 0 <= count < type.bits
    ):
        return values[0] * (1 << count)
    return _POLYNOMIAL[operation](*values) if operation in _POLYNOMIAL else None


def is_small(value: Formula) -> bool:
    """Larger formulas are boxed into an interval, or products of them would grow without end."""
    degree = max(map(len, value.terms), default=0)
    return len(value.terms) <= _MOST_TERMS and degree <= _HIGHEST_DEGREE and len(value.text) < 600


def bounds(operation: str, intervals: Sequence[Interval]) -> Interval | None:
    """For the divisions, the caller has made sure that the divisor is positive."""
    return _BOUNDS[operation](*intervals) if operation in _BOUNDS else None


def _floor_divide(value: Interval, divisor: Interval) -> Interval:
    def end(
        top: Formula, if_positive: Formula, if_negative: Formula, pick: Callable[..., Formula]
    ) -> Formula:
        if is_never_negative(top):
            return floor_divided(top, if_positive)
        return pick(floor_divided(top, if_positive), floor_divided(top, if_negative))

    return Interval(
        end(value.low, divisor.high, divisor.low, least),
        end(value.high, divisor.low, divisor.high, greatest),
    )


def _right_shift(value: Interval, count: Interval) -> Interval:
    if count.low == count.high and (places := count.low.value) is not None and 0 <= places < 64:
        return _floor_divide(value, between(1 << places, 1 << places))
    return value.hull(between(0, 0))


def _bitwise_and(first: Interval, second: Interval) -> Interval | None:
    tops = [each.high for each in (first, second) if is_never_negative(each.low)]
    return Interval(formula(0), least(tops[0], tops[-1])) if tops else None


def _bitwise_or(first: Interval, second: Interval) -> Interval | None:
    """Only where all ends are plain numbers: `i ^ 1` is rarely as large as any bound of it."""
    ends = [end.value for end in (*first, *second)]
    numbers = [end for end in ends if end is not None and end >= 0]
    return between(0, (1 << max(numbers).bit_length()) - 1) if len(numbers) == len(ends) else None


_BOUNDS: dict[str, Callable[[Interval, Interval], Interval | None]] = {
    "minimum": lambda first, second: Interval(*map(least, first, second)),
    "maximum": lambda first, second: Interval(*map(greatest, first, second)),
    "floor_divide": _floor_divide,
    "mod": lambda value, divisor: Interval(formula(0), divisor.high - 1),
    "right_shift": _right_shift,
    "bitwise_and": _bitwise_and,
    "bitwise_or": _bitwise_or,
    "bitwise_xor": _bitwise_or,
}
