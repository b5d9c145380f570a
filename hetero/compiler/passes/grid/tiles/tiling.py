"""Runs a tile of work-items in each group, and loads what they share only once.

Each thread runs a block of the tile's work-items together, with their variables in registers
(`blocks.py`). A loaded value that depends on the row alone, or the column alone, goes through local
memory (`panels.py`). Each work-item still does its rounds in order.

If there are too few tiles to fill the GPU, and the loop may be split, several groups share each.
A second stage then merges their results, with one work-item in each thread.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

from hetero.compiler.analysis.loops.reuse import Reuse, as_step
from hetero.compiler.analysis.loops.sharing import KernelLoops, LoopSplit
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import freeze
from hetero.compiler.ir.walk import clone
from hetero.compiler.passes.grid.covering import Covering, covered, halvings, small
from hetero.compiler.passes.grid.tiles.blocks import ThreadBlock
from hetero.compiler.passes.grid.tiles.guarded_tiles import under_guard
from hetero.compiler.passes.grid.tiles.tiled_loops import TiledLoop
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.program import Side
from hetero.compiler.scheduling.grid_schedules import Tiles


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
        self.threads, self.most_registers = tiles.threads[0] * tiles.threads[1], tiles.registers
        self.reuse = Reuse(kernel, widest_counter=32)  # local memory has no wider atomics
        self.split = self.reuse.only_split() if tiles.parts > 1 else None
        self.tiles = tiles._replace(parts=tiles.parts if self.split else 1)
        if self.reuse.guarded:  # borrowed ids are not consecutive
            self.tiles = self.tiles._replace(has_runs=(False, False))
        compilation.choose(loops=self.tiles)

    def write(self) -> None:
        self.block = ThreadBlock(self, self.reuse, self.tiles, self.sides)
        if self.split:
            self._in_two_stages(self.split)
            return
        with under_guard(self.block) if self.reuse.guarded else nullcontext():
            self.block.name_ids()
            self._jam(self.reuse.head)
            self.block.write_for_each(self.reuse.tail)

    def _jam(self, body: ir.Body) -> None:
        common = self.block.common
        for statement in body:
            self.position = statement.position
            if not isinstance(statement, ir.For):
                self.block.write(as_step(statement))
            elif statement in self.reuse.rounds:
                TiledLoop(self.block, self.reuse.rounds[statement], self.tiles.parts).write()
            else:
                start, stop = (common.get(each, each) for each in (statement.start, statement.stop))
                common[statement.target] = counter = ir.Variable("outer", start.type)
                with self.inside(ir.For(counter, start, stop, statement.step, ())):
                    self._jam(statement.body)

    def _in_two_stages(self, split: LoopSplit) -> None:
        self.stages = (self.tiles.parts, self.tiles.items[0] * self.tiles.items[1])
        items = self.count_formula(Side(tuple(range(len(self.axes))), 1))
        self.arrays = self.partial_arrays(split.reduced, items * self.tiles.parts)
        with self.into() as merging:
            self._merge_parts(split)
        with self.inside(ir.If(self.is_stage(0), (), freeze(merging))):
            self._run_part(split)

    def _run_part(self, split: LoopSplit) -> None:
        block = self.block
        block.name_ids()
        self._jam(self.reuse.head[:-1])
        for variable, first in zip(split.reduced, split.empty(split.reduced), strict=True):
            for names in block.copies([variable]):
                self.assign(names[variable], first)
        self._jam(self.reuse.head[-1:])
        for item in block.items():
            with block.if_present(*item) as offsets:
                for at, each in zip(self._places(offsets, self.part), split.reduced, strict=True):
                    self.put(*at, self.read(block.names[item][each]))

    def _merge_parts(self, split: LoopSplit) -> None:
        flat = self.plus(self.times(self.part, self.threads), self.thread)
        offsets = self.divided(flat, self.sides[1].length)
        names = self.item_at(self.sides, offsets)
        with self.when(*map(self.is_inside, self.sides, offsets)):
            self.draft += clone(self.reuse.head[:-1], names)
            variables = [names[each] for each in split.reduced]
            with self.striding(small(0), small(self.tiles.parts), small(1)) as part:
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
