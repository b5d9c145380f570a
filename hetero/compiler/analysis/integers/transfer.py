"""Transfer functions: the formula or interval of an operation's result, from its operands'."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from hetero.compiler.analysis.integers.facts import Interval, Relation, between
from hetero.compiler.analysis.integers.symbolic import (
    Formula,
    floor_divided,
    formula,
    greatest,
    is_never_negative,
    least,
)
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.operations import OPERATIONS, Bounds
from hetero.compiler.ir.types import FLOAT64, INT64

_MOST_TERMS = 12
_HIGHEST_DEGREE = 8


def exact(operation: str, values: Sequence[Formula]) -> Formula | None:
    """Return the result before any wrapping, or None if it is not a polynomial."""
    rule = OPERATIONS[operation].polynomial
    return rule(*values) if rule else None


def is_small(value: Formula) -> bool:
    """Return whether a formula is small enough to keep.

    The analysis keeps only the interval of a larger one. Otherwise repeated products would make
    formulas grow exponentially.
    """
    degree = max(map(len, value.terms), default=0)
    return len(value.terms) <= _MOST_TERMS and degree <= _HIGHEST_DEGREE and len(value.text) < 600


def divisor_of(remainder: Formula) -> Formula | None:
    """Return `n` if the formula is `k - k // n * n`."""
    for factor in remainder.symbols():
        match factor.origin:
            case "floor_divide", value, divisor if remainder == value - divisor * formula(factor):
                return divisor
    return None


def truncated_ratio(
    statement: ir.Assign, made: Mapping[ir.Atom, ir.Assign]
) -> tuple[ir.Atom, ...] | None:
    """Return `(k, n)` if the statement ends `int(k / n)` or `math.floor(k / n)` of Python ints."""
    value = statement.operands[0]
    if (statement.operation, value.type, statement.target.type) != ("convert", FLOAT64, INT64):
        return None
    ratio = made.get(value)
    if ratio and ratio.operation == "floor":
        ratio = made.get(ratio.operands[0])
    if not ratio or ratio.operation != "divide":
        return None
    pair: list[ir.Atom] = []
    for atom in ratio.operands:
        match atom, made.get(atom):
            case ir.Constant(number), _ if float(number).is_integer() and abs(number) < 2**52:
                pair.append(ir.Constant(int(number), INT64))
            case _, ir.Assign(_, "convert", (source,)) if source.type == INT64:
                pair.append(source)
    return tuple(pair) if len(pair) == len(ratio.operands) else None


def looser_ends(end: Formula, operation: str) -> Iterator[Formula]:
    """Yield `end` with each operand in place of a "minimum" or "maximum" that it adds."""
    for factor in end.symbols():
        weight, rest = end.split(factor)
        if factor.origin and factor.origin[0] == operation and weight.value == 1:
            yield from (rest + each for each in factor.origin[1:])


def within_slice(counter: Formula, length: Formula) -> Iterator[Relation]:
    """A counter from 0 to `max(stop - start, 0)` has `start + counter < stop`."""
    match [each.origin for each in length.symbols() if formula(each) == length]:
        case [("maximum", distance, zero)] if zero.value == 0:
            start = Formula({each: -n for each, n in distance.parts[0].terms.items() if n < 0})
            yield Relation(start + counter, distance + start - 1)


def bounds(operation: str, intervals: Sequence[Interval]) -> Interval | None:
    """Return the result's interval, or None. A divisor must be known to be positive."""
    rule = OPERATIONS[operation].bounds
    return _BOUNDS[rule](*intervals) if rule else None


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
    """Bound `|` and `^`, but only if the ends of both intervals are constants.

    A bound in terms of the launch's size would be too loose to be useful: `i ^ 1` is close to `i`,
    but its bound is the next power of two.
    """
    ends = [end.value for end in (*first, *second)]
    numbers = [end for end in ends if end is not None and end >= 0]
    return between(0, (1 << max(numbers).bit_length()) - 1) if len(numbers) == len(ends) else None


_BOUNDS: dict[Bounds, Callable[[Interval, Interval], Interval | None]] = {
    Bounds.SMALLER: lambda first, second: Interval(*map(least, first, second)),
    Bounds.LARGER: lambda first, second: Interval(*map(greatest, first, second)),
    Bounds.DIVIDED: _floor_divide,
    Bounds.BELOW_DIVISOR: lambda value, divisor: Interval(formula(0), divisor.high - 1),
    Bounds.HALVED: _right_shift,
    Bounds.FEWER_BITS: _bitwise_and,
    Bounds.SAME_WIDTH: _bitwise_or,
}
