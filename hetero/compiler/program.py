"""What the last pass hands to an emitter and to the runtime."""

from typing import Any, NamedTuple

from hetero.compiler.analysis.integers.symbolic import Formula
from hetero.compiler.ir import nodes as ir
from hetero.compiler.schedule import Schedule
from hetero.compiler.target import GRID, THREADS, THREADS_ON_GRID

# The sizes, in int64 words, of the buffers that `passes/lower/reports.py` describes.
ERROR_WORDS = 4
_MOST_PRINTED_VALUES = 2**19
PRINTED_WORDS = 1 + 2 * _MOST_PRINTED_VALUES  # enough even if each line prints only one value


def line_words(prints: list[ir.Print]) -> int:
    return 1 + max((len(each.values) for each in prints), default=0)


def most_lines(prints: list[ir.Print]) -> int:
    return _MOST_PRINTED_VALUES // max(line_words(prints) - 1, 1)


class Program(NamedTuple):
    """A kernel ready to be printed, with what is needed to launch it and to read its reports."""

    function: ir.Function
    kind: str  # the kind of target that it is for, such as `GRID`
    schedule: Schedule
    inputs: tuple[ir.Input | ir.Buffer, ...]
    written: frozenset[ir.Buffer]
    threads: tuple[int, int, int] | None  # the shape of a group on the grid, if the code needs one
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

    def in_order(self, sides: tuple[int, ...]) -> tuple[int, ...]:
        """Put the sides of a launch or of a group in the order in which the device runs them."""
        return tuple(map(sides.__getitem__, self.order))
