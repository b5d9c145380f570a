"""Makes each device of each Dask worker a `Worker`, which takes the same work as a local one."""

import pickle
import sys
import threading
import time
import uuid
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

from hetero.language.errors import DeviceError
from hetero.spreading.workers import messages, serialisation, service
from hetero.spreading.workers.interface import (
    JobWork,
    TileRunner,
    Worker,
    WorkerUnavailableError,
)
from hetero.spreading.workers.membership import Member, Membership, in_background
from hetero.spreading.workers.remote_tasks import RemoteTask
from hetero.spreading.workers.remote_tiles import RemoteTileRunner
from hetero.spreading.workers.threads import check_interrupt

_PATIENCE = 30.0  # seconds to wait for a cluster that has no worker
_HEAD_START = 5.0  # seconds for which a job waits for a slow worker, once another has answered
_POLL_SECONDS = 0.1
_MOST_TRANSIENT_ERRORS = 3  # in a row, after which a worker counts as failed
_TILES_IN_FLIGHT = 3  # one on the way there, one at work, and one on the way back

_Call = tuple[str, Future[bytes]]  # its key, and its answer
_Devices = list[tuple[str, int]]  # the name and the memory of each


class Cluster:
    """Keeps a `Worker` for each device in a Dask cluster, while Dask's workers come and go."""

    def __init__(self, client: Any) -> None:
        self.membership = Membership(client)
        if client.asynchronous:
            raise ValueError("devices is an asynchronous Dask client. Pass an ordinary one.")
        self.transient_errors: Counter[Member] = Counter()
        self._device_queries: dict[Member, Future[_Devices]] = {}
        self._workers: dict[Member, list[Worker]] = {}
        self._most_members = 1
        self._listing, self.counting = threading.Lock(), threading.Lock()

    def workers(self) -> list[Worker]:
        """Return the workers to start a run with. Any that are slow to answer join it later."""
        if not self.new_workers((), wait=True):
            raise DeviceError(
                f"the Dask cluster has had no worker for {_PATIENCE:.0f} seconds. Start some, or "
                "scale it up."
            )
        wait(list(self._device_queries.values()), _HEAD_START)
        return self.new_workers((), wait=False) or self.workers()

    def new_workers(self, known: Collection[Worker], *, wait: bool) -> list[Worker]:
        """Return the available workers that are not in `known`.

        With `wait`, block until there is one. Give up once every Dask worker that left has been
        replaced, or after 30 seconds in which none was paused or about to list its devices.
        """
        end = time.monotonic() + _PATIENCE
        if wait:
            self._update()
        while True:
            self.membership.refresh()
            found = [each for each in self._available() if each not in known]
            if found or not wait:
                return found
            check_interrupt()
            self.membership.check_client()
            statuses = self.membership.statuses
            if "paused" in statuses.values() or self._device_queries:
                end = time.monotonic() + _PATIENCE
            elif time.monotonic() >= end or self._is_complete(statuses):
                return []
            _poll(list(self._device_queries.values()))

    def _update(self) -> None:
        """Ask the Dask scheduler for its workers now, and wait for the answer."""
        self.membership.check_client()
        asking = in_background(self.membership.update)
        while not _poll([asking]):
            self.membership.check_client()
        if error := asking.exception():
            self.membership.check_client()
            raise DeviceError(f"the Dask scheduler cannot be reached ({error!r}).") from None

    def _is_complete(self, statuses: dict[Member, str]) -> bool:
        """Return whether every worker that has left has been replaced, so no other is expected."""
        return sum(each == "running" for each in statuses.values()) >= self._most_members

    def _available(self) -> list[Worker]:
        """Return the devices of all running Dask workers, and forget those that have left."""
        with self._listing:
            statuses = self.membership.statuses
            self._most_members = max(self._most_members, len(statuses))
            running = [member for member, status in statuses.items() if status == "running"]
            for member in self._workers.keys() - statuses.keys():
                del self._workers[member]
            for member in self._device_queries.keys() - running:
                del self._device_queries[member]
            return [each for member in running for each in self._on(member)]

    def _on(self, member: Member) -> list[Worker]:
        """Return a worker for each device of one Dask worker, or none until it has listed them."""
        if member in self._workers:
            self._workers[member] = [each.successor() for each in self._workers[member]]
        elif (workers := self._first_on(member)) is not None:
            self._workers[member] = workers
        return self._workers.get(member, [])

    def _first_on(self, member: Member) -> list[Worker] | None:
        """Ask a new Dask worker for its devices. Return None while the answer is outstanding."""
        if member not in self._device_queries:
            client = weakref.ref(self.membership.client)
            self._device_queries[member] = in_background(_described, client, member)
        if not self._device_queries[member].done():
            return None
        answer = self._device_queries.pop(member)
        if not (error := answer.exception()):
            return [_RemoteWorker(self, member, *each) for each in answer.result()]
        self.transient_errors[member] += 1
        if isinstance(error, OSError) and self.transient_errors[member] < _MOST_TRANSIENT_ERRORS:
            return self._first_on(member)
        return [_UnusableWorker(member.address, error)]


def _poll(answers: "list[Future[Any]]") -> bool:
    """Wait a moment for any of them, and return whether one has come."""
    return bool(wait(answers or [Future()], _POLL_SECONDS, "FIRST_COMPLETED").done)


@lru_cache(maxsize=1024)
def _described(client: Callable[[], Any], member: Member) -> _Devices:
    """Ask a Dask worker for its devices. `client` is a weak reference, so the cache frees it."""
    address = member.address
    answers = client().run(service.describe, service.release(), workers=[address])
    client().run(messages.listen, workers=[address])
    devices: _Devices = answers[address]
    return devices


class _UnusableWorker(Worker):
    """Stands for a Dask worker that cannot list its devices, so that it is reported as failed."""

    most_in_flight, memory = 1, sys.maxsize

    def __init__(self, address: str, cause: BaseException) -> None:
        self.name = address
        self._message = f"the Dask worker cannot list its devices ({cause!r})."
        if not isinstance(cause, DeviceError | OSError):
            self._message += " Install the same release of hetero there."

    def open(self, work: JobWork, *, may_lower_precision: bool) -> TileRunner:
        raise DeviceError(self._message)

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        raise DeviceError(self._message)

    def call(self, function: Callable[[Any], Any], item: Any) -> Any:
        raise DeviceError(self._message)


class _RemoteWorker(Worker):
    """One device of one Dask worker."""

    shortest_tile = 0.25  # a Dask task costs some 10 ms

    def __init__(self, cluster: Cluster, member: Member, device: str, memory: int) -> None:
        self._cluster, self.membership, self.member = cluster, cluster.membership, member
        self.device, self.name = device, f"{member.address}/{device}"
        self.address = member.address
        self.most_in_flight, self.memory = _TILES_IN_FLIGHT, memory
        self.is_abandoned = self._has_left = False
        self._remote_tasks: set[RemoteTask] = set()
        self._packed: tuple[object, Any] = (None, None)
        self._packing = threading.Lock()

    def successor(self) -> Worker:
        if self._has_left and not self._remote_tasks:
            return _RemoteWorker(self._cluster, self.member, self.device, self.memory)
        return self

    def open(self, work: JobWork, *, may_lower_precision: bool) -> TileRunner:
        return RemoteTileRunner(self, work, may_lower_precision)

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        call = self.start(function, *arguments)
        try:
            while not self.has_answered(call):
                _poll([call[1]])
        except KeyboardInterrupt:
            self.stop(call)
            raise
        return messages.result_of(call[1], self.address)

    def start(self, function: Callable[..., Any], *arguments: Any) -> _Call:
        self.membership.check_client()
        client, key = self.membership.client, uuid.uuid4().hex
        return key, messages.send(client, self.address, key, self.device, function, *arguments)

    def has_answered(self, call: _Call) -> bool:
        """Raise if no answer can come any more."""
        if call[1].done():
            return True
        check_interrupt()
        if self.has_left():
            call[1].cancel()
            raise DeviceError(f"the Dask worker at {self.address} has left the cluster.")
        return False

    def has_left(self) -> bool:
        self.membership.check_client()
        self.membership.refresh()
        return self.member not in self.membership.statuses

    def stop(self, call: _Call) -> None:
        """Wait a moment for the request to arrive, since Python may exit next."""
        with suppress(DeviceError):
            self.membership.check_client()
            client = self.membership.client
            _poll([messages.send(client, self.address, "", "", messages.stop, call[0])])

    def tell(self, function: Callable[..., Any], *arguments: Any) -> None:
        with suppress(DeviceError):  # if the worker is gone, so is all that it held
            self.membership.check_client()
            if self.member in self.membership.statuses:
                client = self.membership.client
                messages.send(client, self.address, "", self.device, function, *arguments)

    def call(self, function: Callable[[Any], Any], item: Any) -> Any:
        with self.remote_task() as remote_task:
            with self._packing:
                sent_function, packed = self._packed
                if sent_function is not function:
                    packed = remote_task.send(serialisation.pack_function(function))
                    self._packed = (function, packed)
            sent = remote_task.send(serialisation.pack_item(item))
            return pickle.loads(remote_task.run(service.call, self.device, packed, sent))

    def abandon(self) -> None:
        self.is_abandoned = True

    @contextmanager
    def remote_task(self) -> Iterator[RemoteTask]:
        """Track one task on this worker, and note if the worker turns out to be unavailable."""
        self._remote_tasks.add(remote_task := RemoteTask(self))
        try:
            yield remote_task
        except WorkerUnavailableError:
            self._has_left, self._packed = True, (None, None)
            raise
        else:
            self._cluster.transient_errors.pop(self.member, 0)
        finally:
            self._remote_tasks.remove(remote_task)

    def has_arrived(self, answer: "Future[Any]") -> bool:
        check_interrupt()
        self.membership.check_client()
        self.membership.refresh()
        return _poll([answer])

    def transient_error(self, error: BaseException) -> DeviceError:
        with self._cluster.counting:
            self._cluster.transient_errors[
                self.member
            ] += not self._has_left  # once, not once a thread
            if (
                self._cluster.transient_errors[self.member] >= _MOST_TRANSIENT_ERRORS
                and not self._has_left
            ):
                return DeviceError(f"the Dask worker cannot be reached ({error!r}).")
            self._has_left = True
        return WorkerUnavailableError(f"Dask reports {error!r}.")
