"""Writes one loop for a whole tile, with the values that its work-items share in panels."""

from hetero.compiler.analysis.loops.rounds import Round
from hetero.compiler.analysis.loops.sharing import weight_of
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.types import INT32
from hetero.compiler.passes.grid.covering import Names, small
from hetero.compiler.passes.grid.tiles.blocks import Place, ThreadBlock, on_side
from hetero.compiler.passes.grid.tiles.panels import Panel
from hetero.rounding import power_below

_HEAVIEST_STRETCH = 1100  # operations in the rounds that are written out, one after another
_LONGEST_STRETCH = 32


class TiledLoop:
    def __init__(self, block: ThreadBlock, round: Round, parts: int) -> None:
        self.block, self.round, self.parts = block, round, parts
        self.builder, self.loop, self.depth = block.builder, round.loop, block.tiles.depth
        self.panels: dict[int, Panel] = {}
        for number, side in enumerate(block.sides):
            if values := block.reuse.shared_values(round, *block.side_ids[:: -1 if number else 1]):
                has_runs = block.tiles.has_runs[number]
                self.panels[number] = Panel(
                    self.builder, round, values, side, self.depth, block.common, has_runs=has_runs
                )

    def write(self) -> None:
        """If the loop's ends vary, the tile does together the rounds that all its work-items do."""
        builder, ends = self.builder, (self.loop.start, self.loop.stop)
        own = {
            e: [self.block.names[e].get(end, end) for end in ends] for e in self.block.places(ends)
        }
        if not self.block.reuse.ids_of(ends) & frozenset().union(*self.block.side_ids):
            self._together(*own[None, None])
            return
        start, stop = self._common_ends(list(own.values()))
        for place, (first, last) in own.items():
            self._alone(place, first, builder.emit("minimum", start, last))
        self._together(start, stop)
        for place, (_, last) in own.items():
            self._alone(place, builder.emit("maximum", start, stop), last)

    def _common_ends(self, pairs: list[list[ir.Atom]]) -> list[ir.Atom]:
        builder, found = self.builder, list[ir.Atom]()
        for place, operation in enumerate(("maximum", "minimum")):
            own = builder.chain(operation, (each[place] for each in pairs))
            if isinstance(own, ir.Constant):
                found.append(own)
                continue
            word = builder.local(own, 1)
            builder.wait()
            with builder.when(builder.emit("equal", builder.thread, 0)):
                builder.put(word, [small(0)], own)
            builder.wait()
            builder.add(ir.Atomic(word, (small(0),), operation, (own,)))
            builder.wait()
            found.append(builder.get(word, [small(0)], own.type))
        return found

    def _alone(self, place: Place, start: ir.Atom, stop: ir.Atom) -> None:
        if not (isinstance(self.loop.start, ir.Constant) and start == self.loop.start):
            with self.builder.striding(start, stop, ir.Constant(1, start.type)) as counter:
                self.block.write_round(self.round, counter, {}, place)

    def _together(self, start: ir.Atom, stop: ir.Atom) -> None:
        builder = self.builder
        count = builder.round_count(self.loop, start, stop)
        slabs = builder.divided(count, self.depth)[0] if self.panels else ir.Constant(0, count.type)
        first, last = self._own_slabs(slabs)
        with builder.when(builder.emit("less", first, last)):
            self._slabs(start, first, last)
        builder.wait()  # one past the edge repeats a work-item's loads, and that may now store
        is_first = builder.emit("equal", builder.part, 0)
        rest = builder.emit("select", is_first, builder.times(slabs, self.depth), count)
        with builder.striding(rest, count, ir.Constant(1, count.type)) as number:
            self.block.write_round(self.round, builder.counter(self.loop, start, number), {})

    def _own_slabs(self, slabs: ir.Atom) -> tuple[ir.Atom, ir.Atom]:
        builder = self.builder
        if self.parts == 1:
            return ir.Constant(0, slabs.type), slabs
        share = builder.divided(builder.plus(slabs, self.parts - 1), self.parts)[0]
        first = builder.times(builder.convert(builder.part, slabs.type), share)
        return first, builder.emit("minimum", builder.plus(first, share), slabs)

    def _slabs(self, start: ir.Atom, first: ir.Atom, last: ir.Atom) -> None:
        """The next slab waits in registers while this one is used, so a slab needs one barrier."""
        builder, length = self.builder, self._stretch()
        self._store(first, self._fetched(start, first))
        with builder.striding(first, last, ir.Constant(1, first.type)) as slab:
            following = builder.plus(slab, 1)
            fetched = self._fetched(
                start, builder.emit("minimum", following, builder.plus(last, -1))
            )
            with builder.striding(small(0), small(self.depth // length), small(1)) as stretch:
                for each in range(length):
                    self._round(start, slab, builder.plus(builder.times(stretch, length), each))
            self._store(following, fetched)

    def _fetched(self, start: ir.Atom, slab: ir.Atom) -> list[list[Names]]:
        return [e.fetch(start, self.builder.times(slab, self.depth)) for e in self.panels.values()]

    def _store(self, slab: ir.Atom, fetched: list[list[Names]]) -> None:
        for panel, own in zip(self.panels.values(), fetched, strict=True):
            panel.store(self._half(slab), own)
        self.builder.wait()

    def _round(self, start: ir.Atom, slab: ir.Atom, offset: ir.Atom) -> None:
        builder, block = self.builder, self.block
        given = {
            on_side(number, own): panel.read(self._half(slab), offset, block.offset(number, own))
            for number, panel in self.panels.items()
            for own in range(block.tiles.items[number])
        }
        turn = builder.plus(builder.times(slab, self.depth), builder.convert(offset, slab.type))
        block.write_round(self.round, builder.counter(self.loop, start, turn), given)

    def _half(self, slab: ir.Atom) -> ir.Atom:
        return self.builder.convert(self.builder.emit("bitwise_and", slab, 1), INT32)

    def _stretch(self) -> int:
        rows, columns = self.block.tiles.items
        own = [e for e in self.round.steps if len(self.block.places(e.results)) == rows * columns]
        most = _HEAVIEST_STRETCH // (max(weight_of(own), 1) * rows * columns)
        return power_below(min(self.depth, _LONGEST_STRETCH, most))
