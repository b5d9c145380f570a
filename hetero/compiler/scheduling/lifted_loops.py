"""Decides whether a launch runs a kernel's loop as one more axis. See `passes/loops/lifting.py`."""

import math
from typing import NamedTuple

from hetero.compiler.analysis.integers.symbolic import Formula, symbol
from hetero.compiler.ir import nodes as ir
from hetero.compiler.schedule import Sizes
from hetero.compiler.scheduling.launches import FEWEST_ITEMS
from hetero.compiler.signature import input_key

_SHORTEST = 16  # rounds; a shorter loop is better unrolled, in a launch that has many work-items


class LiftedLoop(NamedTuple):
    axis: int  # the number that it has among the launch's axes
    ends: tuple[tuple[Formula, Formula], ...]  # the start and stop of each loop that it stands for
    is_nested: bool  # in a loop that has stayed
    position: ir.Position | None

    @property
    def inputs(self) -> dict[str, Formula]:
        """The values of the new axis's inputs."""
        start, stop = self.ends[0]
        values = {"origin": start, "extent": stop - start, "size": stop}
        return {input_key(role, self.axis): value for role, value in values.items()}

    def conditions(self, axis: ir.Axis) -> list[Formula]:
        """None of these is negative if the axis has an id for each round, and no others."""
        first, end = symbol(axis.origin), symbol(axis.origin) + symbol(axis.extent)
        gaps = [gap for start, stop in self.ends for gap in (first - start, end - stop)]
        return [first, end - first - 1, -end + ir.LONGEST_AXIS, *gaps, *(-each for each in gaps)]

    def is_long_enough(self, sizes: Sizes) -> bool:
        """`sizes` has the inputs of the new axis too."""
        *others, extent = (sizes[input_key("extent", each)] for each in range(self.axis + 1))
        is_few = math.prod(others) < FEWEST_ITEMS
        return bool(extent >= _SHORTEST or (self.is_nested and is_few and extent > 1))
