"""Stencils, with each way to treat their edges and to give their radius."""

import numpy as np

import hetero as ht
from benchmarks.spellings.jobs import WEIGHTS, Job, flat

OFFSETS = ((-1, 0), (1, 0), (0, -1), (0, 1))


def _neighbours(padded):
    return padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]


def _weighted(a, weights, mode):
    padded = np.pad(a, [(each // 2, each // 2) for each in weights.shape], mode)
    return (np.lib.stride_tricks.sliding_window_view(padded, weights.shape) * weights).sum((2, 3))


def clamp(index, length):
    return min(max(index, 0), length - 1)


periodic = Job("periodic", lambda a: _neighbours(np.pad(a, 1, "wrap")))


@periodic
def by_tests(out, a):
    i, j = ht.global_id()
    h, w = a.shape
    up, down = i - 1 if i > 0 else h - 1, i + 1 if i < h - 1 else 0
    left, right = j - 1 if j > 0 else w - 1, j + 1 if j < w - 1 else 0
    out[i, j] = a[up, j] + a[down, j] + a[i, left] + a[i, right]


@periodic
def tests_of_argument(out, a, n):
    i, j = ht.global_id()
    up, down = n - 1 if i == 0 else i - 1, 0 if i == n - 1 else i + 1
    left, right = n - 1 if j == 0 else j - 1, 0 if j == n - 1 else j + 1
    out[i, j] = a[up, j] + a[down, j] + a[i, left] + a[i, right]


@periodic
def modulo_argument(out, a, n):
    i, j = ht.global_id()
    out[i, j] = a[(i - 1) % n, j] + a[(i + 1) % n, j] + a[i, (j - 1) % n] + a[i, (j + 1) % n]


@periodic
def modulo_int32(out, a, n32):
    (i, j), n = ht.global_id(), n32
    out[i, j] = a[(i - 1) % n, j] + a[(i + 1) % n, j] + a[i, (j - 1) % n] + a[i, (j + 1) % n]


@periodic
def modulo_as_in_c(out, a):
    i, j = ht.global_id()
    h, w = a.shape
    above, left = a[(i + h - 1) % h, j], a[i, (j + w - 1) % w]
    out[i, j] = above + a[(i + 1) % h, j] + left + a[i, (j + 1) % w]


@periodic
def negative_index(out, a):
    i, j = ht.global_id()
    h, w = a.shape
    out[i, j] = a[i - 1, j] + a[i + 1 - h, j] + a[i, j - 1] + a[i, (j + 1) % w]


@periodic
def tuple_of_offsets(out, a, n):
    i, j = ht.global_id()
    total = 0.0
    for di, dj in OFFSETS:
        total += a[(i + di) % n, (j + dj) % n]
    out[i, j] = total


@periodic
def flat_arrays(flat_out, flat_a, n):
    i, j = ht.global_id()
    vertical = flat_a[(i - 1) % n * n + j] + flat_a[(i + 1) % n * n + j]
    flat_out[i * n + j] = vertical + flat_a[i * n + (j - 1) % n] + flat_a[i * n + (j + 1) % n]


@periodic.over(flat)
def flat_id(out, a, n):
    i, j = divmod(ht.global_id(), n)
    out[i, j] = a[(i - 1) % n, j] + a[(i + 1) % n, j] + a[i, (j - 1) % n] + a[i, (j + 1) % n]


@periodic.over(lambda n: (n,))
def loop_over_row(out, a, n):
    i = ht.global_id()
    for j in range(n):
        out[i, j] = a[(i - 1) % n, j] + a[(i + 1) % n, j] + a[i, (j - 1) % n] + a[i, (j + 1) % n]


clamped = Job("clamped", lambda a: _neighbours(np.pad(a, 1, "edge")))


@clamped
def min_and_max(out, a):
    i, j = ht.global_id()
    h, w = a.shape
    vertical = a[max(i - 1, 0), j] + a[min(i + 1, h - 1), j]
    out[i, j] = vertical + a[i, max(j - 1, 0)] + a[i, min(j + 1, w - 1)]


@clamped
def np_clip(out, a, n):
    i, j = ht.global_id()
    total = 0.0
    for di, dj in OFFSETS:
        total += a[np.clip(i + di, 0, n - 1), np.clip(j + dj, 0, n - 1)]
    out[i, j] = total


@clamped
def branches(out, a, n):
    i, j = ht.global_id()
    total = 0.0
    for di, dj in OFFSETS:
        y, x = i + di, j + dj
        if y < 0 or y >= n:
            y = i
        if x < 0:
            x = 0
        elif x >= n:
            x = n - 1
        total += a[y, x]
    out[i, j] = total


@clamped
def loops_over_offsets(out, a):
    i, j = ht.global_id()
    total = 0.0
    for di in range(-1, 2):
        for dj in range(-1, 2):
            if abs(di) + abs(dj) == 1:
                total += a[clamp(i + di, a.shape[0]), clamp(j + dj, a.shape[1])]
    out[i, j] = total


inner = Job("inner points", lambda a: np.pad(_neighbours(a), 1))


@inner.over(lambda n: (n - 2, n - 2))
def smaller_launch(out, a):
    i, j = ht.global_id()
    out[i + 1, j + 1] = a[i, j + 1] + a[i + 2, j + 1] + a[i + 1, j] + a[i + 1, j + 2]


@inner
def chained_test(out, a):
    i, j = ht.global_id()
    if 0 < i < a.shape[0] - 1 and 0 < j < a.shape[1] - 1:
        out[i, j] = a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1]


@inner
def early_return(out, a, n):
    i, j = ht.global_id()
    if i == 0 or j == 0 or i == n - 1 or j == n - 1:
        return
    out[i, j] = a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1]


@inner.over(flat)
def flat_neighbours(flat_out, flat_a, n):
    k = ht.global_id()
    i, j = k // n, k % n
    if 0 < i < n - 1 and 0 < j < n - 1:
        flat_out[k] = flat_a[k - n] + flat_a[k + n] + flat_a[k - 1] + flat_a[k + 1]


blur = Job("blur of rows", lambda a, w: _weighted(a, w[None], "edge"))


@blur
def constant_weights(out, a):
    i, j = ht.global_id()
    total = 0.0
    for k in range(5):
        total += WEIGHTS[k] * a[i, clamp(j + k - 2, a.shape[1])]
    out[i, j] = total


@blur
def constant_radius(out, a, w):
    i, j = ht.global_id()
    total = 0.0
    for k in range(-2, 3):
        total += w[k + 2] * a[i, clamp(j + k, a.shape[1])]
    out[i, j] = total


@blur
def radius_from_len(out, a, w):
    i, j = ht.global_id()
    total, r = 0.0, len(w) // 2
    for k in range(-r, r + 1):
        total += w[k + r] * a[i, clamp(j + k, a.shape[1])]
    out[i, j] = total


@blur
def radius_argument(out, a, w, radius):
    i, j = ht.global_id()
    total = 0.0
    for k in range(2 * radius + 1):
        total += w[k] * a[i, clamp(j + k - radius, a.shape[1])]
    out[i, j] = total


@blur
def enumerated(out, a, w):
    i, j = ht.global_id()
    total = 0.0
    for k, weight in enumerate(w):
        total += weight * a[i, clamp(j + k - len(w) // 2, a.shape[1])]
    out[i, j] = total


@blur
def range_round_id(out, a, w, radius):
    i, j = ht.global_id()
    total = 0.0
    for k in range(j - radius, j + radius + 1):
        total += w[k - j + radius] * a[i, clamp(k, a.shape[1])]
    out[i, j] = total


padded = Job("zero-padded", lambda a, window: _weighted(a, window, "constant"))


@padded
def constant_window(out, a, window):
    i, j = ht.global_id()
    total = 0.0
    for p in range(3):
        for q in range(3):
            if 0 <= i + p - 1 < a.shape[0] and 0 <= j + q - 1 < a.shape[1]:
                total += window[p, q] * a[i + p - 1, j + q - 1]
    out[i, j] = total


@padded
def shape_of_window(out, a, window):
    i, j = ht.global_id()
    total = 0.0
    for p in range(window.shape[0]):
        for q in range(window.shape[1]):
            y, x = i + p - window.shape[0] // 2, j + q - window.shape[1] // 2
            if y < 0 or y >= a.shape[0] or x < 0 or x >= a.shape[1]:
                continue
            total += window[p, q] * a[y, x]
    out[i, j] = total


@padded
def clamped_ranges(out, a, window, n):
    i, j = ht.global_id()
    r = len(window) // 2
    out[i, j] = 0
    for y in range(max(i - r, 0), min(i + r + 1, n)):
        for x in range(max(j - r, 0), min(j + r + 1, n)):
            out[i, j] += window[y - i + r, x - j + r] * a[y, x]
