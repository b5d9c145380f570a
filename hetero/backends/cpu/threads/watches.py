"""A watch is a small block of memory through which Python and a running launch communicate.

Each thread has one for its launches, and each queue has one for its graphs. A kernel reads it at
safepoints, which are checks that the compiler puts in long loops. It has four uses:

- Python handles Ctrl-C only on its main thread, and that may be inside a kernel. So ten times a
  second a timer sets a word in that thread's watch, and the next safepoint calls the handler if
  Ctrl-C has come. If the handler raises, the launch stops and raises the same. The handlers of
  other signals wait for the end of the launch, so that they never see arrays half written.
- Another thread can stop the launch.
- A fork waits a moment for running launches, and holds back new ones.
- A launch learns whether it may make plain updates in place of atomics.
"""

import ctypes
import inspect
import signal
import threading
import time
import weakref
from typing import NoReturn

from hetero.backends import forks
from hetero.backends.cpu.threads import words as at
from hetero.backends.cpu.threads.native import lasting_memory, python, word
from hetero.language.errors import Error

_gate = word(lasting_memory(2 * at.LINE))
_spare_addresses: list[int] = []
_of_threads: "weakref.WeakValueDictionary[int, Watch]" = weakref.WeakValueDictionary()


def _handle_interrupt() -> None:
    if callable(handler := signal.getsignal(signal.SIGINT)):
        handler(signal.SIGINT, inspect.currentframe())


class Watch:
    def __init__(self) -> None:
        try:
            self.address = _spare_addresses.pop()
        except IndexError:
            self.address = lasting_memory(at.WATCH)
        ctypes.memset(self.address, 0, at.WATCH)
        self[at.GATE], self[at.HANDLER] = ctypes.addressof(_gate), id(_handle_interrupt)
        weakref.finalize(self, _spare_addresses.append, self.address).atexit = False

    def __getitem__(self, place: int) -> int:
        return word(self.address + place).value

    def __setitem__(self, place: int, value: int) -> None:
        word(self.address + place).value = value

    def stop(self) -> None:
        """End the running launch, or else the next, at a safepoint. Any thread may call this."""
        self[at.STOPPED] = at.BY_REQUEST
        self[at.IS_DUE] = 1

    def reset(self) -> None:
        self[at.STOPPED] = 0
        # On the main thread, the first safepoint then starts the timer.
        self[at.IS_DUE] = self[at.HANDLES_SIGNALS]

    def raise_cause(self) -> NoReturn:
        """Raise the exception that says why the launch stopped, and reset the watch."""
        cause, exception = self[at.STOPPED], [self[at.EXCEPTION + 8 * each] for each in range(3)]
        self.reset()
        if cause == at.BY_HANDLER:
            python.PyErr_Restore(*map(ctypes.c_void_p, exception))
        if cause == at.OUT_OF_MEMORY:
            raise MemoryError("the CPU has no memory left for a kernel's local and private arrays.")
        raise Error("this launch was stopped by Ctrl-C or a fork, so it may not have run in full.")


class _OfThread(threading.local):
    def __init__(self) -> None:
        self.watch = Watch()
        self.address = self.watch.address
        self.adopt(is_main=threading.get_ident() == threading.main_thread().ident)

    def adopt(self, *, is_main: bool) -> None:
        _of_threads[threading.get_ident()] = self.watch
        self.watch[at.THREAD], self.watch[at.HANDLES_SIGNALS] = threading.get_ident(), is_main
        self.watch.reset()


of_thread = _OfThread()


def stop_thread(thread: int) -> None:
    """Stop the launch that a thread is running, if any."""
    if (watch := _of_threads.get(thread)) and watch[at.RUNNING]:
        watch.stop()


def _close_gate() -> None:
    """Before a fork, hold back new launches, and wait for those of other threads to end.

    This keeps the child from seeing a half-written array. The wait is limited, since a launch may
    never end.
    """
    _gate.value = threading.get_ident()
    watches = (each() for each in _of_threads.valuerefs())
    others = [each for each in watches if each and each[at.THREAD] != _gate.value]
    while any(each[at.RUNNING] for each in others) and forks.seconds_left():
        time.sleep(1e-4)


def _open_gate() -> None:
    _gate.value = 0


def _become_main_thread() -> None:
    _open_gate()
    _of_threads.clear()
    word(ctypes.addressof(_gate) + at.UPDATERS).value = of_thread.watch[at.RUNNING]
    word(ctypes.addressof(_gate) + at.PLAIN_UPDATER).value = 0
    of_thread.adopt(is_main=True)
    # If a signal handler forked during a launch, that launch has lost its threads.
    stop_thread(threading.get_ident())


forks.around(_close_gate, _open_gate, _become_main_thread)
