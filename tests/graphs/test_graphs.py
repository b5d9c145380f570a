import gc

import numpy as np
import pytest

import hetero as ht
from benchmarks.small_kernels import grow, raise_to, shrink, unbend
from tests.helpers import add, gather, python, script


@ht.kernel
def increment(a):
    a[ht.global_id()] += 1


@ht.kernel
def scale(a, factor):
    a[ht.global_id()] *= factor


@pytest.mark.parametrize("times", [0, 1, 7, 100, 5000])
def test_a_graph_runs_as_often_as_asked(hetero_device, times):
    a = ht.zeros(100, np.int32)
    with ht.capture() as step:
        increment[100](a)
        increment[50](a)
    assert not a.numpy().any()
    event = step.run(times=times)
    event.wait()
    assert event.done() and step.launches == 2 and step.device is hetero_device
    assert a.numpy().tolist() == [2 * times] * 50 + [times] * 50


def test_copies_fills_and_library_functions_are_recorded(hetero_device):
    source, result = ht.pinned(1000, np.int32), ht.pinned((), np.int64)
    a, factor = ht.empty(1000, np.int32), ht.zeros((), np.int32)
    with ht.capture() as step:
        ht.copy(a, source)
        ones = ht.zeros(1000, np.int32)
        increment[1000](ones)
        add[1000](a, a, ones)
        scale[1000](a, factor)
        sums, pairs = ht.scan(a.copy()), ht.layout.interleave([a, ones])
        a[1:] = a[:-1]
        ht.copy(result, ht.reduce(a))
    for number in (2, 3):
        source[...], factor[...] = np.arange(1000) * number, number
        step.run().wait()
        expected = (source + 1) * number
        assert result == expected[0] + expected[:-1].sum()
        assert np.array_equal(sums.numpy(), expected.cumsum())
        assert np.array_equal(pairs.numpy(), np.c_[expected, np.ones(1000)])


def test_a_pinned_scalar_is_read_by_each_run(hetero_device):
    host, a = ht.pinned((), np.int32), ht.zeros(3, np.int32)
    with ht.capture() as step:
        a[...] = host
    host[...] = 5
    step.run()
    assert a.numpy().tolist() == [5, 5, 5]


def test_a_graph_keeps_its_arrays(hetero_device):
    out = ht.zeros(1000, "f4")
    ones = ht.full(1000, 1.0, "f4")
    with ht.capture() as step:
        add[1000](out, out, ones)
    del ones
    others = [ht.full(1000, 9.0, "f4") for _ in range(4)]
    step.run(times=3000)
    del step
    gc.collect()
    others += [ht.full(1000, 9.0, "f4") for _ in range(4)]
    assert (out.numpy() == 3000).all()


def test_a_graph_can_be_captured_in_another(hetero_device):
    a = ht.zeros(8, np.int32)
    with ht.capture() as inner:
        increment[8](a)
    with ht.capture() as outer:
        inner.run(times=3)
        scale[8](a, 2)
    outer.run(times=2)
    assert outer.launches == 1 and (a.numpy() == 18).all()


@pytest.mark.parametrize("times", [0, 1, 63, 64, 65, 5003])
def test_a_graph_repeated_in_another_runs_that_often(hetero_device, times):
    a, b, seen = ht.zeros(8, np.int64), ht.zeros(8, np.int64), ht.pinned(8, np.int64)
    with ht.capture() as inner:
        increment[8](a)
    with ht.capture() as middle:
        inner.run(times=times)
        ht.copy(b, a)
    with ht.capture() as outer:
        increment[8](a)
        middle.run(times=3)
        scale[8](b, 2)
        ht.copy(seen, b)
    outer.run(times=2).wait()
    assert (a.numpy() == 2 + 6 * times).all() and (seen == 4 + 12 * times).all()


def test_a_repeated_graph_is_recorded_as_a_loop(hetero_device):
    a = ht.zeros(8, np.int64)
    with ht.capture() as inner:
        increment[8](a)
    with ht.capture(fuse=False) as outer:
        inner.run(times=2**40)
    assert outer.launches == 2**40
    assert f"1. {2**35} times:\n     1. increment" in outer.explain()


def test_a_failure_in_a_repeated_graph_is_raised(hetero_device):
    out, table, places = ht.zeros(4, "f4"), ht.zeros(500, "f4"), ht.zeros(4, np.int64)
    with ht.capture() as inner:
        increment[4](places)
        gather[4](out, table, places)
    with ht.capture() as outer:
        inner.run(times=400)
    outer.run().wait()
    with pytest.raises(IndexError, match="table"):
        outer.run().wait()


def test_a_copy_between_devices_cannot_be_captured(other_device):
    here, there = ht.zeros(4, np.float32, "cpu"), ht.zeros(4, np.float32, other_device)
    for attempt in (lambda: ht.copy(here, there), lambda: here.to(other_device)):
        with pytest.raises(ht.Error, match=r"a copy from .* before or after"), ht.capture():
            attempt()


def test_a_failure_names_the_users_line_and_is_raised_by_wait(hetero_device):
    out, table, places = ht.zeros(4, "f4"), ht.zeros(6, "f4"), ht.array(np.array([0, 1, 8, 2]))
    with ht.capture() as step:
        increment[4](places)
        gather[4](out, table, places)
    assert step.launches == 1
    for times in (1, 200):
        places[...] = [0, 1, 8, 2] if times == 1 else -7
        event = step.run(times=times)
        with pytest.raises(
            IndexError, match=r"(?s)`gather`.*`table`.*\(6,\).*table\[places\[i\]\]"
        ):
            event.wait()
    places[...] = 0
    step.run().wait()


@ht.kernel
def chatter(a):
    print(a[ht.global_id()])


REFUSED = {
    "NumPy array": lambda a: increment[4](np.zeros(4, "f4")),
    "unpinned": lambda a: ht.copy(a, np.zeros(4, "f4")),
    "unpinned host": lambda a: ht.copy(np.zeros(4, "f4"), a),
    "unpinned host memory": lambda a: ht.array(np.zeros(4, "f4")),
    "read of an array": lambda a: a.numpy(),
    "a read": lambda a: float(ht.reduce(a)),
    "only recorded": lambda a: ht.copy(a, a.copy()).wait(),
    "List": lambda a: increment[4](ht.List(int)),
    "prints": chatter[4],
    "inside another": lambda a: ht.capture().__enter__(),
    "record": lambda a: ht.Stream().record(),
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_cannot_be_replayed_is_refused_and_the_device_stays_usable(hetero_device, words):
    a = ht.zeros(4, "f4")
    with pytest.raises(ht.Error, match=words), ht.capture() as step:
        increment[4](a)
        REFUSED[words](a)
    with pytest.raises(ht.Error, match="ended in an exception"):
        step.run()
    increment[4](a)
    assert (a.numpy() == 1).all()


def test_a_graph_is_for_one_device(other_device):
    here, there = ht.zeros(4, "f4", "cpu"), ht.zeros(4, "f4", other_device)
    with pytest.raises(ht.DeviceError, match="one graph for each"), ht.capture():
        increment[4](here)
        increment[4](there)


def test_misuse_of_a_graph():
    with ht.capture() as empty, pytest.raises(ht.Error, match="still being captured"):
        empty.run()
    assert empty.launches == 0 and empty.run(3).done()
    with pytest.raises(ValueError, match="times"):
        empty.run(-1)
    with pytest.raises(TypeError, match="times"):
        empty.run(1.5)
    with pytest.raises(ht.Error, match="captured once"), empty:
        pass


def test_a_run_on_exported_memory_ends_before_it_returns():
    a = ht.zeros(1000, device="cpu")
    with ht.capture() as step:
        increment[1000](a)
    seen = np.from_dlpack(a)
    step.run(times=5000)
    assert (seen == 5000).all()


def test_a_long_run_leaves_python_free_and_ctrl_c_stops_it(hetero_device, tmp_path):
    path = script(
        tmp_path,
        """
        import os, signal, threading

        @ht.kernel
        def increment(a):
            a[ht.global_id()] += 1

        a = ht.zeros(64, np.int64)
        with ht.capture() as step:
            increment[64](a)
        event = step.run(times=10**15)
        with ht.Stream():
            assert ht.full(3, 2).numpy().sum() == 6
        assert not event.done()
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            event.wait()
        except KeyboardInterrupt:
            print("interrupted", len(set(a.numpy())))
        try:
            event.wait()
        except ht.Error as error:
            print(error)
        step.run(times=10**15)  # and the process still ends
        """,
    )
    output = python(path, HETERO_DEVICE=hetero_device.name).stdout
    assert "interrupted 1" in output and "stopped by Ctrl-C" in output


def test_a_step_that_overflows_does_so_where_numpy_does(hetero_device):
    count = 10_000
    a, b = np.float32([10 * np.arange(1, count + 1) / count, np.arange(1, count + 1) / 50])
    with np.errstate(all="ignore"):
        grown = np.exp(b * np.sin(a))
        again = (grown ** (1 / b)) ** b
        sine = np.log(again) / b
        expected = np.arcsin(sine)
    is_subnormal = [(each > 0) & (each < np.finfo("f4").tiny) for each in (grown, again)]
    is_clear = ~(is_subnormal[0] | is_subnormal[1] | (abs(abs(sine) - 1) < 1e-5))
    a, b, c = ht.array(a), ht.array(b), ht.empty(count, np.float32)
    with ht.capture() as step:
        for _ in range(2):
            grow[count](c, a, b)
            raise_to[count](c, b)
            shrink[count](c, b)
            unbend[count](c)
    step.run(times=3)
    assert step.launches == 1 and np.isnan(expected[is_clear]).any()
    np.testing.assert_allclose(c.numpy()[is_clear], expected[is_clear], atol=1e-3)


def test_a_failure_is_raised_once_without_waiting_for_later_work(hetero_device):
    out, places, count = ht.zeros(4, "f4"), ht.full(4, 9), ht.zeros(4, "f4")
    with ht.capture() as bad:
        gather[4](out, count, places)
    with ht.capture() as good:
        increment[4](count)
    failed, later = bad.run(), good.run(times=20_000)
    with pytest.raises(IndexError):
        failed.wait()
    later.wait()
    assert (count.numpy() == 20_000).all()
