"""Translates `for` and `while`.

A loop may change the type of a variable: after `total = 0`, the line `total += a[k]` makes it a
float. So the body is translated again with the wider types, until they stop changing.
"""

import ast
from collections.abc import Callable
from typing import Any

from hetero.compiler.frontend.core import joins
from hetero.compiler.frontend.core.context import Context, JumpTarget, LoopTargets, Variables
from hetero.compiler.frontend.core.values import Conflict, Number, Value, buffers_in, python_int
from hetero.compiler.frontend.numbers.promotion import NUMPY_UINT64
from hetero.compiler.frontend.syntax import assignments, expressions, statements
from hetero.compiler.frontend.syntax.iteration import Counting, Iteration, iterate
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.ir.types import BOOL, INT64
from hetero.compiler.signature import PYTHON_INT


class _Carried:
    """The variables that a loop assigns. Mutable IR variables carry them from round to round."""

    def __init__(self, context: Context, node: ast.For | ast.While) -> None:
        self.context = context
        self.before = context.frame.variables
        self.names = _assigned_names(node, self.before)
        known = [name for name in self.names if name in self.before]
        self.forms = {name: joins.unify(context, *[self.before[name]] * 2) for name in known}
        self.slots: dict[str, list[ir.Variable]] = {}
        self.tries, self.older_arrays = 0, len(context.scratch)
        self.unsigned_operands = context.unsigned_operands
        self.settled = False

    def start(self) -> None:
        """Begin a try at the loop: before it, copy each variable into its mutable IR variables."""
        self.tries += 1
        self.settled = True
        for name, form in self.forms.items():
            atoms = joins.leaves(self.context, self.before.get(name), form)
            self.slots[name] = [self.context.variable(name, atom) for atom in atoms]

    def read(self) -> None:
        """Bind each Python variable to what its mutable IR variables hold now."""
        variables = dict(self.before)
        for name, slots in self.slots.items():
            variables[name] = joins.rebuild(self.forms[name], map(self.context.read, slots))
        self.context.frame.variables, self.context.frame.reachable = variables, True

    def write(self) -> None:
        """End a round. If a variable now needs a wider type, the loop needs another try."""
        context, variables = self.context, self.context.frame.variables
        if not context.frame.reachable:
            return
        forms = {
            name: self._widened(name, variables[name]) for name in self.names if name in variables
        }
        if _outlines(self.forms | forms) != _outlines(self.forms):
            self.forms, self.slots, self.settled = self.forms | forms, {}, False
        for name, slots in self.slots.items():
            atoms = joins.leaves(context, variables.get(name), self.forms[name])
            for slot, atom in zip(slots, atoms, strict=True):
                context.assign(slot, atom)

    def _widened(self, name: str, value: Value) -> Value:
        form = self.forms.get(name)
        if buffers_in(value) & {*self.context.scratch[self.older_arrays :]}:
            return Conflict("is an array that each round makes anew. Make it before the loop.")
        if form is None:
            return joins.unify(self.context, *[joins.or_unset(value)] * 2)
        return value if self._is_hash(form, value) else joins.unify(self.context, form, value)

    def _is_hash(self, start: Value, value: Value) -> bool:
        """Return whether a Python int should simply become a uint64, as the state of a hash does.

        In `h = seed`, then `h = h * PRIME ^ keys[k]` with uint64 keys, the first round converts `h`
        in any case. So the loop need not track at run time which of the two types `h` has.
        """
        if self.tries > 1 or self.context.unsigned_operands == self.unsigned_operands:
            return False
        if not isinstance(start, Number) or not isinstance(value, Number):
            return False
        is_plain = start.type == PYTHON_INT and not start.literals and not start.is_unsigned
        return is_plain and value.type == NUMPY_UINT64


def _outlines(forms: Variables) -> dict[str, object]:
    return {name: joins.outline(form) for name, form in forms.items()}


def _assigned_names(node: ast.For | ast.While, before: Variables) -> list[str]:
    """Return the names of the variables that a loop assigns.

    `v[0] = x` assigns `v` if that is a vector or a copied record, but not if it is an array.
    """
    roots = [*node.body, node.target] if isinstance(node, ast.For) else node.body
    names = []
    for target in (each for root in roots for each in ast.walk(root)):
        name = assignments.root_name(target)
        is_stored = name and isinstance(getattr(target, "ctx", None), ast.Store)
        if is_stored and (isinstance(target, ast.Name) or assignments.is_value(before.get(name))):
            names.append(name)
    return list(dict.fromkeys(names))


def _settle(
    context: Context, carried: _Carried, breaks: JumpTarget, write: Callable[[], None]
) -> None:
    """Call `write` to translate the loop until its types stop changing, and keep the last try."""
    frame = context.frame
    records: list[list[Any]] = [breaks.edges, frame.returns.edges, frame.unset_reads]
    lengths = [len(record) for record in records]
    frame.settling += 1
    while not carried.settled:
        for record, length in zip(records, lengths, strict=True):
            del record[length:]
        with context.into() as draft:
            write()
    frame.settling -= 1
    context.draft.append(draft)
    if frame.unset_reads and not frame.settling:
        error, context.position = frame.unset_reads[0]
        raise error


def _round(context: Context, node: ast.For | ast.While, breaks: JumpTarget) -> None:
    """Translate the loop's body once, with a place at its end for `continue` to jump to."""
    before, continues = dict(context.frame.variables), JumpTarget()
    context.frame.loops.append(LoopTargets(breaks, continues))
    with context.inside(ir.Block(continues.label, ())):
        context.execute(node.body)
        statements.fall_into(context, continues)
    context.frame.loops.pop()
    statements.resume(context, continues.edges, before)


def _loop(context: Context, node: ast.For | ast.While) -> None:
    before, breaks = dict(context.frame.variables), JumpTarget()
    with context.inside(ir.Block(breaks.label, ())):
        if isinstance(node, ast.While):
            _while(context, node, breaks)
        elif (iteration := iterate(context, node.iter)).unrolled is None:
            _counted(context, node, breaks, iteration)
        else:
            _unrolled(context, node, breaks, iteration)
        context.execute(node.orelse)
        statements.fall_into(context, breaks)
    statements.resume(context, breaks.edges, before)


def _while(context: Context, node: ast.While, breaks: JumpTarget) -> None:
    carried, finished = _Carried(context, node), JumpTarget()

    def write() -> None:
        finished.edges.clear()
        with context.inside(ir.Block(finished.label, ())):
            carried.start()
            with context.repeating(ir.Loop(())):
                carried.read()
                _leave_unless(context, expressions.test(context, node.test), finished)
                _round(context, node, breaks)
                carried.write()

    _settle(context, carried, breaks, write)
    statements.resume(context, finished.edges, carried.before)


def _leave_unless(context: Context, truth: ir.Atom, target: JumpTarget) -> None:
    if truth != ir.Constant(True, BOOL):
        with context.inside(ir.If(context.emit("invert", truth), ())):
            context.jump(target, dict(context.frame.variables))
        context.frame.reachable = isinstance(truth, ir.Variable)


def _counted(context: Context, node: ast.For, breaks: JumpTarget, iteration: Iteration) -> None:
    carried = _Carried(context, node)
    # With the same rounds in all work-items, a loop that strides over the launch suits SIMD lanes.
    length, last = iteration.striding or (iteration.length, None)
    start, stop, step = iteration.counting or Counting(integer(0), length, 1)

    def write() -> None:
        counter = ir.Variable(getattr(node.target, "id", "index"), INT64)
        finished = ir.Label()
        carried.start()
        context.point_at(node.iter)
        with (
            context.inside(ir.Block(finished, ())),
            context.repeating(ir.For(counter, start, stop, step, ())),
        ):
            carried.read()
            item = python_int(counter) if iteration.counting else iteration.item(counter)
            if last and isinstance(item, Number):
                context.exit_if(context.emit("less_equal", last, item.atom), finished)
            assignments.bind(context, node.target, item)
            _round(context, node, breaks)
            carried.write()
            if abs(step) > 1:  # leave now if one more step would wrap round and miss the stop
                limits = (
                    (INT64.highest - step, counter) if step > 0 else (counter, INT64.lowest - step)
                )
                context.exit_if(context.emit("less", *limits), finished)

    _settle(context, carried, breaks, write)
    carried.read()


def _unrolled(context: Context, node: ast.For, breaks: JumpTarget, iteration: Iteration) -> None:
    before, finished = dict(context.frame.variables), JumpTarget()
    with context.inside(ir.Block(finished.label, ())):
        for index in map(integer, range(iteration.unrolled or 0)):
            if context.frame.reachable:
                _leave_unless(context, context.emit("less", index, iteration.length), finished)
            if context.frame.reachable:
                assignments.bind(context, node.target, iteration.item(index))
                _round(context, node, breaks)
        statements.fall_into(context, finished)
    statements.resume(context, finished.edges, before)


def _break(context: Context, node: ast.Break | ast.Continue) -> None:
    loop = context.frame.loops[-1]
    target = loop.breaks if isinstance(node, ast.Break) else loop.continues
    context.jump(target, context.frame.variables)


LOOPS: dict[type, Callable[[Context, Any], None]] = {
    ast.For: _loop,
    ast.While: _loop,
    ast.Break: _break,
    ast.Continue: _break,
}
