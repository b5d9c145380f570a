"""Lifts a loop whose rounds are independent out of the work-item, to be an axis of the launch.

    i = ht.global_id()                  i, j = ht.global_id()
    for j in range(m):            →     out[i, j] = f(i, j)
        out[i, j] = f(i, j)

Code from `prange` has the first form. The second fills a GPU, and every schedule knows it.
"""

from dataclasses import replace

from hetero.compiler.analysis.loops.parallel import parallel_loops
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.walk import walk
from hetero.compiler.kernel_ir import launch_axes
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.scheduling.lifted_loops import LiftedLoop


@optimisation
def lift_parallel_loops(body: ir.Body, compilation: Compilation) -> ir.Body:
    function, ranges = compilation.function, compilation.ranges
    assert ranges
    if not (loops := parallel_loops(function, ranges)):
        return body
    axis = launch_axes(len(function.axes) + 1, None)[-1]
    compilation.function = replace(function, axes=(*function.axes, axis))
    ends = dict.fromkeys((ranges.formula(each.start), ranges.formula(each.stop)) for each in loops)
    around = (each for each in walk(body) if isinstance(each, ir.For))
    is_nested = any(each in loops for outer in around for each in walk(outer.body))
    compilation.lifted = LiftedLoop(len(function.axes), tuple(ends), is_nested, loops[0].position)
    return _Lifting(loops, axis.id).run(body)


class _Lifting(Rewriter):
    def __init__(self, loops: list[ir.For], id: ir.Variable) -> None:
        super().__init__()
        self._loops, self._id = loops, id

    def rewrite(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.For) and statement in self._loops:
            self.assign(statement.target, self.convert(self._id, statement.target.type))
            self.draft += statement.body
        else:
            super().rewrite(statement)
