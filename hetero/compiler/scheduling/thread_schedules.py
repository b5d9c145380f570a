"""The schedules in which a CPU thread runs a block of work-items together."""

from collections.abc import Iterator
from typing import NamedTuple

from hetero.compiler.analysis.affine import Affine
from hetero.compiler.analysis.loops.rounds import ObstacleError
from hetero.compiler.analysis.loops.searches import Search, search_in
from hetero.compiler.analysis.loops.sharing import KernelLoops, LoopSplit
from hetero.compiler.analysis.loops.sources import Sources
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, freeze
from hetero.compiler.ir.types import INT64
from hetero.compiler.ir.walk import contains, walk
from hetero.compiler.program import Side


class RoundsInLanes(NamedTuple):
    """A work-item runs alone, and the rounds of its loops along rows share the SIMD lanes."""

    lanes: int
    vectors: int
    parts: int = 1  # Threads share each work-item's loop in this many parts.
    has_streams: bool = False  # Each vector has a stretch of the row, so more loads are in flight.

    def __str__(self) -> str:
        return f"{self.lanes * self.vectors} rounds of a loop in SIMD lanes{_in_parts(self.parts)}"


class Transposing(NamedTuple):
    """`passes/blocking/permuting.py` explains this."""

    lanes: int
    side: int  # of the squares that are transposed in registers
    width: int  # the most columns in a block
    height: int  # the most rows in a block
    has_long_rows: bool = False  # Non-temporal stores are slow where they share a line with others.
    flat_row: int = 0  # as in `Blocking`

    @property
    def rank(self) -> int:
        return 2

    def cover(self, rank: int) -> tuple[Side, ...]:
        return _rectangle(rank, self.width, self.side)

    @property
    def longest_run(self) -> int:
        return self.height // self.side

    def __str__(self) -> str:
        return f"blocks of up to {self.height} x {self.width} work-items transpose what they read"


class Blocking(NamedTuple):
    """`passes/blocking/loops.py` explains tiles, blocks, chunks and packing.

    Columns are ids on the last axis, and rows are ids on the axis before it.
    """

    lanes: int
    vectors: int  # A tile has `lanes * vectors` columns.
    width: int  # the most columns in a block
    depth: int  # the rounds in a chunk
    rows: int = 1  # of a tile
    height: int = 1  # the most rows in a block
    packs: bool = False
    along: RoundsInLanes | None = None  # for the loops that need not keep their order
    parts: int = 1  # as in `RoundsInLanes`
    flat_row: int = 0  # If the launch has one axis and runs as rows and columns, a row's length.

    @property
    def rank(self) -> int:
        """The number of axes on which a block has several ids."""
        return 2 if self.rows > 1 else 1

    @property
    def fewest_columns(self) -> int:
        """A lone vector can repeat a work-item in several lanes. Others need one for each lane."""
        return self.lanes if self.vectors > 1 else 1

    def cover(self, rank: int) -> tuple[Side, ...]:
        """The smallest block, in a launch of this many axes."""
        if self.rank == 2:
            return _rectangle(rank, self.width, self.rows)
        others = (Side((axis,), 1) for axis in range(rank - 1))
        return (*others, Side((rank - 1,), 2 * self.lanes if self.vectors > 1 else 1))

    @property
    def longest_run(self) -> int:
        """How many of the smallest blocks make up the largest."""
        return (self.height if self.rank == 2 else self.width) // self.cover(2)[-1].length

    def and_smaller(self) -> Iterator["Blocking"]:
        """Yield this blocking, and then ones whose blocks need less and less memory."""
        yield (blocking := self)
        while blocking.longest_run > 1:
            run = blocking.longest_run // 2 * self.cover(2)[-1].length
            if self.rank == 1:
                blocking = blocking._replace(width=run)
            elif run < blocking.depth // 2:
                blocking = blocking._replace(depth=blocking.depth // 2)
            else:
                blocking = blocking._replace(height=run)
            if blocking.width >= self.lanes * self.vectors:
                yield blocking

    def __str__(self) -> str:
        columns, rounds = self.lanes * self.vectors, f"{self.depth} rounds at a time"
        if self.rank == 2:
            text = f"blocks of up to {self.height} x {self.width} work-items do {rounds}"
            text += f", in register tiles of {self.rows} x {columns}"
        elif self.vectors > 1:
            text = f"strips of up to {self.width} work-items do {rounds}"
        else:
            text = "each lane walks along a row, with transposes in registers"
        text += ", with packed operands" * self.packs + f", or else {self.along}" * bool(self.along)
        return text + _in_parts(self.parts)


def _rectangle(rank: int, columns: int, rows: int) -> tuple[Side, ...]:
    others = (Side((axis,), 1) for axis in range(rank - 2))
    return (*others, Side((rank - 1,), columns), Side((rank - 2,), rows))


def _in_parts(parts: int) -> str:
    return f", and threads share the loop in {parts} parts" * (parts > 1)


def split_of(loop: ir.For, sources: Sources, precision: str) -> LoopSplit | None:
    """Split an innermost loop, if its rounds can go in any order.

    `sources` is the analysis of the code round the loop.
    """
    if loop.step != 1 or loop.target.type != INT64 or contains(loop.body, ir.Repeating, ir.Atomic):
        return None
    alone = KernelLoops((loop,), (), precision)
    alone.sources = sources
    try:
        split = LoopSplit(loop, alone)
    except ObstacleError:
        return None
    return None if split.ordered else split


def split_along_row(loop: ir.Statement, sources: Sources, precision: str) -> LoopSplit | None:
    """The same, for a loop that walks along a row."""
    if not isinstance(loop, ir.For):
        return None
    affine, accesses = Affine((loop,)), (e for e in walk(loop.body) if isinstance(e, ir.Access))
    steps = (index.get(loop.target) for each in accesses for index in affine.steps(each))
    return split_of(loop, sources, precision) if {1, -1}.intersection(steps) else None


def search_along_row(loop: ir.Statement, sources: Sources, precision: str) -> Search | None:
    """A loop along a row that can end early, if the test for its end can go in SIMD lanes."""
    if not (search := search_in(loop, sources)):
        return None
    with search.testing(builder := Builder(), search.loop.start, search.loop.stop):
        pass
    return search if split_along_row(freeze(builder.draft)[0], sources, precision) else None


def split_among_threads(body: ir.Body, sources: Sources, precision: str) -> LoopSplit | None:
    """Split a kernel's only loop, if the code up to its end cannot fail or write."""
    loops = [each for each in body if contains([each], ir.Repeating)]
    if len(loops) != 1 or not isinstance(loop := loops[0], ir.For):
        return None
    if contains(body[: body.index(loop) + 1], ir.Store, ir.Atomic, ir.Print, ir.Fail):
        return None
    split = split_of(loop, sources, precision)
    return split if split and split.reductions and split.round.rerun not in split.reduced else None


def guarded_arm(body: ir.Body) -> ir.Body:
    """If the body only computes a test and then does all else under it, return what it does."""
    if not body or not isinstance(guard := body[-1], ir.If) or (guard.body and guard.otherwise):
        return ()
    is_only_test = all(isinstance(each, ir.Assign | ir.If) for each in walk(body[:-1]))
    return (guard.body or guard.otherwise) if is_only_test else ()


def obstacle_to_blocking(loop: ir.For) -> str | None:
    """What in a loop keeps it from running for a tile in which some work-items are repeated."""
    if contains(loop.body, ir.Atomic, ir.Print):
        return "it has an atomic or a `print`"
    accesses = [each for each in walk(loop.body) if isinstance(each, ir.Access)]
    stored = {each.buffer for each in accesses if isinstance(each, ir.Store)}
    updated = stored & {each.buffer for each in accesses if isinstance(each, ir.Load)}
    if any(each.buffer in updated and each not in loop.body for each in accesses):
        return "it updates an array inside a branch or an inner loop"
    return None
