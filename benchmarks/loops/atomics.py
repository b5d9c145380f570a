"""Atomic updates at places that the data chooses."""

import numpy as np

import hetero as ht
from benchmarks.loops.program import Integers, Program, Random, Zeros


def scatter_add(totals, keys, values):
    i = ht.global_id()
    ht.atomic_add(totals, keys[i], values[i])


def scatter_max(tops, keys, values):
    i = ht.global_id()
    ht.atomic_max(tops, keys[i], values[i])


def histogram(counts, keys):
    ht.atomic_add(counts, keys[ht.global_id()], 1)


def add_rows(totals, keys, rows):
    i, j = ht.global_id()
    ht.atomic_add(totals, (keys[i], j), rows[i, j])


def _add_serially(totals, keys, values):
    for i in range(len(keys)):
        totals[keys[i]] += values[i]


def _max_serially(tops, keys, values):
    for i in range(len(keys)):
        tops[keys[i]] = max(tops[keys[i]], values[i])


def _count_serially(counts, keys):
    for key in keys:
        counts[key] += 1


def _add_rows_serially(totals, keys, rows):
    for i in range(len(keys)):
        total = totals[keys[i]]
        for j in range(len(total)):
            total[j] += rows[i, j]


def _at(name):
    def formula(xp, out, keys, values):
        getattr(xp, name).at(out, keys, values)
        return out

    return formula


def _max_in_torch(xp, out, keys, values):
    wide_keys = keys.long()
    return lambda: out.scatter_reduce_(0, wide_keys, values, "amax")


def _bincount(xp, counts, keys):
    return xp.bincount(keys, minlength=len(counts))


def _scattered(n, bins):
    return n, Zeros(bins), Integers(n, below=bins), Random(n)


def _counted(n, bins):
    return n, Zeros(bins, dtype=np.int32), Integers(n, below=bins)


_ADDING = {
    "PyTorch": lambda xp, out, keys, values: out.index_add_(0, keys, values),
    "JAX": lambda xp, out, keys, values: out.at[keys].add(values),
}
_COUNTING = {"JAX": lambda xp, out, keys: out.at[keys].add(1), "numba": _count_serially}
# fmt: off
PROGRAMS = [
    Program("scatter-add", scatter_add, _scattered, (2**26, 2**20), (1001, 37), _at("add"),
            {**_ADDING, "numba": _add_serially}, targets={"cuda": (0.9, 0.9)}),
    Program("scatter-max", scatter_max, _scattered, (2**25, 2**18), (1001, 37), _at("maximum"),
            {"PyTorch": _max_in_torch, "numba": _max_serially,
             "JAX": lambda xp, out, keys, values: out.at[keys].max(values)}),
    Program("histogram of 256", histogram, _counted, (2**26, 256), (1001, 7), _bincount, _COUNTING),
    Program("histogram of 4 million", histogram, _counted, (2**26, 2**22), (1001, 301), _bincount,
            _COUNTING),
    Program("rows added by index", add_rows,
            lambda n, bins, m: ((n, m), Zeros(bins, m), Integers(n, below=bins), Random(n, m)),
            (2**19, 2**15, 64), (131, 7, 9), _at("add"), {**_ADDING, "numba": _add_rows_serially}),
]
# fmt: on
