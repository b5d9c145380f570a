"""Turns `1 / sqrt(x)` into a GPU's reciprocal root, which is several times as fast.

It is within 2 ULP, which is less than OpenCL allows the two operations.
"""

from dataclasses import replace

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.types import FLOAT32

_ONE = ir.Constant(1.0, FLOAT32)


class Roots(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.squares: dict[ir.Atom, tuple[ir.Atom, ...]] = {}

    def rewrite(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Assign(root, "sqrt", operands):
                self.squares[root] = operands
            case ir.Assign(_, "divide", (top, root)) if top == _ONE and root in self.squares:
                statement = replace(statement, operation="rsqrt", operands=self.squares[root])
        super().rewrite(statement)
