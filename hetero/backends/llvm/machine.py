"""Describes this processor as LLVM sees it, and loads object code. None of this needs numba."""

from functools import cache
from typing import Any

from llvmlite import binding

from hetero.backends import versions

# Every processor has 128-bit registers. Each of these features doubles their width.
_WIDER_REGISTERS = ("+avx2", "+avx512f")


@cache
def _features() -> str:
    return str(binding.get_host_cpu_features().flatten())


def lanes() -> int:
    """Return how many float32 values fit in one SIMD register."""
    return 4 << sum(feature in _features().split(",") for feature in _WIDER_REGISTERS)


def has_fma() -> bool:
    """Return whether the processor has a fused multiply-add. Only some x86 processors lack it."""
    is_x86 = binding.get_process_triple().startswith("x86")
    return not is_x86 or not {"+fma", "+fma4"}.isdisjoint(_features().split(","))


@cache
def identity() -> tuple[object, ...]:
    """Return everything besides the source that object code depends on, for use in cache keys."""
    tools = (versions.stamp("numba"), versions.stamp("llvmlite"))
    return binding.get_process_triple(), binding.get_host_cpu_name(), _features(), tools


def new_target_machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(
        cpu=binding.get_host_cpu_name(),
        features=_features(),
        opt=3,
        reloc="static" if target.name.startswith("x86") else "default",
        codemodel="jitdefault",
        jit=True,
    )


@cache
def _engine() -> Any:
    return binding.create_mcjit_compiler(binding.parse_assembly(""), new_target_machine())


def load(object_code: bytes, symbol: str) -> int:
    """Load object code for the life of the process, and return the address of one function."""
    engine = _engine()
    engine.add_object_file(binding.ObjectFileRef.from_data(object_code))
    engine.finalize_object()
    return address(symbol)


def address(symbol: str) -> int:
    """Return the address of a function that is already loaded."""
    return int(_engine().get_function_address(symbol))


def define(symbol: str, function: int) -> None:
    """Give a name to the function at an address, so that code loaded later can call it."""
    binding.add_symbol(symbol, function)
