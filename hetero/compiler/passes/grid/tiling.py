"""Runs a tile of work-items in each group, and loads what they share only once.

Each thread runs a block of the tile's work-items together, such as 8 x 8, with their variables in
registers. A value that depends on the row alone is computed once for each of its 8 rows, and not 64
times. If it comes from a load, it goes through a panel (`panels.py`), and is loaded once for the
whole group. Each work-item still does its rounds in order.

If there are too few tiles to fill the GPU, and the loop may be split, several groups share each.
A second stage then merges their results, with one work-item in each thread.
"""

from collections import ChainMap
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import product
from typing import Any

from hetero.compiler.analysis.loops.reuse import Reuse, as_step
from hetero.compiler.analysis.loops.rounds import Round, Step
from hetero.compiler.analysis.loops.sharing import KernelLoops, LoopSplit, weight_of
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import freeze
from hetero.compiler.ir.types import INT32
from hetero.compiler.ir.walk import clone, walk
from hetero.compiler.passes.grid.covering import Covering, Names, covered, halvings, small
from hetero.compiler.passes.grid.panels import Panel
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.program import Side
from hetero.compiler.scheduling.grid_schedules import Tiles

_HEAVIEST_STRETCH = 1100  # operations in the rounds that are written out, one after another
_LONGEST_STRETCH = 32
_LANE_COLUMNS = 8  # a warp runs 4 x 8 blocks, which read fewer values than 1 x 32 would

Place = tuple[int | None, int | None]  # a row and a column of a thread's block; None for all


@optimisation
def tile_loops(body: ir.Body, compilation: Compilation) -> ir.Body:
    if not isinstance(tiles := compilation.schedule.loops, Tiles):
        return body
    choices = (tiles._replace(depth=each) for each in halvings(tiles.depth))
    return covered(body, compilation, (partial(_Tiling, each) for each in choices))


class _Tiling(Covering):
    def __init__(self, tiles: Tiles, kernel: KernelLoops, compilation: Compilation) -> None:
        self.sides = list(map(Side, (tiles.rows, tiles.columns), tiles.lengths))
        super().__init__(kernel, compilation, *self.sides)
        self.tiles, self.reuse = tiles, Reuse(kernel)
        self.threads, self.most_registers = tiles.threads[0] * tiles.threads[1], tiles.registers
        self.side_ids = [frozenset(kernel.ids[each] for each in side.axes) for side in self.sides]
        self.split = self.reuse.only_split() if tiles.parts > 1 else None
        self.parts = tiles.parts if self.split else 1
        compilation.choose(loops=tiles._replace(parts=self.parts))
        self.offsets: list[list[ir.Atom]] = []  # in the tile, of the thread's rows and columns
        self.names: dict[Place, Any] = {}

    def write(self) -> None:
        if self.split:
            self._in_two_stages(self.split)
            return
        self._place_block()
        self._jam(self.reuse.head)
        self._for_each_item(self.reuse.tail)

    # --- a thread's block of work-items

    def _place_block(self) -> None:
        rows, columns = self.tiles.threads
        lanes = min(columns, _LANE_COLUMNS)
        lane_rows = min(rows, self.compilation.target.lockstep // lanes)
        counts = [rows // lane_rows, columns // lanes, lane_rows, lanes]
        high_row, high_column, row, column = self.unravelled(self.thread, list(map(small, counts)))
        places = (
            self.plus(self.times(high_row, lane_rows), row),
            self.plus(self.times(high_column, lanes), column),
        )
        self.names = {(None, None): {}}
        for number, (side, place) in enumerate(zip(self.sides, places, strict=True)):
            run, ids, offsets = min(self.run, self.tiles.items[number]), [], []
            for base in range(0, side.length, self.tiles.threads[number] * run):
                first = self.plus(self.times(place, run), base)
                offsets += [self.plus(first, each) for each in range(run)]
                ids += self.run_of(side, first, run, has_runs=self.tiles.has_runs[number])
            self.offsets.append(offsets)
            for own, names in enumerate(ids):
                self.names[(None, own) if number else (own, None)] = ChainMap(
                    names, self.names[None, None]
                )
        for row_number, column_number in product(*map(range, self.tiles.items)):
            maps = (self.names[row_number, None].maps[0], *self.names[None, column_number].maps)
            self.names[row_number, column_number] = ChainMap({}, *maps)

    def _copies(self, atoms: Iterable[ir.Atom]) -> list[Names]:
        """One set of names for each work-item of the block that may differ in these atoms."""
        ids = self.reuse.ids_of(atoms)
        pairs = zip(self.side_ids, self.tiles.items, strict=True)
        places: Any = product(*(range(count) if ids & own else [None] for own, count in pairs))
        return [self.names[each] for each in places]

    def _write(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self.together([step], self._copies([*step.reads, *step.results]))

    def _jam(self, body: ir.Body) -> None:
        for statement in body:
            self.position = statement.position
            if not (isinstance(statement, ir.For)):
                self._write([as_step(statement)])
                continue
            common = self.names[None, None]
            start, stop = (common.get(each, each) for each in (statement.start, statement.stop))
            if statement in self.reuse.rounds:
                self._loop(self.reuse.rounds[statement], start, stop)
                continue
            common[statement.target] = counter = ir.Variable("outer", start.type)
            with self.inside(ir.For(counter, start, stop, statement.step, ())):
                self._jam(statement.body)

    def _for_each_item(self, body: ir.Body) -> None:
        """Write code that may store or fail, for those work-items of the block that exist."""
        is_straight = all(isinstance(each, ir.Assign | ir.Load | ir.Store) for each in body)
        rows, columns = self.tiles.items
        run = min(self.run, columns) if is_straight and self.tiles.has_runs[1] else 1
        kept = {each: None for each in as_step(ir.Loop(body)).results if each.mutable}
        for row, first in product(range(rows), range(0, columns, run)):
            offsets = (self.offsets[0][row], self.offsets[1][first])
            with self.when(*map(self.is_inside, self.sides, offsets)):
                copies = [self.names[row, first + each].new_child() for each in range(run)]
                for names, variable in product(copies, kept):
                    if variable in names:  # other work-items may share it, so it must not change
                        names[variable] = self.variable(variable.hint, self.read(names[variable]))
                self.together(map(as_step, body), copies)

    # --- a loop

    def _loop(self, round: Round, start: ir.Atom, stop: ir.Atom) -> None:
        loop, depth, panels = round.loop, self.tiles.depth, {}
        for number, side in enumerate(self.sides):
            if values := self.reuse.shared_values(round, *self.side_ids[:: -1 if number else 1]):
                has_runs = self.tiles.has_runs[number]
                panels[number] = Panel(
                    self, round, values, side, depth, self.names[None, None], has_runs=has_runs
                )
        count = self.round_count(loop, start, stop)
        slabs = self.divided(count, depth)[0] if panels else ir.Constant(0, count.type)
        first, last = self._own_slabs(slabs)
        with self.when(self.emit("less", first, last)):
            self._slabs(round, panels, start, first, last)
        self.wait()  # a work-item past the edge repeats another's loads, and that one may now store
        rest = self.emit(
            "select", self.emit("equal", self.part, 0), self.times(slabs, depth), count
        )
        with self.striding(rest, count, ir.Constant(1, count.type)) as turn:
            self._round(round, self.counter(loop, start, turn), {})

    def _own_slabs(self, slabs: ir.Atom) -> tuple[ir.Atom, ir.Atom]:
        if self.parts == 1:
            return ir.Constant(0, slabs.type), slabs
        share = self.divided(self.plus(slabs, self.parts - 1), self.parts)[0]
        first = self.times(self.convert(self.part, slabs.type), share)
        return first, self.emit("minimum", self.plus(first, share), slabs)

    def _slabs(
        self, round: Round, panels: dict[int, Panel], start: ir.Atom, first: ir.Atom, last: ir.Atom
    ) -> None:
        """The next slab waits in registers while this one is used, so a slab needs one barrier."""
        depth = self.tiles.depth

        def fetched(slab: ir.Atom) -> list[list[Names]]:
            return [each.fetch(start, self.times(slab, depth)) for each in panels.values()]

        def store(slab: ir.Atom, copies: list[list[Names]]) -> None:
            for panel, own in zip(panels.values(), copies, strict=True):
                panel.store(self._half(slab), own)
            self.wait()

        store(first, fetched(first))
        with self.striding(first, last, ir.Constant(1, first.type)) as slab:
            following = self.plus(slab, 1)
            copies = fetched(self.emit("minimum", following, self.plus(last, -1)))
            length = self._stretch(round)
            with self.striding(small(0), small(depth // length), small(1)) as stretch:
                for offset in (self.plus(self.times(stretch, length), e) for e in range(length)):
                    number = self.plus(self.times(slab, depth), self.convert(offset, slab.type))
                    given = self._from_panels(panels, self._half(slab), offset)
                    self._round(round, self.counter(round.loop, start, number), given)
            store(following, copies)

    def _half(self, slab: ir.Atom) -> ir.Atom:
        return self.convert(self.emit("bitwise_and", slab, 1), INT32)

    def _stretch(self, round: Round) -> int:
        both = [e for e in round.steps if len(self._copies(e.results)) > max(self.tiles.items)]
        cost = max(weight_of(both), 1) * self.tiles.items[0] * self.tiles.items[1]
        most = min(self.tiles.depth, _LONGEST_STRETCH, max(_HEAVIEST_STRETCH // cost, 1))
        return 1 << most.bit_length() - 1

    def _from_panels(
        self, panels: dict[int, Panel], half: ir.Atom, offset: ir.Atom
    ) -> dict[Place, Names]:
        return {
            (None, own) if number else (own, None): panel.read(half, offset, item)
            for number, panel in panels.items()
            for own, item in enumerate(self.offsets[number])
        }

    def _round(self, round: Round, counter: ir.Atom, given: dict[Place, Names]) -> None:
        made = [
            each for step in round.steps for one in walk(step.body) for each in as_step(one).results
        ]
        for names in self.names.values():
            for each in made:
                getattr(names, "maps", [names])[0].pop(each, None)
        self.names[None, None][round.loop.target] = counter
        for place, values in given.items():
            self.names[place].update(values)
        for variable, old in round.before.items():
            for names in self._copies([variable]):
                names[old] = self.read(names[variable])
        self._write(round.slice(round.after.values(), {e for own in given.values() for e in own}))
        for variable, new in round.after.items():
            for names in self._copies([variable]):
                self.assign(names[variable], names.get(new, new))

    # --- a loop in parts

    def _in_two_stages(self, split: LoopSplit) -> None:
        self.stages = (self.parts, self.tiles.items[0] * self.tiles.items[1])
        length = self.compilation_count() * self.parts
        self.arrays = self.partial_arrays(split.reduced, length)
        with self.into() as merging:
            self._merge_parts(split)
        with self.inside(ir.If(self.is_stage(0), (), freeze(merging))):
            self._place_block()
            self._jam(self.reuse.head[:-1])
            for variable, first in zip(split.reduced, split.empty(split.reduced), strict=True):
                for names in self._copies([variable]):
                    self.assign(names[variable], first)
            self._jam(self.reuse.head[-1:])
            for row, column in product(*map(range, self.tiles.items)):
                offsets = (self.offsets[0][row], self.offsets[1][column])
                with self.when(*map(self.is_inside, self.sides, offsets)):
                    for place, each in zip(
                        self._places(offsets, self.part), split.reduced, strict=True
                    ):
                        self.put(*place, self.read(self.names[row, column][each]))

    def _merge_parts(self, split: LoopSplit) -> None:
        flat = self.plus(self.times(self.part, self.threads), self.thread)
        offsets = self.divided(flat, self.sides[1].length)
        names: Names = {}
        for side, offset in zip(self.sides, offsets, strict=True):
            names |= self.run_of(side, offset, 1, has_runs=False)[0]
        with self.when(*map(self.is_inside, self.sides, offsets)):
            self.draft += clone(self.reuse.head[:-1], names)
            variables = [names[each] for each in split.reduced]
            with self.striding(small(0), small(self.parts), small(1)) as part:
                pairs = zip(self._places(offsets, part), variables, strict=True)
                theirs = [self.get(*place, each.type) for place, each in pairs]
                self.assign_all(variables, split.merged(self, [*map(self.read, variables)], theirs))
            self.draft += clone(self.reuse.tail, names)

    def _places(
        self, offsets: Sequence[ir.Atom], part: ir.Atom
    ) -> list[tuple[ir.Buffer, list[ir.Atom]]]:
        index, own = part, dict(zip(self.sides, offsets, strict=True))
        for side in self.cover:
            item = self.plus(self.firsts[side], own.get(side, small(0)))
            index = self.plus(self.times(index, self.counts[side]), item)
        return [(buffer, [self.plus(index, first)]) for buffer, first in self.arrays]
