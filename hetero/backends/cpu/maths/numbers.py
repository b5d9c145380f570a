"""LLVM values with Python's operators, so that math functions can be written as formulas."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Union

from llvmlite import ir as llvm

from hetero.backends.llvm import machine
from hetero.backends.llvm.lowering import (
    WORD,
    Value,
    branch_if_any,
    call,
    call_intrinsic,
    instruction_for,
    llvm_type,
)
from hetero.compiler.ir.types import BOOL, Type

Operand = Union["SimdValue", float]


def _operator(
    operation: str, *, mirrored: bool = False
) -> Callable[["SimdValue", Operand], "SimdValue"]:
    def apply(self: "SimdValue", other: Operand) -> "SimdValue":
        operands = [self.value, self.like(other).value]
        method = instruction_for(self.builder, operation, self.type)
        return SimdValue(self.builder, self.type, method(*operands[:: -1 if mirrored else 1]))

    return apply


def _comparison(relation: str) -> Callable[["SimdValue", Operand], "SimdValue"]:
    def apply(self: "SimdValue", other: Operand) -> "SimdValue":
        compare = self.builder.fcmp_ordered if self.type.is_float else self.builder.icmp_signed
        truth = compare(relation, self.value, self.like(other).value)
        return SimdValue(self.builder, BOOL.with_lanes(self.type.lanes), truth)

    return apply


class SimdValue:
    """A number, or a vector of numbers. Applying an operator to it emits an LLVM instruction."""

    def __init__(self, builder: Any, type: Type, value: Value) -> None:
        self.builder, self.type, self.value = builder, type, value

    __add__ = __radd__ = _operator("add")
    __sub__ = _operator("subtract")
    __rsub__ = _operator("subtract", mirrored=True)
    __mul__ = __rmul__ = _operator("multiply")
    __truediv__ = _operator("divide")
    __rtruediv__ = _operator("divide", mirrored=True)
    __and__ = _operator("bitwise_and")
    __or__ = _operator("bitwise_or")
    __xor__ = _operator("bitwise_xor")
    __lshift__ = _operator("left_shift")
    __rshift__ = _operator("right_shift")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")

    def __neg__(self) -> "SimdValue":
        return -0.0 - self if self.type.is_float else 0 - self

    def __invert__(self) -> "SimdValue":
        return self ^ -1

    def __abs__(self) -> "SimdValue":
        return self.apply("fabs")

    def like(self, other: Operand) -> "SimdValue":
        """Turn a Python number into a constant of this value's type."""
        if isinstance(other, SimdValue):
            return other
        scalar = llvm_type(self.type.with_lanes(1))(float(other) if self.type.is_float else other)
        constant = (
            scalar if self.type.lanes == 1 else llvm_type(self.type)([scalar] * self.type.lanes)
        )
        return SimdValue(self.builder, self.type, constant)

    def apply(self, intrinsic: str, *others: Operand) -> "SimdValue":
        operands = [self.like(each).value for each in (self, *others)]
        result = call_intrinsic(self.builder, f"llvm.{intrinsic}", self.type, *operands)
        return SimdValue(self.builder, self.type, result)

    def fused(self, factor: Operand, addend: Operand) -> "SimdValue":
        """Return `self * factor + addend`, rounded only once."""
        if machine.has_fma():
            return self.apply("fma", factor, addend)
        # LLVM would call the C library for each lane, which takes some fifty times as long.
        emulate = _fused_in_float64 if self.type.bits == 32 else _fused_from_halves
        return emulate(self, self.like(factor), self.like(addend))

    def times_plus(self, factor: Operand, addend: Operand) -> "SimdValue":
        """Return `self * factor + addend`. Use it where rounding twice would do no harm."""
        return self.apply("fmuladd", factor, addend)

    def resized(self, instruction: str, bits: int) -> "SimdValue":
        type = self.type._replace(bits=bits)
        return SimdValue(
            self.builder, type, getattr(self.builder, instruction)(self.value, llvm_type(type))
        )

    def unless(self, condition: "SimdValue", other: Operand) -> "SimdValue":
        """Return `other` in the lanes where `condition` is true, and this value in the rest."""
        chosen = self.builder.select(condition.value, self.like(other).value, self.value)
        return SimdValue(self.builder, self.type, chosen)

    def recast(self, instruction: str = "bitcast") -> "SimdValue":
        """Turn a float into an integer of the same width, or the other way round."""
        type = self.type._replace(kind="i" if self.type.is_float else "f")
        return SimdValue(
            self.builder, type, getattr(self.builder, instruction)(self.value, llvm_type(type))
        )

    def unless_hard(self, is_hard: "SimdValue", name: str, *operands: "SimdValue") -> "SimdValue":
        """Return this value, but call the C library's `name` for lanes where `is_hard` is true.

        The call is slow, so such lanes should be rare.
        """

        def mended() -> SimdValue:
            slow = library_call(self.builder, name, self.type, [each.value for each in operands])
            return self.unless(is_hard, SimdValue(self.builder, self.type, slow))

        return by_case(self.type, is_hard, lambda: self, mended)


def _fused_in_float64(*operands: SimdValue) -> SimdValue:
    """Emulate FMA for float32, using the fact that their product is exact in float64."""
    a, b, c = (each.resized("fpext", 64) for each in operands)
    return (a * b + c).resized("fptrunc", 32)


def _fused_from_halves(a: SimdValue, b: SimdValue, c: SimdValue) -> SimdValue:
    """Emulate FMA for float64, by adding back the rounding errors of the product and the sum.

    Dekker's method finds the first error, and Knuth's finds the second.
    """
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product = a * b
    lost = (a_high * b_high - product) + a_high * b_low + a_low * b_high + a_low * b_low
    total = product + c
    share = total - product
    lost = ((product - (total - share)) + (c - share)) + lost
    return total.unless((abs(lost) > 0) & (abs(lost) < math.inf), total + lost)


def _halves(x: SimdValue) -> tuple[SimdValue, SimdValue]:
    """Split a float64 into two parts of 26 bits each, so that products of the parts are exact."""
    high = ((x.recast() + 2**26) & -(2**27)).recast()
    return high, x - high


def by_case(
    type: Type, is_hard: SimdValue, easy: Callable[[], SimdValue], hard: Callable[[], SimdValue]
) -> SimdValue:
    """Return `hard()` if `is_hard` is true in any lane, else `easy()`. Both give a `type`.

    The two must agree in lanes that are not hard, or a result would depend on its neighbours.
    """
    value = branch_if_any(
        is_hard.builder, is_hard.value, lambda: hard().value, lambda: easy().value
    )
    return SimdValue(is_hard.builder, type, value)


def call_defined(
    builder: Any, name: str, attribute: str, operands: Sequence[Value], define: Callable[..., Value]
) -> Value:
    """Call a function that is written once for each module, by `define(builder, *parameters)`."""
    if name not in builder.module.globals:
        signature = llvm.FunctionType(operands[0].type, [each.type for each in operands])
        function = llvm.Function(builder.module, signature, name)
        function.linkage = "internal"
        function.attributes.add(attribute)
        inside = llvm.IRBuilder(function.append_basic_block())
        inside.ret(define(inside, *function.args))
    return builder.call(builder.module.globals[name], operands)


def library_call(builder: Any, name: str, type: Type, operands: Sequence[Value]) -> Value:
    """Call a function of the C library, once for each lane."""
    scalar = type.with_lanes(1)
    if type.lanes == 1:
        return call(builder, name + "f" * (type.bits == 32), llvm_type(scalar), *operands)

    def each_lane(inside: Any, *vectors: Value) -> Value:
        result = llvm_type(type)(None)
        for lane in map(WORD, range(type.lanes)):
            values = [inside.extract_element(vector, lane) for vector in vectors]
            result = inside.insert_element(result, library_call(inside, name, scalar, values), lane)
        return result

    return call_defined(builder, f"each_{name}_{type}", "noinline", operands, each_lane)
