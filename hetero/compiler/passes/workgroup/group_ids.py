"""Replaces `ht.global_id() // side` with the group's id, and `% side` with the local id.

A barrier under `if ht.global_id() // side == 0` is safe, since the whole group takes the same arm.
But `analysis/barriers.py` can tell that only once the division has become the group's id.
"""

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.ir.walk import walk
from hetero.compiler.passes.manager import Compilation, required
from hetero.compiler.passes.scalar.simplify import simplified


@required
def recognise_group_ids(body: ir.Body, compilation: Compilation) -> ir.Body:
    if not compilation.function.group:
        return body
    parts: dict[tuple[object, ...], ir.Atom] = {}
    for axis in compilation.function.axes:
        parts["floor_divide", axis.id, integer(axis.side)] = axis.group
        if axis.side.bit_count() == 1:
            parts["right_shift", axis.id, integer(axis.side.bit_length() - 1)] = axis.group
        parts["mod", axis.id, integer(axis.side)] = axis.local
    replacements = {
        each.target: parts[key]
        for each in walk(body)
        if isinstance(each, ir.Assign) and (key := (each.operation, *each.operands)) in parts
    }
    return simplified(body, replacements)
