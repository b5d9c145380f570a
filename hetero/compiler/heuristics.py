"""The passes that choose those parts of a schedule which depend on the optimised code.

`scheduling/` chooses the others. No result depends on any of these choices.
"""

from hetero.compiler.analysis.accumulators import find_accumulators
from hetero.compiler.analysis.integers.symbolic import symbol
from hetero.compiler.analysis.uniformity import Uniformity
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.types import INT32
from hetero.compiler.ir.walk import walk
from hetero.compiler.passes.loops.partitioning import versions
from hetero.compiler.passes.manager import Compilation, optimisation, required
from hetero.compiler.passes.mapping.grid import can_share_thread
from hetero.compiler.passes.workgroup.scattering import scatter_without_atomics
from hetero.compiler.schedule import GRID_STRIDE
from hetero.compiler.scheduling.launches import lane_count
from hetero.compiler.scheduling.scatters import Scattering
from hetero.compiler.scheduling.thread_schedules import Blocking, RoundsInLanes
from hetero.compiler.settings import disabled_passes

_TILE_COLUMNS = 64


@required
def drop_unused_choices(body: ir.Body, compilation: Compilation) -> ir.Body:
    """Take out of a CPU's schedule what no pass has done for its loops, so `explain` is true."""
    loops = compilation.schedule.loops
    if isinstance(loops, Blocking | RoundsInLanes):
        loops = loops._replace(parts=compilation.stages[0])
    is_in_lanes = isinstance(loops, RoundsInLanes) and compilation.schedule.vector_width == 1
    will_scatter = (
        isinstance(loops, Scattering) and scatter_without_atomics.name not in disabled_passes()
    )
    compilation.choose(loops=loops if compilation.cover or is_in_lanes or will_scatter else None)
    return body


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
    is_free = not (function.group or compilation.cover)
    if is_free and len(function.axes) > 1 and _walks_columns(function):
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
