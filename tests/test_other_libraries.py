"""Sharing memory through DLPack and the CUDA array interface."""

from types import SimpleNamespace

import numpy as np
import pytest

import hetero as ht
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
