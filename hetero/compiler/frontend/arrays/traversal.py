"""Emits the loops that visit every index of a shape."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import product

from hetero.compiler.frontend.arrays import lengths
from hetero.compiler.frontend.arrays.elements import Indices
from hetero.compiler.frontend.arrays.lengths import Shape
from hetero.compiler.frontend.core import joins
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.forms import leaves, rebuild
from hetero.compiler.frontend.core.values import NONE, Value
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import freeze, integer
from hetero.compiler.ir.nodes import operands
from hetero.compiler.ir.types import INT64
from hetero.compiler.ir.walk import walk, with_bodies, with_operands


def is_unrolled(shape: Shape, most: int = lengths.MOST_IN_REGISTERS) -> bool:
    numbers = lengths.numbers_in(shape)
    return numbers is not None and math.prod(numbers) <= most


def traverse(
    context: Context, shape: Shape, step: Callable[[Indices, Value], Value], state: Value = NONE
) -> Value:
    """Run `state = step(indices, state)` for each index in C order, and return the last state.

    The state must keep its types. If it has float sums, a schedule may reorder them.
    """
    may_reorder = context.signature.precision != "exact"

    def from_axis(indices: Indices, state: Value) -> Value:
        if not (rest := shape[len(indices) :]):
            return step(indices, state)
        if is_unrolled(rest, lengths.LONGEST_SIDE) and isinstance(rest[0], ir.Constant):
            for place in range(int(rest[0].value)):
                state = from_axis((*indices, integer(place)), state)
            return state
        slots = [context.variable("total", atom) for atom in leaves(context, state, state)]
        counter = ir.Variable("k", INT64)
        with context.repeating(
            ir.For(counter, integer(0), rest[0], 1, (), may_reorder=may_reorder)
        ):
            new = from_axis((*indices, counter), rebuild(state, map(context.read, slots)))
            for slot, atom in zip(slots, leaves(context, new, state), strict=True):
                context.assign(slot, atom)
        return rebuild(state, map(context.read, slots))

    return from_axis((), state)


def every_index(shape: Shape) -> list[Indices]:
    """Return the indices of a constant shape, in C order."""
    numbers = lengths.numbers_in(shape)
    assert numbers is not None
    return list(product(*(map(integer, range(each)) for each in numbers)))


def in_versions(context: Context, shape: Shape, run: Callable[[Shape], Value]) -> Value:
    """Return `run(shape)`, with a second version for the shape that most work-items have.

    A window such as `a[y - 1 : y + 2, x - 1 : x + 2]` is 3 by 3 except at the edges.
    """
    usual = tuple(lengths.usual(context, each) for each in shape)
    return run(shape) if usual == shape else if_shape_is(context, shape, usual, run)


def if_shape_is(
    context: Context, shape: Shape, usual: Shape, run: Callable[[Shape], Value]
) -> Value:
    """Return `run(usual)` where the shape is that, and `run(shape)` elsewhere.

    The first version also has its slices start where they would without clamps, so that
    neighbouring work-items plainly read neighbouring elements.
    """
    firsts = dict(context.slice_starts)
    with context.into() as draft:
        result = run(usual)
    body, same = freeze(draft), dict(zip(shape, usual, strict=True))
    for atom in dict.fromkeys(each for statement in walk(body) for each in operands(statement)):
        if atom in firsts and (span := lengths.window(context, firsts[atom])):
            same[atom] = context.convert(span.start, INT64)
    pairs = [*zip(shape, usual, strict=True), *(e for e in same.items() if e[0] not in shape)]
    is_usual = context.chain("bitwise_and", [context.emit("equal", *each) for each in pairs])

    def replaced(body: ir.Body) -> ir.Body:
        statements = (with_operands(each, lambda atom: same.get(atom, atom)) for each in body)
        return tuple(with_bodies(each, replaced) for each in statements)

    def usually() -> Value:
        context.draft += replaced(body)
        return result

    def rarely() -> Value:
        with context.into() as draft:
            result = run(shape)
        context.draft += _as_rare(freeze(draft))
        return result

    return joins.choose(context, is_usual, usually, rarely)


def _as_rare(body: ir.Body) -> ir.Body:
    statements = (with_bodies(each, _as_rare) for each in body)
    return tuple(replace(e, is_rare=True) if isinstance(e, ir.For) else e for e in statements)
