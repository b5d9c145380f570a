"""Tests `0 <= index < length` with one unsigned comparison.

LLVM cannot do that by itself, since it does not know that a length is never negative.
"""

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.types import INT32, UINT64
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.passes.scalar.simplify import simplified


@optimisation
def merge_range_checks(body: ir.Body, compilation: Compilation) -> ir.Body:
    return simplified(_RangeChecks().run(body))


class _RangeChecks(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.made: dict[ir.Atom, ir.Assign] = {}

    def rewrite(self, statement: ir.Statement) -> None:
        if not isinstance(statement, ir.Assign):
            super().rewrite(statement)
        elif pair := self._index_and_length(statement):
            index, length = (self.convert(each, UINT64) for each in pair)
            is_inside = statement.operation == "bitwise_and"
            test = ("less", index, length) if is_inside else ("less_equal", length, index)
            self.assign(statement.target, self.emit(*test))
        else:
            self.made[statement.target] = statement
            self.add(statement)

    def _index_and_length(self, test: ir.Assign) -> tuple[ir.Atom, ir.Atom] | None:
        """The index and the length, if the statement is `0 <= index < length` or its opposite."""
        match test.operation, *map(self.made.get, test.operands):
            case (
                "bitwise_and",
                ir.Assign(_, "less_equal", (ir.Constant(0), narrow)),
                ir.Assign(_, "less", (ir.Variable(mutable=False) as index, ir.Input() as length)),
            ) | (
                "bitwise_or",
                ir.Assign(
                    _, "less_equal", (ir.Input() as length, ir.Variable(mutable=False) as index)
                ),
                ir.Assign(_, "less", (narrow, ir.Constant(0))),
            ) if length.rank and self._is_same(index, narrow):
                return index, length
        return None

    def _is_same(self, index: ir.Atom, narrow: ir.Atom) -> bool:
        made = self.made.get(index)
        is_widened = made is not None and (made.operation, *made.operands) == ("convert", narrow)
        return index is narrow or (is_widened and narrow.type == INT32)
