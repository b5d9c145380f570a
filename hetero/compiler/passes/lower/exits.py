"""Leaves only the control flow that Python and C share: `If`, `Loop`, `Break` and `Return`.

Most exits from a block turn out to be a `break`, a `return`, or nothing at all. Any other sets a
flag, and tests of that flag then skip the rest of the block and end its loops.
"""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, Rewriter, freeze
from hetero.compiler.ir.types import BOOL
from hetero.compiler.ir.walk import walk
from hetero.compiler.passes.manager import Compilation, required

# An optimiser's time grows with the square of the number of times that one flag is tested.
_MOST_EXITS_BY_FLAG = 24


class CountedLoops(Rewriter):
    """Rewrites a `For` as a `Loop` with a counter. A subclass can choose which ones."""

    def applies(self, loop: ir.For) -> bool:
        return True

    def rewrite(self, statement: ir.Statement) -> None:
        if not isinstance(statement, ir.For) or not self.applies(statement):
            super().rewrite(statement)
            return
        index, finished = statement.target, ir.Label()
        with self.inside(ir.Block(finished, ())):
            counter = self.variable(index.hint, statement.start, index.type)
            with self.inside(ir.Loop(())):
                self.assign(index, counter)
                order = (statement.stop, index) if statement.step > 0 else (index, statement.stop)
                self.exit_if(self.emit("less_equal", *order), finished)
                self.draft += self.run(statement.body)
                self.position = statement.position
                self.assign(counter, self.emit("add", index, statement.step, cannot_wrap=True))


class _Reachable(NamedTuple):
    """Says, for some statements, how they can get to the end of each block that encloses them.

    For a block in `by_ending`, it is enough to reach the end of the statements. A block in
    `by_break` ends where the innermost loop does, so a `break` gets there. Nothing runs after a
    block in `by_return`, so a `return` will do. `outside_loop` has the blocks that enclose the
    innermost loop, and `enclosing` has them all.
    """

    by_ending: frozenset[ir.Label] = frozenset()
    by_break: frozenset[ir.Label] = frozenset()
    by_return: frozenset[ir.Label] = frozenset()
    outside_loop: frozenset[ir.Label] = frozenset()
    enclosing: frozenset[ir.Label] = frozenset()
    is_last: bool = True  # whether the kernel ends with these statements


@required
def lower_exits(body: ir.Body, compilation: Compilation) -> ir.Body:
    exits = _ExitLowering(Counter(each.label for each in walk(body) if isinstance(each, ir.Exit)))
    exits.write(CountedLoops().run(body), _Reachable())
    return freeze(exits.draft)


class _ExitLowering(Builder):
    def __init__(self, counts: Counter[ir.Label]) -> None:
        super().__init__()
        self.counts = counts  # how many exits lead to each label
        self.flags: dict[ir.Label, ir.Variable] = {}

    def write(self, body: ir.Body, place: _Reachable) -> set[ir.Label]:
        """Write `body` without exits. Returns the labels whose flags it may have set."""
        pending: set[ir.Label] = set()
        remaining = list(reversed(body))
        while remaining:
            # The tests follow one another. Nested, they would pass Python's limit on depth.
            if skipping := pending - place.outside_loop:
                with self.inside(ir.If(self.emit("invert", self._any(skipping)), ())):
                    pending |= self._stretch(remaining, place)
            else:
                pending |= self._stretch(remaining, place)
        return pending

    def _stretch(self, remaining: list[ir.Statement], place: _Reachable) -> set[ir.Label]:
        """Write statements from `remaining`, and stop after the first that may set a flag."""
        middle = place._replace(by_ending=frozenset(), is_last=False)
        while remaining:
            statement = remaining.pop()
            self.position = statement.position
            if pending := self._statement(statement, middle if remaining else place):
                return pending
        return set()

    def _statement(self, statement: ir.Statement, place: _Reachable) -> set[ir.Label]:
        match statement:
            case ir.Exit(label):
                return self._exit(label, place)
            case ir.Block():
                return self._block(statement, place)
            case ir.Loop():
                return self._loop(statement, place)
            case ir.If(condition, body, otherwise):
                with self.into() as first:
                    pending = self.write(body, place)
                with self.into() as second:
                    pending |= self.write(otherwise, place)
                self.position = statement.position
                self.add(ir.If(condition, freeze(first), freeze(second)))
                return pending
        self.draft.append(statement)
        return set()

    def _exit(self, label: ir.Label, place: _Reachable) -> set[ir.Label]:
        if label in place.by_ending:
            return set()
        if label in place.by_break or label in place.by_return:
            self.add(ir.Break() if label in place.by_break else ir.Return())
            return set()
        self.assign(self.flags.setdefault(label, ir.Variable("leaving", BOOL, mutable=True)), True)
        if label in place.outside_loop:
            self.add(ir.Break())
        return {label}

    def _block(self, block: ir.Block, place: _Reachable) -> set[ir.Label]:
        if self.counts[block.label] > _MOST_EXITS_BY_FLAG and not place.is_last:
            # In a loop that runs once, each of its exits is a `Break`.
            block = replace(block, body=(ir.Loop((*block.body, ir.Exit(block.label))),))
        own, start = {block.label}, self.placeholder()
        inner = place._replace(
            by_ending=place.by_ending | own,
            by_return=place.by_return | own if place.is_last else place.by_return,
            enclosing=place.enclosing | own,
        )
        pending = self.write(block.body, inner)
        if block.label in self.flags:
            with self.into(start):
                self.assign(self.flags[block.label], False)
        return pending - own

    def _loop(self, loop: ir.Loop, place: _Reachable) -> set[ir.Label]:
        inner = _Reachable(
            frozenset(), place.by_ending, place.by_return, place.enclosing, place.enclosing, False
        )
        with self.inside(loop):
            pending = self.write(loop.body, inner)
        if leaving := pending & place.outside_loop:
            self.add(ir.If(self._any(leaving), (ir.Break(),)))
        return pending

    def _any(self, labels: set[ir.Label]) -> ir.Atom:
        flags = [flag for label, flag in self.flags.items() if label in labels]
        return self.chain("bitwise_or", flags)
