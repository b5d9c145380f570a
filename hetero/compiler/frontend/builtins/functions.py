"""NumPy's functions and Python's builtins, and the table of all functions on single numbers.

`HANDLERS` maps each function to a handler that translates a call of it. The handler takes the
context, and then the same parameters as the function.
"""

from functools import partial
from typing import Any

import numpy as np

from hetero.compiler.frontend.aggregates import views
from hetero.compiler.frontend.aggregates.views import as_number, as_numbers
from hetero.compiler.frontend.builtins import maths
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    NONE,
    Diagnostic,
    Handler,
    Number,
    Static,
    Value,
    describe,
    expect_count,
    is_none,
    python_int,
)
from hetero.compiler.frontend.numbers import arithmetic, casts, promotion, rounding, routines
from hetero.compiler.frontend.numbers.promotion import NUMPY_BOOL
from hetero.compiler.frontend.numbers.ufuncs import RECIPES
from hetero.compiler.ir.operations import OPERATIONS
from hetero.compiler.ir.types import INT32
from hetero.compiler.signature import NumberType

_UFUNC_ALIASES = {"deg2rad": "radians", "rad2deg": "degrees"}
_LOGICAL = {"logical_and": "bitwise_and", "logical_or": "bitwise_or", "logical_xor": "bitwise_xor"}


# --- NumPy


def _ufunc(ufunc: np.ufunc, context: Context, /, *values: Value) -> Value:
    expect_count(ufunc.nin, f"np.{ufunc.__name__}", values)
    name = _UFUNC_ALIASES.get(ufunc.__name__, ufunc.__name__)
    numbers = as_numbers(context, values)
    if name in arithmetic.COMPARISONS:
        return promotion.strong(arithmetic.compare(context, name, *numbers))
    if name.startswith("logical_"):
        truths = [promotion.truth(context, number) for number in numbers]
        return Number(NUMPY_BOOL, (context.emit(_LOGICAL.get(name, "invert"), *truths),))
    type = promotion.promoted(context, numbers)
    if name == "float_power":  # always in double precision
        wide = context.derived_type(np.result_type(type.dtype, float), type.weak)
        result = arithmetic.apply(context, "power", wide, numbers)
    elif type.kind in "fc" or name not in RECIPES["i"]:
        result = arithmetic.apply(context, name, promotion.inexact(context, numbers), numbers)
    else:
        loop = promotion.loop_type(context, ufunc, numbers)
        result = arithmetic.apply(context, name, loop, numbers)
    if isinstance(result, Number) and result.type.kind == "b":
        return promotion.strong(result)
    return (
        maths.with_exponent(context, result, NumberType(INT32.dtype)) if name == "frexp" else result
    )


def _clip(
    context: Context,
    a: Value,
    a_min: Value = NONE,
    a_max: Value = NONE,
    *,
    min: Value = NONE,
    max: Value = NONE,
) -> Value:
    number = as_number(context, a)
    a_min, a_max = (min if is_none(a_min) else a_min), (max if is_none(a_max) else a_max)
    for ufunc, bound, inward in ((np.maximum, a_min, "maximum"), (np.minimum, a_max, "minimum")):
        if is_none(bound):
            continue
        limit = as_number(context, bound)
        if limit.type.is_python_int and number.type.kind in "iu":
            # NumPy allows a limit outside the type's range, as in `np.clip(uint8, -1, 300)`. Such a
            # limit clips nothing.
            own = number.type.part.lowest if inward == "maximum" else number.type.part.highest
            if limit.constant is not None or own < 2**63:
                limit = arithmetic.extreme(context, inward, limit, python_int(own))
        number = as_number(context, _ufunc(ufunc, context, number, limit))
    return number


def _type_facts(function: Any, context: Context, dtype: Value, /) -> Value:
    subject = dtype.type.dtype if isinstance(dtype, Number) else getattr(dtype, "object", "?")
    try:
        return Static(function(subject))
    except (TypeError, ValueError):
        raise Diagnostic(
            f"np.{function.__name__} does not take {describe(dtype)} like this."
        ) from None


def _result_type(context: Context, /, *values: Value) -> Value:
    types = [e.type if isinstance(e, Number) else casts.named_dtype(context, e) for e in values]
    return Static(promotion.promoted(context, [Number(each, ()) for each in types]).dtype)


# --- builtins


def _operator(name: str, count: int, context: Context, /, *values: Value) -> Value:
    expect_count(count, name, values)
    return arithmetic.operate(context, name, *as_numbers(context, values))


def _pow(context: Context, base: Value, exp: Value, mod: Value = NONE) -> Value:
    if is_none(mod):
        return _operator("power", 2, context, base, exp)
    atoms = [views.as_int64(context, value) for value in (base, exp, mod)]
    return python_int(views.integer_routine(context, routines.modular_power, *atoms))


def _ufunc_handlers() -> dict[Any, Handler]:
    names = {*RECIPES["i"], *RECIPES["f"], *arithmetic.COMPARISONS, *_UFUNC_ALIASES, *_LOGICAL}
    found = [vars(np).get(name) for name in (*names, "logical_not", "float_power")]
    found += [each for row in OPERATIONS.values() for each in row.python]
    return {each: partial(_ufunc, each) for each in found if isinstance(each, np.ufunc)}


HANDLERS: dict[Any, Handler] = {
    **casts.HANDLERS,
    **maths.HANDLERS,
    **rounding.HANDLERS,
    **_ufunc_handlers(),
    np.clip: _clip,
    np.dtype: partial(_type_facts, np.dtype),
    np.result_type: _result_type,
    np.finfo: partial(_type_facts, np.finfo),
    np.iinfo: partial(_type_facts, np.iinfo),
    abs: partial(_operator, "absolute", 1),
    divmod: partial(_operator, "divmod", 2),
    pow: _pow,
}
