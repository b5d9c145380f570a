"""Threads that share a device, and its default stream."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import hetero as ht
from hetero.runtime.device.devices import state_of
from tests.helpers import gather, python, script


@ht.kernel
def increment(a):
    a[ht.global_id()] += 1


@contextmanager
def thread_on(device):
    """Gives a function that makes a call on one other thread, which lives on between calls."""

    def within(function, *arguments):
        with device:
            return function(*arguments)

    with ThreadPoolExecutor(1) as pool:
        yield lambda *call: pool.submit(within, *call).result()


class Lookup:
    def __init__(self, last):
        self.out, self.table = ht.zeros(4, np.float32), ht.full(4, 7, np.float32)
        self.places = ht.array(np.array([0, 1, 2, last]))

    def launch(self):
        gather[4](self.out, self.table, self.places)

    def queue(self, way):
        """Returns before any failure is raised."""
        if way == "graph":
            with ht.capture() as graph:
                self.launch()
            return graph.run()
        if ht.current_device().name == "cpu":
            pytest.skip("a launch on the CPU raises at once")
        if way == "repeat":
            self.places, bad = ht.zeros(4, np.int64), self.places
            for _ in range(3):
                self.launch()
            self.places = bad
        return self.launch()


WAYS = pytest.mark.parametrize("way", ["launch", "repeat", "graph"])


@WAYS
def test_a_failure_reaches_its_own_thread_and_no_other(hetero_device, way):
    bad, good = Lookup(9), Lookup(3)
    with thread_on(hetero_device) as other:
        other(bad.queue, way)
        good.queue(way)
        assert good.out.numpy().tolist() == [7] * 4
        ht.copy(np.empty(4, np.float32), good.out).wait()
        ht.synchronize()
        with pytest.raises(IndexError, match="table"):
            other(bad.out.numpy)
        other(ht.synchronize)


def test_threads_that_run_one_graph_have_their_own_failures(hetero_device):
    lookup = Lookup(9)
    with ht.capture() as graph:
        lookup.launch()
    with thread_on(hetero_device) as other:
        other(graph.run)
        lookup.places[3] = 3
        graph.run().wait()
        assert lookup.out.numpy().tolist() == [7] * 4
        with pytest.raises(IndexError):
            other(ht.synchronize)


@WAYS
@pytest.mark.parametrize("has_stream", [False, True])
def test_no_thread_reads_what_a_failed_launch_left(hetero_device, way, has_stream):
    bad = Lookup(9)
    with thread_on(ht.Stream() if has_stream else hetero_device) as other:
        event = other(bad.queue, way)
        for use in [bad.out.numpy] + ([event.wait] if event else []):
            with pytest.raises(IndexError, match="Another thread"):
                use()
        with pytest.raises(IndexError):
            other(ht.synchronize)
    ht.synchronize()


@WAYS
@pytest.mark.parametrize("wait", ["synchronize", "read"])
def test_the_failure_of_an_ended_thread_is_raised_once(hetero_device, way, wait):
    bad, good = Lookup(9), Lookup(3)
    with thread_on(hetero_device) as other:
        other(bad.queue, way)
    with thread_on(hetero_device) as newcomer:
        newcomer(good.queue, way)
        assert newcomer(good.out.numpy).tolist() == [7] * 4
    with pytest.raises(IndexError, match="table"):
        ht.synchronize() if wait == "synchronize" else bad.out.numpy()
    ht.synchronize()


def test_short_threads_leave_nothing_behind(hetero_device):
    good, error_logs = Lookup(3), state_of(hetero_device).stream._error_logs.every
    before = len(error_logs)
    for _ in range(30):
        with thread_on(hetero_device) as other:
            other(good.launch)
        assert good.out.numpy().tolist() == [7] * 4
    assert len(error_logs) <= before + 2


@pytest.mark.parametrize("length", [64, 2**17])
def test_threads_on_one_stream_take_turns(hetero_device, length):
    a = ht.zeros(length, np.int32)
    with ht.capture() as graph:
        increment[length](a)

    def work(step):
        for _ in range(300):
            step()

    steps = [graph.run, *[lambda: increment[length](a)] * 3]
    threads = [threading.Thread(target=work, args=[step]) for step in steps]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (a.numpy() == 1200).all()


def test_large_private_arrays_need_no_large_stack(tmp_path):
    """Under `ulimit -s unlimited`, a new thread's stack is only 2 MiB."""
    path = script(
        tmp_path,
        """
        import os, resource, sys, threading

        if len(sys.argv) == 1:
            hard = resource.getrlimit(resource.RLIMIT_STACK)[1]
            resource.setrlimit(resource.RLIMIT_STACK, (hard, hard))
            os.execv(sys.executable, [sys.executable, __file__, "again"])

        @ht.kernel(group=64)
        def spill(out):
            i = ht.global_id()
            own = ht.private_array(12_000, np.int32)
            for k in range(12_000):
                own[k] = i + k
            ht.barrier()
            out[i] = own[i * 7 % 12_000]

        def check():
            out, ids = np.zeros(1024, np.int32), np.arange(1024)
            with ht.device("cpu"):
                spill[1024](out)
            print((out == ids + ids * 7 % 12_000).all())

        check()
        threading.stack_size(2**19)
        threading.Thread(target=check).start()
        """,
    )
    assert python(path, HETERO_NUM_THREADS=3).stdout.split() == ["True", "True"]
