"""float16 and bfloat16. A kernel holds one as a float32, and rounds it after each operation.

NumPy computes in the same way. Only ordinary operations are used, so no device needs any support.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from hetero.compiler.frontend.core.context import Context
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.types import FLOAT32, INT32, UINT16, UINT32, Type

# The bits after the point, the least exponent of a normal number, and the largest number.
_FORMATS = {"float16": (10, -14, 65504.0), "bfloat16": (7, -126, 2.0**128 - 2.0**120)}
_REBIAS = (127 - 15) << 23


def rounded(context: Context, x: ir.Atom, dtype: np.dtype[Any]) -> ir.Atom:
    """Round a float32 or a float64 to the nearest number of `dtype`, and return it as a float32."""
    if isinstance(x, ir.Constant):
        with np.errstate(all="ignore"):
            return ir.Constant(float(np.float64(x.value).astype(dtype)), FLOAT32)
    if dtype == np.float16 or x.type != FLOAT32:
        return context.convert(_by_scaling(context, x, *_FORMATS[dtype.name]), FLOAT32)
    emit = context.emit
    bits = emit("reinterpret", x, type=UINT32)
    tie = emit("bitwise_and", emit("right_shift", bits, 16), 1)
    bits = emit("bitwise_and", emit("add", emit("add", bits, 0x7FFF), tie), 0xFFFF0000)
    return emit("select", emit("equal", x, x), emit("reinterpret", bits, type=FLOAT32), math.nan)


def _by_scaling(context: Context, x: ir.Atom, places: int, least: int, largest: float) -> ir.Atom:
    """Scale by a power of two so that the last place that is kept is 1, and round there."""
    emit, limits = context.emit, np.finfo(x.type.dtype)
    shift, bias = limits.nmant, limits.maxexp - 1
    bits = emit("reinterpret", x, type=Type("u", x.type.bits))
    exponent = emit("bitwise_and", bits, (2 * bias + 1) << shift)
    exponent = emit("maximum", exponent, (bias + least) << shift)
    up, down = (
        emit("reinterpret", each, type=x.type)
        for each in (
            emit("subtract", (2 * bias + places) << shift, exponent),
            emit("subtract", exponent, places << shift),
        )
    )
    near = emit("multiply", emit("rint", emit("multiply", x, up)), down)
    return emit(
        "select", emit("less", largest, emit("fabs", near)), emit("copysign", math.inf, x), near
    )


def from_bits(context: Context, stored: ir.Atom, dtype: np.dtype[Any]) -> ir.Atom:
    emit, bits = context.emit, context.convert(stored, UINT32)
    if dtype != np.float16:
        return emit("reinterpret", emit("left_shift", bits, 16), type=FLOAT32)
    size, sign = emit("bitwise_and", bits, 0x7FFF), emit("bitwise_and", bits, 0x8000)
    usual = emit("add", emit("left_shift", size, 13), _REBIAS)
    usual = emit("select", emit("less", size, 0x7C00), usual, emit("add", usual, _REBIAS))
    tiny = emit("multiply", context.convert(context.convert(size, INT32), FLOAT32), 2.0**-24)
    whole = emit("select", emit("less", size, 0x400), emit("reinterpret", tiny, type=UINT32), usual)
    return emit(
        "reinterpret", emit("bitwise_or", whole, emit("left_shift", sign, 16)), type=FLOAT32
    )


def to_bits(context: Context, x: ir.Atom, dtype: np.dtype[Any]) -> ir.Atom:
    """`x` has been rounded already."""
    emit = context.emit
    bits = emit("reinterpret", x, type=UINT32)
    top, size = emit("right_shift", bits, 16), emit("bitwise_and", bits, 0x7FFFFFFF)
    if dtype != np.float16:
        return context.convert(top, UINT16)
    usual = emit("right_shift", emit("subtract", size, _REBIAS), 13)
    usual = emit(
        "select", emit("less", size, 0x7F800000), usual, emit("subtract", usual, _REBIAS >> 13)
    )
    # Below 2**-14, adding 0.5 leaves the multiple of 2**-24 in the last bits.
    moved = emit("reinterpret", emit("add", emit("fabs", x), 0.5), type=UINT32)
    size = emit("select", emit("less", size, 113 << 23), emit("bitwise_and", moved, 0x3FF), usual)
    return context.convert(emit("bitwise_or", size, emit("bitwise_and", top, 0x8000)), UINT16)


def widened(context: Context, buffer: ir.Buffer) -> ir.Buffer:
    """The array as one of float32. Its accesses never run, but tell a gradient where to go."""
    return context.widened.setdefault(buffer, replace(buffer, type=FLOAT32))
