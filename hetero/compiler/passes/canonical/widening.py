"""Computes indices in int64 where a narrower type makes no difference.

If `n` is an int32, then so is `i * n + j`. The analyses of accesses follow only int64 arithmetic.
A GPU gets its 32 bits back from index narrowing.
"""

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.types import INT64
from hetero.compiler.ir.walk import walk
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.passes.scalar.simplify import simplified

_NEVER_WRAP = ("minimum", "maximum", "mod")


@optimisation
def widen_indices(body: ir.Body, compilation: Compilation) -> ir.Body:
    return simplified(_Widening().run(body)) if any(map(_narrows, walk(body))) else body


def _narrows(statement: ir.Statement) -> bool:
    match statement:
        case ir.Assign(result, "convert", (ir.Variable() as value,), cannot_wrap=True):
            return value.type == INT64 and result.type.is_integer and result.type.bits < INT64.bits
    return False


class _Widening(Rewriter):
    """Gives narrow values a wide twin. Those that nothing reads are dead code."""

    def __init__(self) -> None:
        super().__init__()
        self._twins: dict[ir.Atom, ir.Atom] = {}

    def rewrite(self, statement: ir.Statement) -> None:
        if not isinstance(statement, ir.Assign) or statement.target.mutable:
            super().rewrite(statement)
            return
        result, operation, atoms = statement.target, statement.operation, statement.operands
        if operation == "convert" and result.type == INT64 and atoms[0] in self._twins:
            self.assign(result, self._twins[atoms[0]])
            return
        self.add(statement)
        if _narrows(statement):
            self._twins[result] = atoms[0]
        elif self._has_twin(statement):
            wide = (self._twins.get(each) or self.convert(each, INT64) for each in atoms)
            self._twins[result] = self.emit(operation, *wide, cannot_wrap=statement.cannot_wrap)

    def _has_twin(self, statement: ir.Assign) -> bool:
        atoms = statement.operands
        is_known = all(e in self._twins or isinstance(e, ir.Input | ir.Constant) for e in atoms)
        is_narrow = statement.target.type.is_integer and statement.target.type.bits < INT64.bits
        is_exact = statement.cannot_wrap or statement.operation in _NEVER_WRAP
        return is_known and is_narrow and is_exact and statement.operation != "convert"
