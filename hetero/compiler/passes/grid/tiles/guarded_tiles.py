"""Lets a tile run loops that only some of its work-items get to, as under `if j <= i:`.

Each work-item first runs alone, up to the branch that holds the loops. One that does not take it
runs on to its end. If any takes it, the whole tile runs the loops, and only those work-items
finish.

A load under the branch may be safe only there. So a row in which no work-item takes the branch
borrows the ids of a row in which one does, and so does such a column.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter, freeze
from hetero.compiler.ir.types import INT32, UINT64
from hetero.compiler.ir.walk import clone
from hetero.compiler.passes.grid.covering import small
from hetero.compiler.passes.grid.tiles.blocks import ThreadBlock


@contextmanager
def under_guard(block: ThreadBlock) -> Iterator[None]:
    """Write the code before the loops. The `with` block writes the loops and all that follows."""
    builder = block.builder
    tables = [builder.local(small(0), side.length + 1) for side in block.sides]
    for table in tables:
        with builder.striding(builder.thread, small(table.length), small(builder.threads)) as place:
            builder.put(table, [place], small(table.length - 1))
    builder.wait()
    block.mask = _run_up_to_loops(block)
    for number, table in enumerate(tables):
        _note_passing(block, number, table)
    builder.wait()
    builder.stand_ins = dict(zip(block.sides, tables, strict=True))
    last = small(block.sides[0].length)
    with builder.when(builder.emit("less", builder.get(tables[0], [last], INT32), last)):
        yield


def _run_up_to_loops(block: ThreadBlock) -> ir.Atom:
    """Returns a bit for each work-item of the block, which is set if it has got to the loops."""
    builder, (rows, columns) = block.builder, block.tiles.items
    mask, end = builder.variable("mask", ir.Constant(0, UINT64)), ir.Label()
    with builder.striding(small(0), small(rows * columns), small(1)) as item:
        offsets = [block.offset(*each) for each in enumerate(builder.divided(item, columns))]
        with builder.when(*map(builder.is_inside, block.sides, offsets)):
            names = builder.item_at(block.sides, offsets) | {mask: mask}
            bit = builder.emit("left_shift", 1, builder.convert(item, UINT64))
            marking = _Marking(block.reuse.guarded, mask, bit, end)
            builder.draft += clone((ir.Block(end, marking.run(builder.kernel.body)),), names)
    return builder.read(mask)


def _note_passing(block: ThreadBlock, number: int, table: ir.Buffer) -> None:
    """Enter each row that gets to the loops at its own place, and the first of them at the end."""
    builder = block.builder
    for own in range(block.tiles.items[number]):
        bits = (block.is_in_mask(*each) for each in block.items() if each[number] == own)
        with builder.when(builder.chain("bitwise_or", bits)):
            offset = block.offset(number, own)
            for place in offset, small(table.length - 1):
                builder.add(ir.Atomic(table, (place,), "minimum", (offset,)))


class _Marking(Rewriter):
    """Replaces the arm that holds the loops, by setting a bit and leaving."""

    def __init__(self, arm: ir.Body, mask: ir.Variable, bit: ir.Atom, end: ir.Label) -> None:
        super().__init__()
        self.arm, self.mask, self.bit, self.end = arm, mask, bit, end

    def run(self, body: ir.Body) -> ir.Body:
        if body is not self.arm:
            return super().run(body)
        with self.into() as draft:
            self.assign(self.mask, self.emit("bitwise_or", self.read(self.mask), self.bit))
        return (*freeze(draft), ir.Exit(self.end))
