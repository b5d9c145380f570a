"""Rows as vectors. The oracle's rows are NumPy's own arrays."""

import numpy as np

import hetero as ht
from tests.conformance.harness import N, blank, case, values


def arithmetic_on_rows(out, a, b):
    i = ht.global_id()
    out[i] = 2 * a[i] + b[i] * a[i, 1] - abs(-b[i][::-1])


for dtype, width in [("f4", 4), ("f8", 2), ("i4", 4), ("u1", 3), ("i2", 8), ("f4", 16), ("f8", 5)]:
    a, b = (values(dtype, (N, width), seed=seed) for seed in (0, 1))
    case(N, blank(dtype, N, width), a, b, variant=f"{dtype}x{width}")(arithmetic_on_rows)


@case(N, blank(np.float32, N, 4), values(np.int16, (N, 4)))
def unpacked_and_packed(out, a):
    i = ht.global_id()
    x, y, z, w = a[i]
    first, *_, last = a[i - 1]
    out[i] = w, z + first, 0.5, x * y - last


def sums_and_extremes(out, a):
    i = ht.global_id()
    row = a[i]
    out[i] = row.sum(), row.min(), np.max(row), (row > 0).sum(), max(row * 2), (row < 40).all()


for dtype, width in [("f4", 3), ("f4", 11), ("f8", 16), ("i1", 7)]:
    a = values(dtype, (N, width))
    case(N, blank(np.float64, N, 6), a, variant=f"{dtype}x{width}")(sums_and_extremes)


@case(N, blank(np.int64, N, 3), values(np.int32, (N, 3)), np.int32([2, -1, 3]))
def products_and_whole_small_arrays(out, a, axis):
    i = ht.global_id()
    along = a[i] @ axis
    quotient, rest = divmod(a[i], axis)
    out[i] = np.maximum(a[i] - along * axis, (0, -5, 5)) + quotient * rest + len(rest)


@case(N, blank(np.float32, N, 3), values(np.float32, (N, 3), 0, 9), ulps=4, floor=1)
def ufuncs_on_rows(out, a):
    i = ht.global_id()
    out[i] = np.clip(np.sqrt(a[i]), 1, 2.5) * np.cos(a[i]) + np.isnan(a[i]).any()


@case(N, values(np.float32, (N, 4)), values(np.float32, (N, 4), seed=1))
def rows_are_views_and_copies_are_values(a, b):
    i = ht.global_id()
    row, kept = a[i], a[i].copy()
    row[0] = 7
    row += b[i]
    b[i] = kept - row
    a[i] = a[i][::-1]
    a[i, 1:3] *= 2
    b[i, 2:] = 0


@case(N, blank(np.float32, N, 2), values(np.float32, (N, 2)))
def vectors_round_loops_and_through_helpers(out, a):
    i = ht.global_id()
    total = ht.vector(0, 0, dtype=np.float32)
    for k in range(i % 5):
        total += turned(a[k]) if k % 2 else a[i].copy()
        total[k % 2] -= 1
    for x in total:
        out[i, 0] = x
    out[i, 1] = total[i % 2]


@case(N, blank(np.float32, N, 3), values(np.float32, (N, 40)), values(np.int32, N, 0, 30))
def slices_of_every_kind(out, a, starts):
    i = ht.global_id()
    k, v = starts[i], a[i, 36:].copy()
    v[:3] *= v[3]
    v[::3] = a[i, 3::-1].sum(), a[i, ::10].max()
    near = a[i, :3] if i % 2 else a[i, 4:8][1:]
    out[i] = a[i, k : k + 3] + a[0, 3 * (i // 9) : 3 * (i // 9) + 3] + near.sum() + v[1:]


def turned(v):
    return ht.vector(-v[1], v[0])


@case(N, blank(np.int32, 4 * N), values(np.int32, 4 * N + 3))
def slices_of_a_flat_array(out, a):
    i = ht.global_id()
    out[4 * i : 4 * i + 4] = a[4 * i : 4 * (i + 1)] + a[i + 1 : i + 5] * a[-3:].sum()


@case((5, 21), blank(np.uint8, 5, 21, 4), values(np.uint8, (5, 21, 3), high=256))
def pixels(out, image):
    place = ht.global_id()
    out[place] = *(255 - image[place]), image[place].max()


@case(N, blank(np.complex64, N, 2), values(np.complex64, (N, 2)), values(np.float32, (2, N)))
def complex_rows_and_columns(out, a, b):
    i = ht.global_id()
    out[i] = np.conjugate(a[i]) + (a[i].imag if i % 3 else b[:, i] * 2)


@case(N, blank(np.int32, N, 4), values(np.int32, (N, 4)), values(np.int32, (N, 4), seed=1))
def stores_that_must_keep_their_order(out, a, b):
    i = ht.global_id()
    out[i, 0], out[i, 1] = a[i, 0], a[i, 1]
    out[i, 2] = out[i, i % 2]
    out[i, 3], out[i, 0] = 1, out[i, 2] + 1
    row = a[i] if i % 2 else b[i]
    out[i] += row
