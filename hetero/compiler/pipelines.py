"""The order of the passes. Every kernel goes through `PREPARE`, `CHECK`, and its target's list.

The IR changes its form on the way, so a pass sees different things in different places:

    after lower_checks      no `Index` or `Fits` is left; a check is an `If` round a `Fail`
    after partition_rows    on a CPU, the body may hold two versions; see `partitioning.py`
    after flatten_indices   an access has one index, and not one for each axis
    after vectorise         a type may have SIMD lanes
    after map_to_*          the body is the code of a thread, and no longer that of a work-item

Do not add a pass before `lower_checks` in `CHECK`, or between `partition_rows` and
`lower_integers`. There the results of the range analysis are waiting to be used, and they are
looked up by the identity of each statement. A statement that a pass has made or copied has no
entry, which is an internal error.
"""

from pkgutil import resolve_name

from hetero.compiler.heuristics import (
    choose_index_width,
    choose_items_per_thread,
    choose_tile_sizes,
    choose_vector_width,
)
from hetero.compiler.passes.loops.fixed_lengths import fix_lengths, fold_axes, reorder_axes
from hetero.compiler.passes.loops.partitioning import in_interior, partition_rows
from hetero.compiler.passes.loops.row_unrolling import unroll_rows
from hetero.compiler.passes.loops.unrolling import unroll_loops
from hetero.compiler.passes.loops.versioning import leave_at_guards, lower_guards, version_loops
from hetero.compiler.passes.lower.aosoa_addressing import lower_aosoa
from hetero.compiler.passes.lower.atomics import lower_atomics, narrow_counters
from hetero.compiler.passes.lower.checks import drop_unreachable, lower_checks
from hetero.compiler.passes.lower.exits import lower_exits
from hetero.compiler.passes.lower.index_flattening import flatten_indices
from hetero.compiler.passes.lower.reports import lower_reports
from hetero.compiler.passes.lower.safepoints import add_safepoints
from hetero.compiler.passes.manager import Pass
from hetero.compiler.passes.mapping.grid import map_to_grid, map_to_threads_on_grid
from hetero.compiler.passes.mapping.threads import map_to_threads
from hetero.compiler.passes.scalar.compaction import compact_without_branches
from hetero.compiler.passes.scalar.exact_division import divide_exactly
from hetero.compiler.passes.scalar.fma import form_fma
from hetero.compiler.passes.scalar.forwarding import drop_dead_stores, forward_values
from hetero.compiler.passes.scalar.if_conversion import if_convert, nest_early_exits
from hetero.compiler.passes.scalar.index_narrowing import lower_integers
from hetero.compiler.passes.scalar.range_checks import merge_range_checks
from hetero.compiler.passes.scalar.rsqrt import form_rsqrt
from hetero.compiler.passes.scalar.simplify import share_loads, simplify
from hetero.compiler.passes.vector.load_store_vectoriser import merge_accesses
from hetero.compiler.passes.vector.non_temporal import use_non_temporal_stores
from hetero.compiler.passes.vector.vectorise import vectorise
from hetero.compiler.passes.workgroup.collectives import lower_collectives
from hetero.compiler.passes.workgroup.early_exit import exit_uniformly
from hetero.compiler.passes.workgroup.group_ids import recognise_group_ids
from hetero.compiler.passes.workgroup.group_loops import loop_over_groups
from hetero.compiler.passes.workgroup.privatisation import privatise_atomics
from hetero.compiler.target import GRID, THREADS, THREADS_ON_GRID, Target

# The range analysis runs between these two. Neither depends on the device.
PREPARE = (simplify, unroll_loops, recognise_group_ids)
CHECK = (drop_unreachable, version_loops, lower_checks, nest_early_exits, share_loads)

# Tidies the joined bodies of fused kernels, which then start again at `PREPARE`.
FUSE = (simplify, forward_values, simplify, drop_dead_stores, simplify)

# Every target's list includes these.
_SCHEDULE_AXES = (compact_without_branches, lower_collectives, reorder_axes, fix_lengths, fold_axes)
_TO_MACHINE = (lower_integers, flatten_indices, simplify, if_convert)
_FLOATS = (form_fma, form_rsqrt, divide_exactly)
_LOWER_MEMORY = (lower_guards, lower_atomics, narrow_counters)
_LOWER_REPORTS = (lower_aosoa, lower_reports, exit_uniformly, simplify)


def _for_threads(item_workarounds: list[Pass], thread_workarounds: list[Pass]) -> list[Pass]:
    return [
        *_SCHEDULE_AXES, partition_rows, *_TO_MACHINE, merge_range_checks, *_FLOATS,
        *item_workarounds,
        choose_vector_width, vectorise,
        *map(in_interior, (unroll_rows, merge_accesses, use_non_temporal_stores)),
        loop_over_groups, choose_tile_sizes, map_to_threads,
        leave_at_guards, privatise_atomics,
        *_LOWER_MEMORY, *thread_workarounds, *_LOWER_REPORTS, add_safepoints, lower_exits,
    ]  # fmt: skip


def _for_threads_on_grid(
    item_workarounds: list[Pass], thread_workarounds: list[Pass]
) -> list[Pass]:
    return [
        *_SCHEDULE_AXES, partition_rows, *_TO_MACHINE, merge_range_checks, *_FLOATS,
        *item_workarounds,
        choose_vector_width, vectorise,
        loop_over_groups, choose_tile_sizes, map_to_threads,
        leave_at_guards, privatise_atomics, map_to_threads_on_grid,
        *_LOWER_MEMORY, *thread_workarounds, *_LOWER_REPORTS, lower_exits,
    ]  # fmt: skip


def _for_grid(item_workarounds: list[Pass], thread_workarounds: list[Pass]) -> list[Pass]:
    return [
        *_SCHEDULE_AXES, choose_index_width, *_TO_MACHINE, *_FLOATS,
        unroll_rows, merge_accesses,
        *item_workarounds,
        choose_items_per_thread, map_to_grid,
        privatise_atomics,
        *_LOWER_MEMORY, *thread_workarounds, *_LOWER_REPORTS, lower_exits,
    ]  # fmt: skip


_PIPELINES = {THREADS: _for_threads, THREADS_ON_GRID: _for_threads_on_grid, GRID: _for_grid}


def pipeline_for(target: Target) -> list[Pass]:
    named = (target.item_workarounds, target.thread_workarounds)
    return _PIPELINES[target.kind](*(list(map(resolve_name, names)) for names in named))
