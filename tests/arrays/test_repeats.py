"""Operations on arrays are planned once, and must stay right when a plan is used again."""

import threading
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import hetero as ht
from hetero.primitives import recipes
from hetero.runtime import launcher
from hetero.runtime.device.devices import state_of
from hetero.runtime.memory.storage import region_of

REPEATS = range(3)  # the first call, the one that plans, and one that only repeats
BOUNDS = st.none() | st.integers(-7, 7) | st.sampled_from([2**70, -(2**70), np.int8(2)])
PARTS = (
    st.builds(slice, BOUNDS, BOUNDS, BOUNDS)
    | st.integers(-5, 5)
    | st.sampled_from([None, ..., np.int64(1)])
)


def outcome(work):
    try:
        return work()
    except (IndexError, ValueError, TypeError, OverflowError) as error:
        return error


@settings(max_examples=300, deadline=None)
@given(arrays.array_shapes(min_dims=0, min_side=0), PARTS | st.lists(PARTS, max_size=4).map(tuple))
def test_an_index_gives_numpys_view_or_error(shape, index):
    host = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    expected = outcome(lambda: host.T[index])
    actual = outcome(lambda: ht.array(host, device="cpu").T[index])
    if isinstance(expected, Exception):
        assert type(actual) is type(expected) or isinstance(actual, IndexError | ValueError)
    elif isinstance(expected, np.generic):
        assert (type(actual), actual) == (type(expected), expected)
    else:
        assert actual.shape == expected.shape
        assert np.from_dlpack(actual).tolist() == expected.tolist()


@given(arrays.array_shapes(min_dims=0, max_side=3), arrays.array_shapes(min_dims=0, max_side=3))
@settings(max_examples=40, deadline=None)
def test_a_value_is_broadcast_as_in_numpy(shape, other):
    host, value = (
        np.zeros(shape, np.int32),
        np.arange(np.prod(other), dtype=np.int32).reshape(other),
    )
    a, b = ht.array(host, device="cpu"), ht.array(value, device="cpu")
    assert type(outcome(lambda: a.__setitem__(..., b))) is type(
        outcome(lambda: host.__setitem__(..., value))
    )
    assert a.numpy().tolist() == host.tolist()


@pytest.mark.parametrize("dtype", "?bBhiIqQfdF")
def test_a_fill_converts_as_numpy_does(dtype):
    a = ht.empty(3, dtype, "cpu")
    numbers = [0, -0.0, True, -1, 200, 2**31, 2**63, 2**64, 2.7, 1e300, np.inf, np.nan, 1j, 9**999]
    for value in numbers:
        with warnings.catch_warnings(action="ignore"):
            expected = outcome(lambda value=value: np.array([value] * 3, dtype))
            error = outcome(lambda value=value: a.__setitem__(..., value))
        if isinstance(expected, Exception):
            assert type(error) is type(expected)
        else:
            assert a.numpy().tobytes() == expected.tobytes()


def test_a_planned_copy_sees_overlaps(hetero_device):
    host = np.arange(40, dtype=np.int32)
    a = ht.array(host)
    for _ in REPEATS:
        for to, source in [(0, 20), (0, 4), (4, 0), (8, 8), (20, 0)]:  # all have one form
            a[to : to + 20], host[to : to + 20] = a[source:][:20], host[source:][:20].copy()
            a[to], host[to] = (100 + to,) * 2
            assert a.numpy().tolist() == host.tolist()


@pytest.mark.parametrize("on_host", [False, True])
def test_a_plan_serves_other_arrays_of_its_form(on_host, hetero_device):
    results = []
    for seed in REPEATS:
        host = np.random.default_rng(seed).integers(99, size=(5, 70))
        x = (host if on_host else ht.array(host))[::-1, 1:]
        results.append((ht.reduce(x, axis=1), host[::-1, 1:].sum(1)))
        results.append((ht.scan(x[0], exclusive=True), np.cumsum([0, *host[-1, 1:-1]])))
    assert all(np.array_equal(actual, expected) for actual, expected in results)


def test_a_plan_skips_no_check():
    x, out = np.ones((3, 4), np.uint8), np.zeros(3, np.uint64)
    for _ in REPEATS:
        assert ht.reduce(x, axis=1, out=out).tolist() == [4, 4, 4]
        with pytest.warns(ht.KernelWarning, match="wraps round"):
            ht.reduce(x, np.add, axis=1)
    with pytest.raises(TypeError, match="axis must be"):
        ht.reduce(x, axis=1.0, out=out)
    with pytest.raises(ht.Error, match="cannot be captured"), ht.capture():
        ht.reduce(x, axis=1, out=out)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="out is read-only"):
        ht.reduce(x, axis=1, out=out)
    signs = [np.signbit(ht.reduce(np.zeros(0), identity=zero)) for zero in (0.0, -0.0)]
    assert signs == [False, True]


def test_repeats_neither_plan_nor_miss_their_stubs(hetero_device, monkeypatch):
    a, b = ht.zeros((4, 70), np.int64), ht.zeros((4, 70), np.int64)

    def work():
        a[1:] = 2
        b[...] = a
        return ht.reduce(b.copy(), axis=1)

    for _ in range(70):
        work()
    monkeypatch.delattr(recipes.Recipe, "finished")
    monkeypatch.delattr(launcher.Launcher, "_submit")
    assert work().numpy().tolist() == [0, 140, 140, 140]


def test_planned_work_can_be_captured(hetero_device):
    a, b = ht.zeros(70, np.int64), ht.zeros(70, np.int64)

    def work(value):
        a[...] = value
        b[...] = a
        return ht.reduce(b)

    assert [int(work(value)) for value in REPEATS] == [0, 70, 140]
    with ht.capture(fuse=False) as graph:
        total = work(5)
    assert b[0] == 2  # nothing has run yet
    is_gpu = state_of(hetero_device).properties.is_gpu
    assert graph.launches == 2 + is_gpu  # a GPU's reduction has two
    graph.run()
    assert int(total) == 350


def test_threads_and_streams_share_plans(hetero_device):
    totals = {}

    def work(value):
        with ht.Stream(hetero_device):
            sums = [ht.reduce(ht.full(70, value, np.int64).copy()) for _ in range(100)]
            totals[value] = set(map(int, sums))

    threads = [threading.Thread(target=work, args=(value,)) for value in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == {1: {70}, 2: {140}, 3: {210}}


def test_plans_keep_no_array_alive():
    for _ in range(70):
        a = ht.zeros((4, 70), np.int64, "cpu")
        ht.reduce(a.copy(), axis=1)
    state, memory = region_of(a).storage.state, region_of(a).storage.memory
    del a
    assert any(block[0] is memory for block in state.pool._idle[memory.nbytes])


def test_more_axes_than_a_launch_has():
    host = np.arange(3**9, dtype=np.int32).reshape((3,) * 9)
    a, corner = ht.array(host, device="cpu"), (slice(0, 3, 2),) * 9
    a[corner], host[corner] = -5, -5
    assert np.array_equal(a.numpy(), host)


def test_keywords_and_defaults_are_bound_anew_in_each_launch():
    def store(out, first=1, /, second=2, *rest, last=3):
        out[0] = 1000 * first + 100 * second + 10 * len(rest) + last

    launch, out = ht.kernel(store)[1], np.zeros(1, np.int64)

    def stored(*arguments, **keywords):
        for _ in REPEATS:
            launch(out, *arguments, **keywords)
        return out[0]

    assert [stored(), stored(last=4, second=5), stored(6, 7, 0, 0)] == [1203, 1504, 6723]
    store.__kwdefaults__["last"] = 8
    assert stored() == 1208
    store.__defaults__ = (9, 9)
    assert stored() == 9908
    with pytest.raises(TypeError, match=r"store\(out.*unexpected keyword argument 'lost'"):
        stored(lost=1)


def test_another_librarys_array_on_the_host_gets_a_stub(monkeypatch):
    class Tensor:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    @ht.kernel
    def number(out):
        out[ht.global_id()] = ht.global_id()

    with ht.device("cpu"):
        for _ in REPEATS:
            number[3](Tensor(np.zeros(3)))
        with pytest.raises(ValueError, match="`out` is read-only"):
            number[3](Tensor(np.frombuffer(bytes(24))))
        monkeypatch.delattr(launcher.Launcher, "_prepare")
        number[3](Tensor(out := np.zeros(3)))
    assert out.tolist() == [0, 1, 2]
