"""Who hears of a failure: the thread whose launch failed, at its next wait.

Another thread hears of it only if it uses the results first, by reading an array or by waiting for
an event. If the thread has ended, the next `synchronize` raises the failure in its place.
"""

import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from hetero.backends.interface import DeviceEvent
from hetero.runtime.device.reports import ErrorRecord


class ErrorLog:
    """What one thread has queued on one channel, and has yet to hear the outcome of."""

    def __init__(self, new_record: Callable[[], ErrorRecord]) -> None:
        self.queued = new_record()  # for launches that return before they end
        self.waited = new_record()  # for the others, which raise their own failures at once
        self.exceptions: list[Exception] = []  # from queueing graphs on another thread
        self.upstream: dict[
            Any, DeviceEvent
        ] = {}  # by channel: work whose failure would spoil this
        self.unchecked = UncheckedWork(self)
        self.thread: int | None = None

    @property
    def has_failed(self) -> bool:
        return self.queued.has_published_failure or bool(self.exceptions)

    def raise_published(self) -> None:
        """The failure of work before a marker that has been passed."""
        if self.exceptions:
            raise self.exceptions.pop(0)
        self.queued.raise_published()

    def raise_any(self) -> None:
        """All of its work has ended."""
        if self.exceptions:
            raise self.exceptions.pop(0)
        if self.queued.pending_errors:
            self.unchecked.error_log, self.unchecked = None, UncheckedWork(self)
            self.queued.raise_any()


class UncheckedWork:
    """Stands for a error_log's launches since its last wait. Their arrays and events carry it."""

    def __init__(self, error_log: ErrorLog) -> None:
        self.error_log: ErrorLog | None = error_log
        self.failure: Exception | None = None  # that its thread left behind

    def raise_any(self) -> None:
        """For whoever uses the results, once a marker after those launches has been passed."""
        error_log, failure, self.failure = self.error_log, self.failure, None
        if error_log and error_log.thread == threading.get_ident():
            error_log.raise_published()
        elif error_log:
            failure = error_log.queued.published_failure()
        if failure:
            failure.add_note("Another thread made this launch, and this one uses its results.")
            raise failure


class ErrorLogs:
    """Those of one channel. A new thread takes over an ended thread's, once that is settled."""

    def __init__(self, new_record: Callable[[], ErrorRecord]) -> None:
        self._new_record = new_record
        self.every: list[ErrorLog] = []
        self.of_ended_threads: deque[ErrorLog] = deque()
        self._spares: deque[ErrorLog] = deque()
        self._unheard: deque[UncheckedWork] = deque()
        self.own = _Own(self)

    def publish(self) -> None:
        for error_log in self.every:
            error_log.queued.publish()

    def settle(self, count: int) -> None:
        """Judge the work of that many ended threads. It has ended too."""
        for _ in range(count):
            try:
                error_log = self.of_ended_threads.popleft()
            except IndexError:
                return
            unchecked = error_log.unchecked
            try:
                error_log.raise_any()
            except Exception as error:
                unchecked.failure = error
                self._unheard.append(unchecked)
            error_log.exceptions.clear()
            self._spares.append(error_log)

    def raise_unheard(self) -> None:
        while self._unheard:
            self._unheard.popleft().raise_any()

    @property
    def has_failed(self) -> bool:
        return bool(self._unheard) or any(each.has_failed for each in self.every)

    def take(self) -> ErrorLog:
        try:
            error_log = self._spares.pop()
        except IndexError:
            self.every.append(error_log := ErrorLog(self._new_record))
        error_log.thread, error_log.upstream = threading.get_ident(), {}
        return error_log

    def give_back(self, error_log: ErrorLog) -> None:
        error_log.thread = None
        (self.of_ended_threads if error_log.queued.pending_errors else self._spares).append(
            error_log
        )


class _Own(threading.local):
    def __init__(self, error_logs: ErrorLogs) -> None:
        self.error_log = error_logs.take()
        self._life = life = _Life()
        weakref.finalize(life, error_logs.give_back, self.error_log).atexit = False


class _Life:
    """Is dropped when its thread ends."""
