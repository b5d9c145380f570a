"""Joins: where paths meet, each path copies its values into variables of one form.

Branches and choices are translated here too, since each ends in a join. `forms.py` finds the forms.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce

from hetero.compiler.frontend.core.context import Context, Edge, JumpTarget, Variables
from hetero.compiler.frontend.core.forms import is_fixed, leaves, or_unset, rebuild, unify
from hetero.compiler.frontend.core.values import (
    NEVER,
    NONE,
    Conflict,
    Maybe,
    NeedsMemory,
    Number,
    Value,
    describe,
    python_int,
)
from hetero.compiler.frontend.numbers import promotion
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Draft, integer, unfinished
from hetero.compiler.ir.types import BOOL

RESULT = "result "  # not an identifier, so no variable can have this name
# Longer chains of `elif`, `and` and the like are laid out flat, because generated code cannot nest
# without limit.
LONGEST_NESTED_CHAIN = 8


def merge(context: Context, edges: Sequence[Edge], before: Variables) -> Variables:
    """Return the variables after `edges` meet.

    Call this after adding the statement that holds the edges, since it emits code that follows that
    statement.
    """
    # A value always leaves a loop through a mutable variable. SIMD lanes may leave in different
    # rounds, and each must keep the value from its own last round.
    leaves_loop = any(edge.loop_depth > context.loop_depth for edge in edges)
    merged: Variables = {}
    for edge in edges:
        merged |= edge.variables
    ways = [edge.variables for edge in edges] + [before] * leaves_loop
    differing = {name for way in ways for name in merged if way.get(name) is not merged[name]}
    for name in [each for each in merged if each in differing]:
        values = [edge.variables.get(name) for edge in edges]
        merged[name] = _merge_one(context, name, edges, values, leaves_loop)
    return merged


def _merge_one(
    context: Context, name: str, edges: Sequence[Edge], values: list[Value | None], force: bool
) -> Value:
    """Merge one variable. With `force`, even an atom that all paths share is copied."""
    present = [value for value in values if value is not None]
    form = reduce(partial(unify, context), present[1:] or present, present[0])
    if len(present) < len(values):
        form = or_unset(form)
    rows = []
    for edge, value in zip(edges, values, strict=True):
        with context.into(edge.place):
            rows.append(leaves(context, value, form))
    atoms = []
    for column in zip(*rows, strict=True):
        if (not force or is_fixed(column[0])) and len(set(column)) == 1:
            atoms.append(column[0])
            continue
        variable = ir.Variable(
            name.partition(" ")[0], column[0].type, mutable=True, is_join=not force
        )
        for edge, atom in zip(edges, column, strict=True):
            with context.into(edge.place):
                context.assign(variable, atom)
        atoms.append(context.read(variable))
        context.alternatives[atoms[-1]] = column
    return rebuild(form, iter(atoms))


def resume(context: Context, edges: Sequence[Edge], before: Variables) -> None:
    """Continue the translation at the place where `edges` meet."""
    context.variables = merge(context, edges, before)
    context.reachable = bool(edges)


def fall_into(context: Context, target: JumpTarget) -> None:
    """Count the current path as one that reaches `target`, unless it has already jumped away."""
    if context.reachable:
        target.edges.append(context.edge(context.variables))


def branch(
    context: Context,
    condition: ir.Atom,
    if_true: Callable[[], Value | None],
    if_false: Callable[[], Value | None],
) -> Value:
    """Translate an `if` with two arms, and return what they return. That may be a `Conflict`."""
    if isinstance(condition, ir.Constant):
        return (if_true() if condition.value else if_false()) or NONE
    before, position, edges = context.variables, context.position, []
    drafts: list[Draft] = [[], []]
    for draft, arm in zip(drafts, (if_true, if_false), strict=True):
        context.variables, context.reachable = dict(before), True
        with context.into(draft):
            result = arm() or NONE
            if context.reachable:
                edges.append(context.edge(context.variables | {RESULT: result}))
    context.position = position
    context.add(ir.If(condition, *map(unfinished, drafts)))
    if edges and all(_adds_only_result(before, edge.variables) for edge in edges):  # the usual case
        context.variables, context.reachable = before, True
        results = [edge._replace(variables={RESULT: edge.variables[RESULT]}) for edge in edges]
        return merge(context, results, {})[RESULT]
    resume(context, edges, before)
    return context.variables.pop(RESULT, NEVER)


def _adds_only_result(before: Variables, after: Variables) -> bool:
    return len(after) == len(before) + 1 and all(map(operator.is_, before.values(), after.values()))


def choose(
    context: Context,
    condition: ir.Atom,
    if_true: Callable[[], Value],
    if_false: Callable[[], Value],
) -> Value:
    """Translate `if_true() if condition else if_false()`. Only the chosen side runs."""
    sides: list[Value] = []

    def side(compute: Callable[[], Value]) -> Value:
        sides.append(compute())
        return sides[-1]

    result = branch(context, condition, partial(side, if_true), partial(side, if_false))
    match result, sides:
        case Number(parts=(atom,)), [Number(parts=(one,)), Number(parts=(other,))]:
            if context.alternatives.get(atom) == (one, other):  # a length may be computed from it
                context.definitions[atom] = ("select", (condition, one, other))
    return usable(result, "this")


def flat_chain(
    context: Context,
    links: Sequence[tuple[Callable[[], ir.Atom], Callable[[], Value | None]]],
    last: Callable[[], Value | None],
) -> Value:
    """Translate a long chain of tests and arms as consecutive `if`s that each jump to its end."""
    before, end = context.variables, JumpTarget()
    context.variables = dict(before)
    with context.inside(ir.Block(end.label, ())):
        for test, arm in links:
            if (truth := test()) == ir.Constant(True, BOOL):
                last = arm
                break
            if isinstance(truth, ir.Variable):
                tested, context.variables = context.variables, dict(context.variables)
                with context.inside(ir.If(truth, ())):
                    result = arm() or NONE
                    if context.reachable:
                        context.jump(end, context.variables | {RESULT: result})
                context.variables, context.reachable = tested, True
        result = last() or NONE
        context.variables[RESULT] = result
        fall_into(context, end)
    resume(context, end.edges, before)
    return context.variables.pop(RESULT, NEVER)


def by_signedness(context: Context, compute: Callable[..., Value], *numbers: Number) -> Value:
    """Return `compute(*numbers)`, where a number may be a uint64 or a Python int at run time.

    Each such number gets a branch, so that `compute` sees only numbers of one definite type.
    """
    for place, number in enumerate(numbers):
        if number.is_unsigned:
            readings = (
                promotion.cast(context, number, promotion.NUMPY_UINT64),
                python_int(number.atom),
            )
            sides = [
                partial(
                    by_signedness, context, compute, *numbers[:place], each, *numbers[place + 1 :]
                )
                for each in readings
            ]
            return choose(context, number.is_unsigned, *sides)
    return compute(*numbers)


def pick(context: Context, items: Sequence[Value], index: ir.Atom) -> Value:
    """Return `items[index]`. The index must be in range, but need not be constant."""
    if isinstance(index, ir.Constant):
        return items[int(index.value)]
    if len(items) == 1:
        return items[0]
    form = usable(reduce(partial(unify, context), items), "an item of this tuple")
    atoms = leaves(context, items[0], form)
    for number, item in enumerate(items[1:], start=1):
        is_chosen = context.emit("equal", index, number)
        pairs = zip(leaves(context, item, form), atoms, strict=True)
        atoms = [context.emit("select", is_chosen, *pair) for pair in pairs]
    return rebuild(form, iter(atoms))


def usable(value: Value, subject: str) -> Value:
    """Return `value`, or raise its error if it is a `Conflict`."""
    if isinstance(value, Conflict):
        raise NeedsMemory(f"{subject} {value.reason}", value.sites)
    return value


def definite(context: Context, value: Value) -> Value:
    """Return a value that is about to be used, after a check that it is not None."""
    if not isinstance(value, Maybe):
        return value
    is_there, present = value.items
    if context.signature.checked:
        message = (
            f"this is None, where {describe(present)} is needed. Test it with `is None` first."
        )
        failure, zero = context.failure(TypeError, message), integer(0)
        context.fail_if(context.emit("invert", is_there.atom), failure, zero, zero)
    return present
