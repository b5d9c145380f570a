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
from typing import NamedTuple, Protocol

from hetero.backends.interface import (
    Executable,
    Hardware,
    Marker,
    Playback,
    Queue,
    Recording,
    Workload,
)
from hetero.runtime import waiting
from hetero.runtime.backlog import Backlog, Promise, is_queued, queued
from hetero.runtime.pool import Pool
from hetero.runtime.reports import ErrorRecord, Suspect
from hetero.runtime.waiting import PASSED

_MOST_BOUND = 1024
_UNWATCHED = Playback()


class Epoch:
    __slots__ = ("channel", "has_work", "marker")

    def __init__(self, channel: "Channel") -> None:
        self.channel, self.has_work = channel, False
        self.marker: Marker | None = None

    def has_ended(self) -> bool:
        if self.marker is not None and self.marker.done():
            self.marker = PASSED
        return self.marker is PASSED


class Used(Protocol):
    uses: "dict[Channel, Epoch]"  # since its last write, and with it
    writer: Epoch
    is_shared: bool


Storages = Collection[Used]


class Replay(NamedTuple):
    """A recording for one channel, with all that has to stay alive for it."""

    recording: Recording
    reads: Storages
    writes: Storages
    hosts: Collection[object]
    suspects: Collection[Suspect]
    commands: object


class Channel:
    def __init__(self, hardware: Hardware, pool: Pool) -> None:
        self.queue, self._hardware, self._pool = hardware.new_queue(), hardware, pool
        self.epoch = Epoch(self)
        self.errors = ErrorRecord(self.queue, pool, hardware)  # of launches that do not wait
        self.bound: dict[object, Callable[..., None]] = {}  # launches that repeat on this queue
        self._backlog = Backlog()
        self._by_thread = threading.local()
        self._last: Marker = PASSED
        self._upstream: dict[Channel, Marker] = {}  # work whose failure would spoil this one's
        self._borrowed: deque[tuple[Marker, object]] = deque()
        self._returning = threading.Lock()

    def own_errors(self) -> ErrorRecord:
        """For a launch that waits: its failure must reach its own thread, and no other."""
        try:
            record: ErrorRecord = self._by_thread.record
        except AttributeError:
            record = self._by_thread.record = ErrorRecord(self.queue, self._pool, self._hardware)
        return record

    def bind(self, work: tuple[Executable, Workload]) -> Callable[..., None]:
        if len(self.bound) > _MOST_BOUND:
            self.bound.clear()
        run = self.bound[work] = work[0].bind(self.queue, work[1])
        return run

    # --- queueing

    @contextmanager
    def using(self, reads: Storages, writes: Storages) -> Iterator[Queue]:
        self.order(reads, writes)
        try:
            yield self.queue
        finally:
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
        after = self._obstacles(replay.reads, replay.writes)

        def work(playback: Playback) -> Marker:
            self._queue_waits(after)
            replay.recording.play(times, playback)
            self.errors.suspects.update(replay.suspects)
            return self._mark(timed=True, borrowed=replay.hosts or None)

        if self.epoch.has_work:  # whoever needs that work need not wait for this
            self._end_of(self.epoch)
        epoch, is_free = Epoch(self), not self._backlog.is_busy and all(map(is_queued, after))
        is_brief = is_free and replay.recording.is_brief(times)
        marker = work(_UNWATCHED) if is_brief else self._backlog.add(work)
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
            marker: Marker = self._backlog.add(lambda _: mark())
            self._backlog.wake()
        else:
            marker = mark()
        before.marker = self._last = marker
        return marker

    def _obstacles(self, reads: Storages, writes: Storages) -> list[Marker]:
        epochs = {each.writer for each in reads if self not in each.uses}
        for storage in writes:
            epochs.update(storage.uses.copy().values())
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
        self.errors.publish()
        marker = self.queue.mark(timed=timed)
        if borrowed is not None:
            self._return_borrowed()
            self._borrowed.append((marker, borrowed))
        return marker

    def _depend_on(self, other: "Channel", marker: Marker) -> None:
        self._upstream |= other._upstream | {other: marker}
        self._upstream.pop(self, None)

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
        """Wait for all work, and raise any failure of it, or of the work that it followed."""
        self.drain()
        if self._upstream:
            self._raise_upstream()
        if self._backlog.failures:
            raise self._backlog.failures.pop(0)
        self.errors.raise_any()

    def forget_failures(self) -> None:
        """For work whose caller is raising another error."""
        with suppress(Exception):
            self.wait()

    def wait_until(self, marker: Marker) -> None:
        self._await(marker)
        self._return_borrowed()
        self._raise_upstream()
        self._raise_published()

    @property
    def is_at_rest(self) -> bool:
        """Whether what was recorded has ended well."""
        return self._last.done() and not self._has_failed

    @property
    def _has_failed(self) -> bool:
        return self.errors.has_published_failure or bool(self._backlog.failures)

    def _raise_published(self) -> None:
        if self._backlog.failures:
            raise self._backlog.failures.pop(0)
        self.errors.raise_published()

    def _raise_upstream(self) -> None:
        for other, marker in list(self._upstream.items()):
            if marker.done():
                self._upstream.pop(other, None)
                other._raise_published()

    def _await(self, marker: Marker) -> None:
        waiting.wait_for(queued(marker), is_gpu=self._hardware.facts.is_gpu)

    def _return_borrowed(self) -> None:
        with self._returning:
            while self._borrowed and self._borrowed[0][0].done():
                self._borrowed.popleft()
