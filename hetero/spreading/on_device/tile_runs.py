"""Runs tiles on a device of this process: their uploads, their kernels and their downloads."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from hetero.arrays.array import Array
from hetero.backends.interface import Memory
from hetero.compiler.signature import canonical
from hetero.lists import reserving
from hetero.primitives import copying
from hetero.runtime.device.devices import Device, state_of
from hetero.runtime.device.stream_state import StreamState
from hetero.runtime.launch.launch import Launch
from hetero.runtime.memory.storage import Region, Storage, address_of
from hetero.runtime.streams import stream_state_of
from hetero.runtime.support.packings import dense_strides
from hetero.spreading.on_device import held
from hetero.spreading.on_device.stage_launches import Movables, StageLaunch
from hetero.spreading.on_device.time_steps import TimeStep
from hetero.spreading.tiling.list_results import TileEntries
from hetero.spreading.workers.interface import (
    ArrayPart,
    HaloSends,
    JobWork,
    Scalars,
    TilePhase,
    TileResult,
    TileRunner,
    TileTask,
)
from hetero.spreading.workers.threads import check_interrupt
from hetero.spreading.workers.tile_copier import TileCopier, TileCopy, borrowed_copier

_Kernels = list[Callable[[StreamState], object]]


class LocalTileRunner(TileRunner):
    """Holds the device memory and the planned launches that the tiles of one job reuse or share."""

    def __init__(self, device: Device, work: JobWork) -> None:
        self._device, self.work = device, work
        self._spare_buffers: list[dict[int, Storage]] = []  # a set for each tile in flight
        self._movables: list[Movables] = [{} for _ in work.stages]
        self.shared: dict[int, Storage] = {}
        self.sharing = threading.Lock()
        # One tile already uses all the threads that the CPU is allowed, so its tiles take turns.
        self.is_host = state_of(device).hardware.compiler.shares_host_memory
        self.computing: AbstractContextManager[Any] = (
            threading.Lock() if self.is_host else nullcontext()
        )

    def run(self, task: TileTask) -> TileResult:
        return self.run_resident(task, [{}] * len(self.work.stages))

    def run_resident(self, task: TileTask, scalars: Scalars) -> TileResult:
        try:
            buffers = self._spare_buffers.pop()
        except IndexError:
            buffers = {}
        with borrowed_copier(self._device) as copier:
            result = _TileRun(self, task, copier, buffers).run(scalars)
        self._spare_buffers.append(buffers)
        return result

    def time_step(self, tasks: Sequence[TileTask], sends: HaloSends) -> TimeStep:
        return TimeStep(self._device, tasks, self.launches)

    def launches(
        self, task: TileTask, storages: dict[int, Storage]
    ) -> list[tuple[int, StageLaunch]]:
        """The launches of a tile in order, each with the number of its stage."""
        return [
            (
                number,
                StageLaunch(
                    self.work.stages[number], box, task.parts, storages, self._movables[number]
                ),
            )
            for number, boxes in enumerate((*task.earlier, [task.box]))
            for box in boxes
        ]

    def close(self) -> None:
        self._spare_buffers, self.shared = [], {}


class _TileRun:
    """Runs one tile on a device, and times its upload, its kernels and its download."""

    def __init__(
        self,
        runner: LocalTileRunner,
        task: TileTask,
        copier: TileCopier,
        buffers: dict[int, Storage],
    ) -> None:
        self.runner, self.task, self.copier, self.buffers = runner, task, copier, buffers
        self.device, self.stream = copier.device, stream_state_of(copier.stream)
        self.phases: list[TilePhase] = []
        self.storages: dict[int, Storage] = {}
        self.in_use: list[object] = []  # what must live until the tile has ended

    def run(self, scalars: Scalars) -> TileResult:
        task, finish, finished = self.task, self.runner.work.finish, None
        entries: tuple[TileEntries, ...] = ()
        if task.parts:
            self.storages = {slot: self._storage_for(slot, e) for slot, e in task.parts.items()}
            self._upload()
        launches = self.runner.launches(task, self.storages)
        last = launches.pop()[1].launch(scalars[-1]) if finish or task.requests else None
        # Compile first, so that this is not timed as computing.
        kernels = [each.compiled(self.device, scalars[number]) for number, each in launches]
        if last and task.requests:
            entries = self._collect(kernels, last)
        else:
            with self.runner.computing:
                check_interrupt()
                start = time.perf_counter()
                self._submit(kernels)
                finished = finish(self._tile_of(last), task.carry) if finish and last else None
                self.stream.wait()
                self.phases.append(TilePhase("compute", start, time.perf_counter(), 0))
        if task.parts:
            self._download()
        return TileResult(self.phases, entries, finished)

    def _upload(self) -> None:
        copies, moved, start = [], 0, time.perf_counter()
        for slot, part in self.task.parts.items():
            if part.halos:
                moved += held.gather(self._packed(slot), part.halos, self.in_use)
            elif part.is_cleared:
                copying.fill(self._packed(slot), 0)
            elif part.piece.is_uploaded and not (part.is_shared or self._works_in(part)):
                copies.append((self.storages[slot].memory, part.piece.host))
        self._note("upload", start, moved)
        if copies:
            with self._phase("upload", copies):
                self.copier.upload(copies)

    def _packed(self, slot: int) -> Region:
        host = self.task.parts[slot].piece.host
        strides = dense_strides(host.shape, host.itemsize)
        return Region(self.storages[slot], canonical(host.dtype), host.shape, strides)

    def _submit(self, kernels: _Kernels) -> None:
        for kernel in kernels:
            kernel(self.stream)

    def _tile_of(self, launch: Launch) -> Any:
        """The elements of the launch's last array that have the tile's ids as their indices."""
        leaf, slot = max(self.runner.work.stages[-1].slots.items())
        array, origin = launch.arguments.arrays[leaf], list(self.task.box.origin)
        for axis, after, length in getattr(self.task.parts.get(slot), "holes", ()):
            origin[axis] -= length * (origin[axis] >= after)
        index = tuple(slice(e, e + n) for e, n in zip(origin, self.task.box.extent, strict=True))
        return Array(array.part(index)) if isinstance(array, Region) else array[index]

    def _collect(self, earlier: _Kernels, launch: Launch) -> tuple[TileEntries, ...]:
        """Run a tile that appends to lists, and return its entries.

        If a list overflows, uploading the parts again undoes what the failed attempt wrote.
        """

        def undo() -> None:
            self.phases.pop()  # the wasted attempt is reported as part of the upload
            self._upload()
            self._submit(earlier)

        self._submit(earlier)
        attempt = reserving.run_until_it_fits(
            launch,
            self.device,
            self.task.requests,
            undo,
            self._computing,
        )
        if attempt.is_over_limit:
            return tuple(TileEntries(each.total, []) for each in attempt.appended)
        return tuple(
            TileEntries(each.total, list(map(copying.to_host, each.filled()[:2])))
            for each in attempt.appended
        )

    @contextmanager
    def _computing(self) -> Iterator[None]:
        with self.runner.computing:
            check_interrupt()
            start = time.perf_counter()
            yield
            self.phases.append(TilePhase("compute", start, time.perf_counter(), 0))

    def _download(self) -> None:
        """Copy the written parts back to the host.

        A part that is not `is_direct` goes to a temporary array first. If the device fails halfway,
        the user's array is then still intact for another worker.
        """
        parts = {
            slot: part
            for slot, part in self.task.parts.items()
            if part.piece.is_downloaded and not self._works_in(part)
        }
        if not parts:
            return
        copies = [
            (
                self.storages[slot].memory,
                piece.host
                if is_direct
                else np.empty(piece.host.shape, canonical(piece.host.dtype)),
            )
            for slot, (piece, _, is_direct, *_) in parts.items()
        ]
        with self._phase("download", copies):
            self.copier.download(copies)
            for part, (_, target) in zip(parts.values(), copies, strict=True):
                if not part.is_direct:
                    part.piece.host[...] = target

    @contextmanager
    def _phase(self, name: str, copies: Sequence[TileCopy]) -> Iterator[None]:
        check_interrupt()  # after Ctrl-C, the user's arrays must be left alone
        start = time.perf_counter()
        yield
        self._note(name, start, sum(host.nbytes for _, host in copies))

    def _note(self, name: str, start: float, nbytes: int) -> None:
        """Record a copy that has just ended. Two in a row with one name are recorded as one."""
        if nbytes:
            if self.phases and self.phases[-1].name == name:
                _, start, _, earlier = self.phases.pop()
                nbytes += earlier
            self.phases.append(TilePhase(name, start, time.perf_counter(), nbytes))

    def _works_in(self, part: ArrayPart) -> bool:
        """A tile with lists may need its old values again."""
        return part.is_private and self.runner.is_host and not self.task.requests

    def _storage_for(self, slot: int, part: ArrayPart) -> Storage:
        """Return device memory for a part. A shared part is uploaded here, by its first tile."""
        host, shared = part.piece.host, self.runner.shared
        if part.held:
            self.in_use.append(whole := held.part_named(part.held))
            return whole.region().storage
        if self._works_in(part):
            address, owner = address_of(host), host.reshape(-1).view(np.uint8)
            return held.storage_over(self.device, Memory(address, address, host.nbytes, owner))
        if not part.is_shared:
            if slot not in self.buffers or self.buffers[slot].memory.nbytes < host.nbytes:
                self.buffers.pop(slot, None)
                self.buffers[slot] = self._allocate(host.nbytes)
            return self.buffers[slot]
        with self.runner.sharing:
            if slot not in shared:
                storage = self._allocate(host.nbytes)
                with self._phase("upload", copies := [(storage.memory, host)]):
                    self.copier.upload(copies)
                shared[slot] = storage
            return shared[slot]

    def _allocate(self, nbytes: int) -> Storage:
        storage = Storage(self.device, nbytes, is_exact=True)
        self.stream.drain()  # tiles wait for each step, so no events are needed after this
        return storage
