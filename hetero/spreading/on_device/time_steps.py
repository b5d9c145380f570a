"""Repeats a launch on resident arrays with as little Python as may be.

A step can take less time than waking a thread does. So one thread drives all the devices, with
buffers and copies that are worked out once. Each device's queue gets the downloads of the halos
that others need, then its thick middle tile, and then its own halos with its thin edge tiles. So
the halos pass through the host while the middle computes.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hetero.backends.interface import Copy, DeviceEvent, Memory
from hetero.compiler.analysis.accesses import volume
from hetero.language.errors import CompileError
from hetero.primitives import copying
from hetero.runtime.device.devices import Device, scope, state_of
from hetero.runtime.device.reports import is_kernel_failure
from hetero.runtime.device.stream_state import StreamState
from hetero.runtime.device.timing import queue_copy
from hetero.runtime.launch.plan import Piece, as_bytes
from hetero.runtime.memory.storage import HostArray, Region, Storage
from hetero.spreading.on_device import held
from hetero.spreading.on_device.stage_launches import StageLaunch
from hetero.spreading.workers.interface import HaloPiece, Scalars, TilePhase, TileTask

Stages = Callable[[TileTask, dict[int, Storage]], list[tuple[int, StageLaunch]]]
_Arrival = Callable[[], HostArray]  # waits for a halo, and gives it in memory of its own

_abandoned: deque[object] = deque(maxlen=64)  # memory that a device may still be using
_streams: dict[Device, StreamState] = {}


def is_kernels_own(error: BaseException) -> bool:
    """After such an error the arrays stay in use, so all work on them must be waited for."""
    return isinstance(error, CompileError) or is_kernel_failure(error)


def _stream_for(device: Device) -> StreamState:
    """All time steps share it, so each follows the last with no wait. Threads must agree on it."""
    return _streams.get(device) or _streams.setdefault(device, state_of(device).take_stream())


class _Halo(NamedTuple):
    """Whole rows of another device's part, on their way to a tile's buffer."""

    request: Callable[[], _Arrival]
    to: Memory
    offset: int


class _Tile(NamedTuple):
    launches: list[tuple[int, StageLaunch]]  # each with the number of its stage
    copies: list[Copy]  # from the device's own parts
    halos: list[_Halo]
    cleared: list[Region]


class TimeStep:
    """One device's share of a launch. On a Dask worker, `receive` says how its halos come."""

    def __init__(
        self,
        device: Device,
        tasks: Sequence[TileTask],
        stages: Stages,
        address: str = "",
        receive: Callable[[HaloPiece], _Arrival] | None = None,
    ) -> None:
        self.device, self.stream, self.is_host = (
            device,
            _stream_for(device),
            state_of(device).is_host,
        )
        self._address, self._receive = address, receive
        self._buffers: dict[object, Storage] = {}
        self._kept: list[object] = []  # the memory that its copies and launches point into
        self.tiles = [self._prepared(task, stages) for task in tasks]

    def _prepared(self, task: TileTask, stages: Stages) -> _Tile:
        tile, storages = _Tile([], [], [], []), {}
        for slot, part in task.parts.items():
            nbytes = part.piece.host.nbytes
            if part.held:
                storages[slot] = held.storage_over(self.device, self._part(part.held).memory)
                continue
            # The tiles take turns with a buffer, if it is large enough.
            if slot not in self._buffers or self._buffers[slot].memory.nbytes < nbytes:
                self._buffers[slot] = self._allocate(nbytes)
            storages[slot] = storage = self._buffers[slot]
            if part.is_cleared:
                tile.cleared.append(Region(storage, np.dtype(np.uint8), (nbytes,), (1,)))
            for piece in part.halos:
                self._add_halo(tile, piece, storage.memory, part.piece)
        return tile._replace(launches=stages(task, storages))

    def _allocate(self, nbytes: int) -> Storage:
        scope.enter(self.device, self.stream)
        try:
            self._kept.append(storage := Storage(self.device, nbytes, is_exact=True))
        finally:
            scope.leave()
        return storage

    def _part(self, token: str) -> held.HeldPart:
        self._kept.append(part := held.part_named(token))
        return part

    def _add_halo(self, tile: _Tile, piece: HaloPiece, to: Memory, packed: Piece) -> None:
        offset = piece.to[0][0] * packed.strides[0] if piece.to else 0
        nbytes = volume(piece.window) * packed.host.itemsize
        source = self._part(piece.token) if piece.address == self._address else None
        if source and source.device is self.device:
            tile.copies.append(
                Copy(to, offset, source.memory, source.offset_of(piece.window), nbytes)
            )
        elif self._receive:
            tile.halos.append(_Halo(partial(self._receive, piece), to, offset))
        else:
            assert source
            tile.halos.append(
                _Halo(_download_of(source, source.offset_of(piece.window), nbytes), to, offset)
            )


def _download_of(source: held.HeldPart, start: int, nbytes: int) -> Callable[[], _Arrival]:
    state, stream = state_of(source.device), _stream_for(source.device)
    landing = state.hardware.allocate_pinned(nbytes)
    copy = Copy(landing, 0, source.memory, start, nbytes)

    def arrived(event: DeviceEvent) -> HostArray:
        stream.wait_until(event)
        return landing.copy()  # the next step's halo may land before this one has been uploaded

    def request() -> _Arrival:
        queue_copy(source.device, stream, copy, "halos")
        return landing.copy if state.is_host else partial(arrived, stream.queue.mark())

    return request


class StepRun:
    """One run of a `TimeStep`. Making it compiles what is new, and queues nothing."""

    def __init__(self, step: TimeStep, scalars: Scalars) -> None:
        self.step = step
        self._kernels = [
            [each.compiled(step.device, scalars[stage]) for stage, each in tile.launches]
            for tile in step.tiles
        ]
        self._phases: list[list[TilePhase]] = [[] for _ in step.tiles]
        self._starts = [0.0] * len(step.tiles)
        self._uploaded: list[HostArray] = []
        self._end: DeviceEvent | None = None

    @property
    def may_fail(self) -> bool:
        """Whether a queued kernel has a check left in."""
        return not self.step.stream.own.error_log.is_clear

    def request_halos(self) -> None:
        self._requested = time.perf_counter()
        self._arrivals = [[halo.request() for halo in tile.halos] for tile in self.step.tiles]

    def queue_middle(self) -> None:
        self._queue(has_halos=False)

    def queue_edges(self) -> None:
        self._queue(has_halos=True)
        self._end = None if self.step.is_host else self.step.stream.queue.mark()

    def wait(self) -> list[list[TilePhase]]:
        """Wait for its tiles, but not for later steps, and return the phases of each."""
        if self._end:
            self.step.stream.wait_until(self._end)
            end = time.perf_counter()
            for phases, start in zip(self._phases, self._starts, strict=True):
                phases.append(TilePhase("compute", start, end, 0))
        return self._phases

    def abandon(self, error: BaseException) -> None:
        if is_kernels_own(error):
            self.step.stream.forget_failures()
        else:
            _abandoned.append(self)

    def _queue(self, *, has_halos: bool) -> None:
        step = self.step
        scope.enter(step.device, step.stream)
        try:
            for number, tile in enumerate(step.tiles):
                if bool(tile.halos) == has_halos:
                    self._queue_tile(number, tile, step.stream)
        finally:
            scope.leave()

    def _queue_tile(self, number: int, tile: _Tile, stream: StreamState) -> None:
        nbytes, phases = 0, self._phases[number]
        for halo, arrived in zip(tile.halos, self._arrivals[number], strict=True):
            self._uploaded.append(values := as_bytes(arrived()))
            upload = Copy(halo.to, halo.offset, values, 0, values.nbytes)
            queue_copy(self.step.device, stream, upload, "halos")
            nbytes += values.nbytes
        for copy in tile.copies:
            queue_copy(self.step.device, stream, copy, "halos")
        for region in tile.cleared:
            copying.fill(region, 0)
        self._starts[number] = start = time.perf_counter()
        if nbytes:
            phases.append(TilePhase("upload", self._requested, start, nbytes))
        for kernel in self._kernels[number]:
            kernel(stream)
        if self.step.is_host:
            phases.append(TilePhase("compute", start, time.perf_counter(), 0))


def calls_for(runs: Sequence[StepRun]) -> list[tuple[Callable[[StepRun], Any], StepRun]]:
    """The calls that queue one launch on devices of this process, in their order.

    A CPU's kernels run in this thread, so the other devices get their middles first.
    """
    others, hosts = ([e for e in runs if e.step.is_host == is_it] for is_it in (False, True))
    order = [
        (StepRun.request_halos, runs),
        (StepRun.queue_middle, others), (StepRun.queue_edges, others),
        (StepRun.queue_middle, hosts), (StepRun.queue_edges, hosts),
    ]  # fmt: skip
    return [(call, each) for call, some in order for each in some]
