"""NumPy's functions on small arrays, rows and windows. `tests/language/test_arrays.py` has more."""

import ml_dtypes
import numpy as np

import hetero as ht
from tests.conformance.harness import blank, plain_case, values

N = 19
F32 = np.float32


def whole(*shape, seed=0):
    """Floats whose sums are exact in any order."""
    return values(np.int8, shape, -9, 9, seed).astype(F32)


@plain_case(N, blank(F32, N, 4, 3, 3), whole(N, 3, 3), whole(N, 3, seed=1))
def small_matrices(out, a, v):
    i = ht.global_id()
    m = a[i] @ a[i].T + np.trace(a[i]) * np.eye(3, dtype=F32) + 100
    out[i, 0] = m
    m[i % 3] = np.cross(v[i], m[:, 1]) + 0.5
    m.T[0, ::2] += 1
    out[i, 1], out[i, 2] = m, np.where(m > 120, m, np.outer(v[i] + 0.5, v[i] + 0.5))
    out[i, 3] = np.array([m.sum(0), m.max(axis=1), np.sort(m[2])])


@plain_case(
    N,
    blank(F32, N, 5, 3),
    values(F32, (N, 3, 3), -1, 1) + 3 * np.eye(3, dtype=F32),
    ulps=64,
    floor=1,
)
def linear_algebra(out, a):
    i = ht.global_id()
    u, s, vt = np.linalg.svd(a[i])
    out[i, 0], out[i, 1] = s, (u @ vt)[0]
    out[i, 2] = np.linalg.eigh(a[i] + a[i].T).eigenvalues
    out[i, 3] = np.linalg.solve(a[i], s)
    out[i, 4] = np.linalg.det(a[i]), np.linalg.norm(a[i]), np.linalg.inv(a[i])[0, 1]


@plain_case(N, blank(F32, N, 7), blank(F32, N, 40), whole(N, 40), whole(24, N), ulps=8, floor=1)
def long_rows(out, rows, a, planes):
    i = ht.global_id()
    row, column = a[i], planes[:, i]
    out[i, :4] = row.sum(), row.std(), column.max(), column.argmin()
    out[i, 4:] = row[:24] @ column, np.where(row > 0, row, 1).mean(), row[: i + 1].min()
    rows[i] = (row - row.max()) * row[::-1]


@plain_case((5, N), blank(F32, 5, N, 3), whole(5, N), ulps=2)
def windows(out, a):
    y, x = ht.global_id()
    window = a[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2] + 10
    out[y, x] = window.mean(), np.median(window), window.argmax()


@plain_case(N, blank(F32, N, 150), blank(np.int32, N), whole(N, 150))
def sorts_in_memory(out, places, a):
    i = ht.global_id()
    ordered = np.sort(a[i] + 10)
    out[i], places[i] = ordered, np.searchsorted(ordered, i, side="right")


for half in (np.float16, ml_dtypes.bfloat16):

    @plain_case(N, *values(F32, (2, N)).astype(half), variant=half.__name__)
    def halves(a, b):
        i = ht.global_id()
        a[i] = (a[i] * b[i] + a[i]) / b[i]
