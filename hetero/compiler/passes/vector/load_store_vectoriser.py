"""Merges the loads or stores of neighbouring elements, such as a row's, into vector accesses.

On a GPU, the first element must be aligned to the size of the vector.

In SIMD lanes there are two cases. The accesses may together cover a stretch of memory with no gaps,
as `a[2 * i]` and `a[2 * i + 1]` do, and then they become one wide access. Otherwise, each lane
accesses a short vector at its own address. In both cases, shuffles separate the values after a
load, or put them together before a store.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from hetero.compiler.analysis.affine import Affine
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter, integer
from hetero.compiler.ir.types import FLOAT32
from hetero.compiler.ir.walk import definitions, lanes_of, scratch_buffers
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.strides import WIDEST_VECTOR, StrideSpecialisation, StrideSpecialisations

_WIDTHS = (4, 2)


class NeighbourKey(NamedTuple):
    """Two accesses have the same key if they are of one kind, and a constant distance apart."""

    kind: type
    step: int
    terms: frozenset[object]


Neighbourhoods = dict[NeighbourKey, dict[int, ir.Access]]


@optimisation
def merge_accesses(body: ir.Body, compilation: Compilation) -> ir.Body:
    strides = dict(compilation.strides)
    if not compilation.target.lanes:  # each local array starts where a vector may
        arrays = (each for each in scratch_buffers(body) if each.space == "local")
        strides |= dict.fromkeys(arrays, StrideSpecialisation(alignment=WIDEST_VECTOR))
    return _Merging(body, strides, _is_plain).run(body)


@optimisation
def merge_atomics(body: ir.Body, compilation: Compilation) -> ir.Body:
    """Adding to a vector's elements takes a GPU that can do so no longer than adding to one."""
    if not compilation.target.adds_vectors or compilation.precision == "exact":
        return body
    return _Merging(body, compilation.strides, _is_blind_sum).run(body)


class _Merging(Rewriter):
    def __init__(
        self,
        body: ir.Body,
        known_strides: StrideSpecialisations,
        may_merge: Callable[[ir.Access], bool],
    ) -> None:
        super().__init__()
        self.known_strides, self.may_merge = known_strides, may_merge
        self.definitions = definitions(body)
        self.affine = Affine(body)
        self.groups: dict[ir.Statement, list[ir.Access]] = {}  # in the order of their addresses
        # A merged access takes the place of its group's first load, or of its last store.
        self.leaders: set[ir.Statement] = set()

    def run(self, body: ir.Body) -> ir.Body:
        for neighbours in self._neighbourhoods(body):
            order = list(neighbours.values())
            for group in self._groups(neighbours):
                self.groups |= dict.fromkeys(group, group)
                pick = min if isinstance(group[0], ir.Load) else max
                self.leaders.add(pick(group, key=order.index))
        return super().run(body)

    def rewrite(self, statement: ir.Statement) -> None:
        if statement not in self.groups:
            super().rewrite(statement)
        elif statement in self.leaders and isinstance(statement, ir.Access):
            self._merged(statement, self.groups[statement])

    def _merged(self, leader: ir.Access, group: list[ir.Access]) -> None:
        *own, shared = self._apart(leader.indices[0])
        indices = (*own, self.emit("subtract", shared, group.index(leader), cannot_wrap=not own))
        type = leader.buffer.type.with_lanes(len(group) * lanes_of(leader))
        if isinstance(leader, ir.Store):
            values = [each.value for each in group if isinstance(each, ir.Store)]
            value = self.emit("columns" if own else "vector", *values, type=type)
            self.add(replace(leader, indices=indices, value=value, step=1))
            return
        if isinstance(leader, ir.Atomic):
            terms = [each.values[0] for each in group if isinstance(each, ir.Atomic)]
            vector = self.emit("vector", *terms, type=type)
            self.add(replace(leader, indices=indices, values=(vector,)))
            return
        whole = ir.Variable(leader.buffer.name, type)
        self.add(ir.Load(leader.buffer, indices, whole))
        for place, load in enumerate(group):
            assert isinstance(load, ir.Load)
            self.add(ir.Assign(load.target, "column" if own else "part", (whole, integer(place))))

    def _apart(self, index: ir.Atom) -> list[ir.Atom]:
        """Split an index into a part that differs between lanes, and a scalar part that they share.

        For an index without lanes, the list has only the scalar part.
        """
        if index.type.lanes == 1:
            return [index]
        made = self.definitions.get(index)
        if made and made.operation == "add" and _is_settled(made):
            shared, own = sorted(made.operands, key=lambda each: each.type.lanes)
            if shared.type.lanes == 1:
                return [own, shared]
        return [index, integer(0)]

    def _neighbourhoods(self, body: ir.Body) -> Iterator[dict[int, ir.Access]]:
        """Yield sets of accesses that are a constant distance apart, and may move to one place.

        Each set is a dict whose keys are the constant parts of the indices: `a[i]` and `a[i + 1]`
        have the keys 0 and 1.
        """
        open: dict[ir.Buffer, Neighbourhoods] = defaultdict(dict)
        for statement in (*body, ir.Barrier()):
            if not isinstance(statement, ir.Assign | ir.Access):
                yield from (each for buffer in open.values() for each in buffer.values())
                open.clear()
            elif isinstance(statement, ir.Access):
                terms, own = dict(self.affine.terms(statement.indices[0])), open[statement.buffer]
                offset = terms.pop(None, 0)
                key = NeighbourKey(type(statement), statement.step, frozenset(terms.items()))
                if not _may_pass(key, offset, own, is_mergeable=self.may_merge(statement)):
                    yield from own.values()
                    own.clear()
                if self.may_merge(statement):
                    own.setdefault(key, {}).setdefault(offset, statement)

    def _groups(self, neighbours: dict[int, ir.Access]) -> Iterator[list[ir.Access]]:
        left = dict(neighbours)
        for offset in sorted(neighbours):
            for width in self._widths(left[offset]) if offset in left else ():
                if all(offset + place in left for place in range(width)):
                    yield [left.pop(offset + place) for place in range(width)]
                    break

    def _widths(self, first: ir.Access) -> list[int]:
        size = first.buffer.type.bits // 8
        if first.indices[0].type.lanes > 1:
            is_flat = first.buffer.space == "global" and not first.buffer.blocks
            return [width for width in _WIDTHS if is_flat and width * size <= WIDEST_VECTOR]
        if lanes_of(first) > 1:
            return [first.step] if first.step > 1 else []
        if first.buffer not in self.known_strides:
            return []
        own = self.known_strides[first.buffer]
        passed = (each for each in first.buffer.strides if isinstance(each, ir.Input))
        strides: dict[ir.Atom, int] = dict.fromkeys(passed, max(own.alignment // size, 1))
        divisor = self.affine.divisor(first.indices[0], strides)
        alignment = math.gcd(own.alignment, size * divisor, WIDEST_VECTOR)
        return [width for width in _WIDTHS if own.alignment and alignment % (width * size) == 0]


def _may_pass(
    key: NeighbourKey, offset: int, earlier: Neighbourhoods, *, is_mergeable: bool
) -> bool:
    """Whether an access may change places with the `earlier` accesses to its buffer.

    Merging needs that, since it moves loads to an earlier place, and stores to a later one.
    """
    if all(each.kind is ir.Load for each in (key, *earlier)):
        return True
    stored = earlier.get(key._replace(kind=ir.Store) if key.kind is ir.Load else key, {})
    are_in_step = all(each._replace(kind=key.kind) == key for each in earlier)
    return is_mergeable and are_in_step and offset not in stored


def _is_plain(access: ir.Access) -> bool:
    return access.mask is None and isinstance(access, ir.Load | ir.Store)


def _is_blind_sum(access: ir.Access) -> bool:
    is_sum = isinstance(access, ir.Atomic) and access.operation == "add" and not access.target
    return is_sum and (access.buffer.type, access.buffer.space) == (FLOAT32, "global")


def _is_settled(made: ir.Assign) -> bool:
    return not any(each.mutable for each in made.operands)
