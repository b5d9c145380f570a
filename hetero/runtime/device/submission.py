"""A thread that puts long runs of a graph on a device's queue, so that the caller need not wait."""

import _thread
import atexit
import queue
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from hetero.backends import forks
from hetero.backends.interface import DeviceEvent, Playback
from hetero.backends.waiting import PASSED, Latch
from hetero.runtime.device.error_logs import ErrorLog

_IDLE_SECONDS = 0.5  # the thread ends after this long without work
# A stopped run gets this long to finish its step, so that the results are whole.
_GRACE_SECONDS = 0.25
_EXIT_SECONDS = 1.0  # the longest wait at exit, since some devices cannot stop a kernel

Work = Callable[[Playback], DeviceEvent]

_submitters: "weakref.WeakSet[SubmissionThread]" = weakref.WeakSet()


class Promise(DeviceEvent):
    """An event for work that the submission thread may not have queued yet.

    The promise is "kept" once the work is queued, and the backend's own event then stands behind
    it.
    """

    def __init__(
        self,
        submitter: "SubmissionThread",
        work: Work,
        error_log: ErrorLog,
        writes: Collection[Any],
    ) -> None:
        self._submitter, self.error_log, self.writes = submitter, error_log, writes
        self.work: Work | None = work
        self.begun, self.kept = Latch(), Latch()
        self.playback = Playback(self.begun.open)
        self._event: DeviceEvent = PASSED

    def keep(self, event: DeviceEvent) -> None:
        self._event, self.work, self.writes = event, None, ()
        self.kept.open()
        self.begun.open()

    def queued(self) -> DeviceEvent:
        """Wait until the work is queued, and return the backend's event for its end.

        Ctrl-C during the wait stops the work of every submission thread. Otherwise a run of a
        billion steps would block everything after it.
        """
        if not self.kept.is_open:
            try:
                self._submitter.wake()  # in case that was interrupted
                self.kept.wait()
            except KeyboardInterrupt:
                end_all()
                raise
        return self._event

    def wait(self) -> None:
        self.queued().wait()

    def done(self) -> bool:
        return self.kept.is_open and self._event.done()

    def seconds_since(self, earlier: Any) -> float:
        return self._event.seconds_since(earlier)


def queued(event: DeviceEvent) -> DeviceEvent:
    """The backend's own event. For a `Promise`, this waits until its work is queued."""
    return event.queued() if isinstance(event, Promise) else event


def is_queued(event: DeviceEvent) -> bool:
    return not isinstance(event, Promise) or event.kept.is_open


class SubmissionThread:
    def __init__(self) -> None:
        self.promises: deque[Promise] = deque()  # each is removed once its work is queued
        self._latest: DeviceEvent = PASSED
        self._without_thread()
        _submitters.add(self)

    def _without_thread(self) -> None:
        self._bell: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._has_thread, self._deciding, self._serving = False, threading.Lock(), threading.Lock()

    def add(self, work: Work, error_log: ErrorLog, writes: Collection[Any] = ()) -> Promise:
        """Add work for the thread to queue. The caller must call `wake` afterwards."""
        self._latest = promise = Promise(self, work, error_log, writes)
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

    @property
    def writes(self) -> list[Any]:
        """The storages that its work has yet to write."""
        return [storage for promise in list(self.promises) for storage in promise.writes]

    def wait(self) -> None:
        """Wait until all of the work is on the device's queue."""
        for promise in list(self.promises):
            promise.queued()

    def wait_at_most(self, seconds: float) -> None:
        _wait_at_most(list(self.promises), seconds)

    def _serve(self) -> None:
        with self._serving:  # an interrupt in `wake` may have left two threads
            while self._has_work():
                promise = self.promises[0]
                try:
                    assert promise.work
                    promise.keep(promise.work(promise.playback))
                except Exception as error:
                    promise.error_log.exceptions.append(error)
                    promise.keep(PASSED)
                self.promises.popleft()

    def _has_work(self) -> bool:
        with suppress(queue.Empty):
            while not self.promises:
                self._bell.get(timeout=_IDLE_SECONDS)
        with self._deciding:
            self._has_thread = bool(self.promises)
            return self._has_thread


def _wait_at_most(promises: list[Promise], seconds: float) -> None:
    end = time.monotonic() + seconds
    for promise in promises:
        promise.kept.wait(max(end - time.monotonic(), 0))


def _stop_all() -> list[Promise]:
    """Keep any more steps of graphs from starting, and return the promises that are affected."""
    every = (promise for submitter in list(_submitters) for promise in list(submitter.promises))
    promises = [each for each in every if not each.kept.is_open]
    for promise in promises:
        promise.playback.is_stopped.value = True
    return promises


def end_all() -> list[Promise]:
    promises = _stop_all()
    try:
        _wait_at_most(promises, _GRACE_SECONDS)
    finally:
        for promise in promises:
            if abort := promise.playback.abort:
                abort()
    return promises


@atexit.register
def _end_at_exit() -> None:
    """Compiled code must not go on in memory that the interpreter frees."""
    _wait_at_most(end_all(), _EXIT_SECONDS)


def _forget_threads() -> None:
    """In a forked child, drop the work of the submission threads, which do not exist there."""
    _stop_all()
    for submitter in list(_submitters):
        submitter._without_thread()
        while submitter.promises:
            submitter.promises.popleft().keep(PASSED)


forks.in_child(_forget_threads)
