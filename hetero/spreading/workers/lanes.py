"""The threads of one job, and how Ctrl-C reaches them, since Python tells only the main one."""

import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any, NoReturn, TypeVar

from hetero.runtime import registry
from hetero.runtime.device.devices import state_of

Value = TypeVar("Value")

_LONGEST_WAIT = 0.5  # seconds; neither a GPU's kernel nor a task's own Python can be stopped
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1e-3, 0.05

_of_thread = threading.local()


class Lanes:
    def __init__(self) -> None:
        self.is_interrupted = False
        self._threads: list[threading.Thread] = []
        self._busy: set[int] = set()  # `Thread.is_alive` is wrong after an interrupted `join`
        self._lock = threading.Lock()

    def start(self, name: str, function: Callable[..., None], *arguments: Any) -> None:
        """Run the function in a new thread, which does not hold up Python's exit."""

        def run() -> None:
            with suppress(KeyboardInterrupt):
                self.run(function, *arguments)

        thread = threading.Thread(target=run, name=f"hetero-{name}", daemon=True)
        self._threads = [*(each for each in self._threads if each.is_alive()), thread]
        thread.start()

    def run(self, function: Callable[..., Value], *arguments: Any) -> Value:
        """Run the function in this thread, as one of the lanes."""
        _of_thread.lanes = self
        with self._lock:
            self._busy.add(threading.get_ident())
        try:
            check_interrupt()
            return function(*arguments)
        finally:
            with self._lock:
                self._busy.remove(threading.get_ident())
            _of_thread.lanes = None

    def join(self) -> None:
        while not self.join_within(_LONGEST_PAUSE):
            check_interrupt()

    def join_within(self, seconds: float) -> bool:
        """Return whether all have ended."""
        end = time.monotonic() + seconds
        others = [each for each in self._threads if each is not threading.current_thread()]
        for thread in filter(threading.Thread.is_alive, others):
            thread.join(max(end - time.monotonic(), 0))
        return not any(each.is_alive() for each in others)

    def interrupt(self) -> None:
        """Stop the lanes' launches on the CPU, and any that they make from now on."""
        if not self.is_interrupted:
            self.is_interrupted = True
            stopper = threading.Thread(target=self._stop_launches, name="hetero-stop", daemon=True)
            self._threads = [stopper, *self._threads]
            stopper.start()

    def _stop_launches(self) -> None:
        """Again and again, since a lane may be between two launches, or compiling one."""
        cpu, pause = state_of(registry.device("cpu")).hardware, _SHORTEST_PAUSE
        while self._busy:
            with self._lock:  # a later thread may get the number of one that has ended
                for thread in self._busy:
                    cpu.stop_launch(thread)
            time.sleep(pause := min(2 * pause, _LONGEST_PAUSE))


def cut_short(*all_lanes: Lanes) -> None:
    """Interrupt the lanes, and wait only a moment for them to end."""
    end = time.monotonic() + _LONGEST_WAIT
    for lanes in all_lanes:
        lanes.interrupt()
    for lanes in all_lanes:
        lanes.join_within(end - time.monotonic())


def check_interrupt() -> None:
    """Raise in a lane that has been interrupted. It may be waiting for a job of its own."""
    if (lanes := getattr(_of_thread, "lanes", None)) and lanes.is_interrupted:
        raise KeyboardInterrupt


class _CtrlCCounter:
    """A generator is told that its loop has been left, but not whether Ctrl-C was the cause.

    So this stands in for Python's own handler, and never for a program's.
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
