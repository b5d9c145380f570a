"""Generates OpenCL C for a program. The driver compiles it, and caches the result itself."""

from hetero.backends import workarounds
from hetero.backends.grids import NVIDIA_GRID
from hetero.backends.interface import Compiler
from hetero.backends.opencl.inline_ptx import FLOAT_ATOMICS
from hetero.compiler.codegen.opencl import OpenCLSource, emit_opencl
from hetero.compiler.program import Program
from hetero.compiler.target import GRID, THREADS_ON_GRID, Target

_WIDEST_VECTOR = 16  # OpenCL C has no vectors with more lanes.


class OpenCLCompiler(Compiler):
    def __init__(
        self,
        *,
        is_gpu: bool,
        lanes: int = 0,
        is_nvidia: bool = False,
        multiprocessors: int = 0,
        largest_group: int = 256,
        local_bytes: int = 32 * 2**10,
        has_64_bit_atomics: bool = True,
        divides_in_float64: bool = False,
        reorders_sums: bool = False,
        narrows_floats: bool = False,
        cuts_loops: bool = False,
    ) -> None:
        """Give `lanes` for a CPU device, which then gets the same schedule as the CPU backend.

        Left to itself, a driver for CPUs vectorises only code without loops or branches. Its
        barriers are also slow, and PoCL miscompiles a barrier inside an `if`.
        """
        groups = {"largest_group": min(largest_group, 256), "local_bytes": min(local_bytes, 2**15)}
        self.target = Target(
            THREADS_ON_GRID if lanes else GRID,
            lanes=lanes,
            widest_vector=_WIDEST_VECTOR,
            items_per_thread=4 if is_gpu else 1,
            multiprocessors=multiprocessors,
            **(NVIDIA_GRID if is_nvidia else groups),
            atomic_float_bits=(32,) if is_nvidia else (),
            has_reciprocal_root=is_gpu,
            has_64_bit_atomics=has_64_bit_atomics,
            divides_in_float64=divides_in_float64,
            item_workarounds=workarounds.FOR_PTXAS if is_nvidia else (),
            thread_workarounds=workarounds.FOR_LLVMPIPE if cuts_loops else (),
        )
        self._functions = FLOAT_ATOMICS if is_nvidia else {}
        self._faults = {"reorders_sums": reorders_sums, "narrows_floats": narrows_floats}

    def emit(self, program: Program) -> OpenCLSource:
        return emit_opencl(program, self._functions, **self._faults)

    def source(self, program: Program) -> str:
        return self.emit(program).text

    def assembly(self, program: Program) -> str:
        raise ValueError(
            'backend="opencl" has no assembly, since each driver makes its own. '
            'Use .source() for the OpenCL C, or backend="cpu" or "cuda".'
        )
