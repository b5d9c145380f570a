"""Objects and lists that can be changed, and that may have several names.

No `Value` changes. So `p.x = 1` replaces the object in every variable that holds it, in the callers
too. Where a variable only *may* hold it, as after `q = p if c else r`, serial numbers are compared
at run time. That code is dead, and costs nothing, unless the variable is read again.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

from hetero.compiler.frontend.core import joins, limits, ownership
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.forms import unify
from hetero.compiler.frontend.core.values import (
    Closure,
    Conflict,
    Diagnostic,
    Identity,
    Instance,
    Iteration,
    PushIterator,
    Tuple,
    Value,
    changed,
    describe,
    parts_of,
)
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.ir.types import BOOL, INT64

Changeable = TypeVar("Changeable", bound=Tuple | Instance)

_FIRST_SERIAL_IN_A_LOOP = 2**40


def new_identity(context: Context, *, is_given: bool = False) -> Identity:
    origin = context.origin()
    if is_given or not context.loop_depth:
        return Identity(frozenset({origin}), integer(origin.number), is_given)
    if context.serials is None:
        with context.into(context.start):
            context.serials = context.variable("serials", integer(_FIRST_SERIAL_IN_A_LOOP))
    serial = context.emit("add", context.read(context.serials), 1)
    context.assign(context.serials, serial)
    return Identity(frozenset({origin}), serial)


def new_list(context: Context, items: Sequence[Value]) -> Tuple:
    limits.check_tuple(items)
    return Tuple(tuple(items), kind=list, identity=new_identity(context))


def are_same(context: Context, first: Identity, second: Identity) -> ir.Atom:
    if first.origins.isdisjoint(second.origins):
        return ir.Constant(False, BOOL)
    is_one = first.origins == second.origins and ownership.is_definite(first.origins)
    if is_one or first.serial == second.serial:
        return ir.Constant(True, BOOL)
    return context.emit("equal", first.serial, second.serial)


def update(context: Context, owner: Changeable, change: Callable[[Changeable], Changeable]) -> None:
    """Change an object under all its names. `change` gives its new contents from the old."""
    identity = owner.identity
    assert identity
    if identity.is_given:
        cure = "list(...)" if isinstance(owner, Tuple) else "dataclasses.replace(...)"
        raise Diagnostic(
            f"this changes {describe(owner)} that comes from outside the kernel. Store the result "
            f"in an array, or make the work-item's own copy with {cure}."
        )

    def replace(part: Value) -> Value:
        if not (isinstance(part, type(owner)) and part.identity and part.kind is owner.kind):
            return part
        is_it = are_same(context, identity, part.identity)
        if isinstance(is_it, ir.Constant):
            return change(part) if is_it.value else part
        new = change(part)
        if isinstance(form := unify(context, part, new), Conflict):
            return form
        return joins.pick(context, (part, new), context.convert(is_it, INT64))

    context.variables = {key: changed(each, replace) for key, each in context.variables.items()}


def can_change_variables(value: Value) -> bool:
    """Return whether code that is given this value can reach the variables of its caller."""
    return any(
        isinstance(each, Closure | Iteration | PushIterator)
        or bool((identity := getattr(each, "identity", None)) and not identity.is_given)
        for each in parts_of(value)
    )


def hold(context: Context, value: Value) -> str:
    """Put a value in a variable that has no name in the source, and return its key."""
    context.variables[key := f"held {next(context.clock)}"] = value
    return key


class Held:
    """Values that are kept up to date while more code is translated, though they have no name.

    In `f(p, p.move())`, the first argument has to show what the second has done to it.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._values: list[tuple[str | None, Value]] = []

    def add(self, value: Value) -> None:
        key = hold(self._context, value) if can_change_variables(value) else None
        self._values.append((key, value))

    def release(self) -> tuple[Value, ...]:
        variables = self._context.variables
        return tuple(variables.pop(key, value) if key else value for key, value in self._values)
