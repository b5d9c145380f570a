"""One launch, cut into tiles: what each tile needs, and how its results are merged back."""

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
from hetero.spreading.tiling.footprints import FootprintFinder, intersection
from hetero.spreading.tiling.list_results import ListResults
from hetero.spreading.tiling.tiles import Tiler, Tiling
from hetero.spreading.workers.interface import ArrayPart, TileResult, TileTask, Worker

_LONGEST_TILE = 25  # as a multiple of `shortest_tile`; Ctrl-C cannot stop a GPU within a tile
_FEWEST_TILES, _ENOUGH_TILES = 4, 32  # for each worker
_ENOUGH_IN_FLIGHT = 6  # tiles are not made smaller just to fit more than this many
_IN_FLIGHT_IF_PINNED = 3  # one for each phase; more would only compete for the GIL
_MOST_TILES = 2**14
_SMALL_TILE, _LARGE_TILE = 5 * 2**20, 72 * 2**20  # bytes: round numbers, with room for a halo
_TINY_MEMORY, _MOST_TINY_TILES = 2**16, 2**20
_HALO = 1.1  # a guess at how much the overlap between tiles adds to their bytes
# Tiles of pinned arrays are this much larger, or Python could not prepare them fast enough.
_PINNED_GROWTH = 4


class Job:
    """The plan for running one launch in tiles.

    The constructor chooses the tiles and raises if the launch cannot be spread. It runs nothing.
    """

    def __init__(
        self,
        launch: Launch,
        workers: Sequence[Worker],
        tile: Shape | None,
        memory: int | None,
        seconds: float,
    ) -> None:
        """`seconds` is a guess at how long the whole launch will take."""
        self.launch, self._memory, self._has_given_tile = launch, memory, bool(tile)
        self._is_alone = len(workers) == 1 and workers[0].works_in_place
        self._footprints = FootprintFinder(launch)
        self._tiler = Tiler(launch, self._footprints)
        self._has_maps = any(memmap.map_behind(each) is not None for each in self._arrays.values())
        used = [self._arrays[leaf] for leaf in launch.given_leaves]
        pinned = sum(each.nbytes for each in used if pinning.backend_of(each))
        self._is_pinned = pinned > 0.9 * sum(each.nbytes for each in used)
        self.tiling = self._tiler.given(tile) if tile else self._choose(workers, seconds)
        self._need = self._tiler.need(self.tiling.samples())
        if memory and self._need.least <= memory:  # a cap must hold for all tiles, not samples
            if not tile:
                self._refuse_tiny_tiles(memory)
            self._need = self._tiler.need(map(self.tiling.box, range(self.tiling.total)))
        if not any(map(self.room_for_tiles, workers)):
            raise self.no_room(max(each.memory for each in workers))
        self._merge_rules = {
            leaf: writes.merge_rule(launch, leaf, self.tiling, self._footprints)
            for leaf in sorted(launch.specialisation.writes - launch.arguments.list_leaves)
        }
        copies = {leaf: memmap.copy_of(self._arrays[leaf]) for leaf in launch.snapshots}
        self.launch = launch.narrowed(launch.box, self._arrays | copies)
        self._aliased = self._aliased_leaves()
        self.list_results = ListResults(launch, math.prod(self.tiling.tile))
        self._merging = threading.Lock()

    @property
    def _arrays(self) -> dict[int, Any]:
        return self.launch.arguments.arrays

    def room_for_tiles(self, worker: Worker) -> int:
        """Return how many tiles the worker may have in flight, or 0 if not even one fits."""
        if worker.works_in_place and not self._memory:
            return worker.most_in_flight
        most_in_flight = (
            min(worker.most_in_flight, _IN_FLIGHT_IF_PINNED)
            if self._is_pinned
            else worker.most_in_flight
        )
        room = min(self._memory or worker.memory, worker.memory) - self._need.shared
        return (
            0 if room < self._need.own else min(most_in_flight, room // max(self._need.own, 1) or 1)
        )

    def task(self, number: int, worker: Worker) -> tuple[TileTask, dict[int, HostArray]]:
        """Return the task for one tile on this worker, and a value to pass on to `commit`.

        That value holds a copy of each part whose rule is `OVERLAPPING`, as it is now. By comparing
        with it, `commit` finds the elements that the tile has changed.
        """
        box, parts, before = self.tiling.box(number), {}, {}
        for leaf in self.launch.given_leaves:
            array, rule = self._arrays[leaf], self._merge_rules.get(leaf, writes.DISJOINT)
            is_usable = worker.works_in_place and is_usable_in_place(array)
            # A tile runs again if a list overflows, so it must not write in place.
            may_repeat = leaf in self._merge_rules and self.launch.arguments.list_parameters
            is_merged = rule not in (writes.DISJOINT, writes.OVERLAPPING) and not self._is_alone
            if is_usable and not is_merged and not may_repeat:
                continue
            piece = self._piece(leaf, box)
            if rule == writes.DISJOINT:
                is_direct = not piece.is_uploaded and leaf not in self._aliased
                parts[leaf] = ArrayPart(piece, self._tiler.is_shared(leaf, box), is_direct)
                continue
            dtype = canonical(array.dtype)
            if rule == writes.OVERLAPPING:
                before[leaf] = piece.host.astype(dtype, order="C")
                own = before[leaf].copy()
            else:
                own = np.full(piece.host.shape, identity(rule, type_of(dtype)).value, dtype)
            parts[leaf] = ArrayPart(piece._replace(host=own, is_uploaded=True), False, True)
        return TileTask(box, parts, self.list_results.requests()), before

    def commit(self, task: TileTask, before: dict[int, HostArray], result: TileResult) -> None:
        """Merge a finished tile's private copies into the user's arrays, and keep its entries.

        The pages of memory-mapped arrays that the tile used are then given back to the system.
        """
        self.list_results.add(result.entries)
        for leaf, part in task.parts.items():
            rule, new = self._merge_rules.get(leaf, writes.DISJOINT), part.piece.host
            if rule == writes.OVERLAPPING:
                bits = f"u{new.itemsize}" if new.itemsize <= 8 else f"V{new.itemsize}"
                changed = new.view(bits) != before[leaf].view(bits)
                np.copyto(self._piece(leaf, task.box).host, new, where=changed)
            elif rule != writes.DISJOINT:
                total = self._piece(leaf, task.box).host
                with self._merging, np.errstate(all="ignore"):
                    getattr(np, rule)(total, new, out=total)
        for leaf in self.launch.given_leaves if self._has_maps else ():
            if not self._tiler.is_shared(leaf, task.box):
                memmap.release(self._piece(leaf, task.box).host)

    def _piece(self, leaf: int, box: Box) -> Piece:
        """Return the part of one array that the work-items in `box` touch."""
        window, is_overwritten = self._footprints.of(box)[leaf]
        if self._merge_rules.get(leaf) == writes.DISJOINT:
            window = self._within_slabs(leaf, box, window)
        return piece_in(self._arrays[leaf], window, not is_overwritten, leaf in self._merge_rules)

    def _within_slabs(self, leaf: int, box: Box, window: Window) -> Window:
        """Shrink a tile's window to fit in those of the slabs that the tile belongs to.

        `writes.merge_rule` proved only that the windows of whole slabs are disjoint. The window
        that the analysis gives for a single tile can be looser, and reach into a neighbour's.
        """
        for axis, count in enumerate(self.tiling.counts):
            if count > 1:
                slab = self.tiling.slab(axis, box.origin[axis])
                window = intersection(window, self._footprints.of(slab)[leaf].window)
        return window

    def _aliased_leaves(self) -> set[int]:
        """Return the arrays that may share memory with another, where one of the two is written."""
        pairs = combinations(self.launch.given_leaves, 2)
        return {
            leaf
            for pair in pairs
            if self._merge_rules.keys() & pair and may_overlap(*map(self._arrays.__getitem__, pair))
            for leaf in pair
        }

    def _choose(self, workers: Sequence[Worker], seconds: float) -> Tiling:
        """Choose the tiles when the user has given no size.

        There should be enough tiles to balance the work, but each should take long enough to repay
        handing it out, and several should fit in a device's memory at once.
        """
        is_alone = self._is_alone
        fewest = 2 if is_alone else _FEWEST_TILES * len(workers)
        enough = _ENOUGH_TILES // (2 if self._is_pinned else 1)
        most = fewest if is_alone else enough * len(workers)
        shortest = seconds * len(workers) / max(each.shortest_tile for each in workers)
        count = max(fewest, min(shortest, most), shortest / _LONGEST_TILE)
        nbytes = self._tiler.need([self.launch.box]).least
        largest = min(max(_HALO * nbytes / _ENOUGH_TILES, _SMALL_TILE), _LARGE_TILE)
        largest *= _PINNED_GROWTH if self._is_pinned else 1
        memories = [each.memory for each in workers if not each.works_in_place]
        return self._tiler.chosen(
            2 ** round(math.log2(min(count, _MOST_TILES))),  # so that a loop can reuse its buffers
            math.inf if is_alone and not self._has_maps else largest,
            min([self._memory or math.inf, *memories]),
            min(_ENOUGH_IN_FLIGHT, max(each.most_in_flight for each in workers)),
        )

    def _refuse_tiny_tiles(self, memory: int) -> None:
        """Refuse a cap such as `memory=16`, which was surely not meant as bytes.

        It would make so many tiles that the launch would take hours.
        """
        if memory < _TINY_MEMORY and self.tiling.total > _MOST_TINY_TILES:
            raise MemoryError(
                f"memory={memory} would cut `{self.launch.name}` into {self.tiling.total} tiles. "
                "It counts bytes, so allow more: a gigabyte is 10**9."
            )

    def no_room(self, of_device: int) -> MemoryError:
        """Return the error for a tile that does not fit a device with `of_device` bytes."""
        need, memory = self._need, min(of_device, self._memory or of_device)
        wholes = self._footprints.of(self.launch.box)
        names = [
            f"`{self.launch.arguments.names[leaf]}`"
            for leaf, (window, _) in wholes.items()
            if volume(window) * self._arrays[leaf].itemsize > memory
            and any(
                self._footprints.of(box)[leaf].window == window for box in self.tiling.samples()
            )
        ]
        cure = "Allow more memory" if memory == self._memory else "Use a device with more memory"
        if names and self.tiling.total > 1:
            cure = f"A tile may touch all of {' and '.join(names)}. {cure}"
        elif self._has_given_tile and self.tiling != self._tiler.given(
            (1,) * len(self.tiling.tile)
        ):
            cure = f"{cure}, or use a smaller tile"
        size = f" ({display.size(need.least)})" * (need.least >= 2**10)
        return MemoryError(
            f"one tile of `{self.launch.name}`, of shape {self.tiling.tile}, needs {need.least} "
            f"bytes{size} on a device, and only {memory} may be used. {cure}."
        )
