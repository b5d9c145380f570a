"""Times the commands of one stream. Their times are read later, so that nothing waits for them."""

import math
import threading
from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import Any

from hetero.backends import waiting
from hetero.backends.interface import DeviceEvent, Executable, Lap, Workload
from hetero.profiling.ledger import Charge, Ledger, Track
from hetero.runtime.device.devices import Device, state_of
from hetero.runtime.device.stream_state import StreamState

Run = Callable[..., None]

_MOST_UNREAD = 1024
_READ_AT_ONCE = 32  # few enough that the device does not run out of work meanwhile


class Lane:
    """For the CPU, whose commands have ended when they return."""

    def __init__(self, device: Device, stream: StreamState, ledger: Ledger) -> None:
        self.stream, self._ledger = stream, ledger
        self._track = ledger.tracks.setdefault(stream, Track(device.name))
        self._unread: deque[Any] = deque()

    def kernel(self, executable: Executable, workload: Workload, charge: Charge) -> Run:
        return self.timed(executable.bind(self.stream.queue, workload), charge)

    def timed(self, run: Run, charge: Charge) -> Run:
        unread = self._unread

        def timed_run(*values: Any) -> None:
            start = perf_counter()
            try:
                run(*values)
            finally:  # a launch that Ctrl-C has stopped may be just what the user is looking for
                unread.append((charge, start, perf_counter() - start))
            if len(unread) > _MOST_UNREAD:
                self.read()

        return timed_run

    def read(self) -> None:
        """Enter all that has been timed in the ledger."""
        unread, enter, track = self._unread, self._ledger.enter, self._track
        with self._ledger.lock:
            for _ in range(len(unread)):
                enter(track, *unread.popleft())


class DeviceLane(Lane):
    """For a device with a queue and a clock of its own."""

    def __init__(self, device: Device, stream: StreamState, ledger: Ledger) -> None:
        super().__init__(device, stream, ledger)
        self._is_gpu = state_of(device).properties.is_gpu
        self._stopwatch = stream.stopwatch = stream.queue.stopwatch
        self._stopwatch.skip()
        self._track.offset = -math.inf
        # The end of the last lap that was read, and its time. CUDA's are exact only from nearby.
        self._last: DeviceEvent | None = None
        self._now = 0.0
        self._reading = threading.Lock()  # not the ledger's, since reading may wait for the device

    def kernel(self, executable: Executable, workload: Workload, charge: Charge) -> Run:
        run = self._stopwatch.bind(executable, workload)
        return self._timed(self._stopwatch.time_kernel, run, charge)

    def timed(self, run: Run, charge: Charge) -> Run:
        return self._timed(self._stopwatch.time, run, charge)

    def _timed(self, time: Callable[[Run, Any], Lap], run: Run, charge: Charge) -> Run:
        unread = self._unread

        def timed_run(*values: Any) -> None:
            unread.append((charge, perf_counter(), *time(run, values)))
            if len(unread) > _MOST_UNREAD:
                self.read(_READ_AT_ONCE)

        return timed_run

    def read(self, most: float = math.inf) -> None:
        with self._reading:
            for _ in range(int(min(len(self._unread), most))):
                self._read_lap(*self._unread[0])
                self._unread.popleft()

    def _read_lap(
        self, charge: Charge, queued: float, start: DeviceEvent, end: DeviceEvent
    ) -> None:
        if not end.done():
            waiting.wait_for(end, is_gpu=self._is_gpu)
        if start is not self._last:
            self._now += start.seconds_since(self._last) if self._last else 0.0
            # Nothing starts before it is queued, and on an idle device it starts just after.
            self._track.offset = max(self._track.offset, queued - self._now)
        seconds = end.seconds_since(start)
        with self._ledger.lock:
            self._ledger.enter(self._track, charge, self._now, max(seconds, 0.0))
        self._last, self._now = end, self._now + seconds
