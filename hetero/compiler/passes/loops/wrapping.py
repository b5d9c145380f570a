"""Simplifies periodic indices, flat ids and loops that stride over the launch."""

from dataclasses import replace

from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.analysis.integers.symbolic import formula, symbol
from hetero.compiler.analysis.striding import grid_stride
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, Rewriter, freeze
from hetero.compiler.ir.types import INT64
from hetero.compiler.ir.walk import clone
from hetero.compiler.passes.manager import Compilation, applies_schedule
from hetero.compiler.passes.scalar.simplify import simplified
from hetero.compiler.scheduling.indices import (
    LONGEST_ROW,
    divisions_of,
    name_of,
    remainders,
    wrap_margins,
)


@applies_schedule(single_wraps=())
def wrap_once(body: ir.Body, compilation: Compilation) -> ir.Body:
    """`(i + 1) % n` becomes `i + 1 - n if i + 1 >= n else i + 1`, which a row's interior drops."""
    if not (places := compilation.schedule.single_wraps):
        return body
    ranges = Ranges(compilation.with_body(body), compilation.assumptions.closed())
    found = remainders(body)
    chosen = [found[place] for place in places]
    grant = compilation.assumptions.grant
    granted = {each for each in chosen if grant(*wrap_margins(each, ranges))}
    return simplified(_Wrapping(granted).run(body))


class _Wrapping(Rewriter):
    def __init__(self, chosen: set[ir.Assign]) -> None:
        super().__init__()
        self._chosen = chosen

    def rewrite(self, statement: ir.Statement) -> None:
        if not isinstance(statement, ir.Assign) or statement not in self._chosen:
            super().rewrite(statement)
            return
        value, length = statement.operands
        above = self.emit("subtract", value, length)
        wrapped = self.emit("select", self.emit("less", value, length), value, above)
        below = self.emit("add", value, length)
        wrapped = self.emit("select", self.emit("less", value, 0), below, wrapped)
        self.assign(statement.target, wrapped)


@applies_schedule(row_length=0)
def unflatten_ids(body: ir.Body, compilation: Compilation) -> ir.Body:
    """Runs a launch of one axis as rows and columns, if its kernel does `divmod(id, n)`.

    A CPU thread's range of work-items counts in C order, so it means the same in both forms. That
    range also ends the work, so the number of rows need only be large enough.
    """
    if not (name := compilation.schedule.row_length):
        return body
    (axis,) = compilation.function.axes
    divisions = [pair for pair in divisions_of(axis.id, body) if name_of(pair[1]) == name]
    if not divisions:
        return body
    length = replace(divisions[0][1], type=INT64)
    value = symbol(length) if isinstance(length, ir.Input) else formula(int(name))
    margins = (-symbol(axis.origin), -symbol(axis.extent) + LONGEST_ROW, -value + LONGEST_ROW)
    is_granted = compilation.assumptions.grant(*margins, value - 1)
    assert is_granted
    row, column = (ir.Variable(each, INT64) for each in ("row", "column"))
    columns = axis._replace(id=column, extent=length)  # type: ignore[arg-type]
    compilation.function = replace(compilation.function, axes=(axis._replace(id=row), columns))
    builder = Builder()
    first = builder.emit("multiply", row, length, cannot_wrap=True)
    id = builder.emit("add", first, column, hint="id", cannot_wrap=True)
    parts = {each.target: column if each.operation == "mod" else row for each, _ in divisions}
    return simplified((*freeze(builder.draft), *clone(simplified(body, parts), {axis.id: id})))


@applies_schedule(gathers_strides=False)
def gather_strides(body: ir.Body, compilation: Compilation) -> ir.Body:
    """Gives each work-item neighbouring values of `k`, in `for k in range(id, stop, size)`.

    That loop suits a GPU. On a CPU, each of its rounds would wait for a distant cache line.
    """
    found = compilation.schedule.gathers_strides and grid_stride(compilation.with_body(body))
    if not found:
        return body
    (axis,) = compilation.function.axes
    is_granted = compilation.assumptions.grant(symbol(axis.extent) - symbol(axis.size))
    assert is_granted  # only a whole launch covers the same values either way
    builder = Builder()
    start = builder.emit("multiply", axis.id, found.rounds)
    stop = builder.emit("minimum", builder.emit("add", start, found.rounds), found.stop)
    return (*found.before, *freeze(builder.draft), ir.For(found.k, start, stop, 1, found.body))
