"""This processor as LLVM sees it, and the loading of object code. None of it needs numba."""

from functools import cache
from typing import Any

from llvmlite import binding

from hetero.backends import versions

# Each doubles the float32 lanes of the 128-bit registers that every processor has.
_WIDER_REGISTERS = ("+avx2", "+avx512f")


@cache
def _features() -> str:
    return str(binding.get_host_cpu_features().flatten())


def lanes() -> int:
    return 4 << sum(feature in _features().split(",") for feature in _WIDER_REGISTERS)


def has_fma() -> bool:
    """Whether it has a fused multiply-add, which only some x86 processors lack."""
    is_x86 = binding.get_process_triple().startswith("x86")
    return not is_x86 or not {"+fma", "+fma4"}.isdisjoint(_features().split(","))


@cache
def identity() -> tuple[object, ...]:
    """All that object code depends on, besides its source."""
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
    """The address of a function, which stays loaded for good."""
    engine = _engine()
    engine.add_object_file(binding.ObjectFileRef.from_data(object_code))
    engine.finalize_object()
    return address(symbol)


def address(symbol: str) -> int:
    """Of a function that is loaded already."""
    return int(_engine().get_function_address(symbol))


def define(symbol: str, function: int) -> None:
    """Let code that is loaded later call a function by that name."""
    binding.add_symbol(symbol, function)
