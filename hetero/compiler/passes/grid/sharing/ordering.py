"""Shares a loop among a team, and still updates its variables round after round, in order.

The rounds go in tiles. While the members load one tile and leave its values in local memory, the
lead runs the chain over the tile before. If the loop stores running results, the lead leaves those
in the same place, and the members store them. So all global accesses are coalesced, and the leads
of a group's work-items run side by side in one warp.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from hetero.compiler.analysis.loops.sharing import LoopSplit, weight_of
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import freeze
from hetero.compiler.ir.types import INT32, Type, stored_as
from hetero.compiler.ir.walk import walk
from hetero.compiler.passes.grid.covering import Names, small
from hetero.compiler.passes.grid.sharing.lockstep import Lockstep
from hetero.compiler.passes.grid.sharing.rounds import write_chain, write_late_effects, write_shares
from hetero.compiler.scheduling.grid_schedules import RUN, Teams
from hetero.rounding import power_below

# The lead waits for local memory once for each stretch of rounds, so a stretch should be long.
_USUAL_STRETCH = 64


class TeamBuilder(Lockstep):
    """The base of the builder in `teams.py`, with what a `Pipeline` needs of it."""

    teams: Teams
    member: ir.Atom  # the thread's number in its team
    is_member: ir.Atom
    skipped: ir.Atom | None = None  # the rounds that are other teams' and come before this one's

    @property
    def span(self) -> int:
        """The rounds that a team takes at a time."""
        return self.teams.size * self.teams.batch

    def span_count(self, rounds: ir.Atom) -> ir.Atom:
        return self.divided(self.emit("add", rounds, self.span - 1), self.span)[0]

    def each_batch(self, left: ir.Atom, write: Callable[[Sequence[ir.Atom]], None]) -> None:
        """Call `write` with this member's offsets into a span that has only `left` rounds."""
        run = min(self.run, self.teams.batch)
        first, stride = self.times(self.member, run), self.teams.size * run
        left = self.convert(self.emit("minimum", left, self.span), INT32)
        turns = self.divided(self.plus(left, stride - 1), stride)[0]
        with self.into() as ragged, self.striding(small(0), turns, small(1)) as turn:
            base = self.plus(self.times(turn, stride), first)
            with self.into() as single, self.striding(base, left, small(1)) as offset:
                write([offset])
            is_whole = self.emit("less_equal", self.plus(base, run), left)
            with self.inside(ir.If(is_whole, (), freeze(single))):
                write([self.plus(base, each) for each in range(run)])
        with self.inside(ir.If(self.emit("equal", left, self.span), (), freeze(ragged))):
            runs = range(0, self.span, stride)
            write([self.plus(first, base + each) for base in runs for each in range(run)])

    def copies(
        self, split: LoopSplit, start: ir.Atom, base: ir.Atom, offsets: Sequence[ir.Atom]
    ) -> list[Names]:
        """Start a copy of the round for each offset from the round number `base`."""
        base = self.plus(base, self.skipped) if self.skipped else base
        numbers = (self.plus(base, self.convert(each, base.type)) for each in offsets)
        return [{split.loop.target: self.counter(split.loop, start, each)} for each in numbers]


class Pipeline:
    """Writes one loop that has ordered variables."""

    def __init__(
        self, builder: TeamBuilder, split: LoopSplit, count: ir.Atom, start: ir.Atom
    ) -> None:
        self.builder, self.split, self.start = builder, split, start
        self.count, self.most = builder.if_active(count), count
        is_everywhere = split.loop in builder.kernel.body and builder.kernel.is_uniform(split.loop)
        # A value that is the same for all work-items, such as `x[p]`, needs only one row.
        common = [each for each in split.inputs if is_everywhere and self._is_common(each)]
        length = max(builder.span, builder.teams.items * builder.teams.size)
        self.common = self._arrays(common, 2, 1, length + 2 * RUN)  # unlike any other array
        shape = (2, builder.teams.items, builder.span + RUN)  # the gap spreads rows over the banks
        self.inputs = self._arrays([each for each in split.inputs if each not in common], *shape)
        self.outputs = self._arrays(split.outputs, *shape)
        self.shares = split.without_inputs(common)

    def write(self) -> None:
        builder, split, type = self.builder, self.split, self.count.type
        most = self.most if builder.kernel.is_uniform(split.loop) else self._largest_count()
        turns = builder.plus(builder.span_count(most), 1 + split.is_late)
        with builder.striding(ir.Constant(0, type), turns, ir.Constant(1, type)) as turn:
            with builder.into() as leading:
                self._in_tile(builder.plus(turn, -1), self._run_chain)
            with builder.inside(ir.If(builder.is_member, (), freeze(leading))):
                if split.is_late:
                    self._in_tile(builder.plus(turn, -2), self._drain)
                with self._filling_common(turn):
                    self._in_tile(turn, self._fill)
            builder.wait()
        builder.broadcast(split.ordered, {})

    def _is_common(self, value: ir.Variable) -> bool:
        kernel, steps = self.builder.kernel, self.split.round.slice([value])
        made = {each for step in steps for each in step.results}
        read = (each for step in steps for each in step.reads - made)
        loads = (each for step in steps for each in walk(step.body) if isinstance(each, ir.Load))
        return kernel.sources.of(*read) <= {self.split.loop.target} and all(
            map(kernel.sources.is_constant_load, loads)
        )

    def _arrays(self, values: list[ir.Variable], *shape: int) -> dict[ir.Variable, ir.Buffer]:
        """An output gets the array of an input of its type, whose place it takes."""
        counts, arrays = Counter[Type](), {}
        for value in values:
            counts[type := stored_as(value.type)] += 1
            arrays[value] = self.builder.reused(self.builder.local(value, *shape), counts[type])
        return arrays

    @contextmanager
    def _filling_common(self, tile: ir.Atom) -> Iterator[None]:
        """All members share the common rows. Their loads are in flight during the `with` block."""
        builder, members = self.builder, self.builder.teams.items * self.builder.teams.size
        if not self.common:
            yield
            return
        with builder.when(builder.emit("less", tile, builder.span_count(self.most))):
            base = builder.times(tile, builder.span)
            last = builder.convert(
                builder.emit("minimum", builder.minus(self.most, base), builder.span), INT32
            )
            offsets = [builder.plus(builder.thread, e) for e in range(0, builder.span, members)]
            clamped = [builder.emit("minimum", each, builder.plus(last, -1)) for each in offsets]
            copies = builder.copies(self.split, self.start, base, clamped)
            values: Names = {}
            builder.computed(
                self.split.round.outer_values(steps := self.split.round.slice(self.common)), values
            )
            builder.together(steps, copies := [values | each for each in copies])
            yield
            half = builder.convert(builder.emit("bitwise_and", tile, 1), INT32)
            for value, array in self.common.items():
                for names, offset in zip(copies, offsets, strict=True):
                    builder.put(array, [half, small(0), offset], names[value])

    def _largest_count(self) -> ir.Atom:
        builder = self.builder
        assert builder.is_lead
        counts = builder.local(self.count, builder.teams.items)
        with builder.when(builder.is_lead):
            builder.put(counts, [builder.slot], self.count)
        builder.wait()
        each = (builder.get(counts, [small(e)], counts.type) for e in range(builder.teams.items))
        return builder.chain("maximum", each)

    def _in_tile(self, tile: ir.Atom, write: Callable[[ir.Atom], None]) -> None:
        """Call `write` with the number of this work-item's rounds in the tile, if it has any."""
        builder = self.builder
        is_begun = builder.emit("less_equal", 0, tile)
        with builder.when(is_begun, builder.emit("less", tile, builder.span_count(self.count))):
            self.base = builder.times(tile, builder.span)
            self.half = builder.convert(builder.emit("bitwise_and", tile, 1), INT32)
            write(builder.minus(self.count, self.base))

    def _place(self, value: ir.Variable, offset: ir.Atom) -> list[ir.Atom]:
        return [self.half, small(0) if value in self.common else self.builder.slot, offset]

    def _taken(
        self, arrays: dict[ir.Variable, ir.Buffer], offsets: Sequence[ir.Atom]
    ) -> list[Names]:
        """Start a copy of the round at each offset, with the values that are in these arrays."""
        copies = self.builder.copies(self.split, self.start, self.base, offsets)
        for names, offset in zip(copies, offsets, strict=True):
            for value, array in arrays.items():
                names[value] = self.builder.get(array, self._place(value, offset), value.type)
        return copies

    def _leave(
        self, arrays: dict[ir.Variable, ir.Buffer], offsets: Sequence[ir.Atom], copies: list[Names]
    ) -> None:
        for value, array in arrays.items():
            for names, offset in zip(copies, offsets, strict=True):
                self.builder.put(array, self._place(value, offset), names[value])

    def _fill(self, left: ir.Atom) -> None:
        def write(offsets: Sequence[ir.Atom]) -> None:
            write_shares(self.builder, self.shares, copies := self._taken({}, offsets))
            self._leave(self.inputs, offsets, copies)

        self.builder.each_batch(left, write)

    def _drain(self, left: ir.Atom) -> None:
        def write(offsets: Sequence[ir.Atom]) -> None:
            write_late_effects(self.builder, self.split, self._taken(self.outputs, offsets))

        self.builder.each_batch(left, write)

    def _run_chain(self, left: ir.Atom) -> None:
        def write(offsets: Sequence[ir.Atom]) -> None:
            write_chain(
                builder, self.split, copies := self._taken(self.inputs | self.common, offsets)
            )
            self._leave(self.outputs, offsets, copies)

        builder = self.builder
        cost = weight_of(self.split.chain) + len(self.split.inputs) + len(self.outputs)
        # In a sum down columns the chain is the limit, which repays compiling a longer stretch.
        is_limit = builder.teams.is_across and cost <= 2
        longest = builder.compilation.target.longest_stretch if is_limit else _USUAL_STRETCH
        length = power_below(min(builder.span, max(2 * longest // max(cost, 2), 1)))
        left = builder.convert(builder.emit("minimum", left, builder.span), INT32)
        stretches = builder.divided(left, length)[0]
        with builder.striding(small(0), stretches, small(1)) as stretch:
            write([builder.plus(builder.times(stretch, length), each) for each in range(length)])
        with builder.striding(builder.times(stretches, length), left, small(1)) as offset:
            write([offset])
