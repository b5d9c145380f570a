"""Neighbouring work-items load the same elements, as in a matrix product."""

import math

import numpy as np

import hetero as ht
from benchmarks.loops.program import Program, Random, Zeros
from benchmarks.timing import peer_module


def product(out, a, b):
    i, j = ht.global_id()
    t = 0.0
    for p in range(a.shape[1]):
        t += a[i, p] * b[p, j]
    out[i, j] = t


def product_of_rows(out, a, b):
    i, j = ht.global_id()
    t = 0.0
    for x, y in zip(a[i], b[j]):  # noqa: B905
        t += x * y
    out[i, j] = t


def product_of_columns(out, a, b, depth):
    row, column = ht.global_id()
    total = np.float32(0)
    for k in range(depth):
        total = total + b[k, column] * a[k, row]
    out[row, column] = total


def batched_product(out, a, b):
    n, i, j = ht.global_id()
    t = 0.0
    for p in range(a.shape[2]):
        t += a[n, i, p] * b[n, p, j]
    out[n, i, j] = t


def dense_layer(out, x, weights, bias):
    i, j = ht.global_id()
    t = bias[j]
    for p in range(len(weights)):
        t += x[i, p] * weights[p, j]
    out[i, j] = max(t, 0.0)


def product_in_place(out, a, b):
    i, j = ht.global_id()
    for p in range(a.shape[1]):
        out[i, j] += a[i, p] * b[p, j]


def min_plus(out, a, b):
    i, j = ht.global_id()
    best = math.inf
    for p in range(a.shape[1]):
        best = min(best, a[i, p] + b[p, j])
    out[i, j] = best


def manhattan(out, x, y):
    i, j = ht.global_id()
    t = 0.0
    for p in range(x.shape[1]):
        t += abs(x[i, p] - y[j, p])
    out[i, j] = t


def squared_distances(out, x, y):
    i, j = ht.global_id()
    t = 0.0
    for p in range(x.shape[1]):
        t += (x[i, p] - y[j, p]) ** 2
    out[i, j] = t


def gram(out, x):
    i, j = ht.global_id()
    t = 0.0
    for p in range(x.shape[0]):
        t += x[p, i] * x[p, j]
    out[i, j] = t


def convolution(out, image, weights):
    i, j = ht.global_id()
    t = 0.0
    for p in range(weights.shape[0]):
        for q in range(weights.shape[1]):
            t += image[i + p, j + q] * weights[p, q]
    out[i, j] = t


def convolution_layer(out, images, weights):
    n, f, y, x = ht.global_id()
    t = 0.0
    for c in range(weights.shape[1]):
        for dy in range(3):
            for dx in range(3):
                t += images[n, c, y + dy, x + dx] * weights[f, c, dy, dx]
    out[n, f, y, x] = t


def nearest_centre(labels, points, centres):
    i = ht.global_id()
    best, label = math.inf, 0
    for c in range(len(centres)):
        distance = 0.0
        for p in range(points.shape[1]):
            difference = points[i, p] - centres[c, p]
            distance += difference * difference
        if distance < best:
            best, label = distance, c
    labels[i] = label


def _matmul(xp, out, a, b):
    return xp.matmul(a, b, out=out)


def _min_plus(xp, out, a, b):
    """Broadcasting all three axes at once would fill the memory."""
    out[...] = math.inf
    for p in range(len(b)):
        xp.minimum(out, a[:, p, None] + b[p], out=out)
    return out


def _manhattan(xp, out, x, y):
    out[...] = 0
    for column, other in zip(x.T, y.T, strict=True):
        out += abs(column[:, None] - other)
    return out


def _squared_distances(xp, out, x, y):
    return (x * x).sum(1)[:, None] + (y * y).sum(1) - 2 * (x @ y.T)


def _correlate(package):
    def formula(xp, out, image, weights):
        edge = len(weights) // 2
        return peer_module(package).correlate(image, weights)[edge:-edge, edge:-edge]

    return formula


def _convolution_layer(xp, out, images, weights):
    windows = xp.lib.stride_tricks.sliding_window_view(images, (3, 3), axis=(2, 3))
    return xp.tensordot(windows, weights, ((1, 4, 5), (1, 2, 3))).transpose(0, 3, 1, 2)


def _conv_in_jax(images, weights):
    return peer_module("jax.lax").conv(images, weights, (1, 1), "VALID")


def _squares(n, dtype=np.float32):
    return (n, n), Zeros(n, n, dtype=dtype), Random(n, n, dtype=dtype), Random(n, n, dtype=dtype)


def _pairs(n, depth):
    return (n, n), Zeros(n, n), Random(n, depth), Random(n, depth)


# fmt: off
PROGRAMS = [
    Program("matrix product", product, _squares, (4096,), (37,), _matmul,
            targets={"cuda": (0.8, 0.8), "cpu": (0.7, 0.7)}),
    Program("Manhattan distances", manhattan, _pairs, (8192, 128), (37, 9), _manhattan,
            {"NumPy": lambda xp, out, x, y:
                peer_module("scipy.spatial.distance").cdist(x, y, "cityblock"),
             "PyTorch": lambda xp, out, x, y: xp.cdist(x, y, p=1),
             "JAX": lambda xp, out, x, y: abs(x[:, None] - y).sum(2)},
            targets={"cuda": (None, None)}),
    Program("convolution", convolution,
            lambda n, k: ((n, n), Zeros(n, n), Random(n + k - 1, n + k - 1), Random(k, k)),
            (8192, 11), (21, 5), _correlate("scipy.ndimage"),
            {"CuPy": _correlate("cupyx.scipy.ndimage"),
             "PyTorch": lambda xp, out, a, w: xp.conv2d(a[None, None], w[None, None])[0, 0],
             "JAX": lambda xp, out, a, w: _conv_in_jax(a[None, None], w[None, None])[0, 0]},
            targets={"cuda": (None, None)}),
    Program("a @ b.T", product_of_rows, _squares, (4096,), (37,),
            lambda xp, out, a, b: xp.matmul(a, b.T, out=out)),
    Program("a.T @ b", product_of_columns, lambda n: (*_squares(n), n), (3072,), (37,),
            lambda xp, out, a, b, depth: xp.matmul(a.T, b, out=out)),
    Program("batched product", batched_product,
            lambda count, n: ((count, n, n), Zeros(count, n, n), *[Random(count, n, n)] * 2),
            (256, 256), (3, 19), _matmul),
    Program("float64 product", product, lambda n: _squares(n, np.float64), (2048,), (37,), _matmul,
            tolerance=1e-12),
    Program("awkward product", product,
            lambda n, m, k: ((n, m), Zeros(n, m), Random(n, k), Random(k, m)),
            (1000, 1001, 999), (17, 33, 15), _matmul),
    Program("tall product", product, lambda n, k: ((n, k), Zeros(n, k), Random(n, k), Random(k, k)),
            (2**20, 32), (131, 5), _matmul),
    Program("dense layer", dense_layer,
            lambda n, k: ((n, k), Zeros(n, k), Random(n, k), Random(k, k), Random(k)),
            (8192, 1024), (37, 21),
            lambda xp, out, x, w, bias: xp.maximum(x @ w + bias, 0, out=out),
            {"PyTorch": lambda xp, out, x, w, bias: xp.addmm(bias, x, w, out=out).relu_()}),
    Program("product in place", product_in_place, _squares, (2048,), (37,),
            lambda xp, out, a, b: xp.add(out, a @ b, out=out),
            {"PyTorch": lambda xp, out, a, b: out.addmm_(a, b)}),
    Program("min-plus product", min_plus, _squares, (2048,), (37,), _min_plus,
            {"JAX": lambda xp, out, a, b: (a[:, :, None] + b).min(1)}),
    Program("squared distances", squared_distances, _pairs, (8192, 64), (37, 9),
            _squared_distances),
    Program("Gram matrix", gram, lambda n, k: ((k, k), Zeros(k, k), Random(n, k)),
            (2**18, 64), (301, 5), lambda xp, out, x: xp.matmul(x.T, x, out=out), tolerance=1e-3),
    Program("convolution layer", convolution_layer,
            lambda count, c, n: ((count, c, n, n), Zeros(count, c, n, n),
                                 Random(count, c, n + 2, n + 2), Random(c, c, 3, 3)),
            (32, 64, 56), (2, 5, 9), _convolution_layer,
            {"PyTorch": lambda xp, out, images, weights: xp.conv2d(images, weights),
             "JAX": lambda xp, out, images, weights: _conv_in_jax(images, weights)}),
    Program("nearest centre", nearest_centre,
            lambda n, k, depth: (n, Zeros(n, dtype=np.int64), Random(n, depth), Random(k, depth)),
            (2**19, 256, 32), (131, 7, 5),
            lambda xp, out, x, c: xp.argmin((c * c).sum(1) - 2 * (x @ c.T), axis=1, out=out),
            misses=1e-3),
]
# fmt: on
