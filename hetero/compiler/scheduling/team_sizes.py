"""Chooses how many threads share a work-item's loops on a GPU, and how many rounds each takes."""

from typing import NamedTuple

from hetero.compiler.scheduling.grid_schedules import Teams
from hetero.compiler.target import Target
from hetero.rounding import divided_up, power_above, power_below

_THREADS = 256  # in a usual group
_TO_FILL = 2048  # threads on each multiprocessor keep enough loads in flight
_TO_COMPUTE = 128  # and this many keep its arithmetic busy
_BYTES_IN_FLIGHT, _LARGEST_BATCH, _SMALLEST_BATCH = 128, 16, 4  # for each thread
_MOST_STATEMENTS = 2048  # in the copies of the rounds of a batch
_SMALLEST_TEAM = 4
_WARP = 32
_NARROWEST_ACROSS = 8  # work-items, whose float32 elements fill a sector of memory
_MOST_PARTS = 1024


class TeamWork(NamedTuple):
    items: int
    rounds: int  # of the main loop
    is_across: bool  # neighbouring work-items touch neighbouring elements
    is_scattered: bool  # they do not, so one thread for each would waste most of the bandwidth
    is_streaming: bool  # no element is used by two work-items
    is_uneven: bool  # `rounds` is an average, and some loops may be far longer
    loops: int
    statements: int  # in all their rounds
    loaded_bytes: int  # in a round
    chain: int  # the operations in a round that must be done in order
    is_scan: bool
    largest_team: int  # with more threads, the code outside the loops would take most of the time


def best_teams(work: TeamWork, target: Target) -> Teams | None:
    """The sizes for the work, or None if a thread for each work-item is as good."""
    enough = target.multiprocessors * (_TO_FILL if work.is_streaming else _TO_COMPUTE)
    if work.largest_team < _SMALLEST_TEAM or (work.items >= enough and not work.is_scattered):
        return None
    batch = power_below(_BYTES_IN_FLIGHT // max(work.loaded_bytes, 1))
    batch = max(min(batch, _LARGEST_BATCH, power_below(work.rounds // 8)), _SMALLEST_BATCH)
    most = power_below(min(work.rounds // batch, work.largest_team))
    if work.is_uneven:
        batch, most = _LARGEST_BATCH, max(most, 2 * _SMALLEST_TEAM * (1 + bool(work.chain)))
    batch = min(batch, power_below(_MOST_STATEMENTS // work.statements))
    if work.is_scan and (parts := _scan_parts(work, target, batch)) > 2:
        return _in_order(work, target, batch, power_below(most // parts), parts)
    if work.chain:
        return _in_order(work, target, batch, most)
    return _in_any_order(work, target, batch, most)


def _in_any_order(work: TeamWork, target: Target, batch: int, most: int) -> Teams:
    fill = target.multiprocessors * _TO_FILL
    if work.is_across:
        size = min(most, _THREADS // min(power_above(work.items), _WARP))
    elif work.loops > 1:  # with few rows in flight, a later loop finds its row in the cache
        # But two groups on a multiprocessor can each work while the other is at a barrier.
        size = min(most, max(2 * _THREADS, power_below(work.rounds // 32)), target.largest_group)
    else:
        size = min(most, _THREADS, max(power_above(fill // work.items), _WARP))
    has_barriers = work.loops > 1 and not work.is_across and size > _WARP
    items = max(min(_THREADS // (1 + has_barriers) // size, power_above(work.items)), 1)
    threads = divided_up(work.items, items) * items * size
    parts = min(fill // threads, work.rounds // (2 * size * batch), _MOST_PARTS)
    return Teams((), items, size, batch, work.is_across, False, power_below(parts))


def _scan_parts(work: TeamWork, target: Target, batch: int) -> int:
    """A second pass over the data pays only if there are far too few chains at once."""
    wanted = target.multiprocessors * 2 * _WARP // work.items
    return (
        power_below(min(wanted, work.rounds // (_THREADS * batch // 4), _MOST_PARTS))
        if wanted > 4
        else 1
    )


def _in_order(work: TeamWork, target: Target, batch: int, most: int, parts: int = 1) -> Teams:
    """A lead takes 4 cycles for a round, so each multiprocessor needs many work-items at once."""
    members = min(_THREADS, target.largest_group // 2)
    # Only two or three groups fit on a multiprocessor, and a second wave would double the time.
    most_groups = target.multiprocessors * 2
    items = min(
        power_above(divided_up(work.items * parts, most_groups)), power_above(work.items), _WARP
    )
    if work.is_across:
        items = max(items, min(_NARROWEST_ACROSS, power_above(work.items)))
    size = max(min(members // items, most // 2), 2)
    return Teams((), items, size, batch, work.is_across, False, parts)
