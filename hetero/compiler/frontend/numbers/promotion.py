"""Type promotion: finds the type of an operation, and converts its operands to that type.

NumPy itself is asked wherever it can be. A *weak* type is that of a Python number, which takes the
type of a NumPy operand: `0.5 * x` is float32 if `x` is.
"""

from collections.abc import Sequence
from enum import Enum
from functools import partial, reduce
from typing import Any

import numpy as np

from hetero.compiler.frontend.arrays import lengths
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import Diagnostic, Number, python_int, python_int_type
from hetero.compiler.frontend.numbers import halves, large_ints
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.operations import constant
from hetero.compiler.ir.types import BOOL, INT64, UINT64
from hetero.compiler.signature import PYTHON_BOOL, PYTHON_INT, NumberType, canonical, is_supported
from hetero.language.errors import shortened

NUMPY_BOOL = NumberType(np.dtype(bool))
NUMPY_UINT64 = NumberType(UINT64.dtype)

_PYTHON_TYPES: dict[str, Any] = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


def number_from(context: Context, value: Any) -> Number:
    """Return a Python or NumPy scalar as a constant."""
    if isinstance(value, np.generic):
        if not is_supported(value.dtype):
            raise Diagnostic(
                f"kernels have no {value.dtype}. Use an integer, float or complex type."
            )
        type = context.named_type(value.dtype, f"the constant {value}")
        value = value.item()
    elif isinstance(value, int) and not isinstance(value, bool):
        return python_int(int(value))._replace(
            enum=value.__class__ if isinstance(value, Enum) else None
        )
    else:
        python = next(each for each in (bool, float, complex) if isinstance(value, each))
        type = context.derived_type(np.dtype(python), weak=True)
    parts = (value.real, value.imag) if type.kind == "c" else (value,)
    return Number(type, tuple(constant(part, type.part) for part in parts))


def typed(type: NumberType, *parts: ir.Atom) -> Number:
    return python_int(parts[0]) if type == PYTHON_INT else Number(type, parts)


def strong(number: Number) -> Number:
    """Return the same value as a NumPy number, which keeps its type beside other operands."""
    return Number(NumberType(number.type.dtype), number.parts)


def promoted(context: Context, numbers: Sequence[Number]) -> NumberType:
    """Return the common type, as `np.result_type` does. It is weak if all the numbers are."""
    samples = [
        _PYTHON_TYPES[each.type.kind](0) if each.type.weak else each.type.dtype for each in numbers
    ]
    weak = all(each.type.weak for each in numbers)
    if any(each.type.is_half for each in numbers):  # `np.result_type` does not know bfloat16 well
        return reduce(partial(_with_half, context), [each.type for each in numbers])
    return context.derived_type(np.result_type(*samples), weak)


def _with_half(context: Context, first: NumberType, second: NumberType) -> NumberType:
    pair = [Number(first, ()), Number(second, ())]
    if not (first.is_half or second.is_half):
        return promoted(context, pair)
    found = loop_type(context, np.add, pair)
    assert found
    return found


def inexact(context: Context, numbers: Sequence[Number]) -> NumberType:
    """Return the type of a function such as `sqrt`, for which integers give float64."""
    type = promoted(context, numbers)
    return type if type.kind in "fc" else context.derived_type(np.dtype(float), type.weak)


def loop_type(context: Context, ufunc: np.ufunc, numbers: Sequence[Number]) -> NumberType | None:
    """Return the type that NumPy converts a ufunc's operands to, or None if it refuses them."""
    dtypes = [
        _PYTHON_TYPES[each.type.kind]
        if each.type.weak and each.type.kind != "b"
        else each.type.dtype
        for each in numbers
    ]
    try:
        dtype = ufunc.resolve_dtypes((*dtypes, *[None] * ufunc.nout))[0]
    except TypeError:
        return None
    return context.derived_type(dtype) if is_supported(dtype) else None


def joined(context: Context, first: Number, second: Number) -> Number:
    """Return the form of a variable that may be either number: a number with no atoms.

    A uint8 and a Python int give a Python int, so that no value is lost. If the Python int is a
    constant that fits in a uint8, they give a uint8.
    """
    form, pair = _joined_type(context, first, second), (first, second)
    if form.type != PYTHON_INT:
        return form
    if any(each.is_unsigned or each.type == NUMPY_UINT64 for each in pair):
        return form._replace(is_unsigned=ir.Constant(False, BOOL))
    return form._replace(estimate=large_ints.shared_form(pair))


def _joined_type(context: Context, first: Number, second: Number) -> Number:
    type = promoted(context, (first, second))
    ranges = [(0, 1) if each.type == PYTHON_BOOL else each.literals for each in (first, second)]
    if not type.weak and type.kind in "iu" and type.part != INT64:
        ranges = [_range_of(context, each) for each in (first, second)]
    if type == PYTHON_INT:
        if ranges[0] and ranges[1]:
            low, high = min(ranges[0][0], ranges[1][0]), max(ranges[0][1], ranges[1][1])
            return Number(python_int_type(high), (), (low, high))
    elif type.kind in "iu":
        for number, literals in zip((first, second), ranges, strict=True):
            if number.type.is_python_int and not (literals and type.part.holds(*literals)):
                return Number(PYTHON_INT, ())
    return Number(type, ())


def _range_of(context: Context, number: Number) -> tuple[int, int] | None:
    """Return a number's literals. A captured int must give the same type once it is an argument."""
    if number.type == PYTHON_INT and number.parts and not number.literals:
        value = lengths.captured_constant(context, number.atom)
        return None if value is None else (value, value)
    return (0, 1) if number.type == PYTHON_BOOL else number.literals


def cast(context: Context, number: Number, type: NumberType) -> Number:
    """Convert as a store or `np.int8(x)` does: in an integer type, ints wrap and floats clamp."""
    if type.kind == "b":
        return Number(type, (truth(context, number),))
    if number.type.kind == "c" and type.kind != "c":
        raise Diagnostic(f"a complex number cannot become {type}. Take its .real, or abs() of it.")
    if type.is_half and number.type != type:
        is_short = number.type.dtype.itemsize <= 2 or (
            type.dtype == np.float16 and number.type.kind != "f"
        )
        wide = working_type(type) if is_short else inexact(context, [number])
        exact = cast(context, number, wide).atom
        near = halves.rounded(context, exact, type.dtype)
        if context.is_differentiated and not isinstance(near, ir.Constant):
            near = context.differentiate_as(near, context.convert(exact, near.type))
        return Number(type, (near,))
    parts: list[ir.Atom]
    if number.estimate and type.kind in "fc":
        parts = [large_ints.as_float(context, number, type.part)]
    elif number.is_unsigned and type.kind in "fc":
        readings = (context.convert(number.atom, each) for each in (UINT64, INT64))
        floats = [context.convert(each, type.part) for each in readings]
        parts = [context.emit("select", number.is_unsigned, *floats)]
    elif number.type.is_python_int and number.constant is not None:
        if type.kind in "fc" and number.constant.bit_length() > 1023:
            raise Diagnostic("this constant is too large for a float.")
        parts = [constant(number.constant, type.part)]
    else:
        parts = [context.convert(part, type.part) for part in number.parts]
    if type.kind == "c" and len(parts) == 1:
        parts.append(constant(0, type.part))
    return typed(type, *parts)


def as_operand(context: Context, number: Number, type: NumberType) -> Number:
    """Convert as an operator does. It is an error if a Python int does not fit an integer type."""
    # Check the range only where it is a Python int at run time.
    if number.is_unsigned and type.part == UINT64:
        as_operand(
            context, python_int(context.emit("select", number.is_unsigned, 0, number.atom)), type
        )
        return cast(context, number, type)
    if type.kind in "iu":
        number = signed(context, number)
    literals = number.literals
    fits = literals and type.kind in "iu" and type.part.holds(*literals)
    if number.type.is_python_int and type.kind in "iu" and not fits:
        if literals and (number.constant is not None or number.type.part == UINT64):
            raise Diagnostic(_too_wide(max(literals, key=abs), type))
        context.unsigned_operands += type.part == UINT64
        if type.part != INT64 and context.signature.checked:
            message = f"Python integer {{value}} is out of bounds for {type}. {_widen(type)}"
            context.add(ir.Fits(number.atom, type.part, context.failure(OverflowError, message)))
    return cast(context, number, type)


def signed(context: Context, number: Number) -> Number:
    """Convert a number that may be a uint64 at run time to a Python int, and check that it fits."""
    if not number.is_unsigned:
        return number
    if context.signature.checked:
        message = (
            "a uint64 of 2**63 or more is used here as a Python int, which has to fit int64. "
            "Make it smaller with `%` first, or compute with np.uint64(...) and operators."
        )
        failure = context.failure(OverflowError, message)
        context.fail_if(is_past_int64(context, number), failure, number.atom, number.atom)
    return python_int(number.atom)


def is_past_int64(context: Context, number: Number) -> ir.Atom:
    """Return a boolean that says at run time whether the number is a uint64 of 2**63 or more."""
    assert number.is_unsigned
    return context.emit("bitwise_and", number.is_unsigned, context.emit("less", number.atom, 0))


def for_summing(context: Context, number: Number) -> Number:
    return cast(context, number, summing_type(number.type))


def working_type(type: NumberType) -> NumberType:
    """Return the type in which arithmetic on a type is done."""
    return NumberType(np.dtype(np.float32)) if type.is_half else type


def summing_type(type: NumberType) -> NumberType:
    """Return the type of `np.sum`, which widens bools and narrow integers to 64 bits."""
    return NumberType(canonical(np.zeros(0, type.dtype).sum().dtype))


def truth(context: Context, number: Number) -> ir.Atom:
    if number.constant is not None:
        return ir.Constant(bool(number.constant), BOOL)
    if number.type.kind == "b":
        return number.atom
    tests = [context.emit("not_equal", part, 0) for part in number.parts]
    return tests[0] if len(tests) == 1 else context.emit("bitwise_or", *tests)


def _too_wide(value: int, type: NumberType) -> str:
    if not INT64.lowest <= value <= UINT64.highest:
        cure = "No integer type holds it: write it as a float."
    elif type.part.bits == 64 and value > 0:
        cure = "Up to 2**64 - 1 it may meet a uint64: write np.uint64(...) round the other operand."
    else:
        cure = _widen(type)
    return f"the constant {shortened(value)} does not fit {type.dtype}. {cure}"


def _widen(type: NumberType) -> str:
    return (
        f"Widen the {type.dtype} operand with int(...), or let the other wrap with "
        f"np.{type.dtype}(...)."
    )
