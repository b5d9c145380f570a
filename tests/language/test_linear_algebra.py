"""The decompositions satisfy their definitions, on awkward matrices too."""

import numpy as np
import pytest

import hetero as ht
from tests.helpers import need_float64


def matrices(rows, columns, dtype):
    """Ordinary ones, then singular, repeated and badly scaled ones."""
    random = np.random.default_rng(0)
    plain = random.normal(size=(40, rows, columns))
    u, _, vt = np.linalg.svd(plain, full_matrices=False)
    count = min(rows, columns)
    spectra = [[1] * 8, [2, 2, 1e-3] * 3, [1, 0] * 4, [1] + [0] * 7, 1e-3 ** np.arange(8)]
    shaped = [u * np.array(each[:count], float) @ vt for each in spectra]
    huge = np.sqrt(float(np.finfo(dtype).max)) * 1e9
    scaled = [plain * huge, plain / huge, plain * 1e4 ** random.normal(size=(40, 1, columns))]
    whole = random.integers(-1, 2, (40, rows, columns))
    special = [np.zeros((rows, columns)), np.ones((rows, columns)), -np.eye(rows, columns)]
    return np.concatenate([plain, *shaped, *scaled, whole, special]).astype(dtype)


def assert_near(actual, expected, size, dtype):
    """The error may be some roundings of `size`, which has one number for each matrix."""
    errors = abs(actual - expected).reshape(len(actual), -1).max(1)
    assert (errors <= 60 * np.finfo(dtype).eps * size).all()


def assert_orthogonal(vectors):
    wide = vectors.astype(float)
    assert_near(wide @ wide.mT, np.eye(vectors.shape[1]), 1, vectors.dtype)


@ht.kernel
def decompose(u, s, vt, a):
    i = ht.global_id()
    u[i], s[i], vt[i] = np.linalg.svd(a[i])


@pytest.mark.parametrize(
    ("rows", "columns", "dtype"),
    [(3, 3, "f4"), (3, 3, "f8"), (2, 2, "f4"), (2, 4, "f8"), (3, 2, "f4")],
)
def test_svd(hetero_device, rows, columns, dtype):
    need_float64(dtype)
    a, count = matrices(rows, columns, dtype), min(rows, columns)
    u, s, vt = (np.empty((len(a), *e), dtype) for e in ((rows, rows), (count,), (columns, columns)))
    decompose[len(a)](u, s, vt, a)
    expected = np.linalg.svdvals(a.astype(float))
    assert (np.diff(s) <= 0).all() and (s >= 0).all()
    assert_near(s, expected, expected[:, 0], dtype)
    assert_near(u[..., :count] * s[:, None] @ vt[:, :count], a, expected[:, 0], dtype)
    assert_orthogonal(u)
    assert_orthogonal(vt)


@ht.kernel
def diagonalise(values, vectors, a):
    i = ht.global_id()
    values[i], vectors[i] = np.linalg.eigh(a[i])


@pytest.mark.parametrize(("side", "dtype"), [(2, "f8"), (3, "f4"), (4, "f8")])
def test_eigh_reads_the_lower_triangle(hetero_device, side, dtype):
    need_float64(dtype)
    a = matrices(side, side, dtype)
    u = np.linalg.svd(a[:40].astype(float))[0]
    a = np.concatenate([a, *(u * each[:side] @ u.mT for each in ([1, 1, -1, 0], [0, 3, 0, 3]))])
    a = a.astype(dtype)
    values, vectors = np.empty(a.shape[:2], dtype), np.empty_like(a)
    diagonalise[len(a)](values, vectors, a)
    expected, whole = np.linalg.eigvalsh(a.astype(float)), np.tril(a) + np.tril(a, -1).mT
    assert (np.diff(values) >= 0).all()
    assert_near(values, expected, size := abs(expected).max(1), dtype)
    assert_near(whole @ vectors, vectors * values[:, None], size, dtype)
    assert_orthogonal(vectors)


@ht.kernel
def solve(x, inverse, determinant, a, b):
    i = ht.global_id()
    x[i], inverse[i] = np.linalg.solve(a[i], b[i]), np.linalg.inv(a[i])
    determinant[i] = np.linalg.det(a[i])


@pytest.mark.parametrize(("side", "dtype"), [(2, "c8"), (3, "f4"), (5, "f8")])
def test_solve_inv_and_det(hetero_device, side, dtype):
    need_float64(dtype)
    random = np.random.default_rng(1)
    a = random.normal(size=(60, side, side)) * (1 + 2j * random.random((side, side))) ** (side == 2)
    a[:20, 0, 0] = 0  # these need a pivot
    a[20:40] *= 100 ** random.normal(size=(20, side, 1))
    a[-1, :, 0] = 0
    a = (a if side == 2 else a.real).astype(dtype)
    b, x, inverse, determinant = a[::-1, 1] + 1, *map(np.empty_like, (a[:, 0], a, a[:, 0, 0]))
    solve[len(a)](x, inverse, determinant, a, b)
    assert determinant[-1] == 0 and not np.isfinite(x[-1]).all()
    assert not np.isfinite(inverse[-1]).all()
    a, b, x, inverse, determinant = (e[:-1] for e in (a, b, x, inverse, determinant))
    size = abs(a).max((1, 2))
    assert_near((a @ x[..., None])[..., 0], b, size * abs(x).max(1), dtype)
    assert_near(a @ inverse, np.eye(side), size * abs(inverse).max((1, 2)), dtype)
    assert_near(determinant, np.linalg.det(a), np.linalg.norm(a, axis=2).prod(1), dtype)


def test_the_determinant_of_a_small_triangle_far_away(hetero_device):
    a = np.float32([[[1000.1, 2000.2, 1], [1000.4, 2000.3, 1], [1000.2, 2000.7, 1]]])
    solve[1](a[:, 0].copy(), a.copy(), determinant := np.zeros(1, np.float32), a, a[:, 0])
    assert determinant == pytest.approx(np.linalg.det(a), rel=2e-3)


def test_cholesky_pinv_cond_and_rank(hetero_device):
    @ht.kernel
    def factor(lower, inverse, a):
        i = ht.global_id()
        assert np.linalg.matrix_rank(a[i]) == 2 and 1 < np.linalg.cond(a[i]) < 3
        lower[i] = np.linalg.cholesky(a[i] @ a[i].T)
        inverse[i] = np.linalg.pinv(a[i])

    a = np.float32(np.random.default_rng(0).random((9, 2, 3)) + 2 * np.eye(2, 3))
    factor[9](lower := np.empty((9, 2, 2), "f4"), inverse := np.empty((9, 3, 2), "f4"), a)
    np.testing.assert_allclose(lower, np.linalg.cholesky(a @ a.mT), atol=1e-5)
    np.testing.assert_allclose(inverse, np.linalg.pinv(a), atol=1e-5)


def test_nan_ends_the_sweeps(hetero_device):
    a = np.full((2, 3, 3), np.nan, np.float32)
    a[1] = np.inf
    u, s, vt = np.zeros_like(a), np.zeros((2, 3), np.float32), np.zeros_like(a)
    decompose[2](u, s, vt, a)
    assert np.isnan(s).all()
