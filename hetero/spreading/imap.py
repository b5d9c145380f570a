"""`ht.imap`."""

import bisect
import operator
import os
import reprlib
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

from hetero.language.errors import DeviceError, Error
from hetero.runtime.device import submission
from hetero.runtime.launch.interceptors import refuse_in_capture
from hetero.spreading.progress import Progress, check_progress
from hetero.spreading.scheduling.worker_sets import Crew, Failures
from hetero.spreading.workers.interface import Worker
from hetero.spreading.workers.lanes import Lanes, check_interrupt, ctrl_c, cut_short

Item = TypeVar("Item")
Value = TypeVar("Value")

_MOST_LANES = 16  # for one device
_GLANCE = 0.2  # seconds
_PATIENCE = 1.0  # for `inputs` to return, once nobody needs the item


def imap(
    task: Callable[[Item], Value],
    inputs: Iterable[Item],
    *,
    devices: Any = None,
    prefetch: int = 2,
    ordered: bool = True,
    progress: bool | None = None,
) -> Iterator[Value]:
    """Yield `task(item)` for each item, with calls side by side on `devices`, as for `ht.spread`.

    Each call has a device and a stream of its own current. `inputs` is pulled in the background,
    `prefetch` items for each device ahead of the consumer. With `ordered=False`, results come as
    they are ready. If a device fails, its item runs again on another, so a task should be safe to
    repeat.
    """
    refuse_in_capture("ht.imap", "Capture inside the task.")
    check_progress(progress)
    if not callable(task):
        raise TypeError(f"task must be a function of one item, not {reprlib.repr(task)}.")
    if not isinstance(prefetch, Integral) or prefetch < 1:
        raise (ValueError if isinstance(prefetch, Integral) else TypeError)(
            f"prefetch must be an int from 1 up, not {prefetch!r}."
        )
    if not (isinstance(inputs, Iterable) or hasattr(inputs, "__getitem__")):
        advice = " Call it, and pass what it returns." * callable(inputs)
        raise TypeError(f"inputs must be iterable, and {inputs!r} is not.{advice}")
    bar = Progress(progress, getattr(task, "__name__", "tasks"), _length(inputs), "task")
    return _results(_Pipeline(task, iter(inputs), Crew(devices), int(prefetch), bool(ordered)), bar)


def _length(inputs: Iterable[Any]) -> int | None:
    try:
        return operator.length_hint(inputs) or None
    except OverflowError:  # a range that stands for an endless one
        return None


def _results(pipeline: "_Pipeline", progress: Progress) -> Iterator[Any]:
    interruption: type[BaseException] | None = None
    failure = None
    try:
        pipeline.start()
        while outcome := pipeline.take(progress):
            if failure := outcome.error:
                raise failure
            pipeline.failures.warn("its tasks")
            ctrl_c.install()  # each time, since Jupyter resets the handler for each cell
            presses = ctrl_c.count
            yield outcome.value
            del outcome  # it may be large, and the next one is long in coming
    except GeneratorExit:
        interruption = KeyboardInterrupt if ctrl_c.count > presses else None
        raise
    except BaseException as error:  # any signal's handler may raise, not only that of Ctrl-C
        interruption = None if error is failure or isinstance(error, Warning) else type(error)
        raise
    finally:
        if pipeline.has_threads:
            ctrl_c.remove()
            pipeline.stop(interruption)
            progress.close()


class _Outcome(NamedTuple):
    value: Any = None
    error: BaseException | None = None


class _Pipeline:
    """Items are numbered as they are pulled."""

    def __init__(
        self,
        task: Callable[[Any], Any],
        items: Iterator[Any],
        crew: Crew,
        prefetch: int,
        ordered: bool,
    ) -> None:
        self._task, self._items, self._crew = task, items, crew
        self._prefetch, self._is_ordered = prefetch, ordered
        self._changed = threading.Condition()
        self._waiting: deque[tuple[int, Any]] = deque()
        self._outcomes: dict[int, _Outcome] = {}
        self._pulled = self._asked = self._taken = 0
        self._ending: _Outcome | None = None  # of `inputs`
        self._hired: set[Worker] = set()
        self._healthy: list[Worker] = []
        self._next_hiring, self._process = 0.0, os.getpid()
        self._running: Counter[Worker] = Counter()
        self._lanes, self._feeder = Lanes(), Lanes()
        self._is_stopped = False
        self.failures = Failures()

    @property
    def has_threads(self) -> bool:
        """They are gone after a fork and at Python's very end, and may have left the lock held."""
        return self._process == os.getpid() and not sys.is_finalizing()

    # --- the consumer's thread

    def start(self) -> None:
        self._process = os.getpid()
        self._hire(self._crew.workers())
        self._feeder.start("inputs", self._feed)

    def _hire(self, workers: list[Worker]) -> None:
        with self._changed:
            self._hired.update(workers)
            self._healthy += workers
            self._changed.notify_all()
        for worker in workers * min(self._prefetch, _MOST_LANES):
            self._lanes.start(worker.name, self._serve, worker)

    def take(self, progress: Progress) -> _Outcome | None:
        """None at the end."""
        if self._process != os.getpid():
            raise Error(
                "this ht.imap was started before the process was forked, and its threads did not "
                "survive the fork. Call ht.imap again in this process."
            )
        with self._changed:
            self._asked += 1
            self._changed.notify_all()
        while True:
            check_interrupt()
            progress.show(self._taken)
            if time.monotonic() >= self._next_hiring:
                self._hire_newcomers(wait=False)
            with self._changed:
                self._changed.wait_for(
                    lambda: self._ready() is not None or self._is_stuck(), _GLANCE
                )
                if (number := self._ready()) is not None:
                    self._taken += 1
                    return self._outcomes.pop(number)
                if self._ending and self._taken == self._pulled:
                    return self._ending if self._ending.error else None
                is_deserted = self._is_stuck()
            if is_deserted and not self._hire_newcomers(wait=True):
                return _Outcome(error=self.failures.error("the task"))

    def _hire_newcomers(self, *, wait: bool) -> bool:
        """Return whether there were any."""
        self._next_hiring = time.monotonic() + _GLANCE
        may_hire = self.failures.allow_newcomers
        if newcomers := may_hire and self._crew.newcomers(self._hired, wait=wait):
            self._hire(newcomers)
        return bool(newcomers)

    def _ready(self) -> int | None:
        if self._is_ordered:
            return self._taken if self._taken in self._outcomes else None
        return next(iter(self._outcomes), None)

    def _is_stuck(self) -> bool:
        has_ended = bool(self._ending) and self._taken == self._pulled
        return has_ended or not (self._healthy or self._running.total())

    def stop(self, interruption: type[BaseException] | None) -> None:
        """Wait for the calls under way, unless there is an interruption, or one comes."""
        with self._changed:
            self._is_stopped = True
            self._changed.notify_all()
        for worker in self._hired:
            worker.abandon()
        if interruption:
            self._cut_short(interruption)
            return
        try:
            self._lanes.join()
            self._feeder.join_within(_PATIENCE)
        except BaseException as error:
            self._cut_short(type(error))
            raise

    def _cut_short(self, interruption: type[BaseException]) -> None:
        if interruption is KeyboardInterrupt:
            submission.end_all()  # a task may be waiting for a graph
        cut_short(self._lanes, self._feeder)

    # --- the other threads

    def _feed(self) -> None:
        def has_room() -> bool:
            """An item that the consumer is waiting for is no longer ahead of it."""
            return self._pulled - self._asked < self._prefetch * len(self._healthy)

        while not self._ending:
            with self._changed:
                self._changed.wait_for(lambda: self._is_stopped or has_room())
                if self._is_stopped:
                    return
            pulled = _outcome_of(next, self._items)
            with self._changed:
                if pulled.error:
                    self._ending = _Outcome() if isinstance(pulled.error, StopIteration) else pulled
                else:
                    self._waiting.append((self._pulled, pulled.value))
                    self._pulled += 1
                self._changed.notify_all()
            del pulled

    def _serve(self, worker: Worker) -> None:
        while entry := self._next_for(worker):
            outcome = _outcome_of(worker.call, self._task, entry[1])
            with self._changed:
                self._running[worker] -= 1
                if isinstance(outcome.error, DeviceError):
                    self.failures.add(worker.name, outcome.error, entry[0])
                    self._healthy = [each for each in self._healthy if each is not worker]
                    bisect.insort(self._waiting, entry, key=operator.itemgetter(0))
                else:
                    self.failures.clear(entry[0])
                    self._outcomes[entry[0]] = outcome
                self._changed.notify_all()
            del entry, outcome

    def _next_for(self, worker: Worker) -> tuple[int, Any] | None:
        """An item goes to the device that has the fewest."""
        with self._changed:
            while not self._is_stopped and worker in (healthy := self._healthy):
                if self._waiting and self._running[worker] == min(
                    self._running[each] for each in healthy
                ):
                    self._running[worker] += 1
                    self._changed.notify_all()
                    return self._waiting.popleft()
                self._changed.wait()
        return None


def _outcome_of(function: Callable[..., Any], *arguments: Any) -> _Outcome:
    try:
        return _Outcome(function(*arguments))
    except BaseException as error:
        return _Outcome(error=error)
