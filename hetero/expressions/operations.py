"""What a node of an expression can do.

Operations are compared by identity, which is quick. So each kind has a function that returns the
same object for the same arguments.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

Dtype = np.dtype[Any]


@dataclass(frozen=True, eq=False, slots=True)
class ArrayOperation:
    dtype: Dtype
    arity: int
    cost: int  # 0 for arithmetic on positions, which is never worth storing


@dataclass(frozen=True, eq=False, slots=True)
class ElementFormula(ArrayOperation):
    """Computes each element from those of its operands, which are broadcast together.

    `template` is an expression of the kernel language, in which `{0}` is the first operand. The
    first `wholes` operands are not broadcast: the template gets the arrays themselves.
    """

    template: str
    wholes: int
    is_effect: bool  # it is a statement that writes its first operand, and has no result
    is_serial: bool  # one work-item does it for every element, in C order


@dataclass(frozen=True, eq=False, slots=True)
class Numbering(ArrayOperation):
    """Each element is its own position in C order."""


@dataclass(frozen=True, eq=False, slots=True)
class Rearrangement(ArrayOperation):
    """Axis `k` of the result is axis `axes[k]` of the operand, or a new one if that is None."""

    axes: tuple[int | None, ...]


@dataclass(frozen=True, eq=False, slots=True)
class AxisReduction(ArrayOperation):
    """Combines elements along `axes` with a ufunc, in any order, in a variable of type `held`."""

    ufunc: str
    held: Dtype
    axes: tuple[int, ...]
    keepdims: bool
    is_product: bool  # its operands are shared between results, so it wants a kernel of its own


NUMBERING = Numbering(np.dtype(np.int64), 0, 0)


@cache
def element_formula(
    template: str, dtype: Dtype, arity: int, cost: int = 1, wholes: int = 0
) -> ElementFormula:
    return ElementFormula(dtype, arity, cost, template, wholes, False, False)


@cache
def statement(template: str, arity: int, wholes: int, is_serial: bool) -> ElementFormula:
    return ElementFormula(np.dtype(bool), arity, 1, template, wholes, True, is_serial)


@cache
def rearrangement(dtype: Dtype, axes: tuple[int | None, ...]) -> Rearrangement:
    return Rearrangement(dtype, 1, 0, axes)


@cache
def axis_reduction(dtype: Dtype, *details: Any) -> AxisReduction:
    return AxisReduction(dtype, 1, 1, *details)


@cache
def spelling(dtype: Dtype) -> str:
    """The name of a type in generated kernels."""
    return "bfloat16" if dtype.name == "bfloat16" else f"np.{dtype.name}"


@cache
def cast_formula(dtype: Dtype) -> ElementFormula:
    return element_formula(f"{spelling(dtype)}({{0}})", dtype, 1)
