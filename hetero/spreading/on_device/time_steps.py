"""Repeats a launch on resident arrays with as little Python as may be.

A step can take less time than waking a thread does. So one thread drives all the devices, with
buffers and copies that are worked out once. It starts each device's thick middle tile, and brings
the halos to its thin edge tiles meanwhile.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hetero.backends.interface import Bytes, Copy, Memory
from hetero.compiler.analysis.accesses import volume
from hetero.language.errors import CompileError, DeviceError
from hetero.primitives import copying
from hetero.runtime.device.devices import Device, scope, state_of
from hetero.runtime.device.reports import is_kernel_failure
from hetero.runtime.device.stream_state import StreamState
from hetero.runtime.launch.plan import Piece, as_bytes
from hetero.runtime.memory.storage import Region, Storage
from hetero.runtime.streams import Stream, stream_state_of
from hetero.spreading.on_device import held
from hetero.spreading.on_device.stage_launches import StageLaunch
from hetero.spreading.workers.interface import HaloPiece, Scalars, TilePhase, TileTask

Stages = Callable[[TileTask, dict[int, Storage]], list[tuple[int, StageLaunch]]]
_Arrival = Callable[[], Any]  # waits for a halo, and gives it unless it is in place already


def run_step(
    steps: Sequence["TimeStep"], scalars: Scalars, blame: Callable[[int, DeviceError], Exception]
) -> list[list[list[TilePhase]]]:
    """Run one launch on devices of this process, and return the phases of each one's tiles.

    `blame` words the error of the device with that number.
    """
    # A CPU's kernels run in this thread, so the other devices get all their work first.
    others, hosts = ([each for each in steps if each.is_host == is_it] for is_it in (False, True))
    step = steps[0]
    try:
        for step in steps:
            step.begin(scalars)
        for step in steps:
            step.request_halos()
        for some in (others, hosts):
            for step in some:
                step.queue_middle()
            for step in some:
                step.queue_edges()
        phases = []
        for step in steps:
            phases.append(step.end())
        return phases
    except BaseException as error:
        for each in steps:
            each.abandon(waits=is_kernels_own(error))
        if isinstance(error, DeviceError):
            raise blame(steps.index(step), error) from error
        raise


def is_kernels_own(error: BaseException) -> bool:
    """After such an error the arrays stay in use, so all work on them must be waited for."""
    return isinstance(error, CompileError) or is_kernel_failure(error)


class _Halo(NamedTuple):
    """Whole rows of another device's part, on their way to a tile's buffer."""

    request: Callable[[], _Arrival]
    to: Memory
    offset: int
    nbytes: int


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
        state, self._address, self._receive = state_of(device), address, receive
        self._device, self.is_host, self._is_gpu = device, state.is_host, state.properties.is_gpu
        self._streams: dict[object, Stream] = {}
        # A second queue would only cost a CPU's driver more waits.
        self._middle, self._edges = (self._stream(device, each and self._is_gpu) for each in (0, 1))
        self._buffers: dict[object, Storage] = {}
        self._kept: list[object] = []  # the memory that its copies and launches point into
        self._tiles = [self._prepared(task, stages) for task in tasks]
        self._kernels: list[list[Callable[[StreamState], object]]] = []
        self._arrivals: list[list[_Arrival]] = []
        self._in_use: list[object] = []
        self._requested = 0.0
        self._times = [(0.0, 0.0)] * len(tasks)  # before and after each tile's kernels are queued

    def begin(self, scalars: Scalars) -> None:
        """A GPU starts at once. Another driver would not copy a halo while its kernel runs."""
        self._kernels = [
            [each.compiled(self._device, scalars[stage]) for stage, each in tile.launches]
            for tile in self._tiles
        ]
        if self._is_gpu:
            self._queue(self._middle, has_halos=False)

    def request_halos(self) -> None:
        self._requested = time.perf_counter()
        self._arrivals = [[halo.request() for halo in tile.halos] for tile in self._tiles]

    def queue_middle(self) -> None:
        if not self._is_gpu:
            self._queue(self._middle, has_halos=False)

    def queue_edges(self) -> None:
        self._queue(self._edges, has_halos=True)

    def end(self) -> list[list[TilePhase]]:
        for stream in {self._middle: 0, self._edges: 0}:
            stream.wait()
        self._in_use, end, phases = [], time.perf_counter(), []
        for tile, (start, stop) in zip(self._tiles, self._times, strict=True):
            nbytes = sum([each.nbytes for each in tile.halos])
            upload = [TilePhase("upload", self._requested, start, nbytes)] if nbytes else []
            phases.append([*upload, TilePhase("compute", start, stop if self.is_host else end, 0)])
        return phases

    def abandon(self, *, waits: bool) -> None:
        if not waits:  # the device may go on, so the memory must stay, and the streams stay unused
            _abandoned.append(self)
        for stream in self._streams.values() if waits else ():
            stream_state_of(stream).forget_failures()

    def _queue(self, stream: StreamState, *, has_halos: bool) -> None:
        scope.enter(self._device, stream)
        try:
            for number, tile in enumerate(self._tiles):
                if bool(tile.halos or tile.copies) == has_halos:
                    self._queue_tile(number, tile, stream)
        finally:
            scope.leave()

    def _queue_tile(self, number: int, tile: _Tile, stream: StreamState) -> None:
        for halo, arrived in zip(
            tile.halos, self._arrivals[number] if tile.halos else (), strict=True
        ):
            if (values := arrived()) is not None:
                self._in_use.append(values)
                stream.queue.upload(halo.to, halo.offset, as_bytes(values))
        for copy in tile.copies:
            stream.queue.copy(copy)
        for region in tile.cleared:
            copying.fill(region, 0)
        start = time.perf_counter()
        for kernel in self._kernels[number]:
            kernel(stream)
        self._times[number] = start, time.perf_counter()

    def _stream(self, device: Device, purpose: object) -> StreamState:
        if (key := (device, purpose)) not in self._streams:
            self._streams[key] = Stream(device)
        return stream_state_of(self._streams[key])

    def _prepared(self, task: TileTask, stages: Stages) -> _Tile:
        has_halos, tile, storages = (
            any(e.halos for e in task.parts.values()),
            _Tile([], [], [], []),
            {},
        )
        for slot, part in task.parts.items():
            nbytes = part.piece.host.nbytes
            if part.held:
                storages[slot] = held.storage_over(self._device, self._part(part.held).memory)
                continue
            # The tiles of one stream take turns with a temporary's buffer, if it is large enough.
            key = (slot, task.box if part.halos else has_halos)
            if key not in self._buffers or self._buffers[key].memory.nbytes < nbytes:
                self._buffers[key] = self._allocate(nbytes)
            storages[slot] = storage = self._buffers[key]
            self._kept.append(storage)
            if part.is_cleared:
                tile.cleared.append(Region(storage, np.dtype(np.uint8), (nbytes,), (1,)))
            for piece in part.halos:
                self._add_halo(tile, piece, storage.memory, part.piece)
        return tile._replace(launches=stages(task, storages))

    def _part(self, token: str) -> held.HeldPart:
        self._kept.append(part := held.part_named(token))
        return part

    def _add_halo(self, tile: _Tile, piece: HaloPiece, to: Memory, packed: Piece) -> None:
        offset = piece.to[0][0] * packed.strides[0] if piece.to else 0
        nbytes = volume(piece.window) * packed.host.itemsize
        source = held.part_here(piece) and self._part(piece.token)
        if source and source.device is self._device and piece.address == self._address:
            tile.copies.append(
                Copy(to, offset, source.memory, source.offset_of(piece.window), nbytes)
            )
        else:
            request = self._request_for(piece, source, to, offset, nbytes)
            tile.halos.append(_Halo(request, to, offset, nbytes))

    def _allocate(self, nbytes: int) -> Storage:
        scope.enter(self._device, self._middle)
        try:
            storage = Storage(self._device, nbytes, is_exact=True)
        finally:
            scope.leave()
        self._middle.drain()
        return storage

    def _request_for(
        self, piece: HaloPiece, source: held.HeldPart | None, to: Memory, offset: int, nbytes: int
    ) -> Callable[[], _Arrival]:
        """A CPU's memory is the host's, so a halo from it or for it takes only one copy."""
        if self._receive:
            return partial(self._receive, piece)
        assert source
        start = source.offset_of(piece.window)
        if state_of(source.device).is_host:
            rows = _bytes_in(source.memory, start, nbytes)
            return lambda: lambda: rows
        landing = _bytes_in(to, offset, nbytes) if self.is_host else np.empty(nbytes, np.uint8)
        queue = self._stream(source.device, "halos").queue

        def arrived() -> Bytes | None:
            queue.synchronize()
            return None if self.is_host else landing

        def request() -> _Arrival:
            queue.download(landing, source.memory, start)
            return arrived

        return request


_abandoned: deque[TimeStep] = deque(maxlen=16)


def _bytes_in(memory: Memory, offset: int, nbytes: int) -> Bytes:
    block: Any = memory.owner
    return block[offset : offset + nbytes]  # type: ignore[no-any-return]
