"""One pipeline, cut into tiles: what each tile needs, and how its results are merged back."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, Protocol

from hetero.backends.cores import usable_cores
from hetero.backends.interface import Shape
from hetero.runtime.arguments.overlaps import may_overlap
from hetero.runtime.launch.launch import Box
from hetero.runtime.memory.storage import HostArray
from hetero.spreading.arrays.resident import ResidentSource
from hetero.spreading.scheduling.throughput import Throughput
from hetero.spreading.tiling import alignment, memmap, writes
from hetero.spreading.tiling.budgets import MemoryBudget
from hetero.spreading.tiling.feeds import Feed, HostFeed, ResidentFeed
from hetero.spreading.tiling.list_results import ListResults
from hetero.spreading.tiling.pipeline import LaunchPipeline
from hetero.spreading.tiling.tiles import Tiler, Tiling
from hetero.spreading.workers.interface import (
    ArrayPart,
    JobWork,
    TilePhase,
    TileResult,
    TileTask,
    Worker,
)

_LONGEST_TILE = 25  # as a multiple of `shortest_tile`; Ctrl-C cannot stop a GPU within a tile
_FEWEST_TILES, _ENOUGH_TILES = 4, 32  # for each worker
_ENOUGH_IN_FLIGHT = 6  # tiles are not made smaller just to fit more than this many
_MOST_TILES = 2**14
_SMALL_TILE, _LARGE_TILE = 5 * 2**20, 72 * 2**20  # bytes: round numbers, with room for a halo
_CACHED_TILE = 9 * 2**18  # bytes for each core, with which temporaries stay in a CPU's caches
_TINY_MEMORY, _MOST_TINY_TILES = 2**16, 2**20
_HALO = 1.1  # a guess at how much the overlap between tiles adds to their bytes
# Tiles of pinned arrays are this much larger, or Python could not prepare them fast enough.
_PINNED_GROWTH = 4


class Ending(Protocol):
    """Makes a job a reduction or a scan. The pipeline's last launch then only stands for it."""

    finish: Callable[[Any, Any], HostArray]  # as in `JobWork`
    is_in_rows: bool  # each tile's elements must follow each other in C order

    def carry(self, box: Box) -> Any: ...

    def add(self, box: Box, finished: HostArray) -> None: ...


class PreparedTile(NamedTuple):
    task: TileTask
    before: dict[int, HostArray | None]  # by slot, for `Feed.commit`
    reading: list[TilePhase]


class Job:
    """The plan for running one pipeline in tiles.

    The constructor chooses the tiles and raises if the pipeline cannot be spread. It runs nothing.
    """

    def __init__(
        self,
        pipeline: LaunchPipeline,
        workers: Sequence[Worker],
        tile: Shape | None,
        memory: int | None,
        seconds: float,
        ending: Ending | None = None,
        throughputs: dict[Worker, Throughput] | None = None,
    ) -> None:
        """`seconds` is a guess at how long the whole launch will take."""
        self.pipeline, self.launch, self.workers = pipeline, pipeline.launch, workers
        self.throughputs = throughputs or {}
        self._ending, self._has_given_tile = ending, bool(tile)
        self._is_alone = len(workers) == 1 and workers[0].works_in_place
        self._boxes: dict[int, Box] = {}
        self._lists: ListResults | None = None
        self._is_shared_out = True  # False if each tile has its own worker
        self.budget = budget = MemoryBudget(pipeline, workers, memory)
        self._tiler = Tiler(self.launch.box.extent, pipeline.finder.unit, budget.need_of)
        self.tiling = self._cut(tile, seconds)
        budget.need = budget.need_of(self.tiling.samples())
        if memory and budget.need.least <= memory:  # a cap must hold for all tiles, not samples
            if not tile:
                self._refuse_tiny_tiles(memory)
            budget.need = budget.need_of(map(self.tiling.box, range(self.tiling.total)))
        if not any(map(budget.room_for_tiles, workers)):
            raise self.no_room(max(each.memory for each in workers))
        rules = {
            slot: writes.merge_rule(self.launch, leaf, self.tiling, self._strides_of(slot))
            for slot, leaf in pipeline.results.items()
        }
        self.has_overlapping_writes = writes.OVERLAPPING in rules.values()
        for slot in pipeline.snapshots:
            source = pipeline.sources[slot]
            pipeline.replace(
                slot, source.copy() if source else memmap.copy_of(pipeline.arrays[slot])
            )
            budget.stored.pop(slot, None)
        self.work = JobWork(pipeline.stages, ending.finish if ending else None)
        stored, self._order = budget.stored_feeds(self.tiling, rules, others=bool(ending))
        slots = range(len(pipeline.arrays))
        unused = [pipeline.stages[-1].slots[0]] if ending else []  # it only reserves memory
        self._feeds = {e: stored.get(e) or self._feed(e, rules) for e in slots if e not in unused}
        self._fetched = [slot for slot in self._feeds if pipeline.sources[slot]]  # not NumPy's

    def _strides_of(self, slot: int) -> Sequence[int]:
        array = self.pipeline.arrays[slot]
        return (1,) * array.ndim if self.pipeline.sources[slot] else array.strides  # type: ignore[no-any-return]

    def _feed(self, slot: int, rules: dict[int, str]) -> Feed:
        pipeline, rule = self.pipeline, rules.get(slot)
        array, source = pipeline.arrays[slot], pipeline.sources[slot]
        if slot in pipeline.scratch:
            return Feed(array)
        # A tile runs again if a list overflows, so it must not write in place.
        may_repeat = bool(rule and self.launch.arguments.list_parameters)
        if isinstance(source, ResidentSource):
            return ResidentFeed(array, rule, source, not may_repeat)
        is_merged = rule not in (None, writes.DISJOINT, writes.OVERLAPPING) and not self._is_alone
        others = (each for number, each in enumerate(pipeline.arrays) if number != slot)
        is_aliased = bool(rule) and any(may_overlap(array, each) for each in others)
        return HostFeed(
            array, rule, may_be_in_place=not (is_merged or may_repeat), is_aliased=is_aliased
        )

    @contextmanager
    def running(self) -> Iterator[None]:
        """Tiles run inside this `with`. At its end, all their results are in place."""
        if self.launch.arguments.lists:
            self._lists = ListResults(self.launch, math.prod(self.tiling.tile))
        with ExitStack() as stack:
            for feed in self._feeds.values():
                stack.enter_context(feed)
            yield
        if self._lists:
            self._lists.deliver()

    def box(self, number: int) -> Box:
        """Return the work-items of a tile. Tiles are numbered in the order in which they start."""
        if (box := self._boxes.get(number)) is None:
            if len(self._boxes) >= _MOST_TILES:
                self._boxes = {}
            box = self._boxes[number] = self.tiling.box(
                self._order[number] if self._order else number
            )
        return box

    def prepare(self, box: Box, worker: Worker) -> PreparedTile:
        """Return one tile's task on this worker, for which stored arrays are read."""
        start, (footprints, earlier) = time.perf_counter(), self.pipeline.course(box)
        parts, before = {}, {}
        for slot, feed in self._feeds.items():
            is_shared = self._is_shared_out and self.budget.is_shared(slot, box)
            if part := feed.part(footprints[slot], worker, is_shared):
                parts[slot], before[slot] = part, feed.before(part)
        requests = self._lists.requests() if self._lists else ()
        task = TileTask(box, parts, requests, earlier, self._ending and self._ending.carry(box))
        read = (parts[each] for each in self._fetched if parts[each].piece.is_uploaded)
        return PreparedTile(
            task, before, _phase("read", start, (e for e in read if not e.is_shared))
        )

    def commit(self, tile: PreparedTile, result: TileResult) -> list[TilePhase]:
        """Merge a finished tile's results into the user's arrays. Return all its phases."""
        start, (box, parts, *_) = time.perf_counter(), tile.task
        footprints = self.pipeline.of(box)
        if self._lists:
            self._lists.add(result.entries)
        if self._ending:
            self._ending.add(box, result.finished)
        for slot, feed in self._feeds.items():
            if (part := parts.get(slot)) and part.piece.is_downloaded:
                feed.commit(footprints[slot], part, tile.before[slot])
            if not self.budget.is_shared(slot, box):
                feed.release(footprints[slot])
        written = (parts[each] for each in self._fetched if parts[each].piece.is_downloaded)
        return [*tile.reading, *result.phases, *_phase("write", start, written)]

    def _cut(self, tile: Shape | None, seconds: float) -> Tiling:
        """Choose the tiles.

        There should be enough tiles to balance the work, but each should take long enough to repay
        handing it out, and several should fit in a device's memory at once.
        """
        if tile:
            return self._tiler.given(tile)
        workers, budget, pipeline = self.workers, self.budget, self.pipeline
        fewest = 2 if self._is_alone else _FEWEST_TILES * len(workers)
        enough = _ENOUGH_TILES // (2 if budget.is_pinned else 1)
        most = fewest if self._is_alone else enough * len(workers)
        shortest = seconds * len(workers) / max(each.shortest_tile for each in workers)
        count = max(fewest, min(shortest, most), shortest / _LONGEST_TILE)
        nbytes = budget.need_of([self.launch.box]).least
        largest = min(max(_HALO * nbytes / _ENOUGH_TILES, _SMALL_TILE), _LARGE_TILE)
        largest *= _PINNED_GROWTH if budget.is_pinned else 1
        has_maps = any(memmap.map_behind(each) is not None for each in pipeline.arrays)
        if (budget.stored or self._is_alone) and (budget.stored or len(pipeline.stages) > 1):
            is_far = any(each.address for each in workers)
            largest = largest if is_far else min(largest, _CACHED_TILE * max(usable_cores(), 4))
        elif self._is_alone and not has_maps:
            largest = math.inf
        # A power of two lets a loop reuse its buffers.
        return self._fitted(2 ** round(math.log2(min(count, _MOST_TILES))), largest)

    def _fitted(self, count: int, largest: float) -> Tiling:
        """About `count` tiles or more, which fit the memory, and the chunks if those fit it too."""
        budget, tiler, shifts = self.budget, self._tiler, (0,) * len(self.launch.box.extent)
        devices = [each.memory for each in self.workers if not each.works_in_place]
        in_flight = min(_ENOUGH_IN_FLIGHT, max(map(budget.most_in_flight, self.workers)))
        memory, in_rows = (
            min([budget.for_tiles, *devices]),
            bool(self._ending and self._ending.is_in_rows),
        )
        if guide := budget.guide():
            steps, shifts = alignment.chunk_steps(self.pipeline, *guide)
            tiler = Tiler(self.launch.box.extent, steps, budget.need_of)
        tiling = tiler.halved(tiler.about(count), largest, memory, in_flight, in_rows=in_rows)
        if not guide:
            return tiling
        is_in_order = not in_rows or tiling.is_in_rows
        if is_in_order and budget.need_of(tiling.samples()).least <= min(
            [budget.memory or math.inf, *devices]
        ):
            return (
                alignment.shifted(tiling, shifts) if guide[0] in self.pipeline.results else tiling
            )
        start = tiling if is_in_order else self._tiler.about(count)
        return self._tiler.halved(start, largest, memory, in_flight, in_rows=in_rows)

    def _refuse_tiny_tiles(self, memory: int) -> None:
        """Refuse a cap such as `memory=16`, which was surely not meant as bytes.

        It would make so many tiles that the launch would take hours.
        """
        if memory < _TINY_MEMORY and self.tiling.total > _MOST_TINY_TILES:
            raise MemoryError(
                f"memory={memory} would cut `{self.launch.name}` into {self.tiling.total} tiles. "
                'It counts bytes, so allow more, as in memory="1GB".'
            )

    def no_room(self, of_device: int) -> MemoryError:
        """Return the error for a tile that does not fit a device with `of_device` bytes."""
        smallest = self._tiler.given((1,) * len(self.tiling.tile))
        may_shrink = self._has_given_tile and self.tiling.tile != smallest.tile
        return self.budget.no_room(self.tiling, of_device, may_shrink)


def _phase(name: str, start: float, parts: Iterable[ArrayPart]) -> list[TilePhase]:
    nbytes = sum(each.piece.host.nbytes for each in parts)
    return [TilePhase(name, start, time.perf_counter(), nbytes)] if nbytes else []
