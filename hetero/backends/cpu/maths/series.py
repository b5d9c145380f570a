"""Polynomials and constants for the elementary functions, worked out from their definitions."""

import math
from collections.abc import Callable
from decimal import Context
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import numpy as np

from hetero.backends.cpu.maths.numbers import SimdValue

_TERMS = 36
_DIGITS = Context(prec=60)

LN2 = Fraction(_DIGITS.ln(2))
LN10 = Fraction(_DIGITS.ln(10))
PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494")


class Series(NamedTuple):
    """A Taylor series, the range where it is used, and the degree that each precision needs."""

    term: Callable[[int], float]
    low: float
    high: float
    single_degree: int
    double_degree: int

    def __call__(self, x: SimdValue) -> SimdValue:
        degree = self.single_degree if x.type.bits == 32 else self.double_degree
        highest, *others = _economised(self, degree)
        return _polynomial(x, highest, *others)


class ChebyshevFit(NamedTuple):
    """A polynomial that approximates a function by interpolating it at Chebyshev's points."""

    function: Callable[[float], float]
    low: float
    high: float
    degree: int

    def __call__(self, x: SimdValue) -> SimdValue:
        fitted = np.polynomial.Chebyshev.interpolate(
            np.vectorize(self.function), self.degree, self[1:3]
        )
        return _polynomial(x, *map(float, fitted.convert(kind=np.polynomial.Polynomial).coef[::-1]))


def _polynomial(x: SimdValue, highest: float, *others: float) -> SimdValue:
    total = x.like(highest)
    for coefficient in others:
        total = total.times_plus(x, coefficient)
    return total


@cache
def _economised(series: Series, degree: int) -> list[float]:
    """Shorten a Taylor series to `degree`, and return its coefficients, the highest first.

    Each step cancels the highest term with a Chebyshev polynomial, which adds the least error.
    """
    middle, half = (series.high + series.low) / 2, (series.high - series.low) / 2
    coefficients = np.array([series.term(power) for power in reversed(range(_TERMS))])
    for count in range(_TERMS - 1, degree, -1):
        roots = middle + half * np.cos(np.pi * (np.arange(count) + 0.5) / count)
        coefficients = (coefficients - coefficients[0] * np.poly(roots))[1:]
    return list(map(float, coefficients))


def parts(value: Fraction, like: SimdValue, count: int = 2) -> list[float]:
    """Split `value` into floats of `like`'s type. Each holds what the earlier ones left out."""
    found = []
    for _ in range(count):
        found.append(float(like.type.dtype.type(float(value))))
        value -= Fraction(found[-1])
    return found


# Each leaves out the leading terms, which the caller adds last so that they are not rounded.
# exp(r) = 1 + r + r**2 * EXP(r)
EXP = Series(lambda k: 1 / math.factorial(k + 2), -0.35, 0.35, 5, 10)
# With z = s**2: 2 * atanh(s) = 2 * s + s * z * (2 / 3 + z * ATANH(z))
ATANH = Series(lambda k: 2 / (2 * k + 5), 0, 0.03, 2, 6)
# sin(s) = s + s * z * SIN(z), and so for atan and asin; cos(s) = 1 + z * COS(z)
SIN = Series(lambda k: (-1) ** (k + 1) / math.factorial(2 * k + 3), 0, 0.63, 2, 5)
COS = Series(lambda k: (-1) ** (k + 1) / math.factorial(2 * k + 2), 0, 0.63, 3, 6)
ATAN = Series(lambda k: (-1) ** (k + 1) / (2 * k + 3), 0, 0.172, 4, 10)
ASIN = Series(lambda k: math.comb(2 * k + 2, k + 1) / 4 ** (k + 1) / (2 * k + 3), 0, 0.25, 4, 12)
# erf(x) = x * ERF(x**2)
ERF = Series(
    lambda k: 2 / math.sqrt(math.pi) * (-1) ** k / math.factorial(k) / (2 * k + 1), 0, 1, 6, 12
)


def _scaled_erfc(t: float) -> float:
    x = 2 * (1 + t) / (1 - t)
    return math.erfc(x) * math.exp(x * x)


# erfc(x) = exp(-x**2) * ERFC[bits]((x - 2) / (x + 2)), for x from 1 to 6
ERFC = {
    32: ChebyshevFit(_scaled_erfc, -1 / 3, 0.5, 7),
    64: ChebyshevFit(_scaled_erfc, -1 / 3, 0.5, 17),
}
