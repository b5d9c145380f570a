"""Expressions are fused, and no program can tell: whatever it writes later, and however."""

import gc
import os
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy
import pytest

import hetero as ht
import hetero.numpy as np
from hetero.compiler.frontend import translate
from hetero.numpy import sqrt
from hetero.runtime.device.devices import state_of
from hetero.runtime.memory.storage import region_of
from tests.helpers import python, script


@ht.kernel
def clear(a):
    a[ht.global_id()] = 0


def counted(length=8):
    return ht.array(numpy.arange(length, dtype="f4"))


def by_graph(a):
    with ht.capture() as graph:
        clear[a.shape](a)
    return graph.run


def on_a_stream(a):
    with ht.Stream(a.device):
        clear[a.shape](a)


WRITERS = {
    "kernel": lambda a: clear[a.shape](a),
    "kernel on a view": lambda a: clear[len(a) - 1](a[1:]),
    "fill": lambda a: a.fill(0),
    "host array": lambda a: a.__setitem__(..., numpy.zeros(a.shape, "f4")),
    "ht.copy": lambda a: ht.copy(a, ht.zeros(a.shape, "f4")).wait(),
    "in place": lambda a: a.__imul__(0),
    "out": lambda a: np.multiply(a, 0, out=a[::-1]),
    "indices": lambda a: a.__setitem__([*range(len(a))], 0),
    "mask": lambda a: a.__setitem__(a >= 0, 0),
    "scan": lambda a: ht.scan(ht.zeros(a.shape, "f4"), out=a),
    "stream": on_a_stream,
    "thread": lambda a: ThreadPoolExecutor().submit(clear[a.shape], a).result(),
}


@pytest.mark.parametrize("name", [*WRITERS, "graph"])
def test_a_result_keeps_the_values_of_its_time(name, hetero_device):
    a = counted()
    write = by_graph(a) if name == "graph" else lambda: WRITERS[name](a)
    for _ in range(5):  # later launches go through stubs
        a[...] = counted()
        doubled, total, rolled = a * 2 + 1, (a * a).sum(), np.roll(a, 1)
        write()
        assert (doubled[3], float(total), rolled[0], a.any().item()) == (7, 140, 7, False)


def test_a_write_to_a_result_leaves_those_made_from_it(hetero_device):
    for write in WRITERS.values():
        first = counted() + 1
        second, view = first * 2, first[2:]
        write(first)
        assert (second[3], view[1]) == (8, 0)


def test_a_stored_result_outlives_its_operand_and_its_destination(hetero_device):
    a = counted()
    a[...] = result = a + 1
    a *= 0
    narrow = ht.zeros(8, "u1")
    narrow[...] = halves = result / 2
    assert (result[2], halves[2], narrow[2]) == (3, 1.5, 1)


def test_another_library_may_write_at_any_time():
    with ht.device("cpu"):
        a = counted()
        before = a + 1
        shared = numpy.from_dlpack(a)
        after = a + 1
        shared[:] = 0
        assert before[3] == after[3] == 4
        borrowed = np.from_dlpack(shared)
        later = borrowed + 1
        shared[:] = 5
        assert (later[0], borrowed[0]) == (1, 5)


def test_a_host_operand_is_read_at_once(hetero_device):
    host, number = numpy.ones(8, "f4"), numpy.array(2, "f4")
    result = counted() * host + number
    host[:] = number[...] = 0
    assert result[3] == 5


def launches(function, *arrays):
    with ht.capture(fuse=False) as graph:
        result = function(*arrays)
    return graph.launches


def softmax(x):
    weights = np.exp(x - x.max(axis=1, keepdims=True))
    weights /= weights.sum(axis=1, keepdims=True)
    return weights


def two_results(x):
    shared = np.exp(x) * 2
    return shared + 1, shared - 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.where(x > 1, np.sqrt(x) * 2, -x) + x[0],
        lambda x: ((x - 1) ** 2).mean(),
        lambda x: x[1:].__setitem__(..., x[1:] * 2 + 1),
        lambda x: x[:, 0].__iadd__(np.arange(300) * 2.0 if x.device.supports_float64 else 1),
        lambda x: np.maximum(x @ x + x[0], 0),
        lambda x: np.roll(x, 1, 0) + np.roll(x, -1, 1) - 2 * x,
        lambda x: (2 * x) @ x[0],
        softmax,
        two_results,
    ],
)
def test_it_is_one_pass(function, hetero_device):
    assert launches(function, ht.zeros((300, 300), "f4")) == 1


def test_what_is_kept_or_broadcast_is_computed_once():
    x = ht.zeros((300, 300), "f4", "cpu")
    assert launches(lambda x: np.exp(x[0]) + x, x) == 2
    assert launches(lambda x: ((kept := np.exp(x)), kept.sum(), kept.max()), x) == 3


def test_fusion_changes_no_bit(hetero_device):
    if not state_of(hetero_device).properties.supports_exact:
        pytest.skip("it cannot round as NumPy does")
    hosts = numpy.random.default_rng(0).random((3, 5000), "f4")

    def program(np, a, b, c):
        return a * b + c - 1 / np.sqrt(a), (a * b - c * a).max(), (a * b + c > c + b * a).sum()

    for ours, theirs in zip(program(np, *map(ht.array, hosts)), program(numpy, *hosts)):
        assert numpy.array_equal(ours, theirs)


def test_new_numbers_and_lengths_compile_nothing(hetero_device, monkeypatch):
    def step(length, factor):
        x = counted(length)
        for _ in range(2):
            x = np.abs(x * factor - x.mean()) ** 1.5
            x[1:] += factor * x[:-1]
            float(np.linalg.norm(x))

    step(20, 0.5)
    spy = mock.Mock(wraps=translate.translate)
    monkeypatch.setattr(translate, "translate", spy)
    for length, factor in (20, 1), (24, 2.0), (36, 0):
        step(length, factor)
    assert spy.call_count == 0


def test_a_long_chain_is_cut(hetero_device):
    x, terms = (
        ht.zeros((2, 2, 2), "i4"),
        [ht.full((3, 3, 3), k, "i4")[1:, 1:, 1:] for k in range(40)],
    )
    for term in terms * 25:
        x = x + term
    doubled = x[0, 0, :1]
    for _ in range(100):  # as a tree, this would have 2**100 leaves
        doubled = (doubled + doubled) // 2
    assert x[0, 0, 0] == doubled.item() == 25 * 780


def test_a_loop_that_only_rebinds_soon_has_all_its_kernels(monkeypatch):
    spy, counts = mock.Mock(wraps=translate.translate), []
    monkeypatch.setattr(translate, "translate", spy)
    x, y, z = (ht.full(5, 1.0, device="cpu") for _ in range(3))
    for _ in range(300):
        x, y, z = x + 0.1 * (y - x), y + 0.01 * (x * (28 - z) - y), z + 0.01 * (x * y - 8 / 3 * z)
        counts.append(spy.call_count)
    assert counts[-1] == counts[60] <= 12


def test_the_terms_of_a_product_are_never_stored():
    pool, side = state_of(ht.device("cpu")).pool, 64
    with ht.device("cpu"), mock.patch.object(pool, "take", wraps=pool.take) as take:
        x, shared = np.eye(side), numpy.eye(side)
        for w in [np.asarray(numpy.eye(side)) for _ in range(30)]:
            x = np.maximum(x @ w, 0)
        x = np.inner(x, np.from_dlpack(shared))
        shared[...] = 0
        assert x.sum() == side
    assert max(each.args[0] for each in take.call_args_list if each.args[0] < 2**24) == 8 * side**2


def test_a_result_that_cannot_be_computed_harms_no_other_work():
    line = ht.full(2**23, 1.0, device="cpu")
    huge = line[:, None] * line
    line[0] = 2
    ht.synchronize()
    assert line[:2].sum() == 3
    with pytest.raises(MemoryError):
        (huge + 1)[0]


def test_results_that_wait_keep_little_memory_alive():
    owners, totals, running = [], [], 0
    size = 200 * 2**20
    for _ in range(8):
        frame = ht.empty(size, "u1", "cpu")  # its pages are never touched
        frame[:2] = 1
        owners.append(weakref.ref(region_of(frame).storage.memory.owner))
        totals.append(frame[:2].sum())
        running = running + frame[:2]
    del frame
    gc.collect()
    assert sum(each() is not None for each in owners) <= 3
    assert (sum(totals).item(), running.tolist()) == (16, [8, 8])


def test_a_graph_computes_its_expressions_again(hetero_device):
    x, step = counted(), ht.full((), 1, "f4")
    outside = x * 10
    with ht.capture() as graph:
        before = x * 2
        x += step
        x[0] = x[1] + outside[2]
        x[x > 8] = -1
        total, ordered = (x * x).sum(), np.sort(-x)
        picked = x[[1, 2]] + np.take(x, 1) * [1, 0]
        spectrum, last = np.fft.fft(x), x[-1]
    assert x.tolist() == [*range(8)]
    host = x.numpy()
    for _ in range(2):
        graph.run()
        assert before.tolist() == (host * 2).tolist()
        host += 1
        host[0] = host[1] + 20
        host[host > 8] = -1
        assert (float(total), last.item(), ordered[0]) == (host @ host, host[-1], -host.max())
        assert picked.tolist() == [2 * host[1], host[2]]
        numpy.testing.assert_allclose(spectrum, numpy.fft.fft(host), atol=1e-4)
    assert outside[2] == 20


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[x > 0],
        lambda x: bool(x.sum()),
        np.unique,
        lambda x: x + numpy.ones(8),
        lambda x: np.random.rand(3),
    ],
)
def test_a_capture_refuses_what_needs_the_host(function, hetero_device):
    x = counted()
    with pytest.raises(ht.Error, match="cannot be captured"), ht.capture():
        function(x)


def test_a_result_from_another_thread_is_not_captured(hetero_device):
    x = counted()
    with ht.capture() as graph:
        theirs = ThreadPoolExecutor().submit(lambda: x + 1).result()
        ours = theirs + x
    x[...] = 0
    graph.run()
    assert ours.tolist() == theirs.tolist() == [*range(1, 9)]


def test_a_wait_computes_what_is_pending(hetero_device):
    x = counted()
    with ht.Stream() as stream:
        on_stream = x + 1
    later = x + 2
    assert (on_stream._region.form is not None, later._region.form) == (True, None)
    ht.synchronize()
    assert later._region.form is not None


def test_threads_share_operands_and_results(hetero_device):
    x, start = counted(), threading.Barrier(4)
    shared = x * 2

    def work(number):
        own = x.copy()
        start.wait()
        for step in range(100):
            with ht.Stream(hetero_device) if step % 10 == 0 else hetero_device:
                earlier = own + shared
                own += number
                assert earlier[1] == 3 + step * number
        return float(own.sum())

    assert [*ThreadPoolExecutor(4).map(work, range(4))] == [28 + 800 * k for k in range(4)]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_pending_result_survives_a_pickle_and_a_fork():
    x = ht.array([1, 2], device="cpu")
    assert pickle.loads(pickle.dumps(x * 3)).tolist() == [3, 6]
    result = x + 1
    if not (child := os.fork()):
        os._exit(int(result.sum()))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 5


def test_an_index_out_of_range_is_raised_once(hetero_device):
    with pytest.raises(IndexError, match="index 8 is out of bounds for axis 0 with size 8") as kept:
        counted()[ht.array([1, 8])]
        ht.synchronize()
    ht.synchronize()


def test_kernels_take_results_and_the_same_np(hetero_device):
    table = counted() + 1

    @ht.kernel
    def roots(out, x, function):
        i = ht.global_id()
        out[i] = (
            np.sqrt(x[i])
            + sqrt(np.float32(4))
            + np.linalg.norm(np.ones(4, "f4"))
            + function(table[i])
        )

    out = np.empty(8, "f4")
    for _ in range(4):
        roots[8](out, counted() ** 2, np.negative)
        numpy.testing.assert_allclose(out, 3, 1e-6)
    assert ht.reduce(out > 0, np.logical_and).item() is True


def test_devices(other_device):
    here, there = ht.array([1, 2], device="cpu"), ht.array([1, 2], device=other_device)
    with pytest.raises(ht.DeviceError, match="the arrays are on"):
        here + there
    assert (there + numpy.ones(2, int)).device is np.ones(2, "f4", device=other_device).device
    assert np.asarray(here, device=other_device).device is here.to_device(other_device).device
    here[...] = there * 2
    with ht.device("cpu"):
        assert (there * 2).device is other_device and np.asnumpy(there.cumsum()).tolist() == [1, 3]
    assert here.tolist() == [2, 4]


def test_the_default_float_suits_the_device(hetero_device):
    wanted = "f8" if hetero_device.supports_float64 else "f4"
    made = (
        np.zeros(2),
        np.arange(3) / 2,
        np.asarray([0.5]),
        np.linspace(0, 1, 3),
        np.arange(3).mean(),
    )
    assert {each.numpy().dtype for each in made} == {numpy.dtype(wanted)}
    info = np.__array_namespace_info__()
    assert (
        info.default_dtypes()["real floating"] == wanted and info.default_device() is hetero_device
    )
    assert ("float64" in info.dtypes(kind="real floating")) == hetero_device.supports_float64


def test_numpys_functions_still_give_host_results(hetero_device):
    x = counted()
    assert type(numpy.mean(x)) is numpy.float32 and numpy.sum(x * 2) == 56
    assert type(numpy.concatenate([x, x])) is type(numpy.reshape(x, (2, 4))) is numpy.ndarray
    assert type(numpy.sqrt(x)) is ht.Array and x.__array_namespace__() is np
    host = numpy.zeros(8, "f4")
    for write in (
        lambda: numpy.copyto(x, 1),
        lambda: numpy.cumsum(x, out=x),
        lambda: host.__iadd__(x),
    ):
        with pytest.raises(TypeError, match=r"cannot (write|be written)"):
            write()


def test_importing_hetero_loads_none_of_it(tmp_path):
    text = """
        import sys
        x = ht.array([1.0], device="cpu")
        print(any("expressions" in each for each in sys.modules), (x + 1).item(), ht.numpy.pi > 3)
    """
    assert python(script(tmp_path, text)).stdout.split() == ["False", "2.0", "True"]
