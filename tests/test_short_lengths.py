"""A large launch has its short lengths compiled in, and a short last axis folded away."""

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


def test_lanes_go_along_the_axis_before_a_short_one():
    @ht.kernel
    def roots(out, a):
        out[ht.global_id()] = np.sqrt(a[ht.global_id()])

    a = np.ones((2**14, 3), np.float32)
    source = roots[a.shape].source(a.copy(), a, backend="cpu")
    assert re.search(r"sqrt_float32x\d+", source) and "extent" not in source
