"""Shares a job's memory between its tiles and the chunks of its stored arrays."""

import math
from collections.abc import Iterable, Sequence
from functools import partial

from hetero.backends.cores import usable_cores
from hetero.backends.interface import Shape
from hetero.runtime.launch.launch import Box
from hetero.runtime.memory import pinning
from hetero.runtime.support import display
from hetero.spreading.arrays.chunks import ChunkReader, ChunkWriter
from hetero.spreading.arrays.resident import ResidentSource
from hetero.spreading.arrays.sources import grown
from hetero.spreading.arrays.stored import StoredField
from hetero.spreading.tiling import alignment, areas
from hetero.spreading.tiling.feeds import StoredFeed
from hetero.spreading.tiling.pipeline import LaunchPipeline
from hetero.spreading.tiling.tiles import MemoryNeed, Tiling
from hetero.spreading.workers.interface import Worker

_USUAL_FOR_CHUNKS = 2**29  # bytes, if the user sets no cap
_IN_FLIGHT_IF_PINNED = 3  # one for each phase; more would only compete for the GIL
_MOST_IN_FLIGHT_IF_STORED = 12
_ALWAYS_USEFUL = 2**25  # bytes of blocks, which serve the far side of a periodic edge too
_SMALLEST_BLOCK = 2**18  # bytes; smaller chunks are read several at a time


class MemoryBudget:
    """`memory` caps each device's tiles. With stored arrays, it caps all that the job holds."""

    def __init__(
        self, pipeline: LaunchPipeline, workers: Sequence[Worker], memory: int | None
    ) -> None:
        self._pipeline, self._workers, self.memory = pipeline, workers, memory
        self._whole, sources = pipeline.of(pipeline.launch.box), list(enumerate(pipeline.sources))
        self.stored = {slot: each for slot, each in sources if isinstance(each, StoredField)}
        self._counted = [slot for slot, each in sources if not isinstance(each, ResidentSource)]
        pinned = sum(each.nbytes for each in pipeline.arrays if pinning.backend_of(each))
        self.is_pinned = pinned > 0.9 * sum(each.nbytes for each in pipeline.arrays)
        self.need = MemoryNeed(0, 0)  # of the tiles, once they are chosen

    @property
    def for_tiles(self) -> float:
        """The bytes that the tiles of one worker should take."""
        if not (self.memory and self.stored):
            return self.memory or math.inf
        has_chunks = any(each.chunks for each in self.stored.values())
        return self.memory // (1 + has_chunks) // len(self._workers)

    def most_in_flight(self, worker: Worker) -> int:
        if self.stored and not worker.address:  # each tile's thread also decodes and encodes
            return max(worker.most_in_flight, min(usable_cores() + 3, _MOST_IN_FLIGHT_IF_STORED))
        most = worker.most_in_flight
        return min(most, _IN_FLIGHT_IF_PINNED) if self.is_pinned else most

    def room_for_tiles(self, worker: Worker) -> int:
        """Return how many tiles the worker may have in flight, or 0 if not even one fits."""
        if worker.works_in_place and not (self.memory or any(self._pipeline.sources)):
            return worker.most_in_flight
        if self.need.least > min(self.memory or worker.memory, worker.memory):
            return 0
        room = min(self.for_tiles, worker.memory) - self.need.shared
        count = int(room // max(self.need.own + self.need.staged, 1))
        return max(min(self.most_in_flight(worker), count), 1)

    def is_shared(self, slot: int, box: Box) -> bool:
        """Return whether the tile reads as much of a read-only array as the whole launch does.

        Such an array is uploaded once to each device, and shared by its tiles.
        """
        pipeline = self._pipeline
        is_read_only = slot not in pipeline.results and slot not in pipeline.scratch
        return (
            is_read_only
            and box != pipeline.launch.box
            and pipeline.of(box)[slot] == self._whole[slot]
        )

    def need_of(self, boxes: Iterable[Box]) -> MemoryNeed:
        """Return the memory needed to run any of the boxes.

        Each array has its own buffer, which must hold the largest part that any of the boxes uses.
        """
        shared, own = dict[int, int](), dict[int, int]()
        for box in boxes:
            for slot in self._counted:
                sizes = shared if self.is_shared(slot, box) else own
                sizes[slot] = max(sizes.get(slot, 0), self._nbytes(slot, box))
        staged = sum(own.get(slot, 0) for slot in self.stored)
        return MemoryNeed(sum(shared.values()), sum(own.values()), staged)

    def _nbytes(self, slot: int, box: Box) -> int:
        pipeline = self._pipeline
        footprint, array = pipeline.of(box)[slot], pipeline.arrays[slot]
        if slot in pipeline.scratch or slot in self.stored:
            return areas.size_of(footprint.area) * int(array.itemsize)
        axes = zip(footprint.window, array.strides, strict=True)
        return math.prod([b - a for (a, b), step in axes if step]) * int(array.itemsize)

    def left_for_chunks(self) -> int:
        if not self.memory:
            return _USUAL_FOR_CHUNKS
        taken = sum(self.need.for_tiles(self.room_for_tiles(each)) for each in self._workers)
        return max(self.memory - taken, 0) * 3 // 4  # the allocator holds on to some that is freed

    def stored_feeds(
        self, tiling: Tiling, rules: dict[int, str], others: int
    ) -> tuple[dict[int, StoredFeed], list[int] | None]:
        """Return a feed for each stored array, and the tiles' order if it is not that of C.

        Those arrays whose chunks are shared by tiles divide the memory, with `others` more.
        """
        pipeline, feeds = self._pipeline, {}
        sharing = [slot for slot in self.stored if self._shares_chunks(slot, tiling)]
        nbytes = self.left_for_chunks() // max(len(sharing) + others, 1)
        blocks = {
            slot: self._block_of(slot, min(_SMALLEST_BLOCK, nbytes // 64)) for slot in sharing
        }
        for slot, source in self.stored.items():
            reader = new_writer = None
            if slot in rules:
                whole, name = self._whole[slot].window, pipeline.names[slot]
                new_writer = partial(ChunkWriter, source, name, whole, nbytes)
            elif slot in blocks:
                reader = self._reader_for(slot, tiling, blocks[slot], nbytes)
            feeds[slot] = StoredFeed(
                pipeline.arrays[slot], rules.get(slot), source, reader, new_writer
            )
        return feeds, alignment.in_bands(tiling, pipeline, blocks, nbytes) if blocks else None

    def _block_of(self, slot: int, nbytes: int) -> Shape:
        source = self.stored[slot]
        return grown(self._chunks_of(slot), source.shape, nbytes // source.dtype.itemsize)

    def _reader_for(
        self, slot: int, tiling: Tiling, block: Shape, nbytes: int
    ) -> ChunkReader | None:
        """It keeps no more than a row of tiles and those in flight can use."""
        source, row = (
            self.stored[slot],
            alignment.bytes_of_row(tiling, tiling.counts, self._pipeline, slot, block),
        )
        in_flight = sum(map(self.room_for_tiles, self._workers))
        useful = 2 * row + in_flight * self._nbytes(slot, tiling.samples()[1])
        count = min(nbytes, max(useful, _ALWAYS_USEFUL)) // (
            math.prod(block) * source.dtype.itemsize
        )
        return ChunkReader(source, block, count) if count > 1 else None

    def _chunks_of(self, slot: int) -> Shape:
        source = self.stored[slot]
        return (source.written_chunks if slot in self._pipeline.results else source.chunks) or ()

    def guide(self) -> tuple[int, Shape] | None:
        """The array whose chunks the tiles follow, and those: a written one, or the largest."""
        pipeline = self._pipeline
        chunked = [slot for slot in self.stored if self._chunks_of(slot)]
        chunked.sort(key=lambda slot: (slot in pipeline.results, pipeline.arrays[slot].nbytes))
        return (chunked[-1], self._chunks_of(chunked[-1])) if chunked else None

    def _shares_chunks(self, slot: int, tiling: Tiling) -> bool:
        """Whether tiles touch chunks in part, or several touch the same ones."""
        source, chunks = self.stored[slot], self._chunks_of(slot)
        boxes, count = tiling.samples(), tiling.total
        if not chunks or count == 1 or all(self.is_shared(slot, each) for each in boxes):
            return False
        windows = [self._pipeline.of(each)[slot].window for each in boxes]
        is_aligned = all(
            end % side == 0 or end in whole
            for window in windows
            for ends, side, whole in zip(window, chunks, self._whole[slot].window, strict=True)
            for end in ends
        )
        return not is_aligned or self._nbytes(slot, boxes[0]) * (count - 1) > 2 * source.nbytes

    def no_room(self, tiling: Tiling, of_device: int, may_shrink: bool) -> MemoryError:
        """Return the error for a tile that does not fit a device with `of_device` bytes."""
        pipeline, need, memory = self._pipeline, self.need, min(of_device, self.memory or of_device)
        names = [
            pipeline.names[slot]
            for slot in self._counted
            if self._nbytes(slot, pipeline.launch.box) > memory
            and any(
                pipeline.of(e)[slot].window == self._whole[slot].window for e in tiling.samples()
            )
        ]
        cure = "Allow more memory" if memory == self.memory else "Use a device with more memory"
        if names and tiling.total > 1:
            cure = f"A tile may touch all of {' and '.join(dict.fromkeys(names))}. {cure}"
        elif may_shrink:
            cure = f"{cure}, or use a smaller tile"
        size = f" ({display.size(need.least)})" * (need.least >= 2**10)
        return MemoryError(
            f"one tile of `{pipeline.launch.name}`, of shape {tiling.tile}, needs {need.least} "
            f"bytes{size} on a device, and only {memory} may be used. {cure}."
        )
