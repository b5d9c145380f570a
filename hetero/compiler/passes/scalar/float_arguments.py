"""Has the launcher round a Python float that the kernel needs as a float32.

On a GPU every thread would convert it again, on the few units that handle float64.
"""

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.types import FLOAT32, FLOAT64
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.passes.scalar.simplify import simplified


@optimisation
def narrow_float_arguments(body: ir.Body, compilation: Compilation) -> ir.Body:
    narrowing = _FloatArguments()
    narrowed = narrowing.run(body)
    return simplified(narrowed) if narrowing.inputs else body


class _FloatArguments(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.inputs: dict[str, ir.Input] = {}

    def rewrite(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Assign(result, "convert", (ir.Input() as wide,)) if (
                wide.type,
                result.type,
            ) == (FLOAT64, FLOAT32):
                narrow = ir.Input(wide.hint, FLOAT32, key=wide.key)
                self.assign(result, self.inputs.setdefault(wide.key, narrow))
            case _:
                super().rewrite(statement)
