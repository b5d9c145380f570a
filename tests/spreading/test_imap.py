import itertools
import signal
import threading
import time
import tracemalloc

import numpy as np
import pytest

import hetero as ht
from hetero.runtime.device.devices import state_of
from tests.helpers import add, gather, python, script


def test_tasks_run_side_by_side_each_on_a_device_and_stream():
    meeting = threading.Barrier(2 * len(ht.devices()), timeout=60)

    def task(number):
        meeting.wait()
        a = ht.full(100, number)
        add[100](a, a, a)
        return a, state_of(ht.current_device()).stream

    arrays, channels = zip(*ht.imap(task, range(meeting.parties), devices=ht.devices()))
    assert [each.numpy()[0] for each in arrays] == [*range(0, 2 * meeting.parties, 2)]
    assert {each.device for each in arrays} == {*ht.devices()} and len({*channels}) == len(channels)


def test_inputs_are_pulled_only_so_far_ahead_and_leaving_stops_all():
    pulled, before = [], threading.active_count()
    inputs = (pulled.append(threading.current_thread()) or each for each in itertools.count())
    for result in ht.imap(abs, inputs, devices=["cpu"], prefetch=3):
        time.sleep(0.01)
        assert len(pulled) <= result + 1 + 3
        if result == 10:
            break
    assert threading.active_count() <= before
    assert len({*pulled}) == 1 and pulled[0] is not threading.current_thread()


def test_unordered_results_come_as_they_are_ready():
    is_seen = threading.Event()
    results = ht.imap(lambda each: each or is_seen.wait(60), [0, 5], devices="cpu", ordered=False)
    assert next(results) == 5
    is_seen.set()
    assert list(results) == [True]


def failing_inputs():
    yield from (1, 1, 1)
    raise ZeroDivisionError


@pytest.mark.parametrize(
    "inputs", [lambda: [1, 1, 1, 0, 1], failing_inputs], ids=["task", "inputs"]
)
def test_an_exception_comes_at_its_items_place(inputs):
    seen = []
    with pytest.raises(ZeroDivisionError):
        seen.extend(ht.imap(lambda each: 1 // each, inputs(), devices="cpu", prefetch=8))
    assert seen == [1, 1, 1]


def test_a_failure_that_the_task_did_not_wait_for_is_its_own(hetero_device):
    def task(place):
        gather[4](ht.zeros(4), ht.zeros(4), ht.full(4, place))
        return place

    seen = []
    with pytest.raises(IndexError):
        seen.extend(ht.imap(task, range(9), devices=hetero_device))
    assert seen == [0, 1, 2, 3] and list(ht.imap(task, [1, 2], devices=hetero_device)) == [1, 2]


def test_the_item_of_a_failed_device_runs_on_another(other_device):
    has_failed = threading.Event()

    def task(number):
        if ht.current_device() is other_device or number < 0:
            has_failed.set()
            raise ht.DeviceError("injected")
        return has_failed.wait(60) * number

    with pytest.warns(ht.KernelWarning, match=f"{other_device} failed.*injected"):
        assert list(ht.imap(task, range(9), devices=[other_device, "cpu"])) == [*range(9)]
    with pytest.raises(ht.DeviceError, match=r"(?s)every device.*cpu: DeviceError"):
        list(ht.imap(task, [-1], devices=[other_device, "cpu"]))


def test_memory_stays_flat():
    tracemalloc.start()
    try:
        inputs = (np.zeros(100) for _ in range(4000))
        sizes = [
            tracemalloc.get_traced_memory()[0]
            for number, _ in enumerate(ht.imap(np.negative, inputs, devices="cpu"))
            if number in (500, 3999)
        ]
    finally:
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 50_000


def test_wrong_arguments_are_refused_at_once():
    with pytest.raises(TypeError, match="task"):
        ht.imap([1], abs)
    with pytest.raises(TypeError, match="iterable"):
        ht.imap(abs, 3)
    with pytest.raises(ValueError, match="prefetch"):
        ht.imap(abs, [], prefetch=0)
    with pytest.raises(TypeError, match="Call it"):
        ht.imap(abs, failing_inputs)


def test_settings_of_any_size_and_integer_type():
    assert next(ht.imap(abs, range(1, 2**70), devices="cpu", prefetch=np.int8(100))) == 1
    assert list(ht.imap(abs, [-1], devices="cpu", prefetch=2**70)) == [1]


def test_a_programs_own_handler_of_ctrl_c_stays():
    before = signal.signal(signal.SIGINT, own := lambda *_: None)
    try:
        for _ in ht.imap(abs, [1], devices="cpu"):
            assert signal.getsignal(signal.SIGINT) is own
        assert signal.getsignal(signal.SIGINT) is own
    finally:
        signal.signal(signal.SIGINT, before)


def test_a_forked_child_is_refused_the_parents_loop_and_runs_its_own(tmp_path):
    path = script(
        tmp_path,
        """
        import itertools, os, threading
        from tests.helpers import add

        def doubled(number):
            a = np.full(1000, number)
            with ht.spread("cpu", tile=100):
                add[a.shape](a, a, a)
            return a.sum() // 1000

        results, unused = (ht.imap(doubled, itertools.count(), devices="cpu") for _ in "ab")
        for number in range(8):
            assert next(results) == 2 * number  # so tasks are under way at the fork
            if not os.fork():
                try:
                    next(results)
                except ht.Error as error:
                    print("forked" in str(error), *itertools.islice(unused, 3))
                raise SystemExit
            os.wait()
        """,
    )
    assert python(path).stdout.splitlines() == ["True 0 2 4"] * 8


def test_tasks_and_tiles_run_after_the_main_thread_has_ended(tmp_path):
    path = script(
        tmp_path,
        """
        import atexit, threading
        from tests.helpers import add

        def work():
            a = np.ones(1000)
            with ht.spread(ht.devices(), tile=100):
                add[a.shape](a, a, a)
            print(a.sum(), sum(ht.imap(abs, [-1, -2], devices=ht.devices())))

        threading.Thread(target=lambda: (threading.main_thread().join(), work())).start()
        atexit.register(work)
        """,
    )
    assert python(path).stdout.splitlines() == ["2000.0 3"] * 2
