"""Scalar promotion: an element that a loop keeps updating is held in a variable meanwhile.

    for p in range(n):                  total = out[i]
        out[i] += a[i, p]               for p in range(n): total += a[i, p]
                                        out[i] = total

No other array can be touching that element. Arrays that are written share nothing, and one that is
only read is copied first. But the new store also runs if the old one never does, so it must not
undo the work of another work-item.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, takewhile

from hetero.compiler.analysis.affine import split_index
from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.analysis.integers.symbolic import Formula
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, Rewriter, unfinished
from hetero.compiler.ir.walk import accesses_by_buffer, contains, escaping_labels, walk
from hetero.compiler.passes.canonical.hoisting import Hoisting
from hetero.compiler.passes.manager import Compilation, optimisation

Indices = tuple[Formula, ...]
_Elements = dict[Indices, list[ir.Access]]  # the accesses to each element of one array

_MOST_ELEMENTS = 16  # of one array


@optimisation
def promote_elements(body: ir.Body, compilation: Compilation) -> ir.Body:
    assert compilation.ranges
    if not stores_in_loops(body) or may_communicate(compilation.with_body(body)):
        return body
    return _Promotion(body, compilation.ranges).run(body)


def stores_in_loops(body: ir.Body) -> bool:
    return any(isinstance(each, ir.For) and contains(each.body, ir.Store) for each in walk(body))


def may_communicate(function: ir.Function) -> bool:
    """Whether a work-item may rightly read what another has written during the launch."""
    atomics = [each for each in walk(function.body) if isinstance(each, ir.Atomic)]
    plain = {each.buffer for each in walk(function.body) if isinstance(each, ir.Load | ir.Store)}
    return bool(function.group) or any(each.target or each.buffer in plain for each in atomics)


def are_apart(first: Indices, second: Indices) -> bool:
    return any((one - other).value for one, other in zip(first, second, strict=True))


class _Promotion(Rewriter):
    def __init__(self, body: ir.Body, ranges: Ranges) -> None:
        super().__init__()
        self._ranges, self._all = ranges, accesses_by_buffer(body)
        self._held: dict[ir.Statement, ir.Variable] = {}  # for each access that has been promoted
        self._moved: set[ir.Statement] = set()
        self._stored: dict[tuple[ir.Buffer, Indices], ir.Store] = {}  # on every path to this place

    def run(self, body: ir.Body) -> ir.Body:
        """Unlike `Rewriter.run`, this copies no statement, so the analysis still knows them."""
        outer, self._stored = self._stored, dict(self._stored)
        with self.into() as draft:
            for statement in body:
                self.position = statement.position
                self.rewrite(statement)
        self._stored = outer
        return tuple(unfinished(draft))

    def rewrite(self, statement: ir.Statement) -> None:
        if variable := self._held.get(statement):
            if isinstance(statement, ir.Load):
                self.assign(statement.target, variable)
            elif isinstance(statement, ir.Store):
                self.assign(variable, statement.value)
        elif isinstance(statement, ir.For) and not escaping_labels(statement.body):
            self._loop(statement)
        elif statement not in self._moved:
            self.draft.append(self._ranges.with_bodies(statement, self.run))
            if isinstance(statement, ir.Store):
                self._stored[statement.buffer, self._indices(statement)] = statement

    def _loop(self, loop: ir.For) -> None:
        arrays = list(self._updated_arrays(loop))
        if not arrays:
            self.draft.append(self._ranges.with_bodies(loop, self.run))
            return
        before = Hoisting([loop], self._ranges.facts_at[loop], self._ranges)
        free = [
            each for each in arrays if all(self._is_free(e, loop, before) for e in each.values())
        ]
        if free:
            self._promote(loop, free, before)
            return
        # Otherwise the loop must run, and every round must store to the element.
        inside = Hoisting([loop], self._ranges.facts_at[loop.body[0]], self._ranges)
        certain = [
            each for each in arrays if all(_is_certain(e, loop, inside) for e in each.values())
        ]
        if not certain:
            self._promote(loop, [], before)
            return
        with self.into() as draft:
            self._promote(loop, certain, inside)
        self.add(ir.If(has_rounds(self, loop), tuple(unfinished(draft))))

    def _updated_arrays(self, loop: ir.For) -> Iterator[_Elements]:
        """The arrays that the loop writes, if its accesses are to a few distinct elements."""
        for buffer, accesses in accesses_by_buffer(loop.body).items():
            is_written = any(isinstance(each, ir.Store) for each in accesses)
            if buffer.space == "global" and is_written and accesses[0] not in self._held:
                elements: _Elements = defaultdict(list)
                for each in accesses:
                    elements[self._indices(each)].append(each)
                pairs = combinations(elements, 2)
                if len(elements) <= _MOST_ELEMENTS and all(are_apart(*pair) for pair in pairs):
                    yield elements

    def _is_free(self, accesses: list[ir.Access], loop: ir.For, before: Hoisting) -> bool:
        """Whether the element may be loaded and stored, whether or not the loop touches it."""
        first = accesses[0]
        if (first.buffer, self._indices(first)) in self._stored:
            return True
        earlier = takewhile(lambda each: each is not first, walk(loop.body))
        tests = (each for each in earlier if isinstance(each, ir.If))
        if not before.can_reach(first) or not all(map(self._ranges.is_open, tests)):
            return False
        if self._is_divided_up(first.buffer):
            return True
        # If this store never runs in one work-item, it never runs in any.
        is_shared = any(isinstance(e, ir.Store) and e in accesses for e in self._in_all_items(loop))
        inner = set(walk(loop.body))
        return is_shared and all(each in inner for each in self._all[first.buffer])

    def _is_divided_up(self, buffer: ir.Buffer) -> bool:
        """Whether each work-item keeps to its own part of an array, as `out[i, ...]` does."""
        ids = self._ranges.ids
        axes = zip(*map(self._indices, self._all[buffer]), strict=True)
        steps = (split_index(axis[0], ids).constant_steps for axis in axes if len({*axis}) == 1)
        return {id for each in steps if len(each) == 1 for id in each} == {*ids}

    def _in_all_items(self, loop: ir.For) -> Iterator[ir.Statement]:
        """The statements that the loop runs equally often in every work-item."""
        if all(self._ranges.formula(end).is_fixed for end in (loop.start, loop.stop)):
            for statement in loop.body:
                yield statement
                if isinstance(statement, ir.For):
                    yield from self._in_all_items(statement)

    def _promote(self, loop: ir.For, arrays: list[_Elements], hoisting: Hoisting) -> None:
        stores = []
        for accesses in (each for elements in arrays for each in elements.values()):
            first, buffer = accesses[0], accesses[0].buffer
            indices = self._stored.get((buffer, self._indices(first)), first).indices
            moved = [each for each in hoisting.sources(indices) if each not in self._moved]
            self.draft += moved
            self._moved.update(moved)
            self.add(ir.Load(buffer, indices, value := ir.Variable(buffer.name, buffer.type)))
            variable = self.variable(buffer.name, value)
            self._held |= dict.fromkeys(accesses, variable)
            written = [each for each in accesses if isinstance(each, ir.Store)]
            stores += [(replace(each, indices=indices), variable) for each in written[:1]]
        self.draft.append(self._ranges.with_bodies(loop, self.run))
        for store, variable in stores:
            self.draft.append(replace(store, value=self.read(variable)))

    def _indices(self, access: ir.Access) -> Indices:
        return tuple(map(self._ranges.formula, access.indices))


def has_rounds(builder: Builder, loop: ir.For) -> ir.Atom:
    return builder.emit("less", *(loop.start, loop.stop)[:: 1 if loop.step > 0 else -1])


def _is_certain(accesses: list[ir.Access], loop: ir.For, inside: Hoisting) -> bool:
    is_stored = any(isinstance(each, ir.Store) and each in loop.body for each in accesses)
    return is_stored and not contains(loop.body, ir.Fail) and inside.can_reach(accesses[0])
