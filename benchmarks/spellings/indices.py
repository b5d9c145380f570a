"""Jobs whose time may go into computing and checking indices."""

import numpy as np

import hetero as ht
from benchmarks.spellings.jobs import Job, flat

scaled = Job("scaled columns", lambda a, x: a * x)


@scaled
def two_ids(out, a, x):
    i, j = ht.global_id()
    out[i, j] = a[i, j] * x[j]


@scaled.over(flat)
def divmod_of_id(out, a, x):
    i, j = divmod(ht.global_id(), a.shape[1])
    out[i, j] = a[i, j] * x[j]


@scaled.over(flat)
def division_and_rest(out, a, x, n):
    k = ht.global_id()
    i = k // n
    j = k - i * n
    out[i, j] = a[i, j] * x[j]


@scaled.over(flat)
def only_the_rest(flat_out, flat_a, x):
    k = ht.global_id()
    flat_out[k] = flat_a[k] * x[k % len(x)]


@scaled.over(flat)
def float_division(out, a, x, n):
    k = ht.global_id()
    i, j = int(k / n), k % n
    out[i, j] = a[i, j] * x[j]


@scaled.over(lambda n: (20 * n,))
def grid_stride(flat_out, flat_a, x):
    for k in range(ht.global_id(), len(flat_a), ht.global_size()):
        flat_out[k] = flat_a[k] * x[k % len(x)]


@scaled
def int32_width(flat_out, flat_a, x, n32):
    i, j = ht.global_id()
    flat_out[i * n32 + j] = flat_a[i * n32 + j] * x[j]


@scaled
def guarded(out, a, x, n):
    i, j = ht.global_id()
    if i < n and j < n:
        out[i, j] = a[i, j] * x[j]


@scaled.over(lambda n: (n + 24, n + 24))
def rounded_up(out, a, x, n):
    i, j = ht.global_id()
    if i >= n or j >= n:
        return
    out[i, j] = a[i, j] * x[j]


@scaled
def ids_swapped(out, a, x):
    j, i = ht.global_id()
    out[i, j] = a[i, j] * x[j]


@scaled
def through_rows(out, a, x):
    i, j = ht.global_id()
    out[i][j] = a[i][j] * x[j]


@scaled.over(lambda n: (n,))
def loop_over_row(out, a, x):
    i = ht.global_id()
    for j in range(len(x)):
        out[i, j] = a[i, j] * x[j]


@scaled.over(lambda n: (n,))
def loop_over_column(out, a, x):
    j = ht.global_id()
    for i in range(len(a)):
        out[i, j] = a[i, j] * x[j]


enlarged = Job("enlarged", lambda a, n: a.repeat(3, 0).repeat(3, 1)[:n, :n])


@enlarged
def constant_factor(out, a):
    i, j = ht.global_id()
    out[i, j] = a[i // 3, j // 3]


@enlarged
def factor_argument(out, a, block):
    i, j = ht.global_id()
    out[i, j] = a[i // block, j // block]


@enlarged
def through_floats(out, a, block):
    i, j = ht.global_id()
    out[i, j] = a[int(i / block), int(j / block)]


levels = Job("levels", lambda pixels: pixels // 3 + pixels % 3)


@levels
def constant_divisor(out, pixels):
    i, j = ht.global_id()
    out[i, j] = pixels[i, j] // 3 + pixels[i, j] % 3


@levels
def divisor_argument(out, pixels, block):
    i, j = ht.global_id()
    out[i, j] = pixels[i, j] // block + pixels[i, j] % block


@levels
def python_ints(out, pixels, block):
    i, j = ht.global_id()
    quotient, rest = divmod(int(pixels[i, j]), block)
    out[i, j] = quotient + rest


gathered = Job("gathered columns", lambda a, order64: a[:, order64])


@gathered
def int64_indices(out, a, order64):
    i, j = ht.global_id()
    out[i, j] = a[i, order64[j]]


@gathered
def int32_indices(out, a, order32):
    i, j = ht.global_id()
    out[i, j] = a[i, order32[j]]


@gathered
def uint32_indices(out, a, unsigned_order):
    i, j = ht.global_id()
    out[i, j] = a[i, unsigned_order[j]]


mirrored = Job("mirrored", lambda a: a[:, ::-1])


@mirrored
def from_length(out, a, n):
    i, j = ht.global_id()
    out[i, j] = a[i, n - 1 - j]


@mirrored
def from_the_end(out, a):
    i, j = ht.global_id()
    out[i, j] = a[i, -1 - j]


@mirrored
def reversed_slice(out, a):
    i, j = ht.global_id()
    out[i, j] = a[i, ::-1][j]


rolled = Job("rolled", lambda a, radius: np.roll(a, radius, 1))


@rolled
def negative_source(out, a, radius):
    i, j = ht.global_id()
    out[i, j] = a[i, j - radius]


@rolled
def modulo_source(out, a, radius):
    i, j = ht.global_id()
    out[i, j] = a[i, (j - radius) % a.shape[1]]


@rolled
def modulo_target(out, a, radius, n):
    i, j = ht.global_id()
    out[i, (j + radius) % n] = a[i, j]


@rolled
def constant_shift(out, a):
    i, j = ht.global_id()
    out[i, j] = a[i, j - 2] if j >= 2 else a[i, a.shape[1] - 2 + j]
