"""Who hears of a failure: the thread whose launch failed, at its next wait.

Another thread hears of it only if it uses the results first, by reading an array or by waiting for
an event. If the thread has ended, the next `synchronize` raises the failure in its place.
"""

import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from hetero.backends.interface import DeviceEvent
from hetero.runtime.device.reports import ErrorRecord


class Ledger:
    """What one thread has queued on one channel, and has yet to hear the outcome of."""

    def __init__(self, new_record: Callable[[], ErrorRecord]) -> None:
        self.queued = new_record()  # for launches that return before they end
        self.waited = new_record()  # for the others, which raise their own failures at once
        self.exceptions: list[Exception] = []  # from queueing graphs on another thread
        self.upstream: dict[
            Any, DeviceEvent
        ] = {}  # by channel: work whose failure would spoil this
        self.doubt = Doubt(self)
        self.thread: int | None = None

    @property
    def has_failed(self) -> bool:
        return self.queued.has_published_failure or bool(self.exceptions)

    def raise_published(self) -> None:
        """The failure of work before a marker that has been passed."""
        if self.exceptions:
            raise self.exceptions.pop(0)
        self.queued.raise_published()

    def raise_any(self) -> None:
        """All of its work has ended."""
        if self.exceptions:
            raise self.exceptions.pop(0)
        if self.queued.pending_errors:
            self.doubt.ledger, self.doubt = None, Doubt(self)
            self.queued.raise_any()


class Doubt:
    """Stands for a ledger's launches since its last wait. Their arrays and events carry it."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger: Ledger | None = ledger
        self.failure: Exception | None = None  # that its thread left behind

    def raise_any(self) -> None:
        """For whoever uses the results, once a marker after those launches has been passed."""
        ledger, failure, self.failure = self.ledger, self.failure, None
        if ledger and ledger.thread == threading.get_ident():
            ledger.raise_published()
        elif ledger:
            failure = ledger.queued.published_failure()
        if failure:
            failure.add_note("Another thread made this launch, and this one uses its results.")
            raise failure


class Ledgers:
    """Those of one channel. A new thread takes over an ended thread's, once that is settled."""

    def __init__(self, new_record: Callable[[], ErrorRecord]) -> None:
        self._new_record = new_record
        self.every: list[Ledger] = []
        self.of_ended_threads: deque[Ledger] = deque()
        self._spares: deque[Ledger] = deque()
        self._unheard: deque[Doubt] = deque()
        self.own = _Own(self)

    def publish(self) -> None:
        for ledger in self.every:
            ledger.queued.publish()

    def settle(self, count: int) -> None:
        """Judge the work of that many ended threads. It has ended too."""
        for _ in range(count):
            try:
                ledger = self.of_ended_threads.popleft()
            except IndexError:
                return
            doubt = ledger.doubt
            try:
                ledger.raise_any()
            except Exception as error:
                doubt.failure = error
                self._unheard.append(doubt)
            ledger.exceptions.clear()
            self._spares.append(ledger)

    def raise_unheard(self) -> None:
        while self._unheard:
            self._unheard.popleft().raise_any()

    @property
    def has_failed(self) -> bool:
        return bool(self._unheard) or any(each.has_failed for each in self.every)

    def take(self) -> Ledger:
        try:
            ledger = self._spares.pop()
        except IndexError:
            self.every.append(ledger := Ledger(self._new_record))
        ledger.thread, ledger.upstream = threading.get_ident(), {}
        return ledger

    def give_back(self, ledger: Ledger) -> None:
        ledger.thread = None
        (self.of_ended_threads if ledger.queued.pending_errors else self._spares).append(ledger)


class _Own(threading.local):
    def __init__(self, ledgers: Ledgers) -> None:
        self.ledger = ledgers.take()
        self._life = life = _Life()
        weakref.finalize(life, ledgers.give_back, self.ledger).atexit = False


class _Life:
    """Is dropped when its thread ends."""
