"""The adjoints of group operations."""

import math
from collections.abc import Sequence

from hetero.compiler.gradients.form.functional import FunctionalBuilder, alike, zero
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.types import INT32


def collective_adjoint(
    builder: FunctionalBuilder, axes: Sequence[ir.Axis], statement: ir.Collective, adjoint: ir.Atom
) -> ir.Atom:
    """Emit the adjoint of the value that a work-item gives, from that of the result it gets."""
    size, place = math.prod(axis.side for axis in axes), builder.place_in_group(axes)
    if statement.operation == "add" and not statement.is_scan:
        return combined(builder, "add", adjoint)
    if statement.operation == "add":  # a scan from the other end
        mirror = builder.emit("subtract", size - 1, place)
        turned = _sent(builder, adjoint, place, mirror, size)
        return _sent(builder, combined(builder, "add", turned, is_scan=True), place, mirror, size)
    # All goes to the last work-item that holds the least or the greatest value.
    holds = builder.emit("equal", statement.value, statement.target)
    own = builder.emit("select", holds, builder.convert(place, INT32), 0)
    owner = combined(builder, "maximum", own, is_scan=statement.is_scan)
    return _sent(builder, adjoint, place, builder.convert(owner, place.type), size)


def combined(
    builder: FunctionalBuilder, operation: str, value: ir.Atom, *, is_scan: bool = False
) -> ir.Atom:
    (result,) = alike([value])
    builder.add(ir.Collective(result, operation, value, is_scan))
    return result


def _sent(
    builder: FunctionalBuilder, value: ir.Atom, place: ir.Atom, receiver: ir.Atom, size: int
) -> ir.Atom:
    """Each work-item sends a value to one in its group, and gets the sum of those sent to it."""
    boxes = ir.scratch("sent", value.type, (size,), "local")
    builder.add(ir.Store(boxes, (place,), zero(value.type)))
    builder.add(ir.Barrier())
    builder.add(ir.Atomic(boxes, (receiver,), "add", (value,)))
    builder.add(ir.Barrier())
    return builder.fetch(boxes, place)
