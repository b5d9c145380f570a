import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hetero as ht
from hetero.runtime.device.devices import Device, state_of
from hetero.spreading.on_device import held, time_steps
from tests.helpers import define, python, script
from tests.spreading.images import (
    SHAPE,
    Watched,
    clamped,
    image,
    increase,
    moved,
    periodic,
    stepped,
)
from tests.spreading.test_spread import FOOTPRINTS, WRITES, faulty, kernel_of

ROW = 90 * 4  # bytes


@pytest.fixture
def devices(hetero_device):
    """Three of one speed, so that each gets a third of the rows."""
    twins = [
        Device(f"{hetero_device.backend}:{name}", state_of(hetero_device).hardware) for name in "ab"
    ]
    return [hetero_device, *twins]


@pytest.mark.parametrize(("step", "mode", "rows"), [(clamped, "edge", 4), (periodic, "wrap", 6)])
def test_steps_move_only_their_halos(devices, step, mode, rows):
    before = threading.active_count()
    with ht.spread(devices) as run:
        old, new = run.array(image()), run.array(image())
        for _ in range(5):
            step[SHAPE](new, old)
            old, new = new, old
        assert (moved(run), moved(run, "download")) == (5 * rows * ROW, 0)
        assert ht.reduce(old, "max") == stepped(image(), mode, 5).max()
    assert (old.shape, old.dtype) == (SHAPE, np.int32) and all(run.tiles[e.name] for e in devices)
    assert np.array_equal(old.numpy(), stepped(image(), mode, 5))
    assert threading.active_count() <= before


@pytest.mark.parametrize(
    "text",
    [
        "out[i] = a[i - 1] + a[i + 1 - n]",
        "out[i] = a[i - 1 if i else n - 1] + a[0 if i == n - 1 else i + 1]",
        "out[i] = a[(i - 1) & (n - 1)] + a[(i + 1) & (n - 1)]",
        "out[i] = sum(a[k % n] for k in range(i - r, i + r + 1)) - a[i]",
        "k = i - r\n    if k < 0:\n        k += n\n    out[i] = a[k] + a[(i + r) % n]",
    ],
)
def test_each_spelling_of_a_periodic_edge_moves_one_element(other_device, text):
    step = ht.kernel(define(f"def step(out, a, r):\n    i, n = ht.global_id(), len(a)\n    {text}"))
    a = image(2**12)
    with ht.spread(["cpu", other_device]) as run:
        step[a.shape](out := run.array(a), run.array(a), 1)
    assert np.array_equal(out, np.roll(a, 1) + np.roll(a, -1)) and moved(run) == 4 * 4


@pytest.mark.parametrize("text", [*(text for text, _ in FOOTPRINTS.values()), *WRITES.values()])
def test_any_launch_gives_what_one_device_gives(other_device, text):
    launcher, plain = kernel_of(text, "out, a, r=2")[SHAPE], [image() + 1, image()]
    with ht.spread(["cpu", other_device]) as run:
        arrays = [*map(run.array, plain)]
        for _ in range(2):
            launcher(*arrays)
            with ht.device("cpu"):
                launcher(*plain)
    assert all(map(np.array_equal, arrays, plain))


def test_numbers_and_numpy_arrays_may_change_between_steps(devices):
    step = kernel_of("out[i, j] += a[(i + shift) % h, j] * by + row[j]", "out, a, shift, by, row")
    row, expected = np.zeros(90, "i4"), image()
    with ht.spread(devices) as run:
        out, a = run.array(image()), run.array(image(seed=1))
        for number in range(6):
            step[SHAPE](out, a, number // 2, number, row)
            expected += np.roll(image(seed=1), -(number // 2), 0) * number + row
            row += 3
    assert np.array_equal(out, expected)


@ht.kernel
def staggered(height, flow):
    i = ht.global_id()
    flow[i + 1] = height[i] = height[i] + i


@ht.kernel
def column_sums(out, a, total, found):
    j = ht.global_id()
    out[j] = a[:, j].sum()
    ht.atomic_add(total, (), 1)
    found.append(j)


def test_other_shapes_and_kinds_of_array(devices):
    out, found, records = Watched(np.zeros(90, "i4")), ht.List(np.int64), np.ones(2, "u1, c8")
    with ht.spread(devices) as run:
        height, flow, total = map(run.array, (np.ones(50, "i4"), np.ones(51, ">i4"), np.int32(5)))
        staggered[50](height, flow)
        a = run.array(Watched(image()))
        clamped[SHAPE](a, a)
        column_sums[90](out, a, total, found)
        assert np.array_equal(run.array(records), records) and run.array(
            np.int32([])
        ).numpy().shape == (0,)
    assert flow.numpy().tolist() == [1, *range(1, 51)] and total.numpy() == 95 and len(found) == 90
    assert np.array_equal(out.array, stepped(image()).sum(0))


def test_a_pipeline_moves_the_sum_of_its_halos(devices):
    with ht.spread(devices) as run:
        a, out, middle = run.array(image()), run.array(image()), run.temporary(SHAPE, "i4")
        periodic[SHAPE](middle, a)
        periodic[SHAPE](out, middle)
    assert np.array_equal(out, stepped(image(), "wrap", 2)) and moved(run) == 12 * ROW


def test_outside_its_spread_it_can_only_be_read_and_dropped(other_device):
    gc.collect()
    before = len(held._parts)
    with ht.spread(["cpu", other_device]) as run:
        increase[SHAPE](a := run.array(image()))
    with pytest.raises(TypeError, match=r"only inside ht\.spread.*\.numpy\(\)"):
        increase[SHAPE](a)
    with pytest.raises(ht.DeviceError, match="does not use"), ht.spread("cpu"):
        increase[SHAPE](a)
    assert np.array_equal(a, image() + 1) and other_device.name in repr(a)
    del a
    gc.collect()
    assert len(held._parts) == before


def test_a_failed_device_loses_what_was_being_written(other_device, monkeypatch):
    monkeypatch.setattr(held, "kind_of", lambda device: "")
    with ht.spread(["cpu", faulty(other_device, "launch", 0)]) as run:
        old, new = run.array(image()), run.array(image())
        with pytest.raises(ht.DeviceError, match=r"faulty-launch.*lost.*injected"):
            clamped[SHAPE](new, old)
        for use in (new.numpy, lambda: ht.reduce(new), lambda: increase[SHAPE](new)):
            with pytest.raises(ht.DeviceError, match="is lost"):
                use()
    assert np.array_equal(old, image())


def test_a_kernels_own_failure_loses_nothing(devices):
    with ht.spread(devices) as run:
        a = run.array(image())
        with pytest.raises(IndexError):
            increase[71, 90](a, 0)
    assert np.array_equal(a, image())


def test_ctrl_c_ends_a_brief_step_and_stops_a_long_one(tmp_path):
    path = script(
        tmp_path,
        """
        import os, signal, threading
        from hetero.spreading.on_device.time_steps import StepRun
        from tests.helpers import spin
        from tests.spreading.images import increase

        def pressing(*arguments, begin=StepRun.queue_middle):
            os.kill(os.getpid(), signal.SIGINT)
            return begin(*arguments)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        with ht.spread("cpu") as run:
            a, state = run.array(np.zeros(9, int)), run.array(np.array([[1, 0]]))
            increase[9](a, 0)
            increase[9](a, 1)
            StepRun.queue_middle = pressing
            for launch, array in (increase[9], a), (spin[1], state):
                try:
                    launch(array)
                except KeyboardInterrupt:
                    try:
                        print(array.numpy().sum())
                    except ht.DeviceError as error:
                        print(error)
        """,
    )
    brief, long = python(path).stdout.splitlines()
    assert brief == "18" and "cut short by Ctrl-C" in long


def test_ghost_rows_move_only_themselves(devices):
    expected = image()
    with ht.spread(devices) as run:
        a = run.array(image())
        kernel_of("out[0, j] = out[-2, j]\nout[-1, j] = out[1, j]")[1, 90](a, a)
    expected[0], expected[-1] = expected[-2], expected[1]
    assert np.array_equal(a, expected) and 0 < moved(run, "read") <= 4 * ROW
    assert (len(a), a.ndim) == (70, 2)


def test_an_array_may_come_from_a_spread_with_fewer_devices(devices):
    with ht.spread(devices[:1]) as run:
        first = run.array(image())
    with ht.spread(devices) as run:
        clamped[SHAPE](second := run.array(image()), first)
        clamped[SHAPE](first, second)
    assert np.array_equal(first, stepped(image(), times=2))


def test_a_read_that_fails_says_which_work_items_have_run():
    def fail(kind, index):
        if index[0].start >= 20:
            raise OSError("the network is down")

    with ht.spread(["cpu"], tile=(10, 90)) as run:
        a = run.array(image())
        with pytest.raises(OSError, match=r"(?s)network.*have run: \[0:20, 0:90\]"):
            kernel_of("out[i, j] += a[i, j]")[SHAPE](a, Watched(image(), before=fail))
    assert np.array_equal(a, np.concatenate([2 * image()[:20], image()[20:]]))


def test_threads_that_start_together_agree_on_a_devices_stream(devices, monkeypatch):
    state, together = state_of(devices[1]), threading.Barrier(2)
    take_stream = state.take_stream
    monkeypatch.setattr(state, "take_stream", lambda: (together.wait(30), take_stream())[1])
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(time_steps._stream_for, [devices[1]] * 2)
    assert first is second
