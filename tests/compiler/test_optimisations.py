"""Kernels that take the compiler's quicker ways, with the inputs that must make it turn back."""

import math
import re

import numpy as np
import pytest

import hetero as ht
from tests import oracle


def sparse(y, starts, columns, x, weights):
    row = ht.global_id()
    total, last = 0, -1
    for k in range(starts[row], starts[row + 1]):
        total += x[columns[k]] * weights[columns[k]]
        last = k
    y[row] = total + last


SPARSE = ht.kernel(sparse)


@pytest.mark.parametrize(
    ("starts", "columns"),
    [([0, 2, 2, 5], [3, 0, 1, 1, 2]), ([0, 2, 4, 5], [3, -1, 1, 0, -4]), ([-3, 1, 0, 5], [1] * 5)],
    ids=["plain", "negative columns", "a negative start"],
)
def test_a_sparse_sum(hetero_device, starts, columns):
    x, weights, y = np.arange(1, 5), np.arange(10, 16), np.zeros(3, int)
    SPARSE[3](y, np.int32(starts), np.int32(columns), x, weights)
    rows = [range(*ends) for ends in zip(starts, starts[1:])]  # noqa: RUF007
    sums = [sum(x[columns[k]] * weights[columns[k]] for k in row) for row in rows]
    assert y.tolist() == [total + [-1, *row][-1] for total, row in zip(sums, rows)]


@pytest.mark.parametrize(
    ("starts", "columns", "length", "words"),
    [
        ([0, 2], [0, 4], 4, "index 4 .* `x`"),
        ([0, 2], [0, -5], 4, "index -5 .* `x`"),
        ([0, 2], [0, 0], 0, "index 0 .* `x`"),
        ([0, 2**31 - 1], [0, 1], 4, "index 2 .* `columns`"),
    ],
)
def test_a_sparse_sum_that_fails(hetero_device, starts, columns, length, words):
    x = np.ones(length, int)
    with pytest.raises(IndexError, match=words):
        SPARSE[1](np.zeros(1, int), np.int32(starts), np.int32(columns), x, np.ones(9, int))


@pytest.mark.parametrize("count", [3, 21], ids=["unrolled", "a loop"])
def test_a_miss_that_all_lanes_share(hetero_device, count):
    @ht.kernel
    def sum_rows(out, choices, table):
        row, column = ht.global_id()
        total = 0
        for k in range(choices.shape[1]):
            total += table[choices[row, k], column]
        out[row, column] = total

    random = np.random.default_rng(0)
    choices, table = random.integers(-1, 30, (256, count)), random.integers(0, 99, (30, 70))
    sum_rows[256, 70](out := np.zeros((256, 70), int), choices, table)
    assert np.array_equal(out, table[choices].sum(axis=1))


def test_an_unrolled_loop_keeps_its_exits_and_its_variables(hetero_device):
    steps = (3, -1, 4, 1, -5)

    @ht.kernel
    def walk(out):
        i, total = ht.global_id(), 0
        for q in range(5):
            if q == i:
                continue
            total += steps[q]
            if total > 6:
                break
        out[i] = 10 * total + q

    walk[6](out := np.zeros(6, int))
    assert out.tolist() == [-6, 72, -16, 14, 73, 73]


def test_a_count_stays_wide_where_it_may_grow(hetero_device):
    @ht.kernel
    def count(out, limit, step):
        small = large = 0
        while small < limit:
            small, large = small + 1, large + step
        out[ht.global_id()] = small + large

    count[20](out := np.zeros(20, int), np.int32(5), 2**30)
    assert (out == 5 + 5 * 2**30).all()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_erf_and_the_reciprocal_root(hetero_device, dtype):
    @ht.kernel
    def both(out, x):
        i = ht.global_id()
        out[0, i], out[1, i] = math.erf(x[i]), 1 / math.sqrt(x[i])

    x = np.r_[np.linspace(-7, 7, 4001), np.geomspace(1e-30, 1e30, 99), -0.0, np.inf, np.nan]
    x, out = x.astype(dtype), np.zeros((2, len(x)), dtype)
    both[len(x)](out, x)
    with np.errstate(all="ignore"):
        expected = [list(map(math.erf, x)), 1 / np.sqrt(x.astype(float))]
    np.testing.assert_allclose(out, expected, rtol=8 * np.finfo(dtype).eps)
    assert np.signbit(out[0, -3])


def along_rows(totals, rows, ends, weights):
    i = ht.global_id()
    total = 0
    for k in range(ends[i, 0], ends[i, 1]):
        total = total * 3 % 1009 + rows[i, k] * weights[k]
        rows[i, k] += total
    for k in range(rows.shape[1]):
        total = total * 5 % 1009 + rows[i, k]
    for k in range(1, rows.shape[1]):
        rows[i, k] += rows[i, k - 1]
    for k in range(ends[i, 0], ends[i, 1]):
        total = total * 7 % 1009 + weights[k]
    totals[i] = total


ALONG_ROWS = ht.kernel(along_rows)


@pytest.mark.parametrize("columns", [slice(None), slice(23), slice(1, None)], ids=str)
def test_rows_of_any_start_and_length_are_walked_in_order(hetero_device, columns):
    random = np.random.default_rng(0)
    ends = np.int32([(start, stop) for start in range(-2, 9) for stop in range(24)])
    whole, weights = random.integers(0, 99, (len(ends), 24), np.int32), np.arange(24, dtype="i4")
    rows, totals = ht.array(whole)[:, columns], ht.zeros(len(ends), int)
    ALONG_ROWS[len(ends)](totals, rows, ends, weights)
    expected = np.zeros(len(ends), int), whole[:, columns]
    oracle.run(along_rows, (len(ends),), *expected, ends, weights)
    assert [totals.numpy().tolist(), rows.numpy().tolist()] == [each.tolist() for each in expected]


def test_a_gpu_loads_four_rounds_of_a_loop_at_once():
    @ht.kernel
    def spread_out(out, points):
        i, total = ht.global_id(), 0.0
        for j in range(len(points)):
            total += points[j, 0] * points[j, 1] - points[j, 2] * i
        out[i] = total

    arrays = np.zeros(9, np.float32), np.zeros((300, 3), np.float32)
    assert spread_out[9].source(*arrays, backend="opencl").count("*(global float4 *)") == 3


def test_points_of_each_length(hetero_device):
    @ht.kernel
    def weigh(out, points):
        i, total = ht.global_id(), 0
        for j in range(len(points)):
            total += (points[j, 0] + 2 * points[j, 1] + 3 * points[j, -1]) * (i + j)
        out[i] = total

    for length in (2, 3, 4):
        points, out = np.arange(301 * length, dtype="i4").reshape(-1, length), np.zeros(20, int)
        weigh[20](out, points)
        sums = points[:, [0, 1, -1]] @ [1, 2, 3]
        assert out.tolist() == [sums @ (i + np.arange(301)) for i in range(20)]


@ht.kernel(precision="exact")
def running_sums(out, rows):
    i, total = ht.global_id(), out.dtype.type(0)
    for k in range(rows.shape[1]):
        total += rows[i, k] * out.dtype.type(0.1)
        out[i, k] = total


@pytest.mark.parametrize(("result", "dtype"), [("f4", "f4"), ("f8", "f8"), ("f4", "u1")])
def test_lanes_that_each_walk_a_row(hetero_device, result, dtype):
    random = np.random.default_rng(0)
    rows = random.uniform(0, 200, (70, 23)).astype(dtype)
    out = np.zeros(rows.shape, result)
    running_sums[70](out, rows)
    assert np.array_equal(out, np.cumsum(rows * out.dtype.type(0.1), axis=1))
    assert "store_rows" in running_sums[70].source(out, rows, backend="cpu")


def test_a_walk_down_columns(hetero_device):
    @ht.kernel
    def turn(out, a):
        plane, i, j = ht.global_id()
        out[plane, i, j] += a[plane, max(j - 1, 0), i] + j

    a, out = np.arange(2 * 150 * 301).reshape(2, 150, 301), np.zeros((2, 301, 150), int)
    turn[out.shape](out, a)
    assert np.array_equal(out, a[:, [0, *range(149)]].transpose(0, 2, 1) + np.arange(150))


def test_only_what_is_never_written_is_loaded_once(hetero_device):
    @ht.kernel
    def twice(out, points, weights):
        i = ht.global_id()
        for k in range(3):
            if weights[i] > 2:
                points[i, k] += weights[i]
            out[i, k] = points[i, k] + weights[i]

    points, weights = np.arange(900).reshape(300, 3), np.arange(300) % 5
    expected, out = points + (weights * (1 + (weights > 2)))[:, None], np.zeros_like(points)
    twice[300](out, points, weights)
    assert np.array_equal(out, expected)
    source = twice[300].source(out, points, weights, backend="opencl")
    assert len(re.findall(r"= weights_\d+\[", source)) == 1
