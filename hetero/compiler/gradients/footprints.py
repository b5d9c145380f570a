"""Writes a kernel that only finds the box of indices which another one is about to write."""

from dataclasses import replace

from hetero.compiler.directives import Directives
from hetero.compiler.gradients.derivation import contracted_as_usual, without_reports
from hetero.compiler.gradients.form.conversion import FromFunctional, to_functional
from hetero.compiler.gradients.form.functional import pruned, rewritten, written_in
from hetero.compiler.gradients.interface import AdjointArguments
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, freeze, integer
from hetero.compiler.ir.types import INT32
from hetero.compiler.kernel_ir import KernelIR


def footprint_of(kernel_ir: KernelIR, count: int, leaf: int, precision: str) -> KernelIR | None:
    """It takes one more array, with a row for each axis: minus the least index, and the greatest.

    There is none if the indices depend on what the kernel itself writes.
    """
    buffer, arguments = kernel_ir.buffers[leaf], AdjointArguments(kernel_ir, count)
    body = to_functional(without_reports(contracted_as_usual(kernel_ir, precision)))
    ends, writer = arguments.array("footprint", "ends", INT32, 2), FromFunctional()

    def noted(statement: ir.Statement) -> ir.Body:
        builder = Builder()
        if isinstance(statement, ir.Store | ir.Atomic) and statement.buffer is buffer:
            assert buffer.offset
            for axis, index in enumerate(statement.indices[: buffer.offset.rank]):
                short = builder.convert(index, INT32)
                for side, value in enumerate((builder.emit("negative", short), short)):
                    builder.add(
                        ir.Atomic(ends, (integer(axis), integer(side)), "maximum", (value,))
                    )
        return (*freeze(builder.draft), statement)

    body = pruned(rewritten(body, noted), lambda each: getattr(each, "buffer", None) is ends)
    if written_in(body) - {ends}:
        return None
    writer.write(body)
    name = f"{kernel_ir.function.name}: footprint"
    function = replace(kernel_ir.function, name=name, body=freeze(writer.draft))
    directives = Directives(may_contract=False)
    return KernelIR(function, arguments.buffers, kernel_ir.axes_asked, {}, {}, directives)
