"""Gives correctly rounded float32 division and square roots to a device that lacks them.

OpenCL always rounds them correctly in float64. That has more than twice the digits, so rounding
its result a second time gives the same float32 as rounding once.
"""

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.types import FLOAT32, FLOAT64
from hetero.compiler.passes.manager import Compilation, required
from hetero.compiler.passes.scalar.simplify import simplified


@required
def divide_exactly(body: ir.Body, compilation: Compilation) -> ir.Body:
    is_needed = compilation.precision == "exact" and compilation.target.divides_in_float64
    return simplified(_InFloat64().run(body)) if is_needed else body


class _InFloat64(Rewriter):
    def rewrite(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Assign(result, "divide" | "sqrt" as operation, atoms) if result.type == FLOAT32:
                wide = self.emit(operation, *(self.convert(each, FLOAT64) for each in atoms))
                self.assign(result, self.convert(wide, FLOAT32))
            case _:
                super().rewrite(statement)
