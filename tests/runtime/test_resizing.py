"""Launches whose lengths keep changing take a stub, which must notice all that matters."""

import numpy as np
import pytest

import hetero as ht
from hetero.runtime import launcher
from tests import helpers

LENGTHS = range(60, 40, -1)


def anew(kernel, **options):
    return ht.kernel(**options)(kernel.__wrapped__)


def test_slices_and_a_triangle_seldom_take_the_slow_path(hetero_device, monkeypatch):
    @ht.kernel
    def eliminate(rest, column, row):
        i, j = ht.global_id()
        rest[i, j] -= column[i] * row[j] / row[-1]

    slow, submit = [], launcher.submit
    monkeypatch.setattr(launcher, "submit", lambda *given: slow.append(1) or submit(*given))
    expected = np.random.default_rng(0).random((256, 256), np.float32) + 99 * np.eye(
        256, dtype="f4"
    )
    a = ht.array(expected)
    for k in range(255, 0, -4):
        eliminate[k, k](a[:k, :k], a[:k, k], a[k, : k + 1])
        expected[:k, :k] -= np.outer(expected[:k, k], expected[k, :k]) / expected[k, k]
    assert np.allclose(a.numpy(), expected, atol=1e-4) and len(slow) < 10


def test_a_failure_gives_the_shape_of_its_own_launch(hetero_device):
    gather, add = anew(helpers.gather), anew(helpers.add)
    out, table, places = ht.zeros(60, int), ht.array(np.arange(60)), ht.array(np.arange(60))
    for n in LENGTHS:
        gather[n](out[:n], table[:n], places[:n])
        add[n](out[:n], out[:n], table[:n])
    assert np.array_equal(out.numpy(), 2 * np.arange(60))
    with pytest.raises(IndexError, match=r"33.*\(33,\)"):
        gather[34](out[:34], table[:33], places[:34])
        gather[35](out[:35], table[:35], places[:35])
        ht.synchronize()
    with pytest.raises(IndexError, match=r"\(30,\)"):
        add[31](out[:31], out[:31], table[:30])
        ht.synchronize()
    add[0](out[:0], out[:0], table[:0])


@pytest.mark.parametrize("step", [1, -1])
def test_arrays_may_grow_into_each_other(hetero_device, step):
    add, expected = anew(helpers.add), np.arange(200)
    whole = ht.array(expected)
    for n in range(40, 80, 4):
        for each in (whole[::step], expected[::step]):
            out, a = each[64 : 64 + n], each[:n]
            add[n](out, a, a) if isinstance(each, ht.Array) else np.add(a, a, out=out)
    assert np.array_equal(whole.numpy(), expected)


def test_what_a_shape_may_not_be_is_still_refused():
    @ht.kernel
    def mark(flags):
        flags[ht.global_id(0)] = 1

    @ht.kernel
    def count_cells(totals):
        i, j = ht.global_id()
        totals[i] += j + 1

    @ht.kernel(group=4)
    def total(out):
        out[ht.global_id()] = ht.group_sum(1)

    @ht.kernel
    def number(out):
        i, j = ht.global_id()
        out[i, j] = j

    totals = np.zeros(600, int)
    with ht.device("cpu"):
        for n in LENGTHS:
            mark[n, 1](totals)
            count_cells[n, 1](totals)
            total[4 * n](np.zeros(4 * n, int))
            number[n, 2](np.lib.stride_tricks.as_strided(totals[100:], (n, 2), (16, 8)))
        with pytest.raises(ValueError, match="never asks"):
            mark[39, 2](totals)
        with pytest.raises(ht.CompileError, match="same element"):
            count_cells[39, 2](totals)
        with pytest.raises(ValueError, match="multiple of group"):
            total[158](np.zeros(158, int))
        with pytest.raises(ValueError, match="overlap each"):
            number[39, 3](np.lib.stride_tricks.as_strided(totals[100:], (39, 3), (16, 8)))
    assert totals[0] == 2


def test_a_vector_of_another_length_is_compiled_anew(hetero_device):
    @ht.kernel
    def double(out, points):
        out[ht.global_id()] = 2 * points[ht.global_id()]

    out, points = ht.zeros((60, 4), int), ht.full((60, 4), 1, int)
    for n in LENGTHS:
        double[n](out[:n, :2], points[:n, :2])
    double[39](out[:39, :3], points[:39, :3])
    assert out.numpy().sum(axis=0).tolist() == [120, 120, 78, 0]


def test_records_of_changing_number(hetero_device):
    @ht.kernel
    def measure(records):
        records[ht.global_id()].y = len(records)

    records = ht.zeros(60, [("x", "i4"), ("y", "i4")])
    for n in LENGTHS:
        measure[n](records[:n])
    assert records.numpy()["y"].tolist() == [41] * 41 + [*range(42, 61)]
