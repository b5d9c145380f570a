"""A large launch has its short lengths compiled in, and its axes folded or put in order."""

import re

import numpy as np
import pytest

import hetero as ht


@ht.kernel
def tint(out, image, gains):
    i, j, channel = ht.global_id()
    if image[i, j, channel] < 0:
        return
    out[i, j, channel] += image[i, max(j - 1, 0), channel] * gains[channel] + ht.global_size(2)


def test_channels_of_any_number_whole_and_in_tiles(hetero_device):
    host = np.random.default_rng(0).integers(-9, 99, (61, 301, 4), np.int32)
    gains = np.arange(2, 6, dtype=np.int32)
    shifted = np.concatenate([host[:, :1], host[:, :-1]], axis=1) * gains
    out, *given = ht.zeros(host.shape, np.int32), ht.array(host), ht.array(gains)
    expected = np.zeros_like(host)
    for rows, count in [(61, 3), (60, 3), (59, 3), (58, 3), (57, 3), (56, 2), (55, 4)]:
        tint[rows, 301, count](out, *given)
        expected[:rows, :, :count] += np.where(host < 0, 0, shifted + count)[:rows, :, :count]
    assert np.array_equal(out.numpy(), expected)
    with pytest.raises(IndexError, match="gains"):
        tint[61, 301, 3](out, given[0], given[1][:2])
        ht.synchronize()
    with ht.spread([hetero_device], tile=(61, 301, 2)):
        tint[host.shape](tiled := np.zeros_like(host), host, gains)
    assert np.array_equal(tiled, np.where(host < 0, 0, shifted + 4))


def test_small_matrices_and_a_loop_over_their_length(hetero_device):
    @ht.kernel
    def multiply(out, a, b):
        n, i, j = ht.global_id()
        total = 0
        for k in range(a.shape[2]):
            total += a[n, i, k] * b[n, k, j]
        out[n, i, j] = total

    a, b = np.random.default_rng(0).integers(0, 99, (2, 5003, 3, 3))
    out, *given = ht.zeros((5003, 2, 3), int), ht.array(a), ht.array(b)
    for count, inner in [(5003, 3), (5002, 3), (5001, 3), (5000, 3), (4999, 3), (4998, 2)]:
        multiply[count, 2, 3](out, given[0][:, :, :inner], given[1])
        assert np.array_equal(out.numpy()[:count], (a[:, :2, :inner] @ b[:, :inner])[:count])


@ht.kernel
def roots(out, a):
    out[ht.global_id()] = np.sqrt(a[ht.global_id()])


def source_for(a):
    return roots[a.shape].source(np.empty_like(a), a, backend="cpu")


def test_lanes_go_along_the_axis_before_a_short_one():
    source = source_for(np.ones((2**14, 3), np.float32))
    assert re.search(r"sqrt_float32x\d+", source) and "rest_" not in source


def test_lanes_go_along_the_dense_axis_of_fortran_arrays():
    whole_vector = r"load_float32x\d+_float32_int64_\("
    assert re.search(whole_vector, source_for(np.ones((256, 256), np.float32, order="F")))
    assert not re.search(whole_vector, source_for(np.ones((64, 64), np.float32, order="F")))


@ht.kernel
def smear(out, volume):
    x, y, z = ht.global_id()
    out[z, y, x] += volume[z, y, max(x - 1, 0)] + x - 1000 * y + z * ht.global_size(0)


def smeared(volume):
    z, y, x = np.indices(volume.shape)
    return volume[z, y, np.maximum(x - 1, 0)] + x - 1000 * y + z * volume.shape[2]


def test_a_launch_whose_first_axis_is_the_dense_one(hetero_device):
    host = np.random.default_rng(0).integers(0, 99, (23, 19, 70), np.int32)
    out, volume, expected = ht.zeros(host.shape, np.int32), ht.array(host), np.zeros_like(host)
    for width in range(70, 60, -1):  # enough changes to get a resizing stub
        smear[width, 19, 23](out, volume)
        expected[..., :width] += smeared(host[..., :width])
    assert np.array_equal(out.numpy(), expected)
    with ht.spread([hetero_device], tile=(45, 19, 20)):
        smear[70, 19, 23](tiled := np.zeros_like(host), host)
    assert np.array_equal(tiled, smeared(host))


def test_reordered_axes_that_are_too_long_for_one_grid(hetero_device):
    host = np.random.default_rng(0).integers(0, 99, (70001, 2, 17), np.int32)
    smear[17, 2, 70001](out := np.zeros_like(host), host)
    assert np.array_equal(out, smeared(host))


def test_pairs_in_a_launch_large_enough_to_fold_on_a_gpu(hetero_device):
    @ht.kernel
    def swap(out, points):
        coordinate, i = ht.global_id()
        out[i, coordinate] += points[i, 1 - coordinate] + coordinate

    points = np.random.default_rng(0).integers(0, 99, (2**18 + 3, 2), np.int32)
    swap[2, len(points)](out := np.ones_like(points), points)
    assert np.array_equal(out, points[:, ::-1] + [1, 2])


@pytest.mark.parametrize("width", [5, 34, 75])
def test_a_row_ends_with_an_overlapping_vector_only_if_repeats_are_harmless(hetero_device, width):
    @ht.kernel
    def relax(out, a, own):
        i, j = ht.global_id()
        out[i, j] = a[i, max(j - 1, 0)] + a[i, j] + own[i, j]

    @ht.kernel
    def slope(out, a):
        i, j = ht.global_id()
        out[i, j] = a[i, j] - a[i, max(j - 1, 0)]

    a = np.random.default_rng(0).integers(0, 99, (300, width), np.int32)
    left, out = np.pad(a, ((0, 0), (1, 0)), "edge")[:, :-1], np.ones_like(a)
    relax[a.shape](out, a, out)
    assert np.array_equal(out, left + a + 1)
    expected = a - left
    slope[a.shape](a, a)
    assert np.array_equal(a, expected)
