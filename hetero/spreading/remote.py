"""The devices of a Dask cluster's workers. Each gets the same tasks as a local device."""

import math
import pickle
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Collection
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from functools import lru_cache
from typing import Any

from hetero.language.errors import DeviceError
from hetero.runtime.launch import Launch
from hetero.runtime.staging import plain
from hetero.spreading import portable, service
from hetero.spreading.service import Parcel
from hetero.spreading.workers import Phase, Result, Stint, Task, Worker

_PATIENCE = 30.0  # seconds, for a cluster that has no worker
_GLANCE = 0.2
_RECENT = 0.5
_LARGEST_INLINE = 2**18  # bytes that go through the scheduler, inside the task
_LANES = 3  # one on the way there, one at work, and one on the way back


class Cluster:
    def __init__(self, client: Any) -> None:
        if client.asynchronous:
            raise ValueError("devices is an asynchronous Dask client. Pass an ordinary one.")
        self.client = client
        self._known: dict[str, list[Worker]] = {}
        self._alive: Collection[str] = ()
        self._asked = -math.inf

    def addresses(self) -> Collection[str]:
        self._asked = time.monotonic()
        self._alive = set(self.client.nthreads())
        return self._alive

    def is_alive(self, address: str) -> bool:
        """All the tiles in flight share one question to the scheduler."""
        is_recent = time.monotonic() - self._asked < _RECENT
        return (is_recent and address in self._alive) or address in self.addresses()

    def workers(self, but: Collection[str], *, wait: bool) -> list[Worker]:
        """Waits only if the workers that have been seen are gone, since a successor may come."""
        end = time.monotonic() + _PATIENCE * wait
        while True:
            addresses = self.addresses()
            found = [
                each for address in addresses for each in self._on(address) if each.name not in but
            ]
            is_hopeless = self._known and self._known.keys() <= set(addresses)
            if found or is_hopeless or time.monotonic() >= end:
                return found
            time.sleep(_GLANCE)

    def _on(self, address: str) -> list[Worker]:
        if address not in self._known:
            try:
                devices = _described(weakref.ref(self.client), address)
            except Exception as error:
                if address not in self.addresses() or isinstance(error, OSError):
                    return []
                raise DeviceError(
                    f"the Dask worker at {address} cannot list its devices ({error!r}). Install "
                    "the same release of hetero there."
                ) from error
            self._known[address] = [_RemoteWorker(self, address, *each) for each in devices]
        return self._known[address]


@lru_cache(maxsize=1024)
def _described(client: Callable[[], Any], address: str) -> list[tuple[str, int]]:
    devices: list[tuple[str, int]] = client().run(service.describe, workers=[address])[address]
    return devices


class _RemoteWorker(Worker):
    shortest_tile = 0.25  # a Dask task costs some 10 ms

    def __init__(self, cluster: Cluster, address: str, device: str, memory: int) -> None:
        self._cluster, self._client, self._address = cluster, cluster.client, address
        self.device, self.name = device, f"{address}/{device}"
        self.lanes, self.memory = _LANES, memory
        self._packed: tuple[object, Any] = (None, None)
        self._packing, self._is_abandoned = threading.Lock(), False

    def open(self, launch: Launch, *, may_lower_precision: bool) -> Stint:
        return _RemoteStint(self, launch, may_lower_precision)

    def call(self, function: Callable[[Any], Any], item: Any) -> Any:
        with self._packing:
            if self._packed[0] is not function:
                packed = portable.pack_function(function)
                self._packed = (function, self.send(Parcel(packed), len(packed)))
        sent = self.send(Parcel(item), getattr(item, "nbytes", 0))
        arguments = (service.call, self.device, self._packed[1], sent)
        return pickle.loads(self.submit(lambda: self._is_abandoned, *arguments))

    def abandon(self) -> None:
        self._is_abandoned = True

    def send(self, parcel: Parcel, nbytes: int) -> Any:
        """Dask cannot make scattered data again, so it is sent to each worker that needs it."""
        if nbytes <= _LARGEST_INLINE:
            return parcel
        try:
            return self._client.scatter(parcel, workers=[self._address], hash=False, timeout=1)
        except (OSError, CancelledError) as error:
            raise DeviceError(f"the Dask worker cannot be reached ({error!r}).") from None

    def submit(self, is_abandoned: Callable[[], bool], function: Any, *arguments: Any) -> Any:
        """Dask would wait for ever for a dead worker's return, so this keeps an eye on it."""
        future = self._client.submit(
            service.guarded, function, *arguments, workers=[self._address], pure=False,
            key=f"hetero-{function.__name__}-{uuid.uuid4().hex}",
        )  # fmt: skip
        fetch: Future[Parcel] = Future()
        threading.Thread(
            target=_fetch, args=(future, fetch), name="hetero-fetch", daemon=True
        ).start()
        try:
            while not wait([fetch], _GLANCE).done:
                if is_abandoned() or not self._cluster.is_alive(self._address):
                    future.cancel()
                    wait([fetch], _GLANCE)
                    raise DeviceError("the Dask worker is gone.")
        finally:
            future.release()
        return fetch.result().opened()


def _fetch(future: Any, fetch: "Future[Parcel]") -> None:
    """Without a timeout, after which Dask would start the transfer again."""
    try:
        fetch.set_result(future.result())
    except BaseException as error:  # Dask's own: ours travel in the parcel
        fetch.set_exception(DeviceError(f"Dask reports {error!r}."))


class _RemoteStint(Stint):
    def __init__(self, worker: _RemoteWorker, launch: Launch, may_lower_precision: bool) -> None:
        self._worker, self._token, self._is_abandoned = worker, uuid.uuid4().hex, False
        packed = portable.pack_launch(launch)
        self._opening = worker.send(Parcel((packed, may_lower_precision)), len(packed))
        self._shared: dict[int, Any] = {}
        self._sharing = threading.Lock()

    def run(self, task: Task) -> Result:
        start, worker = time.perf_counter(), self._worker
        shared, shared_bytes = self._send_shared(task)
        pieces = {leaf: part.piece for leaf, part in task.parts.items()}
        hosts = {
            leaf: plain(piece.host)
            for leaf, piece in pieces.items()
            if piece.is_uploaded and leaf not in shared
        }
        outlines = {leaf: service.outlined(part) for leaf, part in task.parts.items()}
        nbytes = sum(each.nbytes for each in hosts.values())
        sent = worker.send(Parcel((task._replace(parts=outlines), hosts, list(shared))), nbytes)
        arrived = time.perf_counter()
        written, result = worker.submit(
            lambda: self._is_abandoned, service.run_tile, worker.device, self._token,
            self._opening, sent, *shared.values(),
        )  # fmt: skip
        for leaf, values in written.items():
            pieces[leaf].host[...] = values
        sizes = (nbytes + shared_bytes, sum(each.nbytes for each in written.values()))
        return Result(_as_seen_here(result.phases, start, arrived, *sizes), result.yields)

    def _send_shared(self, task: Task) -> tuple[dict[int, Any], int]:
        leaves, nbytes = [leaf for leaf, part in task.parts.items() if part.is_shared], 0
        with self._sharing:
            for leaf in set(leaves) - self._shared.keys():
                host = plain(task.parts[leaf].piece.host)
                self._shared[leaf] = self._worker.send(Parcel(host), _LARGEST_INLINE + 1)
                nbytes += host.nbytes
        return {leaf: self._shared[leaf] for leaf in leaves}, nbytes

    def abandon(self) -> None:
        self._is_abandoned = True

    def close(self) -> None:
        self._shared.clear()
        worker = self._worker
        with suppress(Exception):  # if it is gone, so is what it held
            if worker._address in worker._cluster.addresses():
                worker._client.run(
                    service.close, self._token, workers=[worker._address], wait=False
                )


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
