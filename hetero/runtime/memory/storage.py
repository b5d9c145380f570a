"""Allocations of device memory, and the views of them that make up arrays."""

import math
import sys
from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import numpy as np

from hetero.backends.interface import Memory, Shape
from hetero.compiler.ir.nodes import Blocks
from hetero.compiler.strides import WIDEST_VECTOR
from hetero.runtime.device.devices import Device, scope, state_of
from hetero.runtime.device.error_logs import UncheckedWork
from hetero.runtime.device.stream_state import Epoch
from hetero.runtime.memory.views import bounds_of, indexed
from hetero.runtime.support.packings import FieldPlace, Packing, dense_strides, packing_of

HostArray = np.ndarray[Any, Any]
# An array's device, dtype, strides, blocks, address modulo the widest vector, and shape.
Form = tuple[Device | None, np.dtype[Any], Shape, Blocks | None, int, Shape]

_NO_VIEW: tuple[object, Any] = (None, None)
_MOST_SLICED = 2**14
# For a form and some slices: the form of the view, and its shift. Stencils ask again and again.
_sliced: dict[object, tuple[Form, int]] = {}


class Storage:
    """One allocation, which all of its views share. It remembers which streams have used it."""

    __slots__ = (
        "allocator",
        "device",
        "is_borrowed",
        "is_number",
        "is_read_later",
        "is_read_only",
        "is_shared",
        "memory",
        "nbytes",
        "on_write",
        "packing",
        "state",
        "unchecked",
        "uses",
        "views",
        "watchers",
        "writer",
    )

    def __init__(
        self,
        device: Device,
        nbytes: int,
        packing: Packing | None = None,
        borrowed: Memory | None = None,
        is_exact: bool = False,
    ) -> None:
        self.is_borrowed = True  # so that `__del__` frees nothing if allocating fails
        self.device, self.state = device, (state := state_of(device))
        is_plain = scope.summary is None
        stream = state.default_stream if is_plain else state.stream
        self.allocator = allocator = stream.allocator
        self.memory = borrowed or allocator.take(nbytes, stream, is_exact)
        # Allocating counts as a write: this stream may still be using the block's last contents.
        self.writer = writer = Epoch(stream) if borrowed else stream.epoch
        self.uses = {stream: writer}
        self.is_borrowed = borrowed is not None  # another library owns the memory
        self.is_shared = self.is_borrowed  # another library may be using it, outside our queues
        self.on_write: Callable[[], None] | None = None  # tells that library, if it is shared
        self.is_read_only = False
        self.is_read_later = False  # a deferred result has read it, or still does
        self.is_number = False  # it is a 0-d result, where NumPy would have given a scalar
        self.unchecked: UncheckedWork | None = None
        self.packing = packing  # where the fields lie, if it holds records
        self.views: list[Region] | None = None  # all its regions, while its memory may yet move
        self.nbytes = nbytes  # `memory` may be larger
        self.watchers: tuple[Any, ...] = ()  # a `TapeSlot` for each tape that has recorded it
        if not is_plain and scope.tape and not borrowed:
            scope.tape.allocated(self)

    def own_memory(self) -> None:
        """A storage that is copied at its first write makes that copy now, and becomes writable."""

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        # While Python exits, the globals of this module and of the backends may be gone.
        if not (self.is_borrowed or is_exiting()):
            self.allocator.give_back(self.memory, self.uses, not self.is_shared)


class Region:
    """An array's elements within a storage. Strides and offset count bytes, as NumPy's do.

    For records, the strides and offset are those that NumPy would use, whatever the layout. Only
    the regions in `fields` say where the bytes really are.
    """

    __slots__ = (
        "_fields",
        "address",
        "blocks",
        "device",
        "dtype",
        "first",
        "form",
        "handle",
        "last_view",
        "offset",
        "shape",
        "storage",
        "strides",
    )

    def __init__(
        self,
        storage: Storage,
        dtype: np.dtype[Any],
        shape: Shape,
        strides: Shape,
        offset: int = 0,
        blocks: Blocks | None = None,
        form: Form | None = None,
    ) -> None:
        self.storage, self.dtype, self.shape = storage, dtype, shape
        self.strides, self.offset, self.blocks = strides, offset, blocks
        self.device = storage.device
        self._fields: tuple[Region, ...] = ()
        self.last_view: tuple[object, DeviceArgument] = _NO_VIEW  # recipes keep it here
        # The rest is worked out ahead for launch stubs. A stub suits any region with the same
        # `form`. The shape comes last in it, so that a resizing stub can leave it out.
        memory = storage.memory
        self.address = address = memory.address + offset
        self.form = form or _shared(
            (storage.device, dtype, strides, blocks, address % WIDEST_VECTOR, shape)
        )
        self.handle, self.first = memory.handle, 0
        if offset:
            self.first = offset // part_size(dtype)
            if storage.state.has_pointers and not blocks:
                self.handle = address
        if storage.views is not None:
            storage.views.append(self)

    @classmethod
    def allocate(
        cls, device: Device, shape: Shape, dtype: np.dtype[Any], layout: str | None = None
    ) -> "Region":
        return allocator(device, shape, dtype, layout)()

    def computed(self) -> "Region":
        """An array holds a region or a deferred result, and this gives a region for either."""
        return self

    def like(self, dtype: np.dtype[Any], shape: Shape, strides: Shape, shift: int = 0) -> "Region":
        """Another view, whose first element lies `shift` bytes further on."""
        return Region(self.storage, dtype, shape, strides, self.offset + shift, self.blocks)

    def part(self, index: Any) -> "Region":
        """The view `self[index]`, for any of NumPy's basic indices."""
        key = (self.form, bounds) if (bounds := bounds_of(index)) else None
        if known := _sliced.get(key):
            form, shift = known
            offset = self.offset + shift
            return Region(self.storage, self.dtype, form[-1], form[2], offset, self.blocks, form)
        shape, strides, shift = indexed(self.shape, self.strides, index)
        offset = 0 if 0 in shape else self.offset + shift
        view = Region(self.storage, self.dtype, shape, strides, offset, self.blocks)
        if key and 0 not in shape:
            if len(_sliced) >= _MOST_SLICED:
                _sliced.clear()
            _sliced[key] = view.form, shift
        return view

    @property
    def layout(self) -> str | None:
        packing = self.storage.packing
        return packing.layout if packing and self.dtype.names else None

    @property
    def fields(self) -> "tuple[Region, ...]":
        """For an array of records, a region for each numeric field. Otherwise it is empty."""
        if not self._fields and self.storage.packing:
            self._fields = tuple(map(self._field, self.storage.packing.places))
        return self._fields

    def _field(self, place: FieldPlace) -> "Region":
        size, stride = self.dtype.itemsize, place.record_stride
        offset, *strides = (each // size * stride for each in (self.offset, *self.strides))
        shape, offset = self.shape + place.shape, offset + place.offset
        return Region(
            self.storage, place.dtype, shape, (*strides, *place.strides), offset, place.blocks
        )

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_dense(self) -> bool:
        """Whether its elements lie side by side in C order."""
        packing = self.storage.packing
        if self.blocks or (self.dtype.names and packing and not packing.is_numpys):
            return False
        wanted = dense_strides(self.shape, self.dtype.itemsize)
        if self.strides == wanted or 0 in self.shape:
            return True
        axes = zip(self.shape, self.strides, wanted, strict=True)
        return all(length == 1 or stride == dense for length, stride, dense in axes)

    def outline(self) -> HostArray:
        """A NumPy array at the same address, to answer questions of geometry. Never read it."""
        interface = {
            "data": (self.address or 1, self.storage.is_read_only),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": self.dtype.str,
            "version": 3,
        }
        array = np.asarray(SimpleNamespace(__array_interface__=interface, region=self))
        return array.view(self.dtype, Outline)


@lru_cache(maxsize=1024)
def allocator(
    device: Device, shape: Shape, dtype: np.dtype[Any], layout: str | None = None
) -> Callable[[], Region]:
    """A function that allocates such an array quickly, for library functions that do so often."""
    count, strides = math.prod(shape), dense_strides(shape, dtype.itemsize)
    packing = packing_of(dtype, layout or "aos", count) if dtype.names else None
    nbytes = packing.nbytes if packing else count * dtype.itemsize
    form = dense_form(device, shape, dtype)

    def allocate() -> Region:
        return Region(Storage(device, nbytes, packing), dtype, shape, strides, 0, None, form)

    return allocate


def dense_form(device: Device | None, shape: Shape, dtype: np.dtype[Any]) -> Form:
    """The form of a newly allocated array."""
    return _shared((device, dtype, dense_strides(shape, dtype.itemsize), None, 0, shape))


def form_of_view(of: Form, dtype: np.dtype[Any], shape: Shape, strides: Shape, shift: int) -> Form:
    device, _, _, blocks, misalignment, _ = of
    return _shared((device, dtype, strides, blocks, (misalignment + shift) % WIDEST_VECTOR, shape))


@lru_cache(maxsize=4096)
def _shared(form: Form) -> Form:
    """Return the same object for equal forms, usually, so that `is` can compare them."""
    return form


class Outline(np.ndarray[Any, Any]):
    """A NumPy array at a device's address. It has a shape and strides, but cannot be read."""

    def __repr__(self) -> str:
        """Debuggers print local variables, and reading these elements would crash."""
        return f"<outline of {self.shape} {self.dtype}>"

    __str__ = __repr__


class DeviceArgument:
    """The base class of `ht.Array`: a region that can be passed to a kernel. See `region_of`."""

    __slots__ = ("_region",)

    def __init__(self, region: Region) -> None:
        self._region = region


REGION = "_region"  # for launch stubs, which read the attribute directly to save a call
# These get and set what an array holds: a region, or a result that is not yet computed.
contents_of: Callable[[DeviceArgument], Any] = attrgetter(REGION)
set_contents: Callable[[DeviceArgument, Any], None] = vars(DeviceArgument)[REGION].__set__


def region_of(array: DeviceArgument) -> Region:
    return array._region.computed()


def address_of(array: HostArray) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def outline_of(array: HostArray | Region) -> HostArray:
    return array.outline() if isinstance(array, Region) else array


def new_host_array(shape: Shape, dtype: np.dtype[Any]) -> HostArray:
    return (np.zeros if dtype.names else np.empty)(shape, dtype)  # records may have gaps


def is_read_only(array: HostArray | Region) -> bool:
    return array.storage.is_read_only if isinstance(array, Region) else not array.flags.writeable


def part_size(dtype: np.dtype[Any]) -> int:
    """The unit that kernels count strides in: half of a complex number, or else an element."""
    return dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize


def byte_bounds(array: HostArray | Region) -> tuple[int, int]:
    """Where an array's bytes start and stop, counted from the address of its first element."""
    if 0 in array.shape:
        return 0, 0
    low, high = 0, array.dtype.itemsize
    for length, stride in zip(array.shape, array.strides, strict=True):
        if stride < 0:
            low += (length - 1) * stride
        else:
            high += (length - 1) * stride
    return low, high
