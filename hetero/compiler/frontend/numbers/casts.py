"""Translates conversions between numbers: `int(x)`, `np.float32(x)`, `.real` and `bool(x)`."""

from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from hetero.compiler.frontend.aggregates.views import as_number
from hetero.compiler.frontend.core import joins
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    FALSE,
    NONE,
    ZERO,
    Closure,
    Diagnostic,
    Handler,
    Instance,
    Maybe,
    Number,
    OneOf,
    Partial,
    Static,
    Tuple,
    Value,
    describe,
    is_none,
    python_bool,
    python_int,
)
from hetero.compiler.frontend.numbers import large_ints, promotion
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.operations import constant
from hetero.compiler.ir.types import BOOL, INT64
from hetero.compiler.signature import PYTHON_BOOL, PYTHON_INT, NumberType, is_supported


def condition(context: Context, value: Value) -> ir.Atom:
    """Return a boolean that says whether a value counts as true in Python."""
    if isinstance(value, Number):
        return promotion.truth(context, value)
    if isinstance(value, Maybe):
        is_there, present = value.items
        truth = joins.choose(context, is_there.atom, lambda: _bool(context, present), lambda: FALSE)
        return as_number(context, truth).atom
    if isinstance(value, OneOf):
        truths = [python_bool(bool(each)) for each in value.options]
        return as_number(context, joins.pick(context, truths, value.chosen)).atom
    if isinstance(value, Instance | Tuple) and (test := _own_truth(value.kind)):
        return condition(context, context.call(context.attribute(value, test)))
    if isinstance(value, Instance | Partial | Closure):
        return ir.Constant(True, BOOL)
    if isinstance(value, Tuple):
        return ir.Constant(bool(value.items), BOOL)
    if isinstance(value, Static):
        return ir.Constant(isinstance(value.object, np.dtype) or bool(value.object), BOOL)
    return promotion.truth(context, as_number(context, value))


def _own_truth(kind: type) -> str | None:
    """Return the name of the method by which a class of the user's defines its truth, if any."""
    methods = ("__bool__", "__len__")
    return next((e for e in methods if isinstance(getattr(kind, e, None), FunctionType)), None)


def cast_to(dtype: np.dtype[Any], context: Context, value: Value = ZERO, /) -> Value:
    if not is_supported(dtype):
        raise Diagnostic(
            f"kernels have no {dtype}. Use an integer, float or complex type of up to 64 bits."
        )
    return promotion.cast(context, as_number(context, value), context.named_type(dtype, "a cast"))


def named_dtype(context: Context, dtype: Value) -> NumberType:
    """Return the type that a `dtype` argument names, or refuse it."""
    thing = dtype.object if isinstance(dtype, Static) else None
    try:
        named = None if thing is None else np.dtype(thing)
    except (TypeError, ValueError):
        named = None
    if named is None or not is_supported(named):
        shown = describe(dtype) if named is None else named
        raise Diagnostic(f"the dtype must be one like np.float32 or a.dtype, not {shown}.")
    is_pythons = thing is float or thing is complex
    return context.derived_type(named) if is_pythons else context.named_type(named, "this")


def part_of(index: int, context: Context, value: Value, /) -> Number:
    """Return `.real` if `index` is 0, or `.imag` if it is 1."""
    number = as_number(context, value)
    type = NumberType(number.type.part.dtype, number.type.weak)
    type = number.type if number.type.is_half else type
    if number.type.kind != "c" and index == 0:
        return number
    return promotion.typed(type, (*number.parts, constant(0, type.part))[index])


def as_int(context: Context, value: Value = ZERO, /) -> Value:
    number = as_number(context, value)
    if number.type.kind == "f":
        return rounded(context, "trunc", number)
    if number.is_unsigned:  # a small uint64 becomes a plain int
        return number._replace(is_unsigned=promotion.is_past_int64(context, number))
    if number.type.is_python_int:
        return number._replace(enum=None)
    if isinstance(number.constant, int):
        return python_int(int(number.constant))
    return promotion.cast(context, number, PYTHON_INT)


def rounded(context: Context, operation: str, number: Number) -> Number:
    """Round a float to a Python int. `operation` is "floor", "ceil", "trunc" or "rint"."""
    whole = context.emit(operation, number.atom)
    result = python_int(context.convert(number.atom if operation == "trunc" else whole, INT64))
    return result._replace(estimate=large_ints.of_float(context, whole))


def _float(context: Context, value: Value = ZERO, /) -> Value:
    if isinstance(value, Static) and isinstance(value.object, str):
        try:
            return promotion.number_from(context, float(value.object))
        except ValueError:
            raise Diagnostic(f"{value.object!r} is not a number.") from None
    type = context.derived_type(np.dtype(float), weak=True)
    return promotion.cast(context, as_number(context, value), type)


def _bool(context: Context, value: Value = ZERO, /) -> Value:
    return Number(PYTHON_BOOL, (condition(context, value),))


def _complex(context: Context, real: Value = ZERO, imag: Value = NONE) -> Value:
    type = context.derived_type(np.dtype(complex), weak=True)
    if is_none(imag):
        return promotion.cast(context, as_number(context, real), type)
    return Number(
        type, tuple(as_number(context, _float(context, each)).atom for each in (real, imag))
    )


HANDLERS: dict[Any, Handler] = {
    int: as_int,
    float: _float,
    bool: _bool,
    complex: _complex,
    np.real: partial(part_of, 0),
    np.imag: partial(part_of, 1),
}
