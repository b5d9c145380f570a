"""Ids, shapes, views, and the patterns of access that the analysis takes checks out of."""

import numpy as np

import hetero as ht
from tests.conformance.harness import N, blank, case, values

IMAGE = values(np.float32, (11, N))
SIGNAL = values(np.float32)


@case((3, 4, 21), blank(np.int64, 3, 4, 21))
def ids_and_sizes(out):
    i, j, k = ht.global_id()
    out[i, j, k] = (
        (i * ht.global_size(1) + ht.global_id(1)) * ht.global_size()[2]
        + ht.global_id(-1)
        + out.size * out.ndim
    )


@case(
    (2, 1, 3, 2, 1, 2, 3, 5),
    blank(np.int32, 2, 1, 3, 2, 1, 2, 3, 5),
    values(np.int32, (2, 1, 3, 2, 1, 2, 3, 5)),
)
def eight_axes(out, a):
    out[ht.global_id()] = a[ht.global_id()] + ht.global_id(2)


@case((), blank(float, 1).reshape(()), np.array(2.5), np.array(3, np.int8))
def no_axes(out, x, k):
    out[()] = x * 2 + x[()] + k


@case(IMAGE.shape, blank(np.float32, *IMAGE.shape), IMAGE)
def clamped_mean(out, image):
    i, j = ht.global_id()
    height, width = image.shape
    total = np.float32(0)
    for di in range(-2, 3):
        for dj in range(-2, 3):
            total += image[min(max(i + di, 0), height - 1), min(max(j + dj, 0), width - 1)]
    out[i, j] = total / 25


@case(IMAGE.shape, blank(np.float32, *IMAGE.shape), IMAGE)
def guarded_stencil(out, u):
    i, j = ht.global_id()
    if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1:
        out[i, j] = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j]


def mirror(k, n):
    return -k if k < 0 else 2 * n - 2 - k if k >= n else k


@case(N, blank(np.float32), SIGNAL, 9)
def mirrored_and_wrapped(out, a, radius):
    i = ht.global_id()
    total = a[(i + 1) % len(a)] + a[i - 1]
    for k in range(-radius, radius + 1):
        total += a[mirror(i + k, len(a))]
    out[i] = total


@case(N, blank(np.float32), SIGNAL, 4)
def skipped_edges(out, a, radius):
    i = ht.global_id()
    out[i] = 0
    for k in range(i - radius, i + radius + 1):
        if k < 0 or k >= a.size:
            continue
        out[i] += a[k]


def strides(out, a):
    i = ht.global_id()
    out[0, 2 * i + 1] = (
        a[2 * i] + a[3 * i + 1] + a[4 * i + 3] + a[5 * i] + a[len(a) - 1 - i] + a[i // 2]
    )
    out[1, 3 * i] = a[-1 - i]
    out[2, N - 1 - i] = a[i]
    if a[i] > 9:
        out[3, 4 * i] = a[2 * i + 1]
        out[4, 5 * i] = a[5 * i + 4]
        out[5, N - 1 - i] = a[N - i]


for dtype in (np.uint8, np.int16, np.float32, np.float64):
    case(N, blank(dtype, 6, 5 * N), values(dtype, 5 * N), variant=np.dtype(dtype).name)(strides)


@case((N, 11), blank(np.float32, N, 11), IMAGE)
def transposed(out, image):
    i, j = ht.global_id()
    out[i, j] = image[j, i] + image.T[i][j]


@case(
    N,
    blank(np.float32),
    blank(np.float32),
    values(np.float32, 256),
    values(np.uint8, high=256),
    np.random.default_rng(0).permutation(N) - N // 2,
)
def gather_and_scatter(looked_up, moved, table, pixels, places):
    i = ht.global_id()
    looked_up[i] = table[pixels[i]]
    moved[places[i]] = table[places[i]] * 2


@case(11, blank(np.float32, 11, 6), IMAGE, -3)
def slices(out, image, step):
    i = ht.global_id()
    row, results = image[i], out[i]
    results[0] = row[2:5][1] + row[-4:][-1] + row[::-1][i]
    results[1] = len(row[i:7]) + len(row[i::step]) + len(row[200:]) + image[:, 3:].shape[1]
    results[2] = image[..., i][2] + image[1:, ::2][i % 10, i]
    results[3] = row[::step][i]
    results[4:][0] = (row if i % 2 else image[:, i])[5]


@case(N, blank(np.float32), SIGNAL[::-1].copy(), SIGNAL, 3)
def swapped_arrays(out, a, b, rounds):
    i = ht.global_id()
    for _ in range(rounds + i % 2):
        a, b = b, a
    out[i] = a[i] - b[i]


@case((7, 19), blank(np.int32, 7, 19), values(np.int32, (7, 13)), values(np.int32, (13, 19)))
def matrix_product(out, a, b):
    i, j = ht.global_id()
    total = 0
    for k in range(a.shape[1]):
        total += a[i, k] * b[k, j]
    out[i, j] = total


@case(
    N,
    blank(np.float32),
    np.cumsum(values(np.uint8, N + 1, high=4)),
    values(np.int32, 300, low=0),
    values(np.float32, 300),
    SIGNAL,
)
def sparse_product(out, starts, columns, entries, x):
    i = ht.global_id()
    total = 0.0
    for k in range(starts[i], starts[i + 1]):
        total += entries[k] * x[columns[k]]
    out[i] = total


@case(N, blank(bool), blank(np.complex64), values(bool), values(np.complex64))
def bools_and_complexes(flags, out, mask, z):
    i = ht.global_id()
    flags[i] = mask[i] ^ (z[i].real > 0)
    if mask[i]:
        out[i] = z[-i]


@case(N, (blank(np.float32), blank(np.int32)), (SIGNAL, values(np.int32)))
def tuples_of_arrays(outs, fields):
    i = ht.global_id()
    for out, field in zip(outs, fields):
        out[i] = field[i] * 2


@case(6 * 11, blank(np.float32, 6 * 11), IMAGE, 6)
def flat_ids(out, image, width):
    i = ht.global_id()
    row, column = divmod(i, width)
    out[row * width + column] = image[row, column]
