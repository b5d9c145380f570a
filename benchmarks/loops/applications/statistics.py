"""Programs that sum up long rows, columns and segments."""

import math

import numpy as np

import hetero as ht
from benchmarks.loops.program import Integers, Program, Random, Zeros
from benchmarks.loops.uneven import csr, skewed


def cross_entropy(losses, logits, labels):
    i = ht.global_id()
    row = logits[i]
    largest = row[0]
    for value in row:
        largest = value if value > largest else largest
    total = 0.0
    for value in row:
        total += np.exp(value - largest)
    losses[i] = largest + np.log(total) - row[labels[i]]


def extremes(lows, highs, x):
    j = ht.global_id()
    low = high = x[0, j]
    for i in range(1, len(x)):
        low, high = min(low, x[i, j]), max(high, x[i, j])
    lows[j], highs[j] = low, high


def standardise(out, x):
    j = ht.global_id()
    column, n = x[:, j], len(x)
    total = squares = 0.0
    for value in column:
        total += value
        squares += value * value
    mean = total / n
    deviation = math.sqrt(squares / n - mean * mean)
    for i, value in enumerate(column):
        out[i, j] = (value - mean) / deviation


def mean_of_valid(out, x):
    i = ht.global_id()
    total, count = 0.0, 0
    for k in range(x.shape[1]):
        if x[i, k] < -0.5:
            continue
        total += x[i, k]
        count += 1
    out[i] = total / count if count else 0.0


def norms(out, x):
    i = ht.global_id()
    out[i] = 0
    for k in range(x.shape[1]):
        out[i] += x[i, k] ** 2
    out[i] = math.sqrt(out[i])


def residual(out, a, x, b, n):
    i = ht.global_id()
    r = b[i]
    for j in range(n):
        r -= a[i * n + j] * x[j]
    out[i] = r


def trapezoids(out, y):
    i = ht.global_id()
    area = 0.0
    for k in range(1, y.shape[1]):
        area += 0.5 * (y[i, k - 1] + y[i, k])
    out[i] = area


def channel_means(out, images):
    c = ht.global_id()
    count, _, height, width = images.shape
    total = 0.0
    for n in range(count):
        for y in range(height):
            for x in range(width):
                total += images[n, c, y, x]
    out[c] = total / (count * height * width)


def brightness(out, image):
    y = ht.global_id()
    total = 0
    for x in range(image.shape[1]):
        total += int(image[y, x])
    out[y] = total


def has_outlier(out, x):
    i = ht.global_id()
    found = False
    for value in x[i]:
        found = found or abs(value) > 0.9999
    out[i] = found


def column_argmin(out, x):
    j = ht.global_id()
    best = 0
    for i in range(len(x)):
        if x[i, j] < x[best, j]:
            best = i
    out[j] = best


def remaining_sums(out, x):
    i = ht.global_id()
    total = 0.0
    for k in reversed(range(x.shape[1])):
        total += x[i, k]
        out[i, k] = total


def offsets(out, counts):
    i = ht.global_id()
    position = 0
    for k in range(counts.shape[1]):
        out[i, k] = position
        position += counts[i, k]


def neighbour_sums(out, starts, neighbours, features):
    node, f = ht.global_id()
    total = 0.0
    for edge in range(starts[node], starts[node + 1]):
        total += features[neighbours[edge], f]
    out[node, f] = total


def sparse_residual(out, starts, columns, values, x):
    row = ht.global_id()
    k, end = starts[row], starts[row + 1]
    total = x[row]
    while k < end:
        total -= values[k] * x[columns[k]]
        k += 1
    out[row] = total


def _cross_entropy(xp, out, logits, labels):
    top = logits.max(1)
    chosen = logits[xp.arange(len(labels)), labels]
    return top + xp.log(xp.exp(logits - top[:, None]).sum(1)) - chosen


def _standardise(xp, out, x):
    centred = x - x.mean(0)
    return xp.divide(centred, xp.sqrt((centred * centred).mean(0)), out=out)


def _neighbour_sums(xp, out, starts, neighbours, features):
    ones = xp.ones_like(neighbours, dtype=features.dtype)
    matrix = csr(xp, starts, neighbours, ones, len(features))
    return lambda: matrix @ features


def _sparse_residual(xp, out, starts, columns, values, x):
    matrix = csr(xp, starts, columns, values, len(x))
    return lambda: x - matrix @ x


def _graph(n, width):
    starts, count = skewed(n)
    return (n, width), Zeros(n, width), starts, Integers(count, below=n), Random(n, width)


def _doubles(n):
    starts, count = skewed(n)
    values, x = Random(count, dtype=np.float64), Random(n, dtype=np.float64)
    return n, Zeros(n, dtype=np.float64), starts, Integers(count, below=n), values, x


def _rows(n, m, dtype=np.float32):
    return n, Zeros(n, dtype=dtype), Random(n, m)


_WIDE, _TALL, _TINY = (3000, 20_000), (100_000, 600), (37, 301)
# fmt: off
PROGRAMS = [
    Program("cross entropy", cross_entropy,
            lambda n, m: (*_rows(n, m), Integers(n, below=m, dtype=np.int64)), (2048, 32_000),
            _TINY, _cross_entropy,
            {"PyTorch": lambda xp, out, x, labels:
                xp.nn.functional.cross_entropy(x, labels, reduction="none")}),
    Program("column extremes", extremes, lambda n, m: (m, Zeros(m), Zeros(m), Random(n, m)), _TALL,
            (301, 37), lambda xp, lows, highs, x: (x.min(0), x.max(0)),
            {"PyTorch": lambda xp, lows, highs, x: tuple(xp.aminmax(x, dim=0))}, results=2),
    Program("standardised columns", standardise, lambda n, m: (m, Zeros(n, m), Random(n, m)), _TALL,
            (301, 37), _standardise, tolerance=1e-3),
    Program("mean of valid values", mean_of_valid, _rows, _WIDE, _TINY,
            lambda xp, out, x: (x * (x >= -0.5)).sum(1) / (x >= -0.5).sum(1)),
    Program("norms in place", norms, _rows, _WIDE, _TINY,
            lambda xp, out, x: xp.linalg.norm(x, axis=1),
            {"JAX": lambda xp, out, x: xp.sqrt((x * x).sum(1))}),
    Program("float64 residual, flat", residual,
            lambda n: (n, Zeros(n, dtype=np.float64), Random(n * n, dtype=np.float64),
                       *[Random(n, dtype=np.float64)] * 2, n),
            (6000,), (67,), lambda xp, out, a, x, b, n: b - a.reshape(len(b), -1) @ x,
            tolerance=1e-12),
    Program("trapezoids", trapezoids, _rows, _WIDE, _TINY,
            lambda xp, out, y: y.sum(1) - 0.5 * (y[:, 0] + y[:, -1])),
    Program("channel means", channel_means, lambda n, c, m: (c, Zeros(c), Random(n, c, m, m)),
            (64, 256, 56), (3, 5, 9), lambda xp, out, x: xp.mean(x, axis=(0, 2, 3), out=out),
            tolerance=1e-3),
    Program("uint8 row sums", brightness,
            lambda n, m: (n, Zeros(n, dtype=np.int64), Integers(n, m, below=256, dtype=np.uint8)),
            (8000, 20_000), _TINY, lambda xp, out, x: x.sum(1),
            {"CuPy": lambda xp, out, x: x.sum(1, dtype=xp.int64)}),
    Program("any outlier", has_outlier, lambda n, m: _rows(n, m, np.bool), _WIDE, (37, 3001),
            lambda xp, out, x: (abs(x) > 0.9999).any(1)),
    Program("column argmin", column_argmin,
            lambda n, m: (m, Zeros(m, dtype=np.int64), Random(n, m)), _TALL, (301, 37),
            lambda xp, out, x: xp.argmin(x, axis=0, out=out)),
    Program("reversed cumsum", remaining_sums, lambda n, m: (n, Zeros(n, m), Random(n, m)), _WIDE,
            _TINY, lambda xp, out, x: xp.flip(xp.flip(x, (1,)).cumsum(1), (1,))),
    Program("integer offsets", offsets,
            lambda n, m: (n, Zeros(n, m, dtype=np.int32), Integers(n, m, below=9)), (256, 200_000),
            _TINY, lambda xp, out, x: x.cumsum(1, dtype=x.dtype) - x),
    Program("neighbours' features", neighbour_sums, _graph, (2**17, 16), (301, 5), _neighbour_sums,
            {"JAX": lambda *arguments: _neighbour_sums(*arguments)()}),
    Program("float64 sparse residual", sparse_residual, _doubles, (2**19,), (301,),
            _sparse_residual, {"JAX": lambda *arguments: _sparse_residual(*arguments)()},
            tolerance=1e-12),
]
# fmt: on
