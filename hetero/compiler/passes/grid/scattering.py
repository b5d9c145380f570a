"""Lays out a launch of several axes whose work-items update large arrays atomically.

In `ht.atomic_add(totals, (keys[i], j), rows[i, j])`, a warp's atomics are coalesced, so waiting for
the loads takes most of the time. A thread therefore makes those of several work-items at once.
"""

from functools import partial
from itertools import takewhile

from hetero.compiler.analysis.loops.reuse import as_step
from hetero.compiler.analysis.loops.sharing import KernelLoops
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.walk import clone
from hetero.compiler.passes.grid.covering import Covering, covered
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.program import Side
from hetero.compiler.scheduling.grid_schedules import Scatter


@optimisation
def batch_scatters(body: ir.Body, compilation: Compilation) -> ir.Body:
    if not (isinstance(scatter := compilation.schedule.loops, Scatter) and scatter.axes):
        return body
    return covered(body, compilation, [partial(_Scattering, scatter)])


class _Scattering(Covering):
    threads = 256

    def __init__(self, scatter: Scatter, kernel: KernelLoops, compilation: Compilation) -> None:
        self.side = Side(scatter.axes, self.threads * scatter.items)
        super().__init__(kernel, compilation, self.side)

    def write(self) -> None:
        body, side = self.kernel.body, self.side
        head = tuple(takewhile(self._is_harmless, body))
        offsets = [self.plus(self.thread, each) for each in range(0, side.length, self.threads)]
        copies = [self.item_at([side], [each]) for each in offsets]
        self.together(map(as_step, head), copies)
        for offset, names in zip(offsets, copies, strict=True):
            with self.when(self.is_inside(side, offset)):
                self.draft += clone(body[len(head) :], names)

    def _is_harmless(self, statement: ir.Statement) -> bool:
        return isinstance(statement, ir.Assign) or self.kernel.sources.is_constant_load(statement)
