"""A launch in tiles: the task for each, and what becomes of its results."""

import math
import threading
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from hetero.backends.interface import Shape
from hetero.compiler.analysis.accesses import Window, volume
from hetero.compiler.ir.types import type_of
from hetero.compiler.passes.workgroup.combining import identity
from hetero.compiler.signature import canonical
from hetero.runtime.arguments.overlaps import may_overlap
from hetero.runtime.launch.launch import Box, Launch
from hetero.runtime.launch.plan import Piece, is_usable_in_place, piece_in
from hetero.runtime.memory import pinning
from hetero.runtime.memory.storage import HostArray
from hetero.runtime.support import display
from hetero.spreading.tiling import memmap, writes
from hetero.spreading.tiling.footprints import Surveyor, meet
from hetero.spreading.tiling.list_results import Harvest
from hetero.spreading.tiling.tiles import Cutter, Tiling
from hetero.spreading.workers.interface import Part, Result, Task, Worker

_LONGEST_TILE = 25  # times the shortest; a GPU cannot be stopped within one
_FEWEST_TILES, _ENOUGH_TILES = 4, 32  # for each worker
_ENOUGH_LANES = 6  # more are not worth smaller tiles
_LANES_IF_PINNED = 3  # one for each phase; more would only contend for the GIL
_MOST_TILES = 2**14
_SMALL_TILE, _LARGE_TILE = 5 * 2**20, 72 * 2**20  # bytes: round numbers, with room for a halo
_TINY_MEMORY, _MOST_TINY_TILES = 2**16, 2**20
_HALO = 1.1
_PINNED_GROWTH = 4  # the link moves a large tile faster than Python prepares the next


class Job:
    """Making one raises if the launch cannot be spread, and runs nothing."""

    def __init__(
        self,
        launch: Launch,
        workers: Sequence[Worker],
        tile: Shape | None,
        memory: int | None,
        seconds: float,
    ) -> None:
        """`seconds` is a guess at how long it will take."""
        self.launch, self._memory, self._has_given_tile = launch, memory, bool(tile)
        self._is_alone = len(workers) == 1 and workers[0].works_in_place
        self._surveyor = Surveyor(launch)
        self._cutter = Cutter(launch, self._surveyor)
        self._has_maps = any(memmap.map_behind(each) is not None for each in self._arrays.values())
        used = [self._arrays[leaf] for leaf in launch.given_leaves]
        pinned = sum(each.nbytes for each in used if pinning.backend_of(each))
        self._is_pinned = pinned > 0.9 * sum(each.nbytes for each in used)
        self.tiling = self._cutter.given(tile) if tile else self._choose(workers, seconds)
        self._need = self._cutter.need(self.tiling.samples())
        if memory and self._need.least <= memory:  # a cap has to hold for every tile
            if not tile:
                self._refuse_crumbs(memory)
            self._need = self._cutter.need(map(self.tiling.box, range(self.tiling.total)))
        if not any(map(self.lanes_of, workers)):
            raise self.no_room(max(each.memory for each in workers))
        self._ways = {
            leaf: writes.way_of(launch, leaf, self.tiling, self._surveyor)
            for leaf in sorted(launch.specialisation.writes - launch.arguments.list_leaves)
        }
        copies = {leaf: memmap.copy_of(self._arrays[leaf]) for leaf in launch.snapshots}
        self.launch = launch.narrowed(launch.box, self._arrays | copies)
        self._aliased = self._aliased_leaves()
        self.harvest = Harvest(launch, math.prod(self.tiling.tile))
        self._merging = threading.Lock()

    @property
    def _arrays(self) -> dict[int, Any]:
        return self.launch.arguments.arrays

    def lanes_of(self, worker: Worker) -> int:
        """How many tiles it has room for."""
        if worker.works_in_place and not self._memory:
            return worker.lanes
        lanes = min(worker.lanes, _LANES_IF_PINNED) if self._is_pinned else worker.lanes
        room = min(self._memory or worker.memory, worker.memory) - self._need.shared
        return 0 if room < self._need.own else min(lanes, room // max(self._need.own, 1) or 1)

    def task(self, number: int, worker: Worker) -> tuple[Task, dict[int, HostArray]]:
        """With it, what mingled parts held before."""
        box, parts, before = self.tiling.box(number), {}, {}
        for leaf in self.launch.given_leaves:
            array, way = self._arrays[leaf], self._ways.get(leaf, writes.APART)
            is_usable = worker.works_in_place and is_usable_in_place(array)
            may_repeat = (
                leaf in self._ways and self.launch.arguments.list_parameters
            )  # if a list is short
            is_merged = way not in (writes.APART, writes.MINGLED) and not self._is_alone
            if is_usable and not is_merged and not may_repeat:
                continue
            piece = self._piece(leaf, box)
            if way == writes.APART:
                is_direct = not piece.is_uploaded and leaf not in self._aliased
                parts[leaf] = Part(piece, self._cutter.is_shared(leaf, box), is_direct)
                continue
            dtype = canonical(array.dtype)
            if way == writes.MINGLED:
                before[leaf] = piece.host.astype(dtype, order="C")
                own = before[leaf].copy()
            else:
                own = np.full(piece.host.shape, identity(way, type_of(dtype)).value, dtype)
            parts[leaf] = Part(piece._replace(host=own, is_uploaded=True), False, True)
        return Task(box, parts, self.harvest.requests()), before

    def commit(self, task: Task, before: dict[int, HostArray], result: Result) -> None:
        """Take in what a finished tile has written to copies of its own."""
        self.harvest.add(result.yields)
        for leaf, part in task.parts.items():
            way, new = self._ways.get(leaf, writes.APART), part.piece.host
            if way == writes.MINGLED:
                bits = f"u{new.itemsize}" if new.itemsize <= 8 else f"V{new.itemsize}"
                changed = new.view(bits) != before[leaf].view(bits)
                np.copyto(self._piece(leaf, task.box).host, new, where=changed)
            elif way != writes.APART:
                total = self._piece(leaf, task.box).host
                with self._merging, np.errstate(all="ignore"):
                    getattr(np, way)(total, new, out=total)
        for leaf in self.launch.given_leaves if self._has_maps else ():
            if not self._cutter.is_shared(leaf, task.box):
                memmap.release(self._piece(leaf, task.box).host)

    def _piece(self, leaf: int, box: Box) -> Piece:
        window, is_overwritten = self._surveyor.of(box)[leaf]
        if self._ways.get(leaf) == writes.APART:
            window = self._within_slabs(leaf, box, window)
        return piece_in(self._arrays[leaf], window, not is_overwritten, leaf in self._ways)

    def _within_slabs(self, leaf: int, box: Box, window: Window) -> Window:
        """It was the windows of slabs that were found to be apart."""
        for axis, count in enumerate(self.tiling.counts):
            if count > 1:
                slab = self.tiling.slab(axis, box.origin[axis])
                window = meet(window, self._surveyor.of(slab)[leaf].window)
        return window

    def _aliased_leaves(self) -> set[int]:
        pairs = combinations(self.launch.given_leaves, 2)
        return {
            leaf
            for pair in pairs
            if self._ways.keys() & pair and may_overlap(*map(self._arrays.__getitem__, pair))
            for leaf in pair
        }

    def _choose(self, workers: Sequence[Worker], seconds: float) -> Tiling:
        is_alone = self._is_alone
        fewest = 2 if is_alone else _FEWEST_TILES * len(workers)
        enough = _ENOUGH_TILES // (2 if self._is_pinned else 1)
        most = fewest if is_alone else enough * len(workers)
        shortest = seconds * len(workers) / max(each.shortest_tile for each in workers)
        count = max(fewest, min(shortest, most), shortest / _LONGEST_TILE)
        nbytes = self._cutter.need([self.launch.box]).least
        largest = min(max(_HALO * nbytes / _ENOUGH_TILES, _SMALL_TILE), _LARGE_TILE)
        largest *= _PINNED_GROWTH if self._is_pinned else 1
        memories = [each.memory for each in workers if not each.works_in_place]
        return self._cutter.chosen(
            2 ** round(math.log2(min(count, _MOST_TILES))),  # so that a loop can reuse its buffers
            math.inf if is_alone and not self._has_maps else largest,
            min([self._memory or math.inf, *memories]),
            min(_ENOUGH_LANES, max(each.lanes for each in workers)),
        )

    def _refuse_crumbs(self, memory: int) -> None:
        """Such a cap was meant in another unit, and the job would take hours."""
        if memory < _TINY_MEMORY and self.tiling.total > _MOST_TINY_TILES:
            raise MemoryError(
                f"memory={memory} would cut `{self.launch.name}` into {self.tiling.total} tiles. "
                "It counts bytes, so allow more: a gigabyte is 10**9."
            )

    def no_room(self, of_device: int) -> MemoryError:
        need, memory = self._need, min(of_device, self._memory or of_device)
        wholes = self._surveyor.of(self.launch.box)
        names = [
            f"`{self.launch.arguments.names[leaf]}`"
            for leaf, (window, _) in wholes.items()
            if volume(window) * self._arrays[leaf].itemsize > memory
            and any(self._surveyor.of(box)[leaf].window == window for box in self.tiling.samples())
        ]
        cure = "Allow more memory" if memory == self._memory else "Use a device with more memory"
        if names and self.tiling.total > 1:
            cure = f"A tile may touch all of {' and '.join(names)}. {cure}"
        elif self._has_given_tile and self.tiling != self._cutter.given(
            (1,) * len(self.tiling.tile)
        ):
            cure = f"{cure}, or use a smaller tile"
        size = f" ({display.size(need.least)})" * (need.least >= 2**10)
        return MemoryError(
            f"one tile of `{self.launch.name}`, of shape {self.tiling.tile}, needs {need.least} "
            f"bytes{size} on a device, and only {memory} may be used. {cure}."
        )
