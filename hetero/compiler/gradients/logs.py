"""Logs the values of loads that an adjoint cannot repeat, since the kernel wrote them itself.

Such are the loads of private and local arrays, and `x[k - 1]` in a loop that stores `x[k]`. The
kernel is run once more, on copies, and each work-item appends what it loads to a log. The adjoint
then reads the log in their place. The position in the log is a variable like any other, so the
reverse sweep needs to know nothing of it.
"""

import math
from collections.abc import Collection
from dataclasses import replace

from hetero.compiler.gradients.interface import FIRST_ID, LOG, LOG_LENGTH, AdjointArguments
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter, freeze, integer
from hetero.compiler.ir.nodes import bodies
from hetero.compiler.ir.types import INT32, INT64, Type
from hetero.compiler.ir.walk import scratch_bytes, walk

_MOST_PRIVATE_ROWS = 256
_LITTLE_LOCAL = 2**13  # bytes; such a kernel has the local arrays twice
_LONGEST = 2**31 - 1
_CHANGED = "the kernel made more loads when it was run again for its gradient. Has it a race?"


class Logs:
    """A log for each type of the loads whose targets are `logged`."""

    def __init__(
        self,
        function: ir.Function,
        logged: Collection[ir.Atom],
        arguments: AdjointArguments,
    ) -> None:
        self.function, self.logged, self.arguments = function, logged, arguments
        loads = [e for e in walk(function.body) if isinstance(e, ir.Load) and e.target in logged]
        most = _most_loads(function.body, logged)
        # The adjoint's own kernel can then make the log, which needs no launch and no wait.
        fits = most <= _MOST_PRIVATE_ROWS and scratch_bytes(function.body, "local") <= _LITTLE_LOCAL
        self.is_private = fits and not _reads_what_it_writes(function.body)
        self.buffers = {
            type: ir.scratch("log", type, (max(int(most), 1),), "private")
            if self.is_private
            else arguments.array(LOG, "log", type, 1 + arguments.rank)
            for type in dict.fromkeys(each.target.type for each in loads)
        }

    def replaying(self) -> ir.Body:
        """The kernel, with those loads made from the logs."""
        return _Replayer(self).whole()

    def recording(self) -> ir.Body:
        """The kernel, with stores to the logs. Those that do not fit are only counted."""
        return _Recorder(self).whole()


def _most_loads(body: ir.Body, logged: Collection[ir.Atom]) -> float:
    total = 0.0
    for statement in body:
        inner = sum(_most_loads(each, logged) for each in bodies(statement))
        total += inner and inner * _most_rounds(statement)
        total += isinstance(statement, ir.Load) and statement.target in logged
    return total


def _most_rounds(statement: ir.Statement) -> float:
    match statement:
        case ir.For(_, ir.Constant(start), ir.Constant(stop), step):
            return max(math.ceil((stop - start) / step), 0)
    return math.inf if isinstance(statement, ir.Repeating) else 1


def _reads_what_it_writes(body: ir.Body) -> bool:
    accesses = [e for e in walk(body) if isinstance(e, ir.Access) and e.buffer.space == "global"]
    read = {each.buffer for each in accesses if isinstance(each, ir.Load)}
    return any(each.buffer in read for each in accesses if not isinstance(each, ir.Load))


class _LogUser(Rewriter):
    def __init__(self, logs: Logs) -> None:
        super().__init__()
        self.logs = logs
        self.cursors = {each: self.variable("cursor", integer(0)) for each in logs.buffers}
        self.item = tuple(
            self.emit("subtract", axis.id, logs.arguments.number(FIRST_ID, number))
            for number, axis in enumerate(logs.function.axes if logs.buffers else ())
            if not logs.is_private
        )

    def whole(self) -> ir.Body:
        self.draft += self.run(self.logs.function.body)
        self.finish()
        return freeze(self.draft)

    def rewrite(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Load) and statement.target in self.logs.logged:
            type = statement.target.type
            row = self.read(self.cursors[type])
            self.use(statement, self.logs.buffers[type], row)
            self.assign(self.cursors[type], self.emit("add", row, 1, cannot_wrap=True))
        else:
            super().rewrite(statement)

    def use(self, load: ir.Load, log: ir.Buffer, row: ir.Atom) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        """Emit what follows the kernel's own code."""


class _Replayer(_LogUser):
    def use(self, load: ir.Load, log: ir.Buffer, row: ir.Atom) -> None:
        checked, value, like = (_new(each) for each in (INT64, log.type, log.type))
        self.add(ir.Index(checked, row, log.shape[0], ir.Failure(RuntimeError, _CHANGED, None)))
        self.add(ir.Load(log, (checked, *self.item), value))
        if log.type.is_float:  # the load stays, to say where the adjoint goes
            self.add(replace(load, target=like))
            self.add(ir.Assign(load.target, "differentiate_as", (value, like)))
        else:
            self.assign(load.target, value)


class _Recorder(_LogUser):
    def use(self, load: ir.Load, log: ir.Buffer, row: ir.Atom) -> None:
        self.add(load)
        with self.inside(ir.If(self.emit("less", row, log.shape[0]), ())):
            self.add(ir.Store(log, (row, *self.item), load.target))

    def finish(self) -> None:
        if not self.logs.is_private:
            most = self.chain("maximum", map(self.read, self.cursors.values()))
            length = self.convert(self.emit("minimum", most, _LONGEST), INT32)
            longest = self.logs.arguments.array(LOG_LENGTH, "longest", INT32, 0)
            self.add(ir.Atomic(longest, (), "maximum", (length,)))


def _new(type: Type) -> ir.Variable:
    return ir.Variable("logged", type)
