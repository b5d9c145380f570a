"""Python to object code, through numba and LLVM. Only a miss in the cache imports this."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from llvmlite import binding
from llvmlite import ir as llvm
from numba import types
from numba.core import (
    bytecode,
    compiler,
    funcdesc,
    interpreter,
    lowering,
    postproc,
    targetconfig,
    typed_passes,
)
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from hetero.backends.cpu.lowering import CpuLowering
from hetero.backends.llvm import machine
from hetero.backends.llvm.intrinsics import numba_type, python_function
from hetero.backends.llvm.lowering import WORD, Value, llvm_type
from hetero.compiler.codegen.python import emit_python
from hetero.compiler.program import Program

LONG = llvm.IntType(64)

Unpack = Callable[[Any, Sequence[Value]], Sequence[Value]]

target_machine = cache(machine.new_target_machine)


def kernel_module(program: Program, symbol: str) -> Any:
    """`symbol(block, begin, end)` runs a range of work-items on the inputs packed in `block`."""
    source = emit_python(program)
    function = python_function(source, program.precision, CpuLowering, intrinsic)
    *packed, _, _ = source.parameters

    def unpack(builder: Any, arguments: Sequence[Value]) -> list[Value]:
        layout = llvm.LiteralStructType([llvm_type(each) for each in packed])
        block = builder.inttoptr(arguments[0], layout.as_pointer())
        fields = [builder.gep(block, [WORD(0), WORD(place)]) for place in range(len(packed))]
        return [*map(builder.load, fields), *arguments[1:]]

    module = _module(function, list(map(numba_type, source.parameters)), symbol, 3, unpack)
    return _optimised(module, vectorise=program.items_per_thread == 1)


def plain_module(function: Any, symbol: str) -> Any:
    """For a function of int64 values."""
    count = function.__code__.co_argcount
    module = _module(function, [types.int64] * count, symbol, count, lambda _, values: values)
    return _optimised(module, vectorise=False)


class _Library:
    """Stands in for numba's code library, which would optimise and link each function itself."""

    def create_ir_module(self, name: str) -> Any:
        return llvm.Module(name)

    def add_ir_module(self, module: Any) -> None:
        """The caller takes the module from the lowering."""

    def add_linking_library(self, library: Any) -> None:
        """Numba offers its runtime for allocations, which kernels never make."""


@cache
def _context() -> Any:
    return cpu_target.target_context.subtarget(enable_nrt=False)


def _module(function: Any, parameters: list[Any], symbol: str, count: int, unpack: Unpack) -> Any:
    """Only numba's type inference and lowering: its other passes have nothing to do here."""
    typing, library = cpu_target.typing_context, _Library()
    with global_compiler_lock, targetconfig.ConfigStack().enter(compiler.Flags()):
        context = _context()
        typing.refresh()
        context.refresh()
        code = _numba_ir(function)
        typed = typed_passes.type_inference_stage(typing, context, code, parameters, types.none)
        description = funcdesc.PythonFunctionDescriptor.from_specialized_function(
            code, typed.typemap, typed.return_type, typed.calltypes,
            mangler=context.mangler, inline=False, noalias=False, abi_tags=(),
        )  # fmt: skip
        with context.push_code_library(library):
            lowered = lowering.Lower(context, library, description, code, metadata={})
            lowered.lower()
        lowered.function.linkage = "internal"
        lowered.function.attributes.add("alwaysinline")
        entry = llvm.Function(
            lowered.module, llvm.FunctionType(llvm.VoidType(), [LONG] * count), symbol
        )
        entry.attributes.add("nounwind")
        builder = llvm.IRBuilder(entry.append_basic_block())
        arguments = unpack(builder, entry.args)
        context.call_conv.call_function(
            builder, lowered.function, types.none, parameters, arguments
        )
        builder.fence("seq_cst")  # stores that go past the cache are not ordered otherwise
        builder.ret_void()
    return lowered.module


def _numba_ir(function: Any) -> Any:
    """Without the analysis of live variables, which is unused here, and slow for many branches."""
    identity = bytecode.FunctionIdentity.from_function(function)
    code = interpreter.Interpreter(identity).interpret(bytecode.ByteCode(identity))
    code.variable_lifetime, code.generator_info = postproc.VariableLifetime(code.blocks), None
    return code


def _optimised(module: Any, *, vectorise: bool) -> Any:
    module.triple = binding.get_process_triple()
    module.data_layout = str(target_machine().target_data)
    parsed = binding.parse_assembly(str(module))
    parsed.verify()
    for variable in parsed.global_variables:  # numba's, for objects that kernels never use
        variable.linkage = "internal"
    options = binding.PipelineTuningOptions(speed_level=3 if vectorise else 2)
    options.loop_vectorization, options.slp_vectorization = vectorise, False
    options.loop_unrolling = True
    passes = binding.PassBuilder(target_machine(), options)
    passes.getModulePassManager().run(parsed, passes)
    return parsed
