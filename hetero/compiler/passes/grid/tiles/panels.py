"""Loads what a tile's work-items share along one of its sides, into a *panel* of local memory.

A panel holds a value for each work-item along the side, in each of a few rounds, a *slab*. It has
two halves, so that one slab is stored while the one before is still being read.
"""

from collections.abc import Sequence

from hetero.compiler.analysis.loops.rounds import Round
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.types import BOOL
from hetero.compiler.passes.grid.covering import Covering, Names
from hetero.compiler.program import Side
from hetero.compiler.scheduling.grid_schedules import RUN


class Panel:
    """Creating one writes the code that is the same for all slabs."""

    def __init__(
        self,
        builder: Covering,
        round: Round,
        values: list[ir.Variable],
        side: Side,
        depth: int,
        common: Names,
        *,
        has_runs: bool,
    ) -> None:
        self.builder, self.round, self.steps = builder, round, round.slice(values)
        self.arrays = {each: builder.local(each, 2, depth, side.length + RUN) for each in values}
        share = max(side.length * depth // builder.threads, 1)
        # In a small panel, the threads that are left over repeat others' loads, and store nothing.
        self.is_needed = builder.emit("less", builder.thread, side.length * depth)
        if side.length * depth >= builder.threads:
            self.is_needed = ir.Constant(True, BOOL)
        # Neighbouring threads load neighbouring elements, whichever way those lie.
        is_along_side = builder.is_contiguous(round.loop.body, side)
        run = 1 if is_along_side and not has_runs else min(builder.run, share, side.length, depth)
        self.places: list[tuple[ir.Atom, ir.Atom]] = []  # the round and the work-item of each load
        self.ids: list[Names] = []
        for turn in range(share // run):
            inner = (side.length if is_along_side else depth) // run
            outer, first = builder.turn_of(turn, inner)
            if side.length * depth < builder.threads:
                outer = builder.divided(outer, side.length * depth // inner)[1]
            inners = [builder.plus(builder.times(first, run), each) for each in range(run)]
            if is_along_side:
                self.places += [(outer, each) for each in inners]
                self.ids += builder.run_of(side, inners[0], run, has_runs=has_runs)
            else:
                self.places += [(each, outer) for each in inners]
                self.ids += [
                    dict(builder.run_of(side, outer, 1, has_runs=False)[0]) for _ in inners
                ]
        own = set(self.ids[0])
        needed = [e for e in round.outer_values(self.steps) if builder.kernel.sources.of(e) & own]
        counters = {
            each: new for each, new in common.items() if each in builder.kernel.sources.of(each)
        }
        for names in self.ids:
            names |= counters
            builder.computed(needed, names)
        self.common = {e: common[e] for e in round.outer_values(self.steps) if e in common}

    def fetch(self, start: ir.Atom, base: ir.Atom) -> list[Names]:
        """Compute this thread's share of the slab that begins with the round number `base`."""
        builder, loop, copies = self.builder, self.round.loop, []
        for (offset, _), ids in zip(self.places, self.ids, strict=True):
            number = builder.plus(base, builder.convert(offset, base.type))
            copies.append(self.common | ids | {loop.target: builder.counter(loop, start, number)})
        builder.together(self.steps, copies)
        return copies

    def store(self, half: ir.Atom, copies: Sequence[Names]) -> None:
        for value, array in self.arrays.items():
            for place, names in zip(self.places, copies, strict=True):
                with self.builder.when(self.is_needed):
                    self.builder.put(array, [half, *place], names[value])

    def read(self, half: ir.Atom, offset: ir.Atom, item: ir.Atom) -> Names:
        place = [half, offset, item]
        return {
            each: self.builder.get(array, place, each.type) for each, array in self.arrays.items()
        }
