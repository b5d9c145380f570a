"""The CPU: numba for the code, SIMD lanes within a core, and a team of threads across cores."""

from hetero.backends.cpu.executable import CpuCompiler
from hetero.backends.cpu.hardware import Cpu
from hetero.backends.interface import Compiler, Hardware


def discover() -> list[Hardware]:
    return [Cpu()]


def compiler() -> Compiler:
    return CpuCompiler()
