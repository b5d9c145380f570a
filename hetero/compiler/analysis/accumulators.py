"""Finds the *accumulators*: arrays that a kernel only updates, atomically and in one way."""

from collections import defaultdict

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.operations import COMBINATIONS
from hetero.compiler.ir.walk import walk


def find_accumulators(body: ir.Body) -> dict[ir.Buffer, str]:
    """The accumulators, each with the operation that updates it."""
    uses: dict[ir.Buffer, set[str | None]] = defaultdict(set)
    for each in walk(body):
        if isinstance(each, ir.Access) and each.buffer.space == "global":
            is_blind = isinstance(each, ir.Atomic) and not each.target
            uses[each.buffer].add(getattr(each, "operation", None) if is_blind else None)
    return {
        buffer: operation
        for buffer, operations in uses.items()
        for operation in COMBINATIONS
        if operations == {operation}
    }
