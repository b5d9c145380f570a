"""Sharing memory through DLPack and the CUDA array interface."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pytest

import hetero as ht
import hetero.numpy as hnp
from hetero.runtime.arguments.flattening import as_array
from tests.helpers import add


class Tensor:
    """The least that another library's CPU array offers."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldTensor(Tensor):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__()


@pytest.mark.parametrize("kind", [Tensor, OldTensor])
def test_cpu_arrays_count_as_numpy_arrays(hetero_device, kind):
    out, a = np.zeros(6), np.arange(3.0)
    for _ in range(3):
        add[3](kind(out[::2]), kind(a), a)
    assert out.tolist() == [0, 0, 2, 0, 4, 0]


def test_a_tensor_that_requires_grad():
    tensor = Tensor(np.zeros(3))
    tensor.requires_grad = True
    with pytest.raises(TypeError, match=r"`a`.*\.detach\(\)"):
        add[3](np.zeros(3), tensor, np.zeros(3))


def test_a_cpu_array_is_exported_without_a_copy():
    array = ht.array(np.arange(6.0), device="cpu")
    shared = np.from_dlpack(array[::2])
    array[2] = 9
    add[3](array[2:5], shared, np.zeros(3))
    assert array.numpy().tolist() == [0, 1, 0, 9, 4, 5]
    del array
    others = [ht.zeros(6, device="cpu") for _ in range(3)]
    assert shared.tolist() == [0, 0, 4] and not hasattr(others[0], "__cuda_array_interface__")


@pytest.mark.parametrize("step", [1, 3, -2])
def test_a_gradient_by_a_borrowed_array(step):
    values = np.arange(100_000.0)[::step]
    x = hnp.from_dlpack(values)
    with ht.tape() as tape:
        loss = (x * x).sum()
    assert np.array_equal(tape.gradient(loss, x).numpy(), 2 * values)


def test_a_borrowed_array_that_is_read_only_is_not_assigned():
    values = np.zeros(4)
    values.flags.writeable = False
    for source in (np.ones(4), ht.full(4, 1.0, device="cpu")):
        with pytest.raises(ValueError, match="read-only"):
            hnp.from_dlpack(values)[...] = source


def test_cupy_both_ways(gpu):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        theirs = cupy.zeros(2**26)
        for _ in range(20):
            theirs += 1
        out = cupy.empty_like(theirs)
        add[out.shape](out, theirs, theirs[::-1])
        assert bool((out == 40).all())
    ours = ht.zeros(2**26, device=gpu)
    for _ in range(3):
        add[ours.shape](ours, ours, ours)
    for view in (cupy.asarray(ours), cupy.from_dlpack(ours)):
        view[...] = 1
        add[ours.shape](ours, ours, ours)
        assert bool((view == 2).all())
    only_interface = SimpleNamespace(__cuda_array_interface__=out[:4].__cuda_array_interface__)
    assert ht.array(only_interface).numpy().tolist() == [40] * 4


def test_pytorch_both_ways(gpu):
    torch = pytest.importorskip("torch")
    for place in ("cpu", "cuda"):
        a, out = torch.arange(6.0, device=place), torch.zeros(3, device=place)
        add[3](out, a[::2], a[1::2])
        assert out.tolist() == [1, 5, 9]
    with pytest.raises(TypeError, match="detach"):
        add[3](out, out, torch.zeros(3, requires_grad=True))
    assert torch.from_dlpack(ht.array([[1, 2], [3, 4]], device=gpu).T).tolist() == [[1, 3], [2, 4]]


class Copier(Tensor):
    """Follows the standard, and cannot share."""

    def __init__(self, array, refusal=BufferError):
        super().__init__(array)

        def export(*, copy=None, **options):
            if copy is False:
                raise refusal("only a copy will do")
            return array.copy().__dlpack__(**options)

        self.__dlpack__ = export


def exporting(array, export):
    return SimpleNamespace(__dlpack__=export, __dlpack_device__=array.__dlpack_device__)


class Negated(Tensor):
    def __init__(self, array):
        super().__init__(-array)
        self.is_neg, self.resolve_neg = lambda: True, lambda: Tensor(array.copy())


class Immutable(OldTensor):
    __module__ = "jaxlib._jax"


def frozen(array):
    array.flags.writeable = False
    return Tensor(array)


def broadcast(array):
    return Tensor(np.lib.stride_tricks.as_strided(array, strides=(0,) * array.ndim))


pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
# Offsets and types in dlpack.h's DLManagedTensorVersioned.
FIELDS = {
    "major": (0, ctypes.c_uint32),
    "flags": (24, ctypes.c_uint64),
    "data": (32, ctypes.c_uint64),
    "device": (40, ctypes.c_int32),
    "type_code": (52, ctypes.c_uint8),
    "lanes": (54, ctypes.c_uint16),
    "strides": (64, ctypes.c_uint64),
    "byte_offset": (72, ctypes.c_uint64),
}


def field(capsule, name):
    offset, kind = FIELDS[name]
    return kind.from_address(pointer_of(capsule, b"dltensor_versioned") + offset)


def edited(array, **values):
    def export(**options):
        capsule = array.__dlpack__(**options)
        for name, value in values.items():
            field(capsule, name).value = value
        return capsule

    return exporting(array, export)


def spread_add(out):
    with ht.spread(["cpu"]):
        add[4](out, np.ones(4), np.ones(4))


# Each with the shape of its output.
WRITERS = [
    (4, lambda out: add[4](out, np.ones(4), np.ones(4))),
    (4, spread_add),
    (4, lambda out: ht.copy(out, np.full(4, 2.0)).wait()),
    (4, lambda out: ht.copy(out, ht.full(4, 2.0)).wait()),
    (4, lambda out: ht.reduce(np.ones((2, 4)), axis=0, out=out)),
    (4, lambda out: ht.scan(np.array([2.0, 0, 0, 0]), out=out)),
    (4, lambda out: ht.linalg.matvec(np.ones((4, 2)), np.ones(2), out=out)),
    ((2, 2), lambda out: ht.layout.interleave(np.full((2, 2), 2.0), out=out)),
    ((2, 2), lambda out: ht.layout.deinterleave(np.full((2, 2), 2.0), out=out)),
]
ONLY_READABLE = {
    "broadcast": (broadcast, "overlap each other"),
    "read-only": (frozen, "read-only"),
    "immutable": (Immutable, "JAX holds its arrays immutable"),
    "negated": (Negated, "lazily negated"),
    "refuses copy=False": (Copier, "only a copy"),
    "as in the standard of 2023": (lambda a: Copier(a, ValueError), "only a copy"),
    "flagged as copied": (
        lambda a: exporting(
            a, lambda max_version: a.__dlpack__(max_version=max_version, copy=True)
        ),
        "only a copy",
    ),
    "old, and copied": (lambda a: exporting(a, lambda: a.copy().__dlpack__()), "only a copy"),
}


@pytest.mark.parametrize("kind", [Tensor, OldTensor])
def test_every_function_writes_in_place(kind):
    for shape, write in WRITERS:
        out = np.zeros(shape)
        write(kind(out))
        assert (out == 2).all()


@pytest.mark.parametrize(("kind", "reason"), ONLY_READABLE.values(), ids=ONLY_READABLE)
def test_arrays_that_are_read_but_never_written(kind, reason):
    for shape, write in WRITERS:
        out = np.ones(shape)
        with pytest.raises(ValueError, match=reason):
            write(kind(out))
        assert (out == 1).all()
    x, out, assigned = kind(np.full(4, 3.0)), np.zeros(4), ht.zeros(4)
    add[4](out, x, x)
    assigned[...] = x
    assert out.tolist() == [6] * 4 and ht.reduce(x) == 12
    assert ht.array(x).numpy().tolist() == assigned.numpy().tolist() == [3] * 4


def test_a_list_is_never_advised_into_a_copy_that_is_lost():
    for _, write in WRITERS:
        with pytest.raises(TypeError, match="is a list") as caught:
            write([0.0] * 4)
        assert "of it" not in str(caught.value)


def test_a_broadcast_output_after_repeated_launches():
    base = np.zeros(8)
    single, repeated = (np.lib.stride_tricks.as_strided(base, (n,), (0,)) for n in (1, 8))
    for _ in range(8):
        add[1](single, np.ones(8), np.ones(8))
    with pytest.raises(ValueError, match="overlap each other"):
        add[1](repeated, np.ones(8), np.ones(8))
    assert base.tolist() == [2] + [0] * 7


def test_a_capsule_that_can_be_taken_only_once():
    out = np.zeros(2)
    capsule = out.__dlpack__()
    add[2](exporting(out, lambda: capsule), np.ones(2), np.ones(2))
    assert out.tolist() == [2, 2]


def test_a_copy_is_not_captured():
    with pytest.raises(ht.Error, match="miss later changes"), ht.capture():
        ht.copy(ht.empty(2), Negated(np.ones(2)))


def test_a_byte_offset_and_absent_strides():
    base = np.arange(8.0)
    tensor = edited(base[:6].reshape(2, 3), byte_offset=16, strides=0)
    assert ht.array(tensor).numpy().tolist() == [[2, 3, 4], [5, 6, 7]]


def having(**attributes):
    return SimpleNamespace(**vars(Tensor(np.ones(4))), **attributes)


class Tracer(Tensor):
    pass


def on_a_gpu(**changes):
    interface = {"shape": (4,), "typestr": "<f8", "data": (256, False), "version": 3}
    return SimpleNamespace(__cuda_array_interface__=interface | changes)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        *[(having(**{f"is_{kind}": True}), kind) for kind in ("meta", "quantized", "nested")],
        (having(is_sparse=False, layout="torch.sparse_csc"), "sparse"),
        (having(is_deleted=lambda: True), "deleted"),
        (Tracer(np.ones(4)), "traced by JAX"),
        (edited(np.ones(4), type_code=4), "do not have its type"),
        (edited(np.ones(4), lanes=2), "lanes"),
        (edited(np.ones(4), data=0), "no elements in memory"),
        (edited(np.ones(4), major=2), "DLPack 2"),
        (edited(np.ones(4), device=8), "cannot reach"),
        (on_a_gpu(mask=on_a_gpu()), "mask"),
        (on_a_gpu(typestr="|V8"), "records"),
        (on_a_gpu(data=(0, False)), "no elements in memory"),
        (np.ma.ones(4), "masked"),
        ([np.ma.ones(4)], "masked"),
    ],
)
def test_arrays_that_are_refused_by_name(value, cause):
    with pytest.raises(TypeError, match=cause):
        ht.array(value)


def test_an_object_that_converts_itself_is_read_but_not_written():
    class Column:
        def __array__(self, dtype=None, copy=None):
            return np.ones(4)

    assert ht.array(Column()).numpy().tolist() == [1] * 4
    for _, write in WRITERS:
        with pytest.raises(TypeError, match="is a Column"):
            write(Column())


def test_exports_follow_the_standard(hetero_device):
    array, new = ht.array([1.0, 2.0]), {"max_version": (1, 0)}
    is_copied = 2
    capsule = array.__dlpack__(dl_device=(1, 0), copy=True, **new)
    assert (field(capsule, "flags").value, field(capsule, "device").value) == (is_copied, 1)
    np.from_dlpack(array, device="cpu", copy=True)[...] = 7
    assert np.from_dlpack(array, device="cpu").tolist() == [1, 2]
    with pytest.raises(BufferError, match="not to DLPack's device"):
        array.__dlpack__(dl_device=(8, 0))
    with pytest.raises(ValueError, match="no streams"):
        array.__dlpack__(dl_device=(1, 0), stream=1)
    if hetero_device.backend != "cpu":
        capsule = array.__dlpack__(dl_device=(1, 0), **new)
        assert field(capsule, "flags").value == is_copied
        with pytest.raises(BufferError, match="only a copy"):
            array.__dlpack__(dl_device=(1, 0), copy=False)
    if hetero_device.backend != "opencl":
        capsules = [array.__dlpack__(copy=copy, **new) for copy in (None, False, True)]
        assert [field(each, "flags").value for each in capsules] == [0, 0, is_copied]
        first, second, third = (field(each, "data").value for each in capsules)
        assert first == second != third
        assert '"dltensor"' in repr(array.__dlpack__(max_version=(0, 8)))


@pytest.fixture(params=["cpu", "cuda"])
def place(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param


def test_pytorchs_lazy_and_overlapping_tensors(place):
    torch = pytest.importorskip("torch")
    z, ones = torch.tensor([3 + 4j] * 4, device=place), torch.ones(4, device=place)
    assert ht.array(z.conj()).numpy().tolist() == [3 - 4j] * 4
    out = torch.zeros(4, device=place)
    add[4](out, z.conj().imag, ones[:1].expand(4))
    assert out.tolist() == [-3] * 4 and float(ht.reduce(z.conj().imag)) == -16
    for unwritable in (z.conj().imag, out[:1].expand(4)):
        with pytest.raises(ValueError, match=r"lazily negated|overlap each other"):
            add[4](unwritable, ones, ones)
    with pytest.raises(ValueError, match="overlap each other"):
        ht.copy(out.unfold(0, 2, 1), torch.ones(3, 2, device=place))
    refused = {
        "sparse": ones.to_sparse(),
        "meta": ones.to("meta"),
        "float8": ones.to(torch.float8_e5m2),
    }
    for cause, tensor in refused.items():
        with pytest.raises(TypeError, match=cause):
            ht.array(tensor)
    assert out.tolist() == [-3] * 4 and z.tolist() == [3 + 4j] * 4


def test_jax_arrays_are_immutable(place, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if place == "cuda" and jax.default_backend() != "gpu":
        pytest.skip("JAX has no GPU")
    x = jax.device_put(np.ones(4, np.float32), jax.devices(place)[0])
    out = ht.zeros(4, np.float32, place)
    add[4](out, x, x)
    with pytest.raises(ValueError, match="JAX holds its arrays immutable"):
        add[4](x, out, out)
    assert x.tolist() == [1] * 4 and jax.dlpack.from_dlpack(out).tolist() == [2] * 4
    with pytest.raises(TypeError, match="traced by JAX"):
        jax.jit(ht.reduce)(x)
    x.delete()
    with pytest.raises(TypeError, match="deleted"):
        ht.array(x)


def test_a_pinned_tensor(gpu):
    torch = pytest.importorskip("torch")
    out = torch.zeros(4).pin_memory()
    ht.copy(out, ht.full(4, 2, np.float32, gpu)).wait()
    assert out.tolist() == [2] * 4


def test_a_tensor_on_a_gpu_that_is_not_current(gpu, monkeypatch):
    torch = pytest.importorskip("torch")
    out, ones = torch.zeros(4, device="cuda"), torch.ones(4, device="cuda")
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "current_device", lambda: 1)
        add[4](out, ones, ones)
    assert out.tolist() == [2] * 4


def test_the_interface_where_a_capsule_is_refused(gpu):
    def refuse(**options):
        raise BufferError("not on the current device")

    ours = ht.full(4, 1.0, device=gpu)
    theirs = on_a_gpu(**ours.__cuda_array_interface__)
    theirs.__dlpack__, theirs.__dlpack_device__ = refuse, ours.__dlpack_device__
    assert as_array(theirs, "theirs").address == ours._region.address
    theirs.__cuda_array_interface__["data"] = (ours._region.address, True)
    with pytest.raises(ValueError, match="read-only"):
        add[4](theirs, ours, ours)


def test_pandas_and_xarray(hetero_device):
    pandas, xarray = map(pytest.importorskip, ("pandas", "xarray"))
    frame = pandas.DataFrame({"x": [1, 2, 3], "y": [4, 5, 6]}, [7, 8, 9], dtype=np.float32)
    out = xarray.DataArray(np.zeros(3, np.float32), dims="place")
    for _ in range(4):
        add[3](out, frame.x, frame.y[::-1])
        assert out.values.tolist() == [7, 7, 7]
    add[3](both := np.zeros((3, 2), np.float32), frame, xarray.DataArray(frame))
    assert np.array_equal(both, 2 * frame) and np.array_equal(ht.array(frame).numpy(), frame)
    assert ht.reduce(frame.x) == 6
    with pytest.raises(TypeError, match="`b` is of type object"):
        add[3](out, frame.x, pandas.Series(list("abc")))
    for written in (frame, frame.x):  # pandas lends only a copy, or a view that is read-only
        with pytest.raises(ValueError, match="`out`"):
            add[3](written, written, written)
