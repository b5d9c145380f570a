"""Few work-items, each with a long loop along a row or down a column."""

import math

import numpy as np

import hetero as ht
from benchmarks.loops.program import Integers, Program, Random, Zeros
from benchmarks.timing import peer_module


def matrix_vector(out, a, x):
    i = ht.global_id()
    t = 0.0
    for p in range(a.shape[1]):
        t += a[i, p] * x[p]
    out[i] = t


def vector_matrix(out, a, x):
    j = ht.global_id()
    t = 0.0
    for p in range(len(x)):
        t += x[p] * a[p, j]
    out[j] = t


def batched_matrix_vector(out, a, x):
    n, i = ht.global_id()
    t = 0.0
    for p in range(x.shape[1]):
        t += a[n, i, p] * x[n, p]
    out[n, i] = t


def layer_norm(out, x):
    i = ht.global_id()
    n = x.shape[1]
    mean = 0.0
    for p in range(n):
        mean += x[i, p]
    mean /= n
    variance = 0.0
    for p in range(n):
        variance += (x[i, p] - mean) ** 2
    scale = 1 / math.sqrt(variance / n + 1e-5)
    for p in range(n):
        out[i, p] = (x[i, p] - mean) * scale


def rms_norm(out, x, gain):
    i = ht.global_id()
    squares = 0.0
    for value in x[i]:
        squares += value * value
    rms = math.sqrt(squares / len(gain) + 1e-5)
    for p in range(len(gain)):
        out[i, p] = x[i, p] / rms * gain[p]


def softmax(out, x):
    i = ht.global_id()
    top = -math.inf
    for p in range(x.shape[1]):
        top = max(top, x[i, p])
    total = 0.0
    for p in range(x.shape[1]):
        out[i, p] = math.exp(x[i, p] - top)
        total += out[i, p]
    for p in range(x.shape[1]):
        out[i, p] /= total


def row_sums(out, x):
    i = ht.global_id()
    total = 0.0
    for value in x[i]:
        total += value
    out[i] = total


def row_maxima(out, x):
    i = ht.global_id()
    top = x[i, 0]
    for p in range(1, x.shape[1]):
        top = max(top, x[i, p])
    out[i] = top


def row_argmax(out, x):
    i = ht.global_id()
    best, where = -math.inf, 0
    for p, value in enumerate(x[i]):
        if value > best:
            best, where = value, p
    out[i] = where


def row_moments(means, variances, x):
    i = ht.global_id()
    n = x.shape[1]
    total = squares = 0.0
    for p in range(n):
        total += x[i, p]
        squares += x[i, p] ** 2
    means[i] = total / n
    variances[i] = squares / n - (total / n) ** 2


def row_counts(out, x, limit):
    i = ht.global_id()
    count = 0
    for p in range(x.shape[1]):
        if x[i, p] > limit:
            count += 1
    out[i] = count


def masked_sums(out, x, mask):
    i = ht.global_id()
    total = 0.0
    for p in range(x.shape[1]):
        if mask[i, p]:
            total += x[i, p]
    out[i] = total


def column_sums(out, x):
    j = ht.global_id()
    t = 0.0
    for p in range(x.shape[0]):
        t += x[p, j]
    out[j] = t


def column_maxima(out, x):
    j = ht.global_id()
    top = -math.inf
    for p in range(len(x)):
        if x[p, j] > top:
            top = x[p, j]
    out[j] = top


def column_variances(out, x):
    j = ht.global_id()
    mean = variance = 0.0
    for p in range(len(x)):
        mean += x[p, j]
    mean /= len(x)
    for p in range(len(x)):
        variance += (x[p, j] - mean) ** 2
    out[j] = variance / len(x)


def middle_sums(out, x):
    i, k = ht.global_id()
    t = 0.0
    for j in range(x.shape[1]):
        t += x[i, j, k]
    out[i, k] = t


def image_means(out, images):
    n = ht.global_id()
    _, height, width = images.shape
    t = 0.0
    for y in range(height):
        for x in range(width):
            t += images[n, y, x]
    out[n] = t / (height * width)


def dot(out, x, y):
    t = 0.0
    for p in range(len(x)):
        t += x[p] * y[p]
    out[ht.global_id()] = t


def row_cumsum(out, x):
    i = ht.global_id()
    t = 0.0
    for p in range(x.shape[1]):
        t += x[i, p]
        out[i, p] = t


def column_cumsum(out, x):
    j = ht.global_id()
    t = 0.0
    for p in range(x.shape[0]):
        t += x[p, j]
        out[p, j] = t


def moving_average(out, x):
    i = ht.global_id()
    level = 0.0
    for p in range(x.shape[1]):
        level = 0.9 * level + 0.1 * x[i, p]
        out[i, p] = level


def _layer_norm(xp, out, x):
    scale = 1 / xp.sqrt(x.var(1, keepdims=True) + 1e-5)
    return xp.multiply(x - x.mean(1, keepdims=True), scale, out=out)


def _rms_norm(xp, out, x, gain):
    return xp.multiply(x / xp.sqrt((x * x).mean(1, keepdims=True) + 1e-5), gain, out=out)


def _softmax(xp, out, x):
    powers = xp.exp(x - x.max(1, keepdims=True), out=out)
    return xp.divide(powers, powers.sum(1, keepdims=True), out=out)


def _filter(package):
    def formula(xp, out, x):
        forward, back = (xp.asarray(each, x.dtype) for each in ([0.1], [1, -0.9]))
        return peer_module(package).lfilter(forward, back, x)

    return formula


def _average_by_doubling(xp, out, x):
    """PyTorch has no recursive filter, so this is a scan in log2(n) steps."""
    xp.mul(x, 0.1, out=out)
    for reach in (2**k for k in range(x.shape[1].bit_length())):
        out[:, reach:] += 0.9**reach * out[:, :-reach]
    return out


def _average_in_jax(xp, out, x):
    def join(left, right):
        return left[0] * right[0], left[1] * right[0] + right[1]

    scan = peer_module("jax.lax").associative_scan
    return scan(join, (xp.full_like(x[:1], 0.9), 0.1 * x), axis=1)[1]


def _along(name, axis):
    return lambda xp, out, x: getattr(xp, name)(x, axis=axis, out=out)


def _rows(n, m, dtype=np.float32):
    return n, Zeros(n, dtype=dtype), Random(n, m)


def _whole_rows(n, m):
    return n, Zeros(n, m), Random(n, m)


def _columns(n, m):
    return m, Zeros(m), Random(n, m)


_WIDE, _ROWS, _TALL, _TINY = (4096, 16384), (16384, 4096), (65536, 1024), (37, 301)
# fmt: off
PROGRAMS = [
    Program("matrix times vector", matrix_vector, lambda n, m: (*_rows(n, m), Random(m)),
            (4096, 65536), _TINY, lambda xp, out, a, x: xp.matmul(a, x, out=out),
            targets={"cuda": (0.8, 0.9), "cpu": (0.9, 0.9)}),
    Program("layer norm", layer_norm, _whole_rows, _ROWS, _TINY, _layer_norm,
            {"PyTorch": lambda xp, out, x: xp.layer_norm(x, x.shape[1:])},
            targets={"cuda": (0.5, 0.9)}),
    Program("column sums", column_sums, _columns, _TALL, (301, 37), _along("sum", 0),
            targets={"cuda": (0.4, 0.9)}),
    Program("row sums", row_sums, _rows, _WIDE, _TINY, _along("sum", 1)),
    Program("short row sums", row_sums, _rows, (2**19, 128), (301, 9), _along("sum", 1)),
    Program("row maxima", row_maxima, _rows, (1024, 65536), _TINY, _along("amax", 1)),
    Program("row argmax", row_argmax, lambda n, m: _rows(n, m, np.int64), _WIDE, _TINY,
            _along("argmax", 1)),
    Program("softmax", softmax, _whole_rows, _ROWS, _TINY, _softmax,
            {"PyTorch": lambda xp, out, x: xp.softmax(x, 1)}),
    Program("RMS norm", rms_norm, lambda n, m: (*_whole_rows(n, m), Random(m)), (8192, 8192), _TINY,
            _rms_norm,
            {"PyTorch": lambda xp, out, x, gain: xp.rms_norm(x, gain.shape, gain, 1e-5)}),
    Program("row mean and variance", row_moments,
            lambda n, m: (n, Zeros(n), Zeros(n), Random(n, m)), _WIDE, _TINY,
            lambda xp, means, variances, x: (x.mean(1), x.var(1)),
            {"PyTorch": lambda xp, means, variances, x: xp.var_mean(x, 1, correction=0)[::-1]},
            results=2),
    Program("row counts", row_counts, lambda n, m: (*_rows(n, m, np.int64), 0.5), _WIDE, _TINY,
            lambda xp, out, x, limit: xp.sum(x > limit, axis=1, out=out)),
    Program("masked row sums", masked_sums,
            lambda n, m: (*_rows(n, m), Integers(n, m, below=2, dtype=np.uint8)), _WIDE, _TINY,
            lambda xp, out, x, mask: xp.sum(x * mask, axis=1, out=out)),
    Program("vector times matrix", vector_matrix, lambda n, m: (*_columns(n, m), Random(n)), _ROWS,
            (301, 37), lambda xp, out, a, x: xp.matmul(a.T, x, out=out)),
    Program("batched matrix times vector", batched_matrix_vector,
            lambda k, n, m: ((k, n), Zeros(k, n), Random(k, n, m), Random(k, m)),
            (64, 512, 2048), (3, 7, 301), lambda xp, out, a, x: (a @ x[:, :, None])[:, :, 0]),
    Program("column maxima", column_maxima, _columns, _TALL, (301, 37), _along("amax", 0)),
    Program("column variances", column_variances, _columns, _ROWS, (301, 37), _along("var", 0),
            {"PyTorch": lambda xp, out, x: xp.var(x, 0, correction=0, out=out)}),
    Program("sums of 64 columns", column_sums, _columns, (2**19, 64), (301, 5), _along("sum", 0),
            tolerance=1e-3),
    Program("middle axis sums", middle_sums, lambda n, m, k: ((n, k), Zeros(n, k), Random(n, m, k)),
            (64, 4096, 256), (3, 301, 7), _along("sum", 1)),
    Program("image means", image_means, lambda n, m: (n, Zeros(n), Random(n, m, m)), (1024, 224),
            (5, 19), _along("mean", (1, 2))),
    Program("dot product", dot, lambda n: (1, Zeros(1), Random(n), Random(n)), (2**22,), (1001,),
            lambda xp, out, x, y: xp.dot(x, y)[None], tolerance=1e-2),
    Program("row cumsum", row_cumsum, _whole_rows, _WIDE, _TINY, _along("cumsum", 1)),
    Program("column cumsum", column_cumsum, lambda n, m: (m, Zeros(n, m), Random(n, m)), _ROWS,
            (301, 37), _along("cumsum", 0)),
    Program("moving average", moving_average, _whole_rows, (4096, 8192), _TINY,
            _filter("scipy.signal"),
            {"CuPy": _filter("cupyx.scipy.signal"), "PyTorch": _average_by_doubling,
             "JAX": _average_in_jax}),
]
# fmt: on
