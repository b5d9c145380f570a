"""Prints types, constants and scalar operations in OpenCL C, avoiding undefined behaviour."""

import math

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.operations import OPERATIONS
from hetero.compiler.ir.types import FLOAT32, FLOAT64, Type

_INTEGER_NAMES = {8: "char", 16: "short", 32: "int", 64: "long"}


def type_name(type: Type) -> str:
    if type.lanes > 1:  # OpenCL has no vectors of bool, so a mask is a vector of int.
        return f"{'int' if type.kind == 'b' else type_name(type.with_lanes(1))}{type.lanes}"
    if type.is_integer:
        return "u" * (type.kind == "u") + _INTEGER_NAMES[type.bits]
    return {FLOAT32: "float", FLOAT64: "double"}.get(type, "bool")


def literal(constant: ir.Constant) -> str:
    value, type = constant.value, constant.type
    if type.kind == "b":
        return str(value).lower()
    if type.is_float and not math.isfinite(value):
        return f"(({type_name(type)}){repr(value).upper().replace('INF', 'INFINITY')})"
    suffix = {"float": "f", "uint": "U", "long": "L", "ulong": "UL"}.get(type_name(type), "")
    if is_narrow(type):
        return f"(({type_name(type)}){value})"
    # C would read the literal as the negation of a number that is too large for the type.
    if type.kind == "i" and value == type.lowest:
        return f"({value + 1}{suffix} - 1)"
    text = f"{value!r}{suffix}"
    return f"({text})" if text.startswith("-") else text


def expression(statement: ir.Assign, texts: list[str], precision: str) -> str:
    """Print the right-hand side of an assignment. `texts` are its operands, already printed."""
    operation, type = statement.operation, statement.target.type
    if operation == "vector":
        return f"({type_name(type)})({', '.join(texts)})"
    if operation == "part":
        return f"{texts[0]}.s{texts[1].removesuffix('L')}"
    if type.kind == "b" and operation == "invert":
        return f"!{texts[0]}"
    # For narrow integers, the plain spellings of these two crash llvmpipe.
    if operation == "convert" and type.is_float and is_narrow(statement.operands[0].type):
        return f"({type_name(type)})(int){texts[0]}"
    if operation == "select" and is_narrow(type):
        return f"select({texts[2]}, {texts[1]}, ({type_name(type)}){texts[0]})"
    if may_overflow(statement):
        # Only unsigned arithmetic wraps in C, and narrow types are promoted to signed int.
        unsigned = "ulong" if type.bits == 64 else "uint"
        wrapping = applied(operation, [f"({unsigned}){each}" for each in texts], type, precision)
        return f"({type_name(type)})({wrapping})"
    return applied(operation, texts, type, precision)


def is_narrow(type: Type) -> bool:
    return type.is_integer and type.bits < 32


def applied(operation: str, texts: list[str], type: Type, precision: str) -> str:
    """Fill in the operation's template from the table of operations."""
    row = OPERATIONS[operation]
    is_fast = precision == "fast" and type.with_lanes(1) == FLOAT32 and row.opencl_fast
    template = row.opencl_fast if is_fast else row.opencl
    assert template, f"`{operation}` has no spelling in OpenCL"
    return template.format(*texts, type=type_name(type))


def may_overflow(statement: ir.Assign) -> bool:
    """Return whether the operation must be done on unsigned integers to be defined in C."""
    is_candidate = statement.target.type.is_integer and OPERATIONS[statement.operation].may_overflow
    return is_candidate and (statement.operation == "left_shift" or not statement.cannot_wrap)
