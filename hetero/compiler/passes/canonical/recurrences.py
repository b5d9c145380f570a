"""Keeps in variables the values that a loop stores and then loads again.

In `out[i, p] = out[i, p - 1] + x[i, p]`, each round loads what the one before has stored. A carried
variable can bring that value instead, which leaves only one load, before the first round. This is
known as predictive commoning.
"""

from dataclasses import replace

from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, Rewriter, freeze
from hetero.compiler.ir.nodes import operands
from hetero.compiler.ir.walk import clone, target, walk, with_bodies
from hetero.compiler.passes.canonical.promotion import (
    Indices,
    are_apart,
    has_rounds,
    may_communicate,
    stores_in_loops,
)
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.passes.scalar.forwarding import forwarded, without_dead_stores
from hetero.compiler.passes.scalar.simplify import simplified


@optimisation
def forward_stores(body: ir.Body, compilation: Compilation) -> ir.Body:
    """A load of what has just been stored takes that value, and an overwritten store goes."""
    stored = [each.buffer for each in walk(body) if isinstance(each, ir.Store)]
    is_read_back = any(isinstance(each, ir.Load) and each.buffer in stored for each in walk(body))
    if not is_read_back or may_communicate(compilation.with_body(body)):
        return body
    return without_dead_stores(simplified(forwarded(body)))


@optimisation
def carry_stored_values(body: ir.Body, compilation: Compilation) -> ir.Body:
    function = compilation.with_body(body)
    loops = (each for each in walk(body) if isinstance(each, ir.For))
    if not stores_in_loops(body) or may_communicate(function) or not any(map(_pairs, loops)):
        return body
    assert compilation.ranges
    known = compilation.ranges.assumptions.closed()
    return simplified(_Recurrences(Ranges(function, known)).run(body))


def _pairs(loop: ir.For) -> list[tuple[ir.Load, ir.Store]]:
    """Each load at the start of a round, with each later store to its array outside a branch."""
    loads: list[ir.Load] = []
    pairs, is_start = [], True
    for each in loop.body:
        if isinstance(each, ir.Store):
            pairs += [(load, each) for load in loads if load.buffer is each.buffer]
        elif isinstance(each, ir.Load) and is_start:
            loads.append(each)
        is_start &= not each.body_fields
    return pairs


class _Recurrences(Rewriter):
    def __init__(self, ranges: Ranges) -> None:
        super().__init__()
        self._ranges = ranges

    def rewrite(self, statement: ir.Statement) -> None:
        if not isinstance(statement, ir.For) or statement not in self._ranges.facts_at:
            super().rewrite(statement)
            return
        reads: dict[ir.Statement, ir.Statement] = {}
        updates = []
        for load, store in _pairs(statement):
            address = _address(load, statement)
            if address is not None and load not in reads and self._feeds(store, load, statement):
                variable = first_value(self, statement, address, load)
                reads[load] = ir.Assign(load.target, "copy", (variable,), position=load.position)
                updates.append(ir.Assign(variable, "copy", (store.value,), position=store.position))
        body = (*(reads.get(each, each) for each in statement.body), *updates)
        self.draft.append(with_bodies(replace(statement, body=body), self.run))

    def _feeds(self, store: ir.Store, load: ir.Load, loop: ir.For) -> bool:
        """Whether the load always gets what the store has written in the round before."""
        writes = [e for e in walk(loop.body) if isinstance(e, ir.Store) and e.buffer is load.buffer]
        if store.value.mutable or not all(each in self._ranges.facts_at for each in writes):
            return False
        earlier = set(walk(loop.body[: loop.body.index(load)]))
        later = set(walk(loop.body[loop.body.index(store) + 1 :]))
        now, next_round = (self._indices(load, loop, rounds) for rounds in (0, 1))
        return (
            next_round == self._indices(store, loop, 0)
            and all(are_apart(now, self._indices(e, loop, 0)) for e in writes if e in earlier)
            and all(are_apart(next_round, self._indices(e, loop, 0)) for e in writes if e in later)
            and self._is_polynomial(now, loop)
        )

    def _indices(self, access: ir.Access, loop: ir.For, rounds: int) -> Indices:
        """The indices that an access has this many rounds later, if they are linear."""
        counter = self._ranges.factor(loop.target)
        values = map(self._ranges.formula, access.indices)
        return tuple(each + each.split(counter)[0] * (rounds * loop.step) for each in values)

    def _is_polynomial(self, indices: Indices, loop: ir.For) -> bool:
        """Whether the indices are linear in the counter, and nothing else in them changes."""
        counter = self._ranges.factor(loop.target)
        outer = {each for one in walk(loop.body) for each in operands(one)}
        outer -= set(map(target, walk([loop])))
        fixed = {
            symbol
            for each in outer
            if each.type.is_integer and not each.mutable
            for symbol in self._ranges.formula(each).symbols()
        }
        parts = (part for each in indices for part in each.split(counter))
        return all(symbol in fixed for each in parts for symbol in each.symbols())


def first_value(builder: Builder, loop: ir.For, address: ir.Body, load: ir.Load) -> ir.Variable:
    """Make a variable with what a load gets in the loop's first round, if there is such a round."""
    first = replace(load.target, mutable=True, is_join=True)
    renamed: dict[ir.Atom, ir.Atom] = {loop.target: loop.start}
    with builder.into() as loaded:
        builder.draft += clone((*address, load), renamed)
        builder.assign(first, renamed[load.target])
    with builder.into() as unused:
        builder.assign(first, 0)
    builder.add(ir.If(has_rounds(builder, loop), freeze(loaded), freeze(unused)))
    return builder.variable(first.hint, builder.read(first))


def _address(load: ir.Load, loop: ir.For) -> ir.Body | None:
    """The statements of the loop that compute a load's indices, if all are plain arithmetic."""
    needed, found = set(load.indices), []
    for each in reversed(loop.body[: loop.body.index(load)]):
        if target(each) in needed:
            needed.update(operands(each))
            found.append(each)
    is_plain = all(isinstance(each, ir.Assign) for each in found)
    return tuple(found[::-1]) if is_plain and not any(each.mutable for each in needed) else None
