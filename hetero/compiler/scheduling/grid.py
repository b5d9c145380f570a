"""Chooses how a kernel's loops are laid out on a GPU's grid."""

from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.directives import Directives
from hetero.compiler.ir import nodes as ir
from hetero.compiler.schedule import Schedule, Sizes
from hetero.compiler.target import Target


class GridLoopHeuristics:
    """It goes into the disk cache, so it keeps only what it has learnt from the kernel's body."""

    def __init__(
        self,
        function: ir.Function,
        ranges: Ranges,
        precision: str,
        directives: Directives,
        target: Target,
    ) -> None:
        self._axes = function.axes

    def improved(self, schedule: Schedule, sizes: Sizes) -> Schedule:
        """Return the schedule with its choices for the loops, or with their obstacles."""
        return schedule
