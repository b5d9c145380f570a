"""What the last pass hands to an emitter and to the runtime."""

import math
from typing import Any, NamedTuple

from hetero.compiler.analysis.integers.symbolic import Formula
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.text import MOST_RAISED_VALUES
from hetero.compiler.schedule import Schedule
from hetero.compiler.target import GRID, THREADS, THREADS_ON_GRID, Target
from hetero.rounding import divided_up

PARTIAL_BYTES = 2**24  # the size of the memory behind `ir.partials`
# The sizes, in int64 words, of the buffers that `passes/lower/reports.py` describes.
ERROR_WORDS = 12 + MOST_RAISED_VALUES  # four of its own, and up to eight ids
_MOST_PRINTED_VALUES = 2**19
PRINTED_WORDS = 1 + 2 * _MOST_PRINTED_VALUES  # enough even if each line prints only one value


def line_words(prints: list[ir.Print]) -> int:
    return 1 + max((len(each.values) for each in prints), default=0)


def most_lines(prints: list[ir.Print]) -> int:
    return _MOST_PRINTED_VALUES // max(line_words(prints) - 1, 1)


class Side(NamedTuple):
    """A group runs `length` consecutive work-items of these axes, which are taken as one axis.

    The axes are numbered by their place in `Program.order`.
    """

    axes: tuple[int, ...]
    length: int


class Program(NamedTuple):
    """A kernel ready to be printed, with what is needed to launch it and to read its reports."""

    function: ir.Function
    target: Target
    schedule: Schedule
    inputs: tuple[ir.Input | ir.Buffer, ...]
    written: frozenset[ir.Buffer]
    threads: tuple[int, int, int] | None  # the shape of a group on the grid, if the code needs one
    cover: tuple[Side, ...]  # the block of work-items that each group runs, if a pass has set that
    # The program is run once for each entry, with `ir.STAGE` counting up. Each run does every
    # work-item in that many parts, which hand their results to later stages in `ir.partials`.
    stages: tuple[int, ...]
    most_registers: int  # that a GPU's thread should use, so that enough groups fit; 0 for any
    precision: str
    driver_may_contract: bool  # whether the driver may form multiply-adds of its own
    conditions: list[Formula]  # it may run only if none of these is negative
    failures: list[ir.Failure]
    prints: list[ir.Print]
    local_bytes: int
    private_bytes: int
    order: tuple[int, ...]  # the launch's axes that its threads go through, the outermost first
    on_heap: tuple[ir.Buffer, ...]  # local and private arrays too large for a CPU thread's stack
    emitted: dict[str, Any]  # the source that each emitter has printed for it

    @property
    def kind(self) -> str:
        return self.target.kind

    @property
    def takes_range(self) -> bool:
        """Whether it takes `ir.WATCH` before its inputs, and `ir.BEGIN` and `ir.END` after them."""
        return self.kind == THREADS

    @property
    def computes_range(self) -> bool:
        """Whether each thread works out its range of work-items from its place on the grid."""
        return self.kind == THREADS_ON_GRID

    @property
    def items_per_thread(self) -> int:
        """How many work-items a thread runs at a time; `GRID_STRIDE` if any grid will do."""
        schedule = self.schedule
        return schedule.items_per_thread if self.kind == GRID else schedule.vector_width

    def group_count(self, extent: tuple[int, ...]) -> int:
        """How many blocks like `cover` make up a launch. `extent` must be `in_order`."""
        extent = self.schedule.flat_shape[:2] if self.schedule.flat_shape else extent
        return math.prod(
            divided_up(math.prod(extent[axis] for axis in side.axes), side.length)
            for side in self.cover
        )

    def in_order(self, sides: tuple[int, ...]) -> tuple[int, ...]:
        """Put the sides of a launch or of a group in the order in which the device runs them."""
        return tuple(map(sides.__getitem__, self.order))
