"""A CPU makes plain updates in place of scattered atomics, and never loses one."""

import threading

import numpy as np
import pytest

import hetero as ht
from hetero.compiler.scheduling.scatters import ALONE, ATOMICALLY, IN_COPIES, Scattering

WAYS = pytest.mark.parametrize("way", [ATOMICALLY, ALONE, IN_COPIES])


@pytest.fixture(autouse=True)
def on_the_cpu():
    with ht.device("cpu"):
        yield


def scatter(totals, tops, keys, values):
    i = ht.global_id()
    ht.atomic_add(totals, keys[i], values[i])
    ht.atomic_max(tops, keys[i], values[i])


def add_rows(totals, keys, rows):
    i, j = ht.global_id()
    ht.atomic_add(totals, (keys[i], j), rows[i, j])


def check_scatter(kernel, length, count):
    """The two targets are interleaved, and one runs backwards."""
    generator = np.random.default_rng(count)
    keys = generator.integers(-length, length, count, np.int32)
    values = generator.integers(-9, 9, count).astype(np.float32)
    values[::1001] = np.nan
    results, expected = np.ones((2, length, 3), np.float32)
    with np.errstate(invalid="ignore"):
        np.add.at(expected[:, 0], keys, values)
        np.maximum.at(expected[::-1, 1], keys, values)
    arguments = (results[:, 0], results[::-1, 1], keys, values)
    kernel[count](*arguments)
    np.testing.assert_array_equal(results, expected)
    return arguments


@pytest.mark.parametrize(
    ("name", "sign"),
    [("scatter_without_atomics", "prefetch"), ("wrap_indices_rarely", "from_start")],
)
def test_it_fires_and_results_hold_without_it(name, sign, monkeypatch):
    for off in ("", name):
        monkeypatch.setenv("HETERO_DISABLE_PASSES", off)
        arguments = check_scatter(kernel := ht.kernel(scatter), 50_001, 70_001)
        assert (sign in kernel[70_001].source(*arguments, backend="cpu")) == (not off)


@WAYS
def test_each_way_at_awkward_sizes(way, monkeypatch):
    monkeypatch.setattr(Scattering, "quickest_way", lambda *_: way)
    kernel = ht.kernel(scatter)
    for length, count in [(20_011, 16_385), (17_001, 300_007)]:
        arguments = check_scatter(kernel, length, count)
    arguments[2][-5] = -17_002
    with pytest.raises(IndexError, match="-17002"):
        kernel[300_007](*arguments)
    check_scatter(kernel, 17_001, 300_007)


@pytest.mark.parametrize("way", [ATOMICALLY, ALONE])
def test_an_array_that_is_too_large_to_copy(way, monkeypatch):
    monkeypatch.setattr(Scattering, "quickest_way", lambda *_: way)
    arguments = check_scatter(kernel := ht.kernel(scatter), 2**20 + 1, 20_001)
    assert "updates a copy" not in str(kernel[20_001].explain(*arguments))


@WAYS
def test_whole_rows(way, monkeypatch):
    monkeypatch.setattr(Scattering, "quickest_way", lambda *_: way)
    generator = np.random.default_rng(0)
    keys, rows = generator.integers(0, 301, 3001), generator.integers(0, 9, (3001, 37))
    totals, expected = np.zeros((2, 301, 37), int)
    np.add.at(expected, keys, rows)
    ht.kernel(add_rows)[rows.shape](totals, keys, rows)
    assert np.array_equal(totals, expected)


def test_memory_that_other_processes_may_update_gets_real_atomics(tmp_path):
    keys, rows = np.arange(3001) % 301, np.ones((3001, 37))
    launch, own = ht.kernel(add_rows)[rows.shape], np.zeros((301, 37))
    mapped = np.asarray(np.memmap(tmp_path / "totals", own.dtype, "w+", shape=own.shape))
    assert "plain updates" in str(launch.explain(own, keys, rows))
    assert "plain updates" not in str(launch.explain(mapped, keys, rows))
    for _ in range(3):
        launch(own, keys, rows)
    assert launch._stubs and not any(stub((mapped, keys, rows)) for stub in launch._stubs)


def test_launches_from_several_threads_lose_no_update():
    @ht.kernel
    def count(counts, keys):
        ht.atomic_add(counts, keys[ht.global_id()], 1)

    def repeat(length):
        with ht.device("cpu"):
            for _ in range(50):
                count[length](counts, keys)

    counts, keys = np.zeros(2**14, np.int32), np.arange(2**19) % 3
    lengths = (2**19, 2**15, 1000)
    for length in lengths:
        count[length](np.zeros_like(counts), keys)
    threads = [threading.Thread(target=repeat, args=[each]) for each in lengths]
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    assert counts.sum() == 50 * sum(lengths)
