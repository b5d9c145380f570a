"""The backend for the CPU. numba compiles, and a launch uses SIMD lanes and a thread pool."""

from hetero.backends.cpu.executable import CpuCompiler
from hetero.backends.cpu.hardware import Cpu
from hetero.backends.interface import Compiler, Hardware


def discover() -> list[Hardware]:
    return [Cpu()]


def compiler() -> Compiler:
    return CpuCompiler()
