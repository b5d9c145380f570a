"""`math`, `cmath` and NumPy's ufuncs, within OpenCL's bounds on the error."""

import cmath
import math

import numpy as np

import hetero as ht
from tests.conformance.arithmetic import store
from tests.conformance.harness import COMPLEXES, FLOATS, N, blank, case, edges, pairs, values


def exponentials(out, a):
    i = ht.global_id()
    x = a[i]
    store(
        out,
        i,
        (
            math.exp(x),
            math.exp2(x),
            math.expm1(x),
            math.log(x),
            math.log2(x),
            math.log10(x),
            math.log1p(x),
            math.cbrt(x),
            np.exp(x),
            np.log(x),
        ),
    )


def angles(out, a):
    i = ht.global_id()
    x = a[i]
    store(
        out,
        i,
        (
            math.sin(x),
            math.cos(x),
            math.tan(x),
            math.asin(x),
            math.acos(x),
            math.atan(x),
            np.sin(x),
            np.arctan(x),
            math.degrees(x),
            np.radians(x),
        ),
    )


def hyperbolics(out, a):
    i = ht.global_id()
    x = a[i]
    store(
        out,
        i,
        (
            math.sinh(x),
            math.cosh(x),
            math.tanh(x),
            math.asinh(x),
            math.acosh(x),
            math.atanh(x),
            np.tanh(x),
            np.arcsinh(x),
            math.erf(x),
            math.erfc(x),
        ),
    )


def of_two(out, a, b):
    i = ht.global_id()
    x, y = a[i], b[i]
    store(
        out,
        i,
        (
            math.pow(x, y),
            x**y,
            math.atan2(x, y),
            math.hypot(x, y),
            x**2,
            x**-1,
            x**3,
            2**x,
            abs(x) ** 0.5,
        ),
    )


def dissection(out, a):
    i = ht.global_id()
    x = a[i]
    store(
        out,
        i,
        (
            *math.modf(x),
            *math.frexp(x),
            np.ldexp(x, -3),
            math.isnan(x),
            math.isinf(x),
            math.isfinite(x),
            np.signbit(x),
            np.nextafter(x, a.dtype.type(2)),
        ),
    )


def gammas(out, a):
    i = ht.global_id()
    store(
        out,
        i,
        (
            math.gamma(a[i]),
            math.lgamma(a[i] + 2),
            math.log(a[i], 3),
            math.remainder(a[i], 0.75),
            np.logaddexp(a[i], 1),
        ),
    )


def complex_functions(out, a):
    i = ht.global_id()
    z = a[i]
    store(
        out,
        i,
        (
            cmath.exp(z),
            cmath.log(z),
            cmath.sqrt(z),
            cmath.sin(z),
            cmath.cos(z),
            cmath.tan(z),
            cmath.sinh(z),
            cmath.tanh(z),
            cmath.asin(z),
            cmath.acos(z),
            cmath.atan(z),
            cmath.acosh(z),
            cmath.phase(z),
            cmath.rect(*cmath.polar(z)),
            np.exp(z),
            z**0.3,
            z**z,
        ),
    )


for dtype in FLOATS:
    name = np.dtype(dtype).name
    x = np.concatenate([edges(dtype), values(dtype), values(dtype, low=-1, high=1)])
    for function, ulps in ((exponentials, 4), (angles, 6), (hyperbolics, 17), (dissection, 0)):
        case(len(x), blank(dtype, 10, len(x)), x, ulps=ulps, variant=name)(function)
    x, y = pairs(dtype)
    case(len(x), blank(dtype, 9, len(x)), x, y, ulps=17, variant=name)(of_two)
    case(N, blank(dtype, 5, N), values(dtype, low=0.1, high=20), ulps=17, floor=1, variant=name)(
        gammas
    )
for dtype in COMPLEXES:
    z = values(dtype, low=-2, high=2)
    case(N, blank(dtype, 17, N), z, ulps=32, variant=np.dtype(dtype).name)(complex_functions)


@case(N, blank(float, 5, N), values(np.uint8), values(np.int32), ulps=5)
def integers_give_float64(out, a, b):
    i = ht.global_id()
    store(
        out,
        i,
        (
            math.sqrt(a[i]),
            np.sqrt(a[i]),
            np.sin(b[i]),
            math.exp(i / 10),
            math.pi * math.tau + math.e,
        ),
    )


@case(N, blank(float, 4, N), values(float, (N, 5)), ulps=4)
def functions_of_rows(out, a):
    i = ht.global_id()
    store(out, i, (min(a[i]), max(a[i]), math.fsum(a[i]), math.dist(a[i], a[-i])))
