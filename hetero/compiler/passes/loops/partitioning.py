"""Loop partitioning: a CPU runs the interior of each row with one body, and its edges with another.

In `a[max(i - 1, 0)]`, the clamp matters only at `i == 0`. The interior's body leaves it out, and is
the one that gets vectorised. Until `map_to_threads` writes the loops, both bodies stand in the IR:

    if is_interior: <the interior's body>
    else: <the body for any work-item>
"""

from hetero.compiler.analysis.integers.partitioning import Interior
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.types import BOOL
from hetero.compiler.ir.walk import clone, contains
from hetero.compiler.passes.canonical.rebasing import rebase_loops
from hetero.compiler.passes.manager import Compilation, Pass, optimisation
from hetero.compiler.passes.scalar.simplify import simplified

_IS_INTERIOR = ir.Input("is_interior", BOOL, key="is_interior")


@optimisation
def partition_rows(body: ir.Body, compilation: Compilation) -> ir.Body:
    if compilation.function.group:
        return body
    interior = _analysed(copy := clone(body, {}), compilation)
    if not (interior.firsts or interior.lasts):
        return body
    if contains(copy, ir.For):  # without its clamps, a loop may have one length in all lanes
        unclamped = simplified(copy, interior.replacements)
        if (rebased := rebase_loops.run(unclamped, compilation)) is not unclamped:
            first, copy, interior = interior, rebased, _analysed(rebased, compilation)
            interior.firsts |= first.firsts
            interior.lasts |= first.lasts
    compilation.interior = interior
    return joined(copy, body)


def _analysed(body: ir.Body, compilation: Compilation) -> Interior:
    sizes = compilation.schedule.magnitudes
    return Interior(compilation.with_body(body), compilation.assumptions, sizes)


def joined(interior: ir.Body | None, general: ir.Body) -> ir.Body:
    return general if interior is None else (ir.If(_IS_INTERIOR, interior, general),)


def versions(body: ir.Body) -> tuple[ir.Body | None, ir.Body]:
    """The interior's body if there is one, and the body for any work-item."""
    match body:
        case (ir.If(condition, interior, general),) if condition is _IS_INTERIOR:
            return interior, general
    return None, body


def in_interior(inner: Pass) -> Pass:
    """Return a form of the pass that changes only the interior's body.

    It does nothing if the kernel has no interior, or was not vectorised.
    """

    def run(body: ir.Body, compilation: Compilation) -> ir.Body:
        interior, general = versions(body)
        if interior is None or compilation.schedule.vector_width == 1:
            return body
        return joined(inner.run(interior, compilation), general)

    return inner._replace(run=run)
