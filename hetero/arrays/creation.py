"""The ways to make an array."""

import math
from typing import Any

from numpy.typing import DTypeLike

from hetero.arrays import transfers
from hetero.arrays.array import Array
from hetero.primitives import copying
from hetero.runtime import registry
from hetero.runtime.device.devices import Device
from hetero.runtime.device.stream_state import Unset
from hetero.runtime.dtypes import check_size, element_type, shape_of
from hetero.runtime.kernel import ShapeLike
from hetero.runtime.memory import pinning
from hetero.runtime.memory.storage import HostArray, region_of
from hetero.runtime.support.torch_internals import untraced


@untraced
def array(
    data: Any,
    dtype: DTypeLike | None = None,
    device: Device | str | None = None,
    *,
    layout: str | None = None,
) -> Array:
    """A copy of `data` on `device`: the current one, else the best GPU with float64, else the CPU.

    `layout` says how the device stores records: "aos", "soa" or "aosoa".
    """
    wanted = None if dtype is None else element_type(dtype, "dtype")
    source = transfers.as_source(data, wanted, "data")
    wanted = element_type(source.dtype, "data") if wanted is None else wanted
    return Array(transfers.copied(source, wanted, registry.device_or_default(device), layout))


@untraced
def empty(shape: ShapeLike, dtype: DTypeLike = float, device: Device | str | None = None) -> Array:
    """An array whose elements are not set. `device` is as for `array`."""
    result = _allocated(shape, dtype, device)
    storage = region_of(result).storage
    storage.writer = Unset(storage.writer.stream)
    return result


def _allocated(shape: ShapeLike, dtype: DTypeLike, device: Device | str | None) -> Array:
    lengths, wanted = shape_of(shape, "shape"), element_type(dtype, "dtype")
    return Array(transfers.checked_allocator(registry.device_or_default(device), lengths, wanted)())


@untraced
def zeros(shape: ShapeLike, dtype: DTypeLike = float, device: Device | str | None = None) -> Array:
    """An array of zeros. `device` is as for `array`."""
    result = _allocated(shape, dtype, device)
    copying.fill(region_of(result), 0)
    return result


@untraced
def full(
    shape: ShapeLike, value: Any, dtype: DTypeLike | None = None, device: Device | str | None = None
) -> Array:
    """An array filled with `value`, by default of its type. `device` is as for `array`."""
    if dtype is None:
        dtype = element_type(transfers.as_source(value, None, "value").dtype, "value")
    result = _allocated(shape, dtype, device)
    result[...] = value
    return result


def pinned(
    shape: ShapeLike, dtype: DTypeLike = float, device: Device | str | None = None
) -> HostArray:
    """A NumPy array in page-locked memory, which `device` copies fastest. It starts unset."""
    lengths, wanted = shape_of(shape, "shape"), element_type(dtype, "dtype")
    check_size(lengths, wanted.itemsize)
    nbytes = math.prod(lengths) * wanted.itemsize
    block = pinning.allocate(registry.device_or_default(device), nbytes)
    return block.view(wanted).reshape(lengths)
