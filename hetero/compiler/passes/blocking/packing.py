"""Finds the operands of a loop that are worth *packing*: copying to a dense array before use.

In `t += a[i, p] * b[p, j]`, every row of a block needs the same `b[p, j]`. Its packed copy, a
*panel*, lies in the order in which the loop reads it, whatever the strides of `b`. An operand is
more than a load: in `t += a[i, p] * exp(b[p, j])`, the panel holds the exponentials.
"""

from collections.abc import Iterator, Mapping
from itertools import takewhile

from hetero.compiler.analysis.loops.sources import STATE, Sources
from hetero.compiler.analysis.uniformity import Uniformity
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, freeze
from hetero.compiler.ir.walk import contains, escaping_labels, target, with_bodies
from hetero.compiler.passes.blocking.fission import atoms_read, fetch, keep

PADDING = 16  # elements after each line of a panel, so that its lines use all of a cache's sets

Readers = Mapping[ir.Variable | None, ir.Body]  # the code that gets each operand from its panel


def unconditional(body: ir.Body) -> Iterator[ir.Statement]:
    """The statements that always run. One that follows a check may be safe only after it."""
    return takewhile(lambda e: not (contains([e], ir.Fail) or escaping_labels([e])), body)


def operands_to_pack(
    loop: ir.For, sources: Sources, id: ir.Variable, shared_along: ir.Variable
) -> list[ir.Variable]:
    """The loop's values that come from memory, and vary with `id` but not with `shared_along`."""

    def is_own(value: ir.Variable) -> bool:
        found = sources.of(value)
        return {id, loop.target} <= found and found.isdisjoint([shared_along, STATE])

    own = list(filter(is_own, filter(None, map(target, unconditional(loop.body)))))
    used = atoms_read(tuple(each for each in loop.body if target(each) not in own))
    return [
        value
        for value in own
        if value in used and any(is_own(each.target) for each in _loads(value, sources))
    ]


def is_dense(operand: ir.Variable, sources: Sources, along: ir.Variable) -> bool:
    """Whether its loads read neighbouring elements as `along` counts, or just one element."""
    uniformity = Uniformity(sources.slice([operand]), {along: 1})
    return all(uniformity.step(each.indices[0]) in (-1, 0, 1) for each in _loads(operand, sources))


def _loads(operand: ir.Variable, sources: Sources) -> list[ir.Load]:
    return [each for each in sources.slice([operand]) if isinstance(each, ir.Load)]


def writer(operand: ir.Variable, sources: Sources, panel: ir.Buffer, place: ir.Body) -> ir.Body:
    """The code that puts an operand in a panel. The last statement of `place` gives the index."""
    builder = Builder()
    keep(builder, panel, place, operand)
    return (*sources.slice([operand]), *place, *freeze(builder.draft))


def reader(operand: ir.Variable, panel: ir.Buffer, place: ir.Body) -> ir.Body:
    builder = Builder()
    fetch(builder, panel, place, operand)
    return (*place, *freeze(builder.draft))


def with_readers(body: ir.Body, readers: Readers) -> ir.Body:
    inner = (with_bodies(each, lambda one: with_readers(one, readers)) for each in body)
    return tuple(one for each in inner for one in readers.get(target(each), (each,)))
