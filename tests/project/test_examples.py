import numpy as np
import pytest
from scipy import integrate

from examples import histogram, matrix_multiply, monte_carlo, nbody, transpose
from tests.conformance.harness import values


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_matrix_multiply(hetero_device, dtype):
    for rows, depth, columns in [(32, 48, 16), (19, 33, 5), (1, 1, 1), (3, 0, 2)]:
        a, b = values(dtype, (rows, depth)), values(dtype, (depth, columns), seed=1)
        np.testing.assert_allclose(matrix_multiply.multiply(a, b), a @ b, atol=0.01)


def test_transpose(hetero_device):
    for shape in [(32, 16), (37, 50), (1, 3)]:
        a = values(np.float32, shape)
        assert np.array_equal(transpose.transpose(a), a.T)


@pytest.mark.parametrize("in_groups", [False, True])
def test_histogram(hetero_device, in_groups):
    pixels = values(np.uint8, (171, 100), high=256)
    expected = np.bincount(pixels.ravel(), minlength=256)
    assert np.array_equal(histogram.histogram(pixels, in_groups=in_groups), expected)


def test_nbody(hetero_device):
    positions, masses = values(np.float32, (3, 150), -1, 1), values(np.float32, 150, 0, 1)
    apart = positions[:, None, :].astype(float) - positions[:, :, None]
    expected = (masses * apart / ((apart**2).sum(0) + nbody.SOFTENING**2) ** 1.5).sum(2)
    np.testing.assert_allclose(nbody.accelerations(positions, masses), expected, atol=0.01)


def test_monte_carlo(hetero_device):
    estimate, error = monte_carlo.integrate(monte_carlo.ripple, 5000)
    exact = integrate.dblquad(monte_carlo.ripple, 0, 1, 0, 1)[0]
    assert abs(estimate - exact) < 4 * error < 0.04
