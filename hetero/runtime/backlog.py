"""Work that another thread puts on a queue, since the caller would be held up for long."""

import atexit
import ctypes
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from hetero.backends.interface import Marker, Playback
from hetero.runtime.waiting import PASSED

_IDLE_SECONDS = 0.5  # after which the thread ends
_EAGER_SECONDS = 2e-4

# A call through ctypes gives up the GIL, and sleep(0) would also wait for a timer.
_let_others_run: Any = (
    ctypes.CDLL(None).sched_yield if os.name == "posix" else partial(time.sleep, 0)
)

Work = Callable[[Playback], Marker]

_backlogs: "weakref.WeakSet[Backlog]" = weakref.WeakSet()


class Promise(Marker):
    """The end of work that may not be queued yet."""

    def __init__(self, backlog: "Backlog", work: Work, after: Sequence[Marker]) -> None:
        self._backlog, self.after = backlog, after
        self.work: Work | None = work
        self.has_begun, self._is_kept = threading.Event(), threading.Event()
        self.playback = Playback(self.has_begun.set)
        self._marker: Marker = PASSED

    @property
    def is_kept(self) -> bool:
        return self._is_kept.is_set()

    def keep(self, marker: Marker) -> None:
        self._marker, self.work, self.after = marker, None, ()
        self._is_kept.set()
        self.has_begun.set()

    def queued(self) -> Marker:
        """Ctrl-C stops what is waited for, or a run of a billion steps would block all else."""
        try:
            _wait_eagerly(self._is_kept)
        except KeyboardInterrupt:
            self.stop()
            raise
        return self._marker

    def stop(self) -> None:
        if not self.is_kept:
            self._backlog.stop()

    def wait(self) -> None:
        self.queued().wait()

    def done(self) -> bool:
        return self.is_kept and self._marker.done()

    def seconds_since(self, earlier: Any) -> float:
        return self._marker.seconds_since(earlier)


def _wait_eagerly(event: threading.Event) -> None:
    """Waking from a lock can take as long as a short replay."""
    end = time.perf_counter() + _EAGER_SECONDS
    while not event.is_set() and time.perf_counter() < end:
        _let_others_run()
    event.wait()


def queued(marker: Marker) -> Marker:
    """The backend's own marker. This waits until there is one."""
    return marker.queued() if isinstance(marker, Promise) else marker


def is_queued(marker: Marker) -> bool:
    return not isinstance(marker, Promise) or marker.is_kept


class Backlog:
    def __init__(self) -> None:
        self.promises: deque[Promise] = deque()  # each stays until it is kept
        self.failures: list[Exception] = []
        self._changed = threading.Condition()
        self._has_thread = False
        _backlogs.add(self)

    def add(self, work: Work, after: Sequence[Marker] = ()) -> Promise:
        """`work` waits for the markers `after` by itself."""
        promise = Promise(self, work, after)
        with self._changed:
            is_next = not self.promises and all(map(is_queued, after))
            self.promises.append(promise)
            if not self._has_thread:
                threading.Thread(target=self._serve, name="hetero-replay", daemon=True).start()
                self._has_thread = True
            self._changed.notify()
        if is_next:  # or the thread would first have to win the GIL from a busy caller
            _wait_eagerly(promise.has_begun)
        return promise

    def wait(self) -> None:
        """Until all is queued."""
        for promise in list(self.promises):
            promise.queued()

    def stop(self) -> None:
        for promise in list(self.promises):
            if not promise.playback.is_stopped:
                promise.playback.is_stopped.value = True
                for earlier in promise.after:
                    if isinstance(earlier, Promise):
                        earlier.stop()

    def _serve(self) -> None:
        while promise := self._next():
            marker: Marker = PASSED
            try:
                assert promise.work
                marker = promise.work(promise.playback)
            except Exception as error:
                self.failures.append(error)
            self.promises.popleft()
            promise.keep(marker)

    def _next(self) -> Promise | None:
        with self._changed:
            self._has_thread = self._changed.wait_for(lambda: bool(self.promises), _IDLE_SECONDS)
            return self.promises[0] if self._has_thread else None

    def _forget_thread(self) -> None:
        """It does not survive a fork."""
        self._changed, self._has_thread = threading.Condition(), False
        self.stop()
        while self.promises:
            self.promises.popleft().keep(PASSED)


@atexit.register
def _stop_all() -> None:
    """Compiled code must not go on in memory that the interpreter frees."""
    for backlog in list(_backlogs):
        backlog.stop()
    for backlog in list(_backlogs):
        backlog.wait()


def _forget_threads() -> None:
    for backlog in list(_backlogs):
        backlog._forget_thread()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
