"""Waits for a device in a way that Ctrl-C can interrupt, which a driver's own wait does not allow.

Only plain locks are used here. An interrupt can leave the lock inside a `threading.Event` held for
ever. `threading.Thread.start` waits on such an event, so threads are started with `_thread`.
"""

import _thread
import ctypes
import math
import os
import threading
import time
from functools import partial
from typing import Any

from hetero.backends.interface import DeviceEvent

# Poll for this many seconds before sleeping, since waking up can take as long as a short kernel.
_SPIN_ON_GPU, _SPIN = 0.02, 2e-4
# A signal that goes to another thread does not end a sleep, so sleeps are kept short.
_LONGEST_SLEEP = 0.1

# This yields the core and the GIL. `sleep(0)` does too, but it also waits for a timer.
_let_others_run: Any = (
    ctypes.CDLL(None).sched_yield if os.name == "posix" else partial(time.sleep, 0)
)


class Passed(DeviceEvent):
    """An event for work that has already ended."""

    def wait(self) -> None:
        """There is nothing to wait for."""

    def done(self) -> bool:
        return True

    def seconds_since(self, earlier: object) -> float:
        return float("nan")


PASSED = Passed()


class Latch:
    """A flag that one thread sets once, and that any number of threads can wait for."""

    def __init__(self) -> None:
        self.is_open, self._lock = False, threading.Lock()
        self._lock.acquire()

    def open(self) -> None:
        if not self.is_open:
            self.is_open = True
            self._lock.release()

    def wait(self, seconds: float = math.inf) -> None:
        start = time.perf_counter()
        while not self.is_open and time.perf_counter() < start + _SPIN:
            _let_others_run()
        # An interrupt may leave the lock held, so waiters also look at the flag regularly.
        while not self.is_open and (left := start + seconds - time.perf_counter()) > 0:
            if self._lock.acquire(timeout=min(left, _LONGEST_SLEEP)):
                self._lock.release()


def wait_for(event: DeviceEvent, *, is_gpu: bool) -> None:
    """Wait for an event. The main thread polls at first, and then lets another thread block."""
    # Only the main thread handles signals.
    if threading.get_ident() != threading.main_thread().ident:
        event.wait()
        return
    end = time.perf_counter() + (_SPIN_ON_GPU if is_gpu else _SPIN)
    while not event.done():
        if not is_gpu:  # The kernel may need this core.
            _let_others_run()
        if time.perf_counter() > end:
            _wait_in_another_thread(event)
            return


def _wait_in_another_thread(event: DeviceEvent) -> None:
    ended, failures = Latch(), []

    def wait() -> None:
        try:
            event.wait()
        except Exception as error:
            failures.append(error)
        ended.open()

    _thread.start_new_thread(wait, ())
    ended.wait()
    if failures:
        raise failures[0]
