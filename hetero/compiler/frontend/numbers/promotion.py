"""Which type an operation has, and how numbers get there. NumPy itself decides where it can."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import Diagnostic, Number, python_int, python_int_type
from hetero.compiler.frontend.numbers import large_ints
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.operations import constant
from hetero.compiler.ir.types import BOOL, INT64, UINT64
from hetero.compiler.signature import PYTHON_BOOL, PYTHON_INT, NumberType, is_supported

NUMPY_BOOL = NumberType(np.dtype(bool))
NUMPY_UINT64 = NumberType(UINT64.dtype)

_PYTHON_TYPES: dict[str, Any] = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


def number_from(context: Context, value: Any) -> Number:
    """A Python or NumPy scalar as a constant."""
    if isinstance(value, np.generic):
        if not is_supported(value.dtype):
            raise Diagnostic(f"kernels have no {value.dtype}. Use float32 or float64.")
        type = context.named_type(value.dtype, f"the constant {value}")
        value = value.item()
    elif isinstance(value, int) and not isinstance(value, bool):
        return python_int(int(value))
    else:
        python = next(each for each in (bool, float, complex) if isinstance(value, each))
        type = context.derived_type(np.dtype(python), weak=True)
    parts = (value.real, value.imag) if type.kind == "c" else (value,)
    return Number(type, tuple(constant(part, type.part) for part in parts))


def typed(type: NumberType, *parts: ir.Atom) -> Number:
    return python_int(parts[0]) if type == PYTHON_INT else Number(type, parts)


def strong(number: Number) -> Number:
    return Number(NumberType(number.type.dtype), number.parts)


def promoted(context: Context, numbers: Sequence[Number]) -> NumberType:
    """NumPy's `result_type`; among Python numbers, Python's."""
    samples = [
        _PYTHON_TYPES[each.type.kind](0) if each.type.weak else each.type.dtype for each in numbers
    ]
    weak = all(each.type.weak for each in numbers)
    return context.derived_type(np.result_type(*samples), weak)


def inexact(context: Context, numbers: Sequence[Number]) -> NumberType:
    """The type of a function such as `sqrt`: integers give float64."""
    type = promoted(context, numbers)
    return type if type.kind in "fc" else context.derived_type(np.dtype(float), type.weak)


def loop_type(context: Context, ufunc: np.ufunc, numbers: Sequence[Number]) -> NumberType | None:
    """The type that NumPy converts the operands of `ufunc` to, or None if it refuses them."""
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
    """The type where two values meet, as a number without parts."""
    form, pair = _joined_type(context, first, second), (first, second)
    if form.type != PYTHON_INT:
        return form
    if any(each.is_unsigned or each.type == NUMPY_UINT64 for each in pair):
        return form._replace(is_unsigned=ir.Constant(False, BOOL))
    return form._replace(estimate=large_ints.shared_form(pair))


def _joined_type(context: Context, first: Number, second: Number) -> Number:
    type = promoted(context, (first, second))
    ranges = [(0, 1) if each.type == PYTHON_BOOL else each.literals for each in (first, second)]
    if type == PYTHON_INT:
        if ranges[0] and ranges[1]:
            low, high = min(ranges[0][0], ranges[1][0]), max(ranges[0][1], ranges[1][1])
            return Number(python_int_type(high), (), (low, high))
    elif type.kind in "iu":
        for number, literals in zip((first, second), ranges, strict=True):
            if number.type.is_python_int and not (literals and type.part.holds(*literals)):
                return Number(PYTHON_INT, ())
    return Number(type, ())


def cast(context: Context, number: Number, type: NumberType) -> Number:
    """As a store or `np.int8(x)` converts: integers wrap and floats saturate."""
    if type.kind == "b":
        return Number(type, (truth(context, number),))
    if number.type.kind == "c" and type.kind != "c":
        raise Diagnostic(f"a complex number cannot become {type}. Take its .real, or abs() of it.")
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
    """As an operator converts: a Python int has to fit an integer type."""
    if number.is_unsigned and type.part == UINT64:  # only the Python int has to fit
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
    """A Python int that may be a uint64 as a plain one, which it has to fit."""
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
    assert number.is_unsigned
    return context.emit("bitwise_and", number.is_unsigned, context.emit("less", number.atom, 0))


def for_summing(context: Context, number: Number) -> Number:
    """As `np.sum` converts: bools and narrow integers get 64 bits."""
    return cast(context, number, NumberType(np.zeros(0, number.type.dtype).sum().dtype))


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


def shortened(value: int) -> str:
    """For a message. Python refuses to write out a very long int."""
    return str(value) if value.bit_length() <= 128 else f"{Decimal(value):.3e}"


def _widen(type: NumberType) -> str:
    return (
        f"Widen the {type.dtype} operand with int(...), or let the other wrap with "
        f"np.{type.dtype}(...)."
    )
