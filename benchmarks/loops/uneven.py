"""Loops whose trip counts come from the data, and differ by thousands of times."""

import math

import numpy as np

import hetero as ht
from benchmarks.loops.program import Given, Integers, Program, Random, Zeros
from benchmarks.timing import peer_module


def sparse_product(out, starts, columns, values, x):
    i = ht.global_id()
    t = 0.0
    for p in range(starts[i], starts[i + 1]):
        t += values[p] * x[columns[p]]
    out[i] = t


def page_rank(out, starts, sources, shares):
    page = ht.global_id()
    first, last = starts[page], starts[page + 1]
    rank = 0.0
    for source in sources[first:last]:
        rank += shares[source]
    out[page] = 0.15 / len(out) + 0.85 * rank


def segment_sums(out, starts, values):
    i = ht.global_id()
    t = 0.0
    for p in range(starts[i], starts[i + 1]):
        t += values[p]
    out[i] = t


def segment_maxima(out, starts, values):
    i = ht.global_id()
    top = -math.inf
    for p in range(starts[i + 1] - starts[i]):
        top = max(top, values[starts[i] + p])
    out[i] = top


def _starts(lengths):
    """The start of each segment and the end of the last, and the length of all together."""
    starts = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    return Given(starts), int(starts[-1])


def skewed(n):
    return _starts(np.minimum(8 * np.random.default_rng(0).pareto(1.2, n) + 1, 20_000).astype(int))


def _matrix(n):
    starts, count = skewed(n)
    return n, Zeros(n), starts, Integers(count, below=n), Random(count), Random(n)


def _links(n):
    starts, count = skewed(n)
    return n, Zeros(n), starts, Integers(count, below=n), Random(n)


def _segments(n):
    starts, count = skewed(n)
    return n, Zeros(n), starts, Random(count)


def _few_huge_segments(n):
    lengths = np.full(n, 16)
    lengths[n // 16 :: n // 8] = 4 * n
    starts, count = _starts(lengths)
    return n, Zeros(n), starts, Random(count)


def csr(xp, starts, columns, values, width):
    shape = (len(starts) - 1, width)
    if xp.__name__ == "torch":
        return xp.sparse_csr_tensor(starts, columns, values, shape, check_invariants=False)
    if xp.__name__ == "jax.numpy":
        return peer_module("jax.experimental.sparse").BCSR((values, columns, starts), shape=shape)
    sparse = peer_module("scipy.sparse" if xp is np else "cupyx.scipy.sparse")
    return sparse.csr_matrix((values, columns, starts), shape, copy=True)


def _sparse_product(xp, out, starts, columns, values, x):
    matrix = csr(xp, starts, columns, values, len(x))
    return lambda: matrix @ x


def _page_rank(xp, out, starts, sources, shares):
    matrix = csr(xp, starts, sources, xp.ones_like(sources, dtype=shares.dtype), len(shares))
    return lambda: 0.15 / len(shares) + 0.85 * (matrix @ shares)


def _by_segment(name):
    """Formulas for the sum or the maximum of each segment."""

    def in_numpy(xp, out, starts, values):
        return (np.add if name == "sum" else np.maximum).reduceat(values, starts[:-1], out=out)

    def in_torch(xp, out, starts, values):
        return xp.segment_reduce(values, name, offsets=starts, unsafe=True)

    def in_cupy(xp, out, starts, values):
        owners = xp.searchsorted(starts, xp.arange(len(values)), "right").astype(xp.int32) - 1

        def scatter():
            out.fill(0 if name == "sum" else -math.inf)
            (xp.add if name == "sum" else xp.maximum).at(out, owners, values)
            return out

        return scatter

    def in_jax(xp, out, starts, values):
        owners = xp.zeros(len(values), "int32").at[starts[1:-1]].add(1).cumsum()
        reduce = getattr(peer_module("jax.ops"), f"segment_{name}")
        return reduce(values, owners, len(out), indices_are_sorted=True)

    return in_numpy, {"PyTorch": in_torch, "CuPy": in_cupy, "JAX": in_jax}


# fmt: off
PROGRAMS = [
    Program("sparse product", sparse_product, _matrix, (2**20,), (301,), _sparse_product,
            {"JAX": lambda *arguments: _sparse_product(*arguments)()},
            targets={"cuda": (0.5, 0.8)}),
    Program("PageRank step", page_rank, _links, (2**20,), (301,), _page_rank,
            {"JAX": lambda *arguments: _page_rank(*arguments)()}),
    Program("segment sums", segment_sums, _segments, (2**20,), (301,), *_by_segment("sum")),
    Program("segment maxima", segment_maxima, _segments, (2**20,), (301,), *_by_segment("max")),
    Program("a few huge segments", segment_sums, _few_huge_segments, (2**17,), (301,),
            *_by_segment("sum"), tolerance=1e-3),
]
# fmt: on
