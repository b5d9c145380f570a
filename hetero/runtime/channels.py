"""A device's queue, and how its work is ordered with that of the other queues.

A channel's work falls into epochs, and each allocation knows the last epoch in which each channel
used it. An epoch gets a marker only when something has to wait for it, so a launch on the arrays
of the launch before costs one comparison for each.
"""

import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, Protocol

from hetero.backends import forks, waiting
from hetero.backends.interface import (
    Executable,
    Hardware,
    Marker,
    Playback,
    Queue,
    Recording,
    Workload,
)
from hetero.backends.waiting import PASSED
from hetero.language.errors import Error
from hetero.runtime.backlog import Backlog, Promise, is_queued, queued
from hetero.runtime.ledgers import Doubt, Ledger, Ledgers
from hetero.runtime.pool import Pool
from hetero.runtime.reports import ErrorRecord, Suspect

_MOST_BOUND = 1024
_UNWATCHED = Playback()
_LONGEST_WAIT_FOR_GRAPHS = 0.25  # seconds, before a fork


class Epoch:
    __slots__ = ("channel", "has_work", "marker")

    def __init__(self, channel: "Channel") -> None:
        self.channel, self.has_work = channel, False
        self.marker: Marker | None = None

    def has_ended(self) -> bool:
        if self.marker is not None and self.marker.done():
            self.marker = PASSED
        return self.marker is PASSED


_NOWHERE: Any = None
_LOST = Epoch(_NOWHERE)  # in a forked child, of the work that the parent's threads had in hand
_LOST.marker = PASSED


class Used(Protocol):
    uses: "dict[Channel, Epoch]"  # since its last write, and with it
    writer: Epoch
    is_shared: bool
    doubt: Doubt | None  # of the last launch that wrote it, and that may fail


Storages = Collection[Used]


class Replay(NamedTuple):
    """A recording for one ledger's channel, with all that has to stay alive for it."""

    recording: Recording
    reads: Storages
    writes: Storages
    hosts: Collection[object]
    suspects: Collection[Suspect]
    commands: object


class Channel:
    def __init__(self, hardware: Hardware, pool: Pool) -> None:
        self.queue, self._hardware = hardware.new_queue(), hardware
        self.epoch = Epoch(self)
        self._ledgers = Ledgers(partial(ErrorRecord, self.queue, pool, hardware))
        self.own = self._ledgers.own  # `own.ledger` is that of the calling thread
        # The CPU's queue does its work on the calling thread, so threads have to take turns.
        self.turn = threading.RLock()
        self.writing: Storages = ()  # by the thread whose turn it is
        self.bound: dict[object, Callable[..., None]] = {}  # launches that repeat on this queue
        self._backlog = Backlog()
        self._last: Marker = PASSED
        self._borrowed: deque[tuple[Marker, object]] = deque()
        self._returning = threading.Lock()
        if hardware.compiler.shares_host_memory:  # no other device survives a fork
            _on_host.append(self)

    def bind(self, work: tuple[Executable, Workload]) -> Callable[..., None]:
        if len(self.bound) > _MOST_BOUND:
            self.bound.clear()
        run = self.bound[work] = work[0].bind(self.queue, work[1])
        return run

    # --- queueing

    @contextmanager
    def using(self, reads: Storages, writes: Storages) -> Iterator[Queue]:
        with self.turn:
            self.order(reads, writes)
            try:
                self.writing = writes
                yield self.queue
            finally:
                self.writing = ()
                self.note(reads, writes)

    def order(self, reads: Storages, writes: Storages) -> None:
        """What is queued next starts after all earlier work on these."""
        if self._backlog.promises:
            self._backlog.wait()
        self._queue_waits(self._obstacles(reads, writes))

    def note(self, reads: Storages, writes: Storages, epoch: Epoch | None = None) -> None:
        """After the work is queued, since another thread may have ended the epoch meanwhile."""
        epoch = epoch or self.epoch
        epoch.has_work = True
        # Work on shared memory is waited for at once, and must never look like a mere repeat.
        for storage in reads:
            if not storage.is_shared:
                storage.uses[self] = epoch
        for storage in writes:
            if not storage.is_shared:
                storage.uses, storage.writer = {self: epoch}, epoch

    def follow(self, other: "Channel", marker: Marker) -> None:
        """What is queued next starts after a place in another channel, of any device."""
        self._depend_on(other, marker)
        if other._hardware is self._hardware:
            self._queue_waits([marker])
        else:
            other._await(marker)

    def replay(self, replay: Replay, times: int) -> Marker:
        """Returns at once, however long the work takes to queue."""
        with self.turn:
            return self._replay(replay, times, self.own.ledger)

    def _replay(self, replay: Replay, times: int, ledger: Ledger) -> Marker:
        after = self._obstacles(replay.reads, replay.writes)

        def work(playback: Playback) -> Marker:
            self._queue_waits(after)
            replay.recording.play(times, playback)
            ledger.queued.suspects.update(replay.suspects)
            return self._mark(timed=True, borrowed=replay.hosts or None)

        if replay.suspects:
            for storage in replay.writes:
                storage.doubt = ledger.doubt
        if self.epoch.has_work:  # whoever needs that work need not wait for this
            self._end_of(self.epoch)
        epoch, is_free = Epoch(self), not self._backlog.is_busy and all(map(is_queued, after))
        is_brief = is_free and replay.recording.is_brief(times)
        marker = work(_UNWATCHED) if is_brief else self._backlog.add(work, ledger, replay.writes)
        self.epoch, epoch.marker, self._last = Epoch(self), marker, marker
        self.note(replay.reads, replay.writes, epoch)
        if isinstance(marker, Promise):
            self._backlog.wake()
            if is_free:  # or its thread would first have to win the GIL from a busy caller
                marker.begun.wait()
        return marker

    def record(self, borrowed: object = None, *, timed: bool = True) -> Marker:
        """The end of all work so far. Host memory that it uses, `borrowed`, is kept alive."""
        self.epoch, before = Epoch(self), self.epoch
        mark = partial(self._mark, timed=timed, borrowed=borrowed)
        if self._backlog.is_busy:
            marker: Marker = self._backlog.add(lambda _: mark(), self.own.ledger)
            self._backlog.wake()
        else:
            marker = mark()
        before.marker = self._last = marker
        return marker

    def _obstacles(self, reads: Storages, writes: Storages) -> list[Marker]:
        epochs = {each.writer for each in reads if self not in each.uses}
        for storage in writes:
            epochs.update(storage.uses.copy().values())
        if _LOST in epochs:
            raise Error(
                "this array was still being written when the process was forked, so the child has "
                "only a part of the result. Call ht.synchronize() before the fork."
            )
        ends = [
            (each.channel, each.channel._end_of(each))
            for each in epochs
            if each.channel is not self
        ]
        for other, marker in ends:
            self._depend_on(other, marker)
        return [marker for _, marker in ends]

    def _queue_waits(self, markers: list[Marker]) -> None:
        for marker in map(queued, markers):
            if marker is not PASSED:
                self.queue.wait_for(marker)

    def _end_of(self, epoch: Epoch) -> Marker:
        """An open epoch's work is all queued, so any later marker will do: this needs no lock."""
        if epoch.marker is None:
            if self.epoch is epoch:
                self.epoch = Epoch(self)
            epoch.marker = self._mark()
        return epoch.marker

    def _mark(self, *, timed: bool = False, borrowed: object = None) -> Marker:
        self._ledgers.publish()
        marker = self.queue.mark(timed=timed)
        if borrowed is not None:
            self._return_borrowed()
            self._borrowed.append((marker, borrowed))
        return marker

    def _depend_on(self, other: "Channel", marker: Marker) -> None:
        upstream = self.own.ledger.upstream
        upstream |= other.own.ledger.upstream | {other: marker}
        upstream.pop(self, None)

    # --- waiting

    def drain(self) -> None:
        """Wait for all work, and leave its failures for a later wait to raise."""
        if (last := self._last) is not PASSED:
            self._await(last)
        self.epoch, before = Epoch(self), self.epoch
        self.queue.synchronize()
        before.marker = PASSED
        if self._last is last:
            self._last = PASSED
        if self._borrowed:
            self._return_borrowed()

    def wait(self) -> None:
        """Wait for all work, and raise this thread's failure in it, or in work that it followed."""
        ended, ledger = len(self._ledgers.of_ended_threads), self.own.ledger
        self.drain()
        if ended:
            self._ledgers.settle(ended)
        if ledger.upstream:
            _raise_upstream(ledger)
        ledger.raise_any()

    def synchronize(self) -> None:
        """As `wait`, and it also raises a failure that an ended thread has left behind."""
        self.wait()
        self._ledgers.raise_unheard()

    def wait_to_read(self, storage: Used) -> None:
        """After a copy of it is queued. If a launch failed to write it, this raises that."""
        doubt = storage.doubt
        if doubt and doubt.ledger and doubt.ledger is not self.own.ledger:
            self._ledgers.publish()
        self.wait()
        if doubt:
            doubt.raise_any()

    def forget_failures(self) -> None:
        """For work whose caller is raising another error."""
        with suppress(Exception):
            self.wait()

    def wait_until(self, marker: Marker) -> None:
        self._await(marker)
        self._return_borrowed()
        _raise_upstream(self.own.ledger)
        self.own.ledger.raise_published()

    @property
    def is_at_rest(self) -> bool:
        """Whether what was recorded has ended well."""
        return self._last.done() and not self._ledgers.has_failed

    def _await(self, marker: Marker) -> None:
        waiting.wait_for(queued(marker), is_gpu=self._hardware.facts.is_gpu)

    def _return_borrowed(self) -> None:
        with self._returning:
            while self._borrowed and self._borrowed[0][0].done():
                self._borrowed.popleft()

    # --- forks

    def pause(self) -> bool:
        """Let running work end, if it does so soon. Returns whether this thread got the turn."""
        has_turn = self.turn.acquire(timeout=forks.seconds_left())
        self._backlog.wait_at_most(_LONGEST_WAIT_FOR_GRAPHS)
        return has_turn

    def lose_work(self) -> None:
        """In the child, which has none of the threads that were doing it."""
        for storage in (*self.writing, *self._backlog.writes):
            storage.uses, storage.writer = {_NOWHERE: _LOST}, _LOST
        self.turn, self.writing, self._returning = threading.RLock(), (), threading.Lock()


def _raise_upstream(ledger: Ledger) -> None:
    for other, marker in list(ledger.upstream.items()):
        if marker.done():
            del ledger.upstream[other]
            other.own.ledger.raise_published()


_on_host: list[Channel] = []
_paused: list[Channel] = []


def _pause_all() -> None:
    _paused.extend(filter(Channel.pause, _on_host))


def _resume_all() -> None:
    while _paused:
        _paused.pop().turn.release()


def _lose_all_work() -> None:
    _paused.clear()
    for channel in _on_host:
        channel.lose_work()


forks.around(_pause_all, _resume_all, _lose_all_work)
