"""Writes the work on a pool of rounds, which belong to many work-items. See `pooling.py`."""

from collections.abc import Sequence

from hetero.compiler.analysis.loops.sharing import LoopSplit
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import freeze
from hetero.compiler.ir.types import INT32
from hetero.compiler.passes.grid.covering import Names, halvings, small
from hetero.compiler.passes.grid.sharing.lockstep import Lockstep
from hetero.compiler.passes.grid.sharing.rounds import write_chain, write_shares
from hetero.compiler.scheduling.grid_schedules import RUN

_BANKS = 32  # of local memory
_STRETCH = 16  # rounds of the chain whose inputs are loaded together


class OwnedValues:
    """Leaves some values of each work-item in local memory, where any thread can find them."""

    def __init__(self, builder: Lockstep, values: Sequence[ir.Atom]) -> None:
        self._builder, self._arrays = builder, dict[ir.Atom, ir.Buffer]()
        self._common: Names = {}
        for value in values:
            if not builder.kernel.sources.of(value):
                builder.computed([value], self._common)
                continue
            self._arrays[value] = builder.local(value, builder.side.length)
            with builder.when(builder.read(builder.active)):
                builder.put(self._arrays[value], [builder.slot], value)

    def of(self, slot: ir.Atom) -> Names:
        found = {
            each: self._builder.get(one, [slot], each.type) for each, one in self._arrays.items()
        }
        return self._common | found


class Chunk:
    """The rounds of a pool that a group takes at a time."""

    def __init__(
        self, builder: Lockstep, split: LoopSplit, owned: OwnedValues, length: int
    ) -> None:
        self.builder, self.split, self.owned, self.length = builder, split, owned, length
        counter, items = split.loop.target, builder.side.length
        self.ends, self.firsts = builder.local(small(0), items), builder.local(counter, items)
        padded = length + length // _BANKS * RUN
        self.inputs = {
            e: builder.reused(builder.local(e, padded), n) for n, e in enumerate(split.inputs)
        }

    def write(self, first: ir.Atom, low: ir.Atom, high: ir.Atom, length: ir.Atom) -> None:
        """The thread's own rounds are those from `low` to `high`, of the chunk's `length`.

        `first` is what its work-item's counter would be in the chunk's first round.
        """
        builder, threads = self.builder, self.builder.threads
        with builder.when(builder.has_slot):
            builder.put(self.ends, [builder.slot], high)
            builder.put(self.firsts, [builder.slot], first)
        builder.wait()
        with (
            builder.into() as ragged,
            builder.striding(builder.thread, length, small(threads)) as at,
        ):
            self._fill([at])
        with builder.inside(ir.If(builder.emit("equal", length, self.length), (), freeze(ragged))):
            self._fill([builder.plus(builder.thread, e) for e in range(0, self.length, threads)])
        builder.wait()
        self._run_chain(first, low, high)

    def _fill(self, offsets: Sequence[ir.Atom]) -> None:
        builder, copies = self.builder, []
        for offset in offsets:
            owner = self._owner(offset)
            first = builder.get(self.firsts, [owner], self.firsts.type)
            copies.append(self.owned.of(owner) | self._counter(first, offset))
        write_shares(builder, self.split, copies)
        for offset, names in zip(offsets, copies, strict=True):
            for value, array in self.inputs.items():
                builder.put(array, [self._place(offset)], names[value])

    def _owner(self, offset: ir.Atom) -> ir.Atom:
        """A binary search for the first work-item whose rounds end after the offset."""
        builder = self.builder
        owner: ir.Atom = small(0)
        for half in halvings(builder.side.length // 2):
            end = builder.get(self.ends, [builder.plus(owner, half - 1)], INT32)
            is_later = builder.emit("less_equal", end, offset)
            owner = builder.emit("select", is_later, builder.plus(owner, half), owner)
        return owner

    def _run_chain(self, first: ir.Atom, low: ir.Atom, high: ir.Atom) -> None:
        """A long piece is what the group waits for, so its middle is read in aligned vectors."""
        builder = self.builder

        def write(offset: ir.Atom, place: ir.Atom, count: int) -> None:
            copies = [self._counter(first, builder.plus(offset, each)) for each in range(count)]
            for number, names in enumerate(copies):
                for value, array in self.inputs.items():
                    names[value] = builder.get(array, [builder.plus(place, number)], value.type)
            write_chain(builder, self.split, copies)

        begin = builder.divided(builder.plus(low, _STRETCH - 1), _STRETCH)[0]
        end = builder.divided(high, _STRETCH)[0]
        is_long = builder.emit("less", begin, end)
        middle = (
            builder.emit("select", is_long, builder.times(e, _STRETCH), high) for e in (begin, end)
        )
        with builder.striding(low, next(middle), small(1)) as offset:
            write(offset, self._place(offset), 1)
        with builder.striding(begin, end, small(1)) as stretch:
            offset = builder.times(stretch, _STRETCH)
            write(offset, self._place(offset), _STRETCH)
        with builder.striding(next(middle), high, small(1)) as offset:
            write(offset, self._place(offset), 1)

    def _counter(self, first: ir.Atom, offset: ir.Atom) -> Names:
        loop = self.split.loop
        return {loop.target: self.builder.counter(loop, first, offset, may_wrap=True)}

    def _place(self, offset: ir.Atom) -> ir.Atom:
        """With a gap after each row of banks, few loops of equal length meet in one bank."""
        builder = self.builder
        return builder.plus(offset, builder.times(builder.divided(offset, _BANKS)[0], RUN))
