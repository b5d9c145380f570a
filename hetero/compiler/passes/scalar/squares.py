"""Computes `x ** p` as `x * x` in the launches where the argument `p` is 2.

That is by far its commonest value, and `pow` takes ten times as long.
"""

from dataclasses import replace

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter, freeze
from hetero.compiler.ir.walk import definitions, walk
from hetero.compiler.passes.manager import Compilation, optimisation


@optimisation
def square_if_two(body: ir.Body, compilation: Compilation) -> ir.Body:
    has_powers = any(getattr(each, "operation", None) == "pow" for each in walk(body))
    may_round_anew = compilation.directives.may_contract  # a fused kernel's parts have chosen
    return _Squares(body).run(body) if has_powers and may_round_anew else body


class _Squares(Rewriter):
    def __init__(self, body: ir.Body) -> None:
        super().__init__()
        self._made = definitions(body)

    def rewrite(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Assign(result, "pow", (base, exponent)) if self._is_argument(exponent):
                join = replace(result, mutable=True, is_join=True)
                with self.into() as square:
                    self.assign(join, self.emit("multiply", base, base))
                with self.into() as power:
                    self.assign(join, self.emit("pow", base, exponent))
                self.add(ir.If(self.emit("equal", exponent, 2), freeze(square), freeze(power)))
                self.assign(result, join)
            case _:
                super().rewrite(statement)

    def _is_argument(self, atom: ir.Atom) -> bool:
        made = self._made.get(atom)
        source = made.operands[0] if made and made.operation == "convert" else atom
        return isinstance(source, ir.Input)
