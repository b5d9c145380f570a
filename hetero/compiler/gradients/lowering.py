"""Turns the functional code of an adjoint into the IR of a kernel."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from hetero.compiler.gradients.form.conversion import FromFunctional
from hetero.compiler.gradients.form.forwarding import with_forwarded_stores, without_dead_stores
from hetero.compiler.gradients.form.functional import (
    Conditional,
    FoldLoop,
    FunctionalBuilder,
    Liveness,
    rewritten,
    zero,
)
from hetero.compiler.gradients.sweep.adjoints import SUM
from hetero.compiler.gradients.sweep.collectives import combined
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import freeze, integer
from hetero.compiler.ir.types import BOOL, INT32
from hetero.compiler.ir.walk import contains, definitions
from hetero.compiler.passes.scalar.fma import Contraction
from hetero.compiler.passes.scalar.simplify import simplified


def without_atomics(
    body: ir.Body, own: Collection[ir.Buffer], firsts: Collection[ir.Statement]
) -> ir.Body:
    """Make plain accesses of the atomics on private arrays, and on the arrays in `own`.

    The atomic adds in `firsts` only store, since nothing is there to add to.
    """

    def change(statement: ir.Statement) -> ir.Body:
        if not isinstance(statement, ir.Atomic):
            return (statement,)
        buffer, indices, (value,) = statement.buffer, statement.indices, statement.values
        if buffer.space != "private" and buffer not in own:
            return (statement,)
        builder, old = FunctionalBuilder(), statement.target or ir.Variable("old", buffer.type)
        builder.position = statement.position
        if statement not in firsts:
            builder.add(ir.Load(buffer, indices, old))
            value = value if statement.target else builder.emit("add", old, value, hint=SUM)
        builder.add(ir.Store(buffer, indices, value))
        return freeze(builder.draft)

    return without_dead_stores(with_forwarded_stores(rewritten(body, change)))


class AdjointWriter(FromFunctional):
    def clear(self, buffers: Collection[ir.Buffer], axes: Sequence[ir.Axis]) -> None:
        """Set local and private arrays to zero. A group shares the work on a local one."""
        for buffer in buffers:
            start, step = integer(0), 1
            if buffer.space == "local":
                start, step = self.place_in_group(axes), _size_of(axes)  # type: ignore[assignment]
            with self.striding(start, integer(buffer.length), integer(step)) as place:
                pairs = zip(buffer.strides, buffer.shape, strict=True)
                indices = (
                    self.emit("mod", self.emit("floor_divide", place, e), n) for e, n in pairs
                )
                self.add(ir.Store(buffer, tuple(indices), zero(buffer.type)))
        if any(each.space == "local" for each in buffers):
            self.add(ir.Barrier())


def _size_of(axes: Sequence[ir.Axis]) -> int:
    return math.prod(each.side for each in axes)


def contracted(body: ir.Body) -> ir.Body:
    """Form the multiply-adds of the adjoints. The kernel's own are in the code already."""
    body = simplified(body)
    sums = {each for each in definitions(body) if getattr(each, "hint", "") == SUM}
    return simplified(Contraction(body, sums).run(body))


def with_uniform_control(body: ir.Body, opaque: Collection[ir.Buffer]) -> ir.Body:
    """Let the compiler see that a whole group takes the same way to each barrier.

    It does, as it did in the kernel. But a value from a checkpoint or a log may differ between
    work-items, for all that the uniformity analysis knows. Its maximum over the group cannot.
    """

    def change(statement: Any) -> ir.Body:
        if not (statement.body_fields and contains([statement], ir.Barrier, ir.Collective)):
            return (statement,)
        builder = FunctionalBuilder()

        def agreed(atom: Any) -> Any:
            needed = Liveness(body, [atom]).needed
            arrays = (each for each in needed if isinstance(each, ir.Buffer))
            if not any(each.space == "private" or each in opaque for each in arrays):
                return atom
            number = builder.convert(atom, INT32 if atom.type == BOOL else atom.type)
            return builder.convert(combined(builder, "maximum", number), atom.type)

        if isinstance(statement, Conditional):
            statement = replace(statement, condition=agreed(statement.condition))
        elif isinstance(statement, FoldLoop):
            ending, (goes_on,) = builder.arm(lambda: [agreed(statement.goes_on)])
            statement = replace(statement, body=statement.body + ending, goes_on=goes_on)
            statement = replace(
                statement, start=agreed(statement.start), stop=agreed(statement.stop)
            )
        return (*freeze(builder.draft), statement)

    return rewritten(body, change)
