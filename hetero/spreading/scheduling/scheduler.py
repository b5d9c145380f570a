"""Hands numbered pieces of work to workers, and moves the work of a failed one to the others.

The pieces are the tiles of `ht.spread` or the items of `ht.imap`. `TileScheduler` and
`TaskScheduler` add what differs between the two: how a piece runs, and who should take the next.
"""

import heapq
import itertools
import threading
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, TypeVar

from hetero.spreading.scheduling.worker_sets import FailureLog, WorkerSet
from hetero.spreading.workers.interface import Worker, WorkerUnavailableError
from hetero.spreading.workers.threads import ThreadGroup, check_interrupt

_POLL_SECONDS = 0.1  # between updates of the progress bar, and between looks for new workers


@dataclass(eq=False)
class WorkerState:
    """What a scheduler knows about one of its workers."""

    worker: Worker
    in_flight: int = 0  # the total size of the pieces that it has taken and not yet finished
    threads: int = 0
    idle_threads: int = 0
    failure: Exception | None = None  # once this is set, the worker gets no more work

    @property
    def is_gone(self) -> bool:
        return bool(self.failure) and not self.in_flight


State = TypeVar("State", bound=WorkerState)


class Scheduler(ABC, Generic[State]):
    """Each worker has a few threads, which take pieces in the order of their numbers.

    The caller's thread waits in `_wait_until_ready`, where it also takes in new workers. One lock
    guards all the scheduler's state.
    """

    def __init__(self, worker_set: WorkerSet, untaken: int) -> None:
        self.failures = FailureLog()
        self._worker_set = worker_set
        self._states: list[State] = []
        self._threads = ThreadGroup()
        # The caller waits on a condition of its own, so that not every piece wakes it.
        self._changed = threading.Condition(lock := threading.RLock())
        self._caller_needed = threading.Condition(lock)
        self._untaken = untaken  # the total size of the pieces that are waiting for a worker
        self._fresh = itertools.count()
        self._returned: list[int] = []  # a heap of the pieces that failed workers gave back
        self._is_over = False
        self._error: BaseException | None = None  # an error that no other worker could avoid
        self._next_search = time.monotonic() + _POLL_SECONDS

    # --- what a subclass decides

    @abstractmethod
    def _add_workers(self, workers: list[Worker]) -> None:
        """Add a state for each worker to `_states`, and start its first threads."""

    @abstractmethod
    def _should_take(self, state: State) -> bool:
        """Return whether this healthy worker should take the next piece, or leave it to another."""

    @abstractmethod
    def _after_taking(self, state: State) -> None:
        """React, with the lock still held, to one of the worker's threads taking a piece."""

    @abstractmethod
    def _run(self, state: State, number: int) -> None:
        """Run one piece without the lock, and then call either `_finish` or `_give_back`.

        An exception from this method ends the whole run.
        """

    @abstractmethod
    def _is_ready(self) -> bool:
        """Return whether the caller has what it is waiting for."""

    @abstractmethod
    def _while_waiting(self) -> None:
        """Do the caller's periodic work, such as showing progress. The lock is not held."""

    def _size(self, number: int) -> int:
        return 1

    # --- the caller's thread

    def _wait_until_ready(self) -> bool:
        """Wait for `_is_ready`. Return False if every worker is gone and no new one will come."""
        has_no_workers = False
        while True:
            check_interrupt()
            self._while_waiting()
            if has_no_workers and not self._add_new_workers(wait=True):
                return False
            if time.monotonic() >= self._next_search:
                self._add_new_workers(wait=False)
            with self._changed:
                self._caller_needed.wait_for(self._needs_caller, _POLL_SECONDS)
                if self._is_ready():
                    return True
                has_no_workers = self._needs_caller()

    def _needs_caller(self) -> bool:
        return self._is_ready() or all(each.is_gone for each in self._states)

    def _add_new_workers(self, *, wait: bool) -> bool:
        """Take in the workers that have joined a Dask cluster, and return whether any have."""
        self._next_search = time.monotonic() + _POLL_SECONDS
        if not self.failures.allows_new_workers:
            return False
        known = {each.worker for each in self._states}
        if found := self._worker_set.new_workers(known, wait=wait):
            self._add_workers(found)
        return bool(found)

    def _end(self, error: BaseException | None = None) -> None:
        """Hand out no more pieces. Those that are running go on."""
        with self._changed:
            self._error, self._is_over = self._error or error, True
            self._announce()

    # --- the workers' threads

    def _start_thread(self, state: State, first: int | None = None) -> None:
        """Give the worker one more thread. `first` is a piece that was already taken for it."""
        state.threads += 1
        self._threads.start(state.worker.name, self._serve, state, first)

    def _serve(self, state: State, first: int | None) -> None:
        try:
            if first is not None:
                self._run(state, first)
            while (number := self._wait_for_piece(state)) is not None:
                self._run(state, number)
        except BaseException as error:
            self._end(error)

    def _wait_for_piece(self, state: State) -> int | None:
        """Take a piece when there is one. Return None when this thread should end."""
        with self._changed:
            while not (self._is_over or state.failure):
                if (number := self._take(state)) is not None:
                    self._after_taking(state)
                    return number
                state.idle_threads += 1
                self._changed.wait()
                state.idle_threads -= 1
        return None

    def _take(self, state: State) -> int | None:
        if not self._untaken or state.failure or not self._should_take(state):
            return None
        number = heapq.heappop(self._returned) if self._returned else next(self._fresh)
        size = self._size(number)
        state.in_flight += size
        self._untaken -= size
        return number

    def _finish(self, state: State, number: int) -> None:
        with self._changed:
            state.in_flight -= self._size(number)
            self.failures.clear(number)
            self._announce()

    def _give_back(self, state: State, number: int, error: Exception) -> None:
        """Mark the worker as failed, and let another one take the piece that it had."""
        self._worker_set.check()  # a closed client is no fault of this worker, and ends the run
        if isinstance(error, WorkerUnavailableError):
            error.__traceback__ = None  # the frames would keep the piece's data alive
        with self._changed:
            state.failure = error
            state.in_flight -= self._size(number)
            self.failures.add(state.worker.name, error, number)
            heapq.heappush(self._returned, number)
            self._untaken += self._size(number)
            self._announce()

    def _announce(self) -> None:
        """Wake the threads that may have been waiting for what has just changed."""
        self._changed.notify_all()
        if self._needs_caller():
            self._caller_needed.notify()
