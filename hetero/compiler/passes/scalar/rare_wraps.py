"""Tests an index with one comparison, and only if that fails looks whether it counts from the end.

A check first wraps a negative index, and then tests it. That is a third of all the work in
`ht.atomic_add(totals, keys[i], values[i])`, once the update needs no atomic.
"""

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.types import INT64, UINT64
from hetero.compiler.ir.walk import definitions, with_operands
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.passes.scalar.simplify import simplified


@optimisation
def wrap_indices_rarely(body: ir.Body, compilation: Compilation) -> ir.Body:
    is_wanted = compilation.schedule.vector_width == 1 and not compilation.function.group
    return simplified(_RareWraps(body).run(body)) if is_wanted else body


class _RareWraps(Rewriter):
    """LLVM moves the old check's arithmetic into the new branch, as nothing else then uses it."""

    def __init__(self, body: ir.Body) -> None:
        super().__init__()
        self._made = definitions(body)
        self._renamed: dict[ir.Atom, ir.Atom] = {}

    def run(self, body: ir.Body) -> ir.Body:
        outer, self._renamed = self._renamed, dict(self._renamed)
        body, self._renamed = super().run(body), outer
        return body

    def rewrite(self, statement: ir.Statement) -> None:
        if not (found := self._checked(statement)):
            super().rewrite(with_operands(statement, lambda each: self._renamed.get(each, each)))
            return
        wrapped, index, length = found
        result = self.variable("from_start", index)
        unsigned = [self.convert(each, UINT64) for each in (length, index)]
        with self.inside(ir.If(self.emit("less_equal", *unsigned), ())):
            self.draft.append(statement)
            self.assign(result, wrapped)
        self._renamed[wrapped] = self.read(result)

    def _checked(self, statement: ir.Statement) -> tuple[ir.Atom, ir.Atom, ir.Atom] | None:
        """If this is the check of an index: the index after and before wrapping, and the length."""
        match statement:
            case ir.If(condition, (*_, ir.Fail(_, index, length)), ()) if index.type == INT64:
                ends = self._operands(condition, "less_equal")  # as `merge_range_checks` leaves it
            case _:
                return None
        match [self._operands(each, "convert") for each in ends]:
            case [(limit,), (wrapped,)] if limit is length:
                is_wrap = self._operands(wrapped, "select")[2:] == (index,)
                return (wrapped, index, length) if is_wrap and ends[0].type == UINT64 else None
        return None

    def _operands(self, atom: ir.Atom, operation: str) -> tuple[ir.Atom, ...]:
        made = self._made.get(atom)
        return made.operands if made and made.operation == operation else ()
