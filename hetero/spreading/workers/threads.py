"""Groups of threads that Ctrl-C can stop, although Python tells only the main thread of it."""

import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from types import FrameType
from typing import Any, NoReturn, TypeVar

from hetero.backends import forks
from hetero.runtime import registry
from hetero.runtime.device.devices import scope, state_of

Value = TypeVar("Value")

_LONGEST_WAIT = 0.5  # seconds; neither a GPU's kernel nor a task's own Python can be stopped
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1e-3, 0.05

_of_thread = threading.local()


class ThreadGroup:
    """The threads of one run, which can be waited for or interrupted together."""

    def __init__(self) -> None:
        self.is_interrupted = False
        self._threads: list[threading.Thread] = []
        self._busy: set[int] = set()  # `Thread.is_alive` is wrong after an interrupted `join`
        self._lock = threading.Lock()

    def start(self, name: str, function: Callable[..., None], *arguments: Any) -> None:
        """Run the function in a new thread, which does not hold up Python's exit."""

        watchers = scope.watchers

        def run() -> None:
            with suppress(KeyboardInterrupt):
                _watched(watchers, partial(self.run, function, *arguments))

        thread = threading.Thread(target=run, name=f"hetero-{name}", daemon=True)
        self._threads = [*(each for each in self._threads if each.is_alive()), thread]
        thread.start()

    def run(self, function: Callable[..., Value], *arguments: Any) -> Value:
        """Run the function in the calling thread, which meanwhile counts as one of the group."""
        _of_thread.group = self
        with self._lock:
            self._busy.add(threading.get_ident())
        try:
            check_interrupt()
            return function(*arguments)
        finally:
            with self._lock:
                self._busy.remove(threading.get_ident())
            _of_thread.group = None

    def join(self) -> None:
        """Wait for all the threads, unless the caller's own group is interrupted first."""
        while not self.join_within(_LONGEST_PAUSE):
            check_interrupt()

    def join_within(self, seconds: float) -> bool:
        """Wait for at most `seconds`, and return whether all the threads have ended."""
        end = time.monotonic() + seconds
        others = [each for each in self._threads if each is not threading.current_thread()]
        for thread in filter(threading.Thread.is_alive, others):
            thread.join(max(end - time.monotonic(), 0))
        return not any(each.is_alive() for each in others)

    def interrupt(self) -> None:
        """Stop the threads' launches on the CPU, including any that they start later."""
        if not self.is_interrupted:
            self.is_interrupted = True
            stopper = threading.Thread(target=self._stop_launches, name="hetero-stop", daemon=True)
            self._threads = [stopper, *self._threads]
            stopper.start()

    def _stop_launches(self) -> None:
        """Keep stopping launches, since a thread may be between two of them, or still compiling."""
        cpu, pause = state_of(registry.device("cpu")).hardware, _SHORTEST_PAUSE
        while self._busy:
            with self._lock:  # a later thread may get the number of one that has ended
                for thread in self._busy:
                    cpu.stop_launch(thread)
            time.sleep(pause := min(2 * pause, _LONGEST_PAUSE))


def _watched(watchers: dict[str, Any], call: Callable[[], Value]) -> Value:
    """The `ht.debug` and `ht.profile` of a thread also cover those that work for it."""
    scope.enter_watched(**watchers)
    try:
        return call()
    finally:
        scope.leave()


def interrupt_all(*groups: ThreadGroup) -> None:
    """Interrupt the groups, and wait only a moment for their threads to end."""
    end = time.monotonic() + _LONGEST_WAIT
    for group in groups:
        group.interrupt()
    for group in groups:
        group.join_within(end - time.monotonic())


def check_interrupt() -> None:
    """Raise `KeyboardInterrupt` if the calling thread's group has been interrupted.

    Waiting loops call this too, since a task of `ht.imap` may itself be waiting in a `ht.spread`.
    """
    if (group := getattr(_of_thread, "group", None)) and group.is_interrupted:
        raise KeyboardInterrupt


_Inbox = SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]
_idle_helpers: list[tuple[_Inbox, threading.Thread]] = []
forks.in_child(_idle_helpers.clear)


def in_helper(function: Callable[..., Value], *arguments: Any) -> Future[Value]:
    """Call the function in another thread, which meanwhile belongs to the caller's group.

    Helpers are kept for later calls, since a time step may be quicker than starting a thread.
    """
    try:
        inbox, _ = _idle_helpers.pop()
    except IndexError:
        inbox = _Inbox()
        threading.Thread(target=_help, args=(inbox,), name="hetero-helper", daemon=True).start()
    group, future = getattr(_of_thread, "group", None), Future[Value]()
    call = partial(group.run, function, *arguments) if group else partial(function, *arguments)
    inbox.put((future, partial(_watched, scope.watchers, call)))
    return future


def _help(inbox: _Inbox) -> None:
    while job := inbox.get():
        try:
            report = partial(job[0].set_result, job[1]())
        except BaseException as error:
            report = partial(job[0].set_exception, error)
        _idle_helpers.append((inbox, threading.current_thread()))
        with suppress(InvalidStateError):  # the caller has cancelled it
            report()
        del job, report


def dismiss_helpers() -> None:
    """End the helpers that have nothing to do."""
    with suppress(IndexError):
        while True:
            inbox, thread = _idle_helpers.pop()
            inbox.put(None)
            thread.join()


class _CtrlCCounter:
    """A handler for Ctrl-C that acts like Python's own, and also counts the presses.

    When a loop over `ht.imap` is left, the generator is not told whether the cause was `break` or
    Ctrl-C. The count tells them apart. A handler that the program has installed is never replaced.
    """

    count = 0

    def __call__(self, number: int, frame: FrameType | None) -> NoReturn:
        self.count += 1
        raise KeyboardInterrupt

    def install(self) -> None:
        _swap_handler(signal.default_int_handler, self)

    def remove(self) -> None:
        _swap_handler(self, signal.default_int_handler)


def _swap_handler(old: Any, new: Any) -> None:
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGINT) is old:
        signal.signal(signal.SIGINT, new)


ctrl_c = _CtrlCCounter()
