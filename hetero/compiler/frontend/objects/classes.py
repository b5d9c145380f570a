"""Named tuples and dataclasses: making them, and finding their methods and properties."""

import dataclasses
import inspect
from collections.abc import Iterator
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from hetero.compiler import composites
from hetero.compiler.frontend import captures
from hetero.compiler.frontend.arrays import elements
from hetero.compiler.frontend.core import identities, joins
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    NONE,
    Conflict,
    Diagnostic,
    Handler,
    Instance,
    Maybe,
    Method,
    Number,
    OneOf,
    Partial,
    Record,
    Static,
    Text,
    Tuple,
    Value,
    View,
    describe,
    python_bool,
)
from hetero.compiler.frontend.objects import outer

_UNSET = Conflict("has not been set.")
_PYTHON_NUMBERS = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


def class_of(value: Value) -> type:
    """Return the class that a value has in plain Python."""
    match value:
        case Number():
            own = _PYTHON_NUMBERS[value.type.kind] if value.type.weak else value.type.dtype.type
            return value.enum or own
        case Tuple() | Instance():
            return value.kind
        case Static(thing) | OneOf((thing, *_)):
            return type(thing)
        case Record():
            return np.ndarray if value.rank else np.void
        case Text():
            return str
    return np.ndarray if isinstance(value, View) or elements.is_array(value) else object


def _is_users(kind: type) -> bool:
    return not captures.is_library(kind.__module__)


def _definer(context: Context, bases: tuple[type, ...], name: str) -> type | None:
    """Return the first of the user's classes that has `name` itself."""
    for base in filter(_is_users, bases):
        if name in vars(base):
            return base
        context.capture(base, name, may_change=False)
    return None


def _is_generated(member: object) -> bool:
    """Return whether `dataclass` or `namedtuple` wrote this method, so that it has no source."""
    function = inspect.unwrap(member) if isinstance(member, FunctionType) else None
    if not isinstance(function, FunctionType):
        return False
    is_made = function.__code__.co_qualname.startswith("__create_fn__")
    return is_made or captures.is_library(str(function.__globals__.get("__name__")))


def member(context: Context, owner: Value, name: str, after: type | None = None) -> Value | None:
    """Return what the class of an object gives for `owner.name`, or None if it has nothing.

    `owner` may be a class. With `after`, the search starts past that class, as `super()` does.
    """
    is_class = isinstance(owner, Static) and isinstance(owner.object, type)
    kind: type = owner.object if is_class and isinstance(owner, Static) else class_of(owner)
    bases = kind.__mro__[kind.__mro__.index(after) + 1 if after else 0 :]
    if not (base := _definer(context, bases, name)):
        return None
    found = vars(base)[name]
    if not (isinstance(found, captures.DESCRIPTORS) or composites.numbas_function(found)):
        return outer.read(context, base, name, f"{base.__name__}.{name}")
    context.capture(base, name, may_change=not _is_generated(found))
    if isinstance(found, staticmethod | classmethod):
        function = Static(found.__func__)
        return function if isinstance(found, staticmethod) else Partial((function, Static(kind)))
    if _is_generated(found):
        return Method((owner,), partial(_initialise, base)) if name == "__init__" else None
    if is_class:
        return Static(found)
    getter = getattr(found, "fget", None) or getattr(found, "func", None)
    return context.call(Static(getter), owner) if getter else Partial((Static(found), owner))


def special(context: Context, owner: Value, name: str) -> Value | None:
    """Return a method such as `__add__`, if the value is of a user's class that has it."""
    is_plain = isinstance(owner, Number) and not owner.enum
    is_class = isinstance(owner, Static) and isinstance(owner.object, type)
    return None if is_plain or is_class else member(context, owner, name)


def is_generated(context: Context, kind: type, name: str) -> bool:
    base = _definer(context, kind.__mro__, name)
    return bool(base and _is_generated(context.capture(base, name, may_change=False)))


def set_attribute(context: Context, owner: Instance | Tuple, name: str, value: Value) -> None:
    base = _definer(context, owner.kind.__mro__, name) if name not in owner.fields else None
    if base and isinstance(found := context.capture(base, name), property):
        if not found.fset:
            raise Diagnostic(f"the property .{name} of {describe(owner)} has no setter.")
        context.call(Static(found.fset), owner, value)
    elif isinstance(owner, Instance) and not _is_frozen(owner.kind):
        _set_field(context, owner, Static(name), value)
    else:
        cure = (
            f"dataclasses.replace(x, {name}=...)"
            if isinstance(owner, Instance)
            else f"x._replace({name}=...)"
        )
        raise Diagnostic(f"{describe(owner)} cannot be changed. Make a new one, with {cure}.")


def _is_frozen(kind: Any) -> bool:
    return bool(kind.__dataclass_params__.frozen)


def _set_field(context: Context, owner: Value, name: Value, value: Value, /) -> Value:
    if not (isinstance(owner, Instance) and owner.identity and isinstance(name, Static)):
        raise Diagnostic(f"{describe(owner)} cannot be changed here.")
    identities.update(context, owner, lambda old: with_fields(old, {name.object: value}))
    return NONE


def with_fields(old: Instance, changes: dict[str, Value]) -> Instance:
    fields = dict(zip(old.fields, old.items, strict=True)) | changes
    return old._replace(items=tuple(fields.values()), fields=tuple(fields))


def can_construct(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or (issubclass(kind, tuple) and hasattr(kind, "_fields"))


def construct(kind: Any, context: Context, /, *values: Value, **keywords: Value) -> Value:
    if issubclass(kind, tuple):
        return _named_tuple(context, kind, values, keywords)
    names = tuple(each.name for each in dataclasses.fields(kind))
    blank = Instance((_UNSET,) * len(names), names, kind, identities.new_identity(context))
    if is_generated(context, kind, "__init__") and not _definer(
        context, kind.__mro__, "__post_init__"
    ):
        made: Value = with_fields(blank, _fields(context, kind, values, keywords)[0])
    else:
        held = identities.Held(context)
        held.add(blank)
        context.call(context.attribute(blank, "__init__"), *values, **keywords)
        (made,) = held.release()
    assert isinstance(made, Instance)
    return made._replace(identity=None) if _is_frozen(kind) else made


def _bound(
    kind: type, function: Any, values: tuple[Value, ...], keywords: dict[str, Value]
) -> dict[str, Value]:
    try:
        _, *given = inspect.signature(function).bind(None, *values, **keywords).arguments.items()
    except TypeError as mismatch:
        raise Diagnostic(f"{kind.__name__}(): {mismatch}.") from None
    return dict(given)


def _named_tuple(
    context: Context, kind: Any, values: tuple[Value, ...], keywords: dict[str, Value]
) -> Value:
    if _definer(context, kind.__mro__, "__new__") is not _definer(context, kind.__mro__, "_fields"):
        raise Diagnostic(f"{kind.__name__} has its own __new__. Use a class method or a dataclass.")
    given = _bound(kind, kind.__new__, values, keywords)

    def default(name: str) -> Value:
        return outer.read(context, kind._field_defaults, name, name, may_change=False) or NONE

    return Tuple(tuple(given.get(e) or default(e) for e in kind._fields), kind._fields, kind)


def _fields(
    context: Context, kind: Any, values: tuple[Value, ...], keywords: dict[str, Value]
) -> tuple[dict[str, Value], list[Value]]:
    """Return what a dataclass's own `__init__` gives its fields, and passes to `__post_init__`."""
    given, fields = _bound(kind, kind.__init__, values, keywords), dataclasses.fields(kind)
    taken = inspect.signature(kind.__init__).parameters
    passed = [
        e for name, e in kind.__dataclass_fields__.items() if name in taken and e not in fields
    ]

    def value_of(field: dataclasses.Field[Any]) -> Iterator[Value]:
        if field.name in given:
            yield given[field.name]
        elif field.default is not dataclasses.MISSING:
            yield outer.read(context, field, "default", field.name, may_change=False) or NONE
        elif field.default_factory is not dataclasses.MISSING:
            yield context.call(
                outer.read(context, field, "default_factory", field.name, may_change=False) or NONE
            )

    own = {each.name: value for each in fields for value in value_of(each)}
    return own, [value for each in passed for value in value_of(each)]


def _initialise(
    kind: type, context: Context, owner: Instance, /, *values: Value, **keywords: Value
) -> Value:
    fields, passed = _fields(context, kind, values, keywords)
    identities.update(context, owner, lambda old: with_fields(old, fields))
    owner = with_fields(owner, fields)
    if after := member(context, owner, "__post_init__"):
        context.call(after, *passed)
    return NONE


def replace(context: Context, owner: Value, /, **changes: Value) -> Value:
    """Translate `dataclasses.replace` and `_replace`."""
    owner = joins.definite(context, owner)
    if not (isinstance(owner, Instance | Tuple) and owner.fields):
        raise Diagnostic(f"this takes a dataclass or a named tuple, not {describe(owner)}.")
    old = dict(zip(owner.fields, owner.items, strict=True))
    if isinstance(owner, Instance):
        old = {each.name: old[each.name] for each in dataclasses.fields(owner.kind) if each.init}
    return construct(owner.kind, context, **old | changes)


def _astuple(context: Context, owner: Value, /) -> Value:
    if not isinstance(owner, Instance):
        return owner
    names = (each.name for each in dataclasses.fields(owner.kind))
    return Tuple(tuple(_astuple(context, context.attribute(owner, each)) for each in names))


def is_instance(context: Context, value: Value, classes: Value, /) -> Number:
    if isinstance(value, Maybe):
        answers = [is_instance(context, each, classes).atom for each in (value.items[1], NONE)]
        return python_bool(context.emit("select", value.items[0].atom, *answers))
    if isinstance(value, OneOf):
        truths = [is_instance(context, Static(each), classes) for each in value.options]
        found = joins.pick(context, truths, value.chosen)
        assert isinstance(found, Number)
        return found
    kinds: Any = tuple(getattr(e, "object", None) for e in getattr(classes, "items", [classes]))
    try:
        return python_bool(issubclass(class_of(value), kinds))
    except TypeError:
        raise Diagnostic("isinstance() takes a class, or a tuple or union of classes.") from None


HANDLERS: dict[object, Handler] = {
    dataclasses.replace: replace,
    dataclasses.astuple: _astuple,
    isinstance: is_instance,
    type: lambda context, value, /: Static(class_of(joins.definite(context, value))),
    object.__setattr__: _set_field,
}
