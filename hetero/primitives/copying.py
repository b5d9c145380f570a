"""Fills and copies of device memory, whatever its strides."""

from typing import Any

import numpy as np

from hetero.language.ids import global_id
from hetero.primitives.geometry import (
    SharedAxis,
    along,
    argument,
    axes_of,
    in_memory_order,
    merged,
    part,
)
from hetero.runtime.device.devices import scope, state_of
from hetero.runtime.kernel import MOST_AXES, Kernel, kernel
from hetero.runtime.launch.interceptors import Transfer, refuse_in_capture
from hetero.runtime.launch.plan import as_bytes, is_plain, snapshot
from hetero.runtime.memory.storage import HostArray, Region, new_host_array, part_size
from hetero.runtime.support.packings import host_fields, packing_of


# A graph's explanation shows the names of these two.
@kernel
def fill_elements(to: Any, value: Any) -> None:
    to[global_id()] = value


@kernel
def copy_elements(to: Any, source: Any) -> None:
    place = global_id()
    to[place] = source[place]


def fill(to: Region, value: np.generic) -> None:
    """Set every element to `value`, which must have the region's dtype."""
    if to.dtype.names:
        for field, numbers in zip(to.fields, host_fields(np.array(value)), strict=True):
            if _is_uniform(numbers):
                fill(field, numbers.flat[0])
                continue
            for index, number in np.ndenumerate(numbers):
                fill(part(field, (..., *index)), number)
        return
    bits = np.array([value]).view(_bits_type(to.dtype))
    whole = _as_bits(to)
    if len(set(bits)) == 1:
        _launch(fill_elements, [whole], bits[0])
        return
    for place, half in enumerate(bits):
        _launch(fill_elements, [part(whole, (..., place))], half)


def _is_uniform(numbers: HostArray) -> bool:
    """Whether all the numbers have the same bits. `==` would not tell 0.0 from -0.0."""
    bits = numbers.ravel().view(_bits_type(numbers.dtype)).reshape(numbers.size, -1)
    return bool((bits.min(axis=0) == bits.max(axis=0)).all())


def copy(to: Region, source: Region) -> None:
    """Copy between regions of one shape and device. They may overlap or differ in dtype."""
    if (to.dtype.names or source.dtype.names) and not _is_one_piece(to, source):
        _copy_fields(to, source)
        return
    if source.dtype.kind == "c" and to.dtype.kind not in "cb":
        raise TypeError(f"{source.dtype} cannot become {to.dtype}. Take .real of it in a kernel.")
    if to.dtype != source.dtype:
        _launch(copy_elements, [to, source])
    elif _is_one_piece(to, source):
        if to.nbytes:
            settle(to, source)
            Transfer(to.storage, to.offset, source.storage, source.offset, to.nbytes).queue()
            settle(to, source)
    else:
        _launch(copy_elements, [_as_bits(to), _as_bits(source)])


def _is_one_piece(to: Region, source: Region) -> bool:
    are_alike = to.dtype == source.dtype and to.is_dense and source.is_dense
    return are_alike and not np.may_share_memory(to.outline(), source.outline())


def _copy_fields(to: Region, source: Region) -> None:
    """Copy records field by field. As in NumPy, fields are matched by position, not by name."""
    shapes = [[field.shape for field in each.fields if each.layout] for each in (to, source)]
    if shapes[0] != shapes[1]:
        raise TypeError(f"{source.dtype} cannot become {to.dtype}. Assign field by field.")
    for field, given in zip(to.fields, source.fields, strict=True):
        copy(field, given)


def dense(region: Region) -> Region:
    """The region, or a copy of it in C order."""
    return region if region.is_dense else duplicate(region, "aos")


def duplicate(region: Region, layout: str | None) -> Region:
    result = Region.allocate(region.device, region.shape, region.dtype, layout)
    copy(result, region)
    return result


def upload(to: Region, host: HostArray) -> object:
    """Queue a copy of an array of the same shape and type. Returns the host memory in use."""
    if to.dtype.names and not _can_be_dense(to):
        return list(map(upload, to.fields, host_fields(host)))
    host = host.astype(to.dtype, order="C", copy=host.dtype.hasobject)
    if to.nbytes:
        landing = to if to.is_dense else Region.allocate(to.device, to.shape, to.dtype)
        settle(to)
        Transfer(landing.storage, landing.offset, as_bytes(host), 0, host.nbytes).queue()
        if landing is not to:
            copy(to, landing)
        settle(to)
    return host


def download(host: HostArray, source: Region, *, is_new: bool = False) -> None:
    """Queue a copy into a host array of the same shape.

    If NumPy has to convert or rearrange the elements, the copy is finished before this returns.
    """
    if source.dtype.names and not _can_be_dense(source):
        for field, given in zip(host_fields(host), source.fields, strict=True):
            field[...] = to_host(given)
    # `host` may be a view of some fields, with others in its gaps.
    elif source.dtype.names and not is_new:
        for field, numbers in zip(host_fields(host), host_fields(to_host(source)), strict=True):
            field[...] = numbers
    elif not is_plain(host) or host.dtype != source.dtype:
        host[...] = to_host(source)
    elif source.nbytes:
        settle(source)
        source = dense(source)
        Transfer(as_bytes(host), 0, source.storage, source.offset, host.nbytes).queue()


def to_host(source: Region) -> HostArray:
    refuse_in_capture(
        "a read of an array",
        "Read it after the graph has run, or record a ht.copy into a contiguous ht.pinned array.",
    )
    host = new_host_array(source.shape, source.dtype)
    download(host, source, is_new=True)
    state_of(source.device).stream.wait_to_read(source.storage)
    return host


def _can_be_dense(records: Region) -> bool:
    return packing_of(records.dtype, "aos", 0).is_numpys


def settle(*regions: Region) -> None:
    """If another library can see any of this memory, wait for all work on the device.

    That library's work is not in hetero's queues, so there is no event to wait for.
    """
    if not scope.is_capturing and any(region.storage.is_shared for region in regions):
        state_of(regions[0].device).hardware.wait_for_other_libraries()


def _bits_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"u{part_size(dtype)}")


def _as_bits(region: Region) -> Region:
    """View the elements as unsigned integers of the same size.

    Copying those keeps NaN payloads, needs fewer compiled kernels, and works without float64.
    """
    bits = _bits_type(region.dtype)
    halves = region.dtype.kind == "c"
    shape, strides = region.shape + (2,) * halves, region.strides + (bits.itemsize,) * halves
    return region.like(bits, shape, strides)


def _launch(elementwise: Kernel, regions: list[Region], *scalars: Any) -> None:
    if not regions[0].nbytes:
        return
    axes = merged(in_memory_order(axes_of(*regions)))
    axes = axes or [SharedAxis(1, tuple(region.dtype.itemsize for region in regions))]
    regions = [along(region, axes, which) for which, region in enumerate(regions)]
    shape = regions[0].shape
    if len(shape) <= MOST_AXES:
        with regions[0].device:
            elementwise[shape](*map(argument, regions), *scalars)
        return
    regions[1:] = map(snapshot, regions[1:])  # one slice might overwrite what a later one reads
    for index in range(shape[0]):
        _launch(elementwise, [part(region, index) for region in regions], *scalars)
