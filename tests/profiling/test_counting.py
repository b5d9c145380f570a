"""Each way to launch or to copy is counted once, and gives the result that it always does."""

import threading

import numpy as np
import pytest

import hetero as ht
from hetero.runtime import launcher
from hetero.runtime.device import submission
from hetero.runtime.device.devices import state_of
from tests.helpers import add, define, gather

N = 4096


@ht.kernel
def scale(out, a):
    out[ht.global_id()] = 2 * a[ht.global_id()]


@ht.kernel
def bump(a):
    a[ht.global_id()] += 1


@ht.kernel
def churn(a, rounds):
    x = a[ht.global_id()]
    for _ in range(rounds):
        x = np.sin(x) + 1
    a[ht.global_id()] = x


@ht.kernel
def smooth(out, a):
    i, j = ht.global_id()
    out[i + 1, j + 1] = 0.25 * (a[i, j + 1] + a[i + 2, j + 1] + a[i + 1, j] + a[i + 1, j + 2])


def ones(count, length=N):
    return [ht.full(length, 1, np.float32) for _ in range(count)]


def calls(rows):
    return {row.name: row.calls for row in rows}


def test_rows_have_the_most_time_first(hetero_device):
    a, b = ones(2)
    bump[N](b)  # a driver may do some loading in a kernel's first launch
    with ht.profile() as report:
        for _ in range(3):
            bump[N](a)
        churn[N](b, 10_000)
    assert [(row.name, row.calls) for row in report.rows] == [("churn", 1), ("bump", 3)]
    assert report.rows[0].seconds > report.rows[1].seconds > 0
    assert (a.numpy() == 4).all()


def test_stubs_serve_a_profile_and_forget_it(hetero_device, monkeypatch):
    (a,) = ones(1)
    for _ in range(100):
        bump[N](a)
    monkeypatch.setattr(launcher, "submit", None)  # the slow way
    with ht.profile() as report:
        for _ in range(3000):
            bump[N](a)
    bump[N](a)
    assert calls(report.rows) == {"bump": 3000}
    assert report.rows[0].nbytes == 3000 * 2 * a.nbytes
    assert (a.numpy() == 3102).all()


def test_changing_lengths(hetero_device):
    (a,) = ones(1)
    lengths = range(1000, 1100)
    with ht.profile() as report:
        for length in lengths:
            bump[length](a[:length])
    assert calls(report.rows) == {"bump": 100}
    assert report.rows[0].nbytes == pytest.approx(8 * sum(lengths), abs=1)
    assert a.numpy()[[0, 1098, 1099]].tolist() == [101, 2, 1]


def test_bytes_are_those_that_are_touched(hetero_device):
    out, a, b = ones(3)
    (table,), places = ones(1, 2**20), ht.zeros(4, np.int32)
    with ht.profile() as report:
        add[100](out, a, b)
        gather[4](out, table, places)
    nbytes = {row.name: row.nbytes for row in report.rows}
    assert nbytes["add"] == 3 * 400
    assert 3 * 16 <= nbytes["gather"] < table.nbytes / 100


@pytest.mark.parametrize("times", [1, 700])
@pytest.mark.parametrize("fuse", [True, False])
def test_runs_of_a_graph(hetero_device, fuse, times):
    a, b = ones(2)
    with ht.capture(fuse=fuse) as graph:
        bump[N](a)
        scale[N](b, a)
    with ht.profile() as report:
        graph.run(times)
        graph.run()
    graph.run()
    names = ["bump + scale"] if fuse else ["bump", "scale"]
    assert calls(report.rows) == dict.fromkeys(names, times + 1)
    assert (b.numpy() == 2 * (times + 3)).all()


def test_a_kernel_that_is_fused_with_itself(hetero_device):
    (a,) = ones(1)
    with ht.capture() as graph:
        bump[N](a)
        bump[N](a)
    with ht.profile() as report:
        graph.run(3)
    assert calls(report.rows) == {"bump x2": 3}


def test_ctrl_c_stops_an_endless_graph(hetero_device):
    (a,) = ones(1)
    with ht.capture() as graph:
        bump[N](a)
    with ht.profile() as report:
        event = graph.run(10**15)
        submission.end_all()  # as Ctrl-C does
    with pytest.raises(ht.Error, match="stopped"):
        event.wait()
    assert sum(calls(report.rows).values()) == a.numpy()[0] - 1


def test_a_graph_with_a_copy_and_an_inner_graph(hetero_device):
    (a,), host = ones(1), ht.pinned(N, np.float32)
    with ht.profile() as report:
        with ht.capture() as inner:
            bump[N](a)
        with ht.capture(fuse=False) as outer:
            inner.run(100)
            ht.copy(host, a)
        outer.run(3)
    assert (calls(report.rows), calls(report.copies)) == ({"bump": 300}, {"download": 3})
    assert (host == 301).all()


def test_a_failure_in_a_graph_is_raised(hetero_device):
    out, table = ones(2)
    places = ht.full(N, N, np.int32)
    with ht.capture() as graph:
        gather[N](out, table, places)
    with pytest.raises(IndexError, match="gather"), ht.profile() as report:
        graph.run(2).wait()
    assert calls(report.rows) == {"gather": 2}


def test_steps_of_a_stencil(hetero_device):
    start, shape = np.random.default_rng(0).random((2050, 2050), np.float32), (2048, 2048)

    def graph_on(a, b):
        with ht.capture() as graph:
            smooth[shape](b, a)
            smooth[shape](a, b)
        return graph

    a, b, c, d = (ht.array(start) for _ in range(4))
    graph_on(a, b).run(8).wait()
    graph = graph_on(c, d)
    with ht.profile() as report:
        graph.run(8)
    np.testing.assert_array_equal(c.numpy(), a.numpy())
    found = calls(report.rows)
    assert found.get("smooth") == 16 or "steps of smooth" in found


def test_an_expression_is_charged_to_where_it_was_written(hetero_device):
    a, b = ones(2)
    before = np.cos(a)
    with ht.profile() as report:
        inside = np.sin(a * b)
    assert calls(report.rows) == {"expression_multiply_sin": 1}
    np.testing.assert_allclose((inside / before).numpy(), np.tan(1), rtol=1e-5)


def test_a_list(hetero_device):
    keep = define("""
        @ht.kernel
        def keep(found, a):
            if a[ht.global_id()] > 0:
                found.append(ht.global_id())
    """)
    (a,), found = ones(1), ht.List(np.int64)
    with ht.profile() as report:
        for _ in range(4):
            keep[N](found, a)
    assert len(found) == 4 * N
    assert calls(report.rows)["keep"] >= 4


def test_tiles(hetero_device):
    out, a = np.zeros(N, np.float32), np.arange(N, dtype=np.float32)
    with ht.profile() as report, ht.spread([hetero_device], tile=N // 4):
        scale[N](out, a)
    np.testing.assert_array_equal(out, 2 * a)
    assert calls(report.rows) == {"scale": 4}
    assert report.rows[0].nbytes == 2 * a.nbytes
    moved = {row.name: row.nbytes for row in report.copies}
    expected = {"upload of tiles": a.nbytes, "download of tiles": a.nbytes}
    assert moved == ({} if state_of(hetero_device).is_host else expected)


def test_time_steps(hetero_device):
    with ht.spread([hetero_device]) as run:
        a = run.array(np.zeros(N, np.float32))
        for _ in range(4):
            bump[N](a)
        with ht.profile() as report:
            for _ in range(10):
                bump[N](a)
        assert (a.numpy() == 14).all()
    assert report.rows[0].name == "bump"
    assert report.rows[0].nbytes == 10 * 2 * 4 * N


def test_copies_are_listed_apart(hetero_device):
    host, (b,) = np.ones(N, np.float32), ones(1)
    with ht.profile() as report:
        ht.copy(b, ht.array(host))
        ht.copy(host, b)
    moved = {row.name: (row.calls, row.nbytes) for row in report.copies}
    assert moved["upload"] == moved["download"] == (1, host.nbytes)
    assert all(row.seconds > 0 for row in report.copies)


def test_streams_keep_their_order(hetero_device):
    (a,), streams = ones(1), [ht.Stream(), ht.Stream()]
    with ht.profile() as report:
        for turn in range(40):
            with streams[turn % 2]:
                bump[N](a)
    assert calls(report.rows) == {"bump": 40}
    assert (a.numpy() == 41).all()


def test_other_threads_are_left_out(hetero_device):
    a, b = ones(2)
    with ht.profile() as report:
        thread = threading.Thread(target=scale[N], args=(b, a))
        thread.start()
        thread.join()
        bump[N](a)
    assert calls(report.rows) == {"bump": 1}


def test_an_outer_profile_includes_an_inner_one(hetero_device):
    (a,) = ones(1)
    with ht.profile() as outer:
        bump[N](a)
        with ht.profile() as inner:
            bump[N](a)
            bump[N](a)
        bump[N](a)
    assert (calls(outer.rows), calls(inner.rows)) == ({"bump": 4}, {"bump": 2})
    assert outer.rows[0].seconds > inner.rows[0].seconds


@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt])
def test_an_exception_ends_it(hetero_device, kind):
    (a,), report = ones(1), ht.profile()

    def fail():
        with report:
            bump[N](a)
            raise kind

    with pytest.raises(kind):
        fail()
    bump[N](a)
    assert calls(report.rows) == {"bump": 1}


def test_stubs_give_way_to_a_debugger_inside_a_profile(hetero_device):
    blow_up = define("""
        @ht.kernel
        def blow_up(out, a):
            out[ht.global_id()] = a[ht.global_id()] / a[ht.global_id()]
    """)
    out, a = ht.zeros(N, np.float32), ht.zeros(N, np.float32)
    with ht.profile() as report:
        for _ in range(100):
            blow_up[N](out, a)
        with pytest.raises(ht.DebugError, match="blow_up"), ht.debug():
            blow_up[N](out, a)
    assert calls(report.rows)["blow_up"] >= 100
