"""Real-number functions that the compiler inlines, written in the kernel language itself.

Their operands arrive with one NumPy type, so `x.dtype.type(1)` is a one of that type.

Kernels reach a routine only through a table that names it. For NumPy's ufuncs, that is `RECIPES` in
`ufuncs.py`. For `math`, it is `HANDLERS` in `builtins/maths.py`.
"""

import math
from typing import Any

import numpy as np

Real = Any


def fused(a: Real, b: Real, c: Real) -> Real:
    """Return `a * b + c` with one rounding. The front end replaces a call by one operation."""


def binary_exponent(x: Real) -> Real:
    """Return C's `logb(x)`. The front end replaces a call by one operation."""


def same(x: Real) -> Real:
    return x


def square(x: Real) -> Real:
    return x * x


def reciprocal(x: Real) -> Real:
    return 1 / x


def sign(x: Real) -> Real:
    return x.dtype.type(int(x > 0) - int(x < 0)) if x == x else x


def integer_absolute(x: Real) -> Real:
    return -x if x < 0 else x


def integer_divmod(a: Real, b: Real) -> tuple[Real, Real]:
    return a // b, a % b


def integer_fmod(a: Real, b: Real) -> Real:
    rest = a % b
    return rest - b if rest != 0 and (a < 0) != (b < 0) else rest


def integer_reciprocal(x: Real) -> Real:
    return x if x == 1 or x == -1 else 0  # noqa: PLR1714


def integer_power(base: Real, exponent: Real) -> Real:
    result = base.dtype.type(1)
    if exponent < 0:
        base = integer_reciprocal(base)
        exponent = 2 + (exponent & 1)
    while exponent > 0:
        if exponent & 1:
            result *= base
        base *= base
        exponent >>= 1
    return result


def power_of_minus_one(base: Real, exponent: Real) -> Real:
    return 1 - 2 * (exponent & 1)


def power_of_two(base: Real, exponent: Real) -> Real:
    """A negative count shifts every bit out, which is right for a truncated fraction too."""
    return (base - 1) << exponent


def modular_product(a: Real, b: Real, modulus: Real) -> Real:
    if modulus <= 2**32:
        return a * b % modulus
    result = np.uint64(0)  # multiply by doubling and adding, since `a * b` may overflow
    while b > 0:
        if b & 1:
            result = (result + a) % modulus
        a = (a + a) % modulus
        b >>= 1
    return result


def modular_power(base: Real, exponent: Real, modulus: Real) -> Real:
    assert exponent >= 0, "pow() with a modulus needs an exponent that is not negative"
    size = np.uint64(abs(modulus))
    factor, result = np.uint64(base % abs(modulus)), np.uint64(1)
    while exponent > 0:
        if exponent & 1:
            result = modular_product(result, factor, size)
        factor = modular_product(factor, factor, size)
        exponent >>= 1
    return int(result) % modulus


def integer_round(x: Real, places: Real) -> Real:
    """Round to a multiple of `10 ** places`. It uses uint64, which holds `abs` of any integer."""
    size = -np.uint64(x) if x < 0 else np.uint64(x)
    unit = np.uint64(10) ** np.uint64(places)
    units, rest = divmod(size, unit)
    if rest > unit - rest or (rest == unit - rest and units & 1 == 1):
        units += 1
    if places > 19:
        return x.dtype.type(0)
    return x.dtype.type(-(units * unit) if x < 0 else units * unit)


def bitwise_count(x: Real) -> Real:
    """Count the set bits of `abs(x)`, by adding them in pairs, then in fours, then in bytes."""
    bits = -np.uint64(x) if x < 0 else np.uint64(x)
    bits -= (bits >> 1) & 0x5555555555555555
    bits = (bits & 0x3333333333333333) + ((bits >> 2) & 0x3333333333333333)
    bits = (bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F
    return np.uint8(bits * 0x0101010101010101 >> 56)


def gcd(a: Real, b: Real) -> Real:
    while b != 0:
        a, b = b, a % b
    return abs(a)


def lcm(a: Real, b: Real) -> Real:
    return abs(a) // gcd(a, b) * abs(b)


def isqrt(n: Real) -> Real:
    if n <= 0:
        return 0
    root = int(math.sqrt(n)) + 1
    root = (root + n // root) // 2  # Newton's step never lands below the answer
    while root > n // root:
        root -= 1
    return root


def permutations(n: Real, k: Real) -> Real:
    result = int(0 <= k <= n)
    while k > 0 and result != 0:
        k -= 1
        result *= n - k
    return result


def combinations(n: Real, k: Real) -> Real:
    result = int(0 <= k <= n)
    for step in range(min(k, n - k)):
        common = gcd(result, step + 1)  # dividing first keeps every partial result in range
        result = result // common * ((n - step) // ((step + 1) // common))
    return result


def float_mod(a: Real, b: Real) -> Real:
    rest = math.fmod(a, b)
    if rest == 0:
        return math.copysign(0, b)
    return rest + b if (b < 0) != (rest < 0) else rest


def float_floor_divide(a: Real, b: Real) -> Real:
    rest = math.fmod(a, b)
    quotient = (a - rest) / b
    if rest != 0 and (b < 0) != (rest < 0):
        quotient -= 1
    whole = np.floor(quotient)
    if quotient - whole > 0.5:
        whole += 1
    if b == 0:
        return a / b
    return whole if quotient != 0 else math.copysign(0, a / b)


def float_divmod(a: Real, b: Real) -> tuple[Real, Real]:
    return float_floor_divide(a, b), float_mod(a, b)


def half_power(x: Real) -> Real:
    """Return `x ** 0.5`, which differs from `sqrt(x)` at -inf and -0.0."""
    return abs(x) if (x == 0) | (x == -math.inf) else math.sqrt(x)


def power_three_halves(x: Real) -> Real:
    return abs(x) * half_power(x)


def power_five_halves(x: Real) -> Real:
    return abs(x) * (abs(x) * half_power(x))


def power_minus_three_halves(x: Real) -> Real:
    """`1 / x ** 1.5` would overflow where the result is still a subnormal number."""
    return 1 / abs(x) / half_power(x)


def numpy_scale(places: Real) -> Real:
    """Return `10.0 ** places` as NumPy's `round` computes it, with a rounding at each step."""
    scale = 1.0
    for _ in range(min(places, 309)):
        scale *= 10
    return scale


def float_round(x: Real, scale: Real, shrink: Real) -> Real:
    """Round as NumPy does: scale, round to a whole number, and scale back."""
    return np.rint(x / scale) * scale if shrink else np.rint(x * scale) / scale


def python_round(x: Real, scale: Real, shrink: Real) -> Real:
    """Round as Python does, from the exact value of `x`. `scale` must be an exact power of ten."""
    scaled = x / scale if shrink else x * scale
    whole = nearest(scaled, fused(-scaled, scale, x) if shrink else fused(x, scale, -scaled))
    if not abs(scaled) < 2 / np.finfo(x.dtype).eps:
        return x
    return whole * scale if shrink else whole / scale


def nearest(x: Real, error: Real) -> Real:
    """Return the whole number nearest `x + error`. The tiny `error` matters only in a tie."""
    if abs(x - np.trunc(x)) == 0.5 and error != 0:
        return np.ceil(x) if error > 0 else np.floor(x)
    return np.rint(x)


def python_round_far(x: Real, digits: Real) -> Real:
    """Round as Python does, for any number of digits.

    A float may not hold `10 ** n` exactly. So this scales by `2 ** n`, which is exact, and by
    `5 ** n`, which is held as a pair of floats (see `pair_sum`).
    """
    zero = x.dtype.type(0)
    five = pair_power(x.dtype.type(5), abs(digits))
    shifted = math.ldexp(x, digits), zero
    scaled, error = pair_quotient(shifted, five) if digits < 0 else pair_product(shifted, five)
    if not abs(scaled) < 2 / np.finfo(x.dtype).eps:
        return x * 0 if digits < 0 and isfinite(x) and not isfinite(five[0]) else x
    whole = nearest(scaled, error), zero
    high, low = pair_product(whole, five) if digits < 0 else pair_quotient(whole, five)
    result = math.ldexp(high, -digits)
    lost = high - math.ldexp(result, digits)
    if lost != 0 and isfinite(result):  # a subnormal, which has been rounded twice
        result += math.ldexp(lost + low, -digits)
    return math.copysign(result, x)


def pair_sum(large: Real, small: Real) -> tuple[Real, Real]:
    """Return the sum as a *pair*: a float and its rounding error, which double the precision."""
    total = large + small
    return total, (large - total) + small


def pair_product(a: Real, b: Real) -> tuple[Real, Real]:
    high = a[0] * b[0]
    return pair_sum(high, fused(a[1], b[0], fused(a[0], b[1], fused(a[0], b[0], -high))))


def pair_quotient(a: Real, b: Real) -> tuple[Real, Real]:
    high = a[0] / b[0]
    return pair_sum(high, fused(-high, b[1], fused(-high, b[0], a[0]) + a[1]) / b[0])


def pair_power(base: Real, exponent: Real) -> tuple[Real, Real]:
    zero = base.dtype.type(0)
    result, factor = (zero + 1, zero), (base, zero)
    while exponent > 0:
        if exponent & 1:
            result = pair_product(result, factor)
        factor = pair_product(factor, factor)
        exponent >>= 1
    return result


def minimum(a: Real, b: Real) -> Real:
    return a if a < b or a != a else b


def maximum(a: Real, b: Real) -> Real:
    return a if a > b or a != a else b


def at_most(a: Real, limit: Real) -> Real:
    return limit if a >= limit else a


def at_least(a: Real, limit: Real) -> Real:
    return limit if a <= limit else a


def fmin(a: Real, b: Real) -> Real:
    return a if a < b or b != b else b


def fmax(a: Real, b: Real) -> Real:
    return a if a > b or b != b else b


def isnan(x: Real) -> Real:
    return x != x


def isinf(x: Real) -> Real:
    return abs(x) == math.inf


def isfinite(x: Real) -> Real:
    return abs(x) < math.inf


def signbit(x: Real) -> Real:
    return math.copysign(1, x) < 0


def isclose(a: Real, b: Real, *, rel_tol: Real = 1e-9, abs_tol: Real = 0.0) -> Real:
    distance = abs(a - b)
    tolerance = max(rel_tol * max(abs(a), abs(b)), abs_tol)
    return bool(a == b or (distance <= tolerance and distance < math.inf))


def degrees(x: Real) -> Real:
    return x * (180 / math.pi)


def radians(x: Real) -> Real:
    return x * (math.pi / 180)


def heaviside(x: Real, at_zero: Real) -> Real:
    return at_zero if x == 0 else maximum(sign(x), 0)


def logaddexp(a: Real, b: Real) -> Real:
    return a + math.log(2) if a == b else maximum(a, b) + math.log1p(math.exp(-abs(a - b)))


def logaddexp2(a: Real, b: Real) -> Real:
    return a + 1 if a == b else maximum(a, b) + math.log1p(math.exp2(-abs(a - b))) / math.log(2)


def spacing(x: Real) -> Real:
    return (
        x - x if isinf(x) else math.nextafter(x, x.dtype.type(-math.inf if x < 0 else math.inf)) - x
    )


def modf(x: Real) -> tuple[Real, Real]:
    whole = np.trunc(x)
    return math.copysign(0 if isinf(x) else x - whole, x), whole


def frexp(x: Real) -> tuple[Real, Real]:
    exponent = int(binary_exponent(x)) + 1 if x != 0 and isfinite(x) else 0
    return math.ldexp(x, -exponent), exponent


def ulp(x: Real) -> Real:
    size = abs(x)
    above = math.nextafter(size, math.inf)
    return above - size if isfinite(above) else size - math.nextafter(size, 0)


def product(values: Real, *, start: Real = 1) -> Real:
    for value in values:
        start = start * value
    return start


def accurate_sum(values: Real) -> Real:
    """Add by Neumaier's compensated summation, which keeps track of the rounding errors."""
    total = lost = 0.0
    for value in values:
        following = total + value
        big, small = (total, value) if abs(total) >= abs(value) else (value, total)
        lost += (big - following) + small
        total = following
    return total + lost if isfinite(total) else total


def sum_of_products(first: Real, second: Real) -> Real:
    assert len(first) == len(second), "math.sumprod needs inputs of one length"
    total = 0
    for a, b in zip(first, second):  # noqa: B905
        total = total + a * b
    return total


def distance(first: Real, second: Real) -> Real:
    assert len(first) == len(second), "math.dist needs points of one length"
    total = 0.0
    for a, b in zip(first, second):  # noqa: B905
        total = math.hypot(total, a * 1.0 - b * 1.0)
    return total


def range_length(start: Real, stop: Real, step: Real) -> Real:
    low, high = (start, stop) if step > 0 else (stop, start)
    if step == 1 or step == -1:  # noqa: PLR1714
        return max(high - low, 0)
    # This uses uint64, because the distance between two int64 values may not fit in an int64.
    steps = (np.uint64(high) - np.uint64(low) - 1) // np.uint64(abs(step))
    return int(steps) + 1 if low < high else 0


def strides_to_cover(stop: Real, step: Real) -> Real:
    """Return `len(range(0, stop, step))` for a positive step, in a form that can be bounded."""
    return (max(stop, 0) - 1) // step + 1


def slice_start(start: Real, length: Real, step: Real) -> Real:
    """Like `slice_end`, but a start past the axis may stay there, since that slice is empty.

    Without that clamp, the start of `a[i : i + n]` is plainly `i`.
    """
    if step < 0:
        return slice_end(start, length, step)
    return max(start + length, 0) if start < 0 else start


def slice_end(end: Real, length: Real, step: Real) -> Real:
    """Return the start or stop of a slice within the axis, as `slice.indices` does."""
    end = end + length if end < 0 else end
    return min(max(end, 0), length) if step > 0 else min(max(end, -1), length - 1)
