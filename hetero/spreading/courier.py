"""Carries the parts of host arrays, whatever their strides, to and from dense device memory."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from hetero.backends.interface import Bytes, Memory
from hetero.compiler.signature import canonical
from hetero.primitives.geometry import along, axes_of, merged
from hetero.runtime import pinning
from hetero.runtime.devices import Device
from hetero.runtime.staging import as_bytes, plain
from hetero.runtime.storage import HostArray
from hetero.runtime.streams import Stream
from hetero.spreading import maps

_PIECE = 9 * 2**20  # a round number of bytes, with a halo


class Courier:
    """Serves one thread at a time, on a stream of its own. Each copy has ended when it returns."""

    def __init__(self, device: Device) -> None:
        self.device, self.stream = device, Stream(device)
        self._queue = self.stream._own.queue

    def upload(self, memory: Memory, host: HostArray) -> None:
        if self.needs_staging(host):
            for piece, pinned, offset in self._pieces(host):
                np.copyto(pinned, piece)
                self._move(memory, offset, _as_row(pinned), to_host=False)
        elif host.size:
            rows = _as_rows(host)
            self._move(memory, 0, _as_row(plain(host)) if rows is None else rows, to_host=False)

    def download(self, host: HostArray, memory: Memory) -> None:
        if self.needs_staging(host):
            for piece, pinned, offset in self._pieces(host):
                self._move(memory, offset, _as_row(pinned), to_host=True)
                np.copyto(piece, pinned)
        elif (rows := _as_rows(host)) is not None:
            self._move(memory, 0, rows, to_host=True)
        elif host.size:
            landing = np.empty(host.shape, canonical(host.dtype))
            self._move(memory, 0, _as_row(landing), to_host=True)
            host[...] = landing

    def needs_staging(self, host: HostArray) -> bool:
        """A GPU's link is fast only from pinned memory."""
        if not (self.device._facts.is_gpu and host.size):
            return False
        return not pinning.is_pinned(host, self.device) or _as_rows(host) is None

    @cached_property
    def _buffer(self) -> Bytes:
        """One is enough: while it is on the link, other couriers fill theirs."""
        return self.device._hardware.allocate_pinned(_PIECE)

    def _pieces(self, host: HostArray) -> Iterator[tuple[HostArray, HostArray, int]]:
        """Each with the pinned array that it passes through, and its offset on the device."""
        offset, dtype = 0, canonical(host.dtype)
        for index in maps.pieces(host, _PIECE):
            piece = host[index]
            yield piece, self._buffer[: piece.nbytes].view(dtype).reshape(piece.shape), offset
            offset += piece.nbytes

    def _move(self, memory: Memory, offset: int, rows: HostArray, *, to_host: bool) -> None:
        try:
            self._queue.copy_rows(memory, offset, rows, to_host=to_host)
        finally:
            self._queue.synchronize()


def _as_row(dense: HostArray) -> HostArray:
    return as_bytes(dense)[np.newaxis]


def _as_rows(host: HostArray) -> HostArray | None:
    """The same bytes as evenly spaced rows, if they lie that way."""
    if not host.size or not host.dtype.isnative:
        return None
    if host.flags.c_contiguous:
        return _as_row(host)
    rows: HostArray = along(host, merged(axes_of(host)))
    is_rows = rows.ndim == 2 and rows.strides[1] == rows.itemsize
    return rows.view(np.uint8) if is_rows and rows[0].nbytes <= rows.strides[0] < 2**31 else None
