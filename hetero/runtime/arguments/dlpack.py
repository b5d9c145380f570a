"""DLPack capsules, as dlpack.h lays them out.

NumPy reads and writes them. It only knows host memory, but it never touches the elements, so it is
enough to change the device that a capsule names.
"""

import ctypes
from importlib import import_module
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from hetero.runtime.memory.storage import HostArray, Outline

DeviceId = tuple[int, int]  # its kind, and its number

VERSION = (1, 0)
CPU, CUDA = 1, 2
HOST: DeviceId = (CPU, 0)
HOST_KINDS = (CPU, 3, 11)  # pageable, and pinned by CUDA or by ROCm
CUDA_KINDS = (CUDA, 13)  # plain and managed
_IS_COPIED = 2  # a bit of the `flags` field
_UINT, _BFLOAT = 1, 4  # codes of types; NumPy has no bfloat16, so it is shown as a uint16
_NUMPYS_TYPES = (0, 1, 2, 5, 6)  # the codes of int, uint, float, complex and bool


class _Tensor(ctypes.Structure):
    """The start of a `DLTensor`, and so of the `DLManagedTensor` of old capsules."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("kind", ctypes.c_int32),
        ("number", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    """The start of a `DLManagedTensorVersioned`."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Contents(NamedTuple):
    array: HostArray  # an unreadable `Outline`, unless `kind` is in HOST_KINDS
    kind: int
    is_versioned: bool  # an old capsule has no flags, so NumPy makes its array read-only
    is_copied: bool


def unpack(capsule: object) -> Contents:
    tensor, header = _structures(capsule)
    code, dtype = tensor.type_code, None
    if (code, tensor.bits) == (_BFLOAT, 16):
        dtype = _bfloat16()
    elif code not in _NUMPYS_TYPES:
        raise BufferError("kernels do not have its type. Convert it, for example to float32.")
    kind, has_memory = tensor.kind, bool(tensor.data)
    is_copied = header is not None and bool(header.flags & _IS_COPIED)
    source: Any = SimpleNamespace(__dlpack__=lambda **_: capsule)
    tensor.kind, tensor.type_code = CPU, _UINT if dtype else code
    try:
        array = np.from_dlpack(source)
    finally:
        tensor.kind, tensor.type_code = kind, code  # the producer may need them to free the memory
    if array.size and not has_memory:  # NumPy has allocated some, and left it unset
        raise BufferError("it has a shape, but no elements in memory.")
    array = array.view(dtype) if dtype else array
    seen = array if kind in HOST_KINDS else array.view(Outline)
    return Contents(seen, kind, header is not None, is_copied)


def _bfloat16() -> Any:
    try:
        return import_module("ml_dtypes").bfloat16
    except ImportError:
        raise BufferError("bfloat16 needs the package ml_dtypes. Install it.") from None


def pack(
    array: HostArray, device: DeviceId, max_version: tuple[int, int] | None, *, is_copied: bool
) -> object:
    is_bfloat = array.dtype.name == "bfloat16"
    capsule = (array.view(np.uint16) if is_bfloat else array).__dlpack__(max_version=max_version)
    tensor, header = _structures(capsule)
    tensor.type_code = _BFLOAT if is_bfloat else tensor.type_code
    tensor.kind, tensor.number = device
    if header is not None and is_copied:
        header.flags |= _IS_COPIED
    return capsule


def _structures(capsule: object) -> tuple[_Tensor, _Versioned | None]:
    name = _name_of(capsule)
    if name == b"dltensor":
        return _Tensor.from_address(_pointer_of(capsule, name)), None
    if name != b"dltensor_versioned":
        raise BufferError("its capsule has been used already, or is not one of DLPack.")
    header = _Versioned.from_address(_pointer_of(capsule, name))
    if header.major > VERSION[0]:  # a later major version may have moved the other fields
        raise BufferError(f"it uses DLPack {header.major}, and hetero reads up to {VERSION[0]}.")
    return header.tensor, header
