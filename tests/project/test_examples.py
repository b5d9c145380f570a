import numpy as np
import pytest
from scipy import integrate

import hetero as ht
from examples import (
    histogram,
    material_points,
    matrix_multiply,
    median_filter,
    monte_carlo,
    nbody,
    path_tracer,
    transpose,
)
from tests import oracle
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


def test_material_points_take_pythons_steps(hetero_device):
    arrays = material_points.snowball(20)
    arrays[0][:, 1] -= 0.05
    ours = material_points.Particles(*map(ht.array, arrays))
    theirs, grid = material_points.Particles(*arrays), np.zeros((10, 10, 10, 4), np.float32)
    snow, dt = material_points.Snow(), 2e-3
    for _ in range(3):
        material_points.step(ours, ht.array(grid), snow, dt)
        grid[...] = 0
        oracle.run_unchanged(material_points.scatter.__wrapped__, (20,), grid, theirs, snow, dt)
        oracle.run_unchanged(material_points.push.__wrapped__, grid.shape[:3], grid, dt)
        oracle.run_unchanged(material_points.gather.__wrapped__, (20,), theirs, grid, dt)
    for name, expected in vars(theirs).items():
        np.testing.assert_allclose(getattr(ours, name).numpy(), expected, 1e-3, 1e-3)
    assert abs(theirs.packing - 1).max() > 0.01


def test_path_tracer(hetero_device):
    expected = np.empty((12, 20, 3), np.float32)
    oracle.run_unchanged(path_tracer.trace.__wrapped__, (12, 20), expected, path_tracer.SCENE, 2)
    is_same = np.isclose(path_tracer.render((12, 20), 2), expected, atol=2e-3)
    assert is_same.mean() > 0.97  # a rounding may send a path another way


def test_median_filter(hetero_device):
    _, noisy = median_filter.speckled_ball((4, 5, 37))
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(noisy, 1, constant_values=np.nan), (3, 3, 3)
    )
    np.testing.assert_allclose(
        median_filter.despeckle(noisy), np.nanmedian(windows, (3, 4, 5)), 1e-6
    )
