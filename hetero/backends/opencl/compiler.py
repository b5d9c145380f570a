"""OpenCL C for a program. The driver compiles it, and keeps its own cache of the result."""

from hetero.backends.interface import Compiler
from hetero.compiler.codegen.opencl import emit_opencl
from hetero.compiler.program import Program, Target


class OpenCLCompiler(Compiler):
    def __init__(self, *, is_gpu: bool, is_cpu: bool = False, is_nvidia: bool = False) -> None:
        # A driver for CPUs puts neighbouring work-items in SIMD lanes by itself. Its barriers are
        # slow, though, and PoCL mistranslates those under conditions.
        self.target = Target(
            items_per_thread=4 if is_gpu else 1,
            runs_groups_alone=is_cpu,
            takes_ptx=is_nvidia,
            has_reciprocal_root=is_gpu,
        )

    def source(self, program: Program) -> str:
        return emit_opencl(program).text

    def assembly(self, program: Program) -> str:
        raise ValueError(
            'backend="opencl" has no assembly, since each driver makes its own. '
            'Use .source() for the OpenCL C, or backend="cpu" or "cuda".'
        )
