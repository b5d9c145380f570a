"""The functions that a kernel may call: builtins, `math`, `cmath`, NumPy's, and hetero's own.

`HANDLERS` maps each to a function with the same parameters, after the context.
"""

import cmath
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from hetero.compiler.frontend import arithmetic, joins, promotion, records, routines, rows, views
from hetero.compiler.frontend.context import Context
from hetero.compiler.frontend.promotion import NUMPY_BOOL
from hetero.compiler.frontend.ufuncs import RECIPES, with_weakness
from hetero.compiler.frontend.values import (
    NONE,
    Number,
    Record,
    Refusal,
    Static,
    Tuple,
    Value,
    Vector,
    View,
    describe,
    is_none,
    python_int,
)
from hetero.compiler.frontend.views import as_number
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.ir.operations import constant
from hetero.compiler.ir.types import BOOL, INT32
from hetero.compiler.signature import PYTHON_BOOL, PYTHON_INT, NumberType, is_supported

Handler = Callable[..., Value]

_ZERO = python_int(0)
_UFUNC_ALIASES = {"deg2rad": "radians", "rad2deg": "degrees", "float_power": "power"}
_LOGICAL = {"logical_and": "bitwise_and", "logical_or": "bitwise_or", "logical_xor": "bitwise_xor"}


def condition(context: Context, value: Value) -> ir.Atom:
    """Python's truth of a value."""
    if isinstance(value, Tuple):
        return ir.Constant(bool(value.items), BOOL)
    if isinstance(value, Static):
        return ir.Constant(isinstance(value.object, np.dtype) or bool(value.object), BOOL)
    return promotion.truth(context, as_number(context, value))


def _numbers(context: Context, values: tuple[Value, ...]) -> list[Number]:
    return [as_number(context, value) for value in values]


def _expect(count: int, name: str, values: tuple[Value, ...]) -> None:
    if len(values) != count:
        raise Refusal(f"{name} takes {count} argument{'s' * (count > 1)} here, not {len(values)}.")


# --- NumPy


def _ufunc(ufunc: np.ufunc, context: Context, /, *values: Value) -> Value:
    _expect(ufunc.nin, f"np.{ufunc.__name__}", values)
    name = _UFUNC_ALIASES.get(ufunc.__name__, ufunc.__name__)
    numbers = _numbers(context, values)
    if name in arithmetic.COMPARISONS:
        return promotion.strong(arithmetic.compare(context, name, *numbers))
    if name.startswith("logical_"):
        truths = [promotion.truth(context, number) for number in numbers]
        return Number(NUMPY_BOOL, (context.emit(_LOGICAL.get(name, "invert"), *truths),))
    type = promotion.promoted(context, numbers)
    is_inexact = type.kind in "fc" or name not in RECIPES["i"] or ufunc is np.float_power
    if is_inexact:
        result = arithmetic.apply(context, name, promotion.inexact(context, numbers), numbers)
    else:
        loop = promotion.loop_type(context, ufunc, numbers)
        result = arithmetic.apply(context, name, loop, numbers)
    if isinstance(result, Number) and result.type.kind == "b":
        return promotion.strong(result)
    return _with_exponent(context, result, NumberType(INT32.dtype)) if name == "frexp" else result


def cast_to(dtype: np.dtype[Any], context: Context, value: Value = _ZERO, /) -> Value:
    if not is_supported(dtype):
        raise Refusal(f"kernels have no {dtype}. Use an integer, float32, float64 or complex type.")
    return promotion.cast(context, as_number(context, value), context.named_type(dtype, "a cast"))


def named_dtype(context: Context, dtype: Value) -> NumberType:
    thing = dtype.object if isinstance(dtype, Static) else None
    try:
        named = None if thing is None else np.dtype(thing)
    except (TypeError, ValueError):
        named = None
    if named is None or not is_supported(named):
        shown = describe(dtype) if named is None else named
        raise Refusal(f"the dtype must be one like np.float32 or a.dtype, not {shown}.")
    return context.named_type(named, "this")


def _clip(context: Context, a: Value, a_min: Value, a_max: Value) -> Value:
    number = as_number(context, a)
    for ufunc, bound, inward in ((np.maximum, a_min, "maximum"), (np.minimum, a_max, "minimum")):
        if is_none(bound):
            continue
        limit = as_number(context, bound)
        if limit.type.is_python_int and number.type.kind in "iu":
            # A limit beyond the type's own clips nothing, and NumPy allows it.
            own = number.type.part.lowest if inward == "maximum" else number.type.part.highest
            if limit.constant is not None or own < 2**63:
                limit = arithmetic.extreme(context, inward, limit, python_int(own))
        number = as_number(context, _ufunc(ufunc, context, number, limit))
    return number


def _numpy_round(context: Context, a: Value, decimals: Value = _ZERO) -> Value:
    return _round_to(context, as_number(context, a), decimals, routines.float_round)


def _type_facts(function: Any, context: Context, dtype: Value, /) -> Value:
    subject = dtype.type.dtype if isinstance(dtype, Number) else getattr(dtype, "object", "?")
    try:
        return Static(function(subject))
    except (TypeError, ValueError):
        raise Refusal(
            f"np.{function.__name__} does not take {describe(dtype)} like this."
        ) from None


def part_of(index: int, context: Context, value: Value, /) -> Number:
    """`.real` or `.imag`."""
    number = as_number(context, value)
    type = NumberType(number.type.part.dtype, number.type.weak)
    if number.type.kind != "c" and index == 0:
        return number
    return promotion.typed(type, (*number.parts, constant(0, type.part))[index])


# --- math and cmath


def _math(name: str, count: int, context: Context, /, *values: Value) -> Value:
    _expect(count, name, values)
    numbers = _numbers(context, values)
    type = promotion.inexact(context, numbers)
    if type.kind == "c":
        raise Refusal("math's functions take real numbers. Use cmath or NumPy for complex ones.")
    result = arithmetic.apply(context, name, type, numbers)
    return _with_exponent(context, result, PYTHON_INT) if name == "frexp" else _python_truth(result)


def _cmath(name: str, context: Context, value: Value, /) -> Value:
    numbers = [as_number(context, value), promotion.number_from(context, 0j)]
    type = promotion.inexact(context, numbers)
    return _python_truth(arithmetic.apply(context, name, type, numbers[:1]))


def _python_truth(value: Value) -> Value:
    is_bool = isinstance(value, Number) and value.type.kind == "b"
    return with_weakness(value, True) if is_bool else value


def _with_exponent(context: Context, pair: Value, type: NumberType) -> Value:
    assert isinstance(pair, Tuple)
    return Tuple((pair.items[0], promotion.cast(context, as_number(context, pair.items[1]), type)))


def _logarithm(natural: Handler, context: Context, value: Value, base: Value = NONE, /) -> Value:
    if is_none(base):
        return natural(context, value)
    pair = (natural(context, value), natural(context, base))
    return arithmetic.operate(context, "divide", *_numbers(context, pair))


def _whole(name: str, context: Context, value: Value, /) -> Value:
    """`math.floor` and its kin give Python ints."""
    is_float = as_number(context, value).type.kind in "fc"
    return _int(context, _math(name, 1, context, value) if is_float else value)


def _integer_function(function: Any, routine: Any, context: Context, /, *values: Value) -> Value:
    atoms = [views.as_index(context, value) for value in values]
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
    first, *others = (*values, _ZERO, _ZERO)[: max(len(values), 2)]
    return reduce(partial(_math, "hypot", 2, context), others, first)


def _ldexp(context: Context, value: Value, exponent: Value, /) -> Value:
    number = as_number(context, _math("positive", 1, context, value))
    count = context.emit("maximum", views.as_index(context, exponent), -4096)
    count = context.convert(context.emit("minimum", count, 4096), INT32)
    return Number(number.type, (context.emit("ldexp", number.atom, count, type=number.type.part),))


def _polar(context: Context, value: Value, /) -> Value:
    return Tuple((_cmath("absolute", context, value), _cmath("phase", context, value)))


def _rect(context: Context, size: Value, angle: Value, /) -> Value:
    numbers = _numbers(context, (size, angle))
    type = promotion.inexact(context, [*numbers, promotion.number_from(context, 0j)])
    length, turn = (promotion.cast(context, each, type).atom for each in numbers)
    parts = [context.emit("multiply", length, context.emit(name, turn)) for name in ("cos", "sin")]
    return Number(type, tuple(parts))


def _routine(routine: Any, context: Context, /, *values: Value, **keywords: Value) -> Value:
    return context.inline(routine, *values, **keywords)


# --- builtins


def _operator(name: str, count: int, context: Context, /, *values: Value) -> Value:
    _expect(count, name, values)
    return arithmetic.operate(context, name, *_numbers(context, values))


def _pow(context: Context, base: Value, exp: Value, mod: Value = NONE) -> Value:
    if is_none(mod):
        return _operator("power", 2, context, base, exp)
    atoms = [views.as_index(context, value) for value in (base, exp, mod)]
    return python_int(views.integer_routine(context, routines.modular_power, *atoms))


def _extreme(name: str, context: Context, /, *values: Value) -> Value:
    if len(values) == 1 and isinstance(values[0], View):
        return context.inline(routines.smallest if name == "minimum" else routines.largest, *values)
    if len(values) == 1:
        values = values[0].items if isinstance(values[0], Tuple | Vector) else ()
    if not values:
        raise Refusal(f"{name[:3]}() needs two numbers or more, a tuple, or a 1-D array.")
    return reduce(partial(arithmetic.extreme, context, name), _numbers(context, values))


def _int(context: Context, value: Value = _ZERO, /) -> Value:
    number = as_number(context, value)
    if isinstance(number.constant, int):
        return python_int(int(number.constant))
    return number if number.type.is_python_int else promotion.cast(context, number, PYTHON_INT)


def _float(context: Context, value: Value = _ZERO, /) -> Value:
    if isinstance(value, Static) and isinstance(value.object, str):
        try:
            return promotion.number_from(context, float(value.object))
        except ValueError:
            raise Refusal(f"{value.object!r} is not a number.") from None
    type = context.derived_type(np.dtype(float), weak=True)
    return promotion.cast(context, as_number(context, value), type)


def _bool(context: Context, value: Value = _ZERO, /) -> Value:
    return Number(PYTHON_BOOL, (condition(context, value),))


def _complex(context: Context, real: Value = _ZERO, imag: Value = NONE) -> Value:
    type = context.derived_type(np.dtype(complex), weak=True)
    if is_none(imag):
        return promotion.cast(context, as_number(context, real), type)
    return Number(
        type, tuple(as_number(context, _float(context, each)).atom for each in (real, imag))
    )


def _round(context: Context, number: Value, ndigits: Value = NONE) -> Value:
    if is_none(ndigits):
        return _whole("rint", context, number)
    number = as_number(context, number)
    routine = routines.python_round if number.type.weak else routines.float_round
    return _round_to(context, number, ndigits, routine)


def _round_to(context: Context, number: Number, digits: Value, routine: Any) -> Value:
    count = python_int(views.as_index(context, digits))
    size = as_number(context, arithmetic.operate(context, "absolute", count))
    shrink = arithmetic.compare(context, "less", count, _ZERO)
    if number.type.kind == "c":
        raise Refusal("a complex number cannot be rounded. Round .real and .imag.")
    if number.type.kind == "f":
        scale = arithmetic.operate(context, "power", promotion.number_from(context, 10.0), size)
        scale = promotion.strong(promotion.cast(context, as_number(context, scale), number.type))
        result = context.inline(routine, promotion.strong(number), scale, shrink)
        return with_weakness(result, number.type.weak)

    def to_tens() -> Value:
        unit = arithmetic.operate(context, "power", python_int(10), size)
        result = context.inline(routines.integer_round, _int(context, number), unit)
        return promotion.cast(context, as_number(context, result), number.type)

    return joins.choose(context, shrink.atom, to_tens, lambda: number)


def _len(context: Context, value: Value, /) -> Value:
    if isinstance(value, Record) and value.rank:
        return python_int(records.shape_of(value)[0])
    if isinstance(value, Tuple | Vector | Record):
        return python_int(len(value.items))
    if isinstance(value, View) and value.shape:
        return python_int(value.shape[0])
    raise Refusal(f"{describe(value)} has no len(). It takes a tuple, or an array with an axis.")


def _print(
    context: Context, /, *values: Value, sep: Value = NONE, end: Value = NONE, flush: Value = NONE
) -> Value:
    pieces: list[tuple[str, str]] = []
    atoms: list[ir.Atom] = []

    def write(value: Value) -> None:
        if isinstance(value, Static) and isinstance(value.object, str):
            pieces.append(("text", value.object))
        elif isinstance(value, Tuple):
            write(Static("("))
            write_all(value.items, Static(", "))
            write(Static(",)" if len(value.items) == 1 else ")"))
        elif rows.is_vector(value):
            write(Static("["))
            write_all(rows.as_vector(context, value).items, Static(" "))
            write(Static("]"))
        elif (number := as_number(context, value)).type.is_python_int and number.constant:
            write(Static(str(number.constant)))
        else:
            pieces.append(("number", number.type.dtype.name))
            atoms.extend(number.parts)

    def write_all(items: tuple[Value, ...], separator: Value) -> None:
        for place, item in enumerate(items):
            if place:
                write(separator)
            write(item)

    write_all(values, Static(" ") if is_none(sep) else sep)
    write(Static("\n") if is_none(end) else end)
    context.add(ir.Print(tuple(pieces), tuple(atoms)))
    return NONE


def tuple_item(context: Context, value: Tuple | Vector, index: ir.Atom) -> Value:
    count = len(value.items)
    if not count or (isinstance(index, ir.Constant) and not -count <= index.value < count):
        raise Refusal(f"this index is out of range for {describe(value)}.")
    if isinstance(index, ir.Constant):
        return value.items[int(index.value)]
    failure = context.failure(IndexError, "index {value} is out of bounds for a tuple of {limit}")
    return joins.pick(
        context, value.items, views.checked_index(context, index, integer(count), failure)
    )


def _math_handlers() -> dict[Any, Handler]:
    plain = "exp exp2 expm1 log2 log10 log1p sqrt cbrt sin cos tan sinh cosh tanh erf erfc gamma"
    plain += " lgamma fabs isnan isinf isfinite degrees radians modf frexp ulp"
    recipes = {name: (name, 1) for name in plain.split()}
    recipes |= {
        f"a{name}": (f"arc{name}", 1) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    }
    recipes |= {name: (name, 2) for name in ("copysign", "fmod", "nextafter")}
    recipes |= {"atan2": ("arctan2", 2), "pow": ("power", 2), "remainder": ("ieee_remainder", 2)}
    recipes |= {"fma": ("fma", 3)}
    by_name: dict[str, Handler] = {name: partial(_math, *each) for name, each in recipes.items()}
    by_name |= {name: partial(_whole, name) for name in ("floor", "ceil", "trunc")}
    by_name |= {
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
    handlers = {getattr(math, name): each for name, each in by_name.items() if hasattr(math, name)}
    for name, (recipe, _) in recipes.items():
        if hasattr(cmath, name):
            handlers[getattr(cmath, name)] = partial(_cmath, recipe)
    return handlers


def _ufunc_handlers() -> dict[Any, Handler]:
    names = {*RECIPES["i"], *RECIPES["f"], *arithmetic.COMPARISONS, *_UFUNC_ALIASES, *_LOGICAL}
    found = [vars(np).get(name) for name in (*names, "logical_not")]
    return {each: partial(_ufunc, each) for each in found if isinstance(each, np.ufunc)}


HANDLERS: dict[Any, Handler] = {
    **_math_handlers(),
    **_ufunc_handlers(),
    cmath.log: partial(_logarithm, partial(_cmath, "log")),
    cmath.phase: partial(_cmath, "phase"),
    cmath.polar: _polar,
    cmath.rect: _rect,
    cmath.isclose: partial(_routine, routines.isclose),
    np.clip: _clip,
    np.round: _numpy_round,
    np.around: _numpy_round,
    np.ldexp: _ldexp,
    np.real: partial(part_of, 0),
    np.imag: partial(part_of, 1),
    np.angle: partial(_cmath, "phase"),
    np.dtype: partial(_type_facts, np.dtype),
    np.finfo: partial(_type_facts, np.finfo),
    np.iinfo: partial(_type_facts, np.iinfo),
    abs: partial(_operator, "absolute", 1),
    divmod: partial(_operator, "divmod", 2),
    min: partial(_extreme, "minimum"),
    max: partial(_extreme, "maximum"),
    pow: _pow,
    int: _int,
    float: _float,
    bool: _bool,
    complex: _complex,
    round: _round,
    len: _len,
    print: _print,
    routines.fused: partial(_math, "fma", 3),
    routines.binary_exponent: partial(_math, "logb", 1),
}
