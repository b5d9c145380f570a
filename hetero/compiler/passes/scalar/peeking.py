"""Skips an atomic minimum or maximum that a plain load shows would change nothing.

Once an element has had a few updates, that is true of most of the others, and a load costs far less
than an atomic. It may see a stale value, but that only lets through an update that was not needed.
"""

from collections import defaultdict

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.walk import walk
from hetero.compiler.passes.manager import Compilation, optimisation


@optimisation
def peek_before_extremes(body: ir.Body, compilation: Compilation) -> ir.Body:
    operations = defaultdict[ir.Buffer, set[str]](set)
    for each in walk(body) if compilation.target.may_peek else ():
        if isinstance(each, ir.Store | ir.Atomic) and each.buffer.space == "global":
            operations[each.buffer].add(getattr(each, "operation", "store"))
    one_way = {each for each, own in operations.items() if own in ({"minimum"}, {"maximum"})}
    return _Peeking(one_way).run(body) if one_way else body


class _Peeking(Rewriter):
    def __init__(self, buffers: set[ir.Buffer]) -> None:
        super().__init__()
        self._buffers = buffers

    def rewrite(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Atomic(buffer, (index,), operation, (value,), None) if buffer in self._buffers:
                pair = value, self.load(buffer, index)
                loses = self.emit("less_equal", *pair[:: 1 if operation == "maximum" else -1])
                self.add(ir.If(loses, (), (statement,)))
            case _:
                super().rewrite(statement)
