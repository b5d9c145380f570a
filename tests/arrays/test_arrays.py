import copy
import math
import operator
import pickle

import numpy as np
import pytest

import hetero as ht
from hetero.runtime.device.devices import state_of
from tests.conformance.harness import COMPLEXES, FLOATS, INTEGERS, values
from tests.helpers import add


def assert_holds(array, expected):
    assert isinstance(array, ht.Array)
    np.testing.assert_array_equal(array.numpy(), expected, strict=True)


@pytest.mark.parametrize("dtype", [bool, *INTEGERS, *FLOATS, *COMPLEXES])
def test_every_type_goes_there_and_back(hetero_device, dtype):
    host = values(dtype, (3, 5))
    array = ht.array(host)
    assert (array.shape, array.dtype, array.ndim, array.size, array.nbytes, len(array)) == (
        (3, 5),
        dtype,
        2,
        15,
        host.nbytes,
        3,
    )
    assert array.device is hetero_device
    assert_holds(array.T, host.T)
    assert_holds(ht.zeros(4, dtype), np.zeros(4, dtype))
    assert_holds(ht.full((2, 2), host[1, 1]), np.full((2, 2), host[1, 1]))
    assert type(array[1, -1]) is type(host[1, -1]) and array[1, -1] == host[1, -1]


def test_making_arrays_follows_numpy(hetero_device):
    assert_holds(ht.array([[1, 2]]), np.array([[1, 2]]))
    assert_holds(ht.array(np.array([1.5, 2], ">f8")[::-1], np.float32), np.float32([2, 1.5]))
    assert_holds(ht.array(ht.array([1, 2]), float), np.array([1.0, 2]))
    assert_holds(ht.array(3.5), np.array(3.5))
    assert_holds(ht.full((2, 3), [1, 2, 3], np.int8), np.full((2, 3), [1, 2, 3], np.int8))
    assert_holds(ht.zeros((2, 0)).T.copy(), np.zeros((0, 2)))
    with pytest.raises(TypeError, match="data is of type"):
        ht.array(["text"])
    with pytest.raises(ValueError, match="shape"):
        ht.empty(-1)


def test_copies_are_copies_and_views_are_views(hetero_device):
    host = np.arange(6)
    array = ht.array(host)
    copies = [
        host,
        array.numpy(),
        np.asarray(array),
        array.copy(),
        array.to(hetero_device),
        array.to("cpu"),
        copy.deepcopy(array),
    ]
    array.reshape(2, -1).T[1] = [10, 40]
    assert_holds(array, np.array([0, 10, 2, 3, 40, 5]))
    assert all(np.asarray(each).tolist() == list(range(6)) for each in copies)
    with pytest.raises(ValueError, match="no view"):
        array.reshape((2, 3)).T.reshape(6, copy=False)
    with pytest.raises(ValueError, match="size 6"):
        array.reshape(4)


def test_assignment(hetero_device):
    host = np.arange(24.0).reshape(4, 6)
    array = ht.array(host)
    for a in (host, array):
        a[1] = 7
        a[2, 3] = -1
        a[:, ::-2] = [1, 2, 3]
        a[1:] = a[:-1]
        a[:, 0] = a[0, 2:]
        a[:2] = a[3]
        a[3] = np.ones((1, 1, 6), np.int8)
        a[:, 1:5] = a[:, 1:5].T
    assert_holds(array, host)
    with pytest.raises(ValueError, match=r"\(5,\).*\(6,\)"):
        array[0] = np.zeros(5)


def test_more_axes_than_a_launch_has(hetero_device):
    host = np.arange(2**10).reshape((2,) * 10)
    assert_holds(ht.array(host).T.copy(), host.T)


def test_single_elements_and_iteration(hetero_device):
    array = ht.array([[2.5, 0]])
    assert (array[:, 0].item(), float(array[0, :1]), int(array[:, 0]), bool(array[:, 1])) == (
        2.5,
        2.5,
        2,
        False,
    )
    assert [list(row) for row in array] == [[2.5, 0]]
    with pytest.raises(ValueError, match="not one number"):
        bool(array)
    with pytest.raises(IndexError):
        array[1]


@pytest.mark.parametrize(
    "attempt", ["a + 'text'", "a < None", "a[0.5]", "a[{0}]", "r + r", "r.sum()"]
)
def test_what_is_no_operand_and_no_index(attempt):
    with pytest.raises(TypeError):
        eval(attempt, {"a": ht.zeros(2, device="cpu"), "r": ht.zeros(2, [("x", "f4")], "cpu")})


@pytest.mark.parametrize("count", [10, 5_000_003])
@pytest.mark.parametrize("make", [np.empty, ht.pinned])
def test_queued_copies(hetero_device, make, count):
    there, back = make(count, np.int32), make(count, np.int32)
    there[:] = np.arange(count)
    array = ht.empty(count, np.int32)
    ht.copy(array, there)
    add[count](array, array, array)
    event = ht.copy(back, array)
    event.wait()
    assert isinstance(event, ht.Event) and event.done()
    np.testing.assert_array_equal(back, 2 * there)
    array[...] = there
    there[:] = 0
    assert array[-1] == count - 1


def test_copy_takes_strided_arrays_and_refuses_unlike_ones(hetero_device):
    array, host = ht.zeros(6, int), np.zeros(6, int)
    ht.copy(array[::2], np.arange(3)[::-1]).wait()
    ht.copy(host[1::2], array[::2]).wait()
    assert host.tolist() == [0, 2, 0, 1, 0, 0]
    with pytest.raises(ValueError, match=r"\(6,\).*\(3,\)"):
        ht.copy(array, host[:3])
    with pytest.raises(TypeError, match="float64"):
        ht.copy(array, np.zeros(6))


def test_memory_returns_when_arrays_are_dropped(hetero_device):
    size = min(hetero_device.memory // 5, state_of(hetero_device).properties.largest_allocation)
    is_gpu = state_of(hetero_device).properties.is_gpu
    for step in range(20):  # four times what the device has
        array = ht.empty(size - 4096 * step, np.uint8)
        array[-1] = step
        assert array[-1] == step
        del array
    held = sum(size * len(blocks) for size, blocks in state_of(hetero_device).pool._idle.items())
    assert held <= 2**26 + 2**30 * is_gpu


def test_a_view_keeps_its_memory(hetero_device):
    view = ht.full(1000, 1)[500:]
    others = [ht.full(1000, 2) for _ in range(5)]
    assert view.numpy().sum() == 500 and len(others) == 5


def test_pickling(hetero_device):
    restored = pickle.loads(pickle.dumps(ht.array(np.arange(6).reshape(2, 3)).T))
    assert restored.device is hetero_device is pickle.loads(pickle.dumps(hetero_device))
    assert_holds(restored, np.arange(6).reshape(2, 3).T)


def saved(version, device):
    """A pickle of int16 [1, 2], written out so that a change of the format fails here."""
    values = b"cnumpy\narray\n((I1\nI2\nlVint16\ntR"
    return b"chetero.arrays.saved\nrestore\n(I%d\n(Vvalues\n%sVdevice\nV%s\ndtR." % (
        version,
        values,
        device,
    )


def test_saved_arrays_open():
    assert_holds(pickle.loads(saved(1, b"cpu")), np.int16([1, 2]))
    with pytest.warns(ht.KernelWarning, match="saved on cuda:99 is loaded on the CPU"):
        assert_holds(pickle.loads(saved(1, b"cuda:99")), np.int16([1, 2]))
    with pytest.raises(pickle.UnpicklingError, match="Upgrade"):
        pickle.loads(saved(2, b"cpu"))


def test_text_and_html(hetero_device):
    array = ht.array([1, 2])
    assert repr(array) == f"hetero.Array([1, 2], shape=(2,), dtype=int64, device='{hetero_device}')"
    assert "[1, 2]" in array._repr_html_() and hetero_device.name in hetero_device._repr_html_()

    @ht.kernel
    def marked(out, a):
        out[0] = a[out[0]]  # <script>

    html = marked[1].explain(array, ht.array([1]))._repr_html_()
    assert "&lt;script&gt;" in html and "<script>" not in html


def test_a_0d_array_works_as_a_number(hetero_device):
    x, count = ht.array(np.float32(2.75)), ht.array(2**62 + 1)
    assert (f"{x:.1f} {x}", f"{count:x}") == ("2.8 2.75", "4000000000000001")
    assert (round(x), round(x, 1), complex(x), math.ceil(x), math.trunc(x)) == (3, 2.8, 2.75, 3, 2)
    assert operator.index(count) == math.floor(count) == 2**62 + 1
    for misuse in (lambda: range(x), lambda: f"{ht.array([1, 2]):.1f}"):
        with pytest.raises(TypeError, match="shape"):
            misuse()


@pytest.mark.parametrize("make", [ht.empty, ht.zeros, ht.pinned])
def test_sizes_past_the_limits(hetero_device, make):
    for shape in (2**45, (2**48, 2**48), (2**48,) * 30):
        with pytest.raises(MemoryError, match=r"does not fit|too large"):
            make(shape)
    for shape in ((2**48, 2**48, 0), (1,) * 65):
        with pytest.raises(ValueError, match=r"too large|at most 64 axes"):
            make(shape)


@pytest.mark.parametrize("data", [None, {1, 2}, "text", [2**70]])
def test_data_that_is_not_numbers(data):
    with pytest.raises(TypeError, match="holds no numbers"):
        ht.array(data)


def test_an_axis_past_the_limit_is_refused_after_repeated_launches():
    out, ones = np.zeros(1), np.ones(1)
    for length in [*range(2, 80), 2**48]:
        add[1](out, np.broadcast_to(ones, length), ones)
    with pytest.raises(ValueError, match=r"`a` has shape .* over 2\*\*48"):
        add[1](out, np.broadcast_to(ones, 2**48 + 1), ones)


def test_large_records():
    assert not ht.zeros(1, [("a", "u1", 2**24)]).numpy()["a"].any()
    assert len(ht.empty(1, [(f"f{number}", "u1") for number in range(10_000)]).dtype) == 10_000
    signs = np.array(([0.0, -0.0],), [("a", "f4", 2)])
    assert ht.full(2, signs).numpy().tobytes() == signs.tobytes() * 2
