"""Chooses the shape of a GPU's tiles, by a model of the cycles that each shape would take."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from hetero.compiler.program import PARTIAL_BYTES
from hetero.compiler.scheduling.grid_schedules import RUN, Tiles
from hetero.compiler.target import Target
from hetero.rounding import divided_up, power_below

_GROUPS = (64, 128, 256)
_BLOCK_SIDES = (1, 2, 4, 8)
_MOST_WORDS = 64  # registers for the variables of a thread's work-items
_MOST_STATEMENTS = 1600  # in the copies of a round, and in those of the code outside the loops
_MOST_FETCHED = 8  # values that a thread of a full block holds for the next slab, on each side
_DEEPEST = 128

# One multiprocessor, in cycles.
_WARP, _SCHEDULERS, _RESIDENT_THREADS = 32, 4, 512
_LATENCY, _ADD_LATENCY, _BYTES_PER_CYCLE = 700, 4, 24
_LOCAL_READ, _FETCH, _SLAB = 2, 3, 40  # a warp's vector; a value's load and store; a barrier
_SECOND_STAGE = 8000


class TileWork(NamedTuple):
    """The launch's lengths, and then the fields of the same names in `ReuseFacts`."""

    counts: tuple[int, int]  # the work-items along the two sides
    batches: int
    rounds: int
    weight: int
    words: int
    shared_bytes: int
    is_wide: bool
    statements: int
    can_split: bool


@lru_cache(maxsize=256)
def best_tiles(work: TileWork, target: Target) -> Tiles:
    return min(_shapes(work, target), key=lambda each: _cycles(each, work, target))


def _shapes(work: TileWork, target: Target) -> Iterator[Tiles]:
    largest = min(
        _MOST_WORDS * (1 + work.is_wide) // max(work.words, 1),
        _MOST_STATEMENTS // max(work.statements, 1),
    )
    largest = min(largest, _MOST_STATEMENTS // max(work.weight, 1))
    if target.lockstep > _WARP:  # a wave of 64 has half the registers, if as many are to fit
        largest = min(largest, _MOST_WORDS // 2 // max(work.words, 1))
    for threads, items in product(_GROUPS, product(_BLOCK_SIDES, _BLOCK_SIDES)):
        block = items[0] * items[1]
        if threads > max(target.largest_group, _GROUPS[0]) or block > max(largest, 1):
            continue
        for power in range(threads.bit_length()):
            tiles = Tiles((), (), (1 << power, threads >> power), items, 1, (False, False))
            if any(
                e >= 2 * count and e > 16
                for e, count in zip(tiles.lengths, work.counts, strict=True)
            ):
                continue
            fetched = _MOST_FETCHED * (1 if block > 4 else 4) // (1 + work.is_wide)
            registers = 255 if block * work.words * (1 + work.is_wide) > _MOST_WORDS else 128
            room = target.local_bytes // (2 * work.shared_bytes * (sum(tiles.lengths) + 3 * RUN))
            depth = min(
                max(
                    fetched * threads // max(tiles.lengths),
                    8 if work.is_wide or max(tiles.lengths) > threads else 16,
                ),
                room,
                work.rounds,
                _DEEPEST,
            )
            yield (tiles := tiles._replace(depth=power_below(depth), registers=registers))
            if work.can_split:
                yield tiles._replace(parts=_parts(tiles, work, target))
    yield Tiles((), (), (8, 8), (1, 1), 8, (False, False))


def _groups(tiles: Tiles, work: TileWork) -> int:
    rows, columns = map(divided_up, work.counts, tiles.lengths)
    return rows * columns * work.batches * tiles.parts


def _parts(tiles: Tiles, work: TileWork, target: Target) -> int:
    resident = target.multiprocessors * _RESIDENT_THREADS // (tiles.threads[0] * tiles.threads[1])
    results = work.counts[0] * work.counts[1] * work.batches
    room = PARTIAL_BYTES // (8 * max(work.words, 1) * results)
    return power_below(
        min(resident // _groups(tiles, work), work.rounds // (8 * tiles.depth), room)
    )


def _cycles(tiles: Tiles, work: TileWork, target: Target) -> float:
    """The time of the busiest multiprocessor."""
    threads, (rows, columns) = tiles.threads[0] * tiles.threads[1], tiles.items
    groups = divided_up(_groups(tiles, work), target.multiprocessors)
    reads = sum(divided_up(each * work.shared_bytes, 4 * RUN) for each in tiles.items)
    fetches = _FETCH * sum(tiles.lengths) / threads
    instructions = (
        work.weight * (1 + work.is_wide) * rows * columns + reads + fetches + _SLAB / tiles.depth
    )
    warps = groups * threads / _WARP
    waves = divided_up(groups * threads * tiles.registers, _RESIDENT_THREADS * 128)
    limits = (
        warps * instructions / _SCHEDULERS,
        warps * (reads * _LOCAL_READ + fetches / _FETCH),
        groups * sum(tiles.lengths) * work.shared_bytes / _BYTES_PER_CYCLE,
        waves * max(1.5 * instructions, _ADD_LATENCY, _LATENCY / tiles.depth),
    )
    # A limit that is not the worst still costs something, since overlap is never perfect.
    per_round = max(limits) + 0.1 * sum(limits)
    merging = (tiles.parts > 1) * (_SECOND_STAGE + tiles.parts * _LATENCY / 8)
    return per_round * work.rounds / tiles.parts + waves * 2 * _LATENCY + merging
