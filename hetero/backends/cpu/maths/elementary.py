"""Computes exp, log, sin and similar functions inline, so that they can run in SIMD lanes.

Scalar code uses them too, because a result must not depend on whether its work-item ran in a lane.
A `Pair` stands for the sum of two floats, which has twice the precision of one.
"""

import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from hetero.backends.cpu.maths.numbers import Operand, SimdValue, by_case, call_defined
from hetero.backends.cpu.maths.series import (
    ASIN,
    ATAN,
    ATANH,
    COS,
    ERF,
    ERFC,
    EXP,
    LN2,
    LN10,
    PI,
    SIN,
    parts,
)
from hetero.backends.llvm.lowering import Value
from hetero.compiler.ir.types import Type

Pair = tuple[SimdValue, SimdValue]

# After this many uses in one kernel the functions are called instead of inlined, because LLVM's
# compile time grows faster than the code.
_MOST_INLINED = 48


def inline(builder: Any, name: str, type: Type, operands: Sequence[Value]) -> Value:
    def define(inside: Any, *parameters: Value) -> Value:
        return FUNCTIONS[name](*(SimdValue(inside, type, each) for each in parameters)).value

    uses = vars(builder.module).setdefault("uses_of_math", Counter())
    uses[type.lanes] += 1
    attribute = "alwaysinline" if uses[type.lanes] <= _MOST_INLINED else "noinline"
    return call_defined(builder, f"{name}_{type}_{attribute}", attribute, operands, define)


def _format(x: SimdValue) -> "np.finfo[Any]":
    return np.finfo(x.type.dtype)


def _nearest(x: SimdValue, factor: float) -> Pair:
    """Return the whole number nearest to `x * factor`, both as a float and as an integer."""
    shifter = x.like(1.5 * 2.0 ** _format(x).nmant)  # Adding this rounds away any fraction.
    shifted = x.times_plus(factor, shifter)
    return shifted - shifter, shifted.recast() - shifter.recast()


def _power_of_two(exponent: SimdValue, like: SimdValue) -> SimdValue:
    return ((exponent + (_format(like).maxexp - 1)) << _format(like).nmant).recast()


def _sum(large: SimdValue, small: SimdValue) -> Pair:
    total = large + small
    return total, (large - total) + small


def _product(first: Pair, second: Sequence[Operand]) -> Pair:
    high = first[0] * second[0]
    return high, first[1].times_plus(
        second[0], first[0].times_plus(second[1], first[0].fused(second[0], -high))
    )


def _with_sign_of(size: SimdValue, x: SimdValue) -> SimdValue:
    return size.apply("copysign", x)


# --- exponentials


def _exponential(
    x: SimdValue, unit: float, reduced: Callable[[SimdValue, SimdValue], SimdValue]
) -> SimdValue:
    """Return 2 ** (x / unit). `reduced(x, n)` must give that result divided by 2 ** n."""
    form = _format(x)

    def in_range() -> SimdValue:
        whole, exponent = _nearest(x, 1 / unit)
        return (reduced(x, whole).recast() + (exponent << form.nmant)).recast()

    def anywhere() -> SimdValue:
        vanishes, top = x < (form.minexp - form.nmant - 2) * unit, (form.maxexp + 1) * unit
        # Underflow is very slow on some processors, so it is not left to the multiplication.
        clamped = x.unless(x > top, top).unless(vanishes, 0)
        whole, exponent = _nearest(clamped, 1 / unit)
        half = exponent >> 1  # Scale in two steps, since 2 ** n itself may be out of range.
        scaled = reduced(clamped, whole) * _power_of_two(half, x)
        return (scaled * _power_of_two(exponent - half, x)).unless(vanishes, 0)

    return by_case(x.type, ~(abs(x) < (form.maxexp - 3) * unit), in_range, anywhere)


def _less_ln2s(x: SimdValue, count: SimdValue) -> SimdValue:
    high, low = parts(LN2, x)
    return count.times_plus(-low, count.fused(-high, x))


def _small_expm1(r: SimdValue) -> SimdValue:
    return (r * r).times_plus(EXP(r), r)


def exp(x: SimdValue) -> SimdValue:
    return _exponential(x, float(LN2), lambda x, whole: 1 + _small_expm1(_less_ln2s(x, whole)))


def exp2(x: SimdValue) -> SimdValue:
    return _exponential(x, 1, lambda x, whole: 1 + _small_expm1((x - whole) * float(LN2)))


def _exp_of_pair(x: SimdValue, tail: SimdValue) -> SimdValue:
    def reduced(x: SimdValue, whole: SimdValue) -> SimdValue:
        high, low = parts(LN2, x)
        r, correction = whole.fused(-high, x), whole.fused(-low, tail)
        linear, lost = _sum(x.like(1), r)
        curve = r * r * EXP(r)
        return linear + correction.fused(linear + curve, curve + lost)

    return _exponential(x, float(LN2), reduced)


def expm1(x: SimdValue) -> SimdValue:
    top = (_format(x).maxexp + 0.25) * float(LN2)
    clamped = x.unless(x > top, top).unless(x < -40, -40)
    whole, exponent = _nearest(clamped, float(1 / LN2))
    half = _power_of_two(exponent - 1, x)
    result = 2 * half.fused(_small_expm1(_less_ln2s(clamped, whole)), half - 0.5)
    return result.unless(abs(x) < _format(x).eps / 4, x)


def _is_near_overflow(x: SimdValue) -> SimdValue:
    return abs(x) > (_format(x).maxexp - 1) * float(LN2)


def sinh(x: SimdValue) -> SimdValue:
    grown = expm1(abs(x))
    result = _with_sign_of(0.5 * (grown + grown / (grown + 1)), x)
    return result.unless_hard(_is_near_overflow(x), "sinh", x)


def cosh(x: SimdValue) -> SimdValue:
    grown = exp(abs(x))
    return grown.fused(0.5, 0.5 / grown).unless_hard(_is_near_overflow(x), "cosh", x)


def tanh(x: SimdValue) -> SimdValue:
    grown = expm1(2 * abs(x).unless(abs(x) > 20, 20))
    return _with_sign_of(grown / (grown + 2), x)


# --- logarithms


def _split(x: SimdValue) -> Pair:
    """Return (m, e) with x = m * 2 ** e and m between sqrt(1/2) and sqrt(2). x must be normal."""
    digits = _format(x).nmant
    exponent = (x.recast() - x.like(math.sqrt(0.5)).recast()) >> digits
    return (x.recast() - (exponent << digits)).recast(), exponent.recast("sitofp")


def _split_any(x: SimdValue) -> Pair:
    digits, is_subnormal = _format(x).nmant, x < _format(x).tiny
    mantissa, exponent = _split(x.unless(is_subnormal, x * 2.0**digits))
    return mantissa, exponent.unless(is_subnormal, exponent - digits)


def _is_not_normal(x: SimdValue) -> SimdValue:
    return ~((x >= float(_format(x).tiny)) & (x < math.inf))


def _logarithm(x: SimdValue, of_split: Callable[[SimdValue, SimdValue], SimdValue]) -> SimdValue:
    return by_case(
        x.type,
        _is_not_normal(x),
        lambda: of_split(*_split(x)),
        lambda: _mend_logarithm(of_split(*_split_any(x)), x),
    )


def _mend_logarithm(result: SimdValue, x: SimdValue) -> SimdValue:
    return result.unless(~(x < math.inf), x).unless(x < 0, math.nan).unless(x.equals(0), -math.inf)


def _small_log(mantissa: SimdValue) -> SimdValue:
    f = mantissa - 1
    s = f / (mantissa + 1)
    z = s * s
    rest = z.times_plus(z.times_plus(ATANH(z), 2 / 3), -f)  # since 2 * s is f - s * f
    return s.times_plus(rest, f)


def log(x: SimdValue) -> SimdValue:
    high, low = parts(LN2, x)
    return _logarithm(x, lambda m, e: e.fused(high, e.times_plus(low, _small_log(m))))


def log2(x: SimdValue) -> SimdValue:
    return _logarithm(x, lambda m, e: _small_log(m).fused(float(1 / LN2), e))


def _log_as_pair(mantissa: SimdValue, exponent: SimdValue) -> Pair:
    above, below = mantissa - 1, mantissa + 1
    inverse = 1 / below
    s = above * inverse
    ratio = s, (-s).fused(mantissa - (below - 1), (-s).fused(below, above)) * inverse
    z = _product(ratio, ratio)
    high, low = parts(Fraction(2, 3), s)
    factor, lost = _sum(s.like(high), z[0] * ATANH(z[0]))
    curve = _product(_product(z, ratio), (factor, lost + low))
    small, small_lost = _sum(2 * s, curve[0])
    large = _product((exponent, s.like(0)), parts(LN2, s))
    total, total_lost = _sum(large[0], small)
    return _sum(total, total_lost + large[1] + (small_lost + ratio[1].fused(2, curve[1])))


def log10(x: SimdValue) -> SimdValue:
    """Use extra precision, because people rely on log10(1000) being exactly 3."""
    factor = parts(1 / LN10, x)
    return _logarithm(x, lambda m, e: operator.add(*_product(_log_as_pair(m, e), factor)))


def log1p(x: SimdValue) -> SimdValue:
    near = 1 + x
    lost = ((x - (near - 1)) / near).unless(near.equals(0) | near.equals(math.inf), 0)
    return (log(near) + lost).unless(x.equals(0), x)


def power(x: SimdValue, y: SimdValue) -> SimdValue:
    size = abs(x)
    high, low = _log_as_pair(*_split_any(size))
    is_special = _is_not_normal(x) | ~(abs(y) < math.inf)
    high = by_case(x.type, is_special, lambda: high, lambda: _mend_logarithm(high, size))
    product = high * y
    tail = low.fused(y, high.fused(y, -product)).unless(~(abs(product) < 1000), 0)
    result = _exp_of_pair(product, tail)
    return by_case(x.type, is_special, lambda: result, lambda: _mend_power(result, x, y))


def _mend_power(of_size: SimdValue, x: SimdValue, y: SimdValue) -> SimdValue:
    result = of_size.unless(abs(x).equals(1) & y.equals(y), 1)
    is_whole, half = y.apply("trunc").equals(y), 0.5 * y
    is_odd = is_whole & ~half.apply("trunc").equals(half)
    result = result.unless(is_odd, _with_sign_of(result, x))
    result = result.unless((x < 0) & (x > -math.inf) & ~is_whole, math.nan)
    return result.unless(y.equals(0) | x.equals(1), 1)


# --- angles


def _quarter_turns(x: SimdValue) -> tuple[SimdValue, SimdValue, SimdValue]:
    """Return the number of quarter turns in |x|, and the sine and cosine of the remainder."""
    whole, turns = _nearest(abs(x), float(2 / PI))
    rest = abs(x)
    for part in parts(PI / 2, x, 3):
        rest = whole.fused(-part, rest)
    z = rest * rest
    return turns, (rest * z).times_plus(SIN(z), rest), z.times_plus(COS(z), 1)


def _is_far(x: SimdValue) -> SimdValue:
    return abs(x) > (2.0**16 if x.type.bits == 32 else 2.0**40)


def _sine_after(turns: SimdValue, sine: SimdValue, cosine: SimdValue) -> SimdValue:
    value = cosine.unless((turns & 1).equals(0), sine)
    return (value.recast() ^ ((turns & 2) << (value.type.bits - 2))).recast()


def _odd(value: SimdValue, x: SimdValue) -> SimdValue:
    """Return the value of an odd function at x, given its value at |x|."""
    return (value.recast() ^ (x.recast() & x.like(-0.0).recast())).recast()


def sin(x: SimdValue) -> SimdValue:
    return _odd(_sine_after(*_quarter_turns(x)), x).unless_hard(_is_far(x), "sin", x)


def cos(x: SimdValue) -> SimdValue:
    turns, sine, cosine = _quarter_turns(x)
    return _sine_after(turns + 1, sine, cosine).unless_hard(_is_far(x), "cos", x)


def tan(x: SimdValue) -> SimdValue:
    turns, sine, cosine = _quarter_turns(x)
    is_even = (turns & 1).equals(0)
    ratio = (-cosine).unless(is_even, sine) / sine.unless(is_even, cosine)
    return _odd(ratio, x).unless_hard(_is_far(x), "tan", x)


def _angle_less(angle: Fraction, x: SimdValue) -> SimdValue:
    high, low = parts(angle, x)
    return high - (x - low)


def _first_quadrant(rise: SimdValue, run: SimdValue) -> SimdValue:
    is_steep = rise > run
    small, large = rise.unless(is_steep, run), run.unless(is_steep, rise)
    is_wide = small > large * math.tan(math.pi / 8)
    s = small.unless(is_wide, large - small) / large.unless(is_wide, large + small)
    z = s * s
    angle = (s * z).fused(ATAN(z), s)
    angle = angle.unless(is_wide, _angle_less(PI / 4, angle))
    return angle.unless(is_steep, _angle_less(PI / 2, angle))


def atan(x: SimdValue) -> SimdValue:
    return _with_sign_of(_first_quadrant(abs(x), x.like(1)), x)


def atan2(y: SimdValue, x: SimdValue) -> SimdValue:
    size = abs(y) + abs(x)
    angle = _first_quadrant(abs(y), abs(x)).unless(size.equals(0), 0)
    angle = _with_sign_of(angle.unless(x.recast() < 0, _angle_less(PI, angle)), y)
    return angle.unless_hard(size.equals(math.inf), "atan2", y, x)


def _folded_asin(x: SimdValue) -> Pair:
    """Return whether |x| is over 1/2, and an angle: acos(|x|) / 2 if it is, else asin(|x|)."""
    is_large = abs(x) > 0.5
    z = (x * x).unless(is_large, 0.5 * (1 - abs(x)))
    s = abs(x).unless(is_large, z.apply("sqrt"))
    return is_large, (s * z).fused(ASIN(z), s)


def asin(x: SimdValue) -> SimdValue:
    is_large, angle = _folded_asin(x)
    return _with_sign_of(angle.unless(is_large, _angle_less(PI / 2, 2 * angle)), x)


def acos(x: SimdValue) -> SimdValue:
    is_large, angle = _folded_asin(x)
    near_end = (2 * angle).unless(x < 0, _angle_less(PI, 2 * angle))
    return _angle_less(PI / 2, _with_sign_of(angle, x)).unless(is_large, near_end)


# --- the rest


def erf(x: SimdValue) -> SimdValue:
    size = abs(x).unless(abs(x) > 6, 6)
    square = size * size
    far = 1 - exp(-square) * ERFC[x.type.bits]((size - 2) / (size + 2))
    return _with_sign_of(far.unless(size < 1, size * ERF(square)), x)


def hypot(x: SimdValue, y: SimdValue) -> SimdValue:
    squares, form = x.fused(x, y * y), _format(x)
    is_safe = (squares > form.tiny / form.eps) & (squares < math.inf)
    is_safe = is_safe | (x.equals(0) & y.equals(0))
    return squares.apply("sqrt").unless_hard(~is_safe, "hypot", x, y)


def fmod(x: SimdValue, y: SimdValue) -> SimdValue:
    times = (abs(x) / abs(y)).apply("trunc")
    rest = times.fused(-abs(y), abs(x))
    # The quotient may have been rounded up.
    rest = _with_sign_of(rest.unless(rest < 0, rest + abs(y)), x)
    form = _format(x)
    is_exact = (times < 2.0**form.nmant) & (abs(y) < float(form.max * form.eps) / 4)
    return rest.unless_hard(~is_exact, "fmod", x, y)


FUNCTIONS: dict[str, Callable[..., SimdValue]] = {
    "exp": exp, "exp2": exp2, "expm1": expm1, "sinh": sinh, "cosh": cosh, "tanh": tanh,
    "log": log, "log2": log2, "log10": log10, "log1p": log1p, "pow": power,
    "sin": sin, "cos": cos, "tan": tan, "asin": asin, "acos": acos, "atan": atan, "atan2": atan2,
    "erf": erf, "hypot": hypot, "fmod": fmod,
}  # fmt: skip
