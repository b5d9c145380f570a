import gc
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hetero as ht
from hetero.runtime.device.devices import state_of
from tests.helpers import add, gather

LENGTH = 2**14


@ht.kernel
def churn(out, a, rounds):
    """Slow enough that work on another stream would overtake it."""
    i = ht.global_id()
    value = a[i]
    for _ in range(rounds):
        value = (value ^ (value >> 7)) * np.uint32(1664525) + np.uint32(1)
    out[i] = value


def churned(values, rounds):
    for _ in range(rounds):
        values = (values ^ (values >> 7)) * np.uint32(1664525) + np.uint32(1)
    return values


def start():
    return np.arange(LENGTH, dtype=np.uint32)


def test_a_stream_makes_its_device_current(hetero_device):
    stream = ht.Stream()
    assert stream.device is hetero_device
    with ht.device("cpu"), stream as same:
        assert same is stream
        assert ht.current_device() is ht.empty(1).device is hetero_device


ACTIONS = ("churn", "add", "copy", "fill", "renew", "read", "graph", "wait", "upload")
ARRAY, STREAM = st.integers(0, 3), st.integers(0, 3)


@given(st.lists(st.tuples(st.sampled_from(ACTIONS), STREAM, ARRAY, ARRAY), min_size=8, max_size=30))
def test_a_program_on_many_streams_gives_what_it_gives_in_order(hetero_device, program):
    streams = [hetero_device, *(ht.Stream() for _ in range(3))]
    expected = [start() + number for number in range(4)]
    arrays = list(map(ht.array, expected))
    for action, stream, to, source in program:
        with streams[stream]:
            if action == "churn":
                churn[LENGTH](arrays[to], arrays[source], 200)
                expected[to] = churned(expected[source], 200)
            elif action == "add":
                add[LENGTH](arrays[to], arrays[to], arrays[source])
                expected[to] = expected[to] + expected[source]
            elif action == "copy":
                ht.copy(arrays[to], arrays[source])
                expected[to] = expected[source]
            elif action == "fill":
                arrays[to][...] = source
                expected[to] = np.full(LENGTH, source, np.uint32)
            elif action == "upload":
                ht.copy(arrays[to], start())
                expected[to] = start()
            elif action == "renew":  # the old array is dropped while it may be in use
                arrays[to], expected[to] = arrays[source].copy(), expected[source]
            elif action == "read":
                assert np.array_equal(arrays[source].numpy(), expected[source])
            elif action == "graph":
                with ht.capture() as graph:
                    churn[LENGTH](arrays[to], arrays[to], 5)
                    add[LENGTH](arrays[to], arrays[to], arrays[source])
                graph.run(times=1 + 12 * source)
                for _ in range(1 + 12 * source):
                    expected[to] = churned(expected[to], 5)
                    expected[to] = expected[to] + expected[source]
            elif stream and source:
                streams[stream].wait(streams[source].record())
    for array, values in zip(arrays, expected):
        assert np.array_equal(array.numpy(), values)


def test_an_array_dropped_in_flight_is_not_given_to_another_stream(hetero_device):
    first, second, out = ht.Stream(), ht.Stream(), ht.empty(LENGTH, np.uint32)
    for _ in range(3):
        with first:
            source = ht.array(start())
            churn[LENGTH](out, out, 20_000)
            churn[LENGTH](out, source, 1)
        del source
        with second:
            others = [ht.full(LENGTH, 7, np.uint32) for _ in range(4)]
        assert np.array_equal(out.numpy(), churned(start(), 1))
        assert (others[0].numpy() == 7).all()


def test_events_time_the_work_between_them(hetero_device):
    stream, a = ht.Stream(), ht.array(start())
    churn[LENGTH](a, a, 1)
    began = time.perf_counter()
    with stream:
        before = stream.record()
        churn[LENGTH](a, a, 50_000)
        after = stream.record()
    seconds = after.seconds_since(before)
    assert before.done() and after.done()
    assert 1e-5 < seconds <= 1.1 * (time.perf_counter() - began)
    assert before.seconds_since(after) == pytest.approx(-seconds)


def test_a_stream_waits_for_an_event_of_another_device(other_device):
    theirs, ours = ht.Stream(other_device), ht.Stream("cpu")
    host, out = ht.pinned(LENGTH, np.uint32, other_device), np.empty(LENGTH, np.uint32)
    with theirs:
        a = ht.array(start())
        churn[LENGTH](a, a, 2000)
        ours.wait(arrived := ht.copy(host, a))
    with ours:
        churn[LENGTH](out, host, 1)
    assert np.array_equal(out, churned(start(), 2001))
    with pytest.raises(ht.DeviceError, match="clocks"):
        ours.record().seconds_since(arrived)


@pytest.mark.parametrize("wait", ["event", "stream", "device", "read", "dropped"])
def test_a_failure_on_a_stream_is_raised_once_by_any_wait(hetero_device, wait):
    stream, out, places = ht.Stream(), ht.zeros(4), ht.array(np.array([0, 1, 9, 2]))
    with pytest.raises(IndexError, match="table"):
        with stream:
            gather[4](out, ht.zeros(4), places)
        if wait == "dropped":
            del stream
            gc.collect()
            ht.Stream().synchronize()
        {
            "event": lambda: stream.record().wait(),
            "stream": lambda: ht.Stream.synchronize(stream),
            "read": out.numpy,
        }.get(wait, ht.synchronize)()
    ht.synchronize()


def test_threads_have_streams_of_their_own(hetero_device):
    shared, results = ht.array(start()), {}

    def work(number):
        with ht.Stream(hetero_device):
            for _ in range(20):
                out = ht.empty(LENGTH, np.uint32)
                churn[LENGTH](out, shared, number)
            results[number] = out

    threads = [threading.Thread(target=work, args=(number,)) for number in range(1, 5)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert all(
        np.array_equal(results[each].numpy(), churned(start(), each)) for each in range(1, 5)
    )


def test_dropped_streams_leave_no_queues_behind(hetero_device):
    before = len(state_of(hetero_device).streams)
    for _ in range(50):
        with ht.Stream() as stream:
            ht.zeros(4)
        stream.synchronize()
    assert len(state_of(hetero_device).streams) <= before + 3


def test_only_events_can_be_waited_for():
    stream = ht.Stream("cpu")
    with pytest.raises(TypeError, match=r"stream\.record\(\)"):
        stream.wait(stream)
    with pytest.raises(TypeError, match="earlier"):
        stream.record().seconds_since(0.0)
