"""Finds a kernel that is one loop `for k in range(id, stop, size)`, whose rounds are independent.

It then does not matter which work-item does which `k`.
"""

from collections import Counter
from typing import NamedTuple

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import operands
from hetero.compiler.ir.walk import contains, escaping_labels, walk

_EFFECTS = (ir.Atomic, ir.Fail, ir.Print)


class GridStride(NamedTuple):
    before: ir.Body
    rounds: ir.Atom  # the most that any work-item does
    k: ir.Variable
    stop: ir.Atom
    body: ir.Body


def grid_stride(function: ir.Function) -> GridStride | None:
    match function.axes, function.body:
        case (axis,), (
            *before,
            ir.Block(label, (ir.For(count, ir.Constant(0), rounds, 1) as loop,)),
        ):
            pass
        case _:
            return None
    match loop.body:
        case (
            ir.Assign(offset, "multiply", factors),
            ir.Assign(k, "add", terms),
            ir.Assign(is_past, "less_equal", (stop, tested)),
            ir.If(test, (ir.Exit(left),), ()),
            *body,
        ) if (factors, terms) == ((count, axis.size), (axis.id, offset)):
            if (tested, test, left) != (k, is_past, label):
                return None
        case _:
            return None
    uses = Counter(atom for each in walk(function.body) for atom in operands(each))
    if any(uses[each] > 1 for each in (axis.id, count, offset, is_past)) or stop in (offset, k):
        return None
    if loop.carried or escaping_labels(body) or contains(function.body, *_EFFECTS):
        return None
    accesses = [each for each in walk(function.body) if isinstance(each, ir.Access)]
    written = {each.buffer for each in accesses if isinstance(each, ir.Store)}
    is_own = all(each.indices[:1] == (k,) for each in accesses if each.buffer in written)
    return GridStride(tuple(before), rounds, k, stop, tuple(body)) if is_own else None
