"""Transposes a block of each array that work-items read across the grain of their stores.

In `out[i, j] = a[j, i]`, neighbours in `out` are far apart in `a`. So a block of work-items first
copies its part of `a` to a panel, with transposes in registers. It then runs row by row, and reads
the panel. Both arrays are thus touched in long stretches.
"""

from hetero.compiler.analysis.loops.sources import STATE
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import freeze
from hetero.compiler.ir.walk import clone
from hetero.compiler.passes.blocking.blocks import BlockBuilder, IdRange
from hetero.compiler.passes.blocking.domains import BlockDomain
from hetero.compiler.passes.blocking.fission import array_for, keep
from hetero.compiler.passes.blocking.packing import (
    PADDING,
    is_dense,
    reader,
    unconditional,
    with_readers,
)
from hetero.compiler.passes.loops.jam import Renaming
from hetero.compiler.passes.lower.safepoints import add_safepoint
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.passes.scalar.simplify import simplified
from hetero.compiler.passes.vector.non_temporal import use_non_temporal_stores
from hetero.compiler.passes.vector.transposition import with_transposes
from hetero.compiler.passes.vector.vectorise import always_in_lanes
from hetero.compiler.scheduling.thread_schedules import Transposing
from hetero.compiler.settings import disabled_passes

_MOST_PANELS = 4


@optimisation
def transpose_blocks(body: ir.Body, compilation: Compilation) -> ir.Body:
    choice, axes = compilation.schedule.loops, compilation.function.axes
    if not isinstance(choice, Transposing):
        return body
    domain = BlockDomain(body, choice, compilation)
    if not domain.grant(0, compilation):
        return body
    general, sources, row, column = domain.body, domain.sources, axes[-2].id, axes[-1].id
    crossing = [
        each.target
        for each in unconditional(general)
        if isinstance(each, ir.Load)
        and STATE not in sources.of(each.target)
        and row in sources.of(each.target)
        and is_dense(each.target, sources, row)
        and not is_dense(each.target, sources, column)
    ]
    if not crossing:
        return body
    compilation.cover = choice.cover(len(axes))
    compilation.choose(vector_width=choice.lanes)
    blocks = _TransposedBlocks(choice, domain, compilation)
    return simplified(blocks.written(general, crossing[:_MOST_PANELS]))


class _TransposedBlocks(BlockBuilder):
    def __init__(self, choice: Transposing, domain: BlockDomain, compilation: Compilation) -> None:
        super().__init__()
        self.choice, self.sources, self.compilation = choice, domain.sources, compilation
        self.axes = domain.axes(self)
        self.row, self.column = self.axes[-2].id, self.axes[-1].id

    def written(self, body: ir.Body, operands: list[ir.Variable]) -> ir.Body:
        with self.blocks(self.axes, self.choice) as spans:
            rows, columns = map(self.ids, self.axes[-2:], spans)
            body = simplified(
                with_readers(body, {e: self._pack(e, rows, columns) for e in operands})
            )
            with self.counting("row", rows) as row:
                add_safepoint(self)
                self.assign(self.row, row)
                self.each_id(self.column, columns, body, self.choice.lanes, self._streamed)
        return freeze(self.draft)

    def _streamed(self, body: ir.Body) -> ir.Body:
        is_on = self.choice.has_long_rows and use_non_temporal_stores.name not in disabled_passes()
        return use_non_temporal_stores.run(body, self.compilation) if is_on else body

    def _pack(self, operand: ir.Variable, rows: IdRange, columns: IdRange) -> ir.Body:
        """Lanes beyond the last column read that column again, and write to the line's padding."""
        pitch = self.choice.width + PADDING
        panel = array_for(operand, self.choice.height * pitch)
        place = self.place((self.row, rows), pitch, (self.column, columns))
        with self.into() as draft:
            own = self.emit("minimum", self.column, self.emit("subtract", columns.stop, 1))
            with self.counting("row", rows) as row:
                names: Renaming = {self.row: row, self.column: own}
                self.draft += clone(self.sources.slice([operand]), names)
                self.draft += (index := clone(place, {self.row: row}))
                keep(self, panel, index, names[operand])
        copier = always_in_lanes(freeze(draft), self.column, self.choice.side)
        with self.counting("column", columns, self.choice.side) as first:
            self.draft += with_transposes(clone(copier, {self.column: first}))
        return reader(operand, panel, place)
