"""The passes for a GPU."""

from collections.abc import Callable

from hetero.compiler.heuristics import choose_index_width, choose_items_per_thread
from hetero.compiler.ir import nodes as ir
from hetero.compiler.passes.grid.flat_launches import join_flat_axis, split_flat_axis
from hetero.compiler.passes.grid.offsets import split_offsets
from hetero.compiler.passes.grid.scattering import batch_scatters
from hetero.compiler.passes.grid.sharing.pooling import pool_uneven_loops
from hetero.compiler.passes.grid.sharing.teams import share_long_loops
from hetero.compiler.passes.grid.tiles.tiling import tile_loops
from hetero.compiler.passes.grid.transposing import transpose_tiles
from hetero.compiler.passes.loops.jamming import jam_outer_loops
from hetero.compiler.passes.loops.row_unrolling import unroll_rows
from hetero.compiler.passes.lower.exits import lower_exits
from hetero.compiler.passes.lower.index_flattening import flatten_indices
from hetero.compiler.passes.manager import Compilation, Pass
from hetero.compiler.passes.mapping.grid import map_to_grid
from hetero.compiler.passes.scalar.float_arguments import narrow_float_arguments
from hetero.compiler.passes.scalar.peeking import peek_before_extremes
from hetero.compiler.passes.scalar.simplify import simplify
from hetero.compiler.passes.vector.load_store_vectoriser import merge_accesses, merge_atomics
from hetero.compiler.passes.workgroup.privatisation import privatise_atomics
from hetero.compiler.pipelines.common import (
    FLOATS,
    LOWER_MEMORY,
    LOWER_REPORTS,
    SCHEDULE_AXES,
    TO_MACHINE,
)
from hetero.compiler.scheduling.grid_schedules import Scatter, Teams


def for_grid(item_workarounds: list[Pass], thread_workarounds: list[Pass]) -> list[Pass]:
    # The loop schedules come after all that decides rounding, but need an index for each axis.
    to_machine = [each for each in TO_MACHINE if each is not flatten_indices]
    return [
        *SCHEDULE_AXES, choose_index_width, split_flat_axis, *to_machine, *FLOATS,
        narrow_float_arguments,
        tile_loops, jam_outer_loops, share_long_loops, pool_uneven_loops, transpose_tiles,
        batch_scatters, join_flat_axis,
        flatten_indices, simplify, _unless(_has_coalesced_loops, unroll_rows),
        merge_accesses, split_offsets, *item_workarounds,
        _unless(_has_own_threads, choose_items_per_thread), _unless(_is_covered, map_to_grid),
        privatise_atomics, peek_before_extremes, merge_atomics,
        *LOWER_MEMORY, *thread_workarounds, *LOWER_REPORTS, lower_exits,
    ]  # fmt: skip


def _is_covered(compilation: Compilation) -> bool:
    return bool(compilation.cover)


def _has_coalesced_loops(compilation: Compilation) -> bool:
    loops = compilation.schedule.loops
    return _is_covered(compilation) and not (isinstance(loops, Teams) and loops.is_jammed)


def _has_own_threads(compilation: Compilation) -> bool:
    return _is_covered(compilation) or isinstance(compilation.schedule.loops, Scatter)


def _unless(test: Callable[[Compilation], bool], inner: Pass) -> Pass:
    """Return a form of the pass that leaves the code alone if a schedule has laid it out."""

    def run(body: ir.Body, compilation: Compilation) -> ir.Body:
        return body if test(compilation) else inner.run(body, compilation)

    return inner._replace(run=run)
