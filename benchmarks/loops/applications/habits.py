"""Programs with the habits of serial code: a loop over the row, a `break`, a running update."""

import math

import numpy as np

import hetero as ht
from benchmarks.loops.program import Integers, Program, Random, Zeros
from benchmarks.loops.uneven import csr, skewed


def product_by_rows(out, a, b):
    i = ht.global_id()
    for j in range(b.shape[1]):
        total = 0.0
        for p in range(a.shape[1]):
            total += a[i, p] * b[p, j]
        out[i, j] = total


def product_of_scaled_rows(out, a, b):
    i = ht.global_id()
    for p in range(a.shape[1]):
        for j in range(b.shape[1]):
            out[i, j] += a[i, p] * b[p, j]


def transpose_by_rows(out, a):
    i = ht.global_id()
    for j in range(len(a)):
        out[i, j] = 2 * a[j, i]


def transpose_in_place(a):
    i, j = ht.global_id()
    if i < j:
        a[i, j], a[j, i] = a[j, i], a[i, j]


def gathered_product(out, a, chosen, b):
    i, j = ht.global_id()
    total = 0.0
    for p in range(a.shape[1]):
        total += a[chosen[i], p] * b[p, j]
    out[i, j] = total


def quadratic_form(out, x, a):
    i = ht.global_id()
    total = 0.0
    for p in range(a.shape[0]):
        for q in range(a.shape[1]):
            total += x[i, p] * a[p, q] * x[i, q]
    out[i] = total


def nearest_point(out, queries, points):
    i = ht.global_id()
    best, label = math.inf, 0
    for j in range(len(points)):
        distance = 0.0
        for p in range(queries.shape[1]):
            distance += (queries[i, p] - points[j, p]) ** 2
        if distance < best:
            best, label = distance, j
    out[i] = label


def first_above(out, x):
    i = ht.global_id()
    found = -1
    for p in range(x.shape[1]):
        if x[i, p] > 0.9998:
            found = p
            break
    out[i] = found


def all_finite(out, x):
    i = ht.global_id()
    is_finite = True
    for value in x[i]:
        if not math.isfinite(value):
            is_finite = False
            break
    out[i] = is_finite


def row_histograms(counts, x):
    i = ht.global_id()
    for p in range(x.shape[1]):
        counts[i, x[i, p]] += 1


def point_sums(out, points):
    i = ht.global_id()
    totals = ht.private_array(3, np.float32)
    for axis in range(3):
        totals[axis] = 0
    for p in range(points.shape[1]):
        for axis in range(3):
            totals[axis] += points[i, p, axis]
    for axis in range(3):
        out[i, axis] = totals[axis]


def welford_variance(out, x):
    i = ht.global_id()
    mean = squares = 0.0
    for p in range(x.shape[1]):
        change = x[i, p] - mean
        mean += change / (p + 1)
        squares += change * (x[i, p] - mean)
    out[i] = squares / x.shape[1]


def online_softmax(out, x):
    i = ht.global_id()
    top, total = -math.inf, 0.0
    for p in range(x.shape[1]):
        new = max(top, x[i, p])
        total = total * math.exp(top - new) + math.exp(x[i, p] - new)
        top = new
    for p in range(x.shape[1]):
        out[i, p] = math.exp(x[i, p] - top) / total


def sparse_transposed_product(out, starts, columns, values, x):
    i = ht.global_id()
    for p in range(starts[i], starts[i + 1]):
        ht.atomic_add(out, columns[p], values[p] * x[i])


def _first_above(xp, out, x):
    hits = x > 0.9998
    first = (hits.byte() if xp.__name__ == "torch" else hits).argmax(1)
    return xp.where(hits.any(1), first, -1)


def _row_histograms(xp, counts, x):
    first = 256 * (xp.ones_like(x[:, 0]).cumsum(0, dtype=xp.int64) - 1)
    flat = xp.bincount((x + first[:, None]).reshape(-1), minlength=256 * len(x))
    return counts + flat.reshape(-1, 256)


def _softmax(xp, out, x):
    powers = xp.exp(x - xp.amax(x, 1)[:, None])
    return powers / powers.sum(1)[:, None]


def _transposed_product(xp, out, starts, columns, values, x):
    matrix = csr(xp, starts, columns, values, len(x))
    matrix = matrix.t().to_sparse_csr() if xp.__name__ == "torch" else matrix.T
    return lambda: out + matrix @ x


def _transposed_product_in_jax(xp, out, starts, columns, values, x):
    rows = xp.zeros(len(values), "int32").at[starts[1:-1]].add(1).cumsum()
    return out.at[columns].add(values * x[rows])


def _matrix(n):
    starts, count = skewed(n)
    return n, Zeros(n), starts, Integers(count, below=n), Random(count), Random(n)


def _squares(n):
    return n, Zeros(n, n), Random(n, n), Random(n, n)


def _rows(dtype):
    return lambda n, m: (n, Zeros(n, dtype=dtype), Random(n, m))


_WIDE, _TINY = (3000, 20_000), (37, 301)
# fmt: off
PROGRAMS = [
    Program("product by rows", product_by_rows, _squares, (2048,), (37,),
            lambda xp, out, a, b: a @ b),
    Program("product of scaled rows", product_of_scaled_rows, _squares, (2048,), (37,),
            lambda xp, out, a, b: xp.add(out, a @ b, out=out)),
    Program("transpose by rows", transpose_by_rows, lambda n: _squares(n)[:3], (8192,), (37,),
            lambda xp, out, a: xp.multiply(a.T, 2, out=out)),
    Program("transpose in place", transpose_in_place, lambda n: ((n, n), Random(n, n)), (8192,),
            (37,), lambda xp, a: xp.ascontiguousarray(a.T),
            {"PyTorch": lambda xp, a: a.T.contiguous(), "JAX": lambda xp, a: a.T}),
    Program("gathered product", gathered_product,
            lambda n, k: ((n, n), Zeros(n, n), Random(4 * n, k), Integers(n, below=4 * n),
                          Random(k, n)),
            (4096, 512), (37, 9), lambda xp, out, a, chosen, b: a[chosen] @ b),
    Program("quadratic form", quadratic_form,
            lambda n, k: (n, Zeros(n), Random(n, k), Random(k, k)), (2**16, 128), (37, 9),
            lambda xp, out, x, a: ((x @ a) * x).sum(1)),
    Program("nearest of many points", nearest_point,
            lambda n, k, depth: (k, Zeros(k, dtype=np.int64), Random(k, depth), Random(n, depth)),
            (2**17, 512, 64), (301, 7, 5),
            lambda xp, out, x, c: xp.argmin((c * c).sum(1) - 2 * (x @ c.T), 1), misses=1e-2),
    Program("first above a limit", first_above, _rows(np.int64), _WIDE, (37, 3001), _first_above),
    Program("all finite", all_finite, _rows(np.bool), _WIDE, _TINY,
            lambda xp, out, x: xp.isfinite(x).all(1)),
    Program("row histograms", row_histograms,
            lambda n, m: (n, Zeros(n, 256, dtype=np.int32),
                          Integers(n, m, below=256, dtype=np.uint8)),
            (2048, 32_768), _TINY, _row_histograms,
            {"JAX": lambda xp, counts, x: counts.at[xp.arange(len(x))[:, None], x].add(1)}),
    Program("sums in a private array", point_sums,
            lambda n, m: (n, Zeros(n, 3), Random(n, m, 3)), (2000, 10_000), _TINY,
            lambda xp, out, points: points.sum(1)),
    Program("Welford's variance", welford_variance, _rows(np.float32), _WIDE, _TINY,
            lambda xp, out, x: x.var(1), {"PyTorch": lambda xp, out, x: x.var(1, correction=0)},
            tolerance=1e-3),
    Program("online softmax", online_softmax, lambda n, m: (n, Zeros(n, m), Random(n, m)),
            (4096, 8192), _TINY, _softmax, {"PyTorch": lambda xp, out, x: xp.softmax(x, 1)}),
    Program("sparse transposed product", sparse_transposed_product, _matrix, (2**20,), (301,),
            _transposed_product, {"JAX": _transposed_product_in_jax}, tolerance=1e-3),
]
# fmt: on
