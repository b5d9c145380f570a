"""Copies between any two of the host and the devices."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from hetero.language.errors import DeviceError
from hetero.primitives import copying
from hetero.runtime import registry
from hetero.runtime.arguments import foreign, tensors
from hetero.runtime.arguments.flattening import AnyArray, as_array, is_masked
from hetero.runtime.arguments.overlaps import check_writable
from hetero.runtime.device.devices import Device, scope, state_of
from hetero.runtime.dtypes import check_size
from hetero.runtime.launch.interceptors import refuse_in_capture, refuse_in_tape
from hetero.runtime.memory import pinning
from hetero.runtime.memory.storage import DeviceArgument, Region, allocator, region_of
from hetero.runtime.memory.views import broadcast_strides
from hetero.runtime.streams import Event, event_after_work
from hetero.runtime.support import display
from hetero.runtime.support.packings import LAYOUTS, host_fields
from hetero.runtime.support.torch_internals import untraced

_NUMBERS = frozenset(
    (bool, int, float, complex, *(np.dtype(each).type for each in "?bhilBHILfdFD"))
)


@untraced
def copy(dst: Any, src: Any) -> Event:
    """Queue a copy from `src` to `dst`, which have one shape and type, and return its `Event`.

    Either may be on the host or on a device. Leave a host array alone until the event's `wait()`.
    """
    if not is_array(dst):
        raise TypeError(
            f"dst is {display.kind_of(dst)}, which cannot be written in place. Pass an array, such "
            "as one from np.empty or ht.empty."
        )
    if not is_array(src):
        raise TypeError(
            f"src is {display.kind_of(src)}, but ht.copy takes arrays. Assign it: dst[...] = src."
        )
    to, source = as_array(dst, "dst"), as_array(src, "src")
    if to.shape != source.shape:
        raise ValueError(f"dst has shape {to.shape}, but src has shape {source.shape}.")
    if to.dtype.newbyteorder("=") != source.dtype.newbyteorder("="):
        raise TypeError(
            f"dst is {to.dtype}, but src is {source.dtype}. To convert, assign: dst[...] = src."
        )
    check_writable(to, "dst", "ht.copy")
    tensors.note_write(dst)
    if isinstance(to, Region):
        return event_after_work(to.device, (_send(to, source), source))
    if isinstance(source, Region):
        refuse_in_tape("a copy of floats to the host", source)
        copying.download(to, source)
        copying.settle(source)
        return event_after_work(source.device, to)
    refuse_in_capture("a copy between two host arrays", "Make it before or after the graph runs.")
    to[...] = source
    return event_after_work(registry.device("cpu"))


def allocate(
    device: Device, shape: tuple[int, ...], dtype: np.dtype[Any], layout: str | None = None
) -> Region:
    if layout is not None and (not isinstance(layout, str) or layout not in LAYOUTS):
        raise ValueError(f"layout must be one of {', '.join(map(repr, LAYOUTS))}, not {layout!r}.")
    return checked_allocator(device, shape, dtype, layout)()


@lru_cache(maxsize=1024)
def checked_allocator(
    device: Device, shape: tuple[int, ...], dtype: np.dtype[Any], layout: str | None = None
) -> Callable[[], Region]:
    if layout and not dtype.names:
        raise ValueError(f"only records have a layout, and this array is of {dtype}. Leave it out.")
    if not device.supports_float64 and _has_float64(dtype):
        raise DeviceError(
            f"{device} has no float64, so it cannot hold {dtype}. Pass a dtype of single precision."
        )
    check_size(shape, dtype.itemsize)
    return allocator(device, shape, dtype, layout)


def _has_float64(dtype: np.dtype[Any]) -> bool:
    return any(field.dtype.char in "dD" for field in host_fields(np.empty(0, dtype)))


def copied(
    source: AnyArray, dtype: np.dtype[Any], device: Device, layout: str | None = None
) -> Region:
    """A copy of `source` on `device`. Records keep their layout, unless another is given."""
    if layout is None and dtype.names and isinstance(source, Region):
        layout = source.layout
    result = allocate(device, source.shape, dtype, layout)
    assign_array(result, source)
    return result


def is_array(value: object) -> bool:
    return isinstance(value, (np.ndarray, DeviceArgument)) or foreign.is_foreign(value)


def as_source(value: Any, dtype: np.dtype[Any] | None, subject: str) -> AnyArray:
    """Return an array unchanged. Convert anything else with NumPy, which checks that it fits."""
    if is_array(value):
        return as_array(value, subject)
    if isinstance(value, list | tuple) and any(map(is_masked, set(map(type, value)))):
        raise TypeError(f"{subject} holds masked arrays. Pass the .filled(...) of each.")
    if scope.tape and (inner := _arrays_in(value)):
        return _stacked(value, inner, dtype)
    array = np.asarray(value, dtype)
    if array.dtype.kind in "OSU":
        raise TypeError(
            f"{subject} is of type {array.dtype} when NumPy reads it, and so holds no numbers that "
            "kernels have. Pass an array, a number of up to 64 bits, or a list of those."
        )
    return array


def _arrays_in(value: Any) -> list[Region]:
    if isinstance(value, list | tuple):
        return [region for each in value for region in _arrays_in(each)]
    return [region_of(value)] if isinstance(value, DeviceArgument) else []


def _stacked(value: Any, inner: list[Region], dtype: np.dtype[Any] | None) -> AnyArray:
    """Make an array of nested lists on the device, so that its elements keep their gradients."""

    def outlined(item: Any) -> Any:
        if isinstance(item, DeviceArgument):
            return np.broadcast_to(np.zeros((), (own := region_of(item)).dtype), own.shape)
        return type(item)(map(outlined, item)) if type(item) in (list, tuple) else item

    def put(to: Region, item: Any) -> None:
        if not _arrays_in(item) or isinstance(item, DeviceArgument):
            assign(to, item)
        elif isinstance(item, tuple) and to.dtype.names:
            for field, each in zip(to.fields, item, strict=True):
                assign(field, each)
        else:
            for place, each in enumerate(item):
                put(to.part((place, ...)), each)

    like = np.asarray(outlined(value), dtype)
    put(result := allocate(inner[0].device, like.shape, like.dtype), value)
    return result


def assign(to: Region, value: Any) -> None:
    """Do `to[...] = value`, with NumPy's broadcasting and casting.

    Data on the host has been read by the time this returns, so the caller may change it.
    """
    if type(value) in _NUMBERS:
        copying.fill(to, value)
        return
    is_on_device = isinstance(value, DeviceArgument)
    source = region_of(value) if is_on_device else as_source(value, to.dtype, "the value")
    if isinstance(source, Region) and source.storage.device is to.storage.device:
        copying.copy(to, source)
        return
    broadcast_strides(source.shape, source.strides, to.shape)  # refuses it before any work
    if not isinstance(source, Region):
        # One element is a fill, unless a graph has to read it from pinned memory in each run.
        if source.size == 1 and not (scope.is_capturing and pinning.is_pinned(source, to.device)):
            copying.fill(to, source.astype(to.dtype).flat[0])
            return
        if source.shape == to.shape:
            assign_array(to, source)
            return
    copying.copy(to, copied(source, to.dtype, to.device))


def assign_array(to: Region, source: AnyArray) -> None:
    if (in_use := _send(to, source)) is not None and not scope.is_capturing:
        state_of(to.device).stream.drain()
    del in_use


def _send(to: Region, source: AnyArray) -> object:
    """Queue a copy between arrays of one shape. Return the host memory that it uses, if any."""
    if isinstance(source, Region):
        if source.device is to.device:
            copying.copy(to, source)
            return None
        refuse_in_capture(
            f"a copy from {source.device} to {to.device}",
            "A graph has one device, so make that copy before or after its run().",
        )
        in_use = copying.upload(to, copying.to_host(source).astype(to.dtype, copy=False))
        if scope.tape:
            scope.tape.crossed(to, source)
        return in_use
    return copying.upload(to, source.astype(to.dtype, copy=False))
