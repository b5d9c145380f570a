"""Shows a launch of one axis as rows and columns, if its kernel does `divmod(id, n)`."""

from dataclasses import replace
from typing import Any

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, Rewriter, freeze, integer
from hetero.compiler.ir.types import INT64
from hetero.compiler.ir.walk import clone, walk
from hetero.compiler.schedule import FlatShape


def divisors_of(function: ir.Function) -> list[ir.Input | ir.Constant]:
    """The values by which the kernel divides the id of its only axis."""
    divisors = (_divisor(each, function.axes[0].id) for each in walk(function.body))
    return list(dict.fromkeys(filter(None, divisors))) if len(function.axes) == 1 else []


def as_rows(function: ir.Function, shape: FlatShape) -> ir.Function:
    """The same kernel for a launch of this shape, with two axes whose lengths are constants."""
    (axis,), builder, columns = function.axes, Builder(), integer(shape.columns)
    constants: list[Any] = [integer(0), integer(shape.rows), columns]
    row, column = (
        axis._replace(id=ir.Variable(hint, INT64), origin=constants[0], extent=extent)
        for hint, extent in zip(("row", "column"), constants[1:], strict=True)
    )
    first = builder.emit("multiply", row.id, columns, cannot_wrap=True)
    id = builder.emit("add", first, column.id, hint="id", cannot_wrap=True)
    known = {
        each: columns for each in divisors_of(function) if getattr(each, "key", 0) == shape.key
    }
    body = _Undividing(axis.id, columns, row.id, column.id).run(clone(function.body, known))
    body = (*freeze(builder.draft), *clone(body, {axis.id: id}))
    return replace(function, axes=(row, column), body=body)


def _divisor(statement: ir.Statement, id: ir.Variable) -> ir.Input | ir.Constant | None:
    match statement:
        case ir.Assign(_, "floor_divide" | "mod", (value, ir.Input() | ir.Constant() as divisor)):
            return divisor if value is id else None
    return None


class _Undividing(Rewriter):
    def __init__(self, id: ir.Variable, columns: ir.Atom, row: ir.Atom, column: ir.Atom) -> None:
        super().__init__()
        self.id, self.columns, self.results = id, columns, {"floor_divide": row, "mod": column}

    def rewrite(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Assign) and _divisor(statement, self.id) == self.columns:
            self.assign(statement.target, self.results[statement.operation])
        else:
            super().rewrite(statement)
