"""The kernels that are measured: plain ones, with all checks on."""

import math

import hetero as ht


@ht.kernel
def triad(a, b, c, scalar):
    i = ht.global_id()
    a[i] = b[i] + scalar * c[i]


@ht.kernel
def apply(out, x, function):
    i = ht.global_id()
    out[i] = function(x[i])


def bell(x):
    return math.exp(-x * x)


@ht.kernel
def mean_5x5(out, image):
    i, j = ht.global_id()
    height, width = image.shape
    total = 0.0
    for di in range(-2, 3):
        for dj in range(-2, 3):
            total += image[min(max(i + di, 0), height - 1), min(max(j + dj, 0), width - 1)]
    out[i, j] = total / 25


@ht.kernel
def mandelbrot(out, limit):
    i, j = ht.global_id()
    c = complex(3 * j / out.shape[1] - 2, 3 * i / out.shape[0] - 1.5)
    z, count = 0j, 0
    while count < limit and z.real * z.real + z.imag * z.imag <= 4:
        z = z * z + c
        count += 1
    out[i, j] = count
