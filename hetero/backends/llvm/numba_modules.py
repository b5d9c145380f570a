"""Compiles a Python function with numba into an optimised LLVM module for this processor."""

from collections.abc import Callable, Sequence
from functools import cache, partial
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

from hetero.backends.interrupts import deferring_interrupts
from hetero.backends.llvm import machine
from hetero.backends.llvm.lowering import LONG, Value

# This emits a call of the function that numba has compiled.
Invoke = Callable[[Sequence[Value]], Value]
# This emits the body of the C function that wraps that call.
Entry = Callable[[Any, Sequence[Value], Invoke], Value]

target_machine = cache(machine.new_target_machine)


def plain_module(function: Any, symbol: str) -> Any:
    """Compile a function whose arguments and result are all int64, as the C function `symbol`."""
    count = function.__code__.co_argcount
    signature = types.int64(*[types.int64] * count)
    module = lowered_module(
        function, signature, symbol, count, lambda _, values, invoke: invoke(values)
    )
    return optimised(module, vectorise=False)


class _Library:
    """Stands in for numba's code library, which would optimise and link each function itself."""

    def create_ir_module(self, name: str) -> Any:
        return llvm.Module(name)

    def add_ir_module(self, module: Any) -> None:
        """Do nothing, since `lowered_module` takes the module straight from numba's lowering."""

    def add_linking_library(self, library: Any) -> None:
        """Do nothing. Numba offers its memory allocator here, and kernels never use it."""


@cache
def _context() -> Any:
    return cpu_target.target_context.subtarget(enable_nrt=False)


@deferring_interrupts()
def lowered_module(function: Any, signature: Any, symbol: str, count: int, entry: Entry) -> Any:
    """Return a module with the C function `symbol`, which takes `count` int64 arguments.

    `entry` writes the body of that function, which calls `function`. Only numba's type inference
    and lowering are run, because its other passes have nothing to do here.
    """
    typing, library = cpu_target.typing_context, _Library()
    parameters, result = list(signature.args), signature.return_type
    with global_compiler_lock, targetconfig.ConfigStack().enter(compiler.Flags()):
        context = _context()
        typing.refresh()
        context.refresh()
        code = _numba_ir(function)
        typed = typed_passes.type_inference_stage(typing, context, code, parameters, result)
        description = funcdesc.PythonFunctionDescriptor.from_specialized_function(
            code, typed.typemap, typed.return_type, typed.calltypes,
            mangler=context.mangler, inline=False, noalias=False, abi_tags=(),
        )  # fmt: skip
        with context.push_code_library(library):
            lowered = lowering.Lower(context, library, description, code, metadata={})
            lowered.lower()
        lowered.function.linkage = "internal"
        lowered.function.attributes.add("alwaysinline")
        outer = llvm.Function(lowered.module, llvm.FunctionType(LONG, [LONG] * count), symbol)
        outer.attributes.add("nounwind")
        builder = llvm.IRBuilder(outer.append_basic_block())
        invoke = partial(context.call_conv.call_function, builder, lowered.function, result)
        builder.ret(entry(builder, outer.args, lambda values: invoke(parameters, values)[1]))
    return lowered.module


def _numba_ir(function: Any) -> Any:
    """Translate bytecode to numba's IR, but skip the slow and unused analysis of live variables."""
    identity = bytecode.FunctionIdentity.from_function(function)
    code = interpreter.Interpreter(identity).interpret(bytecode.ByteCode(identity))
    code.variable_lifetime, code.generator_info = postproc.VariableLifetime(code.blocks), None
    return code


def optimised(module: Any, *, vectorise: bool) -> Any:
    module.triple = binding.get_process_triple()
    module.data_layout = str(target_machine().target_data)
    parsed = binding.parse_assembly(str(module))
    parsed.verify()
    for variable in parsed.global_variables:  # These are numba's, and kernels never use them.
        variable.linkage = "internal"
    options = binding.PipelineTuningOptions(speed_level=3 if vectorise else 2)
    options.loop_vectorization, options.slp_vectorization = vectorise, False
    options.loop_unrolling = True
    passes = binding.PassBuilder(target_machine(), options)
    passes.getModulePassManager().run(parsed, passes)
    return parsed
