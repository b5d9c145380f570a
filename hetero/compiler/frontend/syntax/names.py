"""Looks up names and attributes: local variables, captured constants, `a.shape` and so on."""

import builtins
from functools import partial
from types import CodeType, MethodType, ModuleType
from typing import Any

import numpy as np

from hetero.compiler.frontend import captures
from hetero.compiler.frontend.aggregates import lists, records, rows, vectors, views
from hetero.compiler.frontend.builtins import functions
from hetero.compiler.frontend.core import joins, limits
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    Diagnostic,
    Method,
    Number,
    Record,
    Static,
    Tuple,
    Value,
    Vector,
    View,
    describe,
    python_int,
)
from hetero.compiler.frontend.numbers import casts, promotion
from hetero.compiler.ir.builder import integer
from hetero.compiler.signature import STATIC_TYPES

_STATIC = (*STATIC_TYPES, ModuleType, str, type(None), type(Ellipsis))
_WITH_FIXED_ATTRIBUTES = (np.dtype, np.finfo, np.iinfo)
# The members of these modules are taken to be constant, so launches spend no time checking them.
_FIXED_MODULES = ("math", "cmath", "numpy", "hetero")
RANDOM_HINT = "Use ht.random.uniform(seed, index) or ht.random.normal(seed, index)."


class UnsetVariable(Diagnostic):
    """A variable is read before any assignment to it.

    Inside a loop this is not yet an error, since a later line may set it for the next round.
    """


def look_up(context: Context, name: str) -> Value:
    """Return the value of a local variable, a closure's variable, a global or a builtin."""
    frame = context.frame
    if name in frame.variables:
        return joins.usable(frame.variables[name], f"`{name}`")
    if name in frame.function.__code__.co_varnames:
        raise UnsetVariable(f"`{name}` is read before it is ever set. Assign it first.")
    name = _mangled(name, frame.function.__code__)
    if cell := captures.cell_of(frame.function, name):
        value = context.capture(cell, "cell_contents")
    elif (value := context.capture(frame.function.__globals__, name)) is captures.MISSING:
        value = context.capture(vars(builtins), name, may_change=False)
    if value is captures.MISSING:
        raise Diagnostic(
            f"`{name}` is not defined. Import or define it, or pass it as an argument."
        )
    return from_python(context, value, name)


def _mangled(name: str, code: CodeType) -> str:
    """Return the name that Python uses. Inside a class, `__name` becomes `_Class__name`."""
    known = (*code.co_freevars, *code.co_names)
    if not name.startswith("__") or name in known:
        return name
    return next((each for each in known if each.endswith(name)), name)


def from_python(context: Context, value: Any, name: str) -> Value:
    """Convert a Python object from outside the kernel to a constant, or refuse it."""
    if isinstance(value, int | float | complex | np.number | np.bool):
        return promotion.number_from(context, value)
    if isinstance(value, tuple):
        limits.check_tuple(value)
        items = tuple(from_python(context, item, name) for item in value)
        return Tuple(items, getattr(value, "_fields", ()))
    if isinstance(value, _STATIC):
        return Static(value)
    if hasattr(value, "shape") or hasattr(value, "__dlpack__"):
        raise Diagnostic(f"`{name}` is an array from outside the kernel. Pass it as an argument.")
    kind = type(value).__name__.lstrip("_")
    raise Diagnostic(f"`{name}` is a {kind}, which a kernel cannot use. {_instead_of(value)}")


def _instead_of(value: Any) -> str:
    """Return advice on what to write in place of an object that a kernel cannot use."""
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    if items and all(map(callable, items)):
        return joins.BRANCH_HINT
    if isinstance(value, list | range):
        return "Make it a tuple, or pass it as an array argument."
    if "random" in type(getattr(value, "__self__", value)).__module__:
        return RANDOM_HINT
    if isinstance(value, MethodType | partial):
        return "Write a plain function that takes the numbers it needs as arguments."
    if hasattr(value, "__wrapped__") or (callable(value) and hasattr(value, "__name__")):
        return "Kernels call plain Python functions: leave out the decorator, @ht.kernel too."
    return (
        "Put the numbers you need in plain variables first, or pass them as arguments. "
        "What a kernel calls has to be a plain function."
    )


def attribute(context: Context, owner: Value, name: str) -> Value:
    found: Value | None = None
    match owner:
        case View():
            found = _of_view(context, owner, name)
        case Vector():
            found = _of_vector(context, owner, name)
        case Record():
            return _of_record(context, owner, name)
        case Number():
            found = _of_number(context, owner, name)
        case Tuple() if name in owner.fields:
            found = owner.items[owner.fields.index(name)]
        case Static(thing) if isinstance(thing, (ModuleType, *_WITH_FIXED_ATTRIBUTES)):
            return _of_static(context, thing, name)
        case Static(lists.KernelList()):
            if name != "append":
                raise Diagnostic(f"a kernel can only append to a list. Use .{name} on the host.")
            return Method(owner, lists.append)
        case Static(type()):
            raise Diagnostic(
                f"a kernel cannot look into a class. Put its .{name} in a plain variable."
            )
    if found is None:
        raise Diagnostic(
            f"{describe(owner)} has no .{name} in a kernel. Arrays have shape, size, ndim, dtype "
            "and T; short rows also sum(), min(), max() and copy(); numbers have real, imag and "
            "conjugate(). Only a ht.List has append(). Write a loop for anything else."
        )
    return found


def _of_static(context: Context, thing: Any, name: str) -> Value:
    if isinstance(thing, ModuleType):
        value = context.capture(thing, name, may_change=thing.__name__ not in _FIXED_MODULES)
    else:
        value = captures.read(thing, name)
    if value is captures.MISSING:
        owner = getattr(thing, "__name__", f"this {type(thing).__name__}")
        raise Diagnostic(f"{owner} has no attribute `{name}`.")
    return from_python(context, value, name)


def _of_view(context: Context, view: View, name: str) -> Value | None:
    if name == "size":
        return python_int(context.chain("multiply", [integer(1), *view.shape]))
    facts: dict[str, Value] = {
        "shape": Tuple(tuple(map(python_int, view.shape))),
        "ndim": python_int(len(view.shape)),
        "dtype": Static(view.dtype),
        "T": views.transposed(view),
    }
    if name not in facts and rows.is_vector(view):
        return _vector_method(context, view, name)
    if name in facts or view.shape:
        return facts.get(name)
    return _of_number(context, views.load(context, view), name)


def _of_vector(context: Context, vector: Vector, name: str) -> Value | None:
    if not isinstance(vector.items[0], Number):
        return _vector_method(context, vector, name)
    length, type = python_int(len(vector.items)), vector.items[0].type
    facts: dict[str, Value] = {"shape": Tuple((length,)), "size": length, "ndim": python_int(1)}
    facts |= {"T": vector} | ({} if type.weak else {"dtype": Static(type.dtype)})
    return facts.get(name) or _vector_method(context, vector, name)


def _vector_method(context: Context, vector: Value, name: str) -> Value | None:
    if name in ("real", "imag"):
        part = partial(casts.part_of, int(name == "imag"), context)
        return vectors.elementwise(context, part, vector)
    return Method(vector, vectors.METHODS[name]) if name in vectors.METHODS else None


def _of_record(context: Context, record: Record, name: str) -> Value:
    shape = records.shape_of(record)
    facts: dict[str, Value] = {
        "shape": Tuple(tuple(map(python_int, shape))),
        "size": python_int(context.chain("multiply", [integer(1), *shape])),
        "ndim": python_int(record.rank),
        "dtype": Static(record.dtype),
        "copy": Method(record, records.copy),
    }
    if name in facts and (record.rank or name not in record.names):
        return facts[name]
    return records.read(context, record.items[records.place_of(record, name)])


def _of_number(context: Context, number: Number, name: str) -> Value | None:
    if name in ("real", "imag"):
        return casts.part_of(int(name == "imag"), context, number)
    if name in ("conjugate", "conj"):
        return Method(
            number, functions.HANDLERS[np.conjugate if number.type.kind == "c" else np.real]
        )
    return Static(number.type.dtype) if name == "dtype" and not number.type.weak else None
