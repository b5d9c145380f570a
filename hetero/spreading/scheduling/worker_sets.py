"""Turns a `devices` argument into workers, and keeps a record of those that fail."""

import inspect
import sys
import warnings
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

from hetero.language.errors import DeviceError, KernelWarning
from hetero.runtime import registry
from hetero.runtime.device.devices import Device
from hetero.spreading.workers import remote
from hetero.spreading.workers.interface import Worker, WorkerUnavailableError
from hetero.spreading.workers.local import LocalWorker

_MOST_TRIES = 3


class WorkerSet:
    """The workers that `devices` stands for: fixed local ones, or those of a Dask cluster."""

    def __init__(self, devices: Any) -> None:
        distributed = sys.modules.get("distributed")
        self._cluster, self._workers = None, list[Worker]()
        if distributed and isinstance(devices, distributed.Client):
            self._cluster = remote.Cluster(devices)
        else:
            self._workers = list(map(LocalWorker, _listed(devices)))

    @property
    def is_remote(self) -> bool:
        return bool(self._cluster)

    def workers(self) -> list[Worker]:
        return self._cluster.workers() if self._cluster else self._workers

    def new_workers(self, known: Collection[Worker], *, wait: bool) -> list[Worker]:
        """Return the workers of a Dask cluster that were added, restarted or resumed.

        Those in `known` are left out. With `wait`, this blocks for as long as one may still come.
        """
        return self._cluster.new_workers(known, wait=wait) if self._cluster else []

    def check(self) -> None:
        """Raise `DeviceError` if no worker can be reached any more, since the client is closed."""
        if self._cluster:
            self._cluster.membership.check_client()


def _listed(devices: Any) -> list[Device]:
    """Return the local devices that `devices` names, each once, or raise a helpful error."""
    if devices is None:
        return registry.physical_devices()
    address = getattr(devices, "scheduler_address", devices)
    if isinstance(address, str) and "://" in address:
        raise DeviceError(
            f"devices is {devices!r}, but a Dask cluster is reached through a client. Pass "
            f"dask.distributed.Client({address!r})."
        )
    if isinstance(devices, str | Device):
        devices = [devices]
    if isinstance(devices, tuple) and all(isinstance(each, int) for each in devices or [""]):
        raise TypeError(f"devices cannot be {devices}. A tile goes by name: tile={devices}.")
    if not isinstance(devices, Iterable):
        raise TypeError(
            f"devices must be a list of devices or a dask.distributed.Client, not {devices!r}."
        )
    if not (listed := list(dict.fromkeys(map(registry.device, devices)))):
        raise ValueError("devices is empty. Name at least one, or leave it out for all.")
    return listed


class FailureLog:
    """Records why workers failed during one run, for the warnings and the final error.

    Workers are identified by name, and tiles or items by number.
    """

    def __init__(self) -> None:
        self._causes: dict[str, Exception] = {}
        self._unavailable: dict[str, Exception] = {}  # left in good order, so no warning
        self._told: set[str] = set()
        self._tries: Counter[int] = Counter()

    def add(self, name: str, cause: Exception, number: int | None = None) -> None:
        """Record a failure. `number` is the tile or the item that the worker had, if any."""
        if isinstance(cause, WorkerUnavailableError):
            record = self._causes if cause.is_failure else self._unavailable
            record.setdefault(name, DeviceError(*cause.args))  # a traceback would keep its data
        else:
            self._causes.setdefault(name, cause)
            self._tries.update([] if number is None else [number])

    def clear(self, number: int) -> None:
        """Forget the failures on a tile or an item that has now succeeded, so was not to blame."""
        self._tries.pop(number, None)

    @property
    def allows_new_workers(self) -> bool:
        """False once three workers have failed on the same unfinished tile or item.

        That piece of work probably kills any worker, so waiting for Dask to replace them would go
        on for ever.
        """
        return max(list(self._tries.values()), default=0) < _MOST_TRIES

    def warn(self, what: str) -> None:
        """Warn once about each failed worker. `what` names its work, such as "its tiles"."""
        for name, cause in list(self._causes.items()):
            if name not in self._told:
                self._told.add(name)
                message = f"{name} failed, and the other devices took over {what}. {_worded(cause)}"
                warnings.warn(message, KernelWarning, stacklevel=depth_of_user())

    def error(self, subject: str) -> Exception:
        """Return the error to raise when no worker is left. It lists the cause for each."""
        causes = list((self._unavailable | self._causes).items())
        lines = [f"  {name}: {_worded(cause)}" for name, cause in causes]
        is_memory = all(isinstance(cause, MemoryError) for _, cause in causes)
        kind = OutOfMemoryError if is_memory else DeviceError
        error = kind("\n".join([f"{subject} failed on every device.", *lines]))
        error.__cause__ = causes[-1][1]
        return error


class OutOfMemoryError(DeviceError, MemoryError):
    """Every device has run out of memory."""


def _worded(cause: Exception) -> str:
    return f"{type(cause).__name__}: {cause}"


def depth_of_user() -> int:
    """Return the `stacklevel` that makes a warning point at the user's own line."""
    frame, depth = inspect.currentframe(), 0
    while frame and frame.f_back and frame.f_globals.get("__name__", "").startswith("hetero."):
        frame, depth = frame.f_back, depth + 1
    return depth
