"""The functions that run on a Dask worker, when `remote.py` sends it work."""

import pickle
import sys
import threading
import time
import traceback
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from hetero.compiler.signature import canonical
from hetero.runtime import registry
from hetero.runtime.arguments.stand_ins import new_stand_in
from hetero.runtime.device.devices import Device
from hetero.runtime.launch.plan import plain
from hetero.runtime.memory.storage import HostArray
from hetero.spreading.workers import serialisation
from hetero.spreading.workers.interface import (
    Scalars,
    TileResult,
    TileRunner,
    TileTask,
)
from hetero.spreading.workers.local import LocalWorker
from hetero.spreading.workers.threads import ThreadGroup

_MOST_RUNNERS = 128  # the oldest is dropped, since a client that dies never closes its runners
_MOST_DECISIONS = 2**12
_PACKAGE = Path(__file__).parents[1]

_runners: dict[str, TileRunner] = {}
_opening = threading.Lock()

# The tasks that are running, and whether each recent task was allowed to start, by Dask key.
_running: dict[str, ThreadGroup] = {}
_may_start: dict[str, bool] = {}
_deciding = threading.Lock()


class OpaqueValue:
    """Wraps an argument, a result or an error, so that Dask passes it on untouched.

    Dask would otherwise search a container for tasks of its own, and handle an exception as the
    failure of a Dask task.
    """

    def __init__(self, contents: Any, *, is_error: bool = False) -> None:
        self._contents, self._is_error = contents, is_error

    @property
    def nbytes(self) -> int:
        from dask.sizeof import sizeof  # Dask is optional

        return int(sizeof(self._contents))

    def __sizeof__(self) -> int:
        """Report the size of the contents, from which Dask decides what to spill to disk."""
        return self.nbytes

    def unwrapped(self) -> Any:
        """Return the contents, or raise them if they are an error."""
        if self._is_error:
            raise self._contents
        return self._contents


def guarded(
    label: OpaqueValue, function: Callable[..., Any], *arguments: Any
) -> OpaqueValue | None:
    """Call the function, and return its result or its error, wrapped. Every task runs through here.

    Return None without calling it if the task was withdrawn, or was meant for an earlier worker
    that had the same address. `label` holds the task's key and the directory of the intended
    worker.
    """
    from distributed import get_worker

    key, directory = label.unwrapped()
    return (
        stoppable(key, function, *arguments) if directory == get_worker().local_directory else None
    )


def stoppable(key: str, function: Callable[..., Any], *arguments: Any) -> OpaqueValue | None:
    """The part of `guarded` that lets `withdraw` and `interrupt` reach a call by its key."""
    if not _decide(key, may_start=True):
        return None
    try:
        unwrapped = (
            each.unwrapped() if isinstance(each, OpaqueValue) else each for each in arguments
        )
        return wrapped_result(_running[key].run, function, *unwrapped)
    finally:
        _running.pop(key, None)


def wrapped_result(function: Callable[..., Any], *arguments: Any) -> OpaqueValue:
    try:
        return OpaqueValue(function(*arguments))
    except BaseException as error:  # a `SystemExit` would close the worker
        return OpaqueValue(_for_client(error), is_error=True)


def withdraw(key: str) -> bool:
    """Keep a task from starting, and return whether that was in time."""
    return not _decide(key, may_start=False)


def interrupt(key: str) -> None:
    """Keep a task from starting, or else stop its launches on the CPU."""
    if not withdraw(key) and (group := _running.get(key)):
        group.interrupt()


def _decide(key: str, *, may_start: bool) -> bool:
    """Decide whether a task may start, unless that was decided before, and return the decision.

    A task and the request to withdraw it can arrive in either order, and the first one wins.
    """
    with _deciding:
        starts = _may_start.setdefault(key, may_start or key in _running)
        if starts and may_start:
            _running[key] = ThreadGroup()
        if len(_may_start) > _MOST_DECISIONS:
            del _may_start[next(iter(_may_start))]
    return starts


def _for_client(error: BaseException) -> BaseException:
    """Return the error in a form that can be pickled, with a note of the user's line."""
    frames = [
        each
        for each in traceback.extract_tb(error.__traceback__)
        if not Path(each.filename).is_relative_to(_PACKAGE)
    ]
    try:
        pickle.loads(cloudpickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}, which cannot be pickled: {error}")
    if frames:
        error.add_note(f"On a Dask worker:\n{''.join(traceback.format_list(frames[:1]))}")
    return error


def release() -> str:
    return str(sys.modules["hetero"].__version__)


def describe(clients_release: str) -> list[tuple[str, int]]:
    """Return the name and the memory of each device that this Dask worker should use."""
    if clients_release != release():
        raise ImportError(f"it has hetero {release()}, and the client has {clients_release}")
    named = registry.current_device()
    workers = map(LocalWorker, [named] if named else registry.physical_devices())
    return [(each.name, each.memory) for each in workers]


def call(device: str, function: bytes, item: Any) -> bytes:
    """Run one call of `ht.imap`, and return its pickled result.

    Pickling here makes a result that cannot be pickled an error of the task, and not a failure of
    the worker.
    """
    worker = LocalWorker(registry.device(device))
    result = worker.call(serialisation.unpack_function(function), serialisation.unpack_item(item))
    return bytes(cloudpickle.dumps(result))


def outlined(task: TileTask, shared: Collection[int] = ()) -> tuple[TileTask, dict[int, HostArray]]:
    """Return the task with just a shape and a type for each host array, and those to upload."""
    parts, hosts = {}, {}
    for slot, part in task.parts.items():
        outline: Any = (part.piece.host.shape, part.piece.host.dtype)
        parts[slot] = part._replace(piece=part.piece._replace(host=outline))
        if part.piece.is_uploaded and slot not in shared:
            hosts[slot] = plain(part.piece.host)
    return task._replace(parts=parts), hosts


def filled(task: Any, hosts: dict[int, HostArray]) -> tuple[TileTask, dict[int, HostArray]]:
    """The reverse of `outlined`. It also returns the arrays that the tile will write."""
    parts, written = {}, {}
    for slot, part in task.parts.items():
        shape, dtype = part.piece.host
        host = hosts[slot] if slot in hosts else new_stand_in(shape, canonical(dtype))
        if part.piece.is_downloaded:  # Dask may run this task again, on the same inputs
            host = written[slot] = host.copy() if slot in hosts else np.empty(shape, host.dtype)
        piece, is_own = part.piece._replace(host=host), part.piece.is_downloaded
        parts[slot] = part._replace(piece=piece, is_direct=True, is_private=is_own)
    return task._replace(parts=parts), written


def run_tile(
    device: str, token: str, opening: tuple[bytes, bool], sent: Any, *shared: HostArray
) -> tuple[dict[int, HostArray], TileResult]:
    """Run one tile, and return the parts that it has written, by slot, and its result.

    `token` identifies the job, and `opening` has what is needed to open a runner for it. `sent`
    holds the task, the contents of its own parts, and the slots of the arrays in `shared`.
    """
    task, hosts, shared_slots = sent
    task, written = filled(task, hosts | dict(zip(shared_slots, shared, strict=True)))
    return written, runner_for(registry.device(device), token, *opening).run(task)


def run_resident(
    device: Device, token: str, opening: tuple[bytes, bool], sent: Any, scalars: Scalars
) -> tuple[dict[int, HostArray], TileResult, float]:
    """Like `run_tile`, for a tile on resident arrays. It also returns the time on this clock."""
    task, written = filled(*sent)
    return (
        written,
        runner_for(device, token, *opening).run_resident(task, scalars),
        time.perf_counter(),
    )


def runner_for(device: Device, token: str, work: bytes, may_lower_precision: bool) -> TileRunner:
    """Return the runner for a job, which the first tile to arrive here opens."""
    with _opening:
        if token not in _runners:
            if len(_runners) >= _MOST_RUNNERS:
                del _runners[next(iter(_runners))]
            _runners[token] = LocalWorker(device).open(
                serialisation.unpack_work(work), may_lower_precision=may_lower_precision
            )
        return _runners[token]


def close(device: object, token: str) -> None:
    _runners.pop(token, None)
