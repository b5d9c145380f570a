"""Shares one work-item's long reduction among threads, if a launch has too few work-items.

The program gets two stages. In the first, the launch has one more axis, whose id says which part of
the loop to run. The second merges the parts' results in a fixed order, and does the rest:

    for p in (this part's rounds if stage == 0, else none): t += a[p]
    if stage == 0: partials[part] = t
    else: t = the sum of partials; out[i] = t
"""

import operator
from dataclasses import replace
from functools import reduce
from typing import cast

from hetero.compiler.analysis.integers.symbolic import symbol
from hetero.compiler.analysis.loops.reductions import Partial
from hetero.compiler.analysis.loops.sharing import LoopSplit
from hetero.compiler.analysis.loops.sources import Sources
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import freeze, integer
from hetero.compiler.ir.types import INT64
from hetero.compiler.passes.blocking.along import first_values, whole_round
from hetero.compiler.passes.blocking.blocks import BlockBuilder, IdRange
from hetero.compiler.passes.blocking.fission import array_for
from hetero.compiler.passes.loops.partitioning import versions
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.passes.scalar.simplify import simplified
from hetero.compiler.program import PARTIAL_BYTES
from hetero.compiler.scheduling.thread_schedules import Blocking, RoundsInLanes, split_among_threads

_ROUNDS_TOGETHER = 64  # each part has a multiple of this many rounds, so that it fills its vectors
_SLOT = 8  # bytes for each partial result, whatever its type


@optimisation
def split_loops(body: ir.Body, compilation: Compilation) -> ir.Body:
    choice, axes = compilation.schedule.loops, compilation.function.axes
    if not isinstance(choice, Blocking | RoundsInLanes) or choice.parts == 1:
        return body
    general = versions(body)[1]
    split = split_among_threads(general, Sources(general, ()), compilation.precision)
    items = reduce(operator.mul, (symbol(axis.extent) for axis in axes))
    most = split and PARTIAL_BYTES // (_SLOT * choice.parts * len(split.reduced))
    if not (split and most and compilation.assumptions.grant(-items + most)):
        return body
    part = ir.Variable("part", INT64)
    origin, extent = (cast(ir.Input, integer(each)) for each in (0, choice.parts))
    axis = ir.Axis(part, origin, extent, extent, 1, part, part)
    compilation.function = replace(compilation.function, axes=(axis, *axes))
    compilation.stages = (choice.parts, 1)
    return simplified(_TwoStages(split, axes, part, choice.parts).written(general))


class _TwoStages(BlockBuilder):
    def __init__(
        self, split: LoopSplit, axes: tuple[ir.Axis, ...], part: ir.Variable, parts: int
    ) -> None:
        super().__init__()
        self.split, self.axes, self.part, self.parts = split, axes, part, parts
        types = {each: array_for(each, 1).type for each in split.reduced}
        buffers = {each: ir.partials(each) for each in types.values()}
        self.buffers = {each: buffers[type] for each, type in types.items()}

    def written(self, body: ir.Body) -> ir.Body:
        place = body.index(self.split.loop)
        self.draft += body[:place]
        firsts, is_first = first_values(self, self.split), self.emit("equal", ir.STAGE, 0)
        self._set(self.split.empty(firsts))
        self._own_rounds(is_first)
        with self.into() as first:
            for each, buffer in self.buffers.items():
                value = self.convert(self.read(each), buffer.type)
                self.add(ir.Store(buffer, (self._index(each, self.part),), value))
        with self.into() as second:
            self._merge(firsts)
            self.draft += body[place + 1 :]
        self.add(ir.If(is_first, freeze(first), freeze(second)))
        return freeze(self.draft)

    def _set(self, values: Partial) -> None:
        for variable, value in zip(self.split.reduced, values, strict=True):
            self.assign(variable, value)

    def _own_rounds(self, is_first: ir.Atom) -> None:
        loop = self.split.loop
        rounds = self.emit("subtract", self.emit("maximum", loop.stop, loop.start), loop.start)
        rounds = self.emit("select", is_first, rounds, 0)
        length = self.divided_up(rounds, self.parts * _ROUNDS_TOGETHER)
        length = self.emit("multiply", length, _ROUNDS_TOGETHER)
        ends = (self.emit("multiply", self.emit("add", self.part, each), length) for each in (0, 1))
        start, stop = (self.emit("add", loop.start, self.emit("minimum", e, rounds)) for e in ends)
        reads, steps = whole_round(self.split)
        self.draft.append(replace(loop, start=start, stop=stop, body=(*reads, *steps)))

    def _merge(self, firsts: Partial) -> None:
        """The variables hold empty values here, since the second stage's loop has no rounds."""
        variables = self.split.reduced
        with self.counting("part", IdRange(integer(0), integer(self.parts))) as part:
            loads = (self.load(self.buffers[each], self._index(each, part)) for each in variables)
            theirs = list(map(self.convert, loads, (each.type for each in variables)))
            self._set(self.split.merged(self, list(map(self.read, variables)), theirs))
        self._set(self.split.merged(self, firsts, list(map(self.read, variables))))

    def _index(self, variable: ir.Variable, part: ir.Atom) -> ir.Atom:
        """Each variable has a stretch of the memory, with a result for each part and work-item."""
        stretch = self.split.reduced.index(variable) * self.parts * _SLOT
        index = self.emit("add", part, stretch * 8 // self.buffers[variable].type.bits)
        for axis in self.axes:
            offset = self.emit("subtract", axis.id, axis.origin)
            index = self.emit("add", self.emit("multiply", index, axis.extent), offset)
        return index
