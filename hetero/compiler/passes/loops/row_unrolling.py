"""Unrolls a loop along a row four times, so that its four loads or stores can be merged into one.

In `for k in range(n): total += a[i, k]`, each work-item walks a row of its own. A warp, or a SIMD
register, then touches a cache line for each of its work-items, whether it takes 4 bytes from that
line or 16. The order of the arithmetic stays as it was.
"""

from collections import Counter
from dataclasses import replace

from hetero.compiler.analysis.affine import Affine
from hetero.compiler.analysis.cost import weight
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.walk import rounds_of, target, walk
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.passes.scalar.simplify import simplified
from hetero.compiler.passes.vector.load_store_vectoriser import merge_accesses

_SHIFT = 2
_ROUNDS = 1 << _SHIFT
_HEAVIEST_BODY = 128


@optimisation
def unroll_rows(body: ir.Body, compilation: Compilation) -> ir.Body:
    """Unroll the loops whose accesses can then be merged.

    The only way to find those is to try. So this unrolls every candidate, runs `merge_accesses` on
    the result, and starts again without the loops that gained nothing.
    """
    loops = {each for each in walk(body) if isinstance(each, ir.For) and can_unroll(each)}
    while loops:
        unrolling = _RowUnrolling(body, loops)
        unrolled_body = simplified(unrolling.run(body))
        if (helped := unrolling.helped(merge_accesses.run(unrolled_body, compilation))) == loops:
            return unrolled_body
        loops = helped
    return body


def can_unroll(loop: ir.For) -> bool:
    return (
        loop.step == 1
        and all(isinstance(each, ir.Assign | ir.Load | ir.Store) for each in loop.body)
        and _global_accesses(loop) > 0
        and sum(map(weight, loop.body)) <= _HEAVIEST_BODY
    )


def _global_accesses(loop: ir.For) -> int:
    return sum(isinstance(each, ir.Access) and each.buffer.space == "global" for each in loop.body)


class _RowUnrolling(Rewriter):
    """Replaces each of `loops` by up to three loops.

    The first does single rounds until the counter is a multiple of four. The second does four
    rounds at a time, and the third does those that are left. So `range(3, 18)` is cut at 4 and 16.
    """

    def __init__(self, body: ir.Body, loops: set[ir.For]) -> None:
        super().__init__()
        assignments, self.affine = Counter(map(target, walk(body))), Affine(body)
        self.loops = {loop: rounds_of(loop, assignments) for loop in loops}
        # For each loop, the counters of its unrolled form and of its remainder.
        self.counters: dict[ir.For, tuple[ir.Variable, ir.Variable]] = {}

    def helped(self, merged: ir.Body) -> set[ir.For]:
        """The loops that have fewer accesses for each round once they are merged."""
        counts = Counter(
            {
                each.target: _global_accesses(each)
                for each in walk(merged)
                if isinstance(each, ir.For)
            }
        )
        return {
            loop
            for loop, (wide, rest) in self.counters.items()
            if counts[wide] < _ROUNDS * counts[rest]
        }

    def rewrite(self, statement: ir.Statement) -> None:
        if not isinstance(statement, ir.For) or statement not in self.loops:
            super().rewrite(statement)
            return
        loop, start = statement, statement.start
        first, last = self._fours(start), self._fours(loop.stop)
        if self.affine.divisor(start, {}) % _ROUNDS == 0:
            rest = self.emit("maximum", self._rounds(last), start)
        else:
            is_ragged = self.emit("not_equal", self.emit("bitwise_and", start, _ROUNDS - 1), 0)
            first = self.emit("add", first, self.convert(is_ragged, start.type))
            # A short loop is not cut in three, since a warp would wait for each part in turn.
            is_long = self.emit("less", self.emit("add", first, 1), last)
            self._singly(loop, start, self.emit("select", is_long, self._rounds(first), loop.stop))
            rest = self.emit("select", is_long, self._rounds(last), loop.stop)
            last = self.emit("select", is_long, last, first)
        self.counters[loop] = self._by_fours(loop, first, last), self._singly(loop, rest, loop.stop)

    def _fours(self, rounds: ir.Atom) -> ir.Atom:
        return self.emit("right_shift", rounds, _SHIFT)

    def _rounds(self, fours: ir.Atom) -> ir.Atom:
        return self.emit("multiply", fours, _ROUNDS)

    def _singly(self, loop: ir.For, start: ir.Atom, stop: ir.Atom) -> ir.Variable:
        counter = replace(loop.target)
        self.add(ir.For(counter, start, stop, 1, self._round(loop, counter)))
        return counter

    def _by_fours(self, loop: ir.For, first: ir.Atom, last: ir.Atom) -> ir.Variable:
        counter = replace(loop.target, hint="four")
        with self.inside(ir.For(counter, first, last, 1, ())):
            start = self.emit("multiply", counter, _ROUNDS, cannot_wrap=True)
            for place in range(_ROUNDS):
                self.draft += self._round(loop, self.emit("add", start, place, cannot_wrap=True))
        return counter

    def _round(self, loop: ir.For, counter: ir.Atom) -> ir.Body:
        return self.loops[loop](loop.body, counter)
