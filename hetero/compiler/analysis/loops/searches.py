"""Takes apart a loop that can end early, if no earlier round has a say in when it ends.

    for p in range(n):                  end = the first p for which x[p] < 0, or else n
        if x[p] < 0:                    for p in range(end):
            found = p             →         total += x[p]
            break                       for p in range(end, n):
        total += x[p]                       the round as it was written, which leaves at once

The search for the end is a minimum, and the second loop has no exit, so threads can share both.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from hetero.compiler.analysis.loops.rounds import ObstacleError, Round
from hetero.compiler.analysis.loops.sources import DATA, STATE, Sources
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, Rewriter
from hetero.compiler.ir.types import BOOL, INT64
from hetero.compiler.ir.walk import clone, contains, escaping_labels, target, walk

# A GPU searches this many rounds first, so that an early end still saves most of the work.
_FIRST_ROUNDS = 1024


class Search:
    """Creating this raises `ObstacleError` if the loop is no search. A failed check is an end."""

    def __init__(self, loop: ir.For, sources: Sources) -> None:
        self.loop, self._labels = loop, escaping_labels(loop.body)
        self._kept = {each: each for each in sources.outside(loop)}
        is_versioned = any(getattr(each, "operation", 0) == "guard" for each in walk(loop.body))
        if not self._labels or loop.step != 1 or is_versioned:
            raise ObstacleError("it can end early", loop)
        round = Round(replace(loop, body=_ExitsAsFailures(self._labels).run(loop.body)), sources)
        if round.rerun not in round.before:
            raise ObstacleError("it can end early", loop)
        self._ends = round.failing
        self._test = tuple(each for step in round.slice([self._ends]) for each in step.body)
        self._passing = _Passing(self._labels).run(loop.body)
        loads = [each for each in walk(self._test) if isinstance(each, ir.Load)]
        is_free = self._ends not in round.dependents(round.before.values())
        if not (is_free and loads and all(map(sources.is_constant_load, loads))):
            raise ObstacleError("earlier rounds decide when it ends", loop)
        if escaping_labels(self._passing) or contains(self._passing, ir.Fail):
            raise ObstacleError("it can end early", loop)
        passing = Round(replace(loop, body=self._passing), sources)
        self._is_idle = passing.after == passing.before and not any(
            step.has_effect for step in passing.steps
        )

    @contextmanager
    def testing(
        self, builder: Builder, start: ir.Atom, stop: ir.Atom
    ) -> Iterator[tuple[ir.Atom, ir.Atom]]:
        """Write a loop that only tests. Yields its counter, and whether that round would leave."""
        builder.position = self.loop.position
        names: dict[Any, Any] = {self.loop.target: (counter := replace(self.loop.target))}
        with builder.inside(ir.For(counter, start, stop, 1, ())):
            builder.draft += clone(self._test, names)
            yield counter, names[self._ends]

    def passing(self, start: ir.Atom, stop: ir.Atom) -> ir.Body:
        """A loop for rounds that are known not to leave, unless such rounds do nothing."""
        loop = replace(self.loop, start=start, stop=stop, body=self._passing)
        return () if self._is_idle else clone((loop,), dict(self._kept))

    def as_written(self, start: ir.Atom, stop: ir.Atom) -> ir.Body:
        return clone((replace(self.loop, start=start, stop=stop),), dict(self._kept))

    def after(self, builder: Builder, start: ir.Atom, rounds: int) -> ir.Atom:
        """The counter so many rounds after `start`, or else the loop's stop."""
        stop, wide = (builder.convert(each, INT64) for each in (self.loop.stop, start))
        ahead = builder.emit("add", wide, rounds)
        return builder.convert(builder.emit("minimum", ahead, stop), start.type)


def search_in(loop: ir.Statement, sources: Sources) -> Search | None:
    """A loop whose ends come from data does not count, since it is often short."""
    if not isinstance(loop, ir.For) or sources.of(loop.start, loop.stop) & {DATA, STATE}:
        return None
    try:
        return Search(loop, sources)
    except ObstacleError:
        return None


class SearchesInParts(Rewriter):
    """Rewrites the outermost searches for a GPU. `last_rounds` gets the loops that leave."""

    def __init__(self, sources: Sources) -> None:
        super().__init__()
        self._sources, self.last_rounds = sources, set[ir.Variable | None]()

    def rewrite(self, statement: ir.Statement) -> None:
        if search := search_in(statement, self._sources):
            self._write(search)
        elif isinstance(statement, ir.Repeating):
            self.draft.append(statement)
        else:
            super().rewrite(statement)

    def _write(self, search: Search) -> None:
        start, stop = search.loop.start, search.loop.stop
        end, middle = self.variable("end", stop), search.after(self, start, _FIRST_ROUNDS)
        self._find(search, end, start, middle)
        with self.inside(ir.If(self.emit("equal", self.read(end), stop), ())):
            self._find(search, end, middle, stop)
        self.draft += search.passing(start, found := self.read(end))
        self.draft += (last := search.as_written(found, stop))
        self.last_rounds.add(target(last[0]))

    def _find(self, search: Search, end: ir.Variable, start: ir.Atom, stop: ir.Atom) -> None:
        with search.testing(self, start, stop) as (counter, leaves):
            own = self.emit("select", leaves, counter, search.loop.stop)
            self.assign(end, self.emit("minimum", self.read(end), own))


def write_in_chunks(builder: Builder, search: Search, rounds: int) -> None:
    """For a CPU: each chunk of rounds is tested, and runs as written only if it has the end."""
    loop = search.loop
    low, high = (builder.convert(each, INT64) for each in (loop.start, loop.stop))
    with builder.inside(ir.For(first := ir.Variable("chunk", INT64), low, high, rounds, ())):
        start = builder.convert(first, loop.target.type)
        stop = search.after(builder, start, rounds)
        has_end = builder.variable("has_end", ir.Constant(False, BOOL))
        with search.testing(builder, start, stop) as (_, leaves):
            builder.assign(has_end, builder.emit("bitwise_or", builder.read(has_end), leaves))
        arms = search.as_written(start, stop), search.passing(start, stop)
        builder.add(ir.If(builder.read(has_end), *arms))


class _ExitsAsFailures(Rewriter):
    def __init__(self, labels: set[ir.Label]) -> None:
        super().__init__()
        self.labels = labels

    def leaves(self, statement: ir.Statement) -> bool:
        is_exit = isinstance(statement, ir.Exit) and statement.label in self.labels
        return is_exit or isinstance(statement, ir.Fail)

    def rewrite(self, statement: ir.Statement) -> None:
        if self.leaves(statement):
            zero = ir.Constant(0, INT64)
            self.add(ir.Fail(ir.Failure(StopIteration, "", None), zero, zero))
        else:
            super().rewrite(statement)


class _Passing(_ExitsAsFailures):
    """Drops each arm that always leaves the loop."""

    def _always_leaves(self, arm: ir.Body) -> bool:
        return bool(arm) and self.leaves(arm[-1]) and escaping_labels(arm) <= self.labels

    def rewrite(self, statement: ir.Statement) -> None:
        arms = ir.bodies(statement) if isinstance(statement, ir.If) else []
        if len(kept := [each for each in arms if not self._always_leaves(each)]) == 1:
            self.draft += self.run(kept[0])
        else:
            Rewriter.rewrite(self, statement)
