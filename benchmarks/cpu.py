"""The CPU against numba's `prange` and NumPy."""

import math
from collections.abc import Iterator
from functools import partial

import numba
import numpy as np
from scipy import ndimage

import hetero as ht
from benchmarks import kernels
from benchmarks.timing import Contender, Row, race, uniform


@numba.njit(parallel=True)
def numba_triad(a, b, c, scalar):
    for i in numba.prange(len(a)):
        a[i] = b[i] + scalar * c[i]


@numba.njit(parallel=True)
def numba_mean(out, image):
    height, width = image.shape
    for i in numba.prange(height):
        for j in range(width):
            total = np.float32(0)
            for di in range(-2, 3):
                for dj in range(-2, 3):
                    total += image[min(max(i + di, 0), height - 1), min(max(j + dj, 0), width - 1)]
            out[i, j] = total / np.float32(25)


def numba_apply(function):
    inner = numba.njit(inline="always")(function)

    @numba.njit(parallel=True)
    def loop(out, x):
        for i in numba.prange(len(x)):
            out[i] = inner(x[i])

    return loop


def numpy_bell(x, out):
    np.exp(np.negative(np.multiply(x, x, out), out), out)


# For a kernel, and for NumPy. Numba inlines only Python functions.
# ruff: noqa: PLW0108
FUNCTIONS = {
    "log": (lambda x: math.log(x), np.log),
    "sin": (lambda x: math.sin(x), np.sin),
    "cos": (lambda x: math.cos(x), np.cos),
    "tanh": (lambda x: math.tanh(x), np.tanh),
    "pow": (lambda x: x**x, lambda x, out: np.power(x, x, out)),
}


def triad(work: str, count: int, target: float) -> Iterator[Row]:
    b, c = uniform(count), uniform(count, seed=1)
    ours, theirs = np.zeros_like(b), np.zeros_like(b)
    scalar = np.float32(0.4)  # numba would compute in float64 with a Python float
    return race(
        work,
        b + 0.4 * c,
        Contender("hetero", lambda: kernels.triad[count](ours, b, c, 0.4), lambda: ours),
        Contender(
            "numba prange", lambda: numba_triad(theirs, b, c, scalar), lambda: theirs, target
        ),
    )


def elementwise(name, function, ufunc, dtype, count, targets=(None, None)) -> Iterator[Row]:
    x = uniform(count, dtype) * 3 + 0.01
    ours, by_numba, by_numpy, expected = (np.zeros_like(x) for _ in range(4))
    ufunc(x, expected)
    return race(
        f"CPU {name}, 2^{count.bit_length() - 1} {x.dtype}",
        expected,
        Contender("hetero", lambda: kernels.apply[count](ours, x, function), lambda: ours),
        Contender(
            "numba prange",
            partial(numba_apply(function), by_numba, x),
            lambda: by_numba,
            targets[0],
        ),
        Contender("NumPy", partial(ufunc, x, by_numpy), lambda: by_numpy, targets[1]),
    )


def mean() -> Iterator[Row]:
    image = uniform((4096, 4096))
    ours, theirs = np.zeros_like(image), np.zeros_like(image)
    return race(
        "CPU 5x5 mean, clamped edges, 4096^2",
        ndimage.uniform_filter(image, 5, mode="nearest"),
        Contender("hetero", lambda: kernels.mean_5x5[image.shape](ours, image), lambda: ours),
        Contender("numba prange", lambda: numba_mean(theirs, image), lambda: theirs, 5),
    )


def run() -> Iterator[Row]:
    with ht.device("cpu"):
        yield from triad("CPU triad, 2^25 float32", 2**25, 0.95)
        yield from triad("CPU triad, 2^17 float32", 2**17, 0.8)
        yield from triad("CPU launch on 64 elements", 64, 1 / 3)
        yield from mean()
        yield from elementwise("exp(-x*x)", kernels.bell, numpy_bell, np.float32, 2**25, (5, 2))
        yield from elementwise("exp(-x*x)", kernels.bell, numpy_bell, np.float64, 2**22)
        for name, pair in FUNCTIONS.items():
            for dtype in (np.float32, np.float64):
                yield from elementwise(name, *pair, dtype, 2**22)
