"""A graph of two stencil steps, which swap their arrays, run many times."""

import itertools

import numpy as np

import hetero as ht
from benchmarks.loops.program import Integers, Program, Random, Zeros


def heat(new, old):
    i, j = ht.global_id()
    n, m = old.shape
    if 0 < i < n - 1 and 0 < j < m - 1:
        around = old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1]
        new[i, j] = old[i, j] + 0.2 * (around - 4 * old[i, j])
    else:
        new[i, j] = 0


def nine_points(new, old):
    i, j = ht.global_id()
    n, m = old.shape
    total = 0.0
    for di in (-1, 0, 1):
        for dj in (-1, 0, 1):
            total += old[min(max(i + di, 0), n - 1), min(max(j + dj, 0), m - 1)]
    new[i, j] = total / 9


def wave(other, now):
    """`other` holds the previous step, and gets the next."""
    i, j = ht.global_id()
    i, j = i + 1, j + 1
    around = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1]
    other[i, j] = 2 * now[i, j] - other[i, j] + 0.25 * (around - 4 * now[i, j])


def heat_in_3d(new, old):
    i, j, k = ht.global_id()
    n, m, depth = old.shape
    if i == 0 or j == 0 or k == 0 or i == n - 1 or j == m - 1 or k == depth - 1:
        new[i, j, k] = 0
        return
    around = old[i - 1, j, k] + old[i + 1, j, k] + old[i, j - 1, k] + old[i, j + 1, k]
    new[i, j, k] = 0.4 * old[i, j, k] + 0.1 * (around + old[i, j, k - 1] + old[i, j, k + 1])


def life(new, old):
    i, j = ht.global_id()
    n, m = old.shape
    alive = 0
    for di in range(-1, 2):
        for dj in range(-1, 2):
            alive += int(old[(i + di) % n, (j + dj) % m])
    new[i, j] = alive == 3 or (alive == 4 and old[i, j] == 1)


def periodic_heat(new, old):
    i, j = ht.global_id()
    n, m = old.shape
    around = old[i - 1, j] + old[(i + 1) % n, j] + old[i, j - 1] + old[i, (j + 1) % m]
    new[i, j] = 0.2 * (old[i, j] + around)


def padded(xp, a, mode="constant"):
    if xp.__name__ != "torch":
        return xp.pad(a, 1, mode)
    mode = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
    return xp.nn.functional.pad(a[None], (1, 1) * a.ndim, mode)[0]


def inner(a, *offsets):
    """All but the border, moved by `offsets`."""
    pairs = itertools.zip_longest(offsets, a.shape, fillvalue=0)
    return a[tuple(slice(1 + offset, length - 1 + offset) for offset, length in pairs)]


def _added(first, *others):
    return sum(others, first)


def side_sums(a):
    return _added(*(inner(a, *[0] * axis, step) for axis in range(a.ndim) for step in (-1, 1)))


def _box(a):
    return _added(*(inner(a, *offsets) for offsets in itertools.product((-1, 0, 1), repeat=2)))


def _wave(xp, before, now):
    after = inner(now) - inner(before) + 0.25 * side_sums(now)
    if xp.__name__ == "jax.numpy":
        return before.at[1:-1, 1:-1].set(after)
    before[1:-1, 1:-1] = after
    return before


def _life(xp, _, old):
    alive = _box(padded(xp, old, "wrap"))
    return ((alive == 3) | (alive == 4) & (old == 1)).view(old.dtype)


def _periodic_heat(xp, _, old):
    return 0.2 * (old + side_sums(padded(xp, old, "wrap")))


def _grids(*shape):
    return shape, Random(*shape), Zeros(*shape)


# fmt: off
PROGRAMS = [
    Program("40 heat steps", heat, lambda n: _grids(n, n), (8192,), (37,),
            lambda xp, _, old: padded(xp, 0.2 * (inner(old) + side_sums(old))), steps=40,
            targets={"cuda": (4, 4)}),
    Program("20 nine-point steps", nine_points, lambda n: _grids(n, n), (6000,), (37,),
            lambda xp, _, old: _box(padded(xp, old, "edge")) / 9, steps=20),
    Program("20 wave steps", wave, lambda n: ((n - 2, n - 2), Random(n, n), Random(n, n)), (6144,),
            (37,), _wave, results=2, steps=20),
    Program("20 heat steps in 3-D", heat_in_3d, lambda n, m: _grids(n, m, m), (384, 320), (13, 17),
            lambda xp, _, old: padded(xp, 0.4 * inner(old) + 0.1 * side_sums(old)), steps=20),
    Program("20 steps of Life", life,
            lambda n: ((n, n), *[Integers(n, n, below=2, dtype=np.uint8)] * 2), (8192,), (37,),
            _life, steps=20),
    Program("20 periodic steps", periodic_heat, lambda n: _grids(n, n), (6144,), (37,),
            _periodic_heat, steps=20),
]
# fmt: on
