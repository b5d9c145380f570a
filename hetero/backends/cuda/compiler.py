"""Compiles a program to a cubin, or finds the cubin in the disk cache."""

from types import ModuleType

from hetero.backends import cache as disk
from hetero.backends import versions, workarounds
from hetero.backends.cuda.install import INSTALL
from hetero.backends.grids import NVIDIA_GRID
from hetero.backends.interface import Compiler
from hetero.backends.interrupts import deferring_interrupts
from hetero.compiler.codegen.emitter import without_comments
from hetero.compiler.codegen.python import emit_python
from hetero.compiler.program import Program
from hetero.compiler.target import GRID, Target
from hetero.language.errors import DeviceError

_FIRST_TO_ADD_FLOAT64 = (6, 0)  # Older GPUs have no atomic addition of float64.
_FIRST_TO_ADD_VECTORS = (9, 0)


class CudaCompiler(Compiler):
    def __init__(self, capability: tuple[int, int], multiprocessors: int = 0) -> None:
        self.capability = capability
        self.target = Target(
            GRID,
            items_per_thread=4,
            multiprocessors=multiprocessors,
            **NVIDIA_GRID,
            longest_stretch=512,
            has_pointers=True,
            warp=32,
            atomic_float_bits=(32, 64) if capability >= _FIRST_TO_ADD_FLOAT64 else (32,),
            adds_vectors=capability >= _FIRST_TO_ADD_VECTORS,
            item_workarounds=workarounds.FOR_PTXAS,
            has_reciprocal_root=True,
        )

    def source(self, program: Program) -> str:
        return emit_python(program).text

    def assembly(self, program: Program) -> str:
        return str(_build().ptx(program, self.capability))

    def cubin(self, program: Program) -> bytes:
        """Return a cubin with one kernel, whose name is the `entry` that `emit_python` gives."""
        text = without_comments(self.source(program))
        tools = [versions.stamp(name) for name in ("numba", "numba_cuda", "llvmlite")]
        limits = (program.threads, program.most_registers)
        key = disk.key(text, program.precision, limits, self.capability, tools)
        return disk.cached(key, lambda: _build().cubin(self.assembly(program), self.capability))


def _build() -> ModuleType:
    if versions.stamp("numba_cuda") is None:
        raise DeviceError(f"compiling for CUDA needs numba-cuda. To add it, {INSTALL}")
    try:
        with deferring_interrupts():
            from hetero.backends.cuda import build
    except ImportError as error:
        raise DeviceError(f"numba-cuda does not load ({error}). To mend it, {INSTALL}") from None
    return build
