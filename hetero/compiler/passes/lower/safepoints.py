"""Adds safepoints to a CPU thread's loops: places where a running kernel can be stopped.

A safepoint reads one word of the launch's `WATCH`, and only if that is set does it ask whether to
return. A counted loop with a bounded body has none inside, since that would keep LLVM from
vectorising it. It is cut into *strips* of many rounds, with a safepoint between each two strips.

Strips can cost a short inner loop half its speed. So a kernel gets no safepoints at all if the
launch's sizes show that each work-item is brief. It is then stopped between two *grains*, the
ranges of work-items that a thread takes at once.
"""

import math
from dataclasses import replace

from hetero.compiler.analysis.cost import weight
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, Rewriter
from hetero.compiler.ir.nodes import bodies
from hetero.compiler.ir.types import BOOL
from hetero.compiler.ir.walk import definitions, target
from hetero.compiler.passes.manager import Compilation, required

# The number of operations between two safepoints. They take about 50 µs, or about 10 ms if every
# access misses the cache.
_STRIP_OPERATIONS = 2**18
# A work-item or a group is brief if it does no more operations than this, which take a few ms.
BRIEF_OPERATIONS = 2**22


@required
def add_safepoints(body: ir.Body, compilation: Compilation) -> ir.Body:
    return body if compilation.are_items_brief else _Safepoints(body).run(body)


def add_safepoint(builder: Builder) -> None:
    builder.add(ir.Call("safepoint", ir.WATCH, (), is_stopped := ir.Variable("is_stopped", BOOL)))
    builder.add(ir.If(is_stopped, (ir.Return(),)))


class _Safepoints(Rewriter):
    def __init__(self, body: ir.Body) -> None:
        super().__init__()
        self._definitions = definitions(body)
        self._costs: dict[ir.Statement, float] = {}

    def rewrite(self, statement: ir.Statement) -> None:
        if self._cost(statement) <= _STRIP_OPERATIONS:
            self.draft.append(statement)
        elif not isinstance(statement, ir.For | ir.Loop):
            super().rewrite(statement)
        elif isinstance(statement, ir.For) and (span := self._strip_span(statement)):
            self._in_strips(statement, span)
        else:
            with self.inside(statement):
                add_safepoint(self)
                self.draft += self.run(statement.body)

    def _cost(self, statement: ir.Statement) -> float:
        """The most operations that the statement can take."""
        if statement not in self._costs:
            inner = sum(map(self._round_cost, bodies(statement)))
            self._costs[statement] = weight(statement) + self._most_rounds(statement) * inner
        return self._costs[statement]

    def _round_cost(self, body: ir.Body) -> float:
        return 1 + sum(map(self._cost, body))

    def _strip_span(self, loop: ir.For) -> int:
        """How far the counter moves in one strip, or 0 if strips do not suit the loop."""
        results = filter(None, map(target, loop.body))
        if not loop.is_parallel and any(each.type.lanes > 1 for each in results):
            return 0  # it is vectorised already, and a safepoint in each round costs it less
        span = int(_STRIP_OPERATIONS / self._round_cost(loop.body)) * loop.step
        return span if abs(span) <= loop.target.type.highest else 0

    def _in_strips(self, loop: ir.For, span: int) -> None:
        start = self.variable("strip_start", loop.start)
        stop = self.variable("strip_stop", self._strip_end(loop, loop.start, span))
        with self.inside(ir.Block(finished := ir.Label(), ())), self.inside(ir.Loop(())):
            end = self.read(stop)
            self.add(replace(loop, start=self.read(start), stop=end))
            self.exit_if(self.emit("equal", end, loop.stop), finished)
            add_safepoint(self)
            self.assign(start, end)
            self.assign(stop, self._strip_end(loop, end, span))

    def _strip_end(self, loop: ir.For, start: ir.Atom, span: int) -> ir.Atom:
        """`start + span`, unless the loop stops sooner. The sum must not wrap."""
        type = loop.target.type
        nearer, edge = ("minimum", type.highest) if span > 0 else ("maximum", type.lowest)
        end = self.emit("add", self.emit(nearer, start, edge - span), span, cannot_wrap=True)
        return self.emit(nearer, end, loop.stop)

    def _most_rounds(self, statement: ir.Statement) -> float:
        match statement:
            case ir.For(_, ir.Constant(start), ir.Constant(stop), step):
                return max(1, (stop - start) / step + 1)
            case ir.For(_, ir.Constant(start), stop, step) if step > 0:
                return max(1, (self._highest(stop) - start) / step + 1)
            case ir.For() | ir.Loop():
                return math.inf
        return 1

    def _highest(self, atom: ir.Atom) -> float:
        """An upper bound, such as 256 for `min(n, 256)`."""
        if isinstance(atom, ir.Constant):
            return atom.value
        made = self._definitions.get(atom)
        is_minimum = made and made.operation == "minimum"
        return min(map(self._highest, made.operands)) if made and is_minimum else math.inf
