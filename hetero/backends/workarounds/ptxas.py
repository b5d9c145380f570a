"""Avoids two bugs in ptxas, NVIDIA's assembler, which both CUDA and NVIDIA's OpenCL use.

First, it merges an 8-bit or 16-bit negation with a widening that follows, so -(-32768) gives 32768
where it should wrap. Any sum or product is at risk, since it may be simplified to a negation.
Second, it replaces `max(0.0, min(1.0, x))` with a saturation, which turns NaN into 0 and not 1.

This pass hides both patterns. It XORs the value with a zero that is computed at run time.
"""

from dataclasses import replace

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.types import Type
from hetero.compiler.ir.walk import with_operands
from hetero.compiler.passes.manager import Compilation, required

_SHORT_INTEGERS = (Type("i", 8), Type("i", 16))
_MAY_NEGATE = ("negative", "add", "subtract", "multiply")


@required
def hide_from_ptxas(body: ir.Body, compilation: Compilation) -> ir.Body:
    return _Hiding(compilation.function.axes[-1]).run(body)


def _may_negate_short_integer(statement: ir.Assign) -> bool:
    is_candidate = statement.target.type in _SHORT_INTEGERS and statement.operation in _MAY_NEGATE
    return is_candidate and not statement.cannot_wrap


class _Hiding(Rewriter):
    def __init__(self, axis: ir.Axis) -> None:
        super().__init__()
        self.size = axis.size

    def rewrite(self, statement: ir.Statement) -> None:
        if not isinstance(statement, ir.Assign):
            super().rewrite(statement)
        elif statement.target.type.is_float and statement.operation in ("select", "copy"):
            self.add(with_operands(statement, self._hidden_if_one))
        elif _may_negate_short_integer(statement):
            self.add(replace(statement, target=(value := replace(statement.target))))
            self.assign(statement.target, self._hidden(value))
        else:
            self.add(statement)

    def _hidden_if_one(self, atom: ir.Atom) -> ir.Atom:
        return (
            self._hidden(atom)
            if atom.type.is_float and atom == ir.Constant(1.0, atom.type)
            else atom
        )

    def _hidden(self, atom: ir.Atom) -> ir.Atom:
        zero = self.emit("right_shift", self.size, ir.LONGEST_AXIS.bit_length())
        bits = self.emit("reinterpret", atom, type=Type("i", atom.type.bits))
        mixed = self.emit("bitwise_xor", bits, self.convert(zero, bits.type))
        return self.emit("reinterpret", mixed, type=atom.type)
