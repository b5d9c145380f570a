"""Holds Ctrl-C back for a moment, round code of other libraries that cannot survive it.

If a `KeyboardInterrupt` strikes while numba is being imported, or while it fills its tables, numba
stays broken until the process ends. A notebook would then have to be restarted.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferring_interrupts() -> Iterator[None]:
    """A Ctrl-C that comes inside this takes effect at its end. It can also decorate a function."""
    handler, heard = signal.getsignal(signal.SIGINT), []
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    signal.signal(signal.SIGINT, lambda *details: heard.append(details))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if heard:
            handler(*heard[0])
