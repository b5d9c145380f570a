"""Loads and stores that run along different axes, as in a transpose."""

import numpy as np

import hetero as ht
from benchmarks.loops.program import Integers, Program, Random, Zeros, assign


def transpose(out, a):
    i, j = ht.global_id()
    out[i, j] = a[j, i]


def scattered_transpose(out, a):
    i, j = ht.global_id()
    out[j, i] = a[i, j]


def reverse_axes(out, a):
    i, j, k = ht.global_id()
    out[i, j, k] = a[k, j, i]


def rotate_axes(out, a):
    i, j, k = ht.global_id()
    out[k, i, j] = a[i, j, k]


def channels_last(out, a):
    n, y, x, c = ht.global_id()
    out[n, y, x, c] = a[n, c, y, x]


def channels_first(out, a):
    n, c, y, x = ht.global_id()
    out[n, c, y, x] = a[n, y, x, c]


def add_transposed(out, a, b):
    i, j = ht.global_id()
    out[i, j] = a[i, j] + b[j, i]


def _permute(*axes):
    def formula(xp, out, a):
        return assign(xp, out, a.permute(axes) if xp.__name__ == "torch" else a.transpose(axes))

    return formula


def _square(n, dtype=np.float32):
    return (n, n), Zeros(n, n, dtype=dtype), Random(n, n, dtype=dtype)


# fmt: off
PROGRAMS = [
    Program("transpose", transpose, _square, (16384,), (67,), _permute(1, 0),
            targets={"cuda": (0.95, 0.95)}),
    Program("awkward transpose", scattered_transpose,
            lambda n, m: ((n, m), Zeros(m, n), Random(n, m)), (10001, 7003), (67, 35),
            _permute(1, 0)),
    Program("float64 transpose", transpose, lambda n: _square(n, np.float64), (6000,), (67,),
            _permute(1, 0)),
    Program("uint8 transpose", transpose,
            lambda n: ((n, n), Zeros(n, n, dtype=np.uint8),
                       Integers(n, n, below=256, dtype=np.uint8)),
            (16384,), (67,), _permute(1, 0)),
    Program("a + b.T", add_transposed, lambda n: (*_square(n), Random(n, n)), (8192,), (67,),
            lambda xp, out, a, b: xp.add(a, b.T, out=out)),
    Program("three axes reversed", reverse_axes,
            lambda n, m, k: ((n, m, k), Zeros(n, m, k), Random(k, m, n)), (512, 256, 512),
            (35, 3, 37), _permute(2, 1, 0)),
    Program("three axes rotated", rotate_axes,
            lambda n, m, k: ((n, m, k), Zeros(k, n, m), Random(n, m, k)), (400, 400, 400),
            (3, 35, 37), _permute(2, 0, 1)),
    Program("NCHW to NHWC", channels_last,
            lambda n, c, m: ((n, m, m, c), Zeros(n, m, m, c), Random(n, c, m, m)), (64, 64, 112),
            (2, 5, 9), _permute(0, 2, 3, 1)),
    Program("NHWC to NCHW, RGB", channels_first,
            lambda n, c, m: ((n, c, m, m), Zeros(n, c, m, m), Random(n, m, m, c)), (256, 3, 224),
            (2, 3, 9), _permute(0, 3, 1, 2)),
]
# fmt: on
