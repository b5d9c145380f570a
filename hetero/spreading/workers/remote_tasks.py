"""One task's way to a Dask worker and back, while workers pause, retire, restart and die."""

import time
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from hetero.language.errors import DeviceError
from hetero.spreading.workers import service
from hetero.spreading.workers.interface import AbsenceError
from hetero.spreading.workers.membership import Member, Roster, in_background
from hetero.spreading.workers.service import Parcel

_LARGEST_INLINE = 2**18  # bytes that go through the scheduler, inside the task
_LONGEST_SCATTER = 30.0  # seconds for which the scheduler holds data for a paused worker
_LAST_WORD = 0.3  # seconds for an interrupt to reach the worker, since Python may exit next
_INQUIRY = 3.0  # seconds between questions to the scheduler about a task that takes long
_MOST_DENIALS = 2  # at the first, the task may still be on its way there
_NOTICE = 2.0  # seconds by which Dask's error may come before a worker is seen to leave

# What Dask raises when a connection breaks, a worker is unknown, or a restart cancels all tasks.
_MISHAPS = (OSError, KeyError, CancelledError)


class Destination(Protocol):
    """What an errand needs of the remote device that it goes to."""

    member: Member
    roster: Roster
    is_abandoned: bool

    def has_come(self, answer: "Future[Any]") -> bool:
        """Wait a moment for it. Raises `KeyboardInterrupt` if this lane is interrupted."""

    def mishap(self, error: BaseException) -> DeviceError:
        """What to raise for an error of Dask's after which the worker is still there."""


class Errand:
    """Its methods raise `AbsenceError` if the work should go to another worker.

    Dask itself would wait for ever for a worker that has gone, so every wait watches the roster.
    """

    def __init__(self, to: Destination) -> None:
        self._to = to
        self._roster, self._member, self._client = to.roster, to.member, to.roster.client
        self._key = f"hetero-{uuid.uuid4().hex}"
        self._denials, self._next_inquiry = 0, time.monotonic() + _INQUIRY

    def send(self, contents: Any, *, is_reused: bool = False) -> Any:
        """Return what stands for the contents among the arguments of `run`.

        Dask cannot make scattered data again, so it is sent to each worker that needs it.
        """
        parcel = Parcel(contents)
        if parcel.nbytes <= _LARGEST_INLINE and not is_reused:
            return parcel
        while not self._is_recalled():
            sending = in_background(self._scatter, parcel)
            if self._wait(sending, self._is_recalled) and (sent := self._result(sending)):
                return sent
        raise AbsenceError("the Dask worker takes no work for now.")

    def _scatter(self, parcel: Parcel) -> Any:
        """Return None if the worker stays paused."""
        with suppress(TimeoutError):
            workers = [self._member.address]
            return self._client.scatter(parcel, workers, hash=False, timeout=_LONGEST_SCATTER)
        return None

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return what the function returns on the worker, or raise what it raises there."""
        self._roster.check_client()
        if self._is_recalled():
            raise AbsenceError("the Dask worker takes no work for now.")
        try:
            future = self._client.submit(
                service.guarded, Parcel((self._key, self._member.directory)), function, *arguments,
                workers=[self._member.address], pure=False, key=self._key,
            )  # fmt: skip
        except CancelledError as error:  # an argument was lost
            raise self._explained(error) from None
        try:
            fetch = in_background(future.result)  # after a timeout, Dask would fetch it anew
            has_come = self._wait(fetch, lambda: self._is_recalled() or self._is_forgotten())
            if not has_come and self._withdraw():
                raise AbsenceError("the Dask worker takes no work for now.")
            if not self._wait(fetch, self._is_forgotten):
                raise self._explained(CancelledError("the scheduler has forgotten the task"))
            parcel = self._result(fetch)
        except KeyboardInterrupt:
            wait([self._ask(service.interrupt)], _LAST_WORD)
            raise
        finally:
            future.release()
        if parcel is None:
            raise self._explained(CancelledError("another worker has taken its address"))
        return parcel.opened()

    def _is_recalled(self) -> bool:
        """Whether the task should not start. It waits for a paused worker if no other runs."""
        statuses = self._roster.statuses
        status = statuses.get(self._member, "running")  # `_wait` finds out why it has gone
        is_held_up = "running" in statuses.values() if status == "paused" else status != "running"
        return is_held_up or self._to.is_abandoned

    def _is_forgotten(self) -> bool:
        """The scheduler can drop a task without a word, as when a restart fails halfway."""
        if self._denials < _MOST_DENIALS and time.monotonic() >= self._next_inquiry:
            state = self._result(in_background(self._roster.state_of, self._key))
            self._denials = 0 if state else self._denials + 1
            self._next_inquiry = time.monotonic() + _INQUIRY
        return self._denials >= _MOST_DENIALS

    def _withdraw(self) -> bool:
        """Keep the task from starting, if it has not. Cancelling would not say which it is."""
        return bool(self._result(self._ask(service.withdraw))[self._member.address])

    def _ask(self, function: Callable[[str], Any]) -> "Future[Any]":
        """Call it with the task's key on the worker, ahead of all tasks."""
        workers = [self._member.address]
        return in_background(partial(self._client.run, function, self._key, workers=workers))

    def _wait(self, answer: "Future[Any]", until: Callable[[], bool] = lambda: False) -> bool:
        """Return whether the answer has come."""
        while not self._to.has_come(answer):
            if self._member not in self._roster.statuses:
                raise self._departure()
            if until():
                return False
        return True

    def _result(self, answer: "Future[Any]") -> Any:
        self._wait(answer)
        if error := answer.exception():  # Dask's own, since a task's error travels in its parcel
            raise self._explained(error)
        return answer.result()

    def _explained(self, error: BaseException) -> DeviceError:
        """Dask's errors mostly mean that the worker is about to be found gone."""
        end, never = time.monotonic() + _NOTICE, Future[None]()
        self._wait(in_background(self._roster.update))
        is_mishap = isinstance(error, _MISHAPS)
        if is_mishap and self._member in self._roster.statuses:
            self._wait(never, lambda: time.monotonic() >= end)
        if self._member not in self._roster.statuses:
            return self._departure()
        return self._to.mishap(error) if is_mishap else DeviceError(f"Dask reports {error!r}.")

    def _departure(self) -> DeviceError:
        asking = in_background(self._roster.departure, self._member)
        while not self._to.has_come(asking):
            pass
        if error := asking.exception():
            return DeviceError(f"the Dask worker is gone, and Dask reports {error!r}.")
        is_orderly, keys = asking.result()
        if is_orderly:
            return AbsenceError("the Dask worker was retired or restarted.")
        if self._key in keys:
            return DeviceError("the Dask worker died while it had this work.")
        return AbsenceError("the Dask worker died.", is_failure=True)
