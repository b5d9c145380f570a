"""Tracks which workers a Dask cluster has, and how those that are gone have left."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

from hetero.language.errors import DeviceError

Value = TypeVar("Value")

_RECENT = 0.5  # seconds for which the scheduler's answer is good enough

# The process in which each client was first seen.
_owners: "weakref.WeakKeyDictionary[Any, int]" = weakref.WeakKeyDictionary()


def in_background(function: Callable[..., Value], *arguments: Any) -> "Future[Value]":
    """Call the function in a new thread, and return a future that nobody has to wait for.

    Any call of a Dask client may block for ever. A thread pool would not do, since Python shuts
    pools down when the main thread ends.
    """

    def call(answer: "Future[Value]") -> None:
        try:
            answer.set_result(function(*arguments))
        except BaseException as error:
            answer.set_exception(error)
            del answer  # or a cycle through the traceback would keep the arguments alive

    answer: Future[Value] = Future()
    threading.Thread(target=call, args=(answer,), name="hetero-dask", daemon=True).start()
    return answer


class Member(NamedTuple):
    """Identifies a Dask worker. After a restart it is a new member, even at the same address."""

    address: str
    directory: str  # new at each start, so it tells a restarted worker from its predecessor


class Departure(NamedTuple):
    """How a Dask worker left the cluster."""

    is_orderly: bool = False  # it was retired, restarted or closed, and did not just die
    keys: Collection[str] = ()  # the Dask keys of the tasks that it had


class Membership:
    """The status of each worker of a Dask cluster, as the scheduler last reported it."""

    def __init__(self, client: Any) -> None:
        self.client, self._owner = client, _owners.setdefault(client, os.getpid())
        self.statuses: dict[Member, str] = {}  # Dask's words, such as "running" and "paused"
        self._asking = threading.Lock()  # so that an old answer never replaces a newer one
        self._due = 0.0
        self.check_client()

    def check_client(self) -> None:
        """Raise `DeviceError` if the client is closed, or belongs to the parent of a fork."""
        if self._owner != os.getpid():
            raise DeviceError(
                "the Dask client was made before this process was forked, and cannot survive a "
                'fork. Use multiprocessing.get_context("spawn"), and make a client in each process.'
            )
        if self.client.status in ("closing", "closed"):
            raise DeviceError(
                "the Dask client is closed, either by this program or because it lost its "
                "scheduler. Pass a client that stays open until the work is done."
            )

    def update(self) -> None:
        """Ask the scheduler for the statuses, and wait for its answer."""
        with self._asking:
            # `Client.scheduler_info` gives only the first few workers in some releases.
            workers = self.client.sync(self.client.scheduler.identity)["workers"]
            self.statuses = {
                Member(address, each["local_directory"]): each["status"]
                for address, each in workers.items()
            }
            self._due = time.monotonic() + _RECENT

    def refresh(self) -> None:
        """Start an update in the background, unless there is a recent one or one is under way."""
        if time.monotonic() >= self._due and not self._asking.locked():
            self._due = time.monotonic() + _RECENT
            in_background(self.update)

    def state_of(self, key: str) -> str | None:
        """Return Dask's state of a task, or None if the scheduler does not know the task."""
        states: dict[str, str | None] = self.client.sync(
            self.client.scheduler.get_task_status, keys=[key]
        )
        return states[key]

    def departure(self, member: Member) -> Departure:
        return _last_departure(event for _, event in self.client.get_events(member.address))


def _last_departure(events: Iterable[dict[str, Any]]) -> Departure:
    """Find how the last worker at an address left, from the scheduler's log for that address."""
    departure, is_orderly = Departure(), False
    for event in events:
        match event:
            case {"action": "add-worker"} | {"status": "running"}:
                is_orderly = False
            case {"action": "closing-worker"} | {"status": "closing" | "closing_gracefully"}:
                is_orderly = True
            case {"action": "remove-worker", "processing-tasks": keys}:
                departure = Departure(is_orderly, keys)
    return departure
