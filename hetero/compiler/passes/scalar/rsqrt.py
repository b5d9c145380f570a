"""Uses a GPU's reciprocal square root, which is several times as fast as a root and a division.

It replaces `1 / sqrt(x)` in float32. Its error is at most 2 ULP, which is less than OpenCL allows
those two operations. Under `precision="fast"` it also serves any `y / sqrt(x)`, and `x ** -0.5`.
"""

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.types import FLOAT32
from hetero.compiler.ir.walk import definitions
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.passes.scalar.simplify import simplified


@optimisation
def form_rsqrt(body: ir.Body, compilation: Compilation) -> ir.Body:
    if compilation.precision == "exact" or not compilation.target.has_reciprocal_root:
        return body
    return simplified(_ReciprocalRoots(body, is_fast=compilation.precision == "fast").run(body))


class _ReciprocalRoots(Rewriter):
    def __init__(self, body: ir.Body, *, is_fast: bool) -> None:
        super().__init__()
        self._definitions, self._is_fast = definitions(body), is_fast

    def rewrite(self, statement: ir.Statement) -> None:
        is_float32 = isinstance(statement, ir.Assign) and statement.target.type == FLOAT32
        if isinstance(statement, ir.Assign) and is_float32 and (value := self._faster(statement)):
            self.assign(statement.target, value)
        else:
            super().rewrite(statement)

    def _faster(self, statement: ir.Assign) -> ir.Atom | None:
        divisor = self._definitions.get(statement.operands[-1])
        match statement.operation, statement.operands, divisor:
            case "divide", (ir.Constant(1.0), _), ir.Assign(_, "sqrt", (square,)):
                return self.emit("rsqrt", square)
            case "divide", (top, _), ir.Assign(_, "sqrt", (square,)) if self._is_fast:
                return self.emit("multiply", top, self.emit("rsqrt", square))
            case "pow", (base, ir.Constant(-0.5)), _ if self._is_fast:
                return self.emit("rsqrt", base)
        return None
