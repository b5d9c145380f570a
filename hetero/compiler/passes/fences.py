"""Puts a barrier on both sides of each phase, in kernels that have a barrier under a condition.

PoCL copies the code after such a barrier for each way to it. It then takes a work-item's own
branch for one that the whole group takes alike, if the two sides lead to different copies.
"""

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.walk import contains, walk
from hetero.compiler.passes.phases import is_phase, split_into_phases


def fence_phases(body: ir.Body) -> ir.Body:
    waiting = [each for each in walk(body) if contains([each], ir.Barrier)]
    is_regular = all(isinstance(each, ir.Barrier | ir.For) for each in waiting)
    if not waiting or (is_regular and not contains(body, ir.Return)):
        return body
    end = ir.Label()
    return _Fences().run(split_into_phases((ir.Block(end, _Returns(end).run(body)),)))


class _Returns(Rewriter):
    def __init__(self, end: ir.Label) -> None:
        super().__init__()
        self.end = end

    def rewrite(self, statement: ir.Statement) -> None:
        super().rewrite(ir.Exit(self.end) if isinstance(statement, ir.Return) else statement)


class _Fences(Rewriter):
    def rewrite(self, statement: ir.Statement) -> None:
        if is_phase(statement):
            self._fence()
            self.add(statement)
        if is_phase(statement) or isinstance(statement, ir.Barrier):
            self._fence()
        else:
            super().rewrite(statement)

    def _fence(self) -> None:
        if not (self.draft and isinstance(self.draft[-1], ir.Barrier)):
            self.add(ir.Barrier())
