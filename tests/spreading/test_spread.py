import itertools
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hetero as ht
from hetero.backends.interface import Executable
from hetero.compiler.program import ERROR_WORDS
from hetero.runtime.device.devices import Device, state_of
from hetero.spreading.scheduling.throughput import throughputs_of
from tests.helpers import add, define, gather, python, script
from tests.runtime.test_devices import weakened

SHAPE, TILE = (70, 90), (16, 32)


def kernel_of(text, parameters="out, a", **options):
    lines = text.replace("\n", "\n    ")
    head = f"def work({parameters}):\n    i, j = ht.global_id()\n    h, w = {SHAPE}"
    return ht.kernel(**options)(define(f"{head}\n    {lines}"))


def numbers(shape=SHAPE, dtype=np.int32):
    return np.random.default_rng(0).integers(0, 60, shape).astype(dtype)


def compared(launcher, arguments, devices, **options):
    """The run, once it has given what one device gives."""
    plain, spread = ([np.copy(each) if np.ndim(each) else each for each in arguments] for _ in "ab")
    with ht.device("cpu"):
        launcher(*plain)
    with ht.spread(devices, **options) as run:
        launcher(*spread)
    for one, other in zip(plain, spread):
        np.testing.assert_array_equal(one, other)
    return run


def uploaded(run):
    return sum(span.nbytes for span in run.timeline if span.phase == "upload")


STENCIL = """t = 0
for y in range(i - r, i + r + 1):
    for x in range(j - r, j + r + 1):
        {}
out[i, j] = t"""
MIRRORED = "t += a[abs(y) if y < h else 2 * h - 2 - y, w - 1 - abs(w - 1 - abs(x))]"
FOOTPRINTS = {
    "clamped": (STENCIL.format("t += a[min(max(y, 0), h - 1), min(max(x, 0), w - 1)]"), 1.5),
    "guarded": (STENCIL.format("if 0 <= y < h and 0 <= x < w: t += a[y, x]"), 1.5),
    "mirrored": (STENCIL.format(MIRRORED), 1.5),
    "wrapped": (STENCIL.format("t += a[y % h, x % w]"), 8),
    "turned": ("out[i, j] = a[j % h, i]", 2.5),
    "strided": ("out[i, j] = a[i // 2, 2 * (j // 2)]", 1),
    "whole row": ("t = 0\nfor k in range(w):\n    t += a[i, k] * j\nout[i, j] = t", 3),
    "looked up": ("out[i, j] = a[0, a[i, j]]", 15),
}  # fmt: skip


@pytest.mark.parametrize("name", FOOTPRINTS)
def test_a_tile_gets_what_it_touches(other_device, name):
    text, most = FOOTPRINTS[name]
    launcher, a = kernel_of(text, "out, a, r")[SHAPE], numbers()
    run = compared(launcher, (np.zeros_like(a), a, 2), [other_device], tile=TILE)
    assert run.tiles == {other_device.name: 15}
    assert 0 < uploaded(run) <= most * a.nbytes


WRITES = {
    "in place": "out[i, j] += a[i, j]",
    "in part": "if a[i, j] > 30:\n    out[i, j] = -1",
    "flattened": "out[(i * w + j) % h, (i * w + j) // h] = a[i, j]",
    "far apart": "if j < w // 2:\n    out[i, j] = a[i, j]\n    out[i, j + w // 2] = 7",
    "a flag": "if a[i, j] == 59:\n    out[0, 0] = -5",
    "added": "ht.atomic_add(out, (0, a[i, j]), 1)",
    "row sums": "ht.atomic_add(out, (i, 0), a[i, j])",
    "least": "ht.atomic_min(out, (a[i, j], 1), j - i)",
    "greatest": "ht.atomic_max(out, (1, 1), a[i, j] * i)",
    "own atomics": "a[i, j] = ht.atomic_add(out, (i, j), 2)",
}


@pytest.mark.parametrize("name", WRITES)
def test_the_writes_of_tiles_come_together(name):
    launcher = kernel_of(WRITES[name])[SHAPE]
    run = compared(launcher, (numbers() + 1, numbers()), ht.devices(), tile=TILE)
    assert sum(run.tiles.values()) == 15


@pytest.mark.parametrize(
    "text",
    [
        "out[i, j] += out[i - 1, j]",
        "out[a[i, j], 0] += j",
        "a[i, j] = ht.atomic_add(out, (0, 0), 1)",
        "ht.atomic_add(out, (0, 0), 1); ht.atomic_max(out, (0, 0), 1)",
    ],
)
def test_tiles_that_might_see_each_other_are_refused(text):
    out = numbers()
    with (
        pytest.raises(ht.Error, match="each other's writes to `out`") as caught,
        ht.spread(["cpu"]),
    ):
        kernel_of(text)[SHAPE](out, numbers())
    assert text in str(caught.value) and np.array_equal(out, numbers())


def test_groups_stay_whole(hetero_device):
    sums = kernel_of("out[i, j] = ht.group_sum(a[i, j]) + ht.group_id(1)", group=(2, 10))
    run = compared(sums[SHAPE], (numbers(), numbers()), [hetero_device], tile=(15, 32))
    assert run.tiles == {hetero_device.name: 5 * 3}


def test_overlapping_arguments_are_read_as_they_were(hetero_device):
    a, square = numbers(), numbers((40, 40))
    with ht.spread([hetero_device], tile=TILE):
        kernel_of("out[i, j] = a[i - 1, j - 1]")[SHAPE](a, a)
        kernel_of("out[i, j] += a[i, j]")[square.shape](square, square.T)
    assert np.array_equal(a, np.roll(numbers(), 1, (0, 1)))
    assert np.array_equal(square, numbers((40, 40)) + numbers((40, 40)).T)


VIEWS = [
    np.asfortranarray,
    lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    lambda a: np.repeat(a, 2, 1)[:, ::2],
    lambda a: a.astype(">i4"),
    lambda a: np.rec.fromarrays([a.astype("u1"), a], names="pad, value")["value"],
]


@settings(max_examples=settings().max_examples // 2)
@given(st.sampled_from(VIEWS), st.sampled_from(VIEWS), st.sampled_from([None, (9, 90), (70, 41)]))
def test_any_view_and_any_tile(hetero_device, first, second, tile):
    out, a = first(numbers()), second(numbers() * 2)
    with ht.spread([hetero_device], tile=tile):
        ACCUMULATE[SHAPE](out, a)
    assert np.array_equal(out, 3 * numbers())


ACCUMULATE = kernel_of("out[i, j] += a[i, j]")


def test_the_way_to_a_gpu_on_any_device(other_device, monkeypatch):
    monkeypatch.setattr("hetero.spreading.workers.tile_copier._PINNED_BYTES", 1000)
    gpu = weakened(other_device, is_gpu=True)
    for tile in (TILE, (30, 90)):
        compared(ACCUMULATE[SHAPE], (numbers(), numbers()), [gpu], tile=tile)


def test_records_and_tuples(hetero_device):
    records = np.zeros(SHAPE, [("tag", "u1"), ("pair", "c8", 2)])
    records["tag"] = numbers()
    work = kernel_of("out[i, j].pair[1] = out[i, j].tag * a[0] + a[1][j]")
    with ht.spread([hetero_device], tile=TILE):
        work[SHAPE](records, (1j, np.arange(90, dtype="f4")))
    assert np.array_equal(records["pair"][..., 1], numbers() * 1j + np.arange(90))


def test_a_shared_array_goes_once_and_memory_is_capped(other_device, monkeypatch):
    table, places, out = np.arange(1000), np.arange(100_000) % 1000, np.zeros(100_000, int)
    taken, take = [], state_of(other_device).pool.take
    monkeypatch.setattr(
        state_of(other_device).pool,
        "take",
        lambda size, *rest: taken.append(size) or take(size, *rest),
    )
    with ht.spread([other_device], memory=100_000) as run:
        gather[out.shape](out, table, places)
    assert (
        np.array_equal(out, places)
        and sum(each for each in taken if each > 8 * ERROR_WORDS) <= 100_000
    )
    assert (
        table.nbytes + places.nbytes <= uploaded(run) <= table.nbytes + places.nbytes + out.nbytes
    )
    with (
        pytest.raises(MemoryError, match="needs 24000 bytes"),
        ht.spread([other_device], tile=1000, memory=20_000),
    ):
        gather[out.shape](out, table, places)
    with pytest.raises(MemoryError, match="all of `table`"), ht.spread([other_device], memory=4000):
        gather[out.shape](out, table, places)


def test_the_cpu_works_in_place_and_the_report_adds_up(other_device, capsys):
    a = np.ones(10_000, int)
    with ht.device("cpu"), ht.spread(["cpu", other_device], tile=1000, progress=True) as run:
        ht.kernel(add.__wrapped__)[a.shape](a, a, a)
    assert (a == 2).all() and sum(run.tiles.values()) == 10 and all(run.tiles.values())
    assert {span.phase for span in run.timeline if span.device == "cpu"} == {"compute"}
    assert sorted(span.tile for span in run.timeline if span.phase == "compute") == [*range(10)]
    assert all(0 <= span.start <= span.end for span in run.timeline)
    assert "10 tiles" in repr(run) and other_device.name in run._repr_html_()
    assert "10/10" in capsys.readouterr().err


def test_the_default_counts_hardware_once_and_any_mix_works(tmp_path):
    if not any(each.model.startswith(("pthread-", "cpu-")) for each in ht.devices("opencl")):
        pytest.skip("there is no PoCL")
    path = script(
        tmp_path,
        """
        from tests.helpers import add
        from hetero.runtime.device.devices import state_of
        a = np.ones(9000)
        twins = [each for each in ht.devices() if state_of(each).properties.identity == "cpu"]
        for devices in (twins, None):
            with ht.spread(devices, tile=100) as run:
                add[a.shape](a, a, a)
            print(sum(run.tiles.get(each.name, 0) > 0 for each in twins), a.sum())
        """,
    )
    driver = "pthread" if "pthread" in ht.devices("opencl")[-1].model else "cpu"
    assert python(path, POCL_DEVICES=f"{driver} {driver}").stdout.split() == [
        "3",
        "18000.0",
        "1",
        "36000.0",
    ]


def test_memory_for_a_map_does_not_grow_with_the_file(hetero_device, tmp_path):
    path = script(
        tmp_path,
        """
        import re, sys
        peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])

        @ht.kernel
        def shift(out, a):
            i, j = ht.global_id()
            out[i, j] = a[max(i - 1, 0), j] + 1

        for rows in (1024, 12288):
            image = np.memmap(sys.argv[1], np.uint8, "w+", shape=(rows, 2**15))
            with ht.spread(ht.current_device(), memory=2**24):
                shift[image.shape](image, image)
            print(peak(), image[-1, -1])
        """,
    )
    small, _, large, value = map(
        int, python(path, tmp_path / "map", HETERO_DEVICE=hetero_device).stdout.split()
    )
    assert value == 1 and large - small < 100 * 1024


# --- faults


class Faulty:
    """Passes everything on to a real part of a backend, but fails from the n-th call on."""

    def __init__(self, real, name, calls):
        self.real, self.name, self.calls = real, name, calls

    def __getattr__(self, name):
        found = getattr(self.real, name)
        if name in ("new_queue", "load"):
            return lambda *given: Faulty(found(*given), self.name, self.calls)
        if name == "bind" and isinstance(self.real, Executable):
            return lambda queue, work: self.failing("launch", found(queue.real, work))
        if name in ("copy_rows", "staged_copy"):
            return self.failing("copy", found)
        return self.failing(name, found) if name == "allocate" else found

    def failing(self, name, function):
        def call(*arguments, **keywords):
            result = function(*arguments, **keywords)
            if name == self.name and next(self.calls) >= 0:
                raise ht.DeviceError(f"injected into {name}")
            return result

        return call


def faulty(device, name, n):
    """It fails after doing the work, which is the worst case."""
    return Device(f"faulty-{name}", Faulty(state_of(device).hardware, name, itertools.count(-n)))


UPDATE = kernel_of("out[i, j] += 1\nht.atomic_add(a, (0, j % 3), out[i, j])")


@pytest.mark.parametrize(
    ("name", "n"),
    [("allocate", 2), ("launch", 0), ("launch", 2), *(("copy", n) for n in (0, 1, 2, 3, 6))],
)
def test_a_failed_devices_tiles_are_done_again_and_count_once(other_device, name, n, monkeypatch):
    # The faulty one gets every tile until it fails, even if it is a GPU that has been slow.
    monkeypatch.setattr("hetero.spreading.spreader.helpful_workers", throughputs_of)
    monkeypatch.setattr(
        "hetero.spreading.scheduling.throughput.TimedWorker.should_take",
        lambda self, items, left, runners: "faulty" in self.worker.name or runners[0].failure,
    )
    with pytest.warns(ht.KernelWarning, match=f"faulty-{name} failed.*injected"):
        run = compared(
            UPDATE[SHAPE], (numbers(), numbers()), [faulty(other_device, name, n), "cpu"], tile=TILE
        )
    assert sum(run.tiles.values()) == 15


def test_when_the_last_device_fails_the_error_lists_each_cause(other_device):
    devices = [faulty(other_device, name, 1) for name in ("launch", "copy")]
    with pytest.raises(ht.DeviceError) as caught, ht.spread(devices, tile=TILE):
        UPDATE[SHAPE](numbers(), numbers())
    assert all(
        f"faulty-{name}: DeviceError: injected" in str(caught.value) for name in ("launch", "copy")
    )


def test_a_kernels_own_failure_is_raised(hetero_device):
    places, before = np.arange(1000), threading.active_count()
    with (
        pytest.raises(IndexError, match=r"(?s)`table`.*\(900,\)"),
        ht.spread([hetero_device], tile=100),
    ):
        gather[1000](np.zeros(1000, "f4"), np.zeros(900, "f4"), places)
    assert threading.active_count() <= before


def test_ctrl_c_stops_promptly_and_leaves_no_thread(tmp_path):
    path = script(
        tmp_path,
        """
        import signal, threading

        @ht.kernel
        def endless(total):
            ht.atomic_add(total, 0, np.sin(ht.global_id()))

        total = np.zeros(1)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with ht.spread(ht.devices(), tile=10**6) as run:
            endless[10**7](total)
            signal.setitimer(signal.ITIMER_REAL, 0.5)
            try:
                endless[10**14](total)
            except KeyboardInterrupt:
                print(threading.active_count(), sum(run.tiles.values()) > 10)
        """,
    )
    assert python(path).stdout.split() == ["1", "True"]


def test_ctrl_c_ends_an_endless_kernel_and_the_cpu_stays_usable(tmp_path):
    path = script(
        tmp_path,
        """
        import os, signal, threading, time
        from tests.helpers import add, spin

        def in_tiles(state):
            with ht.spread("cpu", tile=1):
                spin[2](state)

        def whole(state):
            spin[2](state)

        def in_tasks(task):
            return lambda state: list(ht.imap(task, [state] * 4, devices="cpu"))

        def as_a_graph(state):
            there = ht.array(state)
            with ht.capture() as graph:
                spin[2](there)
            graph.run(times=10**6)
            state[0, 1] = 1

        def in_a_graph(state):
            list(ht.imap(as_a_graph, [state], devices="cpu"))

        def in_inputs(state):
            list(ht.imap(abs, (whole(state) or 0 for _ in "a"), devices="cpu"))

        def in_the_loops_body(state):
            for _ in ht.imap(whole, [state * 0, state], devices="cpu"):
                while state[0, 0]:
                    time.sleep(0.01)

        def while_leaving_the_loop(state):
            for _ in (results := ht.imap(whole, [state * 0, state], devices="cpu")):
                while not state[0, 1]:
                    time.sleep(0.001)
                results.close()

        def press_when_under_way(state):
            while not state[:, 1].any():
                time.sleep(0.01)
            time.sleep(0.1)
            os.kill(os.getpid(), signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        for work in (
            in_tiles, in_tasks(whole), in_tasks(in_tiles), in_tasks(in_tasks(whole)), in_inputs,
            in_the_loops_body, while_leaving_the_loop, in_a_graph,
        ):
            state = np.array([[1, 0], [1, 0]])
            threading.Thread(target=press_when_under_way, args=(state,)).start()
            try:
                work(state)
            except KeyboardInterrupt:
                while threading.active_count() > 1:  # for ever, if a kernel still runs
                    time.sleep(0.01)
                with ht.spread("cpu"):
                    add[9](a := np.ones(9), a, a)
                print(a.sum(), signal.getsignal(signal.SIGINT) is signal.default_int_handler)
        """,
    )
    assert python(path).stdout.splitlines() == ["18.0 True"] * 8


def test_ctrl_c_leaves_a_device_that_cannot_stop_and_takes_no_more_from_it(other_device, tmp_path):
    path = script(
        tmp_path,
        """
        import os, signal, sys, threading
        from hetero.spreading.on_device.tile_runs import _TileRun
        from tests.helpers import add

        is_free, submit = threading.Event(), _TileRun._submit

        def held_up(*arguments):
            os.kill(os.getpid(), signal.SIGINT)
            is_free.wait()
            return submit(*arguments)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        _TileRun._submit, a = held_up, np.ones(9, np.float32)
        try:
            with ht.spread(sys.argv[1], tile=9):
                add[9](a, a, a)
        except KeyboardInterrupt:
            is_free.set()
            for thread in {*threading.enumerate()} - {threading.main_thread()}:
                thread.join()
            print(a.sum())

        is_free.clear()
        try:
            list(ht.imap(held_up, [0], devices=sys.argv[1]))
        except KeyboardInterrupt:
            print("and Python exits")
        """,
    )
    assert python(path, other_device).stdout.splitlines() == ["9.0", "and Python exits"]


def test_a_cap_in_the_wrong_unit_is_refused_at_once():
    a = np.zeros(10**8, np.uint8)
    with pytest.raises(MemoryError, match="It counts bytes"), ht.spread("cpu", memory=16):
        add[a.shape](a, a, a)


@ht.kernel
def append_all(found):
    found.append(ht.global_id())


def test_a_list_beyond_all_memory_is_refused_early(monkeypatch):
    found = ht.List(np.int64, device="cpu")
    with pytest.raises(MemoryError, match="so large a launch append to `found`"):
        append_all[2**48](found)
    monkeypatch.setattr(
        "hetero.spreading.tiling.list_results._COPIES", ht.device("cpu").memory // 10**5
    )
    with pytest.raises(MemoryError, match="`found` needs room"), ht.spread("cpu", tile=1000):
        append_all[2**40](found := ht.List(np.int64))
    assert len(found) == 0


def test_wrong_settings():
    a = np.ones(4)
    for options, error, words in [
        ({"tile": (2, 2)}, ValueError, "a side for each axis"),
        ({"tile": 0}, ValueError, "at least 1"),
        ({"memory": "1 GiG"}, ValueError, "512 MiB"),
        ({"memory": [1]}, TypeError, "bytes"),
        ({"devices": []}, ValueError, "empty"),
        ({"devices": 3}, TypeError, "list of devices"),
        ({"devices": "tcp://127.0.0.1:1"}, ht.DeviceError, r"Client\('tcp://127.0.0.1:1'\)"),
        ({"memory": 23}, MemoryError, "24 bytes on a device.*Allow more memory.$"),
        ({"memory": 47, "tile": 2}, MemoryError, "or use a smaller tile"),
        ({"progress": a}, TypeError, "progress must be"),
        ({"devices": ["gpu"]}, ht.DeviceError, "no device"),
    ]:
        with pytest.raises(error, match=words), ht.spread(**options):
            add[4](a, a + 1, a + 2)
    with pytest.raises(ht.DeviceError, match="take NumPy arrays"), ht.spread(["cpu"]):
        add[4](ht.zeros(4, device="cpu"), a, a)
