"""The pure operations of the IR, and their values on constants.

Most have the name and meaning of a NumPy ufunc whose operands all have one type. The others:

convert        to the target's type: integers wrap, floats truncate and saturate, NaN gives 0
truncate       float to integer, for a value known to be in range
reinterpret    the same bits as another type
select         (condition, if true, if false)
quotient, rest C's integer division; the divisor is not 0, and the result does not overflow
left_shift, right_shift   the count is less than the width
rsqrt          1 / sqrt(x), within 2 ULP
ldexp          (float, int32)
multiply_add   a * b + c, fused or not; `fma` is always fused
lane_numbers, any, first  0, 1, 2, ...; whether a lane is set; (mask, x) to x's first set lane
local_id, group_id, group_size, group_count   the hardware's, on axis x, y or z (0, 1 or 2)
vector, part   (a, b, ...) interleaved into one value; (v, k) to the k-th of what was interleaved
columns, column   the same, but end to end
guard          (ok, test) to `ok and test`; once false, its loop's results will be thrown away
shuffle        (lane, x) to the x of that lane of the warp, all of which must be running it
"""

import math
from collections.abc import Sequence

import numpy as np

from hetero.compiler.ir.nodes import Atom, Constant
from hetero.compiler.ir.types import BOOL, Type

COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal"})

# Float functions of the math library, by their names in C.
LIBRARY = frozenset(
    {"exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "pow", "cbrt", "hypot"}
    | {"sin", "cos", "tan", "asin", "acos", "atan", "atan2"}
    | {"sinh", "cosh", "tanh", "asinh", "acosh", "atanh"}
    | {"erf", "erfc", "tgamma", "lgamma", "fmod", "remainder", "nextafter", "ldexp", "logb"}
)
DIVISIONS = frozenset({"quotient", "rest", "floor_divide", "mod"})

_FOLDED_BY_NUMPY = (COMPARISONS | LIBRARY) - {
    "erf",
    "erfc",
    "tgamma",
    "lgamma",
    "remainder",
    "logb",
} | {
    *("add", "subtract", "multiply", "divide", "negative", "floor_divide", "mod"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"),
    *("minimum", "maximum", "fabs", "copysign", "sqrt", "floor", "ceil", "trunc", "rint"),
}

# An integer operand that leaves the other as it is: (operation, its place, its value).
_NEUTRAL = {
    ("add", 0, 0), ("add", 1, 0), ("subtract", 1, 0), ("multiply", 0, 1), ("multiply", 1, 1),
    ("floor_divide", 1, 1), ("quotient", 1, 1), ("left_shift", 1, 0), ("right_shift", 1, 0),
    ("bitwise_or", 0, 0), ("bitwise_or", 1, 0), ("bitwise_xor", 0, 0), ("bitwise_xor", 1, 0),
}  # fmt: skip


def constant(value: float, type: Type) -> Constant:
    """`value` converted to `type`, as the `convert` operation would."""
    if type.kind == "b":
        return Constant(bool(value), type)
    if type.is_float:
        with np.errstate(over="ignore"):
            return Constant(float(type.dtype.type(value)), type)
    if isinstance(value, float):
        value = 0 if math.isnan(value) else max(type.lowest, min(value, type.highest))
    return Constant((int(value) - type.lowest) % (1 << type.bits) + type.lowest, type)


def result_type(operation: str, operands: Sequence[Atom]) -> Type:
    lanes = max(operand.type.lanes for operand in operands)
    return (BOOL if operation in COMPARISONS else operands[-1].type).with_lanes(lanes)


def fold(operation: str, operands: Sequence[Atom], type: Type) -> Atom | None:
    """The operation's value, if that is a constant or one of its operands."""
    if type.lanes > 1:
        return None
    first = operands[0]
    if operation in ("convert", "reinterpret") and first.type == type:
        return first
    if operation == "select":
        if isinstance(first, Constant):
            return operands[1] if first.value else operands[2]
        return operands[1] if operands[1] == operands[2] else None
    constants = [operand for operand in operands if isinstance(operand, Constant)]
    if len(constants) == len(operands):
        return _evaluate(operation, constants, type)
    if constants and len(operands) == 2 and not first.type.is_float:
        return _fold_one_side(operation, operands, constants[0])
    return None


def _evaluate(operation: str, operands: Sequence[Constant], type: Type) -> Constant | None:
    values = [operand.type.dtype.type(operand.value) for operand in operands]
    with np.errstate(all="ignore"):
        if operation == "convert":
            return constant(values[0] if type.is_float else operands[0].value, type)
        if operation == "reinterpret":
            return Constant(values[0].view(type.dtype).item(), type)
        if operation in _FOLDED_BY_NUMPY:
            return Constant(getattr(np, operation)(*values).item(), type)
    return None


def _fold_one_side(operation: str, operands: Sequence[Atom], known: Constant) -> Atom | None:
    place = operands.index(known)
    other = operands[1 - place]
    if (operation, place, known.value) in _NEUTRAL:
        return other
    if operation in ("multiply", "bitwise_and") and known.value == 0:
        return known
    if known.type == BOOL and known.value:
        return {"bitwise_and": other, "bitwise_or": known}.get(operation)
    return None
