"""Waits that Ctrl-C can interrupt. A driver's own cannot be.

They use plain locks only: an interrupt can leave those inside a `threading.Event` held for good.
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

_SPIN_ON_GPU, _SPIN = 0.02, 2e-4  # seconds; waking from a lock can take as long as short work
_LONGEST_SLEEP = 0.1  # a signal that another thread receives wakes nobody

# A call through ctypes gives up the GIL, and sleep(0) would also wait for a timer.
_let_others_run: Any = (
    ctypes.CDLL(None).sched_yield if os.name == "posix" else partial(time.sleep, 0)
)


class Passed(DeviceEvent):
    def wait(self) -> None:
        """Its work has ended."""

    def done(self) -> bool:
        return True

    def seconds_since(self, earlier: object) -> float:
        return float("nan")


PASSED = Passed()


class Latch:
    """One thread opens it, for good, and any may wait for that."""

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
        # An interrupt may leave the lock taken, so nobody relies on it alone.
        while not self.is_open and (left := start + seconds - time.perf_counter()) > 0:
            if self._lock.acquire(timeout=min(left, _LONGEST_SLEEP)):
                self._lock.release()


def wait_for(event: DeviceEvent, *, is_gpu: bool) -> None:
    if threading.get_ident() != threading.main_thread().ident:  # which alone handles signals
        event.wait()
        return
    end = time.perf_counter() + (_SPIN_ON_GPU if is_gpu else _SPIN)
    while not event.done():
        if not is_gpu:  # the work needs this core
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
