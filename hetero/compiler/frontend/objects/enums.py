"""Enums and strings, of which a variable may hold a different one on each path.

A member of an IntEnum is a `Number` that knows its class. Any other member is a `Static`, or after
paths have met, a `OneOf`.
"""

import enum
from collections.abc import Callable
from typing import Any

from hetero.compiler.frontend.core import joins
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import Diagnostic, Number, OneOf, Static, Tuple, Value
from hetero.compiler.frontend.library import iterables
from hetero.compiler.frontend.numbers import arithmetic
from hetero.compiler.frontend.objects import outer
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer


def is_member(value: Value) -> bool:
    if isinstance(value, Number):
        return bool(value.enum)
    thing = value.options[0] if isinstance(value, OneOf) else getattr(value, "object", None)
    return isinstance(thing, enum.Enum)


def members(context: Context, kind: Any) -> Tuple:
    return Tuple(tuple(outer.from_python(context, each, kind.__name__) for each in kind))


def for_each_option(context: Context, value: Value, function: Callable[[Any], Value]) -> Value:
    """Return `function(x)` for the Python object `x` that the value is at run time."""
    if isinstance(value, Static):
        return function(value.object)
    if isinstance(value, OneOf):
        return joins.pick(context, list(map(function, value.options)), value.chosen)
    assert isinstance(value, Number) and value.enum
    kind: Any = value.enum
    if value.constant is not None:
        return function(kind(value.constant))
    tests = (
        arithmetic.compare(context, "equal", value, each)
        for each in members(context, kind).items
        if isinstance(each, Number)
    )
    return joins.pick(
        context, list(map(function, kind)), first_true(context, [each.atom for each in tests])
    )


def first_true(context: Context, tests: list[ir.Atom]) -> ir.Atom:
    """Return the place of the first test that holds, or 0 if none does."""
    found: ir.Atom = integer(0)
    for place, test in reversed(list(enumerate(tests))):
        found = context.emit("select", test, integer(place), found)
    return found


def attribute(context: Context, member: Value, name: str) -> Value | None:
    """Return `.name`, `.value`, or an attribute that the Enum's `__init__` has set."""
    if isinstance(member, Number) and name == "value":
        return member._replace(enum=None)
    sample: Any = member.enum if isinstance(member, Number) else None
    sample = (
        next(iter(sample))
        if sample
        else getattr(member, "options", [getattr(member, "object", None)])[0]
    )
    if name not in ("name", "value") and (name.startswith("_") or name not in vars(sample)):
        return None
    return for_each_option(
        context, member, lambda each: outer.from_python(context, getattr(each, name), name)
    )


def with_value(kind: Any, context: Context, value: Value, /) -> Value:
    """Translate `Kind(value)`, which finds the member that has this value."""
    options = members(context, kind).items
    if not options:
        raise Diagnostic(f"{kind.__name__} has no members.")
    if issubclass(kind, enum.IntFlag):
        number = context.call(Static(int), value)
        return number._replace(enum=kind) if isinstance(number, Number) else number
    places = context.inline(
        iterables.places_of,
        value,
        Tuple(options),
        Tuple(tuple(attribute(context, e, "value") or e for e in options)),
    )
    assert isinstance(places, Tuple)
    tests = [each.atom for each in places.items if isinstance(each, Number)]
    if context.signature.checked:
        shown = value.atom if isinstance(value, Number) and value.type.kind in "iu" else None
        failure = context.failure(
            ValueError, f"{'{value}' if shown else 'this'} is not a valid {kind.__name__}"
        )
        is_missing = context.emit("invert", context.chain("bitwise_or", tests))
        context.fail_if(is_missing, failure, shown or integer(0), integer(0))
    return joins.pick(context, options, first_true(context, tests))
