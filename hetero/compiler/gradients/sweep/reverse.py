"""The reverse sweep, which writes the adjoint of a work-item's code.

Nothing is stored between the kernel and its adjoint. The adjoint of a body runs that body again,
without its writes, and then goes through its statements backwards. A branch or a loop does the
same for the body inside it. Whatever turns out not to be needed is pruned afterwards.

The adjoint of a load is an atomic add, and that of a store is an exchange with zero. Later steps
make plain accesses of those that need no atomics.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any, NamedTuple

from hetero.compiler.gradients.form.functional import (
    Arm,
    Atoms,
    Conditional,
    FoldLoop,
    Liveness,
    Names,
    Variables,
    alike,
    copied,
    duplicate,
    is_write,
    origin_of,
    rewritten,
    written_in,
    zero,
)
from hetero.compiler.gradients.interface import NoAdjointError
from hetero.compiler.gradients.sweep.adjoints import Adjoint, AdjointBuilder
from hetero.compiler.gradients.sweep.checkpoints import Checkpoints
from hetero.compiler.gradients.sweep.collectives import collective_adjoint
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.ir.types import FLOAT64, INT64
from hetero.compiler.ir.walk import contains, walk

Seeds = Iterable[tuple[ir.Atom, Adjoint | None]]


def refuse_old_value(position: ir.Position | None) -> NoAdjointError:
    return NoAdjointError(
        "the gradient needs the value that this atomic returns, which depends on the order of the "
        "work-items. Store such values in one kernel, and use them in the next.",
        position,
    )


def without_writes(body: ir.Body) -> ir.Body:
    def change(statement: ir.Statement) -> ir.Body:
        if isinstance(statement, ir.Atomic) and statement.target:  # a mark of what is needed
            place = statement.buffer, statement.indices
            return (ir.Load(*place, statement.target, position=statement.position),)
        return () if is_write(statement) or isinstance(statement, ir.Barrier) else (statement,)

    return rewritten(as_values(body), change)


def as_values(body: ir.Body) -> ir.Body:
    """Drop what only says how to differentiate."""

    def change(statement: ir.Statement) -> ir.Body:
        if isinstance(statement, ir.Assign) and statement.operation == "differentiate_as":
            return (replace(statement, operation="copy", operands=statement.operands[:1]),)
        return (statement,)

    return rewritten(body, change)


class _Round(NamedTuple):
    """The adjoint of one round of a loop. `body` has the round itself first."""

    names: Names  # for the loop's own variables
    body: ir.Body
    incoming: dict[int, ir.Variable]  # the adjoint of some results, by their places
    outgoing: dict[int, ir.Atom]  # that of the params in those places
    outer: dict[ir.Atom, ir.Atom]  # what it adds to the adjoints of values from outside the loop


class ReverseSweep(AdjointBuilder):
    """`shadows` has the array of adjoints for each array that needs one.

    A store to an array in `read_only` leaves its shadow as it is, for a later step to clear. An
    array in `starts` has only a part of its shadow, which begins at those indices.
    """

    def __init__(
        self,
        axes: Sequence[ir.Axis],
        varied: Collection[object],
        shadows: Mapping[ir.Buffer, ir.Buffer],
        read_only: Collection[ir.Buffer],
        starts: Mapping[ir.Buffer, Sequence[int]],
        *,
        sums_widely: bool,
    ) -> None:
        super().__init__()
        self._axes, self._varied, self._shadows = axes, varied, shadows
        self._read_only, self._starts = read_only, starts
        self._sums_widely = sums_widely
        self._parts: dict[ir.Atom, list[Adjoint]] = defaultdict(list)

    def sweep(self, body: ir.Body, seeds: Seeds) -> dict[ir.Atom, ir.Atom]:
        """Emit the adjoint of a body. Return what it adds to those of the values from outside."""
        outer, self._parts = self._parts, defaultdict(list)
        self.draft += without_writes(body)
        self._send(seeds)
        for statement in reversed(body):
            self.position = statement.position
            _RULES.get(type(statement), _nothing)(self, statement)
        found = {each: self.settled(self._take(each), each) for each in list(self._parts)}
        self._parts = outer
        return found

    def _send(self, seeds: Seeds) -> None:
        for atom, adjoint in seeds:
            if adjoint and self._is_varied(atom):
                self._parts[atom].append(adjoint)

    def _send_values(self, values: Iterable[tuple[ir.Atom, ir.Atom]]) -> None:
        self._send((atom, self.guarded(value)) for atom, value in values)

    def _take(self, atom: Any) -> Adjoint | None:
        return self.total(self._parts.pop(atom, ()))

    # --- simple statements

    def _assign(self, statement: ir.Assign) -> None:
        if adjoint := self._take(statement.target):
            places = [(k, e) for k, e in enumerate(statement.operands) if self._is_varied(e)]
            self._send((atom, self.through(statement, place, adjoint)) for place, atom in places)

    def _is_varied(self, atom: ir.Atom) -> bool:
        return origin_of(atom) in self._varied

    def _load(self, load: ir.Load) -> None:
        if (adjoint := self._take(load.target)) and load.buffer in self._shadows:
            value = self.settled(adjoint, load.target)
            pairs = zip_longest(load.indices, self._starts.get(load.buffer, ()), fillvalue=0)
            indices = tuple(self.emit("add", *each, cannot_wrap=True) for each in pairs)
            self.add(ir.Atomic(self._shadows[load.buffer], indices, "add", (value,)))

    def _store(self, store: ir.Store) -> None:
        if store.buffer in self._read_only:
            taken = self.fetch(self._shadows[store.buffer], *store.indices)
            self._send_values([(store.value, taken)])
        elif shadow := self._shadows.get(store.buffer):
            taken = ir.Variable(shadow.name, shadow.type)
            self.add(ir.Atomic(shadow, store.indices, "exchange", (zero(shadow.type),), taken))
            self._send_values([(store.value, taken)])

    def _atomic(self, atomic: ir.Atomic) -> None:
        if self._take(atomic.target):
            raise refuse_old_value(atomic.position)
        if not (shadow := self._shadows.get(atomic.buffer)):
            return
        if atomic.operation != "add":
            raise NoAdjointError(
                "among atomics on floats, only ht.atomic_add has a gradient. Store the values, and "
                "take their min() or max(); or make the result a constant, with ht.stop_gradient.",
                atomic.position,
            )
        self._send_values([(atomic.values[0], self.fetch(shadow, *atomic.indices))])

    def _barrier(self, barrier: ir.Barrier) -> None:
        self.add(barrier)

    def _collective(self, statement: ir.Collective) -> None:
        if adjoint := self._take(statement.target):
            given = self.settled(adjoint, statement.target)
            value = collective_adjoint(self, self._axes, statement, given)
            self._send_values([(statement.value, value)])

    # --- branches and loops

    def _is_idle(self, statement: ir.Statement, adjoints: Iterable[Adjoint | None]) -> bool:
        writes_shadowed = not written_in((statement,)).isdisjoint(self._shadows)
        return not (any(adjoints) or writes_shadowed or contains([statement], ir.Barrier))

    def _swept(
        self, arm: Arm, adjoints: Iterable[Adjoint | None], names: Names
    ) -> dict[ir.Atom, ir.Atom]:
        body = copied(arm.body, names)
        return self.sweep(body, zip((names.get(e, e) for e in arm.results), adjoints, strict=True))

    def _branch(self, branch: Conditional) -> None:
        adjoints = [self._take(each) for each in branch.outputs]
        if self._is_idle(branch, adjoints):
            return
        sides = []
        for arm in Arm(branch.body, branch.results), Arm(branch.otherwise, branch.other_results):
            with self.into() as draft:
                sides.append((draft, self._swept(arm, adjoints, {})))
        atoms = list(dict.fromkeys(atom for _, found in sides for atom in found))
        arms = (
            Arm(tuple(draft), tuple(found.get(each, zero(each.type)) for each in atoms))  # type: ignore[arg-type]
            for draft, found in sides
        )
        self.position = branch.position
        self._send_values(zip(atoms, self.join(branch.condition, *arms), strict=True))

    def _loop(self, loop: FoldLoop) -> None:
        adjoints = [self._take(each) for each in loop.outputs]
        if self._is_idle(loop, adjoints):
            return
        one = self._round(loop, [place for place, each in enumerate(adjoints) if each])
        self.position = loop.position
        changing: dict[int, ir.Atom] = {}
        for place, variable in one.incoming.items():
            start = self.settled(adjoints[place], variable)
            if one.outgoing[place] is variable:  # a sum: each round gets the same adjoint
                self.assign(variable, start)
                self._send([(loop.inits[place], adjoints[place])])
            else:
                changing[place] = start
        if changing or _needs_order(one.body, self._shadows.values()):
            ends = self._backwards(loop, one, changing)
        else:
            ends = self._forwards(loop, one)
        receivers = [*(loop.inits[place] for place in changing), *one.outer]
        self._send_values(zip(receivers, ends, strict=True))

    def _round(self, loop: FoldLoop, places: list[int]) -> _Round:
        """Write the adjoint of a round. If it reaches more params than `places`, they join in."""
        names: Names = {each: duplicate(each) for each in (loop.counter, *loop.params)}
        incoming = dict(zip(places, alike(loop.params[each] for each in places), strict=True))
        with self.into() as draft:
            given = {place: self.guarded(each) for place, each in incoming.items()}
            adjoints = map(given.get, range(len(loop.params)))
            found = self._swept(Arm(loop.body, loop.results), adjoints, names)
        reached = {k: found.pop(names[e]) for k, e in enumerate(loop.params) if names[e] in found}
        if reached.keys() - incoming.keys():
            return self._round(loop, sorted({*places, *reached}))
        outgoing = {place: reached.get(place, zero(each.type)) for place, each in incoming.items()}
        return _Round(names, tuple(draft), incoming, outgoing, found)  # type: ignore[arg-type]

    def _forwards(self, loop: FoldLoop, one: _Round) -> Atoms:
        """Run the adjoints of the rounds in the loop's own order, which needs no checkpoints."""

        def named(atom: Any) -> Any:
            return one.names.get(atom, atom)

        state, sums = tuple(map(named, loop.params)), alike(one.outer)
        if self._sums_widely and loop.may_reorder:
            sums = tuple(ir.Variable(each.hint, FLOAT64) for each in sums)
        terms = map(self.convert, one.outer.values(), (each.type for each in sums))
        adding, totals = self.arm(lambda: map(self.plus, sums, terms))
        made = replace(
            loop,
            outputs=alike(state + sums),
            counter=named(loop.counter),
            inits=(*loop.inits, *(zero(each.type) for each in sums)),
            params=state + sums,
            body=one.body + adding,
            results=(*map(named, loop.results), *totals),
            goes_on=named(loop.goes_on),
        )
        needed = Liveness((made,), [*_writes(one.body), *sums]).needed
        self.add(replace(made, may_reorder=needed.isdisjoint(state)))
        return tuple(map(self.convert, made.outputs[len(state) :], (e.type for e in one.outer)))

    def _backwards(self, loop: FoldLoop, one: _Round, changing: dict[int, ir.Atom]) -> Atoms:
        rounds, places = self._rounds_of(loop), _needed_state(loop, one)
        saved = Checkpoints(self, rounds, [loop.inits[e] for e in places]) if places else None

        def counter_at(number: ir.Atom) -> ir.Atom:
            distance = self.emit("multiply", number, loop.step, cannot_wrap=True)
            value = self.emit("add", self.convert(loop.start, INT64), distance, cannot_wrap=True)
            return self.convert(value, loop.counter.type)

        def advance(number: ir.Atom, state: Atoms) -> list[ir.Atom]:
            names: Names = dict(zip((loop.params[each] for each in places), state, strict=True))
            names[loop.counter] = counter_at(number)
            self.draft += without_writes(copied(loop.body, names))
            return [names.get(loop.results[each], loop.results[each]) for each in places]

        def undo(done: ir.Atom, carried: Variables) -> list[ir.Atom]:
            number = self.emit("subtract", self.emit("subtract", rounds, 1), done, cannot_wrap=True)
            values: dict[Any, ir.Atom] = {one.names[loop.counter]: counter_at(number)}
            state = saved.state_at(number, advance) if saved else ()
            values |= zip((one.names[loop.params[e]] for e in places), state, strict=True)
            values |= zip(map(one.incoming.get, changing), carried, strict=False)
            for variable, value in values.items():
                self.assign(variable, value)
            self.draft += one.body
            sums = map(self.plus, carried[len(changing) :], one.outer.values())
            return [*(one.outgoing[place] for place in changing), *sums]

        inits = [*changing.values(), *(zero(each.type) for each in one.outer)]
        return self.repeat(integer(0), rounds, inits, undo)

    def _rounds_of(self, loop: FoldLoop) -> ir.Atom:
        if loop.stop is None or loop.goes_on is not None:
            return loop.outputs[0]
        ends = [self.convert(each, INT64) for each in (loop.stop, loop.start)]
        distance = self.emit("subtract", *(ends if loop.step > 0 else reversed(ends)))
        reach = self.emit("add", distance, abs(loop.step) - 1)
        return self.emit("floor_divide", reach, abs(loop.step))


def _nothing(sweep: ReverseSweep, statement: ir.Statement) -> None:
    """The rule of a statement that has no effect on floats."""


def _writes(body: ir.Body) -> list[Any]:
    return list(filter(is_write, walk(body)))


def _needs_order(body: ir.Body, shadows: Collection[ir.Buffer]) -> bool:
    """Whether the adjoints of a loop's rounds hand something to each other through memory."""
    writes = [each for each in _writes(body) if each.buffer in shadows]
    added = {each.buffer for each in writes}
    only_adds = all(isinstance(each, ir.Atomic) and each.operation == "add" for each in writes)
    loads = (each for each in walk(body) if isinstance(each, ir.Load))
    return not only_adds or any(each.buffer in added for each in loads)


def _needed_state(loop: FoldLoop, one: _Round) -> list[int]:
    """The places of the params that the adjoint of a round needs, and of those that they need."""
    roots = [*_writes(one.body), *one.outgoing.values(), *one.outer.values()]
    roots += (each for each in walk(one.body) if isinstance(each, ir.Barrier))
    needed = Liveness(one.body, roots).needed
    direct = [each for each in loop.params if one.names[each] in needed]
    needed = Liveness(without_writes((replace(loop, goes_on=None),)), direct).needed
    return [place for place, each in enumerate(loop.params) if each in needed]


_RULES: dict[type, Any] = {
    ir.Assign: ReverseSweep._assign,
    ir.Load: ReverseSweep._load,
    ir.Store: ReverseSweep._store,
    ir.Atomic: ReverseSweep._atomic,
    ir.Barrier: ReverseSweep._barrier,
    ir.Collective: ReverseSweep._collective,
    Conditional: ReverseSweep._branch,
    FoldLoop: ReverseSweep._loop,
}
