"""What the passes are told of a device, and what they hand to its emitter."""

from typing import NamedTuple

from hetero.compiler.analysis.integers.symbolic import Formula
from hetero.compiler.ir import nodes as ir


class Target(NamedTuple):
    """What the passes need to know of a device."""

    lanes: int = 0  # float32 values in a SIMD register, where threads run ranges; else 0
    finds_range: bool = False  # such a thread is one of a grid, and has only OpenCL's vectors
    items_per_thread: int = 1  # without lanes, for kernels that memory holds back
    has_pointers: bool = False  # an array is passed by its address, not as a buffer and an offset
    warp: int = 0  # work-items that can read each other's registers
    adds_floats: bool = False  # atomically
    takes_ptx: bool = False  # inside OpenCL C, which has no atomic addition of floats
    has_reciprocal_root: bool = False
    has_64_bit_atomics: bool = True
    divides_in_float64: bool = False  # for exact quotients and square roots of float32
    cuts_loops: bool = False  # after so many rounds, and in silence
    tally_bytes: int = 16 * 2**10  # of local memory, for copies of arrays that atomics update


class Program(NamedTuple):
    """A kernel ready to be printed, with what is needed to launch it and to read its reports."""

    function: ir.Function
    inputs: tuple[ir.Input | ir.Buffer, ...]
    written: frozenset[ir.Buffer]
    runs_range: bool  # takes a watch before its inputs, and `begin` and `end` after them
    finds_range: bool  # works them out from its place on the grid's x axis
    threads: tuple[int, int, int] | None  # in a group of the grid, where the code relies on that
    precision: str
    conditions: list[Formula]  # none of them may be negative
    items_per_thread: int  # or in SIMD lanes; 0 if threads stride over a grid of any size
    failures: list[ir.Failure]
    prints: list[ir.Print]
    local_bytes: int
    private_bytes: int
    order: tuple[int, ...]  # the launch's axes that its threads go through, the slowest first
    on_heap: tuple[ir.Buffer, ...]  # local and private arrays that a CPU thread is given

    def in_order(self, sides: tuple[int, ...]) -> tuple[int, ...]:
        """A launch's shape, or its group's, as the device is to see it."""
        return tuple(map(sides.__getitem__, self.order))
