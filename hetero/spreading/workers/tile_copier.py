"""Copies the parts of host arrays, whatever their strides, to and from dense device memory."""

from collections.abc import Sequence

import numpy as np

from hetero.backends.interface import Bytes, Memory, Rows
from hetero.caching import cached_property
from hetero.compiler.signature import canonical
from hetero.primitives.geometry import along, axes_of, merged
from hetero.runtime.device.devices import Device, state_of
from hetero.runtime.launch.plan import as_bytes, plain
from hetero.runtime.memory import pinning
from hetero.runtime.memory.storage import HostArray
from hetero.runtime.streams import Stream, stream_state_of

_PINNED_BYTES = 4 * 2**20  # small enough to stay in the CPU's cache until the GPU has read it

TileCopy = tuple[Memory, HostArray]


class TileCopier:
    """Has a stream and a pinned buffer, for one thread at a time. Its copies are waited for."""

    def __init__(self, device: Device) -> None:
        self.device, self.stream = device, Stream(device)
        self._queue = stream_state_of(self.stream).queue

    def upload(self, copies: Sequence[TileCopy]) -> None:
        sources = [
            (memory, plain(host) if _as_rows(host) is None else host) for memory, host in copies
        ]
        self._copy(sources, to_host=False)

    def download(self, copies: Sequence[TileCopy]) -> None:
        targets = [(memory, _download_target(host)) for memory, host in copies]
        self._copy(targets, to_host=True)
        for (_, host), (_, target) in zip(copies, targets, strict=True):
            if target is not host:
                host[...] = target

    def _copy(self, copies: Sequence[TileCopy], *, to_host: bool) -> None:
        """Copy arrays whose memory is evenly spaced rows.

        A GPU's link is fast only from pinned memory, so pageable arrays take a staged copy.
        """
        pageable, is_gpu = [], state_of(self.device).properties.is_gpu
        try:
            for memory, host in copies:
                if (rows := _as_rows(host)) is None:  # it is empty
                    continue
                if is_gpu and not pinning.is_pinned(host, self.device):
                    pageable.append(Rows(memory, 0, rows))
                else:
                    self._queue.copy_rows(Rows(memory, 0, rows), to_host=to_host)
            if pageable:
                self._queue.staged_copy(pageable, self._pinned, to_host=to_host)
        except BaseException:
            self._queue.synchronize()  # host memory is in use until then
            raise
        if copies and not pageable:
            self._queue.synchronize()

    @cached_property
    def _pinned(self) -> Bytes:
        return state_of(self.device).hardware.allocate_pinned(_PINNED_BYTES)


def _download_target(host: HostArray) -> HostArray:
    """Return the array itself if a driver can write to it directly, or else a dense new one."""
    return np.empty(host.shape, canonical(host.dtype)) if _as_rows(host) is None else host


def _as_rows(host: HostArray) -> HostArray | None:
    """View the array as a 2-D array of bytes with dense rows. Return None if that is impossible."""
    if not host.size or not host.dtype.isnative:
        return None
    if host.flags.c_contiguous:
        return as_bytes(host)[np.newaxis]
    rows: HostArray = along(host, merged(axes_of(host)))
    is_rows = rows.ndim == 2 and rows.strides[1] == rows.itemsize
    return rows.view(np.uint8) if is_rows and rows[0].nbytes <= rows.strides[0] < 2**31 else None
