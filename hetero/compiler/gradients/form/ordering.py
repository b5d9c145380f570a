"""Finds which accesses of a work-item may come after one of its own writes to the same element.

Any other load gives what the array held before the launch, so an adjoint can simply repeat it.
"""

from collections.abc import Iterator
from typing import NamedTuple

from hetero.compiler.gradients.form.functional import Conditional, FoldLoop, is_write, rewritten
from hetero.compiler.gradients.form.indices import IndexReader, Terms, are_apart
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, freeze
from hetero.compiler.ir.nodes import bodies
from hetero.compiler.ir.walk import contains, definitions, walk

_MOST_PAIRS = 2**16  # for one array; past that, all of its accesses are taken to meet


class _Visit(NamedTuple):
    access: ir.Access
    time: int
    nesting: tuple[tuple[ir.Statement, int], ...]  # each statement round it, and which of its arms
    indices: list[Terms | None]  # None where the index is not known exactly


def after_writes(body: ir.Body, reader: IndexReader) -> set[ir.Access]:
    """The accesses that may touch an element which the launch has written before."""
    visits: dict[ir.Buffer, list[_Visit]] = {}
    for time, (access, nesting) in enumerate(_nested(body, ())):
        indices = [e.terms if e.is_exact else None for e in map(reader.linear, access.indices)]
        visits.setdefault(access.buffer, []).append(_Visit(access, time, nesting, indices))
    has_barriers, found = contains(body, ir.Barrier), set()
    for buffer, all_of in visits.items():
        writes = [each for each in all_of if is_write(each.access)]
        is_unknown = buffer.space != "global" or len(writes) * len(all_of) > _MOST_PAIRS
        for later in all_of:
            if is_unknown or any(_may_follow(e, later, reader, has_barriers) for e in writes):
                found.add(later.access)
    return found


def _nested(
    body: ir.Body, nesting: tuple[tuple[ir.Statement, int], ...]
) -> Iterator[tuple[ir.Access, tuple[tuple[ir.Statement, int], ...]]]:
    for statement in body:
        if isinstance(statement, ir.Access):
            yield statement, nesting
        for number, inner in enumerate(bodies(statement)):
            yield from _nested(inner, (*nesting, (statement, number)))


def _may_follow(write: _Visit, later: _Visit, reader: IndexReader, has_barriers: bool) -> bool:
    """With barriers the write may be another work-item's, whose ids and branches differ."""
    if are_apart(write.access.indices, later.access.indices, reader):
        return False
    pairs = zip(write.indices, later.indices, strict=True)
    same = [] if has_barriers else [a for a, b in pairs if a and a == b]
    settled: set[ir.Atom | None] = set()  # the counters that must be equal for the two to meet
    for (statement, arm), (other, other_arm) in zip(write.nesting, later.nesting, strict=False):
        if statement is not other:
            break
        if isinstance(statement, Conditional) and arm != other_arm:
            return has_barriers and write.time < later.time
        if isinstance(statement, FoldLoop):
            if not any(_decides(each, statement.counter, settled, reader) for each in same):
                return True
            settled.add(statement.counter)
    return write.time < later.time


def _decides(
    index: Terms, counter: ir.Atom, settled: set[ir.Atom | None], reader: IndexReader
) -> bool:
    """Whether each round of a loop gives the index another value."""
    keys = [key for key, _ in index]
    others = (key for key in keys if key is not counter and key not in settled)
    return counter in keys and all(e not in reader.definers or reader.is_fixed(e) for e in others)


def with_accumulations(body: ir.Body) -> ir.Body:
    """Turn `a[k] = a[k] + x` into an atomic add, whose adjoint only reads that of the element."""
    made, increments = definitions(body), dict[ir.Statement, ir.Body]()
    for statements in (body, *(inner for each in walk(body) for inner in bodies(each))):
        loads: dict[ir.Atom, ir.Load] = {}  # those whose arrays have not been written since
        for statement in statements:
            if isinstance(statement, ir.Load):
                loads[statement.target] = statement
            elif isinstance(statement, ir.Store) and statement.value in made:
                increments[statement] = _as_increment(statement, made[statement.value], loads)
            for each in walk([statement]):
                if isinstance(each, ir.Store | ir.Atomic | ir.Barrier):
                    written = getattr(each, "buffer", None)
                    loads = {k: e for k, e in loads.items() if written not in (None, e.buffer)}
    return rewritten(body, lambda each: increments.get(each) or (each,))


def _as_increment(store: ir.Store, total: ir.Assign, loads: dict[ir.Atom, ir.Load]) -> ir.Body:
    places = {"add": (0, 1), "subtract": (0,), "multiply_add": (2,)}.get(total.operation, ())
    for place in places if store.buffer.type.is_float else ():
        old = loads.get(total.operands[place])
        if old and (old.buffer, old.indices) == (store.buffer, store.indices):
            builder = Builder()
            builder.position = store.position
            term = builder.chain("multiply", total.operands[:place] + total.operands[place + 1 :])
            if total.operation == "subtract":
                term = builder.emit("negative", term)
            builder.add(ir.Atomic(store.buffer, store.indices, "add", (term,)))
            return freeze(builder.draft)
    return ()
