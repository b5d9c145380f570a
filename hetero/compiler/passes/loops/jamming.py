"""Unroll-and-jam: runs the inner loops of several rounds of an outer loop as one loop.

In `for c in centres: for p in range(n): d += (x[i, p] - c[p]) ** 2`, each round of the outer loop
loads the same `x[i, p]` again. Jammed, sixteen rounds share one load, and their sums do not wait
for each other. Every sum keeps its order, and so does all that follows the inner loop.
"""

from collections import Counter
from dataclasses import replace
from typing import Any

from hetero.compiler.analysis.loops.nests import jammable
from hetero.compiler.analysis.loops.sources import Sources
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.walk import clone, outer_variables, target, walk
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.passes.scalar.simplify import share_loads
from hetero.compiler.scheduling.grid_schedules import Jam


@optimisation
def jam_outer_loops(body: ir.Body, compilation: Compilation) -> ir.Body:
    if not isinstance(jam := compilation.schedule.loops, Jam):
        return body
    sources = Sources(body, (axis.id for axis in compilation.function.axes))
    return share_loads.run(_Jamming(body, sources, jam.rounds).run(body), compilation)


class _Jamming(Rewriter):
    def __init__(self, body: ir.Body, sources: Sources, rounds: int) -> None:
        super().__init__()
        self.sources, self.rounds = sources, rounds
        self.assignments = Counter(map(target, walk(body)))

    def rewrite(self, statement: ir.Statement) -> None:
        parts = isinstance(statement, ir.For) and jammable(statement, self.sources)
        if not (parts and isinstance(statement, ir.For)):
            super().rewrite(statement)
            return
        loop, (head, inner, tail) = statement, parts
        length = self.emit("subtract", self.emit("maximum", loop.stop, loop.start), loop.start)
        rest = self.emit("add", loop.start, self.emit("bitwise_and", length, -self.rounds))
        kept = {each: each for each in outer_variables(loop, self.assignments)}
        with self.striding(loop.start, rest, ir.Constant(self.rounds, rest.type)) as first:
            counters = (self.emit("add", first, e, cannot_wrap=True) for e in range(self.rounds))
            counter = replace(inner.target)
            copies: list[dict[Any, Any]]
            copies = [{**kept, loop.target: each, inner.target: counter} for each in counters]
            self._copy(head, copies)
            ends = (copies[0].get(each, each) for each in (inner.start, inner.stop))
            with self.inside(ir.For(counter, next(ends), next(ends), inner.step, ())):
                self._copy(inner.body, copies)
            self._copy(tail, copies)
        self.add(replace(loop, start=rest))

    def _copy(self, body: ir.Body, copies: list[dict[Any, Any]]) -> None:
        self.draft += [each for names in copies for each in clone(body, names)]
