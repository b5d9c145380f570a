"""Finds which elements of each array a launch reads and writes."""

import math
from collections.abc import Mapping
from itertools import combinations, count
from typing import Any, NamedTuple

from hetero.compiler.analysis.affine import split_index
from hetero.compiler.analysis.integers.facts import Interval
from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.analysis.integers.symbolic import Factor, Formula
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import bodies
from hetero.compiler.ir.walk import escaping_labels

Window = tuple[tuple[int, int], ...]  # (start, stop) on each axis


class AccessSummary(NamedTuple):
    """What is known about one load or store. An atomic counts as one of each."""

    statement: ir.Access
    buffer: ir.Buffer
    writes: bool
    indices: tuple[Formula, ...]
    intervals: tuple[Interval, ...]
    fills: bool  # it always runs, and touches every element of its intervals
    is_own: bool  # no other work-item touches the same element through it
    separates_neighbours: bool  # a step along one axis of the launch always changes the element
    # When it may run, in program order; inside a loop, that is the whole of the outermost loop.
    span: range


class Accesses:
    """All the accesses of a kernel. The answers hold where the assumptions of `ranges` do."""

    def __init__(self, function: ir.Function, ranges: Ranges) -> None:
        self._ranges = ranges
        self._clock = count()
        self.all: list[AccessSummary] = []
        self._collect(function.body, counters=(), always=True, outermost=True)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the ranges, which are large and serve only to collect the accesses."""
        return {"all": self.all}

    def of(self, buffer: ir.Buffer) -> list[AccessSummary]:
        return [access for access in self.all if access.buffer is buffer]

    def boxes(
        self,
        buffer: ir.Buffer,
        shape: tuple[int, ...],
        values: Mapping[str, Any],
        only_writes: bool = False,
    ) -> list[Window]:
        """Return a box for each access of `buffer` that touches any element."""
        accesses = (each for each in self.of(buffer) if each.writes or not only_writes)
        return [*filter(volume, (_box(access, shape, values) for access in accesses))]

    def window(
        self,
        buffer: ir.Buffer,
        shape: tuple[int, ...],
        values: Mapping[str, Any],
        only_writes: bool = False,
    ) -> Window:
        """Return a box that holds every element of `buffer` that the launch touches."""
        boxes = self.boxes(buffer, shape, values, only_writes) or [((0, 0),) * len(shape)]
        return tuple(
            (min(starts), max(stops))
            for starts, stops in (zip(*axis, strict=True) for axis in zip(*boxes, strict=True))
        )

    def overwrites(
        self, buffer: ir.Buffer, shape: tuple[int, ...], values: Mapping[str, Any]
    ) -> bool:
        """Return whether the launch writes the whole window, and reads nothing in it."""
        accesses = self.of(buffer)
        if not all(access.writes for access in accesses):
            return False
        boxes = {_box(access, shape, values) for access in accesses if access.fills}
        window = self.window(buffer, shape, values)
        are_apart = all(map(_are_apart, combinations(boxes, 2)))
        return window in boxes or (are_apart and sum(map(volume, boxes)) == volume(window))

    def may_share(self, read: ir.Buffer, written: ir.Buffer) -> bool:
        """Return whether one array can be passed as both `read` and `written`, with no copy.

        That is safe if each work-item reads only its own elements, and reads them before it writes
        them, as in `out[i] = 2 * a[i]`. A store in a loop rules it out, since other threads may do
        that loop's rounds.
        """
        loads = self.of(read)
        stores = [access for access in self.of(written) if access.writes]
        return len(read.shape) == len(written.shape) and all(
            load.is_own
            and all(a == b or a.is_fixed for a, b in zip(load.indices, store.indices, strict=True))
            and load.span.stop <= store.span.start == store.span.stop - 1
            for load in loads
            for store in stores
        )

    def is_repeatable(self) -> bool:
        """Return whether running a work-item twice changes nothing, whatever arrays are passed."""
        outer = [each for each in self.all if each.buffer.space != "private"]
        read, written = ({e.buffer for e in outer if e.writes == is_it} for is_it in (False, True))
        return not any(a is b or self.may_share(a, b) for a in read for b in written)

    def _collect(
        self, body: ir.Body, counters: tuple[Factor, ...], always: bool, outermost: bool
    ) -> None:
        """Summarise the accesses in `body`. `always` says that every work-item runs it."""
        for statement in body:
            if statement not in self._ranges.facts_at:
                return
            first, start = len(self.all), next(self._clock)
            if isinstance(statement, ir.Access):
                self.all.append(self._access(statement, counters, always, start))
            if isinstance(statement, ir.Atomic):
                self.all.append(self.all[-1]._replace(writes=True, fills=False))
            is_loop = isinstance(statement, ir.For | ir.Loop)
            inner_counters, inner_always = counters, always and isinstance(statement, ir.Block)
            if isinstance(statement, ir.For) and always and self._is_regular(statement):
                inner_counters, inner_always = (
                    (*counters, self._ranges.factor(statement.target)),
                    True,
                )
            for inner in bodies(statement):
                self._collect(inner, inner_counters, inner_always, outermost and not is_loop)
            if is_loop and outermost:
                span = range(start, next(self._clock))
                self.all[first:] = [access._replace(span=span) for access in self.all[first:]]
            always = always and not escaping_labels([statement])

    def _is_regular(self, loop: ir.For) -> bool:
        """Return whether every work-item counts through the same consecutive numbers."""
        ends = map(self._ranges.formula, (loop.start, loop.stop))
        return (
            abs(loop.step) == 1
            and all(end.is_fixed for end in ends)
            and not escaping_labels(loop.body)
        )

    def _access(
        self, statement: ir.Access, counters: tuple[Factor, ...], always: bool, time: int
    ) -> AccessSummary:
        indices = tuple(map(self._ranges.formula, statement.indices))
        ids, variables = {*self._ranges.ids}, (*self._ranges.ids, *counters)
        steps = [
            split_index(each, variables).constant_steps for each in indices if not each.is_fixed
        ]
        # An index such as `n - i` visits consecutive elements as its one variable counts.
        walkers = {key for each in steps for key in each if [*each.values()] in ([1], [-1])}
        is_dense = len(walkers) == len(steps) and {*counters} <= walkers
        return AccessSummary(
            statement,
            statement.buffer,
            isinstance(statement, ir.Store),
            indices,
            tuple(map(self._ranges.facts_at[statement].interval, indices)),
            fills=always and is_dense,
            is_own=ids <= walkers,
            separates_neighbours=ids <= {id for each in steps if each.keys() <= ids for id in each},
            span=range(time, time + 1),
        )


def _box(access: AccessSummary, shape: tuple[int, ...], values: Mapping[str, Any]) -> Window:
    pairs = zip(access.intervals, shape, strict=True)
    return tuple(
        (max(low.at(values), 0), min(high.at(values) + 1, length)) for (low, high), length in pairs
    )


def as_index(window: Window) -> tuple[Any, ...]:
    """Return a NumPy index for the window. It gives a view, even of a 0-d array."""
    return (*(slice(*ends) for ends in window), ...)


def volume(box: Window) -> int:
    """Return how many elements a box holds."""
    return math.prod(max(stop - start, 0) for start, stop in box)


def _are_apart(pair: tuple[Window, Window]) -> bool:
    return any(max(a[0], b[0]) >= min(a[1], b[1]) for a, b in zip(*pair, strict=True))
