"""Finds the integer counts that a loop raises at places which data chooses.

In `counts[i, x[i, p]] += 1`, two rounds may meet at one element. As an atomic addition that does no
harm, so threads can then share the loop.
"""

from collections import Counter

from hetero.compiler.analysis.loops.sources import DATA, Sources
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import operands
from hetero.compiler.ir.walk import accesses_by_buffer, walk, with_bodies

_Changes = dict[ir.Statement, ir.Body]


def with_atomic_tallies(body: ir.Body, sources: Sources, widest_bits: int) -> ir.Body:
    """The array must have no other accesses, since a plain load need not see an atomic's effect."""
    uses = Counter(atom for each in walk(body) for atom in operands(each))
    changes: _Changes = {}
    for buffer, accesses in accesses_by_buffer(body).items():
        is_count = buffer.type.is_integer and 32 <= buffer.type.bits <= widest_bits
        if is_count and buffer.space == "global":
            changes |= _tally(accesses, body, uses) if _is_scattered(accesses, sources) else {}

    def changed(statements: ir.Body) -> ir.Body:
        return tuple(
            new for each in statements for new in changes.get(each, [with_bodies(each, changed)])
        )

    return changed(body) if changes else body


def _is_scattered(accesses: list[ir.Access], sources: Sources) -> bool:
    is_pair = list(map(type, accesses)) == [ir.Load, ir.Store]
    indices = accesses[0].indices
    return is_pair and indices == accesses[1].indices and DATA in sources.of(*indices)


def _tally(pair: list[ir.Access], body: ir.Body, uses: Counter[ir.Atom]) -> _Changes:
    load, store = pair
    assert isinstance(load, ir.Load) and isinstance(store, ir.Store)
    arms = (arm for each in walk(body) for arm in ir.bodies(each))
    for each in next((arm for arm in arms if load in arm and store in arm), ()):
        if not (isinstance(each, ir.Assign) and each.target is store.value):
            continue
        others = tuple(atom for atom in each.operands if atom is not load.target)
        is_alone = uses[load.target] == uses[each.target] == len(others) == 1
        if each.operation == "add" and is_alone and not others[0].mutable:
            atomic = ir.Atomic(store.buffer, store.indices, "add", others, position=store.position)
            return {load: (), each: (), store: (atomic,)}
    return {}
