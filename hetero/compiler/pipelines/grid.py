"""The passes for a GPU."""

from hetero.compiler.heuristics import (
    choose_index_width,
    choose_items_per_thread,
)
from hetero.compiler.passes.loops.row_unrolling import unroll_rows
from hetero.compiler.passes.lower.exits import lower_exits
from hetero.compiler.passes.manager import Pass
from hetero.compiler.passes.mapping.grid import map_to_grid
from hetero.compiler.passes.vector.load_store_vectoriser import merge_accesses
from hetero.compiler.passes.workgroup.privatisation import privatise_atomics
from hetero.compiler.pipelines.common import (
    FLOATS,
    LOWER_MEMORY,
    LOWER_REPORTS,
    SCHEDULE_AXES,
    TO_MACHINE,
)


def for_grid(item_workarounds: list[Pass], thread_workarounds: list[Pass]) -> list[Pass]:
    return [
        *SCHEDULE_AXES, choose_index_width, *TO_MACHINE, *FLOATS,
        unroll_rows, merge_accesses,
        *item_workarounds,
        choose_items_per_thread, map_to_grid,
        privatise_atomics,
        *LOWER_MEMORY, *thread_workarounds, *LOWER_REPORTS, lower_exits,
    ]  # fmt: skip
