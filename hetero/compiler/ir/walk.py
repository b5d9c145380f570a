"""Generic ways to look through and rebuild IR, so that passes need not know every node."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeGuard, TypeVar

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import bodies
from hetero.rounding import rounded_up

AnyStatement = TypeVar("AnyStatement", bound=ir.Statement)


def walk(body: Iterable[ir.Statement]) -> Iterator[ir.Statement]:
    """Yield every statement in program order, including those that are nested in others."""
    unfinished = [iter(body)]  # with recursion, each statement would cost as much as it is deep
    while unfinished:
        for statement in unfinished[-1]:
            yield statement
            if statement.body_fields:
                unfinished += map(iter, reversed(bodies(statement)))
                break
        else:
            unfinished.pop()


def contains(body: Iterable[ir.Statement], *kinds: type) -> bool:
    return any(isinstance(each, kinds) for each in walk(body))


def is_global_write(statement: ir.Statement) -> TypeGuard[ir.Store | ir.Atomic]:
    return isinstance(statement, ir.Store | ir.Atomic) and statement.buffer.space == "global"


def accesses_by_buffer(body: Iterable[ir.Statement]) -> dict[ir.Buffer, list[ir.Access]]:
    found: dict[ir.Buffer, list[ir.Access]] = {}
    for each in walk(body):
        if isinstance(each, ir.Access):
            found.setdefault(each.buffer, []).append(each)
    return found


def scratch_buffers(body: Iterable[ir.Statement]) -> list[ir.Buffer]:
    """Return the local and private arrays, in the order of their first use."""
    buffers = dict.fromkeys(each.buffer for each in walk(body) if isinstance(each, ir.Access))
    return [each for each in buffers if each.space != "global"]


def scratch_bytes(body: ir.Body, space: str, alignment: int = 1) -> int:
    arrays = (each for each in scratch_buffers(body) if each.space == space)
    return sum(rounded_up(each.nbytes, alignment) for each in arrays)


def target(statement: ir.Statement) -> ir.Variable | None:
    return getattr(statement, "target", None)


def definitions(body: ir.Body) -> dict[ir.Atom, ir.Assign]:
    """Map each variable that is not mutable to the `Assign` that gives it its value."""
    assignments = (each for each in walk(body) if isinstance(each, ir.Assign))
    return {each.target: each for each in assignments if not each.target.mutable}


def lanes_of(access: ir.Access) -> int:
    value = access.target if isinstance(access, ir.Load) else getattr(access, "value", None)
    return value.type.lanes if value else 1


def with_operands(statement: AnyStatement, change: Callable[[ir.Atom], ir.Atom]) -> AnyStatement:
    changes: dict[str, Any] = {}
    for name in statement.operand_fields:
        old = getattr(statement, name)
        new = tuple(map(change, old)) if isinstance(old, tuple) else old and change(old)
        if new != old:
            changes[name] = new
    return replace(statement, **changes) if changes else statement


def with_bodies(statement: AnyStatement, change: Callable[[ir.Body], ir.Body]) -> AnyStatement:
    if not (names := statement.body_fields):
        return statement
    changes: dict[str, Any] = {name: change(getattr(statement, name)) for name in names}
    return replace(statement, **changes)


def clone(body: ir.Body, renamed: dict[Any, Any]) -> ir.Body:
    """Copy a body, giving the copy new variables and labels.

    `renamed` maps old ones to new ones, and is filled in as the copy is made. The caller may put
    some entries in it first: `{i: integer(0)}` replaces `i` by 0, and `{total: total}` makes the
    copy use the same `total` as the original.
    """

    def copy(statement: Any) -> ir.Statement:
        statement = with_operands(statement, lambda atom: renamed.get(atom, atom))
        if old := target(statement):
            statement = replace(statement, target=renamed.setdefault(old, replace(old)))
        if isinstance(statement, ir.Block):
            renamed[statement.label] = ir.Label()
        if isinstance(statement, ir.Block | ir.Exit):
            statement = replace(statement, label=renamed.get(statement.label, statement.label))
        copied: ir.Statement = with_bodies(statement, lambda inner: clone(inner, renamed))
        return copied

    return tuple(map(copy, body))


def outer_variables(loop: ir.For, assignments: Counter[ir.Variable | None]) -> list[ir.Variable]:
    """Return the variables that are assigned both inside and outside the loop.

    `assignments` counts the assignments to each variable in the whole function.
    """
    own = Counter(map(target, walk(loop.body)))
    return [each for each, count in own.items() if each and assignments[each] > count]


def rounds_of(
    loop: ir.For, assignments: Counter[ir.Variable | None]
) -> Callable[[ir.Body, ir.Atom], ir.Body]:
    """Return a function that copies the loop's body for one given value of its counter."""
    kept = {each: each for each in outer_variables(loop, assignments)}
    return lambda body, counter: clone(body, kept | {loop.target: counter})


def escaping_labels(body: Iterable[ir.Statement]) -> set[ir.Label]:
    """Return the labels of the blocks outside `body` that an `Exit` in it may leave."""
    statements = list(walk(body))
    exits = {statement.label for statement in statements if isinstance(statement, ir.Exit)}
    return exits - {statement.label for statement in statements if isinstance(statement, ir.Block)}


def falls_through(body: ir.Body) -> bool:
    """Return whether control may reach the end of `body`, which must have no `Break`."""
    if not body:
        return True
    last = body[-1]
    if isinstance(last, ir.If):
        return falls_through(last.body) or falls_through(last.otherwise)
    return not isinstance(last, ir.Exit | ir.Fail | ir.Loop | ir.Return)
