"""Carries the parts of host arrays, whatever their strides, to and from dense device memory."""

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

_PINNED_BYTES = 4 * 2**20  # they stay in a cache between the core and the link

Load = tuple[Memory, HostArray]


class TileCopier:
    """Serves one thread at a time, on a stream of its own, and waits for its copies."""

    def __init__(self, device: Device) -> None:
        self.device, self.stream = device, Stream(device)
        self._queue = stream_state_of(self.stream).queue

    def upload(self, loads: Sequence[Load]) -> None:
        self._carry(
            [
                (memory, host if _as_rows(host) is not None else plain(host))
                for memory, host in loads
            ],
            to_host=False,
        )

    def download(self, loads: Sequence[Load]) -> None:
        landings = [
            (
                memory,
                host if _as_rows(host) is not None else np.empty(host.shape, canonical(host.dtype)),
            )
            for memory, host in loads
        ]
        self._carry(landings, to_host=True)
        for (_, host), (_, landing) in zip(loads, landings, strict=True):
            if landing is not host:
                host[...] = landing

    def _carry(self, loads: Sequence[Load], *, to_host: bool) -> None:
        """A GPU's link is fast only from pinned memory."""
        pageable = []
        try:
            for memory, host in loads:
                if (rows := _as_rows(host)) is None:  # it is empty
                    continue
                if state_of(self.device).properties.is_gpu and not pinning.is_pinned(
                    host, self.device
                ):
                    pageable.append(Rows(memory, 0, rows))
                else:
                    self._queue.copy_rows(Rows(memory, 0, rows), to_host=to_host)
            if pageable:
                self._queue.staged_copy(pageable, self._pinned, to_host=to_host)
        except BaseException:
            self._queue.synchronize()  # host memory is in use until then
            raise
        if loads and not pageable:
            self._queue.synchronize()

    @cached_property
    def _pinned(self) -> Bytes:
        return state_of(self.device).hardware.allocate_pinned(_PINNED_BYTES)


def _as_rows(host: HostArray) -> HostArray | None:
    """The same bytes as evenly spaced rows, if they lie that way."""
    if not host.size or not host.dtype.isnative:
        return None
    if host.flags.c_contiguous:
        return as_bytes(host)[np.newaxis]
    rows: HostArray = along(host, merged(axes_of(host)))
    is_rows = rows.ndim == 2 and rows.strides[1] == rows.itemsize
    return rows.view(np.uint8) if is_rows and rows[0].nbytes <= rows.strides[0] < 2**31 else None
