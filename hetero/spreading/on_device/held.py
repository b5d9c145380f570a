"""Keeps the parts of resident arrays on this process's devices, each under a token.

The functions that take a device first are for `Worker.ask`. All work on a part has ended when
its call returns, so a later one needs no event to wait for.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from hetero.arrays import transfers
from hetero.backends.interface import Memory, Shape
from hetero.compiler.analysis.accesses import Window, as_index
from hetero.language.errors import DeviceError
from hetero.primitives import copying
from hetero.runtime.device.devices import Device, state_of
from hetero.runtime.memory.storage import DeviceArgument, HostArray, Region, Storage
from hetero.spreading.workers.interface import HaloPiece
from hetero.spreading.workers.tile_copier import borrowed_copier

_PROBE_BYTES, _PROBE_ROUNDS = 2**27, 4


class HeldPart:
    def __init__(self, region: Region) -> None:
        self.device, self.memory, self._region = region.device, region.storage.memory, region
        self._aliases: dict[object, Region] = {}

    def region(self) -> Region:
        """The part as the current stream sees it. With one storage, streams would take turns."""
        stream, whole = state_of(self.device).stream, self._region
        if (alias := self._aliases.get(stream)) is None:
            storage = storage_over(self.device, self.memory)
            alias = self._aliases[stream] = Region(storage, whole.dtype, whole.shape, whole.strides)
        return alias

    def offset_of(self, window: Window) -> int:
        return window[0][0] * self._region.strides[0]


def storage_over(device: Device, memory: Memory) -> Storage:
    """A storage in memory that something else of hetero's owns."""
    storage = Storage(device, 0, borrowed=memory)
    storage.is_shared = False
    return storage


_parts: dict[str, HeldPart] = {}
# On a Dask worker, this has a function that fetches a halo from another worker.
peer_readers: list[Callable[[HaloPiece], HostArray]] = []


def part_here(halo: HaloPiece) -> HeldPart | None:
    """The part that a halo comes from, or None if another Dask worker has it."""
    return _parts.get(halo.token) if peer_readers and halo.address else part_named(halo.token)


def part_named(token: str) -> HeldPart:
    if (part := _parts.get(token)) is None:
        raise DeviceError("the worker no longer has its part of the array.")
    return part


@contextmanager
def _own_stream(device: Device) -> Iterator[None]:
    with borrowed_copier(device):
        yield
        state_of(device).stream.wait()


def allocate(
    device: Device, token: str, shape: Shape, dtype: np.dtype[Any], like: str = ""
) -> None:
    """Make a new part, as a copy of the one that `like` names, if it names one."""
    with _own_stream(device):
        part = HeldPart(transfers.allocate(device, shape, dtype))
        if like:
            copying.copy(part.region(), part_named(like).region())
    _parts[token] = part


def write(device: Device, token: str, window: Window, values: HostArray) -> None:
    with _own_stream(device):
        transfers.assign_array(part_named(token).region().part(as_index(window)), values)


def read(device: object, token: str, window: Window) -> HostArray:
    part = part_named(token)
    with _own_stream(part.device):
        return copying.to_host(part.region().part(as_index(window)))


def drop(device: Device, token: str) -> None:
    _parts.pop(token, None)


def gather(to: Region, halos: tuple[HaloPiece, ...], in_use: list[object]) -> int:
    """Queue the copies that fill a tile's buffer. Return the bytes that came from other devices.

    `in_use` gets what must be kept until those copies have ended.
    """
    nbytes = 0
    for halo in halos:
        place, part = to.part(as_index(halo.to)), part_here(halo)
        if part and part.device is to.device:
            copying.copy(place, part.region().part(as_index(halo.window)))
            continue
        values = read(None, halo.token, halo.window) if part else peer_readers[-1](halo)
        in_use.append(copying.upload(place, values.reshape(place.shape)))
        nbytes += values.nbytes
    return nbytes


def kind_of(device: Device) -> str:
    """Devices of one kind are taken to be equally fast."""
    return device.model if state_of(device).properties.is_gpu else "cpu"


@cache
def bandwidth(device: Device) -> float:
    """Measure how many bytes a kernel copies on the device in a second."""
    count = min(_PROBE_BYTES, device.memory // 16) // 4
    with _own_stream(device):
        to, source = (transfers.allocate(device, (count,), np.dtype(np.float32)) for _ in "ab")
        copying.fill(source, 0)
        times = []
        for _ in range(_PROBE_ROUNDS):
            state_of(device).stream.wait()
            times.append(time.perf_counter())
            copying.copy_elements[count](DeviceArgument(to), DeviceArgument(source))
    return to.nbytes / float(np.diff(times).min())
