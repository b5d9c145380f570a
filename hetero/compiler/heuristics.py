"""The passes that choose those parts of a schedule which depend on the optimised code.

`scheduling/` chooses the others. No result depends on any of these choices.
"""

from hetero.compiler.analysis.integers.symbolic import symbol
from hetero.compiler.analysis.uniformity import Uniformity
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.types import INT32
from hetero.compiler.ir.walk import walk
from hetero.compiler.passes.loops.partitioning import versions
from hetero.compiler.passes.manager import Compilation, optimisation, required
from hetero.compiler.passes.mapping.grid import can_share_thread
from hetero.compiler.passes.workgroup.privatisation import find_accumulators
from hetero.compiler.schedule import GRID_STRIDE
from hetero.compiler.scheduling.launches import lane_count

_TILE_COLUMNS = 64


@required
def choose_vector_width(body: ir.Body, compilation: Compilation) -> ir.Body:
    """Choose how many work-items run together in SIMD lanes.

    `vectorise` may still find that lanes would be no faster, and set the width to 1.
    """
    interior, general = versions(body)
    usual = lane_count(compilation.target, general if interior is None else interior)
    width = compilation.schedule.vector_width or usual
    compilation.choose(vector_width=width if compilation.directives.may_vectorise_items else 1)
    return body


@optimisation
def choose_tile_sizes(body: ir.Body, compilation: Compilation) -> ir.Body:
    """Cut the innermost axis into tiles if work-items walk down columns, as in a transpose."""
    function = compilation.with_body(versions(body)[1])
    if len(function.axes) > 1 and not function.group and _walks_columns(function):
        compilation.choose(tile_sizes=(_TILE_COLUMNS,))
    return body


@optimisation
def choose_items_per_thread(body: ir.Body, compilation: Compilation) -> ir.Body:
    if compilation.function.group:
        return body
    if find_accumulators(body):  # with many work-items in a thread, more atomics can be combined
        compilation.choose(items_per_thread=GRID_STRIDE)
    elif can_share_thread(body):
        compilation.choose(items_per_thread=compilation.target.items_per_thread)
    return body


@optimisation
def choose_index_width(body: ir.Body, compilation: Compilation) -> ir.Body:
    """Assume that ids fit in 32 bits, if conditions are allowed.

    A GPU has only 32-bit integer units. With this assumption, later passes narrow what they can.
    """
    ends = [symbol(axis.origin) + symbol(axis.extent) for axis in compilation.function.axes]
    margins = (-end + INT32.highest for end in ends)
    compilation.has_32_bit_ids = compilation.assumptions.grant(*margins)
    return body


def _walks_columns(function: ir.Function) -> bool:
    """Whether each work-item of a row takes a new cache line, which the next row needs again."""
    down, along = (Uniformity(function.body, {axis.id: 1}) for axis in function.axes[-2:])
    return any(
        down.step(each.indices[0]) in (1, -1) and along.step(each.indices[0]) is None
        for each in walk(function.body)
        if isinstance(each, ir.Access) and each.buffer.space == "global"
    )
