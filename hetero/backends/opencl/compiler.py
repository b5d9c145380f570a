"""OpenCL C for a program. The driver compiles it, and keeps its own cache of the result."""

from hetero.backends.interface import Compiler
from hetero.compiler.codegen.opencl import OpenCLSource, emit_opencl
from hetero.compiler.program import Program, Target


class OpenCLCompiler(Compiler):
    def __init__(
        self,
        *,
        is_gpu: bool,
        lanes: int = 0,
        is_nvidia: bool = False,
        has_64_bit_atomics: bool = True,
        divides_in_float64: bool = False,
        reorders_sums: bool = False,
        cuts_loops: bool = False,
    ) -> None:
        """With `lanes`, it is for a CPU, and gets the schedule of the CPU backend.

        Such a driver would vectorise only straight code by itself. Its barriers are slow, too,
        and PoCL mistranslates those under conditions.
        """
        self.target = Target(
            lanes=lanes,
            finds_range=bool(lanes),
            items_per_thread=4 if is_gpu else 1,
            takes_ptx=is_nvidia,
            has_reciprocal_root=is_gpu,
            has_64_bit_atomics=has_64_bit_atomics,
            divides_in_float64=divides_in_float64,
            cuts_loops=cuts_loops,
        )
        self._reorders_sums = reorders_sums

    def emit(self, program: Program) -> OpenCLSource:
        return emit_opencl(program, reorders_sums=self._reorders_sums)

    def source(self, program: Program) -> str:
        return self.emit(program).text

    def assembly(self, program: Program) -> str:
        raise ValueError(
            'backend="opencl" has no assembly, since each driver makes its own. '
            'Use .source() for the OpenCL C, or backend="cpu" or "cuda".'
        )
