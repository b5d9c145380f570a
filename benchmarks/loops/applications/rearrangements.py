"""Programs that move elements: permutations, stencil steps and scatters."""

import numpy as np

import hetero as ht
from benchmarks.loops.program import Integers, Program, Random, Zeros, assign
from benchmarks.loops.stencils import inner, padded, side_sums


def turn(out, image):
    y, x = ht.global_id()
    out[x, image.shape[0] - 1 - y] = image[y, x]


def symmetrise(out, a):
    i, j = ht.global_id()
    out[i, j] = 0.5 * (a[i, j] + a[j, i])


def flat_transpose(out, a, rows, columns):
    k = ht.global_id()
    out[k] = a[k % rows * columns + k // rows]


def to_planes(out, pixels):
    y, x = ht.global_id()
    for c in range(3):
        out[c, y, x] = np.float32(pixels[y, x, c]) / 255


def batched_transpose(out, a):
    n, i, j = ht.global_id()
    out[n, i, j] = a[n].T[i, j]


def jacobi(new, old, source, h):
    i, j = ht.global_id(0) + 1, ht.global_id(1) + 1
    sides = old[i + 1, j] + old[i - 1, j] + old[i, j + 1] + old[i, j - 1]
    new[i, j] = 0.25 * (sides - h * h * source[i, j])


def at(a, i, j):
    return a[i, j] if 0 <= i < a.shape[0] and 0 <= j < a.shape[1] else 0.0


def allen_cahn(new, old):
    i, j = ht.global_id()
    u = old[i, j]
    laplacian = (
        at(old, i - 1, j) + at(old, i + 1, j) + at(old, i, j - 1) + at(old, i, j + 1) - 4 * u
    )
    new[i, j] = u + 0.1 * (laplacian + u - u**3)


def advect(new, old):
    i = ht.global_id()
    new[i] = old[i] - 0.4 * (old[i] - old[i - 1])


def histogram_in_2d(counts, x, y):
    i = ht.global_id()
    bins = len(counts)
    row, column = int((x[i] + 1) * (bins // 2)), int((y[i] + 1) * (bins // 2))
    if row < bins and column < bins:
        ht.atomic_add(counts, (row, column), 1)


def deposit(grid, positions):
    position = (positions[ht.global_id()] + 1) * (len(grid) // 2 - 1)
    cell = int(position)
    ht.atomic_add(grid, cell, cell + 1 - position)
    ht.atomic_add(grid, cell + 1, position - cell)


def group_totals(totals, counts, groups, values):
    i = ht.global_id()
    ht.atomic_add(totals, groups[i], values[i])
    ht.atomic_add(counts, groups[i], 1)


def _added_at(xp, out, keys, values):
    if xp.__name__ == "jax.numpy":
        return out.at[keys].add(values)
    if xp.__name__ == "torch":
        return out.index_add_(0, keys, values)
    xp.add.at(out, keys, values)
    return out


def _as(xp, a, name):
    return a.to(getattr(xp, name)) if xp.__name__ == "torch" else a.astype(name)


def _jacobi(xp, _, old, source, h):
    return padded(xp, 0.25 * (side_sums(old) - h * h * inner(source)))


def _allen_cahn(xp, _, u):
    return u + 0.1 * (side_sums(padded(xp, u)) - 3 * u - u * u * u)


def _histogram_in_2d(xp, counts, x, y):
    row, column = (_as(xp, (each + 1) * (len(counts) // 2), "int32") for each in (x, y))
    keys = row * len(counts) + column
    return _added_at(xp, counts.reshape(-1), keys, xp.ones_like(keys)).reshape(counts.shape)


def _deposit(xp, grid, positions):
    position = (positions + 1) * (len(grid) // 2 - 1)
    share = position - xp.floor(position)
    cell = _as(xp, position, "int32")
    return _added_at(xp, _added_at(xp, grid, cell, 1 - share), cell + 1, share)


def _group_totals(xp, totals, counts, groups, values):
    return _added_at(xp, totals, groups, values), _added_at(
        xp, counts, groups, xp.ones_like(groups)
    )


# fmt: off
PROGRAMS = [
    Program("quarter turn", turn, lambda n, m: ((n, m), Zeros(m, n), Random(n, m)), (6000, 8000),
            (35, 67), lambda xp, out, a: assign(xp, out, xp.rot90(a, -1))),
    Program("symmetrise", symmetrise, lambda n: ((n, n), Zeros(n, n), Random(n, n)), (8000,), (67,),
            lambda xp, out, a: xp.multiply(xp.add(a, a.T, out=out), 0.5, out=out)),
    Program("flat transpose", flat_transpose,
            lambda n, m: (n * m, Zeros(n * m), Random(n * m), n, m), (8000, 8192), (35, 67),
            lambda xp, out, a, n, m: assign(xp, out.reshape(m, n), a.reshape(n, m).T).reshape(-1)),
    Program("pixels to planes", to_planes,
            lambda n, m: ((n, m), Zeros(3, n, m), Integers(n, m, 3, below=256, dtype=np.uint8)),
            (4000, 6000), (35, 67),
            lambda xp, out, a: xp.divide(xp.moveaxis(a, 2, 0), np.float32(255), out=out)),
    Program("many small transposes", batched_transpose,
            lambda count, n, m: ((count, m, n), Zeros(count, m, n), Random(count, n, m)),
            (20_000, 49, 64), (3, 9, 11), lambda xp, out, a: assign(xp, out, a.swapaxes(1, 2))),
    Program("20 Jacobi steps", jacobi,
            lambda n: ((n - 2, n - 2), Zeros(n, n), Zeros(n, n), Random(n, n), 0.5), (6000,), (37,),
            _jacobi, steps=20),
    Program("20 Allen-Cahn steps", allen_cahn, lambda n: ((n, n), Random(n, n), Zeros(n, n)),
            (6000,), (37,), _allen_cahn, steps=20),
    Program("40 advection steps", advect, lambda n: (n, Random(n), Zeros(n)), (2**25,), (301,),
            lambda xp, _, old: old - 0.4 * (old - xp.roll(old, 1)), steps=40),
    Program("histogram in 2-D", histogram_in_2d,
            lambda n, bins: (n, Zeros(bins, bins, dtype=np.int32), Random(n), Random(n)),
            (2**25, 512), (1001, 8), _histogram_in_2d),
    Program("particles to a grid", deposit, lambda n, cells: (n, Zeros(cells), Random(n)),
            (2**25, 2**16 + 2), (1001, 34), _deposit, tolerance=1e-3),
    Program("totals and counts by group", group_totals,
            lambda n, k: (n, Zeros(k), Zeros(k, dtype=np.int32), Integers(n, below=k), Random(n)),
            (2**25, 10_000), (1001, 7), _group_totals, results=2),
]
# fmt: on
