"""Finds the variables that only count, and computes them from the counter of a `For`.

`while p < n: ...; p += 1` becomes `for p in range(p, n)`. And if each round of a `For` does
`place += step`, then `place` is its first value plus `step` times the number of rounds so far. The
range analysis can then prove that `a[place]` is in range.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from hetero.compiler.analysis.spinning import may_wait_for_others
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Draft, Rewriter
from hetero.compiler.ir.nodes import operands
from hetero.compiler.ir.types import INT64
from hetero.compiler.ir.walk import clone, definitions, escaping_labels, target, walk, with_bodies
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.passes.scalar.simplify import simplified

_LONGEST_STEP = 2**20


@optimisation
def count_loops(body: ir.Body, compilation: Compilation) -> ir.Body:
    if not any(isinstance(each, ir.Repeating) for each in walk(body)):
        return body
    counting = _Counting(body)
    result = counting.run(body)
    return simplified(result) if counting.has_changed else body


class _Induction(NamedTuple):
    """Each round reads `variable` into `value`, and later adds `sign * step` to it."""

    variable: ir.Variable
    read: ir.Assign
    step: ir.Atom
    sign: int

    @property
    def value(self) -> ir.Variable:
        return self.read.target


class _Bound(NamedTuple):
    """The loop goes on until `induction`, moving by `step`, gets to `limit + past`."""

    induction: _Induction
    limit: ir.Atom
    past: int
    step: int


class _Counting(Rewriter):
    def __init__(self, body: ir.Body) -> None:
        super().__init__()
        self.has_changed = False
        self._written = {e.buffer for e in walk(body) if isinstance(e, ir.Store | ir.Atomic)}

    def rewrite(self, statement: ir.Statement) -> None:
        statement = with_bodies(statement, self.run)
        if isinstance(statement, ir.For):
            self._for(statement)
        elif not (isinstance(statement, ir.Loop) and self._while(statement)):
            self.draft.append(statement)

    def _value_of(self, variable: ir.Variable) -> ir.Atom:
        """If the variable has just been set, it is not read, so that it may become dead code."""
        for each in reversed(self.draft):
            if isinstance(each, list) or each.body_fields:
                break
            if isinstance(each, ir.Assign) and each.target is variable:
                return self.read(variable) if each.operands[0].mutable else each.operands[0]
        return self.read(variable)

    def _for(self, loop: ir.For) -> None:
        inner = set(map(target, walk([loop])))
        closed: dict[ir.Statement, Draft] = {}
        for each in _inductions(loop.body) if abs(loop.step) == 1 else ():
            if each.variable.type == INT64 and each.step not in inner:
                first = self._value_of(each.variable)
                with self.into() as closed[each.read]:
                    rounds = self.emit("subtract", *(loop.target, loop.start)[:: loop.step])
                    moved = self.emit("multiply", rounds, each.step)
                    operation = "add" if each.sign > 0 else "subtract"
                    self.assign(each.value, self.emit(operation, first, moved))
        self.has_changed |= bool(closed)
        with self.inside(loop):
            self.draft += [closed.get(each, each) for each in loop.body]

    def _while(self, loop: ir.Loop) -> bool:
        """Write the loop as a `For` if only its test can end it. Return whether that was done."""
        place = next((n for n, each in enumerate(loop.body) if isinstance(each, ir.If)), None)
        if place is None or may_wait_for_others((loop,)):
            return False
        head, (test, *rest) = loop.body[:place], loop.body[place:]
        assert isinstance(test, ir.If)
        if test.otherwise or not test.body or not isinstance(test.body[-1], ir.Exit):
            return False
        invariant = self._invariant(head, loop)
        varying = tuple(each for each in head if each not in invariant)
        if escaping_labels(rest) or not all(isinstance(each, ir.Assign) for each in varying):
            return False
        inner = set(map(target, walk([*varying, *rest])))
        bound = _bound(test.condition, varying, list(_inductions((*varying, *rest))))
        if bound is None or bound.limit in inner:
            return False
        self.has_changed = True
        self.draft += invariant
        self._for(self._counted(bound, (*varying, *rest)))
        kept = {each: each for each in map(target, walk(loop.body)) if each and each.mutable}
        self.draft += clone((*varying, *test.body), kept)
        return True

    def _invariant(self, head: ir.Body, loop: ir.Loop) -> list[ir.Statement]:
        """The statements before the test that do the same in every round, as `ends[i + 1]` does."""
        inner, found = set(map(target, walk(loop.body))), []
        for each in head:
            is_pure = isinstance(each, ir.Assign | ir.Index | ir.Fits) or (
                isinstance(each, ir.Load) and each.buffer not in self._written
            )
            result = target(each)
            if is_pure and inner.isdisjoint(operands(each)) and not (result and result.mutable):
                found.append(each)
                inner.discard(result)
        return found

    def _counted(self, bound: _Bound, body: ir.Body) -> ir.For:
        induction, limit, past, step = bound
        start = self.convert(self._value_of(induction.variable), INT64)
        stop = self.emit("add", self.convert(limit, INT64), past)
        if abs(step) > 1:  # the counter of a `For` must not wrap
            end = INT64.highest - step if step > 0 else INT64.lowest - step
            stop = self.emit("minimum" if step > 0 else "maximum", stop, end)
        counter = ir.Variable(induction.variable.hint, INT64)
        read = replace(induction.read, operation="convert", operands=(counter,))
        body = tuple(read if each is induction.read else each for each in body)
        return ir.For(counter, start, stop, step, body)


def _inductions(body: ir.Body) -> Iterator[_Induction]:
    """Yield the integer variables to which every round adds something, once."""
    assignments, made = Counter(map(target, walk(body))), definitions(body)
    for place, update in enumerate(body):
        if not isinstance(update, ir.Assign) or not (variable := update.target).mutable:
            continue
        moved = made.get(update.operands[0])
        if not moved or assignments[variable] > 1 or moved.operation not in ("add", "subtract"):
            continue
        sign = 1 if moved.operation == "add" else -1
        for value, step in (moved.operands, moved.operands[::-1])[: 1 + (sign > 0)]:
            read = made.get(value)
            is_read = read is not None and (read.operation, *read.operands) == ("copy", variable)
            if read and is_read and variable.type.kind == "i" and read in body[:place]:
                yield _Induction(variable, read, step, sign)


def _bound(leaves: ir.Atom, head: ir.Body, inductions: list[_Induction]) -> _Bound | None:
    """Match a test that ends the loop once a variable has counted up or down to some limit."""
    made, is_inverted = definitions(head), False
    while (test := made.get(leaves)) and test.operation == "invert":
        leaves, is_inverted = test.operands[0], not is_inverted
    if not test or test.operation not in ("less", "less_equal"):
        return None
    # The loop goes on while `low < high`, or `low <= high`.
    low, high = test.operands if is_inverted else test.operands[::-1]
    is_inclusive = (test.operation == "less_equal") == is_inverted
    for each in inductions:
        step = each.sign * int(each.step.value) if isinstance(each.step, ir.Constant) else 0
        counted, limit = (low, high) if step > 0 else (high, low)
        if counted is each.value and 0 < abs(step) <= _LONGEST_STEP:
            return _Bound(each, limit, is_inclusive * (1 if step > 0 else -1), step)
    return None
