"""Turns tensors into arrays and arrays into tensors, without copying their elements."""

from collections.abc import Iterable
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.autograd.graph import increment_version

from hetero.arrays import transfers
from hetero.arrays.array import Array
from hetero.backends.interface import Copy, Memory, Shape
from hetero.compiler.strides import WIDEST_VECTOR
from hetero.runtime.arguments import foreign
from hetero.runtime.arguments.flattening import as_array
from hetero.runtime.device import deferred
from hetero.runtime.device.devices import scope
from hetero.runtime.device.stream_state import Epoch
from hetero.runtime.dtypes import element_type
from hetero.runtime.memory.storage import Region, Storage, region_of
from hetero.torch.streams import TorchStream

_PLAIN = (torch.Tensor, torch.nn.Parameter)


class _Geometry(NamedTuple):
    dtype: np.dtype[Any]
    shape: Shape
    strides: Shape
    nbytes: int  # from the first element to the end of the last
    may_overlap: bool


class LentStorage(Storage):
    """A tensor's memory. It moves to a copy before the first write, so the tensor never changes."""

    __slots__ = ("_stream", "has_moved")

    def __init__(self, stream: TorchStream, memory: Memory) -> None:
        super().__init__(stream.device, memory.nbytes, None, memory)
        self._stream, self.has_moved = stream, False
        # PyTorch's work on it is in the same queue as ours, so no launch needs to wait for it.
        self.is_borrowed = self.is_shared = False
        self.writer = self.uses[stream.state] = stream.state.epoch
        self.is_read_only, self.views = True, []

    def own_memory(self) -> None:
        if (views := self.views) is None:
            return
        old, stream = self.memory, self._stream.state
        skew = old.address % WIDEST_VECTOR  # kernels are compiled for the address's alignment
        block = self._stream.take(old.nbytes + skew, stream, False)
        new = Memory(block.address + skew, block.address + skew, old.nbytes, block.owner)
        with stream.using((), (self,)) as queue:
            if old.nbytes:
                queue.copy(Copy(new, 0, old, 0, old.nbytes))
        for view in views:
            view.address += new.address - old.address
            view.handle += new.address - old.address
        self.memory, self.views, self.is_read_only, self.has_moved = new, None, False, True

    def is_in_place(self) -> bool:
        """Whether the tensor still has this memory. Resizing its storage takes that away."""
        owner = self.memory.owner
        return not isinstance(owner, torch.Tensor) or owner.data_ptr() == self.memory.address


def lent(
    tensor: torch.Tensor, stream: TorchStream, is_input: bool = False, is_written: bool = False
) -> Region:
    """A region with the tensor's values. Call it inside `with stream`.

    The elements of an input to a gradient must each have memory of their own. A tensor that is
    likely to be written is copied at once, which is quicker than moving it later.
    """
    alias = tensor.detach()  # it keeps the memory, even if the tensor is given other `.data`
    if type(tensor) not in _PLAIN or alias.layout is not torch.strided or alias.is_nested:
        foreign.borrow(alias, "an argument")  # raises an error that names the cause, if any
    if alias.is_neg() or alias.is_conj():
        alias = alias.resolve_neg().resolve_conj()
    dtype, shape, strides, nbytes, may_overlap = _geometry(alias.dtype, alias.shape, alias.stride())
    address = _address_of(alias) if nbytes else alias.data_ptr()
    if is_copied := is_written or (may_overlap and is_input) or address % dtype.alignment:
        alias = alias.clone(memory_format=torch.contiguous_format if may_overlap else None)
        dtype, shape, strides, nbytes, _ = _geometry(alias.dtype, alias.shape, alias.stride())
        address = alias.data_ptr()
    storage = LentStorage(stream, Memory(address, address, nbytes, alias))
    if is_copied:
        storage.is_read_only, storage.views = False, None
    return Region(storage, dtype, shape, strides)


def _address_of(tensor: torch.Tensor) -> int:
    try:
        if address := tensor.data_ptr():
            return int(address)
    except RuntimeError:
        pass
    raise TypeError(
        "an argument has a shape, but no elements in memory, as under torch.func.grad and "
        "torch.vmap. Pass an ordinary tensor, and use torch.autograd."
    )


@lru_cache(maxsize=1024)
def _geometry(kind: torch.dtype, lengths: Shape, steps: Shape) -> _Geometry:
    dtype, reach, may_overlap = _numpy_type(kind), 1, False
    for step, length in sorted(zip(steps, lengths, strict=True)):
        may_overlap |= length > 1 and step < reach
        reach += step * (length - 1)
    nbytes = 0 if 0 in lengths else reach * dtype.itemsize
    strides = tuple(step * dtype.itemsize for step in steps)
    return _Geometry(dtype, tuple(lengths), strides, nbytes, may_overlap)


@cache
def _numpy_type(kind: torch.dtype) -> np.dtype[Any]:
    sample = torch.empty(1, dtype=kind, device="cpu")
    return element_type(as_array(sample, "an argument").dtype, "an argument")


def separate(arrays: Iterable[Array], stream: TorchStream) -> list[Region]:
    """Regions with the arrays' values, each of which a tensor can have for its own.

    No two share memory, or autograd would miss a write to one through the other.
    """
    regions: dict[Storage, Region] = {}
    for region in map(region_of, arrays):
        if region.dtype.names:
            raise TypeError("a tensor cannot hold records. Return their fields, as in a['x'].")
        if region.storage in regions or not _suits_a_tensor(region, stream):
            given, region = region, Region.allocate(stream.device, region.shape, region.dtype)
            transfers.assign_array(region, given)
        regions[region.storage] = region
    return list(regions.values())


def _suits_a_tensor(region: Region, stream: TorchStream) -> bool:
    storage, size = region.storage, region.dtype.itemsize
    is_torchs = storage.allocator is stream and type(storage.memory.owner) is torch.UntypedStorage
    if not is_torchs or storage.is_shared or storage.packing or region.address % size:
        return False
    return _steps(region.shape, region.strides, size) is not None


@lru_cache(maxsize=1024)
def _steps(shape: Shape, strides: Shape, size: int) -> Shape | None:
    """The strides in elements, or None for any that an ordinary tensor would not have."""
    if any(each < 0 or each % size for each in strides):
        return None
    steps = tuple(each // size for each in strides)
    return None if _geometry(torch.uint8, shape, steps).may_overlap else steps


def handed_over(regions: list[Region], stream: TorchStream) -> list[torch.Tensor]:
    """Tensors on the memory of regions from `separate`. None is a view of another tensor."""
    storages = [each.storage for each in regions]
    deferred.before_write(scope.pending, storages)  # a tape copies what it still needs of them
    stream.state.order((), storages)
    return [_as_tensor(each, stream) for each in regions]


def _as_tensor(region: Region, stream: TorchStream) -> torch.Tensor:
    block: Any = region.storage.memory.owner
    size = region.dtype.itemsize
    start = (region.address - block.data_ptr()) // size
    tensor = torch.empty(0, dtype=_torch_type(region.dtype), device=stream.place)
    tensor.set_(block, start, region.shape, _steps(region.shape, region.strides, size))
    return tensor


def mark_exported(storage: Storage, tensor: torch.Tensor, stream: TorchStream) -> None:
    """The function may have kept a result. From now on that is like any array after an export."""
    storage.is_shared, storage.writer = True, Epoch(stream.state)
    storage.uses = {stream.state: storage.writer}
    storage.on_write = partial(increment_version, tensor.detach())


@cache
def _torch_type(dtype: np.dtype[Any]) -> torch.dtype:
    return getattr(torch, dtype.name)
