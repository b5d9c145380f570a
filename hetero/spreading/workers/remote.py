"""The devices of a Dask cluster's workers. Each gets the same tasks as a local device."""

import pickle
import sys
import threading
import time
import uuid
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

from hetero.language.errors import DeviceError
from hetero.runtime.launch.launch import Launch
from hetero.runtime.launch.plan import plain
from hetero.spreading.workers import serialisation, service
from hetero.spreading.workers.interface import AbsenceError, Phase, Result, Stint, Task, Worker
from hetero.spreading.workers.lanes import check_interrupt
from hetero.spreading.workers.membership import Member, Roster, in_background
from hetero.spreading.workers.remote_tasks import Errand

_PATIENCE = 30.0  # seconds, for a cluster that has no worker
_HEAD_START = 5.0  # seconds for which a job waits for a slow worker, once another has answered
_GLANCE = 0.1
_NOD = 0.02  # seconds for which a worker is given to confirm what needs no answer
_MOST_MISHAPS = 3  # in a row, after which a worker counts as failed
_LANES = 3  # one on the way there, one at work, and one on the way back

_Devices = list[tuple[str, int]]  # the name and the memory of each


class Cluster:
    def __init__(self, client: Any) -> None:
        self.roster = Roster(client)
        if client.asynchronous:
            raise ValueError("devices is an asynchronous Dask client. Pass an ordinary one.")
        self.mishaps: Counter[Member] = Counter()
        self._questions: dict[Member, Future[_Devices]] = {}
        self._workers: dict[Member, list[Worker]] = {}
        self._most_members = 1
        self._hiring, self.counting = threading.Lock(), threading.Lock()

    def workers(self) -> list[Worker]:
        """Those that a job starts with. Any that are slow to answer join it later."""
        if not self.newcomers((), wait=True):
            raise DeviceError(
                f"the Dask cluster has had no worker for {_PATIENCE:.0f} seconds. Start some, or "
                "scale it up."
            )
        wait(list(self._questions.values()), _HEAD_START)
        return self.newcomers((), wait=False) or self.workers()

    def newcomers(self, known: Collection[Worker], *, wait: bool) -> list[Worker]:
        """With `wait`, return none only if there is no hope of any."""
        end = time.monotonic() + _PATIENCE
        if wait:
            self._update()
        while True:
            self.roster.refresh()
            found = [each for each in self._available() if each not in known]
            if found or not wait:
                return found
            check_interrupt()
            self.roster.check_client()
            statuses = self.roster.statuses
            if "paused" in statuses.values() or self._questions:
                end = time.monotonic() + _PATIENCE
            elif time.monotonic() >= end or self._is_complete(statuses):
                return []
            _glance(list(self._questions.values()))

    def _update(self) -> None:
        self.roster.check_client()
        asking = in_background(self.roster.update)
        while not _glance([asking]):
            self.roster.check_client()
        if error := asking.exception():
            self.roster.check_client()
            raise DeviceError(f"the Dask scheduler cannot be reached ({error!r}).") from None

    def _is_complete(self, statuses: dict[Member, str]) -> bool:
        """Whether every worker that has left has been replaced, so that no other is expected."""
        return sum(each == "running" for each in statuses.values()) >= self._most_members

    def _available(self) -> list[Worker]:
        with self._hiring:
            statuses = self.roster.statuses
            self._most_members = max(self._most_members, len(statuses))
            running = [member for member, status in statuses.items() if status == "running"]
            for member in self._workers.keys() - statuses.keys():
                del self._workers[member]
            for member in self._questions.keys() - running:
                del self._questions[member]
            return [each for member in running for each in self._on(member)]

    def _on(self, member: Member) -> list[Worker]:
        if member in self._workers:
            self._workers[member] = [each.successor() for each in self._workers[member]]
        elif (workers := self._first_on(member)) is not None:
            self._workers[member] = workers
        return self._workers.get(member, [])

    def _first_on(self, member: Member) -> list[Worker] | None:
        """None until it has listed its devices."""
        if member not in self._questions:
            client = weakref.ref(self.roster.client)
            self._questions[member] = in_background(_described, client, member)
        if not self._questions[member].done():
            return None
        answer = self._questions.pop(member)
        if not (error := answer.exception()):
            return [_RemoteWorker(self, member, *each) for each in answer.result()]
        self.mishaps[member] += 1
        if isinstance(error, OSError) and self.mishaps[member] < _MOST_MISHAPS:
            return self._first_on(member)
        return [_UnusableWorker(member.address, error)]


def _glance(answers: "list[Future[Any]]") -> bool:
    """Wait a moment for any of them, and return whether one has come."""
    return bool(wait(answers or [Future()], _GLANCE, "FIRST_COMPLETED").done)


@lru_cache(maxsize=1024)
def _described(client: Callable[[], Any], member: Member) -> _Devices:
    address = member.address
    answers = client().run(service.describe, service.release(), workers=[address])
    devices: _Devices = answers[address]
    return devices


class _UnusableWorker(Worker):
    """Stands for a Dask worker that cannot list its devices, so that it is reported as failed."""

    lanes, memory = 1, sys.maxsize

    def __init__(self, address: str, cause: BaseException) -> None:
        self.name = address
        self._message = f"the Dask worker cannot list its devices ({cause!r})."
        if not isinstance(cause, DeviceError | OSError):
            self._message += " Install the same release of hetero there."

    def open(self, launch: Launch, *, may_lower_precision: bool) -> Stint:
        raise DeviceError(self._message)

    def call(self, function: Callable[[Any], Any], item: Any) -> Any:
        raise DeviceError(self._message)


class _RemoteWorker(Worker):
    shortest_tile = 0.25  # a Dask task costs some 10 ms

    def __init__(self, cluster: Cluster, member: Member, device: str, memory: int) -> None:
        self._cluster, self.roster, self.member = cluster, cluster.roster, member
        self.device, self.name = device, f"{member.address}/{device}"
        self.lanes, self.memory = _LANES, memory
        self.is_abandoned = self._has_left = False
        self._errands: set[Errand] = set()
        self._packed: tuple[object, Any] = (None, None)
        self._packing = threading.Lock()

    def successor(self) -> Worker:
        if self._has_left and not self._errands:
            return _RemoteWorker(self._cluster, self.member, self.device, self.memory)
        return self

    def open(self, launch: Launch, *, may_lower_precision: bool) -> Stint:
        return _RemoteStint(self, launch, may_lower_precision)

    def call(self, function: Callable[[Any], Any], item: Any) -> Any:
        with self.errand() as errand:
            with self._packing:
                sent_function, packed = self._packed
                if sent_function is not function:
                    packed = errand.send(serialisation.pack_function(function))
                    self._packed = (function, packed)
            sent = errand.send(serialisation.pack_item(item))
            return pickle.loads(errand.run(service.call, self.device, packed, sent))

    def abandon(self) -> None:
        self.is_abandoned = True

    @contextmanager
    def errand(self) -> Iterator[Errand]:
        self._errands.add(errand := Errand(self))
        try:
            yield errand
        except AbsenceError:
            self._has_left, self._packed = True, (None, None)
            raise
        else:
            self._cluster.mishaps.pop(self.member, 0)
        finally:
            self._errands.remove(errand)

    def has_come(self, answer: "Future[Any]") -> bool:
        check_interrupt()
        self.roster.check_client()
        self.roster.refresh()
        return _glance([answer])

    def mishap(self, error: BaseException) -> DeviceError:
        with self._cluster.counting:
            self._cluster.mishaps[self.member] += not self._has_left  # once for all its lanes
            if self._cluster.mishaps[self.member] >= _MOST_MISHAPS and not self._has_left:
                return DeviceError(f"the Dask worker cannot be reached ({error!r}).")
            self._has_left = True
        return AbsenceError(f"Dask reports {error!r}.")


class _RemoteStint(Stint):
    def __init__(self, worker: _RemoteWorker, launch: Launch, may_lower_precision: bool) -> None:
        self._worker, self._token = worker, uuid.uuid4().hex
        self._opening = (serialisation.pack_launch(launch), may_lower_precision)
        self._sent_opening: Any = None
        self._shared: dict[int, Any] = {}
        self._sharing = threading.Lock()

    def run(self, task: Task) -> Result:
        start = time.perf_counter()
        with self._worker.errand() as errand:
            shared, shared_bytes = self._send_shared(task, errand)
            pieces = {leaf: part.piece for leaf, part in task.parts.items()}
            hosts = {
                leaf: plain(piece.host)
                for leaf, piece in pieces.items()
                if piece.is_uploaded and leaf not in shared
            }
            outlines = {leaf: service.outlined(part) for leaf, part in task.parts.items()}
            sent = errand.send((task._replace(parts=outlines), hosts, list(shared)))
            arrived = time.perf_counter()
            written, result = errand.run(
                service.run_tile, self._worker.device, self._token, self._sent_opening, sent,
                *shared.values(),
            )  # fmt: skip
        check_interrupt()  # the caller may have its arrays back
        for leaf, values in written.items():
            pieces[leaf].host[...] = values
        up, down = (sum(each.nbytes for each in arrays.values()) for arrays in (hosts, written))
        phases = _as_seen_here(result.phases, start, arrived, up + shared_bytes, down)
        return Result(phases, result.yields)

    def _send_shared(self, task: Task, errand: Errand) -> tuple[dict[int, Any], int]:
        leaves, nbytes = [leaf for leaf, part in task.parts.items() if part.is_shared], 0
        with self._sharing:
            if self._sent_opening is None:
                self._sent_opening = errand.send(self._opening)
            for leaf in set(leaves) - self._shared.keys():
                host = plain(task.parts[leaf].piece.host)
                self._shared[leaf] = errand.send(host, is_reused=True)
                nbytes += host.nbytes
        return {leaf: self._shared[leaf] for leaf in leaves}, nbytes

    def close(self) -> None:
        self._shared, self._sent_opening = {}, None
        roster, member = self._worker.roster, self._worker.member
        if member in roster.statuses:  # if it is gone, so is what it held
            close = partial(roster.client.run, service.close, self._token, workers=[member.address])
            wait([in_background(close)], _NOD)


def _as_seen_here(
    phases: list[Phase], start: float, arrived: float, sent: int, received: int
) -> list[Phase]:
    """The worker's clock is another, so its work is taken to have ended just before now."""
    end = time.perf_counter()
    compute = next(each for each in phases if each.name == "compute")
    stop = max(end - (phases[-1].end - compute.end), arrived)
    begin = max(stop - (compute.end - compute.start), arrived)
    seen = [
        Phase("upload", start, arrived, sent),
        Phase("compute", begin, stop, 0),
        Phase("download", stop, end, received),
    ]
    return [each for each in seen if each.nbytes or each.name == "compute"]
