"""Shares out loops whose lengths differ widely between work-items, as a sparse matrix's rows do.

Each thread has one work-item. What a group does with their loops depends on the lengths:

- If all are short, each thread just runs its own.
- A huge loop that has only reductions is run by the whole group, as one team.
- The others are put end to end, in a pool. All threads take its rounds a chunk at a time, find
  whose each is, and leave the chain's inputs in local memory. Each work-item's own thread then runs
  its chain over its piece of the chunk, in order.
"""

from functools import partial

from hetero.compiler.analysis.loops.rounds import ObstacleError
from hetero.compiler.analysis.loops.sharing import SHORTEST_LOOP, KernelLoops, LoopSplit
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import freeze
from hetero.compiler.ir.types import BOOL, INT32, INT64
from hetero.compiler.ir.walk import clone
from hetero.compiler.passes.grid.covering import Names, covered, halvings, small
from hetero.compiler.passes.grid.sharing.chunks import Chunk, OwnedValues
from hetero.compiler.passes.grid.sharing.lockstep import Lockstep
from hetero.compiler.passes.grid.sharing.merging import Seat, team_total
from hetero.compiler.passes.grid.sharing.rounds import write_shares
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.program import Side
from hetero.compiler.scheduling.grid_schedules import RoundPool

_BLOCK = 16  # the counts are summed in blocks of this length, and then the blocks' sums
# The words in which a group notes whether it has a long loop, how many huge ones, and a bad index.
_LONG, _HUGE, _ALARM = _WORDS = range(3)


@optimisation
def pool_uneven_loops(body: ir.Body, compilation: Compilation) -> ir.Body:
    if not isinstance(pool := compilation.schedule.loops, RoundPool):
        return body
    choices = (pool._replace(batch=each) for each in halvings(pool.batch))
    return covered(body, compilation, (partial(_Pooling, each) for each in choices))


class _Pooling(Lockstep):
    most_registers = 64

    def __init__(self, pool: RoundPool, kernel: KernelLoops, compilation: Compilation) -> None:
        splits = [LoopSplit(e, kernel) for e in kernel.candidates(kernel.body, is_inner=False)]
        super().__init__(kernel, compilation, Side(pool.axes, pool.items), splits)
        self.threads, self.chunk = pool.threads, pool.threads * pool.batch
        self.words = self.local(small(0), len(_WORDS))

    def write(self) -> None:
        self.start(self.thread, None)
        self.follow(self.kernel.body, is_last=True)

    def share(self, split: LoopSplit, count: ir.Atom, start: ir.Atom) -> None:
        if (pooled := split.with_only_alarms()).is_late:
            raise ObstacleError("its length varies, and it stores running results", split.loop)
        count = self.convert(self.if_active(count), INT64)
        self.wait()
        with self.when(self.emit("less", self.thread, len(_WORDS))):
            self.put(self.words, [self.thread], small(0))
        self.wait()
        with self.into() as alone, self.when(self.read(self.active)):
            self.draft += clone((split.loop,), {each: each for each in split.round.before})
        has_long = self._any(_LONG, self.emit("less", SHORTEST_LOOP, count))
        with self.inside(ir.If(has_long, (), freeze(alone))):
            values = split.round.outer_values(split.round.steps)
            if split.ordered:
                owned = OwnedValues(self, split.round.outer_values(pooled.shared_steps()))
            else:
                extra = [self.variable("start", start), self.variable("rounds", count)]
                owned = OwnedValues(self, [*values, *extra, *split.reduced])
                count = self._huge_loops(split, owned, *extra)
            self._in_chunks(pooled, owned, count, start)

    def _any(self, word: int, condition: ir.Atom) -> ir.Atom:
        with self.when(condition):
            self.add(ir.Atomic(self.words, (small(word),), "bitwise_or", (small(1),)))
        self.wait()
        return self.get(self.words, [small(word)], BOOL)

    # --- huge loops

    def _huge_loops(
        self, split: LoopSplit, owned: OwnedValues, start: ir.Variable, count: ir.Variable
    ) -> ir.Atom:
        """Run those of a chunk or more, one after another. Returns the rounds that are left."""
        slots = self.local(small(0), self.side.length)
        is_huge = self.emit("less_equal", self.chunk, self.read(count))
        with self.when(is_huge):
            place = ir.Variable("place", INT32)
            self.add(ir.Atomic(self.words, (small(_HUGE),), "add", (small(1),), place))
            self.put(slots, [place], self.slot)
        self.wait()
        with self.striding(small(0), self.get(self.words, [small(_HUGE)], INT32), small(1)) as turn:
            slot, own = self.get(slots, [turn], INT32), list(map(self.read, split.reduced))
            names = owned.of(slot)
            self.assign_all(split.reduced, split.empty([names.pop(e) for e in split.reduced]))
            self._all_rounds(split, names, names[start], names[count])
            total = team_total(self, split, Seat(1, self.threads, small(0), self.thread))
            self.assign_all(split.reduced, own)
            with self.when(self.emit("equal", slot, self.slot)):
                self.assign_all(split.reduced, split.merged(self, own, total))
            self.wait()
        return self.emit("select", is_huge, 0, self.read(count))

    def _all_rounds(self, split: LoopSplit, names: Names, start: ir.Atom, count: ir.Atom) -> None:
        def write(first: ir.Atom, offsets: range) -> None:
            counters = (self.counter(split.loop, start, self.plus(first, e)) for e in offsets)
            write_shares(self, split, [names | {split.loop.target: each} for each in counters])

        thread, whole = (
            self.convert(self.thread, INT64),
            self.minus(count, self.divided(count, self.chunk)[1]),
        )
        with self.striding(thread, whole, ir.Constant(self.chunk, INT64)) as first:
            write(first, range(0, self.chunk, self.threads))
        with self.striding(
            self.plus(whole, thread), count, ir.Constant(self.threads, INT64)
        ) as first:
            write(first, range(1))

    # --- the pool

    def _in_chunks(
        self, split: LoopSplit, owned: OwnedValues, count: ir.Atom, start: ir.Atom
    ) -> None:
        begin, total = self._prefix_sums(count)
        chunk, alarms = Chunk(self, split, owned, self.chunk), list(map(self.read, split.reduced))
        self.assign_all(split.reduced, quiet := split.empty(alarms))
        with self.striding(ir.Constant(0, INT64), total, ir.Constant(self.chunk, INT64)) as base:
            own = self.minus(begin, base)
            first = self.counter(split.loop, start, self.minus(0, own), may_wrap=True)
            ends = (own, self.plus(own, count), self.minus(total, base))
            chunk.write(first, *map(self._in_chunk, ends))
        if split.reduced:  # a thread does not know whose bad index it has met, so all start again
            raised = (
                self.emit("not_equal", self.read(e), q)
                for e, q in zip(split.reduced, quiet, strict=True)
            )
            is_raised = self._any(_ALARM, self.chain("bitwise_or", raised))
            is_raised = self.emit("bitwise_and", is_raised, self.read(self.active))
            for variable, old, usual in zip(split.reduced, alarms, quiet, strict=True):
                self.assign(
                    variable, self.emit("select", is_raised, self.emit("invert", usual), old)
                )

    def _in_chunk(self, offset: ir.Atom) -> ir.Atom:
        clamped = self.emit("maximum", self.emit("minimum", offset, self.chunk), 0)
        return self.convert(clamped, INT32)

    def _prefix_sums(self, count: ir.Atom) -> tuple[ir.Atom, ir.Atom]:
        """The number of rounds in the pool before this thread's own, and that of all rounds."""
        blocks = self.threads // _BLOCK
        counts, sums = self.local(count, blocks, _BLOCK), self.local(count, blocks)
        block, place = self.divided(self.thread, _BLOCK)
        self.put(counts, [block, place], count)
        self.wait()
        before = self._sum(counts, [block], place)
        with self.when(self.emit("equal", place, _BLOCK - 1)):
            self.put(sums, [block], self.plus(before, count))
        self.wait()
        return self.plus(before, self._sum(sums, [], block)), self._sum(sums, [], small(blocks))

    def _sum(self, array: ir.Buffer, row: list[ir.Atom], count: ir.Atom) -> ir.Atom:
        total = self.variable("total", ir.Constant(0, INT64))
        with self.striding(small(0), count, small(1)) as place:
            self.assign(total, self.plus(self.read(total), self.get(array, [*row, place], INT64)))
        return self.read(total)
