"""Work that another thread puts on a queue, since the caller would be held up for long."""

import _thread
import atexit
import os
import queue
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from hetero.backends.interface import Marker, Playback
from hetero.runtime.waiting import PASSED, Latch

_IDLE_SECONDS = 0.5  # after which the thread ends

Work = Callable[[Playback], Marker]

_backlogs: "weakref.WeakSet[Backlog]" = weakref.WeakSet()


class Promise(Marker):
    """The end of work that may not be queued yet."""

    def __init__(self, backlog: "Backlog", work: Work) -> None:
        self._backlog = backlog
        self.work: Work | None = work
        self.begun, self.kept = Latch(), Latch()
        self.playback = Playback(self.begun.open)
        self._marker: Marker = PASSED

    def keep(self, marker: Marker) -> None:
        self._marker, self.work = marker, None
        self.kept.open()
        self.begun.open()

    def queued(self) -> Marker:
        """Ctrl-C stops all backlogs, or a run of a billion steps would block what follows."""
        if not self.kept.is_open:
            try:
                self._backlog.wake()  # in case that was interrupted
                self.kept.wait()
            except KeyboardInterrupt:
                stop_all()
                raise
        return self._marker

    def wait(self) -> None:
        self.queued().wait()

    def done(self) -> bool:
        return self.kept.is_open and self._marker.done()

    def seconds_since(self, earlier: Any) -> float:
        return self._marker.seconds_since(earlier)


def queued(marker: Marker) -> Marker:
    """The backend's own marker. This waits until there is one."""
    return marker.queued() if isinstance(marker, Promise) else marker


def is_queued(marker: Marker) -> bool:
    return not isinstance(marker, Promise) or marker.kept.is_open


class Backlog:
    def __init__(self) -> None:
        self.promises: deque[Promise] = deque()  # each stays until it is kept
        self.failures: list[Exception] = []
        self._latest: Marker = PASSED
        self._without_thread()
        _backlogs.add(self)

    def _without_thread(self) -> None:
        self._bell: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._has_thread, self._deciding, self._serving = False, threading.Lock(), threading.Lock()

    def add(self, work: Work) -> Promise:
        """Call `wake` next."""
        self._latest = promise = Promise(self, work)
        self.promises.append(promise)
        return promise

    def wake(self) -> None:
        with self._deciding:
            if not self._has_thread:
                _thread.start_new_thread(self._serve, ())
                self._has_thread = True
        self._bell.put(None)

    @property
    def is_busy(self) -> bool:
        return bool(self.promises) and not is_queued(self._latest)

    def wait(self) -> None:
        """Until all is queued."""
        for promise in list(self.promises):
            promise.queued()

    def _serve(self) -> None:
        with self._serving:  # an interrupt in `wake` may have left two threads
            while self._has_work():
                promise = self.promises[0]
                try:
                    assert promise.work
                    promise.keep(promise.work(promise.playback))
                except Exception as error:
                    self.failures.append(error)
                    promise.keep(PASSED)
                self.promises.popleft()

    def _has_work(self) -> bool:
        with suppress(queue.Empty):
            while not self.promises:
                self._bell.get(timeout=_IDLE_SECONDS)
        with self._deciding:
            self._has_thread = bool(self.promises)
            return self._has_thread


def stop_all() -> None:
    for backlog in list(_backlogs):
        for promise in list(backlog.promises):
            promise.playback.is_stopped.value = not promise.kept.is_open


@atexit.register
def _end_all() -> None:
    """Compiled code must not go on in memory that the interpreter frees."""
    stop_all()
    for backlog in list(_backlogs):
        backlog.wait()


def _forget_threads() -> None:
    """They do not survive a fork."""
    stop_all()
    for backlog in list(_backlogs):
        backlog._without_thread()
        while backlog.promises:
            backlog.promises.popleft().keep(PASSED)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
