"""Translates calls of the functions in `math` and `cmath`."""

import cmath
import math
from functools import partial, reduce
from typing import Any

import numpy as np

from hetero.compiler.frontend.aggregates import views
from hetero.compiler.frontend.aggregates.views import as_number, as_numbers
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    NONE,
    ZERO,
    Diagnostic,
    Handler,
    Number,
    Tuple,
    Value,
    expect_count,
    is_none,
    python_int,
)
from hetero.compiler.frontend.numbers import arithmetic, casts, promotion, routines
from hetero.compiler.frontend.numbers.ufuncs import recipe_names, with_weakness
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.operations import OPERATIONS
from hetero.compiler.ir.types import INT32
from hetero.compiler.signature import PYTHON_INT, NumberType


def _math(name: str, count: int, context: Context, /, *values: Value) -> Value:
    expect_count(count, name.removeprefix("math."), values)
    numbers = as_numbers(context, values)
    type = promotion.inexact(context, numbers)
    if type.kind == "c":
        raise Diagnostic("math's functions take real numbers. Use cmath or NumPy for complex ones.")
    result = arithmetic.apply(context, name, type, numbers)
    return with_exponent(context, result, PYTHON_INT) if name == "frexp" else _python_truth(result)


def _cmath(name: str, context: Context, value: Value, /) -> Value:
    numbers = [as_number(context, value), promotion.number_from(context, 0j)]
    type = promotion.inexact(context, numbers)
    return _python_truth(arithmetic.apply(context, name, type, numbers[:1]))


def _python_truth(value: Value) -> Value:
    """Make a bool a Python bool, as `math.isnan` returns. Leave other values unchanged."""
    is_bool = isinstance(value, Number) and value.type.kind == "b"
    return with_weakness(value, True) if is_bool else value


def with_exponent(context: Context, pair: Value, type: NumberType) -> Value:
    """Convert the exponent that `frexp` gives. It is a Python int in `math`, but int32 in NumPy."""
    assert isinstance(pair, Tuple)
    return Tuple((pair.items[0], promotion.cast(context, as_number(context, pair.items[1]), type)))


def _logarithm(natural: Handler, context: Context, value: Value, base: Value = NONE, /) -> Value:
    if is_none(base):
        return natural(context, value)
    pair = (natural(context, value), natural(context, base))
    return arithmetic.operate(context, "divide", *as_numbers(context, pair))


def whole(name: str, context: Context, value: Value, /) -> Value:
    """Translate `math.floor`, `ceil`, `trunc` or `round`, which give Python ints."""
    number = as_number(context, value)
    if number.type.kind == "f":
        return casts.rounded(context, name, number)
    return casts.as_int(context, number)


def _integer_function(function: Any, routine: Any, context: Context, /, *values: Value) -> Value:
    """Call `function` now if the arguments are small constants, and else inline `routine`."""
    atoms = [views.as_int64(context, value) for value in values]
    known = [atom.value for atom in atoms if isinstance(atom, ir.Constant)]
    if len(known) == len(atoms) and all(0 <= value < 1000 for value in known):
        return python_int(function(*known))
    return python_int(views.integer_routine(context, routine, *atoms))


def _permutations(context: Context, n: Value, k: Value = NONE, /) -> Value:
    return _integer_function(math.perm, routines.permutations, context, n, n if is_none(k) else k)


def _folded(function: Any, routine: Any, start: int, context: Context, /, *values: Value) -> Value:
    first: Value = python_int(start)
    return reduce(partial(_integer_function, function, routine, context), values, first)


def _hypot(context: Context, /, *values: Value) -> Value:
    first, *others = (*values, ZERO, ZERO)[: max(len(values), 2)]
    return reduce(partial(_math, "hypot", 2, context), others, first)


def _ldexp(context: Context, value: Value, exponent: Value, /) -> Value:
    number = as_number(context, _math("positive", 1, context, value))
    if as_number(context, exponent).type.kind == "b":
        exponent = casts.as_int(context, exponent)
    count = context.emit("maximum", views.as_index(context, exponent), -4096)
    count = context.convert(context.emit("minimum", count, 4096), INT32)
    scaled = context.emit("ldexp", number.atom, count, type=number.type.part)
    return promotion.cast(
        context, Number(promotion.working_type(number.type), (scaled,)), number.type
    )


def _polar(context: Context, value: Value, /) -> Value:
    return Tuple((_cmath("absolute", context, value), _cmath("phase", context, value)))


def _rect(context: Context, size: Value, angle: Value, /) -> Value:
    numbers = as_numbers(context, (size, angle))
    type = promotion.inexact(context, [*numbers, promotion.number_from(context, 0j)])
    length, turn = (promotion.cast(context, each, type).atom for each in numbers)
    parts = [context.emit("multiply", length, context.emit(name, turn)) for name in ("cos", "sin")]
    return Number(type, tuple(parts))


def _routine(routine: Any, context: Context, /, *values: Value, **keywords: Value) -> Value:
    return context.inline(routine, *values, **keywords)


def _plain_handlers() -> dict[Any, Handler]:
    """Return the handlers of functions that are just one operation or one routine."""
    names = ("isnan", "isinf", "isfinite", "degrees", "radians", "modf", "frexp", "ulp")
    recipes = {getattr(math, name): (name, 1) for name in names}
    for row in OPERATIONS.values():
        functions = (each for each in row.python if not isinstance(each, np.ufunc))
        recipes |= dict.fromkeys(functions, (recipe_names(row)[0], row.arity))
    handlers: dict[Any, Handler] = {}
    for function, (recipe, count) in recipes.items():
        handlers[function] = partial(_math, recipe, count)
        if hasattr(cmath, function.__name__):
            handlers[getattr(cmath, function.__name__)] = partial(_cmath, recipe)
    return handlers


def _math_handlers() -> dict[Any, Handler]:
    by_name: dict[str, Handler] = {
        **{name: partial(whole, name) for name in ("floor", "ceil", "trunc")},
        "log": partial(_logarithm, partial(_math, "log", 1)),
        "hypot": _hypot,
        "ldexp": _ldexp,
        "gcd": partial(_folded, math.gcd, routines.gcd, 0),
        "lcm": partial(_folded, math.lcm, routines.lcm, 1),
        "isqrt": lambda context, n, /: _integer_function(math.isqrt, routines.isqrt, context, n),
        "comb": lambda context, n, k, /: _integer_function(
            math.comb, routines.combinations, context, n, k
        ),
        "perm": _permutations,
        "factorial": lambda context, n, /: _permutations(context, n),
        "isclose": partial(_routine, routines.isclose),
        "prod": partial(_routine, routines.product),
        "fsum": partial(_routine, routines.accurate_sum),
        "sumprod": partial(_routine, routines.sum_of_products),
        "dist": partial(_routine, routines.distance),
    }
    return {getattr(math, name): each for name, each in by_name.items() if hasattr(math, name)}


HANDLERS: dict[Any, Handler] = {
    **_plain_handlers(),
    **_math_handlers(),
    cmath.log: partial(_logarithm, partial(_cmath, "log")),
    cmath.phase: partial(_cmath, "phase"),
    cmath.polar: _polar,
    cmath.rect: _rect,
    cmath.isclose: partial(_routine, routines.isclose),
    np.ldexp: _ldexp,
    np.angle: partial(_cmath, "phase"),
    routines.fused: partial(_math, "math.fma", 3),
    routines.binary_exponent: partial(_math, "math.logb", 1),
}
