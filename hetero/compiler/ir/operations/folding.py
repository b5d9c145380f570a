"""Constant folding: the rules that rows use to compute a result at compile time."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hetero.compiler.ir.nodes import Atom, Constant
from hetero.compiler.ir.operations.row import Fold
from hetero.compiler.ir.types import BOOL, Type


def constant(value: float, type: Type) -> Constant:
    """Convert a Python number to a constant of `type`, as the `convert` operation would."""
    if type.kind == "b":
        return Constant(bool(value), type)
    if type.is_float:
        with np.errstate(over="ignore"):
            return Constant(float(type.dtype.type(value)), type)
    if isinstance(value, float):
        value = 0 if math.isnan(value) else max(type.lowest, min(value, type.highest))
    return Constant((int(value) - type.lowest) % (1 << type.bits) + type.lowest, type)


def folded_by(
    ufunc: Callable[..., Any] | None,
    *,
    neutral: int | None = None,
    right_neutral: int | None = None,
    absorbing: int | None = None,
) -> Fold:
    """Return a rule that calls `ufunc` when all operands are constants.

    The keywords say what one constant operand does to integers and bools. `neutral` leaves the
    other operand as it is, as in `0 + x`. `right_neutral` does so only on the right, as in
    `x - 0`. `absorbing` is itself the result, as in `0 * x`.

    A keyword that is True applies only to bools: `x & True` is `x`, but the integer `x & 1` is not.
    """

    def fold(operands: Sequence[Atom], type: Type) -> Atom | None:
        known = [each for each in operands if isinstance(each, Constant)]
        if len(known) == len(operands):
            with np.errstate(all="ignore"):
                return Constant(ufunc(*map(_scalar, known)).item(), type) if ufunc else None
        if not known or type.is_float:
            return None
        is_on_right = known[0] is operands[1]
        if _equals(known[0], neutral) or (is_on_right and _equals(known[0], right_neutral)):
            return operands[0 if is_on_right else 1]
        return known[0] if _equals(known[0], absorbing) else None

    return fold


def fold_convert(operands: Sequence[Atom], type: Type) -> Atom | None:
    (value,) = operands
    if value.type == type:
        return value
    if not isinstance(value, Constant):
        return None
    with np.errstate(all="ignore"):
        return constant(_scalar(value) if type.is_float else value.value, type)


def fold_reinterpret(operands: Sequence[Atom], type: Type) -> Atom | None:
    (value,) = operands
    if value.type == type:
        return value
    if not isinstance(value, Constant):
        return None
    return Constant(_scalar(value).view(type.dtype).item(), type)


def fold_select(operands: Sequence[Atom], type: Type) -> Atom | None:
    condition, if_true, if_false = operands
    if isinstance(condition, Constant):
        return if_true if condition.value else if_false
    return if_true if if_true == if_false else None


def _scalar(known: Constant) -> Any:
    return known.type.dtype.type(known.value)


def _equals(known: Constant, value: int | None) -> bool:
    return known.value == value and (value is not True or known.type == BOOL)
