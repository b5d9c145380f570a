"""The rows for functions of floats. Each has its name and its meaning from C's math library."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hetero.compiler.ir.operations.arithmetic import OF_MULTIPLY_ADD
from hetero.compiler.ir.operations.calculus import IS_STEPPED, digamma, one
from hetero.compiler.ir.operations.folding import folded_by
from hetero.compiler.ir.operations.row import Operation

_OF_REMAINDER = (one, lambda a, b, y: ((y - a) / b).then("rint"))


def _function(
    name: str, *python: Callable[..., Any], slope: Any, arity: int = 1, **columns: Any
) -> Operation:
    """Make the row of a function that has the same name on every target.

    `python` has the functions by which kernels call it. If one is a ufunc, the compiler calls that
    to work out the result for constant operands. `slope` is its derivative, a tuple of one for each
    operand, or the reason for none. `columns` set any other fields of `Operation`.
    """
    ufunc = next((each for each in python if isinstance(each, np.ufunc)), None)
    operands = ", ".join(f"{{{place}}}" for place in range(arity))
    return Operation(
        name, ", ".join("T" * arity) + " -> T", "f", python, folded_by(ufunc),
        opencl=f"{name}({operands})", cpu=name, cuda=name,
        derivatives=(slope,) if callable(slope) else slope,
    )._replace(**columns)  # fmt: skip


def _instruction(name: str, *python: Callable[..., Any], **columns: Any) -> Operation:
    """Make the row of a function that processors compute in an instruction or two."""
    return _function(name, *python, **{"cpu": f"llvm.{name}", **columns})


def _library(name: str, *python: Callable[..., Any], **columns: Any) -> Operation:
    """Make the row of a function that each target takes from its math library.

    The CPU has its own SIMD versions of the most common ones, in `backends/cpu/maths`.
    """
    return _function(name, *python, **{"cost": 20, "is_library_call": True, **columns})


# A Python function that does more than its row is left out here, and `frontend/builtins/maths.py`
# builds it from the row. For example, `math.floor` returns an int, and `math.log` takes a base.
ROWS = (
    _instruction("fabs", np.fabs, np.absolute, math.fabs, slope=lambda x, y: x.sign),
    _instruction(
        "copysign", np.copysign, math.copysign, arity=2,
        slope=(lambda a, b, y: a.sign * b.sign, None),
    ),
    _instruction("floor", np.floor, slope=IS_STEPPED),
    _instruction("ceil", np.ceil, slope=IS_STEPPED),
    _instruction("trunc", np.trunc, slope=IS_STEPPED),
    _instruction("rint", np.rint, slope=IS_STEPPED),
    # `math.fma` is new in Python 3.13.
    _instruction("fma", *filter(None, [vars(math).get("fma")]), arity=3, slope=OF_MULTIPLY_ADD),
    _instruction(
        "sqrt", np.sqrt, math.sqrt, cost=8, has_slow_cases=True, slope=lambda x, y: 0.5 * (1 / y),
        opencl_fast="native_sqrt({0})",
    ),
    # This is `1 / sqrt(x)`, within 2 ULP. Only GPUs have it.
    _function("rsqrt", slope=lambda x, y: -0.5 * y / x, cpu=""),

    # Powers and logarithms
    _library("cbrt", np.cbrt, math.cbrt, slope=lambda x, y: 1 / (3 * y * y)),
    _library(
        "hypot", np.hypot, arity=2,
        slope=(
            lambda a, b, y: (a / y).unless(y.then("equal", 0), 0),
            lambda a, b, y: (b / y).unless(y.then("equal", 0), 0),
        ),
    ),
    _library(
        "pow", np.power, math.pow, arity=2,
        slope=(
            lambda a, b, y: (b * a.then("pow", b - 1)).unless(b.then("equal", 0), 0),
            lambda a, b, y: (y * a.then("log")).unless(a.then("equal", 0), 0),
        ),
    ),
    _library(
        "exp", np.exp, math.exp, slope=lambda x, y: y,
        opencl_fast="native_exp({0})", cuda_fast="fast_exp",
    ),
    _library(
        "exp2", np.exp2, math.exp2, slope=lambda x, y: y * math.log(2),
        opencl_fast="native_exp2({0})",
    ),
    _library("expm1", np.expm1, math.expm1, slope=lambda x, y: x.then("exp")),
    _library(
        "log", np.log, slope=lambda x, y: 1 / x,
        opencl_fast="native_log({0})", cuda_fast="fast_log",
    ),
    _library(
        "log2", np.log2, math.log2, slope=lambda x, y: 1 / math.log(2) / x,
        opencl_fast="native_log2({0})", cuda_fast="fast_log2",
    ),
    _library(
        "log10", np.log10, math.log10, slope=lambda x, y: 1 / math.log(10) / x,
        opencl_fast="native_log10({0})", cuda_fast="fast_log10",
    ),
    _library("log1p", np.log1p, math.log1p, slope=lambda x, y: 1 / (1 + x)),

    # Trigonometric and hyperbolic functions
    _library(
        "sin", np.sin, math.sin, slope=lambda x, y: x.then("cos"),
        opencl_fast="native_sin({0})", cuda_fast="fast_sin",
    ),
    _library(
        "cos", np.cos, math.cos, slope=lambda x, y: -x.then("sin"),
        opencl_fast="native_cos({0})", cuda_fast="fast_cos",
    ),
    _library("tan", np.tan, math.tan, slope=lambda x, y: 1 + y * y, cuda_fast="fast_tan"),
    _library("asin", np.arcsin, math.asin, slope=lambda x, y: 1 / ((1 - x) * (1 + x)).then("sqrt")),
    _library(
        "acos", np.arccos, math.acos, slope=lambda x, y: -1 / ((1 - x) * (1 + x)).then("sqrt")
    ),
    _library("atan", np.arctan, math.atan, slope=lambda x, y: 1 / (1 + x * x)),
    _library(
        "atan2", np.arctan2, math.atan2, arity=2,
        slope=(
            lambda a, b, y: b / a.then("hypot", b) / a.then("hypot", b),
            lambda a, b, y: -a / a.then("hypot", b) / a.then("hypot", b),
        ),
    ),
    _library("sinh", np.sinh, math.sinh, slope=lambda x, y: x.then("cosh")),
    _library("cosh", np.cosh, math.cosh, slope=lambda x, y: x.then("sinh")),
    _library("tanh", np.tanh, math.tanh, slope=lambda x, y: (1 - y) * (1 + y)),
    _library("asinh", np.arcsinh, math.asinh, slope=lambda x, y: 1 / x.then("hypot", 1)),
    _library(
        "acosh", np.arccosh, math.acosh,
        slope=lambda x, y: 1 / ((x - 1).then("sqrt") * (x + 1).then("sqrt")),
    ),
    _library("atanh", np.arctanh, math.atanh, slope=lambda x, y: 1 / ((1 - x) * (1 + x))),

    # Special functions
    _library("erf", math.erf, slope=lambda x, y: 2 / math.sqrt(math.pi) * (-x * x).then("exp")),
    _library("erfc", math.erfc, slope=lambda x, y: -2 / math.sqrt(math.pi) * (-x * x).then("exp")),
    _library("tgamma", math.gamma, slope=lambda x, y: y * digamma(x)),
    _library("lgamma", math.lgamma, slope=lambda x, y: digamma(x)),

    # Remainders, and the parts of a float
    _library("fmod", np.fmod, math.fmod, arity=2, slope=_OF_REMAINDER),
    _library("remainder", math.remainder, arity=2, slope=_OF_REMAINDER),
    _library("nextafter", np.nextafter, math.nextafter, arity=2, slope=(one, None)),
    _library(
        "ldexp", arity=2, types="T, int32 -> T", fold=folded_by(np.ldexp),
        slope=(lambda x, n, y: x.emit("ldexp", x.sign.then("fabs"), n, type=x.atom.type), None),
    ),
    _library("logb", slope=IS_STEPPED),
)  # fmt: skip
