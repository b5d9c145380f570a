"""The rows for arithmetic, comparisons and operations on bits.

An operation means what NumPy's ufunc of the same name means, unless a comment says otherwise.
"""

import math
import operator
from typing import Any

import numpy as np

from hetero.compiler.ir.operations.calculus import minus_one, one
from hetero.compiler.ir.operations.folding import folded_by
from hetero.compiler.ir.operations.row import Bounds, Operation

_DIVISION_COST = 8
OF_MULTIPLY_ADD = (lambda a, b, c, y: b, lambda a, b, c, y: a, one)


def _comparison(ufunc: np.ufunc, relation: str) -> Operation:
    return Operation(
        ufunc.__name__, "T, T -> bool", python=(ufunc,), fold=folded_by(ufunc), is_narrowable=True,
        opencl=f"{{0}} {relation} {{1}}", llvm=(relation, relation, relation),
    )  # fmt: skip


def _shifted_left(value: Any, count: Any) -> Any:
    return value * (1 << count.value) if count.value in range(64) else None


# Each row has a line for its types, then lines for the optimiser, gradients and the targets.
ROWS = (
    Operation(
        "add", "T, T -> T", "iuf", python=(np.add,),
        fold=folded_by(np.add, neutral=0), polynomial=operator.add, identity=-0.0,
        is_narrowable=True, may_overflow=True,
        derivatives=(one, one),
        opencl="{0} + {1}", llvm=("add", "add", "fadd"), atomic="add",
    ),
    Operation(
        "subtract", "T, T -> T", "iuf", python=(np.subtract,),
        fold=folded_by(np.subtract, right_neutral=0), polynomial=operator.sub,
        is_narrowable=True, may_overflow=True,
        derivatives=(one, minus_one),
        opencl="{0} - {1}", llvm=("sub", "sub", "fsub"),
    ),
    Operation(
        "multiply", "T, T -> T", "iuf", python=(np.multiply,),
        fold=folded_by(np.multiply, neutral=1, absorbing=0), polynomial=operator.mul,
        is_narrowable=True, may_overflow=True,
        derivatives=(lambda a, b, y: b, lambda a, b, y: a),
        opencl="{0} * {1}", llvm=("mul", "mul", "fmul"),
    ),
    Operation(
        "negative", "T -> T", "iuf", python=(np.negative,),
        fold=folded_by(np.negative), polynomial=operator.neg, is_narrowable=True, may_overflow=True,
        derivatives=(minus_one,),
        opencl="-{0}",
    ),
    Operation(
        "divide", "T, T -> T", "f", python=(np.divide,),
        fold=folded_by(np.divide), cost=_DIVISION_COST,
        derivatives=(lambda a, b, y: 1 / b, lambda a, b, y: -y * (1 / b)),
        opencl="{0} / {1}", opencl_fast="native_divide({0}, {1})",
        llvm=("", "", "fdiv"), cuda_fast="fast_fdivide",
    ),
    # This is `a * b + c`, which the target may round once or twice. `fma` always rounds once.
    Operation(
        "multiply_add", "T, T, T -> T", "f",
        derivatives=OF_MULTIPLY_ADD,
        opencl="{0} * {1} + {2}",
    ),

    # These are Python's `//` and `%`. Index narrowing replaces them before code is generated.
    Operation(
        "floor_divide", "T, T -> T", "iu", python=(np.floor_divide,),
        fold=folded_by(np.floor_divide, right_neutral=1), bounds=Bounds.DIVIDED,
        cost=_DIVISION_COST, is_narrowable=True, divides_integers=True,
    ),
    Operation(
        "mod", "T, T -> T", "iu", python=(np.remainder,),
        fold=folded_by(np.remainder), bounds=Bounds.BELOW_DIVISOR,
        cost=_DIVISION_COST, is_narrowable=True, divides_integers=True,
    ),
    # These are C's `/` and `%`. The divisor must not be 0, and the quotient must fit its type.
    Operation(
        "quotient", "T, T -> T", "iu",
        fold=folded_by(None, right_neutral=1), cost=_DIVISION_COST, divides_integers=True,
        opencl="{0} / {1}", llvm=("sdiv", "udiv", ""),
    ),
    Operation(
        "rest", "T, T -> T", "iu",
        cost=_DIVISION_COST, divides_integers=True,
        opencl="{0} % {1}", llvm=("srem", "urem", ""),
    ),

    # Targets disagree about NaN, so an `Assign` of floats uses a comparison and `select`
    # in place of these two. Atomics and group reductions do apply them to floats.
    Operation(
        "minimum", "T, T -> T", "biu", python=(np.minimum, np.fmin),
        fold=folded_by(np.minimum), bounds=Bounds.SMALLER, identity=math.inf, is_narrowable=True,
        opencl="min({0}, {1})", atomic="min",
    ),
    Operation(
        "maximum", "T, T -> T", "biu", python=(np.maximum, np.fmax),
        fold=folded_by(np.maximum), bounds=Bounds.LARGER, identity=-math.inf, is_narrowable=True,
        opencl="max({0}, {1})", atomic="max",
    ),

    # There is no `greater`: the front end swaps the operands.
    _comparison(np.equal, "=="),
    _comparison(np.not_equal, "!="),
    _comparison(np.less, "<"),
    _comparison(np.less_equal, "<="),

    Operation(
        "bitwise_and", "T, T -> T", "biu", python=(np.bitwise_and,),
        fold=folded_by(np.bitwise_and, neutral=True, absorbing=0), bounds=Bounds.FEWER_BITS,
        identity=-1, is_narrowable=True,
        opencl="{0} & {1}", llvm=("and_", "and_", ""), atomic="and",
    ),
    Operation(
        "bitwise_or", "T, T -> T", "biu", python=(np.bitwise_or,),
        fold=folded_by(np.bitwise_or, neutral=0, absorbing=True), bounds=Bounds.SAME_WIDTH,
        identity=0, is_narrowable=True,
        opencl="{0} | {1}", llvm=("or_", "or_", ""), atomic="or",
    ),
    Operation(
        "bitwise_xor", "T, T -> T", "biu", python=(np.bitwise_xor,),
        fold=folded_by(np.bitwise_xor, neutral=0), bounds=Bounds.SAME_WIDTH,
        identity=0, is_narrowable=True,
        opencl="{0} ^ {1}", llvm=("xor", "xor", ""), atomic="xor",
    ),
    Operation(
        "invert", "T -> T", "biu", python=(np.invert,),
        fold=folded_by(np.invert),
        opencl="~{0}",
    ),
    # The count of a shift must be less than the width of the type. The front end sees to that.
    Operation(
        "left_shift", "T, T -> T", "iu", python=(np.left_shift,),
        fold=folded_by(np.left_shift, right_neutral=0), polynomial=_shifted_left, may_overflow=True,
        opencl="{0} << {1}", llvm=("shl", "shl", ""),
    ),
    Operation(
        "right_shift", "T, T -> T", "iu", python=(np.right_shift,),
        fold=folded_by(np.right_shift, right_neutral=0), bounds=Bounds.HALVED,
        opencl="{0} >> {1}", llvm=("ashr", "lshr", ""),
    ),
    # `guard(ok, test)` is `ok and test`. It also tells the optimiser that once the result is
    # false, the work of the loop round it will be thrown away. Loop versioning makes guards,
    # and turns them into `bitwise_and` before code is generated.
    Operation("guard", "bool, bool -> bool"),
)  # fmt: skip
