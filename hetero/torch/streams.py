"""Runs hetero's work on PyTorch's current stream, in memory from PyTorch's allocator.

The work of both libraries is then in one queue, so neither waits for the other, and a result can
become a tensor without a copy.
"""

from collections import deque
from functools import cache

import torch

from hetero.backends.interface import DeviceEvent, Memory
from hetero.language.errors import DeviceError
from hetero.runtime import registry
from hetero.runtime.device.devices import scope, state_of
from hetero.runtime.device.error_logs import ErrorLog
from hetero.runtime.device.pool import Uses
from hetero.runtime.device.stream_state import StreamState


class TorchStream:
    """One of PyTorch's streams. Inside `with` it, this thread's work and new arrays go there."""

    def __init__(self, place: torch.device, handle: int) -> None:
        self.place, self.device = place, registry.device(str(place))
        owner = state_of(self.device)
        owner.hardware.check_usable()
        self.state = StreamState(owner.hardware, owner.pool, owner.hardware.borrowed_queue(handle))
        self.state.allocator, self._pool = self, owner.pool
        owner.streams.append(self.state)  # so that `ht.synchronize` waits for it
        self._in_use: deque[tuple[Memory, Uses]] = deque()
        # For each thread, the point at which its kernels' failures will have reached the host.
        self._reports: dict[ErrorLog, DeviceEvent] = {}

    def __enter__(self) -> "TorchStream":
        if self._reports:
            self._raise_reported()
        scope.enter(self.device, self.state)
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        scope.leave()
        error_log = self.state.own.error_log
        may_fail = error_log.queued.pending_errors and error_log not in self._reports
        if may_fail and kind is None and not self._is_captured():
            self._reports[error_log] = self.state.record(timed=False)

    def _raise_reported(self) -> None:
        """PyTorch's waits know nothing of a failed kernel, so a later call raises its error."""
        error_log = self.state.own.error_log
        if (report := self._reports.get(error_log)) and not self._is_captured() and report.done():
            del self._reports[error_log]
            error_log.raise_published()

    def _is_captured(self) -> bool:
        """While PyTorch captures a CUDA graph, asking about an event is an error."""
        return self.place.type == "cuda" and bool(torch.cuda.is_current_stream_capturing())

    # --- as an `Allocator`

    def take(self, nbytes: int, stream: object, is_exact: bool) -> Memory:
        for _ in range(len(self._in_use)):
            self._release_one()
        self._pool.taken += nbytes
        block = torch.UntypedStorage(nbytes or 1, device=self.place)
        address = block.data_ptr()
        return Memory(address, address, nbytes, block)

    def give_back(self, memory: Memory, uses: Uses, reusable: bool) -> None:
        """PyTorch reuses a block once it is dropped, which is safe only for work on this stream."""
        if len(uses) == 1 and self.state in uses:  # the usual case
            return
        if any(each is not self.state and not end.has_ended() for each, end in uses.items()):
            self._in_use.append((memory, uses))

    def _release_one(self) -> None:
        try:
            memory, uses = self._in_use.popleft()
        except IndexError:  # another thread was quicker
            return
        self.give_back(memory, uses, True)


def current_stream(place: torch.device) -> TorchStream:
    if place == _CPU:
        return _stream(place, 0)
    if place.type != "cuda":
        raise DeviceError(f"hetero cannot reach tensors on {place}. Move them to the CPU or CUDA.")
    stream = torch.cuda.current_stream(place)
    return _stream(stream.device, stream.cuda_stream)


_CPU = torch.device("cpu")
_stream = cache(TorchStream)
