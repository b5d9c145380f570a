"""Runs tiles and tasks on a device of this process."""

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
from hetero.spreading.tiling.list_results import TileEntries
from hetero.spreading.workers.interface import (
    ArrayPart,
    TilePhase,
    TileResult,
    TileRunner,
    TileTask,
    Worker,
)
from hetero.spreading.workers.threads import check_interrupt
from hetero.spreading.workers.tile_copier import TileCopier, TileCopy

_MOST_IN_FLIGHT = 8  # each tile's thread can feed a GPU only as fast as one core copies

# Copiers are kept between launches, because their pinned buffers take long to allocate.
_spare_copiers: dict[Device, list[TileCopier]] = defaultdict(list)


class LocalWorker(Worker):
    def __init__(self, device: Device) -> None:
        self.device, self.name = device, device.name
        state = state_of(device)
        self.works_in_place = state.hardware.compiler.shares_host_memory
        self.is_local_gpu = state.properties.is_gpu
        on_gpu = max(3, min(_MOST_IN_FLIGHT, usable_cores() // 2))
        self.most_in_flight = on_gpu if self.is_local_gpu else 2
        self.memory = min(device.memory * 3 // 4, state.properties.largest_allocation * 3)

    def open(self, launch: Launch, *, may_lower_precision: bool) -> TileRunner:
        if not self.device.supports_float64:
            if launch.specialisation.uses_float64 and not may_lower_precision:
                raise DeviceError(f"`{launch.name}` uses float64, which {self.device} lacks.")
            launch = launch.without_float64()
        check_runnable(launch, self.device)
        return _LocalTileRunner(self.device, launch)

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
    """Lend a copier, with its stream, to the calling thread. After an error it is not reused."""
    state_of(device).hardware.check_usable()
    spares = _spare_copiers[device]
    try:
        copier = spares.pop()
    except IndexError:
        copier = TileCopier(device)
    yield copier
    spares.append(copier)


class _LocalTileRunner(TileRunner):
    """Holds the device memory that the tiles of one launch reuse or share."""

    def __init__(self, device: Device, launch: Launch) -> None:
        self._device, self.launch = device, launch
        self._spare_buffers: list[dict[int, Storage]] = []  # a set for each tile in flight
        self.shared: dict[int, Storage] = {}
        self.sharing = threading.Lock()
        # One tile already uses all the threads that the CPU is allowed, so its tiles take turns.
        is_host = state_of(device).hardware.compiler.shares_host_memory
        self.computing = threading.Lock() if is_host else nullcontext()

    def run(self, task: TileTask) -> TileResult:
        try:
            buffers = self._spare_buffers.pop()
        except IndexError:
            buffers = {}
        with _copier(self._device) as copier, without_final_event(copier.stream):
            result = _TileRun(self, task, copier, buffers).run()
        self._spare_buffers.append(buffers)
        return result

    def close(self) -> None:
        self._spare_buffers, self.shared = [], {}


class _TileRun:
    """Runs one tile on a device, and times its upload, its kernel and its download."""

    def __init__(
        self,
        runner: _LocalTileRunner,
        task: TileTask,
        copier: TileCopier,
        buffers: dict[int, Storage],
    ) -> None:
        self.runner, self.task, self.copier, self.buffers = runner, task, copier, buffers
        self.device, self.stream = copier.device, stream_state_of(copier.stream)
        self.phases: list[TilePhase] = []

    def run(self) -> TileResult:
        regions, launch = self._upload_all()
        entries = self._collect(launch) if self.task.requests else self._compute(launch)
        self._download(regions)
        return TileResult(self.phases, entries)

    def _upload_all(self) -> tuple[dict[int, Region], Launch]:
        """Upload the tile's parts. Return them by leaf, and a launch of just this tile."""
        launch, parts = self.runner.launch, self.task.parts
        storages = {leaf: self._storage_for(leaf, part) for leaf, part in parts.items()}
        pieces = {leaf: part.piece for leaf, part in parts.items() if not part.is_shared}
        copies = [
            (storages[leaf].memory, each.host) for leaf, each in pieces.items() if each.is_uploaded
        ]
        with self._phase("upload", copies):
            self.copier.upload(copies)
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

    def _compute(self, launch: Launch) -> tuple[TileEntries, ...]:
        plan = LaunchPlan(launch, state_of(self.device).hardware.compiler)
        load(plan, self.device)  # compile first, so that this is not timed as computing
        with self._computing():
            submit(launch, self.device, plan)
            self.stream.wait()
        return ()

    def _collect(self, launch: Launch) -> tuple[TileEntries, ...]:
        """Run a tile that appends to lists, and return its entries.

        If a list overflows, uploading the parts again undoes what the failed attempt wrote.
        """

        def undo() -> None:
            self.phases.pop()  # the wasted attempt is reported as part of the upload
            self._upload_all()

        attempt = reserving.run_until_it_fits(
            launch, self.device, self.task.requests, undo, self._computing
        )
        if attempt.is_over_limit:
            return tuple(TileEntries(each.total, []) for each in attempt.appended)
        return tuple(
            TileEntries(each.total, list(map(copying.to_host, each.filled()[:2])))
            for each in attempt.appended
        )

    @contextmanager
    def _computing(self) -> Iterator[None]:
        with self.runner.computing, self._phase("compute"):
            yield

    def _download(self, regions: dict[int, Region]) -> None:
        """Copy the written parts back to the host.

        A part that is not `is_direct` goes to a temporary array first. If the device fails halfway,
        the user's array is then still intact for another worker.
        """
        parts = {leaf: part for leaf, part in self.task.parts.items() if part.piece.is_downloaded}
        copies = [
            (
                regions[leaf].storage.memory,
                piece.host if is_direct else np.empty(piece.host.shape, regions[leaf].dtype),
            )
            for leaf, (piece, _, is_direct) in parts.items()
        ]
        with self._phase("download", copies):
            self.copier.download(copies)
            for part, (_, target) in zip(parts.values(), copies, strict=True):
                if not part.is_direct:
                    part.piece.host[...] = target

    @contextmanager
    def _phase(self, name: str, copies: Sequence[TileCopy] = ()) -> Iterator[None]:
        """Time the body as a phase of the tile. Two in a row with one name are recorded as one."""
        check_interrupt()  # after Ctrl-C, the user's arrays must be left alone
        start, nbytes = time.perf_counter(), sum(host.nbytes for _, host in copies)
        yield
        if self.phases and self.phases[-1].name == name:
            _, start, _, earlier = self.phases.pop()
            nbytes += earlier
        if nbytes or name == "compute":
            self.phases.append(TilePhase(name, start, time.perf_counter(), nbytes))

    def _storage_for(self, leaf: int, part: ArrayPart) -> Storage:
        """Return device memory for a part. A shared part is uploaded here, by its first tile."""
        host, shared = part.piece.host, self.runner.shared
        if not part.is_shared:
            if leaf not in self.buffers or self.buffers[leaf].memory.nbytes < host.nbytes:
                self.buffers.pop(leaf, None)
                self.buffers[leaf] = self._allocate(host.nbytes)
            return self.buffers[leaf]
        with self.runner.sharing:
            if leaf not in shared:
                storage = self._allocate(host.nbytes)
                with self._phase("upload", copies := [(storage.memory, host)]):
                    self.copier.upload(copies)
                shared[leaf] = storage
            return shared[leaf]

    def _allocate(self, nbytes: int) -> Storage:
        storage = Storage(self.device, nbytes, is_exact=True)
        self.stream.drain()  # tiles wait for each step, so no events are needed after this
        return storage
