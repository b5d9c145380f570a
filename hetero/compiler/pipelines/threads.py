"""The passes for a CPU, with hetero's own threads or behind OpenCL."""

from hetero.compiler.heuristics import (
    choose_tile_sizes,
    choose_vector_width,
    drop_unused_choices,
)
from hetero.compiler.passes.blocking.along import vectorise_loops
from hetero.compiler.passes.blocking.loops import block_loops
from hetero.compiler.passes.blocking.permuting import transpose_blocks
from hetero.compiler.passes.blocking.splitting import split_loops
from hetero.compiler.passes.loops.partitioning import in_interior, partition_rows
from hetero.compiler.passes.loops.row_unrolling import unroll_rows
from hetero.compiler.passes.loops.versioning import leave_at_guards
from hetero.compiler.passes.lower.exits import lower_exits
from hetero.compiler.passes.lower.safepoints import add_safepoints
from hetero.compiler.passes.manager import Pass
from hetero.compiler.passes.mapping.grid import map_to_threads_on_grid
from hetero.compiler.passes.mapping.threads import map_to_threads
from hetero.compiler.passes.scalar.range_checks import merge_range_checks
from hetero.compiler.passes.scalar.rare_wraps import wrap_indices_rarely
from hetero.compiler.passes.vector.load_store_vectoriser import merge_accesses
from hetero.compiler.passes.vector.non_temporal import use_non_temporal_stores
from hetero.compiler.passes.vector.vectorise import vectorise
from hetero.compiler.passes.workgroup.group_loops import loop_over_groups
from hetero.compiler.passes.workgroup.privatisation import privatise_atomics
from hetero.compiler.passes.workgroup.scattering import scatter_without_atomics
from hetero.compiler.pipelines.common import (
    FLOATS,
    LOWER_MEMORY,
    LOWER_REPORTS,
    SCHEDULE_AXES,
    TO_MACHINE,
)


def for_threads(item_workarounds: list[Pass], thread_workarounds: list[Pass]) -> list[Pass]:
    return [
        *SCHEDULE_AXES, partition_rows, *TO_MACHINE, merge_range_checks, *FLOATS,
        *item_workarounds,
        split_loops, block_loops, vectorise_loops, transpose_blocks, drop_unused_choices,
        choose_vector_width, vectorise,
        *map(in_interior, (unroll_rows, merge_accesses, use_non_temporal_stores)),
        loop_over_groups, choose_tile_sizes, map_to_threads,
        leave_at_guards, scatter_without_atomics, wrap_indices_rarely, privatise_atomics,
        *LOWER_MEMORY, *thread_workarounds, *LOWER_REPORTS, add_safepoints, lower_exits,
    ]  # fmt: skip


def for_threads_on_grid(item_workarounds: list[Pass], thread_workarounds: list[Pass]) -> list[Pass]:
    return [
        *SCHEDULE_AXES, partition_rows, *TO_MACHINE, merge_range_checks, *FLOATS,
        *item_workarounds,
        choose_vector_width, vectorise,
        loop_over_groups, choose_tile_sizes, map_to_threads,
        leave_at_guards, privatise_atomics, map_to_threads_on_grid,
        *LOWER_MEMORY, *thread_workarounds, *LOWER_REPORTS, lower_exits,
    ]  # fmt: skip
