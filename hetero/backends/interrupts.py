"""Holds Ctrl-C back for a moment, round code of other libraries that cannot survive it.

If a `KeyboardInterrupt` strikes while numba is being imported, or while it fills its tables, numba
stays broken until the process ends. A notebook would then have to be restarted.
"""

import _thread
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def deferring_interrupts(longest: float | None = None) -> Iterator[None]:
    """A Ctrl-C that comes inside this takes effect at its end, or after `longest` seconds.

    It can also decorate a function.
    """
    handler, heard, timers = signal.getsignal(signal.SIGINT), list[Any](), list[threading.Timer]()
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return

    def hear(*details: Any) -> None:
        if timers:  # the time is up, or the user has pressed again
            heard.clear()
            handler(*details)
            return
        heard.append(details)
        if longest:
            timers.append(threading.Timer(longest, _thread.interrupt_main))
            timers[0].start()

    signal.signal(signal.SIGINT, hear)
    try:
        yield
    finally:
        for timer in timers:
            timer.cancel()
        signal.signal(signal.SIGINT, handler)
        if heard:
            handler(*heard[0])
