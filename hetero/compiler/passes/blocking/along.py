"""Runs neighbouring rounds of one work-item's loop together, one in each SIMD lane.

That suits a loop along a row, provided that all it carries is reductions whose order does not
matter, such as integer sums or a maximum and its place. Each lane keeps a partial result, and these
are merged after the loop.
"""

from copy import copy
from functools import partial, reduce

from hetero.compiler.analysis.loops.reductions import Partial
from hetero.compiler.analysis.loops.searches import Search, write_in_chunks
from hetero.compiler.analysis.loops.sharing import LoopSplit
from hetero.compiler.analysis.loops.sources import Sources
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, Rewriter, freeze, integer
from hetero.compiler.ir.walk import clone
from hetero.compiler.passes.blocking.blocks import BlockBuilder, IdRange
from hetero.compiler.passes.loops.jam import Renaming, jammed
from hetero.compiler.passes.loops.partitioning import versions
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.passes.scalar.simplify import simplified
from hetero.compiler.passes.vector.vectorise import always_in_lanes
from hetero.compiler.scheduling.thread_schedules import (
    RoundsInLanes,
    search_along_row,
    split_along_row,
)

_SEARCHED_VECTORS = 16  # between two looks at whether a search has ended


@optimisation
def vectorise_loops(body: ir.Body, compilation: Compilation) -> ir.Body:
    choice = compilation.schedule.loops
    if not isinstance(choice, RoundsInLanes):
        return body
    general = versions(body)[1]
    vectoriser = LoopVectoriser(choice, Sources(general, ()), compilation.precision)
    result = vectoriser.run(general)
    if not vectoriser.has_changed:
        return body
    compilation.choose(vector_width=1)
    return simplified(result)


def whole_round(split: LoopSplit) -> tuple[ir.Body, ir.Body]:
    """The code that reads the loop's variables, and the code that does a round and updates them.

    A part of a sum may wrap even if the whole sum cannot, so such promises are dropped.
    """
    round, reads, writes = split.round, Builder(), Builder()
    chain = round.dependents(round.before.values())
    for variable, old in round.before.items():
        reads.assign(old, variable)
    for step in round.steps:
        writes.draft += (step if chain.isdisjoint(step.results) else step.wrapping()).body
    for variable, new in round.after.items():
        writes.assign(variable, new)
    return freeze(reads.draft), freeze(writes.draft)


def first_values(builder: Builder, split: LoopSplit) -> Partial:
    return [split.round.added.get(each) or builder.read(each) for each in split.reduced]


class LoopVectoriser(Rewriter, BlockBuilder):
    """`sources` is the analysis of the code round the loops."""

    def __init__(self, choice: RoundsInLanes, sources: Sources, precision: str) -> None:
        super().__init__()
        self.lanes, self.vectors, _, self._has_streams = choice
        self.sources, self.precision = sources, precision
        self.has_changed, self._may_search = False, True

    def rewrite(self, statement: ir.Statement) -> None:
        split = split_along_row(statement, self.sources, self.precision)
        if self._may_search and (
            search := search_along_row(statement, self.sources, self.precision)
        ):
            self._search(search)
            return
        if not split:
            super().rewrite(statement)
            return
        self.has_changed, round = True, split.round
        firsts = first_values(self, split)
        partials = [
            [
                self.variable("part", each, each.type.with_lanes(self.lanes))
                for each in split.empty(firsts)
            ]
            for _ in range(self.vectors)
        ]
        self._rounds(split, partials)
        total = self._total(split, [list(map(self.read, each)) for each in partials])
        results = dict(zip(split.reduced, split.merged(self, firsts, total), strict=True))
        with self.into() as kept:
            for variable in (each for each in results if each not in round.added):
                self.assign(variable, results[variable])
        if round.rerun in results:  # the loop as it was written reports the error, or meets the NaN
            self.add(ir.If(results[round.rerun], (statement,), freeze(kept)))
        else:
            self.draft.append(kept)

    def _search(self, search: Search) -> None:
        with self.into() as draft:
            write_in_chunks(self, search, _SEARCHED_VECTORS * self.lanes)
        inner = copy(self)
        inner.sources, inner._may_search = self.sources.with_added(chunks := freeze(draft)), False
        inner._has_streams = False
        self.draft += inner.run(chunks)
        self.has_changed = True

    def _rounds(self, split: LoopSplit, partials: list[list[ir.Variable]]) -> None:
        """Write a loop for several whole vectors at once, and one with a mask for the rest."""
        loop, counter, lanes = split.loop, split.loop.target, self.lanes
        reads, steps = whole_round(split)
        vectors = dict(zip(split.reduced, partials[0], strict=True))
        length = self.emit("subtract", self.emit("maximum", loop.stop, loop.start), loop.start)
        rest = self.emit("add", loop.start, self.emit("bitwise_and", length, -lanes * self.vectors))
        gap: ir.Atom
        gap, stop, step = integer(lanes), rest, lanes * self.vectors
        if self._has_streams:
            gap = self.emit("quotient", self.emit("subtract", rest, loop.start), self.vectors)
            stop, step = self.emit("add", loop.start, gap), lanes
        with self.counting("round", IdRange(loop.start, stop), step) as start:
            copies: list[Renaming] = [
                {counter: self.emit("add", start, self.emit("multiply", gap, number))}
                | dict(zip(partials[0], own, strict=True))
                for number, own in enumerate(partials)
            ]
            body = always_in_lanes((*reads, *steps), counter, lanes, vectors)
            self.draft += jammed(body, copies)
        masked = (*reads, *self.below(counter, loop.stop, steps))
        with self.counting("round", IdRange(rest, loop.stop), lanes) as start:
            body = always_in_lanes(masked, counter, lanes, vectors)
            self.draft += clone(body, copies[0] | {counter: start})

    def _total(self, split: LoopSplit, parts: list[Partial]) -> Partial:
        """Merge the vectors, and then one half of the lanes with the other until one is left."""
        total = reduce(partial(split.merged, self), parts)
        while total and (half := total[0].type.lanes // 2):
            piece = partial(self.emit, "column" if half > 1 else "part")
            halves = (
                [piece(each, integer(place), type=each.type.with_lanes(half)) for each in total]
                for place in (0, 1)
            )
            total = split.merged(self, *halves)
        return total
