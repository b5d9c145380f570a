"""Uniform early exit: after a failed check on a GPU, the whole group leaves together.

If one work-item left alone, the others could wait for it at a barrier for ever. So it sets a flag
in local memory, and skips to the end of its barrier region. There the group waits, and reads the
flag. Regions use two flags in turn, so that neither is set while some work-item is still reading
it.
"""

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter, freeze
from hetero.compiler.ir.types import INT32
from hetero.compiler.ir.walk import contains
from hetero.compiler.passes.manager import Compilation, required
from hetero.compiler.passes.workgroup.barrier_regions import RegionEnd, split_into_regions


@required
def exit_uniformly(body: ir.Body, compilation: Compilation) -> ir.Body:
    """Make failed checks end the whole group. Each `Return` in `body` must be from such a check."""
    if not (contains(body, ir.Barrier) and contains(body, ir.Return)):
        return body
    exits = _UniformExit()
    guarded = exits.run(split_into_regions(body))
    if not exits.is_used:
        return body
    exits.position = None
    exits.assign(exits.turn, 0)
    for turn in (0, 1):
        exits.add(ir.Store(exits.flags, (ir.Constant(turn, INT32),), ir.Constant(0, INT32)))
    return (*freeze(exits.draft), ir.Barrier(), *guarded)


class _UniformExit(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.flags = ir.scratch("failure_flags", INT32, (2,), "local")
        self.turn = ir.Variable("turn", INT32, mutable=True)
        self.is_used = False
        self._end: ir.Label | None = None  # of the region that is being rewritten
        self._has_just_waited = False

    def run(self, body: ir.Body) -> ir.Body:
        self._has_just_waited = False
        body = super().run(body)
        self._has_just_waited = False
        return body

    def rewrite(self, statement: ir.Statement) -> None:
        has_just_waited, self._has_just_waited = self._has_just_waited, False
        if isinstance(statement, ir.Return) and self._end:
            self.add(ir.Store(self.flags, (self.read(self.turn),), ir.Constant(1, INT32)))
            self.add(ir.Exit(self._end))
        elif isinstance(statement, ir.Block) and _needs_flag(statement):
            self._end, self.is_used = statement.label, True
            super().rewrite(statement)
            self._end = None
            self._leave_if_flagged()
        elif not (isinstance(statement, ir.Barrier) and has_just_waited):
            super().rewrite(statement)

    def _leave_if_flagged(self) -> None:
        self.add(ir.Barrier())
        turn = self.read(self.turn)
        self.add(ir.If(self.emit("not_equal", self.load(self.flags, turn), 0), (ir.Return(),)))
        self.assign(self.turn, self.emit("bitwise_xor", turn, 1))
        self._has_just_waited = True


def _needs_flag(block: ir.Block) -> bool:
    is_waited_for = isinstance(block.label, RegionEnd) and block.label.is_waited_for
    return is_waited_for and contains(block.body, ir.Return)
