"""Programs that combine every row of one array with every row or column of another."""

import math

import numpy as np

import hetero as ht
from benchmarks.loops.program import Integers, Program, Random, Zeros


def dot(u, v):
    total = 0
    for k in range(len(u)):
        total += u[k] * v[k]
    return total


def gemm(c, a, b, alpha, beta):
    i, j = ht.global_id(0), ht.global_id(1)
    c[i, j] = alpha * dot(a[i], b[:, j]) + beta * c[i, j]


def flat_product(c, a, b, n):
    row, column = divmod(ht.global_id(), n)
    total = 0.0
    for k in range(n):
        total += a[row * n + k] * b[k * n + column]
    c[row * n + column] = total


def swapped_product(c, a, b):
    x, y = ht.global_id()
    c[y, x] = 0
    k = 0
    while k < b.shape[0]:
        c[y, x] += a[y, k] * b[k, x]
        k += 1


def guarded_product(c, a, b):
    i, j = ht.global_id()
    if i >= c.shape[0] or j >= c.shape[1]:
        return
    total = 0.0
    for k in range(a.shape[1]):
        total += a[i][k] * b[k][j]
    c[i, j] = total


def attention_scores(scores, queries, keys):
    b, h, i, j = ht.global_id()
    width = queries.shape[-1]
    scores[b, h, i, j] = dot(queries[b, i, h], keys[b, j, h]) / math.sqrt(width)


def cosines(out, x, y):
    i, j = ht.global_id()
    xy, xx, yy = 0.0, 0.0, 0.0
    for k in range(x.shape[1]):
        u, v = x[i, k], y[j, k]
        xy += u * v
        xx += u * u
        yy += v * v
    out[i, j] = xy / math.sqrt(xx * yy)


def covariance(out, samples, means):
    i, j = ht.global_id()
    total = 0.0
    for sample in samples:
        total += (sample[i] - means[i]) * (sample[j] - means[j])
    out[i, j] = total / (len(samples) - 1)


def gaussian_kernel(out, x, y, gamma):
    i, j = ht.global_id()
    distance = 0.0
    for k in range(x.shape[1]):
        distance += (x[i, k] - y[j, k]) * (x[i, k] - y[j, k])
    out[i, j] = math.exp(-gamma * distance)


def mismatches(out, reads, references):
    i, j = ht.global_id()
    count = 0
    for k in range(reads.shape[1]):
        count += reads[i, k] != references[j, k]
    out[i, j] = count


def triangular_product(out, lower, b):
    i, j = ht.global_id()
    total = 0.0
    for k in range(i + 1):
        total += lower[i, k] * b[k, j]
    out[i, j] = total


def contraction(out, a, b):
    i, j = ht.global_id()
    total = 0.0
    for p in range(a.shape[1]):
        for q in range(a.shape[2]):
            total += a[i, p, q] * b[p, q, j]
    out[i, j] = total


def complex_product(out, a, b):
    i, j = ht.global_id()
    total = 0j
    for k in range(a.shape[1]):
        total += a[i, k] * b[k, j]
    out[i, j] = total


def density(out, points, samples):
    i = ht.global_id()
    total = 0.0
    for sample in samples:
        total += math.exp(-50 * (points[i] - sample) ** 2)
    out[i] = total / len(samples)


def _matmul(xp, out, a, b):
    return xp.matmul(a, b, out=out)


def _cosines(xp, out, x, y):
    x, y = (each / xp.sqrt((each * each).sum(1))[:, None] for each in (x, y))
    return xp.matmul(x, y.T, out=out)


def _covariance(xp, out, samples, means):
    centred = samples - means
    return centred.T @ centred / (len(samples) - 1)


def _gaussian_kernel(xp, out, x, y, gamma):
    return xp.exp(-gamma * ((x * x).sum(1)[:, None] + (y * y).sum(1) - 2 * (x @ y.T)), out=out)


def _mismatches(xp, out, reads, references):
    out[...] = 0
    for column, other in zip(reads.T, references.T, strict=True):
        out += column[:, None] != other
    return out


def _squares(n, dtype=np.float32):
    return (n, n), Zeros(n, n, dtype=dtype), Random(n, n, dtype=dtype), Random(n, n, dtype=dtype)


def _pairs(n, depth):
    return (n, n), Zeros(n, n), Random(n, depth), Random(n, depth)


# fmt: off
PROGRAMS = [
    Program("GEMM with a helper", gemm, lambda n: ((n, n), *[Random(n, n)] * 3, 1.5, 0.5), (2048,),
            (37,), lambda xp, c, a, b, alpha, beta: alpha * (a @ b) + beta * c,
            {"PyTorch": lambda xp, c, a, b, alpha, beta: c.addmm_(a, b, alpha=alpha, beta=beta)}),
    Program("product of flat arrays", flat_product,
            lambda n: (n * n, Zeros(n * n), Random(n * n), Random(n * n), n), (2048,), (37,),
            lambda xp, c, a, b, n: (a.reshape(n, n) @ b.reshape(n, n)).reshape(-1)),
    Program("product with while", swapped_product, _squares, (2048,), (37,), _matmul),
    Program("guarded product", guarded_product,
            lambda n: (ht.round_up((n, n), (16, 16)), *_squares(n)[1:]), (3000,), (37,), _matmul),
    Program("attention scores", attention_scores,
            lambda b, h, n, d: ((b, h, n, n), Zeros(b, h, n, n), *[Random(b, n, h, d)] * 2),
            (16, 12, 512, 64), (2, 3, 19, 9),
            lambda xp, out, q, k: xp.einsum("bihd,bjhd->bhij", q / math.sqrt(q.shape[-1]), k),
            {"NumPy": lambda xp, out, q, k: xp.matmul(
                q.transpose(0, 2, 1, 3) / math.sqrt(q.shape[-1]), k.transpose(0, 2, 3, 1), out)}),
    Program("cosine similarity", cosines, _pairs, (4096, 256), (37, 9), _cosines),
    Program("covariance", covariance, lambda n, k: ((k, k), Zeros(k, k), Random(n, k), Random(k)),
            (20_000, 500), (301, 7), _covariance, tolerance=1e-3),
    Program("Gaussian kernel", gaussian_kernel, lambda n, k: (*_pairs(n, k), 0.1), (8192, 20),
            (37, 9), _gaussian_kernel),
    Program("Hamming distances", mismatches,
            lambda n, k: ((n, n), Zeros(n, n, dtype=np.int32),
                          *[Integers(n, k, below=4, dtype=np.uint8)] * 2),
            (4096, 150), (37, 9), _mismatches,
            {"JAX": lambda xp, out, x, y: (x[:, None] != y).sum(2, dtype="int32")}),
    Program("triangular product", triangular_product, _squares, (3072,), (37,),
            lambda xp, out, lower, b: xp.matmul(xp.tril(lower), b, out=out)),
    Program("contraction of two axes", contraction,
            lambda n, k: ((n, n), Zeros(n, n), Random(n, k, k), Random(k, k, n)), (2048, 48),
            (37, 5), lambda xp, out, a, b: xp.tensordot(a, b, 2)),
    Program("complex product", complex_product, lambda n: _squares(n, np.complex64), (2048,), (37,),
            _matmul),
    Program("density estimate", density, lambda n, m: (n, Zeros(n), Random(n), Random(m)),
            (2048, 100_000), (37, 301),
            lambda xp, out, x, samples: xp.exp(-50 * (x[:, None] - samples) ** 2).mean(1),
            tolerance=1e-3),
]
# fmt: on
