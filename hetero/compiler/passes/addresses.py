"""Turns an index on each axis into one flat index."""

from collections.abc import Mapping
from dataclasses import replace

from hetero.compiler.analysis.assumptions import Assumptions
from hetero.compiler.analysis.symbolic import Formula, formula, greatest, symbol
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter, integer
from hetero.compiler.ir.types import INT32, INT64

# For each buffer, the axis whose elements are neighbours in memory.
UnitAxes = Mapping[ir.Buffer, int | None]


class Addresses(Rewriter):
    """With `small`, an array may be assumed to span less than 2**31 elements."""

    def __init__(self, unit_axes: UnitAxes, small: Assumptions | None) -> None:
        super().__init__()
        self.unit_axes = unit_axes
        self.scratch_type = INT32 if small else INT64
        self.types = {
            buffer: INT32 if small and small.grant(-self._span(buffer) + INT32.highest) else INT64
            for buffer in unit_axes
        }

    def rewrite(self, statement: ir.Statement) -> None:
        if not isinstance(statement, ir.Access):
            super().rewrite(statement)
            return
        type = self.types.get(statement.buffer, self.scratch_type)
        address = self.convert(integer(0), type)
        for pair in zip(statement.indices, self._strides(statement.buffer), strict=True):
            term = self.emit(
                "multiply", *(self.convert(each, type) for each in pair), cannot_wrap=True
            )
            address = self.emit("add", address, term, hint="address", cannot_wrap=True)
        self.add(replace(statement, indices=(address,)))

    def _strides(self, buffer: ir.Buffer) -> list[ir.Atom]:
        strides = list(buffer.strides)
        if (axis := self.unit_axes.get(buffer)) is not None:
            is_complex = isinstance(buffer.shape[-1], ir.Constant)
            strides[axis] = integer(2 if is_complex else 1)
        return strides

    def _span(self, buffer: ir.Buffer) -> Formula:
        span = formula(0)
        for length, stride in zip(buffer.shape, self._strides(buffer), strict=True):
            step = _formula(stride)
            span += (_formula(length) - 1) * greatest(step, -step)
        return span


def _formula(atom: ir.Atom) -> Formula:
    if isinstance(atom, ir.Constant):
        return formula(int(atom.value))
    assert isinstance(atom, ir.Input)
    return symbol(atom)
