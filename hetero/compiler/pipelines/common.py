"""The passes that every kernel goes through, whatever its target."""

from hetero.compiler.passes.canonical.best_values import carry_best_values
from hetero.compiler.passes.canonical.counting import count_loops
from hetero.compiler.passes.canonical.invariants import hoist_index_loads
from hetero.compiler.passes.canonical.peeling import peel_first_rounds
from hetero.compiler.passes.canonical.private_variables import replace_private_arrays
from hetero.compiler.passes.canonical.promotion import promote_elements
from hetero.compiler.passes.canonical.rebasing import rebase_loops
from hetero.compiler.passes.canonical.recurrences import carry_stored_values, forward_stores
from hetero.compiler.passes.canonical.sinking import sink_stores
from hetero.compiler.passes.canonical.speculation import speculate_loads
from hetero.compiler.passes.canonical.straightening import straighten_loops
from hetero.compiler.passes.canonical.widening import widen_indices
from hetero.compiler.passes.loops.end_checks import check_loop_ends
from hetero.compiler.passes.loops.fixed_lengths import fix_lengths, fold_axes, reorder_axes
from hetero.compiler.passes.loops.lifting import lift_parallel_loops
from hetero.compiler.passes.loops.unrolling import unroll_loops
from hetero.compiler.passes.loops.versioning import lower_guards, version_loops
from hetero.compiler.passes.loops.wrapping import gather_strides, unflatten_ids, wrap_once
from hetero.compiler.passes.lower.aosoa_addressing import lower_aosoa
from hetero.compiler.passes.lower.atomics import lower_atomics, narrow_counters
from hetero.compiler.passes.lower.checks import drop_unreachable, lower_checks
from hetero.compiler.passes.lower.index_flattening import flatten_indices
from hetero.compiler.passes.lower.reports import lower_reports
from hetero.compiler.passes.scalar.compaction import compact_without_branches
from hetero.compiler.passes.scalar.exact_division import divide_exactly
from hetero.compiler.passes.scalar.fma import form_fma
from hetero.compiler.passes.scalar.forwarding import drop_dead_stores, forward_values
from hetero.compiler.passes.scalar.if_conversion import if_convert, nest_early_exits
from hetero.compiler.passes.scalar.index_narrowing import lower_integers
from hetero.compiler.passes.scalar.rsqrt import form_rsqrt
from hetero.compiler.passes.scalar.simplify import share_loads, simplify
from hetero.compiler.passes.scalar.squares import square_if_two
from hetero.compiler.passes.workgroup.collectives import lower_collectives
from hetero.compiler.passes.workgroup.early_exit import exit_uniformly
from hetero.compiler.passes.workgroup.group_ids import recognise_group_ids

# The range analysis runs between these two. Neither depends on the device.
PREPARE = (simplify, count_loops, unroll_loops, peel_first_rounds, recognise_group_ids)
CHECK = (
    drop_unreachable, promote_elements, hoist_index_loads, speculate_loads,
    version_loops, check_loop_ends,
    lower_checks, replace_private_arrays,
    nest_early_exits, widen_indices, rebase_loops, share_loads, sink_stores,
    carry_stored_values, forward_stores, straighten_loops, carry_best_values, square_if_two,
)  # fmt: skip

# Makes a kernel with one more axis from a prepared one. That kernel then goes through `CHECK`.
LIFT = (lift_parallel_loops, simplify)

# Tidies the joined bodies of fused kernels, which then start again at `PREPARE`.
FUSE = (simplify, forward_values, simplify, drop_dead_stores, simplify)

# Every target's list includes these.
SCHEDULE_AXES = (
    wrap_once, gather_strides, compact_without_branches, lower_collectives,
    unflatten_ids, reorder_axes, fix_lengths, fold_axes,
)  # fmt: skip
TO_MACHINE = (lower_integers, flatten_indices, simplify, if_convert)
FLOATS = (form_fma, form_rsqrt, divide_exactly)
LOWER_MEMORY = (lower_guards, lower_atomics, narrow_counters)
LOWER_REPORTS = (lower_aosoa, lower_reports, exit_uniformly, simplify)
