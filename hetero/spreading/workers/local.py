"""A device of this process as a worker."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from hetero.backends.cores import usable_cores
from hetero.compiler.signature import canonical
from hetero.language.errors import DeviceError
from hetero.lists import reserving
from hetero.primitives import copying
from hetero.runtime.arguments.flattening import AnyArray
from hetero.runtime.device.devices import Device, state_of
from hetero.runtime.launch.launch import Launch
from hetero.runtime.launch.plan import LaunchPlan
from hetero.runtime.launch.submit import check_runnable, load, submit
from hetero.runtime.memory.storage import Region, Storage
from hetero.runtime.streams import stream_state_of, without_final_event
from hetero.spreading.tiling.list_results import Yield
from hetero.spreading.workers.interface import Part, Phase, Result, Stint, Task, Worker
from hetero.spreading.workers.lanes import check_interrupt
from hetero.spreading.workers.tile_copier import Load, TileCopier

_MOST_LANES = 8  # each feeds a GPU from pageable memory at one core's speed

# Their pinned buffers take long to make.
_spare_copiers: dict[Device, list[TileCopier]] = defaultdict(list)


class LocalWorker(Worker):
    def __init__(self, device: Device) -> None:
        self.device, self.name = device, device.name
        self.works_in_place = state_of(device).hardware.compiler.shares_host_memory
        self.lanes = (
            max(3, min(_MOST_LANES, usable_cores() // 2))
            if state_of(device).properties.is_gpu
            else 2
        )
        self.is_local_gpu = state_of(device).properties.is_gpu
        self.memory = min(
            device.memory * 3 // 4, state_of(device).properties.largest_allocation * 3
        )

    def open(self, launch: Launch, *, may_lower_precision: bool) -> Stint:
        if not self.device.supports_float64:
            if launch.specialisation.uses_float64 and not may_lower_precision:
                raise DeviceError(f"`{launch.name}` uses float64, which {self.device} lacks.")
            launch = launch.without_float64()
        check_runnable(launch, self.device)
        return _LocalStint(self.device, launch)

    def call(self, function: Callable[[Any], Any], item: Any) -> Any:
        with _copier(self.device) as copier:
            try:
                with copier.stream:
                    result = function(item)
            except BaseException:
                stream_state_of(copier.stream).forget_failures()
                raise
            copier.stream.synchronize()
        return result


@contextmanager
def _copier(device: Device) -> Iterator[TileCopier]:
    """One that was in use when something went wrong is dropped."""
    state_of(device).hardware.check_usable()
    spares = _spare_copiers[device]
    try:
        copier = spares.pop()
    except IndexError:
        copier = TileCopier(device)
    yield copier
    spares.append(copier)


class _LocalStint(Stint):
    def __init__(self, device: Device, launch: Launch) -> None:
        self._device, self._launch = device, launch
        self._spare_buffers: list[dict[int, Storage]] = []  # a set for each tile in flight
        self._shared: dict[int, Storage] = {}
        self._sharing = threading.Lock()
        # On the CPU, a second tile at once would be one more thread than it may use.
        is_host = state_of(device).hardware.compiler.shares_host_memory
        self._computing = threading.Lock() if is_host else nullcontext()

    def run(self, task: Task) -> Result:
        try:
            buffers = self._spare_buffers.pop()
        except IndexError:
            buffers = {}
        with _copier(self._device) as copier, without_final_event(copier.stream):
            result = _Trip(self, task, copier, buffers).run()
        self._spare_buffers.append(buffers)
        return result

    def close(self) -> None:
        self._spare_buffers, self._shared = [], {}


class _Trip:
    """One tile's way through a device."""

    def __init__(
        self, stint: _LocalStint, task: Task, copier: TileCopier, buffers: dict[int, Storage]
    ) -> None:
        self.stint, self.task, self.copier, self.buffers = stint, task, copier, buffers
        self.device, self.stream = copier.device, stream_state_of(copier.stream)
        self.phases: list[Phase] = []

    def run(self) -> Result:
        regions, launch = self._upload_all()
        yields = self._collect(launch) if self.task.requests else self._compute(launch)
        self._download(regions)
        return Result(self.phases, yields)

    def _upload_all(self) -> tuple[dict[int, Region], Launch]:
        launch, parts = self.stint._launch, self.task.parts
        storages = {leaf: self._storage_for(leaf, part) for leaf, part in parts.items()}
        pieces = {leaf: part.piece for leaf, part in parts.items() if not part.is_shared}
        loads = [
            (storages[leaf].memory, each.host) for leaf, each in pieces.items() if each.is_uploaded
        ]
        with self._phase("upload", loads):
            self.copier.upload(loads)
        regions = {
            leaf: Region(
                storages[leaf],
                canonical(piece.host.dtype),
                launch.arguments.arrays[leaf].shape,
                piece.strides,
                piece.offset,
            )
            for leaf, (piece, _, _) in parts.items()
        }
        arrays: dict[int, AnyArray] = {**launch.arguments.arrays, **regions}
        return regions, launch.narrowed(self.task.box, arrays)

    def _compute(self, launch: Launch) -> tuple[Yield, ...]:
        layout = LaunchPlan(launch, state_of(self.device).hardware.compiler)
        load(layout, self.device)  # compiling is no part of the work
        with self._computing():
            submit(launch, self.device, layout)
            self.stream.wait()
        return ()

    def _collect(self, launch: Launch) -> tuple[Yield, ...]:
        """If a list turns out too short, the tile starts again from its uploads."""

        def undo() -> None:
            self.phases.pop()  # the wasted attempt is reported as part of the upload
            self._upload_all()

        attempt = reserving.run_until_it_fits(
            launch, self.device, self.task.requests, undo, self._computing
        )
        if attempt.is_over_limit:
            return tuple(Yield(each.total, []) for each in attempt.appended)
        return tuple(
            Yield(each.total, list(map(copying.to_host, each.filled()[:2])))
            for each in attempt.appended
        )

    @contextmanager
    def _computing(self) -> Iterator[None]:
        with self.stint._computing, self._phase("compute"):
            yield

    def _download(self, regions: dict[int, Region]) -> None:
        parts = {leaf: part for leaf, part in self.task.parts.items() if part.piece.is_downloaded}
        loads = [
            (
                regions[leaf].storage.memory,
                piece.host if is_direct else np.empty(piece.host.shape, regions[leaf].dtype),
            )
            for leaf, (piece, _, is_direct) in parts.items()
        ]
        with self._phase("download", loads):
            self.copier.download(loads)
            for part, (_, landing) in zip(parts.values(), loads, strict=True):
                if not part.is_direct:
                    part.piece.host[...] = landing

    @contextmanager
    def _phase(self, name: str, loads: Sequence[Load] = ()) -> Iterator[None]:
        """A tile has at most one of each, so a later one of a name extends the earlier."""
        check_interrupt()  # the caller may have its arrays back
        start, nbytes = time.perf_counter(), sum(host.nbytes for _, host in loads)
        yield
        if self.phases and self.phases[-1].name == name:
            _, start, _, earlier = self.phases.pop()
            nbytes += earlier
        if nbytes or name == "compute":
            self.phases.append(Phase(name, start, time.perf_counter(), nbytes))

    def _storage_for(self, leaf: int, part: Part) -> Storage:
        """That of a shared array is filled."""
        host, shared = part.piece.host, self.stint._shared
        if not part.is_shared:
            if leaf not in self.buffers or self.buffers[leaf].memory.nbytes < host.nbytes:
                self.buffers.pop(leaf, None)
                self.buffers[leaf] = self._allocate(host.nbytes)
            return self.buffers[leaf]
        with self.stint._sharing:
            if leaf not in shared:
                storage = self._allocate(host.nbytes)
                with self._phase("upload", loads := [(storage.memory, host)]):
                    self.copier.upload(loads)
                shared[leaf] = storage
            return shared[leaf]

    def _allocate(self, nbytes: int) -> Storage:
        storage = Storage(self.device, nbytes, is_exact=True)
        self.stream.drain()  # every later use is waited for too, so none needs ordering
        return storage
