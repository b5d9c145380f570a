"""Sorts, masks, transforms and reductions that are long enough for their quicker kernels."""

import numpy
import pytest

import hetero as ht
import hetero.numpy as np
from tests.expressions.comparing import assert_same

RANDOM = numpy.random.default_rng(0)


def any_bits(shape, dtype):
    """Every kind of number, with NaNs of both signs, and many repeats."""
    dtype = numpy.dtype(dtype)
    pool = RANDOM.integers(0, 256, (3000, dtype.itemsize), "u1").view(dtype)[:, 0]
    if dtype.kind == "f":
        pool[:6] = 0.0, -0.0, numpy.inf, -numpy.inf, numpy.nan, -numpy.nan
    return RANDOM.choice(pool, shape)


def skip_without(dtype, device):
    if numpy.dtype(dtype).char in "dD" and not device.supports_float64:
        pytest.skip("it needs float64")


def same_numbers(ours, theirs):
    return numpy.array_equal(ours.numpy(), theirs, equal_nan=True)


@pytest.mark.parametrize(
    ("shape", "dtype", "axis"),
    [
        ((40_001,), "f4", 0),
        ((3, 4100), "f8", 1),
        ((1500, 2), "i2", 0),
        ((7681,), "u8", 0),
        ((9, 150), "f4", 1),
    ],
)
def test_sorting(shape, dtype, axis, hetero_device):
    skip_without(dtype, hetero_device)
    host = any_bits(shape, dtype)
    x = np.asarray(host)
    assert same_numbers(np.sort(x, axis), numpy.sort(host, axis))
    assert same_numbers(np.argsort(x, axis), numpy.argsort(host, axis, kind="stable"))
    assert same_numbers(x, host)


@pytest.mark.parametrize("dtype", ["f4", "i8", "u1", "f2"])
def test_sorting_millions(dtype, hetero_device):
    if "Oclgrind" in hetero_device.model or "llvmpipe" in hetero_device.model:
        pytest.skip("it is too long for a simulator")
    host = any_bits(9_000_001 if hetero_device.backend == "cuda" else 1_200_001, dtype)
    order = numpy.argsort(host, kind="stable")
    assert same_numbers(np.sort(host), host[order])
    assert same_numbers(np.argsort(host), order)


def test_a_descending_sort_is_stable_and_has_nan_last(hetero_device):
    x = np.asarray([1, numpy.nan, 3, 1, -2], "f4")
    assert np.argsort(x, descending=True).tolist() == [2, 0, 3, 4, 1]
    assert same_numbers(np.sort(x, descending=True), [3, 1, 1, -2, numpy.nan])


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 1])
def test_masks(share, hetero_device):
    host = RANDOM.random(20_003, "f4")
    x, mask = np.asarray(host), np.asarray(host < share)
    assert same_numbers(x[mask], host[host < share])
    assert same_numbers(np.flatnonzero(mask), numpy.flatnonzero(host < share))
    x[mask] = x[mask] + 1
    assert same_numbers(x, numpy.where(host < share, host + 1, host))
    mask[::2] = True
    assert len(x[mask]) == 10_002 + (host[1::2] < share).sum()


def test_the_last_of_many_equal_indices_wins(hetero_device):
    places, host = RANDOM.integers(-50, 50, 20_000), numpy.zeros(50, "i4")
    x = np.asarray(host)
    x[places] = host[places] = numpy.arange(20_000)
    assert same_numbers(x, host)


@pytest.mark.parametrize("shape", [(4096,), (3, 1001), (2, 1009), (48, 90), (3, 17, 32)])
def test_transforms(shape, hetero_device):
    host = RANDOM.normal(size=(*shape, 2)).astype("f4").view("c8")[..., 0]
    result = np.fft.fftn(host, norm="ortho")
    assert_same(result, numpy.fft.fftn(host, norm="ortho"), 1e-5)
    assert_same(np.fft.ifftn(result, norm="ortho"), host, 1e-5)


@pytest.mark.parametrize("shape", [(300, 700), (3, 70_001), (70_001, 3), (1, 300)])
def test_reductions_and_products(shape, hetero_device):
    host = RANDOM.random(shape, "f4")

    def program(np, x):
        weights = np.exp(x - x.max(axis=1, keepdims=True))
        weights /= weights.sum(axis=1, keepdims=True)
        small = x @ x.T if len(x) < 1000 else x.T @ x
        return weights, x.var(0), (x * x).sum(), x.argmin(1), x.argmax(), small * 2 + 1, x[:, 0] @ x

    for ours, theirs in zip(program(np, np.asarray(host)), program(numpy, host.astype("f8"))):
        numpy.testing.assert_allclose(ours, theirs, 1e-4)


def test_a_long_float32_sum_is_as_accurate_as_numpys(hetero_device):
    if "Oclgrind" in hetero_device.model or "llvmpipe" in hetero_device.model:
        pytest.skip("it is too long for a simulator")
    x = ht.full(2**25, 0.1, "f4")
    assert float(x.mean()) == pytest.approx(0.1, 1e-5)
    assert float(x @ x) == pytest.approx(0.01 * 2**25, 1e-5)


@pytest.mark.parametrize("shape", [(250, 360), (5, 512, 70)])
def test_transforms_in_blocks_that_do_not_divide_the_batch(shape, monkeypatch):
    monkeypatch.setattr("hetero.primitives.fourier._BYTES_FOR_A_CORE", 2**13)
    host = RANDOM.normal(size=(*shape, 2)).astype("f4").view("c8")[..., 0]
    x = np.asarray(host, device="cpu")
    assert_same(np.fft.fftn(x, norm="ortho"), numpy.fft.fftn(host, norm="ortho"), 1e-5)
    assert same_numbers(x, host)
