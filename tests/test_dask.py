import os
import signal
import threading

import numpy as np
import pytest

import hetero as ht
from tests.helpers import define, gather

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            env={"HETERO_DEVICE": "cpu", "HETERO_NUM_THREADS": "1"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_a_notebooks_kernel_travels_with_its_helpers(client):
    blur = define(
        """
        def pair(a, i, j):
            return a[i, j] + a[max(i - 1, 0), j]

        @ht.kernel
        def blur(out, a, counts, change):
            i, j = ht.global_id()
            out[i, j] += change(pair(a, i, j))
            ht.atomic_add(counts, j % 2, 1)
        """
    )
    a, out, counts = (
        np.random.default_rng(0).random((600, 500)),
        np.ones((600, 500)),
        np.zeros(2, int),
    )
    with ht.spread(client, tile=(200, 300)) as run:
        blur[a.shape](out, a, counts, define("def double(x):\n    return 2 * x"))
    assert np.allclose(out, 1 + 2 * (a + np.r_[a[:1], a[:-1]])) and (counts == 150_000).all()
    assert sum(run.tiles.values()) == 6 and len(run.tiles) == 2 and all(run.tiles.values())
    assert np.allclose(ht.linalg.matvec(a, a[0], tile=(256, 256), devices=client), a @ a[0])
    with pytest.raises(IndexError, match=r"table\[places\[i\]\]"), ht.spread(client):
        gather[10](np.zeros(10), np.zeros(4), np.arange(10))


def test_lists_and_tasks(client):
    names = {
        "odd": define(
            "def odd(found):\n    if ht.global_id() % 2:\n        found.append(ht.global_id())"
        )
    }
    found = ht.List(np.int32, capacity=1)
    with ht.spread(client, tile=300):
        ht.kernel(names["odd"])[1000](found)
    assert found.numpy().tolist() == [*range(1, 1000, 2)]
    task = define(
        """
        def task(count):
            kernel[count](found := ht.List(np.int32))
            return len(found), 1 // (9 - count)
        """,
        kernel=ht.kernel(names["odd"]),
    )
    results = ht.imap(task, range(20), devices=client)
    assert [next(results)[0] for _ in range(9)] == [each // 2 for each in range(9)]
    with pytest.raises(ZeroDivisionError):
        next(results)


@ht.kernel
def slow_lookup(out, table):
    i = ht.global_id()
    place = i % len(table)
    for _ in range(300):
        place = table[place]
    out[i] += place


def test_a_result_that_is_slow_to_fetch_or_cannot_be_pickled(client, monkeypatch):
    monkeypatch.setattr("hetero.spreading.remote._GLANCE", 0.002)
    assert next(ht.imap(np.ones, [2**22], devices=client)).sum() == 2**22
    with pytest.raises(TypeError, match="cannot be copied or pickled"):
        next(ht.imap(ht.List, [int], devices=client))


def test_killed_workers_cost_only_time(client):
    table, out = np.roll(np.arange(100_000), -1), np.ones(400_000, int)
    victims, has_ended = list(client.run(os.getpid).values()), threading.Event()

    def kill_when_under_way():
        while not run.timeline and not has_ended.wait(0.002):
            pass
        for victim in victims:
            os.kill(victim, signal.SIGKILL)

    with pytest.warns(ht.KernelWarning, match="Dask"), ht.spread(client, tile=10_000) as run:
        killer = threading.Thread(target=kill_when_under_way)
        killer.start()
        try:
            slow_lookup[out.shape](out, table)
        finally:
            has_ended.set()
            killer.join()
    assert np.array_equal(out, 1 + (np.arange(len(out)) + 300) % len(table))
    assert sum(run.tiles.values()) == 40
