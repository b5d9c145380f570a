"""Runs the calls of `ht.imap`, while a background thread pulls its inputs."""

import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from hetero.language.errors import DeviceError, Error
from hetero.runtime.device import submission
from hetero.spreading.progress import Progress
from hetero.spreading.scheduling.scheduler import Scheduler, WorkerState
from hetero.spreading.scheduling.worker_sets import WorkerSet
from hetero.spreading.workers.interface import Worker
from hetero.spreading.workers.threads import ThreadGroup, interrupt_all

_MOST_THREADS = 16  # for one device
_INPUTS_SECONDS = 1.0  # how long to wait for `inputs` to produce an item that nobody needs any more


class CallOutcome(NamedTuple):
    """What a call returned or raised."""

    value: Any = None
    error: BaseException | None = None


class TaskScheduler(Scheduler[WorkerState]):
    """A piece of work is one call of the task. Items are numbered as they are pulled."""

    def __init__(
        self,
        task: Callable[[Any], Any],
        inputs: Iterator[Any],
        worker_set: WorkerSet,
        prefetch: int,
        ordered: bool,
        progress: Progress,
    ) -> None:
        super().__init__(worker_set, untaken=0)
        self._task, self._inputs, self._progress = task, inputs, progress
        self._prefetch, self._is_ordered = prefetch, ordered
        self._items: dict[int, Any] = {}  # those whose calls have not finished
        self._outcomes: dict[int, CallOutcome] = {}  # those that the consumer has not had yet
        self._pulled = self._asked = self._delivered = 0
        self._end_of_inputs: CallOutcome | None = None  # has the error, if `inputs` raised one
        self._feeder = ThreadGroup()
        self._process = os.getpid()

    @property
    def has_threads(self) -> bool:
        """False after a fork and while Python exits.

        The threads are gone then, and one of them may have left the lock held, so `stop` must not
        be called.
        """
        return self._process == os.getpid() and not sys.is_finalizing()

    # --- the consumer's thread

    def start(self) -> None:
        self._process = os.getpid()
        self._add_workers(self._worker_set.workers())
        self._feeder.start("inputs", self._feed)

    def next_outcome(self) -> CallOutcome | None:
        """Wait for the next result or error. Return None when there are no more."""
        if self._process != os.getpid():
            raise Error(
                "this ht.imap was started before the process was forked, and its threads did not "
                "survive the fork. Call ht.imap again in this process."
            )
        with self._changed:
            self._asked += 1
            self._changed.notify_all()
        if not self._wait_until_ready():
            return CallOutcome(error=self.failures.error("the task"))
        with self._changed:
            if (number := self._deliverable()) is not None:
                self._delivered += 1
                return self._outcomes.pop(number)
            last = CallOutcome(error=self._error) if self._error else self._end_of_inputs
            return last if last and last.error else None

    def stop(self, interruption: type[BaseException] | None) -> None:
        """Start no more calls, and wait for those under way.

        After an interruption such as Ctrl-C, or if one comes now, stop them instead of waiting.
        """
        self._end()
        for state in self._states:
            state.worker.abandon()
        if interruption:
            self._interrupt(interruption)
            return
        try:
            self._threads.join()
            self._feeder.join_within(_INPUTS_SECONDS)
        except BaseException as error:
            self._interrupt(type(error))
            raise

    def _interrupt(self, interruption: type[BaseException]) -> None:
        if interruption is KeyboardInterrupt:
            submission.end_all()  # a task may be waiting for a graph
        interrupt_all(self._threads, self._feeder)

    def _add_workers(self, workers: list[Worker]) -> None:
        states = list(map(WorkerState, workers))
        with self._changed:
            self._states += states
            self._changed.notify_all()
        for state in states * min(self._prefetch, _MOST_THREADS):
            self._start_thread(state)

    def _deliverable(self) -> int | None:
        """Return the number of an outcome that the consumer can have now, if there is one."""
        if self._is_ordered:
            return self._delivered if self._delivered in self._outcomes else None
        return next(iter(self._outcomes), None)

    def _is_ready(self) -> bool:
        has_ended = bool(self._end_of_inputs) and self._delivered == self._pulled
        return has_ended or self._is_over or self._deliverable() is not None

    def _while_waiting(self) -> None:
        self._progress.show(self._delivered)

    # --- the other threads

    def _healthy(self) -> list[WorkerState]:
        return [each for each in self._states if not each.failure]

    def _feed(self) -> None:
        """Pull items, so as to stay `prefetch` for each worker ahead of the last one asked for."""

        def has_room() -> bool:
            return self._pulled - self._asked < self._prefetch * len(self._healthy())

        while not self._end_of_inputs:
            with self._changed:
                self._changed.wait_for(lambda: self._is_over or has_room())
                if self._is_over:
                    return
            pulled = _outcome_of(next, self._inputs)
            with self._changed:
                if pulled.error:
                    is_normal = isinstance(pulled.error, StopIteration)
                    self._end_of_inputs = CallOutcome() if is_normal else pulled
                else:
                    self._items[self._pulled] = pulled.value
                    self._pulled += 1
                    self._untaken += 1
                self._announce()
            del pulled  # an item may be large, and the next wait may be long

    def _should_take(self, state: WorkerState) -> bool:
        """An item goes to the worker that is running the fewest."""
        return state.in_flight == min(each.in_flight for each in self._healthy())

    def _after_taking(self, state: WorkerState) -> None:
        self._changed.notify_all()  # another worker may now be the one with the fewest

    def _run(self, state: WorkerState, number: int) -> None:
        outcome = _outcome_of(state.worker.call, self._task, self._items[number])
        if isinstance(outcome.error, DeviceError):
            self._give_back(state, number, outcome.error)
            return
        with self._changed:
            self._outcomes[number] = outcome
            item = self._items.pop(number)
            self._finish(state, number)
        del item  # only now, since freeing it may run the user's code


def _outcome_of(function: Callable[..., Any], *arguments: Any) -> CallOutcome:
    try:
        return CallOutcome(function(*arguments))
    except BaseException as error:
        return CallOutcome(error=error)
