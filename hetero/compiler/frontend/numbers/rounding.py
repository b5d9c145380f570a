"""Translates `round` and `np.round`.

Python rounds the exact value of a float, so `round(2.675, 2)` is 2.67. NumPy multiplies by a power
of ten and rounds the product, so `np.round(2.675, 2)` is 2.68.
"""

from typing import Any

import numpy as np

from hetero.compiler.frontend.aggregates import views
from hetero.compiler.frontend.aggregates.views import as_number
from hetero.compiler.frontend.builtins import maths
from hetero.compiler.frontend.core import joins
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    NONE,
    ZERO,
    Diagnostic,
    Handler,
    Number,
    Value,
    is_none,
    python_int,
)
from hetero.compiler.frontend.numbers import promotion, routines
from hetero.compiler.frontend.numbers.ufuncs import with_weakness
from hetero.compiler.ir import nodes as ir
from hetero.compiler.signature import PYTHON_BOOL, PYTHON_INT, NumberType

# For each width of float, the exponent of the highest power of ten that it holds exactly.
_EXACT_PLACES = {32: 10, 64: 22}
_MOST_DIGITS = 400  # any more give the same result


def _round(context: Context, number: Value, ndigits: Value = NONE) -> Value:
    number = as_number(context, number)
    if number.type.kind == "c":
        raise Diagnostic("round() takes no complex number. Use np.round, which rounds both parts.")
    if is_none(ndigits):
        return maths.whole("rint", context, number)
    if not (number.type.weak and number.type.kind == "f"):
        return _numpy_round(context, number, ndigits)
    digits, x = _digits(context, ndigits), promotion.strong(number)
    if isinstance(digits, ir.Constant) and abs(digits.value) <= _EXACT_PLACES[x.type.part.bits]:
        result = context.inline(routines.python_round, x, *_scaling(context, x, digits))
    else:
        result = context.inline(routines.python_round_far, x, python_int(digits))
    return with_weakness(result, True)


def _numpy_round(context: Context, a: Value, decimals: Value = ZERO) -> Value:
    number, digits = as_number(context, a), _digits(context, decimals)
    if number.type.kind not in "fc":
        return joins.choose(
            context,
            context.emit("less", digits, 0),
            lambda: _to_tens(context, number, context.emit("negative", digits)),
            lambda: number,
        )
    type = number.type if number.type.is_half else NumberType(number.type.part.dtype)
    parts = [Number(type, (each,)) for each in number.parts]
    scaling = _scaling(context, parts[0], digits)
    results = [context.inline(routines.float_round, each, *scaling) for each in parts]
    return Number(number.type, tuple(as_number(context, each).atom for each in results))


def _digits(context: Context, value: Value) -> ir.Atom:
    digits = context.emit("maximum", views.as_index(context, value), -_MOST_DIGITS)
    return context.emit("minimum", digits, _MOST_DIGITS)


def _scaling(context: Context, x: Number, digits: ir.Atom) -> tuple[Number, Number]:
    """Return `10 ** abs(digits)` in the type of `x`, and whether `x` is to be divided by it."""
    places = context.emit("maximum", digits, context.emit("negative", digits))
    if isinstance(places, ir.Constant):
        scale = promotion.number_from(context, routines.numpy_scale(places.value))
    else:
        scale = as_number(context, context.inline(routines.numpy_scale, python_int(places)))
    shrink = Number(PYTHON_BOOL, (context.emit("less", digits, 0),))
    return promotion.cast(context, scale, x.type), shrink


def _to_tens(context: Context, number: Number, places: ir.Atom) -> Value:
    """Round an integer to a multiple of `10 ** places`."""
    if number.type.weak and isinstance(number.constant, int) and isinstance(places, ir.Constant):
        return python_int(round(number.constant, -int(places.value)))
    is_python = number.type.weak or number.type.kind == "b"
    whole = promotion.as_operand(context, number, PYTHON_INT) if is_python else number
    result = context.inline(routines.integer_round, promotion.strong(whole), python_int(places))
    return with_weakness(result, is_python)


HANDLERS: dict[Any, Handler] = {round: _round, np.round: _numpy_round, np.around: _numpy_round}
