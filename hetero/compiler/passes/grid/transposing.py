"""Passes loads through local memory if their elements lie along another axis than the stores'.

In `out[i, j] = a[j, i]`, neighbouring threads can load neighbouring elements or store them, but not
both. So a group first loads a whole tile with its threads along `i`, and then runs the tile's
work-items with its threads along `j`.
"""

from collections.abc import Container
from contextlib import ExitStack
from functools import partial

from hetero.compiler.analysis.loops.reuse import Guards, as_step, stageable_loads
from hetero.compiler.analysis.loops.sharing import KernelLoops
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.operations import constant
from hetero.compiler.ir.walk import walk, with_bodies
from hetero.compiler.passes.grid.covering import Covering, Names, covered, halvings, small
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.program import Side
from hetero.compiler.scheduling.grid_schedules import RUN, Transposition

_LONGEST_UNROLLED = 40  # statements in the body


@optimisation
def transpose_tiles(body: ir.Body, compilation: Compilation) -> ir.Body:
    if not isinstance(tile := compilation.schedule.loops, Transposition):
        return body
    rows, columns = tile.lengths
    fewest = max(RUN * tile.threads // columns, RUN)
    choices = (tile._replace(lengths=(each, columns)) for each in halvings(rows, min(fewest, rows)))
    return covered(body, compilation, (partial(_Transposing, each) for each in choices))


def _without(body: ir.Body, loads: Container[ir.Statement]) -> ir.Body:
    kept = (each for each in body if each not in loads)
    return tuple(with_bodies(each, lambda inner: _without(inner, loads)) for each in kept)


class _Transposing(Covering):
    def __init__(self, tile: Transposition, kernel: KernelLoops, compilation: Compilation) -> None:
        self.sides = list(map(Side, (tile.rows, tile.columns), tile.lengths))
        super().__init__(kernel, compilation, *self.sides)
        self.tile, self.threads = tile, tile.threads
        compilation.choose(loops=tile)

    def write(self) -> None:
        body, (rows, columns) = self.kernel.body, self.tile.lengths
        found = stageable_loads(self.kernel)
        loads = {
            each: guards for each, guards in found if self.is_contiguous((each,), self.sides[0])
        }
        # The odd length of a row spreads a column over all banks.
        arrays = {each.target: self.local(each.target, rows, columns + 1) for each in loads}
        run = self._run(0)
        batch = [one for turn in range(self._turns(run)) for one in self._items(0, turn, run)]
        for load, guards in loads.items():
            values = [self._loaded(load, guards, names) for _, names in batch]
            for (place, _), value in zip(batch, values, strict=True):
                self.put(arrays[load.target], place, value)
        self.wait()
        rest = list(map(as_step, _without(body, loads)))
        is_straight = all(isinstance(each, ir.Assign | ir.Access) for each in body)
        run = self._run(1) if is_straight else 1

        def write(turn: ir.Atom | int) -> None:
            items = self._items(1, turn, run)
            with self.when(*map(self.is_inside, self.sides, items[0][0])):
                for place, names in items:
                    names |= {each: self.get(one, place, each.type) for each, one in arrays.items()}
                self.together(rest, [names for _, names in items])

        if len(list(walk(body))) <= _LONGEST_UNROLLED:
            for turn in range(self._turns(run)):
                write(turn)
        else:
            with self.striding(small(0), small(self._turns(run)), small(1)) as counter:
                write(counter)

    def _loaded(self, load: ir.Load, guards: Guards, ids: Names) -> ir.Atom:
        if not guards:
            return self.computed([load.target], dict(ids))[0]
        value = self.variable(load.target.hint, constant(0, load.target.type))
        with ExitStack() as branches:
            for condition, is_wanted in guards:
                (own,) = self.computed([condition], dict(ids))
                branches.enter_context(self.when(own if is_wanted else self.emit("invert", own)))
            self.assign(value, self._loaded(load, (), ids))
        return self.read(value)

    def _run(self, number: int) -> int:
        share = self.tile.lengths[0] * self.tile.lengths[1] // self.threads
        return min(self.run, share, self.tile.lengths[number]) if self.tile.has_runs[number] else 1

    def _turns(self, run: int) -> int:
        return self.tile.lengths[0] * self.tile.lengths[1] // self.threads // run

    def _items(
        self, number: int, turn: ir.Atom | int, run: int
    ) -> list[tuple[list[ir.Atom], Names]]:
        """The places and ids of a run of work-items along the side with this number."""
        side, other = self.sides[number], self.sides[1 - number]
        outer, first = self.turn_of(turn, side.length // run)
        first, (shared,) = self.times(first, run), self.run_of(other, outer, 1, has_runs=False)
        places = ([self.plus(first, each), outer][:: -1 if number else 1] for each in range(run))
        ids = self.run_of(side, first, run, has_runs=run > 1)
        return [(place, shared | names) for place, names in zip(places, ids, strict=True)]
