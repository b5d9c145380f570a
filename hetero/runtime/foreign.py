"""Arrays of other libraries, through DLPack and the CUDA array interface.

NumPy reads and writes the DLPack capsules. It only knows host memory, but it never touches the
elements, so it is enough to change the device that a capsule names.
"""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from hetero.backends.interface import Memory
from hetero.runtime import registry
from hetero.runtime.dtypes import element_type
from hetero.runtime.packings import dense_strides
from hetero.runtime.storage import (
    HostArray,
    Outline,
    Region,
    Storage,
    address_of,
    part_size,
)

_HOST = (1, 0)
_HOST_KINDS = (1, 3)  # pageable and pinned
_CUDA_KINDS = (2, 13)  # plain and managed
_DEVICE_FIELDS = {b"dltensor": 8, b"dltensor_versioned": 40}  # where each struct has it

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_foreign(value: object) -> bool:
    return hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")


def borrow(value: Any, subject: str) -> HostArray | Region:
    """The same memory, as a NumPy array or a region on a GPU."""
    if getattr(value, "requires_grad", False):
        raise TypeError(f"{subject} requires grad, and kernels record none. Pass its .detach().")
    try:
        if not hasattr(value, "__dlpack__"):
            return _from_interface(value, subject)
        kind = value.__dlpack_device__()[0]
        if kind in _HOST_KINDS + _CUDA_KINDS:
            if kind in _HOST_KINDS:
                return _from_capsule(value)
            outline = _from_capsule(value).view(Outline)
            region = _on_gpu(
                outline, address_of(outline), outline.dtype, outline.shape, outline.strides, subject
            )
            region.storage.is_read_only = not outline.flags.writeable
            return region
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"{subject} cannot share its memory: {error}") from None
    raise TypeError(
        f"{subject} is on a kind of device that hetero cannot reach. Move it to the CPU."
    )


def export(region: Region, device: tuple[int, int], max_version: tuple[int, int] | None) -> object:
    return _moved(region.outline().__dlpack__(max_version=max_version), device)


def _moved(capsule: object, device: tuple[int, int]) -> object:
    name = _capsule_name(capsule)
    field = _capsule_pointer(capsule, name) + _DEVICE_FIELDS[name]
    (ctypes.c_int32 * 2).from_address(field)[:] = list(device)
    return capsule


def _from_capsule(value: Any) -> HostArray:
    try:
        capsule = value.__dlpack__(max_version=(1, 0))
    except TypeError:
        capsule = value.__dlpack__()
    source: Any = SimpleNamespace(__dlpack__=lambda **_: _moved(capsule, _HOST))
    is_versioned = _capsule_name(capsule) != b"dltensor"
    array = np.from_dlpack(source)
    if is_versioned or not array.size:
        return array
    # The old protocol has no read-only flag, and NumPy assumes the worst.
    interface = array.__array_interface__ | {"data": (address_of(array), False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


def _from_interface(value: Any, subject: str) -> Region:
    interface = value.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise TypeError(f"{subject} has a mask. Pass its data and its mask as two arrays.")
    dtype, shape = np.dtype(interface["typestr"]), tuple(interface["shape"])
    strides = tuple(interface.get("strides") or dense_strides(shape, dtype.itemsize))
    address, is_read_only = interface["data"]
    region = _on_gpu(value, address or 0, dtype, shape, strides, subject)
    region.storage.is_read_only = is_read_only
    return region


def _on_gpu(
    owner: object,
    address: int,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    subject: str,
) -> Region:
    native = element_type(dtype, subject)
    if native.names:
        raise TypeError(f"{subject} holds another library's records. Copy it with ht.array.")
    if not dtype.isnative or any(each % part_size(native) for each in (address, *strides)):
        raise TypeError(f"{subject} is unaligned or byte-swapped on the GPU. Pass a plain copy.")
    first = registry.device("cuda")
    owners = [each for each in registry.devices(first.backend) if each._hardware.owns(address)]
    if not owners and 0 not in shape:
        raise TypeError(f"{subject} claims to be on a GPU, but CUDA does not know its address.")
    memory = Memory(address, address, 0, owner)
    return Region(Storage([*owners, first][0], 0, borrowed=memory), native, shape, strides)
