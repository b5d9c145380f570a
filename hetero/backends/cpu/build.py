"""Compiles a kernel to object code with numba and LLVM. It is imported only on a cache miss."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir as llvm
from numba import types
from numba.extending import intrinsic

from hetero.backends.cpu.lowering import CpuLowering
from hetero.backends.cpu.threads.words import OUT_OF_MEMORY, STOPPED
from hetero.backends.llvm.intrinsics import numba_type, python_function
from hetero.backends.llvm.lowering import BIT, LONG, WORD, Value, call, llvm_type
from hetero.backends.llvm.numba_modules import Invoke, lowered_module, optimised, target_machine
from hetero.compiler.codegen.python import emit_python
from hetero.compiler.program import Program

_ALIGNMENT = 64


def object_code(program: Program, symbol: str) -> bytes:
    return bytes(target_machine().emit_object(_kernel_module(program, symbol)))


def assembly(program: Program, symbol: str) -> str:
    return str(target_machine().emit_assembly(_kernel_module(program, symbol)))


def _kernel_module(program: Program, symbol: str) -> Any:
    """Return a module with the C function `symbol(block, begin, end)`.

    That function runs the work-items from `begin` to `end`, on the inputs that are packed in
    `block`. It returns the reason why the launch was stopped, or 0.
    """
    source = emit_python(program)
    function = python_function(source, program.precision, CpuLowering, intrinsic)
    packed = source.parameters[: 1 + len(program.inputs)]

    def entry(builder: Any, arguments: Sequence[Value], invoke: Invoke) -> Value:
        layout = llvm.LiteralStructType([llvm_type(each) for each in packed])
        block = builder.inttoptr(arguments[0], layout.as_pointer())
        fields = [builder.gep(block, [WORD(0), WORD(place)]) for place in range(len(packed))]
        watch, *inputs = map(builder.load, fields)
        with _allocated(builder, program, watch) as arrays:
            invoke([watch, *inputs, *arguments[1:], *arrays])
        builder.fence("seq_cst")  # Other threads may not see non-temporal stores without this.
        return builder.load_atomic(builder.gep(watch, [WORD(STOPPED // 8)]), "monotonic", 8)

    signature = types.none(*map(numba_type, source.parameters))
    module = lowered_module(function, signature, symbol, 3, entry)
    return optimised(module, vectorise=program.items_per_thread == 1)


@contextmanager
def _allocated(builder: Any, program: Program, watch: Value) -> Iterator[list[Value]]:
    """Emit code that allocates arrays on the heap, and frees them after the `with` block.

    If there is no memory, the block's code is skipped, and the watch records why.
    """
    pointer, is_missing = llvm.IntType(8).as_pointer(), BIT(0)
    buffers, blocks = program.on_heap, []
    for buffer in buffers:
        size = LONG(buffer.nbytes + _ALIGNMENT)
        # Without groups, local arrays are the compiler's own, and are written before they are read.
        is_own = buffer.space == "local" and not program.function.group
        function, *arguments = ("malloc", size) if is_own else ("calloc", LONG(1), size)
        blocks.append(call(builder, function, pointer, *arguments))
    arrays = []
    for block, buffer in zip(blocks, buffers, strict=True):
        address = builder.ptrtoint(block, LONG)
        is_missing = builder.or_(is_missing, builder.icmp_unsigned("==", address, LONG(0)))
        start = builder.gep(block, [builder.and_(builder.neg(address), LONG(_ALIGNMENT - 1))])
        arrays.append(builder.bitcast(start, llvm_type(buffer.type).as_pointer()))
    with builder.if_else(is_missing) as (missing, found):
        with missing:
            builder.store(LONG(OUT_OF_MEMORY), builder.gep(watch, [WORD(STOPPED // 8)]))
        with found:
            yield arrays
    for block in blocks:
        call(builder, "free", llvm.VoidType(), block)
