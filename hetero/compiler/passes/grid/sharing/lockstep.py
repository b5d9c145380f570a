"""Lets the threads of a group meet in each shared loop, whatever path their work-items take.

Several threads may serve one work-item. All of them run its code outside the shared loops, so they
hold the same values. If that code writes memory, only one does, the *lead*, and tells the others.

A barrier must not be under a condition that differs between work-items. So each branch round a
shared loop becomes a flag, `active`, and an inactive work-item's loop has no rounds.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby

from hetero.compiler.analysis.loops.rounds import ObstacleError
from hetero.compiler.analysis.loops.sharing import KernelLoops, LoopSplit
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.nodes import operands
from hetero.compiler.ir.types import BOOL
from hetero.compiler.ir.walk import clone, target, walk
from hetero.compiler.passes.grid.covering import Covering, Names
from hetero.compiler.passes.manager import Compilation
from hetero.compiler.program import Side


class Lockstep(Covering):
    """A subclass calls `start` and `follow`, and writes each of `splits` in `share`."""

    def __init__(
        self, kernel: KernelLoops, compilation: Compilation, side: Side, splits: Iterable[LoopSplit]
    ) -> None:
        super().__init__(kernel, compilation, side)
        self.side, self.splits = side, {each.loop: each for each in splits}
        if not self.splits:
            raise ObstacleError("it is short, and has been unrolled", None)
        self._waiting: dict[ir.Label, ir.Variable] = {}
        self._reads = _reads_in(kernel.body)

    def start(self, slot: ir.Atom, is_lead: ir.Atom | None) -> None:
        """`slot` is the thread's work-item in the group. `is_lead` is None if it has only one."""
        self.slot, self.is_lead = slot, is_lead
        self.has_slot = self.emit("less", slot, self.side.length)
        is_inside = self.emit("bitwise_and", self.has_slot, self.is_inside(self.side, slot))
        self.active = self.variable("active", is_inside)
        self.bind(self.run_of(self.side, slot, 1, has_runs=False)[0])

    def share(self, split: LoopSplit, count: ir.Atom, start: ir.Atom) -> None:
        """Write the loop. It has `count` rounds, and its counter begins at `start`."""
        raise NotImplementedError

    def follow(self, body: ir.Body, *, is_last: bool = False) -> None:
        runs = [(is_shared, tuple(run)) for is_shared, run in groupby(body, self.has_shared_loop)]
        for is_shared, run in runs:
            if not is_shared:
                self._alone(run, is_last=is_last and run is runs[-1][1])
            for statement in run if is_shared else ():
                self.position = statement.position
                self._together(statement)

    def has_shared_loop(self, statement: ir.Statement) -> bool:
        return any(each in self.splits for each in walk([statement]))

    def needs_lead(self, body: ir.Body) -> bool:
        """Whether the code prints, or touches an array that the kernel writes."""
        written = self.kernel.sources.written
        return any(
            isinstance(each, ir.Print) or (isinstance(each, ir.Access) and each.buffer in written)
            for each in walk(body)
        )

    def broadcast(self, variables: Sequence[ir.Variable], names: Names) -> None:
        """Give all of a work-item's threads the values that `names` stands for in its lead."""
        assert self.is_lead
        arrays = [self.local(each, self.side.length) for each in variables]
        with self.when(self.is_lead):
            for array, each in zip(arrays, variables, strict=True):
                self.put(array, [self.slot], names.get(each, each))
        self.wait()
        slot = self.emit("minimum", self.slot, self.side.length - 1)
        for array, each in zip(arrays, variables, strict=True):
            self.assign(each, self.get(array, [slot], each.type))

    def _alone(self, body: ir.Body, *, is_last: bool) -> None:
        body = (ir.Block(end := ir.Label(), _Leaving(self._waiting, self.active, end).run(body)),)
        is_lead = self.is_lead if self.needs_lead(body) else None
        if not is_lead or is_last:
            with self.when(self.read(self.active), *filter(None, [is_lead])):
                self.draft += body
            return
        own, results = _reads_in(body), dict.fromkeys(filter(None, map(target, walk(body))))
        kept = [each for each in results if each.mutable or self._reads[each] > own[each]]
        names = {each: each for each in kept if each.mutable}
        self.wait()  # the others may not have read yet what it is about to overwrite
        with self.when(self.read(self.active), is_lead):
            self.draft += clone(body, names)
        self.broadcast(kept, names)
        self.narrow(self.has_slot)

    def _together(self, statement: ir.Statement) -> None:
        match statement:
            case ir.For() if statement in self.splits:
                self._shared_loop(self.splits[statement])
            case ir.For(counter, start, stop, step, body):
                start, stop = self.computed([start, stop], {})
                with self.inside(ir.For(counter, start, stop, step, ())):
                    self.follow(body)
            case ir.If(condition, body, otherwise):
                entering, ends = self.read(self.active), []
                taken = self.emit("select", entering, condition, False)
                skipped = self.emit("bitwise_xor", entering, taken)
                for arm, active in (body, taken), (otherwise, skipped):
                    self.assign(self.active, active)
                    self.follow(arm)
                    ends.append(self.read(self.active))
                self.assign(self.active, self.emit("bitwise_or", *ends))
            case ir.Block(label, body):
                waiting = self._waiting[label] = self.variable("waiting", ir.Constant(False, BOOL))
                self.follow(body)
                self.assign(
                    self.active, self.emit("bitwise_or", *map(self.read, (self.active, waiting)))
                )
                self.narrow(self.has_slot)

    def _shared_loop(self, split: LoopSplit) -> None:
        loop, round = split.loop, split.round
        for variable, first in round.added.items():
            self.assign(variable, first)
        firsts = {each: self.read(each) for each in round.before if each not in round.added}
        start, stop = loop.start, loop.stop
        if self.kernel.is_uniform(loop):
            start, stop = self.computed([start, stop], {})
        self.share(split, self.round_count(loop, start, stop), start)
        if round.rerun in round.before:
            restored = [ir.Assign(each, "copy", (first,)) for each, first in firsts.items()]
            exact = (*restored, *clone((loop,), {each: each for each in firsts}))
            self._alone((ir.If(self.read(round.rerun), exact),), is_last=False)

    def narrow(self, condition: ir.Atom) -> None:
        self.assign(self.active, self.emit("bitwise_and", self.read(self.active), condition))

    def if_active(self, count: ir.Atom) -> ir.Atom:
        return self.emit("select", self.read(self.active), count, 0)


def _reads_in(body: ir.Body) -> Counter[ir.Atom]:
    return Counter(atom for each in walk(body) for atom in operands(each))


class _Leaving(Rewriter):
    """Turns each exit from a block that has a shared loop into flags, and an exit to `end`."""

    def __init__(
        self, waiting: dict[ir.Label, ir.Variable], active: ir.Variable, end: ir.Label
    ) -> None:
        super().__init__()
        self.waiting, self.active, self.end = waiting, active, end

    def rewrite(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Exit) and statement.label in self.waiting:
            self.assign(self.waiting[statement.label], True)
            self.assign(self.active, False)
            self.add(ir.Exit(self.end))
        else:
            super().rewrite(statement)
