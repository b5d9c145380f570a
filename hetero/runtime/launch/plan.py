"""Decides where a kernel finds each array: in place, or in a copy of the part that it touches."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from hetero.backends.interface import Bytes, Compiler, Copy, Shape
from hetero.compiler.analysis.accesses import Window, as_index
from hetero.compiler.ir import nodes as ir
from hetero.compiler.program import Program
from hetero.compiler.scheduling.scatters import WRITES_SHARED_MEMORY
from hetero.compiler.signature import canonical, input_key
from hetero.compiler.strides import LONGEST_POINT, WIDEST_VECTOR, StrideSpecialisation, hole_keys
from hetero.compiler.variant import Variant, hold
from hetero.runtime.arguments.flattening import AnyArray
from hetero.runtime.arguments.overlaps import may_be_in_other_processes
from hetero.runtime.device.devices import Device, state_of
from hetero.runtime.device.timing import queue_copy
from hetero.runtime.launch.interceptors import Transfer
from hetero.runtime.launch.launch import Box, Launch
from hetero.runtime.memory.storage import (
    HostArray,
    Region,
    Storage,
    address_of,
    byte_bounds,
    part_size,
)
from hetero.runtime.support.packings import dense_strides

_LONGEST_FIXED_STRIDE = 64  # elements
_FEWEST_POINTS = 256  # a shorter array is not worth compiling for the stride between its points


class Piece(NamedTuple):
    """The part of a host array that is copied. The copy is dense, in the axis order of `host`."""

    host: HostArray
    strides: Shape  # the copy's strides, in the order of the original array's axes
    offset: int  # where the original's first element would be, which may be outside the copy
    is_uploaded: bool
    is_downloaded: bool


class LaunchPlan:
    """Which arrays a launch must copy to one kind of device, and the program for their strides."""

    def __init__(self, launch: Launch, compiler: Compiler) -> None:
        self.launch = launch
        self.pieces: dict[int, Piece] = {}
        self.sizes = dict(launch.sizes)
        written = (launch.arguments.arrays[leaf] for leaf in launch.specialisation.writes)
        self.sizes[WRITES_SHARED_MEMORY] = any(map(may_be_in_other_processes, written))
        specialised = []
        for leaf in launch.specialisation.used:
            array = launch.arguments.arrays[leaf]
            if not isinstance(array, Region) and (
                leaf in launch.snapshots
                or not (compiler.shares_host_memory and is_usable_in_place(array))
            ):
                self.pieces[leaf] = piece_of(launch, leaf)
            strides = self.pieces.get(leaf, array).strides
            specialised.append(self._strides_to_compile_in(leaf, compiler))
            unit = part_size(array.dtype)
            for axis, stride in enumerate(strides):
                self.sizes[input_key("stride", leaf, axis)] = stride // unit
        self.variant, self.program = next(self._programs(compiler, tuple(specialised)))

    def _programs(
        self, compiler: Compiler, strides: tuple[StrideSpecialisation, ...]
    ) -> Iterator[tuple[Variant, Program]]:
        """The programs that can run the launch, the fastest first."""
        specialisation = self.launch.specialisation
        lifted, inputs = specialisation.lifted(self.launch.variant, self.sizes)
        self.sizes |= inputs
        for variant in dict.fromkeys([lifted, self.launch.variant]):
            for program in specialisation.programs(variant, compiler, strides, self.sizes):
                if hold(program.conditions, self.sizes):
                    yield variant, program

    @property
    def operations(self) -> int:
        """An estimate of the number of operations in one of the program's work-items."""
        return max(1, self.variant.operations.at(self.sizes))

    def with_lifted_axes(self, box: Box) -> Box:
        axes = [each.axis for each in self.variant.lifted]
        origin, extent = (
            tuple(self.sizes[input_key(role, axis)] for axis in axes) for role in Box._fields
        )
        return Box(box.origin + origin, box.extent + extent)

    def _strides_to_compile_in(self, leaf: int, compiler: Compiler) -> StrideSpecialisation:
        """Choose which of an array's strides become constants in the program.

        They are the unit stride, and the short strides within and between vectors, records and
        points. A point is a short row, such as one of an array of shape `(n, 3)`.
        """
        array, piece = self.launch.arguments.arrays[leaf], self.pieces.get(leaf)
        strides, unit = (piece or array).strides, part_size(array.dtype)
        kernel_ir = self.launch.specialisation.kernel_ir
        lengths = kernel_ir.buffers[leaf].shape[: len(strides)]
        axes = {_unit_axis(array, strides)}
        if leaf in self.launch.arguments.owners:
            axes.add(sum(isinstance(each, ir.Input) for each in lengths) - 1)
        for axis, length in enumerate(lengths):
            if isinstance(length, ir.Constant) or getattr(length, "key", "") in kernel_ir.fixed:
                axes |= {axis - 1, axis}
            if array.shape[axis] >= _FEWEST_POINTS and 0 < strides[axis] <= LONGEST_POINT * unit:
                axes.add(axis)
        known = [
            stride // unit if axis in axes and abs(stride) <= _LONGEST_FIXED_STRIDE * unit else None
            for axis, stride in enumerate(strides)
        ]
        data = input_key("data", leaf)
        holes = tuple(k for k in range(len(known)) if hole_keys(data, k)[0] in self.sizes)
        if compiler.target.lanes or getattr(array, "blocks", None):
            return StrideSpecialisation(tuple(known), holes=holes)
        start = piece.offset if piece else getattr(array, "address", 0)
        others = (stride for stride, each in zip(strides, known, strict=True) if each is None)
        return StrideSpecialisation(tuple(known), math.gcd(start, *others, WIDEST_VECTOR), holes)


def is_usable_in_place(array: HostArray) -> bool:
    """Whether a device that shares the host's memory can use the array without a copy."""
    return array.dtype.isnative and array.flags.aligned


def piece_of(launch: Launch, leaf: int) -> Piece:
    array: Any = launch.arguments.arrays[leaf]
    is_written = leaf in launch.specialisation.writes
    is_uploaded = not (is_written and launch.overwrites(leaf))
    return piece_in(array, launch.window(leaf), is_uploaded, is_written)


def piece_in(array: Any, touched: Window, is_uploaded: bool, is_written: bool) -> Piece:
    # Along a broadcast axis, one element stands for all.
    window = tuple(
        (start, stop if stride else min(stop, start + 1))
        for (start, stop), stride in zip(touched, array.strides, strict=True)
    )
    order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    host = array[as_index(window)].transpose(order)
    dense = dict(zip(order, dense_strides(host.shape, array.itemsize), strict=True))
    strides = tuple(dense[axis] if array.strides[axis] else 0 for axis in range(array.ndim))
    offset = -sum(start * stride for (start, _), stride in zip(window, strides, strict=True))
    return Piece(host, strides, offset, is_uploaded, is_written)


def bytes_moved(pieces: Mapping[int, Piece]) -> tuple[int, int]:
    """The number of bytes that are copied to the device, and the number that are copied back."""
    return (
        sum(piece.host.nbytes for piece in pieces.values() if piece.is_uploaded),
        sum(piece.host.nbytes for piece in pieces.values() if piece.is_downloaded),
    )


def _unit_axis(array: AnyArray, strides: Shape) -> int | None:
    """The axis along which elements lie side by side in memory, if there is one."""
    for axis in reversed(range(len(strides))):
        if strides[axis] == array.dtype.itemsize:
            return axis
    return None


class Staged:
    """A launch's arrays once they are on the device. Creating this queues the uploads.

    It owns the copies, so it must be kept until the launch has ended.
    """

    def __init__(self, plan: LaunchPlan, device: Device) -> None:
        self._device, self._stream = device, state_of(device).stream
        self._launch, self._pieces = plan.launch, plan.pieces
        self._copies: dict[int, Region] = {}
        self._uploading: list[HostArray] = []
        self.inputs: dict[str, Any] = {}
        self.reads: list[Storage] = []
        self.writes: list[Storage] = []
        for leaf in plan.launch.specialisation.used:
            array = plan.launch.arguments.arrays[leaf]
            if leaf in plan.pieces:
                array = self._copies[leaf] = self._upload(array, leaf)
            elif isinstance(array, Region) and leaf in plan.launch.snapshots:
                array = self._copies[leaf] = snapshot(array)
            if isinstance(array, Region):
                self.inputs[input_key("offset", leaf)] = array.first
                is_written = leaf in plan.launch.specialisation.writes
                (self.writes if is_written else self.reads).append(array.storage)
            data = array.handle if isinstance(array, Region) else address_of(array)
            self.inputs[input_key("data", leaf)] = data

    def bring_back(self) -> None:
        arriving = []
        for leaf, piece in self._pieces.items():
            if piece.is_downloaded and piece.host.size:
                host = piece.host
                landing = host if is_plain(host) else np.empty(host.shape, canonical(host.dtype))
                memory = self._copies[leaf].storage.memory
                self._copy(Copy(as_bytes(landing), 0, memory, 0, landing.nbytes), leaf)
                arriving.append((host, landing))
        self._stream.queue.synchronize()
        for host, landing in arriving:
            if landing is not host:
                host[...] = landing

    def _copy(self, copy: Copy, leaf: int) -> None:
        subject = f"`{self._launch.arguments.names[leaf]}` of `{self._launch.name}`"
        queue_copy(self._device, self._stream, copy, subject)

    def _upload(self, array: AnyArray, leaf: int) -> Region:
        dtype, piece = canonical(array.dtype), self._pieces[leaf]
        storage = Storage(self._device, piece.host.size * dtype.itemsize)
        if piece.is_uploaded and piece.host.size:
            self._uploading.append(host := plain(piece.host))
            self._copy(Copy(storage.memory, 0, as_bytes(host), 0, host.nbytes), leaf)
        return Region(storage, dtype, array.shape, piece.strides, piece.offset)


def snapshot(region: Region) -> Region:
    """Copy a region on its device. The copy has the same strides and alignment."""
    low, high = byte_bounds(region)
    if region.blocks:
        low, high = -region.offset, region.storage.memory.nbytes - region.offset
    spare = (region.address + low) % WIDEST_VECTOR
    storage = Storage(region.device, spare + high - low)
    if high > low:
        Transfer(storage, spare, region.storage, region.offset + low, high - low).queue()
    return Region(storage, region.dtype, region.shape, region.strides, spare - low, region.blocks)


def is_plain(array: HostArray) -> bool:
    return array.flags.c_contiguous and array.dtype.isnative


def plain(array: HostArray) -> HostArray:
    """The array, or a copy of it that is dense and in native byte order."""
    return np.asarray(array, canonical(array.dtype), order="C")


def as_bytes(array: HostArray) -> Bytes:
    return array.reshape(-1).view(np.uint8)
