"""Translates Python's operators on numbers.

They follow NumPy's rules, or Python's own if all the operands are Python numbers.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from hetero.compiler.frontend.arrays import lengths
from hetero.compiler.frontend.core import joins, limits
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import Diagnostic, Number, Value, describe, python_int
from hetero.compiler.frontend.numbers import large_ints, promotion
from hetero.compiler.frontend.numbers.ufuncs import RECIPES, compute, probe
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.types import BOOL, INT64, UINT64
from hetero.compiler.signature import PYTHON_INT, NumberType

# Python's own operators fold integer constants, which may be wider than any machine type.
_EXACT: dict[str, Callable[..., Any]] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul,
    "divide": operator.truediv, "floor_divide": operator.floordiv, "remainder": operator.mod,
    "power": operator.pow, "left_shift": operator.lshift, "right_shift": operator.rshift,
    "bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor,
    "negative": operator.neg, "positive": operator.pos, "absolute": abs,
    "invert": lambda value: ~int(value),
}  # fmt: skip
_LONGEST_EXACT_POWER = 1024
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")
_MIRRORED = {"greater": "less", "greater_equal": "less_equal"}
COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "equal": operator.eq, "not_equal": operator.ne, "less": operator.lt,
    "less_equal": operator.le, "greater": operator.gt, "greater_equal": operator.ge,
}  # fmt: skip


def operate(context: Context, name: str, *numbers: Number) -> Value:
    """Apply the operator that NumPy's ufunc `name` stands for."""
    if name in COMPARISONS:
        return compare(context, name, *numbers)
    if name == "power" and numbers[1].type == PYTHON_INT and not numbers[1].literals:
        # A captured exponent stays a constant, since the result's type and bits depend on that.
        exponent = lengths.captured_constant(context, numbers[1].atom)
        numbers = numbers if exponent is None else (numbers[0], python_int(exponent))
    if not all(number.type.weak for number in numbers):
        type = promotion.loop_type(context, getattr(np, name), numbers)
        return apply(context, name, type, numbers)
    if any(each.is_unsigned for each in numbers) and all(
        each.type.kind in "biu" for each in numbers
    ):
        return _operate_by_signedness(context, name, numbers)
    type = _python_type(context, name, numbers)
    result = _fold_exactly(context, name, numbers) or apply(context, name, type, numbers)
    if isinstance(result, Number) and result.type == PYTHON_INT:
        if context.is_probed and result.constant is None:
            probe(context, "int", name, numbers, result)
        return result._replace(estimate=large_ints.after(context, name, numbers))
    return result


def _operate_by_signedness(context: Context, name: str, numbers: Sequence[Number]) -> Value:
    """Apply an operator to Python ints that may be uint64 at run time.

    A constant operand can decide the type: one from 2**63 up needs uint64, and a negative one needs
    int64. Otherwise the code branches at run time.
    """
    ends = [end for each in numbers for end in each.literals or ()]
    if name == "divide":
        return apply(context, name, promotion.inexact(context, numbers), numbers)
    if any(end > INT64.highest for end in ends):
        return apply(context, name, promotion.NUMPY_UINT64, numbers)
    if any(end < 0 for end in ends):
        return operate(context, name, *(promotion.signed(context, each) for each in numbers))
    return joins.by_signedness(context, partial(operate, context, name), *numbers)


def apply(context: Context, name: str, type: NumberType | None, numbers: Sequence[Number]) -> Value:
    """Convert the numbers to `type`, and compute the ufunc `name` in that type."""
    if type is None or name not in RECIPES[type.kind]:
        raise Diagnostic(_unsupported(name, numbers))
    return compute(context, name, [promotion.as_operand(context, each, type) for each in numbers])


def compare(context: Context, name: str, first: Number, second: Number) -> Number:
    if name in _MIRRORED:
        name, first, second = _MIRRORED[name], second, first
    result = NumberType(np.dtype(bool), weak=first.type.weak and second.type.weak)
    if first.type.kind in "biu" and second.type.kind in "biu":
        truth = joins.by_signedness(context, partial(_integer_truth, context, name), first, second)
        assert isinstance(truth, Number)
        return Number(result, truth.parts)
    type = promotion.promoted(context, (first, second))
    if type.weak and type.kind == "c" and name.startswith("less"):
        raise Diagnostic("Python's complex numbers have no order. Compare abs(z) or z.real.")
    value = apply(context, name, type, (first, second))
    assert isinstance(value, Number)
    return Number(result, value.parts)


def extreme(context: Context, name: str, first: Number, second: Number) -> Number:
    """Translate Python's `min` or `max`, which gives the first number unless the second beats it.

    So `min(nan, 1)` is NaN, but `min(1, nan)` is 1.
    """
    result = joins.by_signedness(context, partial(_extreme, context, name), first, second)
    assert isinstance(result, Number)
    if result.type == PYTHON_INT and not result.is_unsigned:
        return result._replace(estimate=large_ints.after_extreme(context, name, first, second))
    return result


def _extreme(context: Context, name: str, first: Number, second: Number) -> Number:
    if all(each.type.is_python_int and each.constant is not None for each in (first, second)):
        return python_int((min if name == "minimum" else max)(first.constant, second.constant))
    join = promotion.joined(context, first, second)
    type = join.type
    has_uint64 = UINT64 in (first.type.part, second.type.part)
    if type == PYTHON_INT and has_uint64 and name == "maximum":
        type = promotion.NUMPY_UINT64  # the answer is never negative, but may be huge
    old, new = (promotion.cast(context, each, type) for each in (first, second))
    if type.kind in "iu" and all(_converts_exactly(each, type) for each in (first, second)):
        return Number(type, (context.emit(name, old.atom, new.atom),), join.literals)
    beats = compare(context, "less" if name == "minimum" else "greater", second, first).atom
    pairs = zip(new.parts, old.parts, strict=True)
    return Number(type, tuple(context.emit("select", beats, *pair) for pair in pairs))


def _converts_exactly(number: Number, type: NumberType) -> bool:
    part = number.type.part
    return type.part.holds(*(number.literals or (part.lowest, part.highest)))


def _integer_truth(context: Context, name: str, first: Number, second: Number) -> Number:
    usual = _compare_integers(context, name, first, second)
    return Number(promotion.NUMPY_BOOL, (large_ints.compare(context, name, first, second, usual),))


def _compare_integers(context: Context, name: str, first: Number, second: Number) -> ir.Atom:
    """Compare exactly, for any two integer types and for constants of any size."""
    for type in (first.type, second.type, PYTHON_INT):
        if type.kind != "b" and all(_converts_exactly(each, type) for each in (first, second)):
            atoms = [promotion.cast(context, each, type).atom for each in (first, second)]
            return context.emit(name, *atoms)
    if any(each.type.is_python_int and each.constant is not None for each in (first, second)):
        pair = [each.constant if each.constant is not None else 0 for each in (first, second)]
        if _is_out_of_reach(first, second) or _is_out_of_reach(second, first):
            return ir.Constant(COMPARISONS[name](*pair), BOOL)
    # One is a uint64 and the other is signed. If the signed one is negative, it is the smaller.
    # Otherwise it converts to uint64 exactly.
    signed = first if first.type.kind == "i" else second
    if_negative = COMPARISONS[name](*((-1, 0) if signed is first else (0, -1)))
    unsigned = context.emit(name, *(context.convert(each.atom, UINT64) for each in (first, second)))
    is_negative = context.emit("less", context.convert(signed.atom, INT64), 0)
    return context.emit("select", is_negative, if_negative, unsigned)


def _is_out_of_reach(known: Number, other: Number) -> bool:
    """Return whether `known` is a constant that decides a comparison with `other` in advance."""
    value = known.constant
    return value is not None and (
        other.constant is not None or not other.type.part.holds(value, value)
    )


def _fold_exactly(context: Context, name: str, numbers: Sequence[Number]) -> Number | None:
    """Compute an operator on integer constants with Python's own ints, or return None."""
    values = [number.constant for number in numbers]
    if name not in _EXACT or not all(isinstance(value, int) for value in values):
        return None
    if any(number.estimate for number in numbers):
        return None
    if name in ("power", "left_shift") and values[1] > _LONGEST_EXACT_POWER:
        return None
    if name in ("power", "multiply"):  # only these can make a huge constant in a few steps
        first, second = (each.bit_length() for each in values)
        limits.check_constant((first - 1) * values[1] if name == "power" else first + second - 1)
    try:
        return promotion.number_from(context, _EXACT[name](*values))
    # For `1 // 0` and the like, a kernel gives a value where Python raises.
    except (ArithmeticError, ValueError):
        return None


def _python_type(context: Context, name: str, numbers: Sequence[Number]) -> NumberType:
    """Return the type in which Python computes an operator on its own numbers."""
    type = promotion.promoted(context, numbers)
    exponent = numbers[-1].constant if name == "power" else None
    if name == "divide" or (isinstance(exponent, int) and exponent < 0):
        return promotion.inexact(context, numbers)
    return PYTHON_INT if type.kind == "b" and name not in _BITWISE else type


def _unsupported(name: str, numbers: Sequence[Number]) -> str:
    kinds = {number.type.kind for number in numbers}
    if "c" in kinds:
        cure = "Work on .real and .imag."
    elif "f" in kinds:
        cure = "It needs integers: convert with int(...)."
    elif "b" in kinds:
        cure = "NumPy's bools are not integers: convert with int(...), or use `^` and `not`."
    else:
        cure = "Cast the operands to one type first."
    return f"{name} is not defined for {' and '.join(map(describe, numbers))}. {cure}"
