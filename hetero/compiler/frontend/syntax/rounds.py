"""Emits loops, and carries variables from one round to the next.

A loop may change the type of a variable: after `total = 0`, the line `total += a[k]` makes it a
float. So the body is translated again with the wider types, until they stop changing.
"""

from collections.abc import Callable, Hashable, Iterable
from itertools import count
from typing import Any

from hetero.compiler.frontend.arrays import memory
from hetero.compiler.frontend.core import joins, ownership
from hetero.compiler.frontend.core.context import Context, JumpTarget, Variables
from hetero.compiler.frontend.core.forms import leaves, or_unset, outline, rebuild, unify
from hetero.compiler.frontend.core.values import (
    Conflict,
    Counting,
    Iteration,
    Number,
    PushIterator,
    Rounds,
    Value,
    Vector,
    View,
    buffers_in,
    changed,
    parts_of,
    python_int,
    views_in,
)
from hetero.compiler.frontend.numbers.promotion import NUMPY_UINT64
from hetero.compiler.frontend.syntax.iteration import rounds_to_unroll
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.ir.types import BOOL, INT64
from hetero.compiler.signature import PYTHON_INT

_REMADE = "is an array that each round makes anew. Make it before the loop."
_CARRIED = "this array is carried to the next round"


class _Carried:
    """The variables that a loop changes. Mutable IR variables carry them from round to round."""

    def __init__(self, context: Context, assigned: Iterable[str]) -> None:
        self.context, self.before = context, context.variables
        self.names = dict.fromkeys(assigned)
        known = [name for name in self.names if name in self.before]
        self.forms = {name: unify(context, *[self.before[name]] * 2) for name in known}
        self.slots: dict[str, list[ir.Variable]] = {}
        self.arrays = _CarriedArrays(context)
        self.tries, self.began = 0, next(context.clock)
        self.unsigned_operands = context.unsigned_operands
        self.settled = False

    def start(self) -> None:
        """Begin a try at the loop: before it, copy each variable into its mutable IR variables."""
        self.tries += 1
        self.settled = True
        for name, form in self.forms.items():
            atoms = leaves(self.context, self.before.get(name), form)
            self.slots[name] = [self.context.variable(name.partition(" ")[0], e) for e in atoms]

    def read(self) -> None:
        """Bind each Python variable to what its mutable IR variables hold now."""
        context, variables = self.context, dict(self.before)
        for name, slots in self.slots.items():
            variables[name] = rebuild(self.forms[name], map(context.read, slots))
            for pair in zip(*map(views_in, (variables[name], self.forms[name])), strict=True):
                lengths = zip(pair[0].shape, pair[1].shape, strict=True)
                context.guesses |= {new: old for new, old in lengths if new != old}
        context.variables, context.reachable = variables, True

    def write(self) -> None:
        """End a round. If a variable now needs a wider type, the loop needs another try."""
        context, variables = self.context, self.context.variables
        if not context.reachable:
            return
        # A method or a closure may have changed a variable that the loop's own text does not.
        others = (name for name, old in self.before.items() if variables.get(name, old) is not old)
        self.names |= dict.fromkeys(others)
        values = self.arrays.kept(
            {name: variables[name] for name in self.names if name in variables}
        )
        forms = {name: self._widened(name, value) for name, value in values.items()}
        if _outlines(self.forms | forms) != _outlines(self.forms):
            self.forms, self.slots, self.settled = self.forms | forms, {}, False
        for name, slots in self.slots.items():
            atoms = leaves(context, values.get(name), self.forms[name])
            for slot, atom in zip(slots, atoms, strict=True):
                context.assign(slot, atom)

    def _widened(self, name: str, value: Value) -> Value:
        form = self.forms.get(name) or self.before.get(name)
        if self.arrays.is_remade(value):
            return Conflict(_REMADE, frozenset({self.arrays.site(name)}))
        if vectors := self.arrays.loaded_from_own(value):
            return Conflict(_REMADE, ownership.sites_of(*vectors))
        if form is None:
            form = value = or_unset(value)
        elif self._is_hash(form, value):
            return value
        elif isinstance(form, Number) and form.type.weak and isinstance(value, Vector):
            form = self._as_total(name, form, value)
        return ownership.from_earlier_round(unify(self.context, form, value), self.began)

    def _as_total(self, name: str, start: Number, total: Vector) -> Value:
        """After `total = 0`, `total += row` makes a vector. Any other number stays a number."""
        if getattr(self.before.get(name), "constant", None) is None:
            return start
        items = (
            self._as_total(name, start, e) if isinstance(e, Vector) else start for e in total.items
        )
        return Vector(tuple(items))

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


class _CarriedArrays:
    """A private array that a loop makes has the same memory in every round.

    So if the next round reads it, as after `x = x * 2`, it is first copied to a *room* of its own.
    """

    def __init__(self, context: Context) -> None:
        self._context, self._site, self._older = context, context.site, len(context.scratch)
        self._rooms: dict[Hashable, View] = {}

    def site(self, name: str) -> Hashable:
        return self._site, name.partition(" ")[0]

    def is_remade(self, value: Value) -> bool:
        return bool(buffers_in(value) & self._own() - self._in_rooms())

    def loaded_from_own(self, value: Value) -> list[Vector]:
        """Return the vectors that stand for such an array on some path."""
        vectors, own = (each for each in parts_of(value) if isinstance(each, Vector)), self._own()
        return [each for each in vectors if any(one.buffer in own for one in each.readings)]

    def kept(self, values: Variables) -> Variables:
        """Return the variables with each such array that is read again moved to its room."""
        names = [each for each in values if self.site(each) in self._context.in_memory]
        # A room may be about to be overwritten, so what is in one gets out of the way first.
        apart = {each: changed(values[each], self._out_of_rooms) for each in names}
        for name in names:
            others = [buffers_in(values[each]) for each in names if each != name]
            is_shared = any(buffers_in(values[name]) & self._own() & each for each in others)
            apart[name] = self._moved(name, apart[name], is_shared=is_shared)
        return values | apart

    def _own(self) -> set[ir.Buffer]:
        return set(self._context.scratch[self._older :])

    def _in_rooms(self) -> set[ir.Buffer]:
        return {buffer for each in self._rooms.values() for buffer in buffers_in(each)}

    def _out_of_rooms(self, part: Value) -> Value:
        is_there = isinstance(part, View) and buffers_in(part) & self._in_rooms()
        return (
            memory.kept(self._context, part, _CARRIED)
            if is_there and isinstance(part, View)
            else part
        )

    def _moved(self, name: str, value: Value, *, is_shared: bool) -> Value:
        context, places = self._context, count()

        def move(part: Value) -> Value:
            if not (isinstance(part, View) and part.shape and buffers_in(part) & self._own()):
                return part
            shape = memory.require_room(context, part.shape, _CARRIED)
            if (key := (name, next(places), part.dtype, shape)) not in self._rooms:
                self._rooms[key] = memory.allocate(
                    context, "private", name.partition(" ")[0], part.dtype, shape
                )
            room = self._rooms[key]
            context.read_only.pop(room.sources[0].buffer, None)
            filled = memory.copied_into(context, room, part)
            if is_shared or any(each.space != "private" for each in buffers_in(part)):
                reason = "which shares its elements with another array. Make it a .copy()."
                context.read_only[room.sources[0].buffer] = reason
            return filled

        return changed(value, move)


def _outlines(forms: Variables) -> dict[str, object]:
    return {name: outline(form) for name, form in forms.items()}


def _settle(context: Context, carried: _Carried, write: Callable[[], None]) -> None:
    """Call `write` to translate the loop until its types stop changing, and keep the last try."""
    frame, first_use = context.frame, len(context.uses)
    targets = (*context.open_breaks, *(each.returns for each in context.frames))
    records: list[list[Any]] = [*(each.edges for each in targets), frame.unset_reads]
    lengths = [len(record) for record in records]
    frame.settling += 1
    while not carried.settled:
        for record, length in zip(records, lengths, strict=True):
            del record[length:]
        with context.into() as draft:
            write()
    frame.settling -= 1
    context.draft.append(draft)
    ownership.check_uses(context, first_use, carried.began)
    if frame.unset_reads and not frame.settling:
        error, context.position = frame.unset_reads[0]
        raise error


def repeat_while(
    context: Context, test: Callable[[], ir.Atom], body: Callable[[], None], assigned: Iterable[str]
) -> None:
    carried, finished = _Carried(context, assigned), JumpTarget()

    def write() -> None:
        finished.edges.clear()
        with context.inside(ir.Block(finished.label, ())):
            carried.start()
            with context.repeating(ir.Loop(())):
                carried.read()
                _leave_unless(context, test(), finished)
                body()
                carried.write()

    _settle(context, carried, write)
    joins.resume(context, finished.edges, carried.before)


def _leave_unless(context: Context, truth: ir.Atom, target: JumpTarget) -> None:
    if truth != ir.Constant(True, BOOL):
        with context.inside(ir.If(context.emit("invert", truth), ())):
            context.jump(target, dict(context.variables))
        context.reachable = isinstance(truth, ir.Variable)


def repeat(
    context: Context, source: Iteration | PushIterator, rounds: Rounds, hint: str = "index"
) -> None:
    """Emit the loop that does `rounds` for each item. `hint` names its counter."""
    if isinstance(source, PushIterator):
        source.run(rounds)
    elif rounds.must_unroll:
        number = rounds_to_unroll(context, source)
        _unrolled(context, source._replace(length=integer(number), unrolled=number), rounds)
    elif source.unrolled is None:
        _counted(context, source, rounds, hint)
    else:
        _unrolled(context, source, rounds)


def _counted(context: Context, iteration: Iteration, rounds: Rounds, hint: str) -> None:
    carried, position = _Carried(context, rounds.assigned), context.position
    # With the same rounds in all work-items, a loop that strides over the launch suits SIMD lanes.
    length, last = iteration.striding or (iteration.length, None)
    start, stop, step = iteration.counting or Counting(integer(0), length, 1)

    def write() -> None:
        counter, finished = ir.Variable(hint, INT64), ir.Label()
        carried.start()
        context.position = position
        with (
            context.inside(ir.Block(finished, ())),
            context.repeating(ir.For(counter, start, stop, step, ())),
        ):
            carried.read()
            item = python_int(counter) if iteration.counting else iteration.item(counter)
            if last and isinstance(item, Number):
                context.exit_if(context.emit("less_equal", last, item.atom), finished)
            rounds.body(item)
            carried.write()
            if abs(step) > 1:  # leave now if one more step would wrap round and miss the stop
                limits = (
                    (INT64.highest - step, counter) if step > 0 else (counter, INT64.lowest - step)
                )
                context.exit_if(context.emit("less", *limits), finished)

    _settle(context, carried, write)
    carried.read()


def _unrolled(context: Context, iteration: Iteration, rounds: Rounds) -> None:
    before, finished = dict(context.variables), JumpTarget()
    with context.inside(ir.Block(finished.label, ())):
        for index in map(integer, range(iteration.unrolled or 0)):
            if context.reachable:
                _leave_unless(context, context.emit("less", index, iteration.length), finished)
            if context.reachable:
                rounds.body(iteration.item(index))
        joins.fall_into(context, finished)
    joins.resume(context, finished.edges, before)
