"""A device's queue, with the failures that its kernels may have left to be raised."""

import threading

from hetero.backends.interface import Hardware, Marker
from hetero.runtime.pool import Pool
from hetero.runtime.reports import ErrorRecord


class Stream:
    def __init__(self, hardware: Hardware, pool: Pool) -> None:
        self.queue = hardware.new_queue()
        self._pool = pool
        self.errors = ErrorRecord(self.queue, pool)  # for launches that return before they end
        self._by_thread = threading.local()
        self._borrowed: dict[Marker, object] = {}

    def own_errors(self) -> ErrorRecord:
        """For a launch that waits: its failure must reach its own thread, and no other."""
        try:
            record: ErrorRecord = self._by_thread.record
        except AttributeError:
            record = self._by_thread.record = ErrorRecord(self.queue, self._pool)
        return record

    def wait(self) -> None:
        self.queue.synchronize()
        self._return_borrowed()
        self.errors.raise_any()

    def record(self, borrowed: object = None) -> "Event":
        """`borrowed` is host memory that the work so far uses, and is kept alive for it."""
        self._return_borrowed()
        marker = self.queue.mark()
        self._borrowed[marker] = borrowed
        return Event(self, marker)

    def _return_borrowed(self) -> None:
        for marker in list(self._borrowed):
            if not marker.done():
                return
            self._borrowed.pop(marker, None)


class Event:
    """The end of some queued work, such as a `ht.copy`."""

    __module__ = "hetero"

    def __init__(self, stream: Stream, marker: Marker) -> None:
        self._stream, self._marker = stream, marker

    def wait(self) -> None:
        """Return when the work has ended. Raises the failure of any launch before it."""
        self._marker.wait()
        self._stream._return_borrowed()
        self._stream.errors.raise_any()

    def done(self) -> bool:
        """Whether the work has ended."""
        return self._marker.done()
