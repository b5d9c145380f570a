"""Operators, promotion and casts, on the values where they tend to go wrong."""

import math

import numpy as np

import hetero as ht
from tests.conformance.harness import (
    COMPLEXES,
    FLOATS,
    INTEGERS,
    N,
    blank,
    case,
    edges,
    pairs,
    values,
)


def store(out, i, results):
    for k, result in enumerate(results):
        out[k, i] = result


def on_pairs(function, first, second, result, rows, **options):
    a, b = pairs(first, second)
    variant = f"{np.dtype(first)}-{np.dtype(second)}"
    case(len(a), blank(result, rows, len(a)), a, b, variant=variant, **options)(function)


def integer_operators(out, a, b):
    i = ht.global_id()
    x, y = a[i], b[i]
    store(
        out,
        i,
        (
            x + y,
            x - y,
            x * y,
            x // y,
            x % y,
            x << y,
            x >> y,
            x & y,
            x | y,
            x ^ y,
            ~x,
            -x,
            +x,
            abs(x),
            min(x, y),
            max(x, y),
            x**3,
            x ** (y % 5),
            x // 7,
            x % 7,
            x // 8,
            x % 8,
            np.sign(x),
            np.fmod(x, y | 2),
            np.clip(x, 2, 9),
        ),
    )


def float_operators(out, a, b):
    i = ht.global_id()
    x, y = a[i], b[i]
    store(
        out,
        i,
        (
            x + y,
            x - y,
            x * y,
            x / y,
            x // y,
            x % y,
            -x,
            abs(x),
            min(x, y),
            max(x, y),
            x * y + x,
            0.4 * x,
            x + 1.0 - x,
            1 / x,
            x / 3,
            math.sqrt(x),
            np.floor(x),
            np.ceil(x),
            np.rint(x),
            np.trunc(x),
            np.sign(x) + 0,
            math.copysign(x, y),
            np.maximum(x, y) + 0,
            np.fmin(x, y) + 0,
            math.fmod(x, y),
        ),
    )


def comparisons(out, a, b):
    i = ht.global_id()
    x, y = a[i], b[i]
    store(
        out,
        i,
        (
            x < y,
            x <= y,
            x > y,
            x >= y,
            x == y,
            x != y,
            0 <= x < y,
            not x,
            x < -1,
            y < 300,
            x == 0x8000000000000000,
        ),
    )


def mixed_operators(out, a, b):
    i = ht.global_id()
    x, y = a[i], b[i]
    store(out, i, (x + y, x * y, x / y, x // y, min(x, y), 0.5 * x, y / 2, (x + y).dtype.itemsize))


def bool_operators(out, a, b):
    i = ht.global_id()
    p, q = a[i], b[i]
    r, s = bool(p), bool(q)
    store(
        out,
        i,
        (
            p + q,
            p * q,
            ~p,
            p ^ q,
            p & q,
            p | q,
            p + 1,
            r + s,
            r - s,
            -r,
            r & s,
            r + q,
            p and q,
            p or q,
            abs(p),
        ),
    )


def casts(whole, real, a):
    i = ht.global_id()
    x = a[i]
    store(
        whole,
        i,
        (
            np.int8(x),
            np.uint8(x),
            np.int16(x),
            np.uint16(x),
            np.int32(x),
            np.uint32(x),
            np.int64(x),
            np.uint64(x),
            int(x),
            bool(x),
            x,
            round(x * 1),
            math.floor(x),
            math.ceil(x),
        ),
    )
    store(real, i, (np.float32(x), np.float64(x), float(x), x, a.dtype.type(x)))


for dtype in INTEGERS:
    on_pairs(integer_operators, dtype, dtype, np.int64, 25)
for dtype in FLOATS:
    on_pairs(float_operators, dtype, dtype, np.float64, 25)
for first, second in ["bb", "QQ", "Qq", "bQ", "Ii", "ff", "qd", "if"]:
    on_pairs(comparisons, first, second, bool, 11)
for first, second in ["bB", "Ii", "Qq", "hf", "if", "fd", "?B", "Qf"]:
    on_pairs(mixed_operators, first, second, np.float64, 8)
on_pairs(integer_operators, np.int8, np.uint16, np.int64, 25)
on_pairs(bool_operators, bool, bool, np.int64, 15)
for dtype in [bool, np.int8, np.uint32, np.int64, np.uint64, *FLOATS]:
    a = np.tile(edges(dtype), 3)
    case(
        len(a),
        blank(np.int64, 14, len(a)),
        blank(float, 5, len(a)),
        a,
        variant=np.dtype(dtype).name,
    )(casts)


@case(len(pairs("q")[0]), blank(np.int64, 12, len(pairs("q")[0])), *pairs("q"))
def python_ints(out, a, b):
    i = ht.global_id()
    x, y = int(a[i]), int(b[i])
    store(
        out,
        i,
        (
            x + y,
            x * y,
            x // y,
            x % y,
            x << (y & 127),
            x >> (y & 127),
            -x,
            abs(x),
            x ** (y % 4),
            *divmod(x, -7),
            x / 3,
        ),
    )


@case(N, blank(float, 9, N), values(np.float32), values(np.uint8), 0.1, 3, True, np.float32(0.1))
def python_scalars_are_weak(out, x, pixels, tenth, three, flag, strong):
    i = ht.global_id()
    store(
        out,
        i,
        (
            tenth * x[i],
            x[i] / three,
            pixels[i] * three * three,
            0.5 * pixels[i],
            flag + flag,
            strong * i,
            tenth * i,
            x[i] + i,
            i / three,
        ),
    )


@case(N, blank(np.uint64), values(np.uint64))
def hashing(out, keys):
    i = ht.global_id()
    z = keys[i] + 0x9E3779B97F4A7C15
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB
    out[i] = z ^ (z >> 31)


@case(
    N,
    blank(np.int64, 11, N),
    values(np.int64, low=1, high=10**6),
    values(np.int64, low=1, high=20, seed=1),
)
def number_theory(out, a, b):
    i = ht.global_id()
    x, y = int(a[i]), int(b[i])
    store(
        out,
        i,
        (
            math.gcd(x, y),
            math.lcm(x, y, 4),
            math.isqrt(x * x * x),
            math.comb(y + 30, y),
            math.perm(y, 3),
            math.factorial(y),
            pow(x, y, 1000003),
            pow(x, x, 2305843009213693951),
            round(x, -2),
            np.gcd(a[i], b[i]),
            math.prod((x, y, 2)),
        ),
    )


@case(N, blank(float, 6, N), np.arange(N) / 8 - 4.125, values(np.float32))
def rounding(out, a, b):
    i = ht.global_id()
    store(
        out,
        i,
        (
            round(a[i]),
            round(float(a[i]), 2),
            round(a[i] * 1.01, 1),
            round(b[i], 1),
            np.round(b[i]),
            round(float(a[i]) * 100, -1),
        ),
    )


def complex_operators(out, a, b, scale):
    i = ht.global_id()
    z, w = a[i], b[i]
    store(
        out,
        i,
        (
            z + w,
            z - w,
            z * w,
            z / w,
            -z,
            z.conjugate(),
            z.real,
            z.imag,
            abs(z),
            z * scale,
            z**2,
            z * 2j + 1,
            complex(z.imag, 1),
            z == w,
            z != 0,
            1 / z,
        ),
    )


for dtype in COMPLEXES:
    arguments = blank(dtype, 16, N), values(dtype), values(dtype, seed=1), 0.5 - 2j
    case(N, *arguments, ulps=8, variant=np.dtype(dtype).name)(complex_operators)


def clamps(out, a):
    i = ht.global_id()
    x = a[i]
    store(out, i, (max(0, min(1, x)), min(max(x, 0), 1), np.uint8(min(1, x)), max(-1, min(9, x))))


for dtype in FLOATS:
    given = edges(dtype)
    case(len(given), blank(dtype, 4, len(given)), given, variant=given.dtype.name)(clamps)
