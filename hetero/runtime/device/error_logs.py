"""Decides in which thread a kernel's failure is raised.

It is raised in the thread that made the launch, the next time that thread waits. Another thread
gets the error too only if it uses the results before then, by reading an array or by waiting for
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
    """The errors that may come from the work that one thread has queued on one stream."""

    def __init__(self, new_record: Callable[[], ErrorRecord]) -> None:
        self.queued = new_record()  # for launches that return before they end
        self.waited = new_record()  # for launches that wait, and so raise their own errors
        self.exceptions: list[Exception] = []  # raised on the submission thread, by this work
        # For each other stream, the end of the work there that this work depends on.
        self.upstream: dict[Any, DeviceEvent] = {}
        self.unchecked = UncheckedWork(self)
        self.thread: int | None = None

    @property
    def has_failed(self) -> bool:
        return self.queued.has_published_failure or bool(self.exceptions)

    @property
    def is_clear(self) -> bool:
        """Whether neither this work, nor any that it depends on, can have a failure to raise."""
        return not (self.exceptions or self.upstream or self.queued.pending_errors)

    def raise_published(self) -> None:
        """Raise the failure, if any, of the work before an event that is known to be done."""
        if self.exceptions:
            raise self.exceptions.pop(0)
        self.queued.raise_published()

    def raise_any(self) -> None:
        """Raise the failure, if any, of all the work in this log. That work must have ended."""
        if self.exceptions:
            raise self.exceptions.pop(0)
        if self.queued.pending_errors:
            self.unchecked.error_log, self.unchecked = None, UncheckedWork(self)
            self.queued.raise_any()


class UncheckedWork:
    """The launches in an `ErrorLog` since its thread last waited.

    The arrays that they write and the events after them refer to this object. That is how another
    thread that uses the results finds out whether a launch has failed.
    """

    def __init__(self, error_log: ErrorLog) -> None:
        self.error_log: ErrorLog | None = error_log
        self.failure: Exception | None = None  # set if the thread ended without waiting

    def raise_any(self) -> None:
        """Raise their failure, if any. An event after those launches must be done."""
        error_log, failure, self.failure = self.error_log, self.failure, None
        if error_log and error_log.thread == threading.get_ident():
            error_log.raise_published()
        elif error_log:
            failure = error_log.queued.published_failure()
        if failure:
            failure.add_note("Another thread made this launch, and this one uses its results.")
            raise failure


class ErrorLogs:
    """The error logs of one stream, one for each thread.

    When a thread ends, its log is checked for failures and then reused for a new thread.
    """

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
        """Check the logs of `count` ended threads, whose work has ended, and keep any failures."""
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
    """Shows when a thread ends: only a thread-local variable holds it, so it is freed then."""
