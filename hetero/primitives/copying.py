"""Fills and copies of device memory, whatever its strides."""

import struct
from collections.abc import Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np

from hetero.compiler.signature import is_half
from hetero.language.ids import global_id
from hetero.primitives.geometry import SharedAxis, along, axes_of, in_memory_order, merged
from hetero.primitives.recipes import Operand, Recipe, Routine, remember
from hetero.runtime.arguments.overlaps import check_writable, may_share
from hetero.runtime.device.devices import scope, state_of
from hetero.runtime.kernel import MOST_AXES, Kernel, kernel
from hetero.runtime.launch.interceptors import Transfer, refuse_in_capture
from hetero.runtime.launch.plan import as_bytes, is_plain, snapshot
from hetero.runtime.memory.storage import (
    DeviceArgument,
    Form,
    HostArray,
    Region,
    byte_bounds,
    new_host_array,
    part_size,
    region_of,
)
from hetero.runtime.memory.views import broadcast_strides
from hetero.runtime.support.packings import host_fields, packing_of

# Up to this many bytes, a launch is a quicker way to copy than the driver's own call.
_LARGEST_LAUNCHED_COPY = 2**20
_PACKABLE = frozenset((bool, int, float))

AnyView = TypeVar("AnyView", Region, Operand)

_fills: dict[Form, Routine] = {}
_copies: dict[tuple[Form, Form], Routine] = {}
_seen: dict[tuple[Kernel, Form], None] = {}
_overlaps: dict[tuple[Form, Form, int], bool] = {}


# A graph's explanation shows the names of these two.
@kernel
def fill_elements(to: Any, value: Any) -> None:
    to[global_id()] = value


@kernel
def copy_elements(to: Any, source: Any) -> None:
    place = global_id()
    to[place] = source[place]


def fill(to: Region, value: Any) -> None:
    """Set every element to `value`, which is a Python number or a NumPy scalar."""
    (_fills.get(to.form) or _plan_fill(to))(to, value)


def _plan_fill(to: Region) -> Routine:
    if to.dtype.names:
        return _fill_fields
    # Planning would take longer than it saves if the length is new each time, as in `a[:k] = 0`.
    if len(to.shape) == 1 and to.shape[0] > 1 and not _is_repeated(fill_elements, to.form):
        return _fill_row
    recipe = Recipe(to.device)
    _plan_launch(recipe, fill_elements, [_as_filled(recipe.array(to.form))], recipe.number())
    run, convert = recipe.finished(), _converter(to.dtype)
    return remember(_fills, to.form, lambda to, value: run(to, convert(value)))


def _fill_row(to: Region, value: Any) -> None:
    with to.device:
        fill_elements[to.shape](DeviceArgument(_as_filled(to)), _converter(to.dtype)(value))


def _as_filled(region: AnyView) -> AnyView:
    """A complex number stays whole, since its two halves would need a launch each."""
    return region if region.dtype.kind == "c" else _as_bits(region)


@cache
def _converter(dtype: np.dtype[Any]) -> Routine:
    """A function that converts a number to `dtype`. A real one gives its bits, as a signed int."""
    if dtype.kind == "c":
        return lambda value: np.asarray(value, dtype)[()]
    unpack = struct.Struct(np.dtype(f"i{dtype.itemsize}").char).unpack
    if is_half(dtype):
        return lambda value: np.asarray(value, dtype).view(np.int16).item()
    # With "=", a float that is too large is an error, and a long has 4 bytes.
    code = {"l": "q", "L": "Q"}.get(dtype.char, dtype.char) if dtype.itemsize == 8 else dtype.char
    pack = struct.Struct(f"={code}").pack

    def bits_of(value: Any) -> Any:
        try:  # this is several times as quick as NumPy, which decides the hard cases
            packed: Any = pack(value) if type(value) in _PACKABLE else np.asarray(value, dtype)
        except (struct.error, OverflowError):
            packed = np.asarray(value, dtype)
        return unpack(packed)[0]

    return bits_of


def _fill_fields(to: Region, value: Any) -> None:
    if type(value) is int and not value:
        for field in to.fields:
            fill(field, 0)
        return
    for field, numbers in zip(to.fields, host_fields(np.array(value, to.dtype)), strict=True):
        bits = numbers.tobytes()  # `==` would not tell 0.0 from -0.0
        if bits == bits[: numbers.itemsize] * numbers.size:
            fill(field, numbers.flat[0])
            continue
        for index, number in np.ndenumerate(numbers):
            fill(field.part((..., *index)), number)


def copy(to: Region, source: Region) -> None:
    """Do `to[...] = source` on one device, with NumPy's broadcasting and casting."""
    written, read, forms = to.storage, source.storage, (to.form, source.form)
    if written.is_read_only:
        check_writable(to, "the array", "this assignment")
    is_usual = not (written.is_shared or read.is_shared or scope.is_capturing)
    if written is read and (to.offset, to.form) == (source.offset, source.form):
        if 0 in to.strides:  # Python ends `a[1:] += b` with such a copy
            check_writable(to, "the array", "this assignment")
    elif is_usual and written is read and not to.dtype.names and overlap(to, source):
        copy(to, duplicate(source, None))  # quicker than the snapshot that a launch would take
    elif is_usual and (routine := _copies.get(forms)):
        routine(to, source)
    elif _is_one_piece(to, source) and not (is_usual and _is_worth_a_kernel(to)):
        if nbytes := to.nbytes:
            settle(to, source)
            Transfer(written, to.offset, read, source.offset, nbytes).queue()
            settle(to, source)
    elif to.dtype.names or source.dtype.names:
        strides = broadcast_strides(source.shape, source.strides, to.shape)
        _copy_fields(to, source.like(source.dtype, to.shape, strides))
    else:
        (_copies.get(forms) or remember(_copies, forms, _plan_copy(to, source)))(to, source)


def _is_worth_a_kernel(to: Region) -> bool:
    """A kernel has to be compiled, so the first small copy of each form goes to the driver."""
    is_small = to.nbytes <= _LARGEST_LAUNCHED_COPY
    return is_small and not to.dtype.names and _is_repeated(copy_elements, to.form)


def _is_repeated(work: Kernel, form: Form) -> bool:
    is_repeated = (work, form) in _seen
    remember(_seen, (work, form), None)
    return is_repeated


def _plan_copy(to: Region, source: Region) -> Routine:
    strides = broadcast_strides(source.shape, source.strides, to.shape)
    if source.dtype.kind == "c" and to.dtype.kind not in "cb":
        raise TypeError(f"{source.dtype} cannot become {to.dtype}. Assign its .real.")
    recipe = Recipe(to.device)
    arrays = [
        recipe.array(to.form),
        recipe.array(source.form).like(source.dtype, to.shape, strides),
    ]
    if to.dtype == source.dtype:
        arrays = list(map(_as_bits, arrays))
    _plan_launch(recipe, copy_elements, arrays)
    return recipe.finished()


def _is_one_piece(to: Region, source: Region) -> bool:
    are_alike = to.dtype == source.dtype and to.shape == source.shape
    are_dense = are_alike and to.is_dense and source.is_dense
    return are_dense and abs(to.address - source.address) >= to.nbytes


def overlap(to: Region, source: Region) -> bool:
    """Whether two regions of one storage may share an element."""
    key = to.form, source.form, to.offset - source.offset
    if (known := _overlaps.get(key)) is not None:
        return known
    (low, high), (other_low, other_high) = byte_bounds(to), byte_bounds(source)
    if not other_low - high < key[2] < other_high - low:
        return False
    return remember(_overlaps, key, to.blocks == source.blocks and may_share(to, source))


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
    if to.storage.is_read_only:
        check_writable(to, "the array", "this assignment")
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


def element(source: Region) -> Any:
    """The only element of a region of numbers, as a NumPy scalar."""
    storage = source.storage
    stream = storage.state.stream
    if storage.state.is_host and not (storage.is_shared or scope.is_capturing or source.blocks):
        with stream.turn:  # this way is five times as quick
            if stream.has_settled(storage) and type(block := storage.memory.owner) is np.ndarray:
                return np.frombuffer(block, source.dtype, 1, source.offset)[0]
    return to_host(source).flat[0]


def _can_be_dense(records: Region) -> bool:
    return packing_of(records.dtype, "aos", 0).is_numpys


def settle(*regions: Region) -> None:
    """If another library can see any of this memory, wait for all work on the device.

    That library's work is not in hetero's queues, so there is no event to wait for.
    """
    for region in regions:
        if region.storage.is_shared and not scope.is_capturing:
            state_of(region.device).hardware.wait_for_other_libraries()
            return


@cache
def _bits_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"u{part_size(dtype)}")


def _as_bits(region: AnyView) -> AnyView:
    """View the elements as unsigned integers of the same size.

    Copying those keeps NaN payloads, needs fewer compiled kernels, and works without float64.
    """
    bits = _bits_type(region.dtype)
    halves = region.dtype.kind == "c"
    shape, strides = region.shape + (2,) * halves, region.strides + (bits.itemsize,) * halves
    return region.like(bits, shape, strides)


def _plan_launch(
    recipe: Recipe, elementwise: Kernel, arrays: Sequence[Operand], *numbers: object
) -> None:
    if 0 in arrays[0].shape:
        return
    axes = merged(in_memory_order(axes_of(*arrays)))
    axes = axes or [SharedAxis(1, tuple(array.dtype.itemsize for array in arrays))]
    arrays = [along(array, axes, which) for which, array in enumerate(arrays)]
    if len(axes) <= MOST_AXES:
        recipe.launch(elementwise, arrays[0].shape, *arrays, *numbers)
    else:
        recipe.call(_fill_slices if numbers else _copy_slices, *arrays, *numbers)


def _fill_slices(to: DeviceArgument, value: Any) -> None:
    whole = region_of(to)
    for index in range(whole.shape[0]):
        fill(whole.part(index), np.array(value).astype(whole.dtype)[()])


def _copy_slices(to: DeviceArgument, source: DeviceArgument) -> None:
    whole, before = region_of(to), snapshot(region_of(source))  # slices may overwrite later ones
    for index in range(whole.shape[0]):
        copy(whole.part(index), before.part(index))
