"""How each NumPy ufunc is computed, once its operands have one type."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import Diagnostic, Number, Tuple, Value, changed
from hetero.compiler.frontend.library.intrinsics import DISCARDING_NANS
from hetero.compiler.frontend.numbers import complex_routines, routines, slopes
from hetero.compiler.frontend.numbers.promotion import cast, typed, working_type
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.operations import OPERATIONS, Operation
from hetero.compiler.ir.types import UINT64
from hetero.compiler.signature import NumberType

# A recipe is the name of an IR operation, or a routine to inline.
Recipe = str | Callable[..., Any]


def recipe_names(row: Operation) -> list[str]:
    """Return the keys of an operation in `RECIPES`, which are the names of its ufuncs.

    An operation without a ufunc gets a key such as "math.remainder". The prefix keeps it apart
    from `np.remainder`, which is a different function.
    """
    ufuncs = [each.__name__ for each in row.python if isinstance(each, np.ufunc)]
    return ufuncs or [f"math.{row.python[0].__name__ if row.python else row.name}"]


def _operations(kind: str) -> dict[str, Recipe]:
    """Return the recipes that are a single operation on numbers of this kind."""
    rows = (row for row in OPERATIONS.values() if kind in row.kinds)
    return {name: row.name for row in rows for name in recipe_names(row)}


def _routines(module: object, names: str) -> dict[str, Recipe]:
    return {name: getattr(module, name) for name in names.split()}


_UNCHANGED_REAL = dict.fromkeys(("positive", "conjugate"), routines.same)
_UNCHANGED_WHOLE = _UNCHANGED_REAL | dict.fromkeys(("floor", "ceil", "trunc"), routines.same)
_BOOL: dict[str, Recipe] = {
    **_operations("b"),
    **_UNCHANGED_WHOLE,
    **dict.fromkeys(("add", "maximum", "fmax"), "bitwise_or"),
    **dict.fromkeys(("multiply", "minimum", "fmin"), "bitwise_and"),
    "absolute": routines.same,
}
_INTEGER: dict[str, Recipe] = {
    **_operations("i"),
    **_UNCHANGED_WHOLE,
    **_routines(routines, "square sign gcd lcm bitwise_count"),
    "absolute": routines.integer_absolute,
    "divmod": routines.integer_divmod,
    "fmod": routines.integer_fmod,
    "power": routines.integer_power,
    "reciprocal": routines.integer_reciprocal,
}
_FLOAT: dict[str, Recipe] = {
    **_operations("f"),
    **_UNCHANGED_REAL,
    **_routines(routines, "square reciprocal sign minimum maximum fmin fmax modf frexp ulp"),
    **_routines(routines, "isnan isinf isfinite signbit degrees radians heaviside logaddexp"),
    **_routines(routines, "logaddexp2 spacing"),
    "remainder": routines.float_mod,
    "floor_divide": routines.float_floor_divide,
    "divmod": routines.float_divmod,
}
_COMPLEX: dict[str, Recipe] = _routines(
    complex_routines,
    "add subtract multiply divide power square reciprocal positive negative conjugate absolute "
    "phase equal not_equal less less_equal isnan isinf isfinite sqrt exp log log2 log10 "
    "sign rint exp2 expm1 log1p minimum maximum fmin fmax "
    "sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh",
)
RECIPES = {"b": _BOOL, "i": _INTEGER, "u": _INTEGER, "f": _FLOAT, "c": _COMPLEX}

# Repeated multiplication stays well inside the error that `pow` is allowed.
_LONGEST_FLOAT_POWER = 8
# These need no test for NaN, if the second operand is known not to be one.
_WITH_NUMBER = {"minimum": routines.at_most, "maximum": routines.at_least}
_POWERS_OF: dict[object, Recipe] = {-1: routines.power_of_minus_one, 2: routines.power_of_two}
_POWERS_BY_ROOT = {
    0.5: routines.half_power,
    1.5: routines.power_three_halves,
    2.5: routines.power_five_halves,
    -1.5: routines.power_minus_three_halves,
}


def compute(context: Context, name: str, numbers: Sequence[Number]) -> Value:
    """Compute a ufunc of numbers that have one type. Python numbers give a Python number."""
    if context.is_differentiated and _has_slopes(name, numbers[0].type):
        return _with_slopes(context, name, numbers)
    if not context.is_probed or any(each.function in DISCARDING_NANS for each in context.frames):
        return _computed(context, name, numbers)
    context.is_probed = False  # a recipe may make a NaN that it then leaves unused
    try:
        result = _computed(context, name, numbers)
    finally:
        context.is_probed = True
    if isinstance(result, Number) and {result.type.kind, numbers[0].type.kind} <= {"f", "c"}:
        probe(context, "float", name, numbers, result)
    return result


def _has_slopes(name: str, type: NumberType) -> bool:
    return name in slopes.SLOPES.get(type.kind, ()) and not type.is_half


def _with_slopes(context: Context, name: str, numbers: Sequence[Number]) -> Value:
    """Compute a ufunc, and give it the derivative that `slopes.py` has for it."""
    type = NumberType(numbers[0].type.dtype)
    given = tuple(Number(type, each.parts) for each in numbers)
    with context.without_derivatives():
        result: Any = _computed(context, name, numbers)
    constants = [stopped(context, each) for each in (*given, Number(type, result.parts))]
    with context.without_derivatives():
        found = context.inline(slopes.SLOPES[type.kind][name], *constants)
        like: Any = context.inline(slopes.linear, found, Tuple(given))
    parts = map(context.differentiate_as, result.parts, cast(context, like, type).parts)
    return Number(result.type, tuple(parts))


def stopped(context: Context, number: Number) -> Number:
    """The same number, without a derivative."""
    parts = (
        e if isinstance(e, ir.Constant) else context.differentiate_as(e, 0) for e in number.parts
    )
    return number._replace(parts=tuple(parts))


def probe(context: Context, kind: str, name: str, given: Sequence[Number], result: Number) -> None:
    atoms = tuple(part for number in (*given, result) for part in number.parts)
    context.add(ir.Probe(kind, name, atoms, len(result.parts)))


def _computed(context: Context, name: str, numbers: Sequence[Number]) -> Value:
    type = numbers[0].type
    if type.is_half:
        return _of_halves(context, name, numbers)
    if name == "power" and (result := _constant_power(context, *numbers)):
        return result
    recipe = RECIPES[type.kind][name]
    if name == "power" and type.kind == "i":
        recipe = _POWERS_OF.get(numbers[0].constant, recipe)
    if type.kind == "f" and name in _WITH_NUMBER and _is_number(numbers[1]):
        recipe = _WITH_NUMBER[name]
    atoms = [part for number in numbers for part in number.parts]
    if isinstance(recipe, str):
        emit = _shift if recipe.endswith("_shift") else Context.emit
        atom = emit(context, recipe, *atoms)
        return typed(NumberType(atom.type.dtype, type.weak), atom)
    value = context.inline(
        recipe, *(Number(NumberType(each.type.dtype), (each,)) for each in atoms)
    )
    if type.kind == "c" and isinstance(value, Tuple):
        return Number(type, tuple(item.atom for item in value.items if isinstance(item, Number)))
    return with_weakness(value, type.weak)


def _of_halves(context: Context, name: str, numbers: Sequence[Number]) -> Value:
    type = numbers[0].type
    if name in ("nextafter", "spacing", "ulp"):
        raise Diagnostic(f"{name} is not defined for {type} in a kernel. Use np.finfo(...).eps.")

    def narrowed(result: Value) -> Value:
        is_float = isinstance(result, Number) and result.type.kind == "f"
        return cast(context, result, type) if is_float and isinstance(result, Number) else result

    return changed(
        compute(context, name, [Number(working_type(type), e.parts) for e in numbers]), narrowed
    )


def _is_number(number: Number) -> bool:
    return isinstance(atom := number.atom, ir.Constant) and not np.isnan(atom.value)


def with_weakness(value: Value, weak: bool) -> Value:
    """Return the same numbers as Python numbers if `weak` is set, and else as NumPy numbers."""
    if isinstance(value, Tuple):
        return Tuple(tuple(with_weakness(item, weak) for item in value.items))
    assert isinstance(value, Number)
    return typed(NumberType(value.type.dtype, weak), *value.parts)


def _shift(context: Context, operation: str, /, value: ir.Atom, count: ir.Atom) -> ir.Atom:
    """Shift as NumPy does: a count of at least the type's width shifts every bit out.

    Hardware would take the count modulo the width.
    """
    bits = value.type.bits
    in_range = context.emit("less", context.convert(count, UINT64), bits)
    if operation == "right_shift" and value.type.kind == "i":
        return context.emit(operation, value, context.emit("select", in_range, count, bits - 1))
    shifted = context.emit(operation, value, context.emit("bitwise_and", count, bits - 1))
    return context.emit("select", in_range, shifted, 0)


def _constant_power(context: Context, base: Number, exponent: Number) -> Value | None:
    """Compute a power such as `x ** 3` or `x ** 0.5` without `pow`, or return None."""
    value = exponent.constant
    if value is None or value.imag or (base.constant is not None and base.type.kind == "f"):
        return None
    value = value.real
    if base.type.kind == "f" and value in _POWERS_BY_ROOT:
        root = context.inline(_POWERS_BY_ROOT[value], with_weakness(base, False))
        return with_weakness(root, base.type.weak)
    if value == -1:
        return compute(context, "reciprocal", [base])
    longest = _LONGEST_FLOAT_POWER if base.type.kind in "fc" else np.inf
    if not 1 <= value <= longest or value != int(value):
        return None
    result: Any = base
    for digit in f"{int(value):b}"[1:]:
        result = compute(context, "multiply", [result, result])
        if digit == "1":
            result = compute(context, "multiply", [result, base])
    return Number(*result)
