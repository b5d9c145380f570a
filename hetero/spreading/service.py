"""What a Dask worker does for `remote.py`."""

import threading
import traceback
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np

from hetero.compiler.signature import canonical
from hetero.runtime import registry
from hetero.runtime.storage import HostArray
from hetero.spreading import portable
from hetero.spreading.local import LocalWorker
from hetero.spreading.workers import Part, Result, Stint

_MOST_STINTS = 16  # a client that dies never closes its own

_stints: dict[str, Stint] = {}
_opening = threading.Lock()


class Parcel:
    """Dask would look inside a container for its own tasks, and treat an exception as its own."""

    def __init__(self, contents: Any, *, is_error: bool = False) -> None:
        self._contents, self._is_error = contents, is_error

    def opened(self) -> Any:
        if self._is_error:
            raise self._contents
        return self._contents


def guarded(function: Callable[..., Any], *arguments: Any) -> Parcel:
    try:
        return Parcel(
            function(*(each.opened() if isinstance(each, Parcel) else each for each in arguments))
        )
    except Exception as error:
        error.add_note(
            f"On a Dask worker:\n{''.join(traceback.format_tb(error.__traceback__)[-1:])}"
        )
        return Parcel(error, is_error=True)


def describe() -> list[tuple[str, int]]:
    named = registry.current_device()
    workers = map(LocalWorker, [named] if named else registry.physical_devices())
    return [(each.name, each.memory) for each in workers]


def call(device: str, function: bytes, item: Any) -> bytes:
    """A result that cannot be pickled is the task's failure, not the worker's."""
    result = LocalWorker(registry.device(device)).call(portable.unpack_function(function), item)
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
                portable.unpack_launch(launch), may_lower_precision=may_lower_precision
            )
        return _stints[token]


async def close(token: str) -> None:
    _stints.pop(token, None)
