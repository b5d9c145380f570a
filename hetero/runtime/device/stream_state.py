"""The internal state of a stream: its queue, and how its work is ordered with other streams'.

A stream's work is divided into epochs, which are runs of consecutive commands. Each allocation
remembers the last epoch in which each stream used it. An epoch ends, and gets an event, only when
something has to wait for it. So a launch that uses the same arrays as the one before it costs just
one comparison for each array.
"""

import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, Protocol

from hetero.backends import forks, waiting
from hetero.backends.interface import (
    DeviceEvent,
    Executable,
    Hardware,
    Playback,
    Queue,
    Recording,
    Stopwatch,
    Workload,
)
from hetero.backends.waiting import PASSED
from hetero.language.errors import Error
from hetero.runtime.device.error_logs import ErrorLog, ErrorLogs, UncheckedWork
from hetero.runtime.device.pool import Allocator, Pool
from hetero.runtime.device.reports import ErrorRecord, PendingError
from hetero.runtime.device.submission import Promise, SubmissionThread, is_queued, queued

_MOST_BOUND = 1024
_UNWATCHED = Playback()
_LONGEST_WAIT_FOR_GRAPHS = 0.25  # seconds, before a fork


class Epoch:
    """Consecutive commands of one stream. `event` marks their end, once the epoch is closed."""

    __slots__ = ("event", "has_work", "stream")

    def __init__(self, stream: "StreamState") -> None:
        self.stream, self.has_work = stream, False
        self.event: DeviceEvent | None = None

    def has_ended(self) -> bool:
        if self.event is not None and self.event.done():
            self.event = PASSED
        return self.event is PASSED


class Unset(Epoch):
    """The `writer` of a storage in which `ht.debug` knows the unset bytes. Any write replaces it.

    `marks` is a storage of the same size, with zeros for those bytes, or None if all are unset.
    """

    __slots__ = ("marks",)

    def __init__(self, stream: "StreamState", marks: Any = None) -> None:
        self.stream, self.has_work, self.event, self.marks = stream, False, PASSED, marks


_NOWHERE: Any = None
# In a forked child, this is the epoch of work that the parent's other threads were still doing.
_LOST = Epoch(_NOWHERE)
_LOST.event = PASSED


class Used(Protocol):
    """The attributes of a `Storage` by which work on it is ordered."""

    uses: "dict[StreamState, Epoch]"  # each stream's latest use, from the last write onwards
    writer: Epoch
    is_shared: bool
    on_write: Callable[[], None] | None
    unchecked: UncheckedWork | None  # set by the last launch that wrote it and may fail


Storages = Collection[Used]


class Replay(NamedTuple):
    """A graph's recording for one stream and thread, with everything that it must keep alive."""

    recording: Recording
    reads: Storages
    writes: Storages
    hosts: Collection[object]
    pending_errors: Collection[PendingError]
    commands: object


class StreamState:
    """What stands behind a `ht.Stream`, or behind a device's default stream."""

    def __init__(self, hardware: Hardware, pool: Pool, queue: Queue | None = None) -> None:
        self.queue, self._hardware = queue or hardware.new_queue(), hardware
        self.allocator: Allocator = pool  # for the arrays that are made on this stream
        self.epoch = Epoch(self)
        self._error_logs = ErrorLogs(partial(ErrorRecord, self.queue, pool, hardware))
        self.own = self._error_logs.own  # `own.error_log` is the calling thread's log
        # The CPU's queue does its work on the calling thread, so threads have to take turns.
        self.turn = threading.RLock()
        self.writing: Storages = ()  # what the thread that holds `turn` is writing
        self.bound: dict[object, Callable[..., None]] = {}  # launches that are bound to this queue
        self.stopwatch: Stopwatch | None = None  # the queue's, once a profile has used it
        self._submitter = SubmissionThread()
        self._last: DeviceEvent = PASSED
        self._borrowed: deque[tuple[DeviceEvent, object]] = deque()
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
        """Inside this `with`, queue work that reads and writes those storages."""
        with self.turn:
            self.order(reads, writes)
            try:
                self.writing = writes
                yield self.queue
            finally:
                self.writing = ()
                self.note(reads, writes)

    def order(self, reads: Storages, writes: Storages) -> None:
        """Make the work that is queued next wait for all conflicting work on these storages."""
        if self._submitter.promises:
            self._submitter.wait()
        for storage in (*reads, *writes):
            if len(uses := storage.uses) > 1 or self not in uses:  # another stream has used it
                self._queue_waits(self._obstacles(reads, writes))
                return

    def note(self, reads: Storages, writes: Storages, epoch: Epoch | None = None) -> None:
        """Remember that this stream has used these storages.

        Call it after queueing the work, because another thread may end the epoch in between.
        """
        epoch = epoch or self.epoch
        epoch.has_work = True
        # Memory that another library can see is left out. Work on it must always be waited for, and
        # a stub skips that wait for memory that the current epoch has used.
        for storage in reads:
            if not storage.is_shared:
                storage.uses[self] = epoch
        for storage in writes:
            if not storage.is_shared:
                storage.uses, storage.writer = {self: epoch}, epoch
            elif storage.on_write:
                storage.on_write()

    def follow(self, other: "StreamState", event: DeviceEvent) -> None:
        """Make the work that is queued next wait for an event of another stream, on any device."""
        self._depend_on(other, event)
        if other._hardware is self._hardware:
            self._queue_waits([event])
        else:
            other._await(event)

    def replay(self, replay: Replay, times: int) -> DeviceEvent:
        """Run a graph `times` times. This returns at once, even if queueing that takes long."""
        with self.turn:
            return self._replay(replay, times, self.own.error_log)

    def _replay(self, replay: Replay, times: int, error_log: ErrorLog) -> DeviceEvent:
        after = self._obstacles(replay.reads, replay.writes)

        def work(playback: Playback) -> DeviceEvent:
            self._queue_waits(after)
            replay.recording.play(times, playback)
            error_log.queued.pending_errors.update(replay.pending_errors)
            return self._mark(timed=True, borrowed=replay.hosts or None)

        if replay.pending_errors:
            for storage in replay.writes:
                storage.unchecked = error_log.unchecked
        if self.epoch.has_work:  # close it, so that waiting for it does not wait for the graph
            self._end_of(self.epoch)
        epoch, is_free = Epoch(self), not self._submitter.is_busy and all(map(is_queued, after))
        is_brief = is_free and replay.recording.is_brief(times)
        event = (
            work(_UNWATCHED) if is_brief else self._submitter.add(work, error_log, replay.writes)
        )
        self.epoch, epoch.event, self._last = Epoch(self), event, event
        self.note(replay.reads, replay.writes, epoch)
        if isinstance(event, Promise):
            self._submitter.wake()
            # Let the submission thread start, or a busy caller would keep the GIL from it.
            if is_free:
                event.begun.wait()
        return event

    def record(self, borrowed: object = None, *, timed: bool = True) -> DeviceEvent:
        """An event after all work so far. `borrowed` is host memory to keep alive until then."""
        self.epoch, before = Epoch(self), self.epoch
        mark = partial(self._mark, timed=timed, borrowed=borrowed)
        if self._submitter.is_busy:
            event: DeviceEvent = self._submitter.add(lambda _: mark(), self.own.error_log)
            self._submitter.wake()
        else:
            event = mark()
        before.event = self._last = event
        return event

    def _obstacles(self, reads: Storages, writes: Storages) -> list[DeviceEvent]:
        """The events of other streams that work on these storages has to wait for."""
        epochs = {each.writer for each in reads if self not in each.uses}
        for storage in writes:
            epochs.update(storage.uses.copy().values())
        if _LOST in epochs:
            raise Error(
                "this array was still being written when the process was forked, so the child has "
                "only a part of the result. Call ht.synchronize() before the fork."
            )
        ends = [
            (each.stream, each.stream._end_of(each)) for each in epochs if each.stream is not self
        ]
        for other, event in ends:
            self._depend_on(other, event)
        return [event for _, event in ends]

    def _queue_waits(self, events: list[DeviceEvent]) -> None:
        for event in map(queued, events):
            if event is not PASSED:
                self.queue.wait_for(event)
                if self.stopwatch:
                    self.stopwatch.skip()

    def _end_of(self, epoch: Epoch) -> DeviceEvent:
        """The event at the end of an epoch. If the epoch is still open, this closes it.

        No lock is needed: all of an open epoch's work is queued, so any later event will do.
        """
        if epoch.event is None:
            if self.epoch is epoch:
                self.epoch = Epoch(self)
            epoch.event = self._mark()
        return epoch.event

    def _mark(self, *, timed: bool = False, borrowed: object = None) -> DeviceEvent:
        self._error_logs.publish()
        event = self.queue.mark(timed=timed)
        if borrowed is not None:
            self._return_borrowed()
            self._borrowed.append((event, borrowed))
        return event

    def _depend_on(self, other: "StreamState", event: DeviceEvent) -> None:
        upstream = self.own.error_log.upstream
        upstream |= other.own.error_log.upstream | {other: event}
        upstream.pop(self, None)

    # --- waiting

    def drain(self) -> None:
        """Wait for all work, but do not raise its failures. A later `wait` will."""
        if (last := self._last) is not PASSED:
            self._await(last)
        self.epoch, before = Epoch(self), self.epoch
        self.queue.synchronize()
        before.event = PASSED
        if self._last is last:
            self._last = PASSED
        if self._borrowed:
            self._return_borrowed()

    def wait(self) -> None:
        """Wait for all work. Raise any failure of this thread's work, or of work it depends on."""
        ended, error_log = len(self._error_logs.of_ended_threads), self.own.error_log
        self.drain()
        if ended:
            self._error_logs.settle(ended)
        if error_log.upstream:
            _raise_upstream(error_log)
        error_log.raise_any()

    def synchronize(self) -> None:
        """Like `wait`, but also raise any failure that an ended thread has left behind."""
        self.wait()
        self._error_logs.raise_unheard()

    def wait_to_read(self, storage: Used) -> None:
        """Wait for a queued download of `storage`. If the launch that wrote it failed, raise."""
        unchecked = storage.unchecked
        if unchecked and unchecked.error_log and unchecked.error_log is not self.own.error_log:
            self._error_logs.publish()
        self.wait()
        if unchecked:
            unchecked.raise_any()

    def has_settled(self, storage: Used) -> bool:
        """On the CPU, whether `wait_to_read` would neither wait nor raise."""
        is_quiet = self._last is PASSED and not self._error_logs.of_ended_threads
        is_own = storage.writer.stream is self and not storage.unchecked
        return is_quiet and is_own and self.own.error_log.is_clear

    def forget_failures(self) -> None:
        """Wait for all work and discard its failures, because the caller has another error."""
        with suppress(Exception):
            self.wait()

    def wait_until(self, event: DeviceEvent) -> None:
        self._await(event)
        self._return_borrowed()
        _raise_upstream(self.own.error_log)
        self.own.error_log.raise_published()

    @property
    def is_at_rest(self) -> bool:
        """Whether the work up to the last recorded event has ended, with no failure."""
        return self._last.done() and not self._error_logs.has_failed

    def _await(self, event: DeviceEvent) -> None:
        waiting.wait_for(queued(event), is_gpu=self._hardware.properties.is_gpu)

    def _return_borrowed(self) -> None:
        with self._returning:
            while self._borrowed and self._borrowed[0][0].done():
                self._borrowed.popleft()

    # --- forks

    def pause(self) -> bool:
        """Before a fork, wait briefly for running work. Return whether `turn` was acquired."""
        has_turn = self.turn.acquire(timeout=forks.seconds_left())
        self._submitter.wait_at_most(_LONGEST_WAIT_FOR_GRAPHS)
        return has_turn

    def lose_work(self) -> None:
        """In a forked child, mark the arrays that other threads were writing as incomplete."""
        for storage in (*self.writing, *self._submitter.writes):
            storage.uses, storage.writer = {_NOWHERE: _LOST}, _LOST
        self.turn, self.writing, self._returning = threading.RLock(), (), threading.Lock()


def _raise_upstream(error_log: ErrorLog) -> None:
    for other, event in list(error_log.upstream.items()):
        if event.done():
            del error_log.upstream[other]
            other.own.error_log.raise_published()


_on_host: list[StreamState] = []
_paused: list[StreamState] = []


def _pause_all() -> None:
    _paused.extend(filter(StreamState.pause, _on_host))


def _resume_all() -> None:
    while _paused:
        _paused.pop().turn.release()


def _lose_all_work() -> None:
    _paused.clear()
    for stream in _on_host:
        stream.lose_work()


forks.around(_pause_all, _resume_all, _lose_all_work)
