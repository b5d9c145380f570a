"""Carries the parts of host arrays, whatever their strides, to and from dense device memory."""

from collections import deque
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from hetero.backends.interface import Bytes, Marker, Memory
from hetero.compiler.signature import canonical
from hetero.primitives.geometry import along, axes_of, merged
from hetero.runtime import pinning
from hetero.runtime.devices import Device
from hetero.runtime.staging import as_bytes, plain
from hetero.runtime.storage import HostArray
from hetero.runtime.streams import Stream
from hetero.spreading import maps

_PIECE = 4 * 2**20  # stays in a cache between the core and the link
_SMALLEST_STAGED = 2**18


class Courier:
    """Serves one thread at a time, on a stream of its own. Each copy has ended when it returns."""

    def __init__(self, device: Device) -> None:
        self.device, self.stream = device, Stream(device)
        self._queue = self.stream._own.queue

    def upload(self, memory: Memory, host: HostArray) -> None:
        try:
            if self.needs_staging(host):
                self._upload_in_pieces(memory, host)
            elif host.size:
                rows = _as_rows(host)
                rows = as_bytes(plain(host))[np.newaxis] if rows is None else rows
                self._queue.copy_rows(memory, rows, to_host=False)
        finally:
            self._queue.synchronize()

    def download(self, host: HostArray, memory: Memory) -> None:
        try:
            if self.needs_staging(host):
                self._download_in_pieces(host, memory)
            elif (rows := _as_rows(host)) is not None:
                self._queue.copy_rows(memory, rows, to_host=True)
            elif host.size:
                landing = np.empty(host.shape, canonical(host.dtype))
                self.download(landing, memory)
                host[...] = landing
        finally:
            self._queue.synchronize()

    def needs_staging(self, host: HostArray) -> bool:
        """A GPU's link reaches its speed only from pinned memory."""
        if not self.device._facts.is_gpu or host.nbytes < _SMALLEST_STAGED:
            return False
        return not pinning.is_pinned(host, self.device) or _as_rows(host) is None

    @cached_property
    def _buffers(self) -> Bytes:
        """Two: one is on the link while this thread works on the other."""
        return self.device._hardware.allocate_pinned(2 * _PIECE).reshape(2, _PIECE)

    def _pieces(self, host: HostArray) -> Iterator[tuple[HostArray, HostArray, int]]:
        """Each with the pinned array that it passes through, and its offset on the device."""
        offset, dtype = 0, canonical(host.dtype)
        for number, index in enumerate(maps.pieces(host, _PIECE)):
            piece = host[index]
            yield (
                piece,
                self._buffers[number % 2, : piece.nbytes].view(dtype).reshape(piece.shape),
                offset,
            )
            offset += piece.nbytes

    def _upload_in_pieces(self, memory: Memory, host: HostArray) -> None:
        leaving: deque[Marker] = deque()
        for piece, pinned, offset in self._pieces(host):
            if len(leaving) == 2:
                leaving.popleft().wait()
            np.copyto(pinned, piece)
            self._queue.upload(memory, offset, as_bytes(pinned))
            leaving.append(self._queue.mark())

    def _download_in_pieces(self, host: HostArray, memory: Memory) -> None:
        arriving: deque[tuple[Marker, HostArray, HostArray]] = deque()

        def take() -> None:
            marker, piece, pinned = arriving.popleft()
            marker.wait()
            np.copyto(piece, pinned)

        for piece, pinned, offset in self._pieces(host):
            if len(arriving) == 2:
                take()
            self._queue.download(as_bytes(pinned), memory, offset)
            arriving.append((self._queue.mark(), piece, pinned))
        while arriving:
            take()


def _as_rows(host: HostArray) -> HostArray | None:
    """The same bytes as evenly spaced rows, if they lie that way."""
    if not host.size or not host.dtype.isnative:
        return None
    if host.flags.c_contiguous:
        return as_bytes(host)[np.newaxis]
    rows: HostArray = along(host, merged(axes_of(host)))
    is_rows = rows.ndim == 2 and rows.strides[1] == rows.itemsize
    return rows.view(np.uint8) if is_rows and rows[0].nbytes <= rows.strides[0] < 2**31 else None
