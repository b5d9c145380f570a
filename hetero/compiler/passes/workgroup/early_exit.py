"""After a failed check on a GPU, the whole group leaves together, or a barrier would hang.

The work-item raises an alarm in local memory, and skips to the end of its phase. There the group
waits, and looks. Phases use two alarms in turn, so that none is raised while it is still read.
"""

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter, freeze
from hetero.compiler.ir.types import INT32
from hetero.compiler.ir.walk import contains
from hetero.compiler.passes.manager import Compilation, required
from hetero.compiler.passes.workgroup.barrier_regions import PhaseEnd, split_into_phases


@required
def exit_uniformly(body: ir.Body, compilation: Compilation) -> ir.Body:
    """The only `Return`s in `body` are those of failures."""
    if not (contains(body, ir.Barrier) and contains(body, ir.Return)):
        return body
    alarms = _Alarms()
    guarded = alarms.run(split_into_phases(body))
    if not alarms.is_used:
        return body
    alarms.position = None
    alarms.assign(alarms.turn, 0)
    for turn in (0, 1):
        alarms.add(ir.Store(alarms.alarms, (ir.Constant(turn, INT32),), ir.Constant(0, INT32)))
    return (*freeze(alarms.draft), ir.Barrier(), *guarded)


class _Alarms(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.alarms = ir.scratch("alarms", INT32, (2,), "local")
        self.turn = ir.Variable("turn", INT32, mutable=True)
        self.is_used = False
        self._end: ir.Label | None = None  # of the phase that is being rewritten
        self._has_just_waited = False

    def run(self, body: ir.Body) -> ir.Body:
        self._has_just_waited = False
        body = super().run(body)
        self._has_just_waited = False
        return body

    def rewrite(self, statement: ir.Statement) -> None:
        has_just_waited, self._has_just_waited = self._has_just_waited, False
        if isinstance(statement, ir.Return) and self._end:
            self.add(ir.Store(self.alarms, (self.read(self.turn),), ir.Constant(1, INT32)))
            self.add(ir.Exit(self._end))
        elif isinstance(statement, ir.Block) and _needs_alarm(statement):
            self._end, self.is_used = statement.label, True
            super().rewrite(statement)
            self._end = None
            self._look()
        elif not (isinstance(statement, ir.Barrier) and has_just_waited):
            super().rewrite(statement)

    def _look(self) -> None:
        self.add(ir.Barrier())
        turn = self.read(self.turn)
        self.add(ir.If(self.emit("not_equal", self.load(self.alarms, turn), 0), (ir.Return(),)))
        self.assign(self.turn, self.emit("bitwise_xor", turn, 1))
        self._has_just_waited = True


def _needs_alarm(block: ir.Block) -> bool:
    is_waited_for = isinstance(block.label, PhaseEnd) and block.label.is_waited_for
    return is_waited_for and contains(block.body, ir.Return)
