"""Cache blocking and register tiles, for the long loops of a block of work-items.

A loop is cut into *chunks* of rounds. The whole block does one chunk before it starts the next, so
what the chunk reads stays in the cache:

    for each chunk:
        pack the operands that the block's rows or columns share
        for each tile of the block:
            load the values that the loop carries, into registers
            for each round of the chunk: the loop's body, for all the tile's work-items
            store the carried values

Every work-item still does its rounds in order. A tile at the edge of the launch is filled up with
repeats of its own work-items, so that one loop serves all tiles and needs no masks.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from hetero.compiler.analysis.loops.sources import STATE, Sources
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import freeze, integer
from hetero.compiler.ir.types import INT64
from hetero.compiler.ir.walk import clone, contains, scratch_bytes
from hetero.compiler.passes.blocking.along import LoopVectoriser
from hetero.compiler.passes.blocking.blocks import BlockBuilder, IdRange
from hetero.compiler.passes.blocking.domains import BlockDomain
from hetero.compiler.passes.blocking.fission import Phases, array_for
from hetero.compiler.passes.blocking.packing import (
    PADDING,
    Readers,
    is_dense,
    operands_to_pack,
    reader,
    unconditional,
    with_readers,
    writer,
)
from hetero.compiler.passes.loops.jam import Renaming, jammed
from hetero.compiler.passes.lower.safepoints import add_safepoint
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.passes.scalar.simplify import simplified
from hetero.compiler.passes.vector.transposition import with_transposes
from hetero.compiler.passes.vector.vectorise import always_in_lanes
from hetero.compiler.schedule import Obstacle
from hetero.compiler.scheduling.thread_schedules import (
    Blocking,
    guarded_arm,
    obstacle_to_blocking,
    split_along_row,
)

_MOST_LOOPS = 8  # each one is compiled for a whole tile
_MOST_SCRATCH_BYTES = 7 * 2**17  # a block's spills and panels should stay in a core's own cache


@optimisation
def block_loops(body: ir.Body, compilation: Compilation) -> ir.Body:
    blocking, axes = compilation.schedule.loops, compilation.function.axes
    if not isinstance(blocking, Blocking):
        return body
    domain = BlockDomain(body, blocking, compilation)
    general, sources = domain.body, domain.sources
    differing = {STATE, *(axis.id for axis in axes[-blocking.rank :])}
    loops = [
        each
        for each in general
        if isinstance(each, ir.For)
        and differing.isdisjoint(sources.of(each.start, each.stop))
        and not obstacle_to_blocking(each)
        and not (blocking.along and split_along_row(each, sources, compilation.precision))
    ]
    if 0 < len(loops) <= _MOST_LOOPS and domain.grant(blocking.fewest_columns, compilation):
        for each in blocking.and_smaller():
            phases = Phases(general, loops, sources, each.height * each.width)
            blocked = _BlockedLoops(domain, each, phases, compilation).written()
            if scratch_bytes(blocked, "local") <= _MOST_SCRATCH_BYTES:
                compilation.cover = each.cover(len(axes) - (len(compilation.stages) > 1))
                compilation.choose(loops=each, vector_width=each.lanes)
                return simplified(blocked)
    if guarded_arm(general):
        reason = "a loop is not blocked for the cache, because it is inside a branch"
        compilation.choose(obstacles=(Obstacle(reason, general[-1].position),))
    compilation.choose(loops=blocking.along)
    return body


class _BlockedLoops(BlockBuilder):
    def __init__(
        self, domain: BlockDomain, blocking: Blocking, phases: Phases, compilation: Compilation
    ) -> None:
        super().__init__()
        self.body, self.blocking, self.phases = domain.body, blocking, phases
        self.compilation, self.axes = compilation, (axes := domain.axes(self))
        self.column = axes[-1].id
        self.row = axes[-2].id if blocking.rank == 2 else ir.Variable("row", INT64)
        # The column in a vector's first lane, and that lane's place in a panel's first line.
        self.first, self.slot = ir.Variable("first", INT64), ir.Variable("slot", INT64)

    def written(self) -> ir.Body:
        axes, blocking = self.axes, self.blocking
        with self.blocks(axes, blocking) as spans:
            self.offsets, self.columns = spans[-1], self._edges(spans[-1])
            self.rows = IdRange(integer(0), integer(1))
            if blocking.rank == 2:
                self.rows = self.ids(axes[-2], spans[-2])
            self._straight(0, self.rows)
            for number in range(1, len(self.phases.bodies), 2):
                self._loop(number)
        return freeze(self.draft)

    def _edges(self, offsets: IdRange) -> IdRange:
        """The columns of a block or a tile. The last one borrows some if it would have too few."""
        _, origin, extent, *_ = self.axes[-1]
        latest = self.emit("subtract", extent, self.blocking.fewest_columns)
        edges = (
            self.emit(
                "select",
                self.emit("less", each, extent),
                self.emit("minimum", each, latest),
                extent,
            )
            for each in offsets
        )
        return IdRange(*(self.emit("add", origin, each) for each in edges))

    def _whole(self, number: int, body: ir.Body) -> ir.Body:
        place = self.place((self.row, self.rows), self.blocking.width, (self.column, self.columns))
        return self.phases.whole(number, body, place)

    def _straight(self, number: int, rows: IdRange) -> None:
        with self.counting("row", rows) as row:
            add_safepoint(self)
            whole = self._whole(number, self.phases.bodies[number])
            body = simplified(clone(whole, {self.row: row}))
            lanes = self.blocking.lanes
            if (along := self.blocking.along) and contains(body, ir.For):
                vectoriser = LoopVectoriser(along, Sources(body, ()), self.compilation.precision)
                body, lanes = vectoriser.run(body), 1
            self.each_id(self.column, self.columns, body, lanes)

    def _loop(self, number: int) -> None:
        """Write a loop, and the phase after it, which each row runs as soon as it can."""
        (loop,) = self.phases.bodies[number]
        assert isinstance(loop, ir.For)
        with self._chunks(loop) as (chunk, is_last):
            chunk = self._packed(loop, chunk) if self.blocking.packs else chunk
            tile = self._in_lanes(simplified(self._whole(number, (chunk,))))
            with self.counting("top", self.rows, self.blocking.rows) as top:
                stop = self.emit(
                    "minimum", self.emit("add", top, self.blocking.rows), self.rows.stop
                )
                self._row_of_tiles(tile, IdRange(top, stop))
                with self.inside(ir.If(is_last, ())):
                    self._straight(number + 1, IdRange(top, stop))

    @contextmanager
    def _chunks(self, loop: ir.For) -> Iterator[tuple[ir.For, ir.Atom]]:
        """Yield a loop that does one chunk, counting from 0, and whether that is the last chunk."""
        start, stop = (self._computed(e, self.phases.sources) for e in (loop.start, loop.stop))
        low, high = (start, stop) if loop.step > 0 else (stop, start)
        distance = self.emit("subtract", self.emit("maximum", low, high), low)
        rounds, depth = self.divided_up(distance, abs(loop.step)), self.blocking.depth
        with self.counting(
            "done", IdRange(integer(0), self.emit("maximum", rounds, 1)), depth
        ) as done:
            left, round = self.emit("subtract", rounds, done), ir.Variable("round", INT64)
            first = self.emit("add", start, self.emit("multiply", done, loop.step))
            with self.into() as counter:
                self.assign(
                    loop.target, self.emit("add", first, self.emit("multiply", round, loop.step))
                )
            body = (*freeze(counter), *loop.body)
            count = self.emit("minimum", left, depth)
            yield ir.For(round, integer(0), count, 1, body), self.emit("less_equal", left, depth)

    def _in_lanes(self, body: ir.Body) -> ir.Body:
        if self.blocking.vectors > 1:
            return always_in_lanes(body, self.column, self.blocking.lanes)
        with self.into() as clamp:
            own = self.emit("minimum", self.column, self.emit("subtract", self.columns.stop, 1))
        body = (*freeze(clamp), *clone(body, {self.column: own}))
        return always_in_lanes(body, self.column, self.blocking.lanes)

    def _row_of_tiles(self, body: ir.Body, rows: IdRange) -> None:
        last = self.emit("subtract", rows.stop, 1)
        ids = [
            self.emit("minimum", self.emit("add", rows.start, each), last)
            for each in range(self.blocking.rows)
        ]
        add_safepoint(self)
        with self._tiles() as vectors:
            copies = [{self.row: row} | vector for row in ids for vector in vectors]
            self.draft += with_transposes(jammed(body, copies))

    @contextmanager
    def _tiles(self) -> Iterator[list[Renaming]]:
        """Loop over the block's columns a tile at a time, and yield the place of each vector."""
        lanes, vectors = self.blocking.lanes, self.blocking.vectors
        stop = self.emit("minimum", self.offsets.stop, self.axes[-1].extent)
        with self.counting("tile", IdRange(self.offsets.start, stop), lanes * vectors) as left:
            right = self.emit("minimum", self.emit("add", left, lanes * vectors), stop)
            start, stop = self._edges(IdRange(left, right))
            last = self.emit("subtract", stop, self.blocking.fewest_columns)
            before = self.emit("subtract", left, self.offsets.start)
            panel = self.emit("multiply", before, self.blocking.depth)
            places = []
            for offset in range(0, lanes * vectors, lanes):
                first = self.emit("minimum", self.emit("add", start, offset), last)
                slot = self.emit("add", panel, offset)
                places.append({self.column: first, self.first: first, self.slot: slot})
            yield places

    def _packed(self, loop: ir.For, chunk: ir.For) -> ir.For:
        """Pack the operands of a chunk of `loop`, and return one that reads them from panels."""
        body = tuple(chunk if each is loop else each for each in self.body)
        sources = Sources(body, [axis.id for axis in self.axes])
        with self.inside(ir.If(self.emit("less", 0, chunk.stop), ())):
            pack = self._pack_for_rows if self.blocking.rank == 2 else self._pack_for_rounds
            readers = pack(chunk, sources)
        return replace(chunk, body=with_readers(chunk.body, readers))

    def _pack_for_rows(self, chunk: ir.For, sources: Sources) -> Readers:
        """Pack what the block's rows share, and what its columns share."""
        readers: dict[ir.Variable | None, ir.Body] = {}
        for each in operands_to_pack(chunk, sources, self.column, self.row):
            readers[each] = self._column_panel(each, chunk, sources)
        for each in operands_to_pack(chunk, sources, self.row, self.column):
            is_load = isinstance(sources.slice([each])[-1], ir.Load)
            if not (is_load and is_dense(each, sources, chunk.target)):
                readers[each] = self._row_panel(each, chunk, sources)
        return readers

    def _pack_for_rounds(self, chunk: ir.For, sources: Sources) -> Readers:
        """Pack what an inner loop reads anew in each round of the chunk, as a search does."""
        readers: dict[ir.Variable | None, ir.Body] = {}
        for inner in unconditional(chunk.body):
            if not (isinstance(inner, ir.For) and (inner.start, inner.step) == (integer(0), 1)):
                continue
            rounds = sources.polynomial(inner.stop)
            operands = operands_to_pack(inner, sources, self.column, chunk.target)
            if (
                operands
                and rounds
                and self.compilation.assumptions.grant(-rounds + self.blocking.depth)
            ):
                inner = replace(inner, stop=self._computed(inner.stop, sources))
                readers |= {each: self._column_panel(each, inner, sources) for each in operands}
        return readers

    def _computed(self, atom: ir.Atom, sources: Sources) -> ir.Atom:
        names: dict[ir.Atom, ir.Atom] = {}
        self.draft += clone(sources.slice([atom]), names)
        return names.get(atom, atom)

    def _column_panel(self, operand: ir.Variable, loop: ir.For, sources: Sources) -> ir.Body:
        """Write a panel with a line for each tile and round, and return the code that reads it."""
        lanes, vectors, width, depth, *_ = self.blocking
        panel = array_for(operand, width * depth)
        with self.into() as draft:
            line = self.emit("multiply", loop.target, lanes * vectors)
            self.chain("add", (line, self.slot, self.emit("subtract", self.column, self.first)))
        copier = always_in_lanes(
            writer(operand, sources, panel, place := freeze(draft)), self.column, lanes
        )
        if is_dense(operand, sources, self.column):
            with (
                self.counting("round", IdRange(loop.start, loop.stop)) as round,
                self._tiles() as tile,
            ):
                self.draft += jammed(copier, [{loop.target: round} | each for each in tile])
        else:
            with self._tiles() as tile:
                for each in tile:
                    self.draft += with_transposes(clone((replace(loop, body=copier),), dict(each)))
        return reader(operand, panel, place)

    def _row_panel(self, operand: ir.Variable, loop: ir.For, sources: Sources) -> ir.Body:
        """The same for an operand of the rows. The lines go the way in which it is dense."""
        ways = [
            (self.row, self.rows, self.blocking.height),
            (loop.target, IdRange(loop.start, loop.stop), self.blocking.depth),
        ]
        if not is_dense(operand, sources, loop.target):
            ways.reverse()
        (line, lines, count), (item, items, length) = ways
        panel = array_for(operand, count * (length + PADDING))
        place = self.place((line, lines), length + PADDING, (item, items))
        with self.counting("line", lines) as counter:
            copier = clone(writer(operand, sources, panel, place), {line: counter})
            self.each_id(item, items, copier, self.blocking.lanes)
        return reader(operand, panel, place)
