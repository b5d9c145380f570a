"""Runs one task on a Dask worker, and copes if that worker pauses, retires, restarts or dies."""

import time
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from hetero.language.errors import DeviceError
from hetero.spreading.workers import service
from hetero.spreading.workers.interface import WorkerUnavailableError
from hetero.spreading.workers.membership import Member, Membership, in_background
from hetero.spreading.workers.service import OpaqueValue

_LARGEST_INLINE = 2**18  # bytes that go through the scheduler, inside the task
_LONGEST_SCATTER = 30.0  # seconds for which the scheduler holds data for a paused worker
_INTERRUPT_SECONDS = 0.3  # seconds for an interrupt to reach the worker, since Python may exit next
_STATUS_PERIOD = 3.0  # seconds between questions to the scheduler about a task that takes long
_MOST_TIMES_UNKNOWN = 2  # the first time, the task may still be on its way to the scheduler
_DEPARTURE_LAG = 2.0  # seconds by which Dask's error may come before a worker is seen to leave

# What Dask raises when a connection breaks, a worker is unknown, or a restart cancels all tasks.
_TRANSIENT_ERRORS = (OSError, KeyError, CancelledError)


class Destination(Protocol):
    """What a `RemoteTask` needs to know about the remote device that it runs on."""

    member: Member
    membership: Membership
    is_abandoned: bool

    def has_arrived(self, answer: "Future[Any]") -> bool:
        """Wait a moment for the answer, and return whether it has come.

        Raises `KeyboardInterrupt` if the calling thread has been interrupted.
        """

    def transient_error(self, error: BaseException) -> DeviceError:
        """Count an error of Dask's that the worker has survived, and return what to raise."""


class RemoteTask:
    """Sends one task's data to a particular Dask worker, runs it there, and fetches its result.

    The methods raise `WorkerUnavailableError` if the work should go to another worker. Dask itself
    would wait for ever for a worker that has gone, so every wait here also watches the membership.
    """

    def __init__(self, to: Destination) -> None:
        self._to = to
        self._membership, self._member, self._client = (
            to.membership,
            to.member,
            to.membership.client,
        )
        self._key = f"hetero-{uuid.uuid4().hex}"
        self._times_unknown, self._next_status_check = 0, time.monotonic() + _STATUS_PERIOD

    def send(self, contents: Any, *, is_reused: bool = False) -> Any:
        """Send data to the worker, and return a handle to pass to `run` in its place.

        Small data just travels inside the task. Dask cannot recreate scattered data that is lost,
        so data is sent separately to each worker that needs it.
        """
        wrapped = OpaqueValue(contents)
        if wrapped.nbytes <= _LARGEST_INLINE and not is_reused:
            return wrapped
        while not self._should_not_start():
            sending = in_background(self._scatter, wrapped)
            if self._wait(sending, self._should_not_start) and (sent := self._result(sending)):
                return sent
        raise WorkerUnavailableError("the Dask worker takes no work for now.")

    def _scatter(self, wrapped: OpaqueValue) -> Any:
        """Put the data on the worker, and return its future, or None if the worker stays paused."""
        with suppress(TimeoutError):
            workers = [self._member.address]
            return self._client.scatter(wrapped, workers, hash=False, timeout=_LONGEST_SCATTER)
        return None

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return what the function returns on the worker, or raise what it raises there."""
        self._membership.check_client()
        if self._should_not_start():
            raise WorkerUnavailableError("the Dask worker takes no work for now.")
        label = OpaqueValue((self._key, self._member.directory))
        try:
            future = self._client.submit(
                service.guarded, label, function, *arguments,
                workers=[self._member.address], pure=False, key=self._key,
            )  # fmt: skip
        except CancelledError as error:  # an argument was lost
            raise self._explained(error) from None
        try:
            fetch = in_background(future.result)  # a timeout would restart the transfer
            has_arrived = self._wait(
                fetch, lambda: self._should_not_start() or self._is_forgotten()
            )
            if not has_arrived and self._withdraw():
                raise WorkerUnavailableError("the Dask worker takes no work for now.")
            if not self._wait(fetch, self._is_forgotten):
                raise self._explained(CancelledError("the scheduler has forgotten the task"))
            wrapped = self._result(fetch)
        except KeyboardInterrupt:
            wait([self._ask(service.interrupt)], _INTERRUPT_SECONDS)
            raise
        finally:
            future.release()
        if wrapped is None:
            raise self._explained(CancelledError("another worker has taken its address"))
        return wrapped.unwrapped()

    def _should_not_start(self) -> bool:
        """Return whether the task is no longer wanted, or should go to another worker.

        A task does wait for a paused worker if no other worker is running.
        """
        statuses = self._membership.statuses
        status = statuses.get(self._member, "running")  # `_wait` finds out why it has gone
        is_held_up = "running" in statuses.values() if status == "paused" else status != "running"
        return is_held_up or self._to.is_abandoned

    def _is_forgotten(self) -> bool:
        """Return whether the scheduler has lost the task.

        It can do so without any error, for example when a restart fails halfway.
        """
        if (
            self._times_unknown < _MOST_TIMES_UNKNOWN
            and time.monotonic() >= self._next_status_check
        ):
            state = self._result(in_background(self._membership.state_of, self._key))
            self._times_unknown = 0 if state else self._times_unknown + 1
            self._next_status_check = time.monotonic() + _STATUS_PERIOD
        return self._times_unknown >= _MOST_TIMES_UNKNOWN

    def _withdraw(self) -> bool:
        """Keep the task from starting, and return whether that was in time.

        Dask's own `cancel` would not tell us whether the task had started.
        """
        return bool(self._result(self._ask(service.withdraw))[self._member.address])

    def _ask(self, function: Callable[[str], Any]) -> "Future[Any]":
        """Call the function on the worker with the task's key, ahead of any queued tasks."""
        workers = [self._member.address]
        return in_background(partial(self._client.run, function, self._key, workers=workers))

    def _wait(self, answer: "Future[Any]", until: Callable[[], bool] = lambda: False) -> bool:
        """Return True when the answer comes, or False if `until()` becomes true first.

        Raises if the worker leaves the cluster meanwhile.
        """
        while not self._to.has_arrived(answer):
            if self._member not in self._membership.statuses:
                raise self._departure()
            if until():
                return False
        return True

    def _result(self, answer: "Future[Any]") -> Any:
        self._wait(answer)
        if error := answer.exception():  # Dask's own, since a task's error comes back as a result
            raise self._explained(error)
        return answer.result()

    def _explained(self, error: BaseException) -> DeviceError:
        """Return the error to raise for one of Dask's own.

        Most of those mean that the worker has left, which the scheduler may learn only a little
        later.
        """
        end, never = time.monotonic() + _DEPARTURE_LAG, Future[None]()
        self._wait(in_background(self._membership.update))
        is_transient = isinstance(error, _TRANSIENT_ERRORS)
        if is_transient and self._member in self._membership.statuses:
            self._wait(never, lambda: time.monotonic() >= end)
        if self._member not in self._membership.statuses:
            return self._departure()
        return (
            self._to.transient_error(error)
            if is_transient
            else DeviceError(f"Dask reports {error!r}.")
        )

    def _departure(self) -> DeviceError:
        """Return the error for a worker that has left, according to how it left."""
        asking = in_background(self._membership.departure, self._member)
        while not self._to.has_arrived(asking):
            pass
        if error := asking.exception():
            return DeviceError(f"the Dask worker is gone, and Dask reports {error!r}.")
        is_orderly, keys = asking.result()
        if is_orderly:
            return WorkerUnavailableError("the Dask worker was retired or restarted.")
        if self._key in keys:
            return DeviceError("the Dask worker died while it had this work.")
        return WorkerUnavailableError("the Dask worker died.", is_failure=True)
