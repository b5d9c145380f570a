"""Sends tiles to a device of a Dask worker."""

import pickle
import threading
import time
import uuid
from collections.abc import Sequence
from typing import Any

from hetero.runtime.launch.plan import plain
from hetero.runtime.memory.storage import HostArray
from hetero.spreading.workers import serialisation, service
from hetero.spreading.workers.interface import (
    HaloSends,
    JobWork,
    Scalars,
    TilePhase,
    TileResult,
    TileRunner,
    TileTask,
)
from hetero.spreading.workers.remote_steps import PackedStep
from hetero.spreading.workers.remote_tasks import RemoteTask
from hetero.spreading.workers.threads import check_interrupt


class RemoteTileRunner(TileRunner):
    """The launches and the shared arrays are sent only once."""

    def __init__(self, worker: Any, work: JobWork, may_lower_precision: bool) -> None:
        self._worker, self._token = worker, uuid.uuid4().hex
        self._opening = (serialisation.pack_work(work), may_lower_precision)
        self._sent_opening: Any = None
        self._shared: dict[int, Any] = {}
        self._sharing = threading.Lock()

    def run(self, task: TileTask) -> TileResult:
        start = time.perf_counter()
        with self._worker.remote_task() as remote_task:
            shared, shared_bytes = self._send_shared(task, remote_task)
            outline, hosts = service.outlined(task, shared)
            sent = remote_task.send((outline, hosts, list(shared)))
            arrived = time.perf_counter()
            written, result = remote_task.run(
                service.run_tile, self._worker.device, self._token, self._sent_opening, sent,
                *shared.values(),
            )  # fmt: skip
        _store(task, written)
        up, down = (sum(each.nbytes for each in arrays.values()) for arrays in (hosts, written))
        phases = _as_seen_here(result.phases, start, arrived, up + shared_bytes, down)
        return TileResult(phases, result.entries, result.finished)

    def run_resident(self, task: TileTask, scalars: Scalars) -> TileResult:
        written, result, end = self._worker.ask(
            service.run_resident, self._token, self._opening, service.outlined(task), scalars
        )
        _store(task, written)
        return TileResult(on_this_clock([result.phases], end)[0], result.entries, result.finished)

    def time_step(self, tasks: Sequence[TileTask], sends: HaloSends) -> PackedStep:
        outlines = [*map(service.outlined, tasks)]
        return PackedStep(self._token, pickle.dumps((self._opening, outlines, sends)))

    def _send_shared(self, task: TileTask, remote_task: RemoteTask) -> tuple[dict[int, Any], int]:
        """Send what is not there yet. Return the shared arrays' handles, and the bytes sent."""
        slots, nbytes = [slot for slot, part in task.parts.items() if part.is_shared], 0
        with self._sharing:
            if self._sent_opening is None:
                self._sent_opening = remote_task.send(self._opening)
            for slot in set(slots) - self._shared.keys():
                host = plain(task.parts[slot].piece.host)
                self._shared[slot] = remote_task.send(host, is_reused=True)
                nbytes += host.nbytes
        return {slot: self._shared[slot] for slot in slots}, nbytes

    def close(self) -> None:
        self._shared, self._sent_opening = {}, None
        self._worker.tell(service.close, self._token)


def on_this_clock(tiles: list[list[TilePhase]], end: float) -> list[list[TilePhase]]:
    """The two clocks cannot be compared, so the remote work is assumed to have ended just now."""
    lag = time.perf_counter() - end
    return [[TilePhase(name, a + lag, b + lag, n) for name, a, b, n in each] for each in tiles]


def _store(task: TileTask, written: dict[int, HostArray]) -> None:
    check_interrupt()  # after Ctrl-C, the user's arrays must be left alone
    for slot, values in written.items():
        task.parts[slot].piece.host[...] = values


def _as_seen_here(
    phases: list[TilePhase], start: float, arrived: float, sent: int, received: int
) -> list[TilePhase]:
    """Translate a remote tile's phases to this process's clock.

    The two clocks cannot be compared, so the remote work is assumed to have ended just now. The
    upload and the download then include the time on the network.
    """
    end = time.perf_counter()
    compute = next(each for each in phases if each.name == "compute")
    stop = max(end - (phases[-1].end - compute.end), arrived)
    begin = max(stop - (compute.end - compute.start), arrived)
    seen = [
        TilePhase("upload", start, arrived, sent),
        TilePhase("compute", begin, stop, 0),
        TilePhase("download", stop, end, received),
    ]
    return [each for each in seen if each.nbytes or each.name == "compute"]
