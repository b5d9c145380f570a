"""What a Dask worker does for `remote.py`."""

import pickle
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from hetero.compiler.signature import canonical
from hetero.runtime import registry
from hetero.runtime.memory.storage import HostArray
from hetero.spreading.workers import serialisation
from hetero.spreading.workers.interface import Part, Result, Stint
from hetero.spreading.workers.lanes import Lanes
from hetero.spreading.workers.local import LocalWorker

_MOST_STINTS = 16  # a client that dies never closes its own
_MOST_FATES = 2**12
_PACKAGE = Path(__file__).parents[1]

_stints: dict[str, Stint] = {}
_opening = threading.Lock()

# By their keys, the tasks that are running, and whether each recent one was allowed to start.
_running: dict[str, Lanes] = {}
_fates: dict[str, bool] = {}
_deciding = threading.Lock()


class Parcel:
    """Dask would look inside a container for its own tasks, and treat an exception as its own."""

    def __init__(self, contents: Any, *, is_error: bool = False) -> None:
        self._contents, self._is_error = contents, is_error

    @property
    def nbytes(self) -> int:
        from dask.sizeof import sizeof  # Dask is optional

        return int(sizeof(self._contents))

    def __sizeof__(self) -> int:
        """Dask spills data to disk by this measure."""
        return self.nbytes

    def opened(self) -> Any:
        if self._is_error:
            raise self._contents
        return self._contents


def guarded(label: Parcel, function: Callable[..., Any], *arguments: Any) -> Parcel | None:
    """Return None for a task that must not run.

    Either it was withdrawn, or it was meant for an earlier worker at this address.
    """
    from distributed import get_worker

    key, directory = label.opened()
    if directory != get_worker().local_directory or not _decide(key, may_start=True):
        return None
    try:
        opened = (each.opened() if isinstance(each, Parcel) else each for each in arguments)
        return Parcel(_running[key].run(function, *opened))
    except BaseException as error:  # a `SystemExit` would close the worker
        return Parcel(_for_client(error), is_error=True)
    finally:
        _running.pop(key, None)


def withdraw(key: str) -> bool:
    """Keep a task from starting, and return whether that was in time."""
    return not _decide(key, may_start=False)


def interrupt(key: str) -> None:
    """Keep a task from starting, or else stop its launches on the CPU."""
    if not withdraw(key) and (lanes := _running.get(key)):
        lanes.interrupt()


def _decide(key: str, *, may_start: bool) -> bool:
    """The first decision about a task stands, and is returned."""
    with _deciding:
        starts = _fates.setdefault(key, may_start or key in _running)
        if starts and may_start:
            _running[key] = Lanes()
        if len(_fates) > _MOST_FATES:
            del _fates[next(iter(_fates))]
    return starts


def _for_client(error: BaseException) -> BaseException:
    """The error in a form that can be pickled, with the user's line that raised it."""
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
    if clients_release != release():
        raise ImportError(f"it has hetero {release()}, and the client has {clients_release}")
    named = registry.current_device()
    workers = map(LocalWorker, [named] if named else registry.physical_devices())
    return [(each.name, each.memory) for each in workers]


def call(device: str, function: bytes, item: Any) -> bytes:
    """A result that cannot be pickled is the task's failure, not the worker's."""
    worker = LocalWorker(registry.device(device))
    result = worker.call(serialisation.unpack_function(function), serialisation.unpack_item(item))
    return bytes(cloudpickle.dumps(result))


def outlined(part: Part) -> Part:
    """With only the shape and the type of its host array."""
    outline: Any = (part.piece.host.shape, part.piece.host.dtype)
    return part._replace(piece=part.piece._replace(host=outline))


def run_tile(
    device: str, token: str, opening: tuple[bytes, bool], sent: Any, *shared: HostArray
) -> tuple[dict[int, HostArray], Result]:
    task, hosts, shared_leaves = sent
    hosts = hosts | dict(zip(shared_leaves, shared, strict=True))
    parts, written = {}, {}
    for leaf, part in task.parts.items():
        shape, dtype = part.piece.host
        host = hosts[leaf] if leaf in hosts else np.empty(shape, canonical(dtype))
        if part.piece.is_downloaded:  # Dask may run this task again, on the same inputs
            host = written[leaf] = host.copy() if leaf in hosts else host
        parts[leaf] = part._replace(piece=part.piece._replace(host=host), is_direct=True)
    return written, _stint(device, token, *opening).run(task._replace(parts=parts))


def _stint(device: str, token: str, launch: bytes, may_lower_precision: bool) -> Stint:
    with _opening:
        if token not in _stints:
            if len(_stints) >= _MOST_STINTS:
                del _stints[next(iter(_stints))]
            _stints[token] = LocalWorker(registry.device(device)).open(
                serialisation.unpack_launch(launch), may_lower_precision=may_lower_precision
            )
        return _stints[token]


def close(token: str) -> None:
    _stints.pop(token, None)
