"""Complex functions that the compiler inlines, written in the kernel language itself.

Each takes a complex number as two arguments, its real and imaginary parts, and returns a complex
result as a pair.
"""

import math
from typing import Any

import numpy as np

Real = Any
Pair = tuple[Real, Real]


def add(a: Real, b: Real, c: Real, d: Real) -> Pair:
    return a + c, b + d


def subtract(a: Real, b: Real, c: Real, d: Real) -> Pair:
    return a - c, b - d


def multiply(a: Real, b: Real, c: Real, d: Real) -> Pair:
    return a * c - b * d, a * d + b * c


def divide(a: Real, b: Real, c: Real, d: Real) -> Pair:
    """Divide by Smith's method, which avoids overflow in the intermediate results."""
    if c == 0 and d == 0:
        return a / abs(c), b / abs(d)
    if not abs(c) >= abs(d):
        a, b, c, d = b, -a, d, -c
    ratio = d / c
    scale = c + d * ratio
    return (a + b * ratio) / scale, (b - a * ratio) / scale


def power(a: Real, b: Real, c: Real, d: Real) -> Pair:
    if d == 0 and abs(c) < 100 and c == int(c):
        return whole_power(a, b, int(c))
    if a == 0 and b == 0:
        result = a.dtype.type(0 if c > 0 else math.nan)
        return result, result
    return exp(*multiply(*log(a, b), c, d))


def whole_power(a: Real, b: Real, exponent: Real) -> Pair:
    x, y = a.dtype.type(1), a.dtype.type(0)
    left = abs(exponent)
    while left > 0:
        if left & 1:
            x, y = multiply(x, y, a, b)
        a, b = square(a, b)
        left >>= 1
    return reciprocal(x, y) if exponent < 0 else (x, y)


def square(x: Real, y: Real) -> Pair:
    return multiply(x, y, x, y)


def reciprocal(x: Real, y: Real) -> Pair:
    return divide(x.dtype.type(1), x.dtype.type(0), x, y)


def positive(x: Real, y: Real) -> Pair:
    return x, y


def negative(x: Real, y: Real) -> Pair:
    return -x, -y


def conjugate(x: Real, y: Real) -> Pair:
    return x, -y


def absolute(x: Real, y: Real) -> Real:
    return math.hypot(x, y)


def phase(x: Real, y: Real) -> Real:
    return math.atan2(y, x)


def equal(a: Real, b: Real, c: Real, d: Real) -> Real:
    return a == c and b == d


def not_equal(a: Real, b: Real, c: Real, d: Real) -> Real:
    return a != c or b != d


def less(a: Real, b: Real, c: Real, d: Real) -> Real:
    """NumPy orders complex numbers by the real part, then the imaginary one."""
    return (a < c and b == b and d == d) or (a == c and b < d)


def less_equal(a: Real, b: Real, c: Real, d: Real) -> Real:
    return (a < c and b == b and d == d) or (a == c and b <= d)


def minimum(a: Real, b: Real, c: Real, d: Real) -> Pair:
    return (a, b) if isnan(a, b) or less_equal(a, b, c, d) else (c, d)


def maximum(a: Real, b: Real, c: Real, d: Real) -> Pair:
    return (a, b) if isnan(a, b) or less_equal(c, d, a, b) else (c, d)


def fmin(a: Real, b: Real, c: Real, d: Real) -> Pair:
    return (a, b) if isnan(c, d) or less_equal(a, b, c, d) else (c, d)


def fmax(a: Real, b: Real, c: Real, d: Real) -> Pair:
    return (a, b) if isnan(c, d) or less_equal(c, d, a, b) else (c, d)


def rint(x: Real, y: Real) -> Pair:
    return np.rint(x), np.rint(y)


def sign(x: Real, y: Real) -> Pair:
    """Return the number in the same direction whose absolute value is 1."""
    zero = x.dtype.type(0)
    if math.isinf(x) != math.isinf(y):
        return (math.copysign(1, x), zero) if math.isinf(x) else (zero, math.copysign(1, y))
    if abs(x) + abs(y) == math.inf:  # `hypot` may overflow
        x, y = x / 2, y / 2
    size = math.hypot(x, y)
    return (x / size, y / size) if size != 0 else (zero, zero)


def isnan(x: Real, y: Real) -> Real:
    return x != x or y != y


def isinf(x: Real, y: Real) -> Real:
    return math.isinf(x) or math.isinf(y)


def isfinite(x: Real, y: Real) -> Real:
    return math.isfinite(x) and math.isfinite(y)


def sqrt(x: Real, y: Real) -> Pair:
    if math.isinf(y):
        return abs(y), y
    size = max(abs(x), abs(y))
    scale = x.dtype.type(0.25 if size > 1 else 2.0**30)  # keeps the sum below in range
    large = math.sqrt(
        (abs(x) * scale * scale + math.hypot(x * scale * scale, y * scale * scale)) / 2
    )
    large /= scale
    small = abs(y) / (2 * large) if large != 0 else large
    return (large, math.copysign(small, y)) if x >= 0 else (small, math.copysign(large, y))


def polar(size: Real, angle: Real) -> Pair:
    if (size == 0 or math.isinf(size)) and not math.isfinite(angle):
        return size, size - size
    return size * math.cos(angle), size * math.sin(angle) if angle != 0 else angle


def exp(x: Real, y: Real) -> Pair:
    return polar(math.exp(x) if math.isinf(x) else math.exp(x) + (y - y), y)


def exp2(x: Real, y: Real) -> Pair:
    return polar(math.exp2(x), y * math.log(2))


def expm1(x: Real, y: Real) -> Pair:
    half = math.sin(y / 2)
    return math.expm1(x) * math.cos(y) - 2 * half * half, math.exp(x) * math.sin(y)


def log1p(x: Real, y: Real) -> Pair:
    return math.log(math.hypot(x + 1, y)), math.atan2(y, x + 1)


def log(x: Real, y: Real) -> Pair:
    size = math.hypot(x, y)
    large, small = max(abs(x), abs(y)), min(abs(x), abs(y))
    if 0.7 < size < 1.4:  # near 1, the logarithm of a rounded size would lose its digits
        return math.log1p((large - 1) * (large + 1) + small * small) / 2, phase(x, y)
    if size == math.inf:  # `hypot` may have overflowed though both parts are finite
        return math.log(math.hypot(x / 2, y / 2)) + math.log(2), phase(x, y)
    return math.log(size), phase(x, y)


def log2(x: Real, y: Real) -> Pair:
    x, y = log(x, y)
    return x / math.log(2), y / math.log(2)


def log10(x: Real, y: Real) -> Pair:
    x, y = log(x, y)
    return x / math.log(10), y / math.log(10)


def sinh(x: Real, y: Real) -> Pair:
    if (x == 0 or math.isinf(x)) and not math.isfinite(y):
        return abs(x) if x else x, y - y
    return math.sinh(x) * math.cos(y), math.cosh(x) * math.sin(y) if y != 0 else y


def cosh(x: Real, y: Real) -> Pair:
    if (x == 0 or math.isinf(x)) and not math.isfinite(y):
        return (abs(x), y - y) if x else (y - y, abs(x))
    return math.cosh(x) * math.cos(y), math.sinh(x) * math.sin(y) if y != 0 else y


def tanh(x: Real, y: Real) -> Pair:
    """Compute tanh by Kahan's formula."""
    if abs(x) > 20:
        if math.isinf(x) and not math.isfinite(y):
            y = x.dtype.type(0)
        return math.copysign(1, x) + (y - y), 4 * math.sin(y) * math.cos(y) * math.exp(-2 * abs(x))
    slope, rise = math.tan(y), math.sinh(x)
    stretch = 1 + slope * slope
    below = 1 + stretch * rise * rise
    real = stretch * math.sqrt(1 + rise * rise) * rise / below
    return real if x else x, slope / below if y else y


def sin(x: Real, y: Real) -> Pair:
    x, y = sinh(-y, x)
    return y, -x


def cos(x: Real, y: Real) -> Pair:
    return cosh(-y, x)


def tan(x: Real, y: Real) -> Pair:
    x, y = tanh(-y, x)
    return y, -x


def is_far(x: Real, y: Real) -> Real:
    """Return whether the number is so large that adding 1 is negligible.

    The usual formulas for the inverse functions would overflow there.
    """
    return abs(x) > 2.0**40 or abs(y) > 2.0**40


def log_of_twice(x: Real, y: Real) -> Real:
    return math.log(math.hypot(x / 2, y / 2)) + math.log(4)


def arcsin(x: Real, y: Real) -> Pair:
    if is_far(x, y):
        return math.atan2(x, abs(y)), math.copysign(log_of_twice(x, y), y)
    (a, b), (c, d) = sqrt(1 - x, -y), sqrt(1 + x, y)
    return math.atan2(x, a * c - b * d) if x else x, math.asinh(a * d - b * c)


def arccos(x: Real, y: Real) -> Pair:
    if is_far(x, y):
        return math.atan2(abs(y), x), -math.copysign(log_of_twice(x, y), y)
    (a, b), (c, d) = sqrt(1 - x, -y), sqrt(1 + x, y)
    return 2 * math.atan2(a, c) if x else math.pi / 2, math.asinh(c * b - d * a)


def arctan(x: Real, y: Real) -> Pair:
    x, y = arctanh(-y, x)
    return y, -x


def arcsinh(x: Real, y: Real) -> Pair:
    x, y = arcsin(-y, x)
    return y, -x


def arccosh(x: Real, y: Real) -> Pair:
    if is_far(x, y):
        return log_of_twice(x, y), phase(x, y)
    (a, b), (c, d) = sqrt(x - 1, y), sqrt(x + 1, y)
    return math.asinh(a * c + b * d), 2 * math.atan2(b, c) if x else math.copysign(math.pi / 2, y)


def arctanh(x: Real, y: Real) -> Pair:
    if is_far(x, y):
        half = math.hypot(x / 2, y / 2)
        real = x / half / half / 4 if not math.isinf(half) else math.copysign(0, x)
        return real, math.copysign(math.pi / 2, y) if y == y and half == half else y + half
    size = abs(x)
    real = math.log1p(4 * size / ((1 - size) * (1 - size) + y * y)) / 4
    return math.copysign(real, x) if x else x, math.atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2
