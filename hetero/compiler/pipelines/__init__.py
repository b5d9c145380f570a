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

from hetero.compiler.passes.manager import Pass
from hetero.compiler.pipelines.common import CHECK, FUSE, LIFT, PREPARE
from hetero.compiler.pipelines.grid import for_grid
from hetero.compiler.pipelines.threads import for_threads, for_threads_on_grid
from hetero.compiler.target import GRID, THREADS, THREADS_ON_GRID, Target

__all__ = ["CHECK", "FUSE", "LIFT", "PREPARE", "pipeline_for"]

_PIPELINES = {THREADS: for_threads, THREADS_ON_GRID: for_threads_on_grid, GRID: for_grid}


def pipeline_for(target: Target) -> list[Pass]:
    named = (target.item_workarounds, target.thread_workarounds)
    return _PIPELINES[target.kind](*(list(map(resolve_name, names)) for names in named))
