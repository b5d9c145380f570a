"""Keeps int16 arithmetic clear of a fault in NVIDIA's assembler, under CUDA and OpenCL alike.

It folds a 16-bit negation into the widening that follows, so that -(-32768) is 32768. Any sum or
product may be simplified to a negation, so each result is mixed with a zero that it cannot see.
"""

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.types import Type

_INT16 = Type("i", 16)
_MAY_NEGATE = ("negative", "add", "subtract", "multiply")


class Shorts(Rewriter):
    def __init__(self, axis: ir.Axis) -> None:
        super().__init__()
        self.size = axis.size

    def rewrite(self, statement: ir.Statement) -> None:
        if (
            isinstance(statement, ir.Assign)
            and statement.target.type == _INT16
            and statement.operation in _MAY_NEGATE
            and not statement.cannot_wrap
        ):
            zero = self.emit("right_shift", self.size, ir.LONGEST_AXIS.bit_length())
            value = self.emit(statement.operation, *statement.operands)
            self.assign(
                statement.target, self.emit("bitwise_xor", value, self.convert(zero, _INT16))
            )
        else:
            super().rewrite(statement)
