"""What runs tiles and tasks, and the kind that is a device of this process."""

import sys
import threading
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from hetero.backends.cores import usable_cores
from hetero.compiler.signature import canonical
from hetero.language.errors import DeviceError
from hetero.lists import reserving
from hetero.primitives import copying
from hetero.runtime.arguments import AnyArray
from hetero.runtime.devices import Device
from hetero.runtime.launch import Box, Launch
from hetero.runtime.staging import Layout, Piece
from hetero.runtime.storage import Region, Storage
from hetero.runtime.submit import check_runnable, load, submit
from hetero.spreading.courier import Courier
from hetero.spreading.harvest import Request, Yield

_MOST_LANES = 12  # each feeds a GPU from pageable memory at one core's speed

# Their pinned buffers take long to make.
_spare_couriers: dict[Device, list[Courier]] = defaultdict(list)


class Part(NamedTuple):
    """What one tile needs of one array."""

    piece: Piece
    is_shared: bool  # every tile reads it
    is_direct: bool  # a download that fails halfway does no harm to it


class Task(NamedTuple):
    box: Box
    parts: dict[int, Part]  # by leaf; any other array is used in place
    requests: tuple[Request, ...] = ()  # for each list


class Phase(NamedTuple):
    name: str
    start: float
    end: float
    nbytes: int


class Result(NamedTuple):
    phases: list[Phase]
    host_seconds: float = 0  # that a core spent on feeding the device
    yields: tuple[Yield, ...] = ()


class Session(ABC):
    """A worker's state for one launch."""

    @abstractmethod
    def run(self, task: Task) -> Result:
        """The parts' hosts get what is written: all of it, or if this raises, nothing that matters.

        Several threads call this at once.
        """

    def abandon(self) -> None:  # noqa: B027
        """Nobody needs the tiles in flight any more."""

    @abstractmethod
    def close(self) -> None: ...


class Worker(ABC):
    name: str
    lanes: int  # tiles that it likes to have in flight
    memory: int  # that it may use for them
    works_in_place = False
    shortest_tile = 4e-3  # seconds, beside which handing one out costs little

    @abstractmethod
    def open(self, launch: Launch, *, may_lower_precision: bool) -> Session: ...

    @abstractmethod
    def call(self, function: Callable[[Any], Any], item: Any) -> Any:
        """With its device current, and a stream of its own, which is waited for."""

    def abandon(self) -> None:  # noqa: B027
        """Nobody needs the calls in flight any more."""


class LocalWorker(Worker):
    def __init__(self, device: Device) -> None:
        self.device, self.name = device, device.name
        self.works_in_place = device._hardware.compiler.shares_host_memory
        self.lanes = (
            max(3, min(_MOST_LANES, usable_cores() * 3 // 4)) if device._facts.is_gpu else 2
        )
        self.memory = min(device.memory * 3 // 4, device._facts.largest_allocation * 3)

    def open(self, launch: Launch, *, may_lower_precision: bool) -> Session:
        if not self.device.supports_float64:
            if launch.specialisation.uses_float64 and not may_lower_precision:
                raise DeviceError(f"`{launch.name}` uses float64, which {self.device} lacks.")
            launch = launch.without_float64()
        check_runnable(launch, self.device)
        return _LocalSession(self.device, launch)

    def call(self, function: Callable[[Any], Any], item: Any) -> Any:
        with _courier(self.device) as courier:
            try:
                with courier.stream:
                    result = function(item)
            except BaseException:
                courier.stream._own.forget_failures()
                raise
            courier.stream.synchronize()
        return result


@contextmanager
def _courier(device: Device) -> Iterator[Courier]:
    """One that was in use when something went wrong is dropped."""
    device._hardware.check_usable()
    spares = _spare_couriers[device]
    try:
        courier = spares.pop()
    except IndexError:
        courier = Courier(device)
    yield courier
    spares.append(courier)


class _LocalSession(Session):
    def __init__(self, device: Device, launch: Launch) -> None:
        self._device, self._launch = device, launch
        self._spare_buffers: list[dict[int, Storage]] = []  # a set for each tile in flight
        self._shared: dict[int, Storage] = {}
        self._sharing = threading.Lock()
        # On the CPU, a second tile at once would be one more thread than it may use.
        is_host = device._hardware.compiler.shares_host_memory
        self._computing = threading.Lock() if is_host else nullcontext()

    def run(self, task: Task) -> Result:
        try:
            buffers = self._spare_buffers.pop()
        except IndexError:
            buffers = {}
        with _courier(self._device) as courier, courier.stream._unmarked():
            result = _Trip(self, task, courier, buffers).run()
        self._spare_buffers.append(buffers)
        return result

    def close(self) -> None:
        self._spare_buffers, self._shared = [], {}


class _Trip:
    """One tile's way through a device."""

    def __init__(
        self, session: _LocalSession, task: Task, courier: Courier, buffers: dict[int, Storage]
    ) -> None:
        self.session, self.task, self.courier, self.buffers = session, task, courier, buffers
        self.device, self.channel = courier.device, courier.stream._own
        self.phases: list[Phase] = []
        self.nbytes, self.host_seconds = 0, 0.0

    def run(self) -> Result:
        regions, launch = self._upload_all()
        yields = self._collect(launch) if self.task.requests else self._compute(launch)
        with self._phase("download"):
            parts = {
                leaf: part for leaf, part in self.task.parts.items() if part.piece.is_downloaded
            }
            arrived = [self._download(part, regions[leaf]) for leaf, part in parts.items()]
            for part, landing in zip(parts.values(), arrived, strict=True):
                if not part.is_direct:
                    part.piece.host[...] = landing
        return Result(self.phases, self.host_seconds, yields)

    def _upload_all(self) -> tuple[dict[int, Region], Launch]:
        launch = self.session._launch
        with self._phase("upload"):
            regions = {leaf: self._upload(leaf, part) for leaf, part in self.task.parts.items()}
        arrays: dict[int, AnyArray] = {**launch.arguments.arrays, **regions}
        return regions, launch.narrowed(self.task.box, arrays)

    def _compute(self, launch: Launch) -> tuple[Yield, ...]:
        layout = Layout(launch, self.device._hardware.compiler)
        load(layout, self.device)  # compiling is no part of the work
        with self.session._computing, self._phase("compute"):
            submit(launch, self.device, layout)
            self.channel.wait()
        return ()

    def _collect(self, launch: Launch) -> tuple[Yield, ...]:
        """If a list turns out too short, the tile starts again from its uploads."""
        requests = self.task.requests
        capacities = reserving.modest([each.capacity for each in requests], launch, self.device)
        while True:
            with self.session._computing, self._phase("compute"):
                attempt = reserving.attempt(launch, self.device, capacities)
            pairs = list(zip(attempt.batches, requests, strict=True))
            if any(batch.total > request.most for batch, request in pairs):
                return tuple(Yield(batch.total, []) for batch in attempt.batches)
            if attempt.is_whole:
                sys.stdout.writelines(attempt.printed)
                return tuple(
                    Yield(each.total, list(map(copying.to_host, each.filled()[:2])))
                    for each in attempt.batches
                )
            capacities, self.phases = attempt.capacities(), []
            self._upload_all()

    @contextmanager
    def _phase(self, name: str) -> Iterator[None]:
        self.nbytes, start = 0, time.perf_counter()
        yield
        if self.nbytes or name == "compute":
            self.phases.append(Phase(name, start, time.perf_counter(), self.nbytes))

    def _upload(self, leaf: int, part: Part) -> Region:
        piece, shared = part.piece, self.session._shared
        if part.is_shared:
            with self.session._sharing:
                if leaf not in shared:
                    shared[leaf] = self._filled(self._allocate(piece), piece)
            storage = shared[leaf]
        else:
            if leaf not in self.buffers or self.buffers[leaf].memory.nbytes < piece.host.nbytes:
                self.buffers.pop(leaf, None)
                self.buffers[leaf] = self._allocate(piece)
            storage = self._filled(self.buffers[leaf], piece)
        shape = self.session._launch.arguments.arrays[leaf].shape
        return Region(storage, canonical(piece.host.dtype), shape, piece.strides, piece.offset)

    def _allocate(self, piece: Piece) -> Storage:
        storage = Storage(self.device, piece.host.nbytes, is_exact=True)
        self.channel.drain()  # every later use is waited for too, so none needs ordering
        return storage

    def _filled(self, storage: Storage, piece: Piece) -> Storage:
        if piece.is_uploaded:
            with self._moving(piece.host):
                self.courier.upload(storage.memory, piece.host)
        return storage

    def _download(self, part: Part, region: Region) -> Any:
        host = part.piece.host
        landing = host if part.is_direct else np.empty(host.shape, region.dtype)
        with self._moving(landing):
            self.courier.download(landing, region.storage.memory)
        return landing

    @contextmanager
    def _moving(self, host: Any) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.nbytes += host.nbytes
        if self.device._facts.is_gpu:  # even from pinned memory, it competes for the bandwidth
            self.host_seconds += time.perf_counter() - start
