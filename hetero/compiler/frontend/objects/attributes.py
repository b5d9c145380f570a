"""Translates `owner.name`, for values of any kind."""

import enum
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from hetero.compiler.frontend import captures
from hetero.compiler.frontend.aggregates import lists, records, views
from hetero.compiler.frontend.arrays import elements, elementwise, handlers, shaping
from hetero.compiler.frontend.arrays.elements import Operand
from hetero.compiler.frontend.builtins import functions
from hetero.compiler.frontend.core import joins, ownership
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    Diagnostic,
    Instance,
    Lazy,
    Method,
    Number,
    Partial,
    Record,
    Static,
    Tuple,
    Value,
    Vector,
    View,
    describe,
    first_element,
    is_list,
    python_int,
)
from hetero.compiler.frontend.library import building, integers, iterables
from hetero.compiler.frontend.numbers import casts
from hetero.compiler.frontend.objects import classes, enums, outer, sequences
from hetero.compiler.ir.builder import integer

_WITH_FIXED_ATTRIBUTES = (np.dtype, np.finfo, np.iinfo)
# The members of these modules are taken to be constant, so launches spend no time checking them.
_FIXED_MODULES = ("math", "cmath", "numpy", "numpy.linalg", "hetero", "numba", "ml_dtypes")


def attribute(context: Context, owner: Value, name: str) -> Value:
    owner = joins.definite(context, owner)
    if found := _own(context, owner, name) or classes.member(context, owner, name):
        return found
    raise Diagnostic(f"{_shown(owner)} has no .{name} in a kernel. {_instead(owner)}".rstrip())


def _own(context: Context, owner: Value, name: str) -> Value | None:
    """Return an attribute that does not come from a class of the user's."""
    if name == "__class__":
        return Static(classes.class_of(owner))
    if enums.is_member(owner) and (found := enums.attribute(context, owner, name)):
        return found
    match owner:
        case Number() if name in ("shape", "size", "ndim", "T") and not owner.type.weak:
            return _of_array(context, owner, name)
        case Number():
            return _of_number(context, owner, name)
        case Vector() if not isinstance(first_element(owner), Number):
            return Method((owner,), records.copy) if name == "copy" else None
        case View() | Vector() | Lazy():
            return _of_array(context, owner, name)
        case Record():
            return _of_record(context, owner, name)
        case Tuple() | Instance() if name in owner.fields:
            return joins.usable(owner.items[owner.fields.index(name)], f"`.{name}`")
        case Tuple() if owner.fields and name == "_replace":
            return Method((owner,), classes.replace)
        case Tuple() if is_list(owner) and name in sequences.METHODS:
            return Method((owner,), sequences.METHODS[name])
        case Tuple() if name in ("index", "count"):
            return Partial((Static(getattr(iterables, name)), owner))
        case Static(lists.KernelList()):
            return Method((owner,), lists.append) if name == "append" else None
        case Static(thing):
            return _of_static(context, thing, name)
    return None


def _shown(owner: Value) -> str:
    thing = owner.object if isinstance(owner, Static) else None
    if isinstance(thing, lists.KernelList):
        return "a ht.List"
    if isinstance(thing, _WITH_FIXED_ATTRIBUTES):
        return f"this {type(thing).__name__}"
    return thing.__name__ if isinstance(thing, type | ModuleType) else describe(owner)


def _instead(owner: Value) -> str:
    if elements.is_array(owner):
        names = ", ".join(handlers.METHODS)
        return f"Arrays have shape, size, ndim, dtype, T, {names}. Write a loop for anything else."
    if isinstance(owner, Instance | Tuple) and owner.fields:
        return f"Its fields are {', '.join(owner.fields)}."
    if isinstance(getattr(owner, "object", None), np.ufunc):
        return "Use np.sum, np.max, np.cumsum or np.outer, or write a loop."
    if isinstance(getattr(owner, "object", None), lists.KernelList):
        return "A kernel can only append to a list. Use the rest on the host."
    if issubclass(classes.class_of(owner), str):
        return 'To format text, use an f-string: f"x is {x:.2f}".'
    return "Numbers have real, imag, conjugate(), bit_count() and bit_length()." * isinstance(
        owner, Number
    )


def _of_static(context: Context, thing: Any, name: str) -> Value | None:
    if isinstance(thing, ModuleType):
        return outer.read(
            context, thing, name, name, may_change=thing.__name__ not in _FIXED_MODULES
        )
    if isinstance(thing, enum.EnumType) and name in thing.__members__:
        return outer.from_python(context, thing[name], name)
    is_of_class = isinstance(thing, type) and name in ("__name__", "_fields", "__setattr__")
    if is_of_class or isinstance(thing, _WITH_FIXED_ATTRIBUTES):
        value = getattr(thing, name, captures.MISSING)
        return None if value is captures.MISSING else outer.from_python(context, value, name)
    return None


def _of_array(context: Context, array: Operand, name: str) -> Value | None:
    shape = elements.shape_of(array)
    match name:
        case "shape":
            return Tuple(tuple(map(python_int, shape)))
        case "size":
            return python_int(elements.size_of(context, shape))
        case "ndim":
            return python_int(len(shape))
        case "dtype":
            return None if elements.type_of(array).weak else Static(elements.type_of(array).dtype)
        case "T":
            return shaping.transpose(context, array)
        case "item" if shape:
            return Partial((Static(building.item), array))
        case "flat" if shape:
            return shaping.ravel(context, array)
        case "mT" if len(shape) > 1:
            return shaping.permuted(
                context, array, [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
            )
        case _ if not shape:
            return _of_number(context, views.as_number(context, array), name)
        case "real" if elements.type_of(array).kind != "c":
            return array
        case "real" | "imag":
            part = partial(casts.part_of, int(name == "imag"), context)
            result = elementwise.elementwise(context, part, array)
            assert isinstance(result, Vector | Lazy)
            return (
                result._replace(origins=ownership.BORROWED) if isinstance(array, View) else result
            )
    return Method((array,), handlers.METHODS[name]) if name in handlers.METHODS else None


def _of_record(context: Context, record: Record, name: str) -> Value:
    shape = records.shape_of(record)
    facts: dict[str, Value] = {
        "shape": Tuple(tuple(map(python_int, shape))),
        "size": python_int(context.chain("multiply", [integer(1), *shape])),
        "ndim": python_int(record.rank),
        "dtype": Static(record.dtype),
        "copy": Method((record,), records.copy),
    }
    if name in facts and (record.rank or name not in record.names):
        return facts[name]
    return records.read(context, record.items[records.place_of(record, name)])


def _of_number(context: Context, number: Number, name: str) -> Value | None:
    kind, is_numpys = number.type.kind, not number.type.weak
    match name:
        case "real" | "imag":
            return casts.part_of(int(name == "imag"), context, number)
        case "conjugate" | "conj":
            return Method((number,), functions.HANDLERS[np.conjugate if kind == "c" else np.real])
        case "bit_count" | "bit_length" if kind in "iu" or (kind == "b" and not is_numpys):
            return Partial((Static(getattr(integers, name)), number))
        case "dtype" if is_numpys:
            return Static(number.type.dtype)
        case "item" if is_numpys:
            python = {"b": bool, "f": float, "c": complex}.get(kind, int)
            return Partial((Static(python), number))
        case _ if is_numpys and name in handlers.METHODS and name not in ("fill", "sort"):
            return Method((number,), handlers.METHODS[name])
    return None
