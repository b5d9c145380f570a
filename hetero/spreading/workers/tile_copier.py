"""Copies the parts of host arrays, whatever their strides, to and from dense device memory."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from hetero.backends.interface import Bytes, Memory, Rows
from hetero.caching import cached_property
from hetero.compiler.signature import canonical
from hetero.primitives.geometry import along, axes_of, merged
from hetero.runtime.device.devices import Device, scope, state_of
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
        rows = [
            (memory, _as_rows(plain(host)) if (own := _as_rows(host)) is None else own)
            for memory, host in copies
        ]
        self._copy(rows, to_host=False)

    def download(self, copies: Sequence[TileCopy]) -> None:
        targets, others = [], []
        for memory, host in copies:
            if (rows := _as_rows(host)) is None:  # a driver cannot write to it directly
                others.append((host, np.empty(host.shape, canonical(host.dtype))))
                rows = _as_rows(others[-1][1])
            targets.append((memory, rows))
        self._copy(targets, to_host=True)
        for host, target in others:
            host[...] = target

    def _copy(self, copies: Sequence[tuple[Memory, HostArray | None]], *, to_host: bool) -> None:
        """Copy the results of `_as_rows`."""
        if scope.profiler and (nbytes := sum(e.size for _, e in copies if e is not None)):
            name, stream = "download" if to_host else "upload", stream_state_of(self.stream)
            move = partial(self._move, to_host=to_host)
            scope.profiler.bind_copy(self.device, stream, move, name, "tiles", nbytes)(copies)
        else:
            self._move(copies, to_host=to_host)

    def _move(self, copies: Sequence[tuple[Memory, HostArray | None]], *, to_host: bool) -> None:
        """A GPU's link is fast only from pinned memory, so pageable arrays take a staged copy."""
        pageable, is_gpu = [], state_of(self.device).properties.is_gpu
        try:
            for memory, rows in copies:
                if rows is None:  # it is empty
                    continue
                if is_gpu and not pinning.is_pinned(rows, self.device):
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


# Copiers are kept between launches, because their pinned buffers take long to allocate.
_spare_copiers: dict[Device, list[TileCopier]] = defaultdict(list)


class borrowed_copier:  # noqa: N801
    """Lends a copier to the calling thread, with its stream current. After an error it is dropped.

    The stream gets no event at the end, so the work must be waited for inside the `with`.
    """

    def __init__(self, device: Device) -> None:
        state_of(device).hardware.check_usable()
        try:
            self._copier = _spare_copiers[device].pop()
        except IndexError:
            self._copier = TileCopier(device)

    def __enter__(self) -> TileCopier:
        scope.enter(self._copier.device, stream_state_of(self._copier.stream))
        return self._copier

    def __exit__(self, kind: object, *exception: object) -> None:
        scope.leave()
        if kind is None:
            _spare_copiers[self._copier.device].append(self._copier)


def _as_rows(host: HostArray) -> HostArray | None:
    """View the array as a 2-D array of bytes with dense rows. Return None if that is impossible."""
    if not host.size or not host.dtype.isnative:
        return None
    if host.flags.c_contiguous:
        return as_bytes(host)[np.newaxis]
    rows: HostArray = host if host.ndim == 2 else along(host, merged(axes_of(host)))
    is_rows = rows.ndim == 2 and rows.strides[1] == rows.itemsize
    return (
        rows.view(np.uint8)
        if is_rows and rows.shape[1] * rows.itemsize <= rows.strides[0] < 2**31
        else None
    )
