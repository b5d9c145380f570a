"""Borrows the arrays of other libraries, through DLPack and the CUDA array interface.

Neither protocol tells everything about an array, such as that a tensor requires grad or that JAX
arrays are immutable. So this module also looks for the attributes and class names of well-known
libraries. An array that may be read but not written is marked read-only, and keeps the reason.
"""

from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hetero.backends.interface import Memory
from hetero.language.errors import Error
from hetero.runtime import registry
from hetero.runtime.arguments import dlpack, tensors
from hetero.runtime.device.devices import Device, scope, state_of
from hetero.runtime.dtypes import element_type
from hetero.runtime.memory.storage import (
    HostArray,
    Outline,
    Region,
    Storage,
    address_of,
    byte_bounds,
    part_size,
)
from hetero.runtime.support.packings import dense_strides

# Why a tensor cannot be read, by the name of the attribute that is True for it.
_UNREADABLE = {
    "requires_grad": (
        "requires grad, and autograd cannot see this use of it. For a gradient, pass it to a "
        "function from hetero.torch.wrap. For none, pass its .detach(), or use torch.no_grad()."
    ),
    "is_meta": "is a meta tensor, which has a shape but no elements. Make it on a real device.",
    "is_quantized": "is a quantized tensor. To read it, pass its .dequantize() or .int_repr().",
    "is_nested": "is a nested tensor. Pass the tensors of its .unbind() one at a time.",
}
# The same, by the name of the tensor's class or of a base class.
_UNREADABLE_CLASSES = {
    "Tracer": "is being traced by JAX, and has no elements yet. Call hetero outside jit and grad.",
    "FakeTensor": "is a fake tensor, which has a shape but no elements. Pass a real one.",
    "MaskedTensor": "is a masked tensor. Pass its .get_data() and .get_mask() as two arrays.",
}
# PyTorch applies these changes lazily, so the tensor's memory does not hold its values.
_LAZY = {"is_neg": ("negated", "resolve_neg"), "is_conj": ("conjugated", "resolve_conj")}
# The libraries whose arrays are immutable, by package. Their capsules do not always say so.
_IMMUTABLE = {"jax": "JAX", "jaxlib": "JAX", "tensorflow": "TensorFlow", "pyarrow": "Arrow"}
_NOT_IN_PLACE = "Its library does not let its values be changed in place."
_PROTOCOLS = ("__dlpack__", "__cuda_array_interface__")
_LABELLED = frozenset(("pandas", "xarray"))
_COPIED = "Its library hands out only a copy of it, so what is written would be lost."


class _Shared(NamedTuple):
    array: HostArray  # an unreadable `Outline`, if it is on a GPU
    is_on_gpu: bool
    is_writable: bool
    is_copy: bool = False


class _Loan:
    """The base of a borrowed array. It keeps the owner's memory alive."""

    def __init__(self, owner: object, interface: dict[str, Any], reason: str = "") -> None:
        self.owner, self.__array_interface__, self.reason = owner, interface, reason


def is_foreign(value: object) -> bool:
    return _is_labelled(value) or any(hasattr(value, each) for each in _PROTOCOLS)


def _is_labelled(value: object) -> bool:
    """Whether it is an array of pandas or xarray. A kernel sees its values, and not its labels."""
    packages = (str(each.__module__).partition(".")[0] for each in type(value).__mro__)
    return hasattr(type(value), "__array__") and not _LABELLED.isdisjoint(packages)


def borrow(value: Any, subject: str) -> HostArray | Region:
    """Another library's array as a NumPy array, or as a region if it is on a GPU."""
    if _is_labelled(value):
        return _values_of(value, subject)
    value = tensors.without_grad(value)
    if problem := _why_unreadable(value):
        raise TypeError(f"{subject} {problem}")
    try:
        resolved, reason = _resolved(value)
        shared = _share(resolved)
    except MemoryError:
        raise
    except Exception as error:  # libraries refuse with errors of any type
        of_type = f", of type {value.dtype}," if hasattr(value, "dtype") else ""
        raise TypeError(f"{subject}{of_type} cannot share its memory: {error}") from None
    if shared.is_copy and not reason:
        reason = _COPIED
    if reason and scope.is_capturing:
        raise Error(
            f"{subject} cannot be captured: it can be read only through a copy, so the graph would "
            "miss later changes to it. Make a ht.array of it before the capture."
        )
    array = _lent(shared, reason or _immutability(value))
    return reporting_writes(_on_gpu(array, subject), value) if shared.is_on_gpu else array


def reporting_writes(region: Region, owner: object) -> Region:
    """If the owner of a borrowed region is a tensor, let autograd hear of each write to it."""
    if tensors.is_tensor(owner):
        region.storage.on_write = partial(tensors.note_write, owner)
    return region


def _values_of(value: Any, subject: str) -> HostArray:
    """They are used in place if the object holds them in one NumPy array, and are else copied."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{subject} is not one array: {error}") from None
    # A copy is new each time. pandas hands out read-only views, since others may share its data.
    is_own = array.flags.writeable and np.may_share_memory(array, np.asarray(value))
    element_type(array.dtype, subject)
    reason = "" if is_own or not array.size else _NOT_IN_PLACE
    return _lent(_Shared(array, False, True), reason)


def why_read_only(array: HostArray | Region) -> str:
    """A sentence that says why a borrowed array is read-only, or "" if no reason is known."""
    base: Any = array.storage.memory.owner if isinstance(array, Region) else array
    while base is not None and not isinstance(base, _Loan):
        base = getattr(base, "base", None)
    return base.reason if base else ""


def _why_unreadable(value: Any) -> str | None:
    for kind in type(value).__mro__:
        if problem := _UNREADABLE_CLASSES.get(kind.__name__):
            return problem
    for attribute, problem in _UNREADABLE.items():
        if getattr(value, attribute, False) is True:
            return problem
    if hasattr(value, "is_sparse") and "sparse" in str(getattr(value, "layout", "")):  # any format
        return "is a sparse tensor. Pass its .values(), or to read it, its .to_dense()."
    if _answers_yes(value, "is_deleted"):
        return "has been deleted, or donated to a computation. Pass a live array."
    return None


def _answers_yes(value: object, question: str) -> bool:
    return callable(ask := getattr(value, question, None)) and ask() is True


def _resolved(value: Any) -> tuple[Any, str]:
    """A tensor whose memory really holds its values, and the reason if that took a copy."""
    reason = ""
    for question, (state, method) in _LAZY.items():
        if _answers_yes(value, question):
            value = getattr(value, method)()
            reason = f"It is a lazily {state} tensor, whose memory holds other values than it does."
    return value, reason


def _immutability(value: object) -> str:
    for kind in type(value).__mro__:
        if library := _IMMUTABLE.get(str(kind.__module__).partition(".")[0]):
            return f"{library} holds its arrays immutable."
    return ""


def _share(value: Any) -> _Shared:
    """Get at the array's memory in place if there is any way to, and otherwise get a copy."""
    if not hasattr(value, "__dlpack__"):
        return _from_interface(value)
    kind = value.__dlpack_device__()[0]
    _check_reachable(kind)
    try:
        capsule = _capsule(value, copy=False)
    except (BufferError, RuntimeError, ValueError):
        # PyTorch gives no capsule for a tensor on another GPU than its current one.
        if kind in dlpack.CUDA_KINDS and hasattr(value, "__cuda_array_interface__"):
            return _from_interface(value)
        return _from_capsule(value, _capsule(value, copy=None), is_copy=True)
    return _from_capsule(value, capsule, is_copy=False)


def _check_reachable(kind: int) -> None:
    if kind not in dlpack.HOST_KINDS + dlpack.CUDA_KINDS:
        raise BufferError("it is on a kind of device that hetero cannot reach. Move it to the CPU.")


def _capsule(value: Any, copy: bool | None) -> object:
    """Ask for a DLPack capsule, with fewer keywords each time an older library refuses them."""
    with suppress(TypeError):
        return value.__dlpack__(max_version=dlpack.VERSION, copy=copy)
    with suppress(TypeError):
        return value.__dlpack__(max_version=dlpack.VERSION)
    return value.__dlpack__()


def _from_capsule(value: Any, capsule: object, *, is_copy: bool) -> _Shared:
    array, kind, is_versioned, is_flagged = dlpack.unpack(capsule)
    _check_reachable(kind)
    is_on_gpu = kind in dlpack.CUDA_KINDS
    if is_versioned:
        return _Shared(array, is_on_gpu, array.flags.writeable, is_copy or is_flagged)
    # An old capsule has no flags, so find out in other ways whether it is writable or a copy.
    has_interface = is_on_gpu and hasattr(value, "__cuda_array_interface__")
    is_writable = not has_interface or _from_interface(value).is_writable
    return _Shared(array, is_on_gpu, is_writable, is_copy or _exports_copies(value, array))


def _exports_copies(value: Any, first: HostArray) -> bool:
    """Whether the library exports copies, which shows when a second export has another address."""
    try:
        second = dlpack.unpack(_capsule(value, copy=False)).array
    except Exception:  # some can be exported only once
        return False
    return bool(first.size) and address_of(second) != address_of(first)


def _from_interface(value: Any) -> _Shared:
    given = value.__cuda_array_interface__
    if given.get("mask") is not None:
        raise BufferError("it has a mask. Pass its data and its mask as two arrays.")
    dtype, shape = np.dtype(given["typestr"]), tuple(given["shape"])
    if dtype.kind in "VO":
        raise BufferError(
            "it holds records, or a type that NumPy lacks. Pass arrays of plain numbers."
        )
    address, is_read_only = given["data"]
    if not address and 0 not in shape:
        raise BufferError("it has a shape, but no elements in memory.")
    interface = {
        "data": (address or dtype.itemsize, bool(is_read_only)),
        "shape": shape,
        "strides": tuple(given.get("strides") or dense_strides(shape, dtype.itemsize)),
        "typestr": dtype.str,
        "version": 3,
    }
    return _Shared(np.asarray(_Loan(value, interface)).view(Outline), True, not is_read_only)


def _lent(shared: _Shared, reason: str) -> HostArray:
    """The array with its `writeable` flag set correctly. A `reason` makes it read-only."""
    array, is_writable = shared.array, shared.is_writable and not reason
    if array.flags.writeable == is_writable and not reason:
        return array
    interface = array.__array_interface__ | {"data": (address_of(array), not is_writable)}
    return np.asarray(_Loan(array, interface, reason)).view(array.dtype, type(array))


def _on_gpu(outline: HostArray, subject: str) -> Region:
    dtype, address = element_type(outline.dtype, subject), address_of(outline)
    steps = (address, *outline.strides)
    if not outline.dtype.isnative or any(each % part_size(dtype) for each in steps):
        raise TypeError(f"{subject} is unaligned or byte-swapped on the GPU. Use a plain array.")
    first = registry.device("cuda")
    owners = [
        each for each in registry.devices(first.backend) if state_of(each).hardware.owns(address)
    ]
    if not owners and outline.size:
        raise TypeError(f"{subject} claims to be on a GPU, but CUDA does not know its address.")
    return borrowed_region([*owners, first][0], outline, dtype)


def borrowed_region(device: Device, array: HostArray, dtype: np.dtype[Any]) -> Region:
    """Its storage spans all its elements, since a tape copies whole storages."""
    low, high = byte_bounds(array)
    start = address_of(array) + low
    storage = Storage(device, high - low, borrowed=Memory(start, start, high - low, array))
    storage.is_read_only = not array.flags.writeable
    return Region(storage, dtype, array.shape, array.strides, -low)
