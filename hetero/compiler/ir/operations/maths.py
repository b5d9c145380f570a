"""The rows for functions of floats. Each has its name and its meaning from C's math library."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hetero.compiler.ir.operations.folding import folded_by
from hetero.compiler.ir.operations.row import Operation


def _function(name: str, *python: Callable[..., Any], arity: int = 1, **columns: Any) -> Operation:
    """Make the row of a function that has the same name on every target.

    `python` has the functions by which kernels call it. If one is a ufunc, the compiler calls that
    to work out the result for constant operands. `columns` set any other fields of `Operation`.
    """
    ufunc = next((each for each in python if isinstance(each, np.ufunc)), None)
    operands = ", ".join(f"{{{place}}}" for place in range(arity))
    return Operation(
        name, ", ".join("T" * arity) + " -> T", "f", python, folded_by(ufunc),
        opencl=f"{name}({operands})", cpu=name, cuda=name,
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
    _instruction("fabs", np.fabs, np.absolute, math.fabs),
    _instruction("copysign", np.copysign, math.copysign, arity=2),
    _instruction("floor", np.floor),
    _instruction("ceil", np.ceil),
    _instruction("trunc", np.trunc),
    _instruction("rint", np.rint),
    _instruction("fma", *filter(None, [vars(math).get("fma")]), arity=3),  # New in Python 3.13.
    _instruction(
        "sqrt", np.sqrt, math.sqrt, cost=8, has_slow_cases=True, opencl_fast="native_sqrt({0})"
    ),
    _function("rsqrt", cpu=""),  # This is `1 / sqrt(x)`, within 2 ULP. Only GPUs have it.
    # Powers and logarithms
    _library("cbrt", np.cbrt, math.cbrt),
    _library("hypot", np.hypot, arity=2),
    _library("pow", np.power, math.pow, arity=2),
    _library("exp", np.exp, math.exp, opencl_fast="native_exp({0})", cuda_fast="fast_exp"),
    _library("exp2", np.exp2, math.exp2, opencl_fast="native_exp2({0})"),
    _library("expm1", np.expm1, math.expm1),
    _library("log", np.log, opencl_fast="native_log({0})", cuda_fast="fast_log"),
    _library("log2", np.log2, math.log2, opencl_fast="native_log2({0})", cuda_fast="fast_log2"),
    _library(
        "log10", np.log10, math.log10, opencl_fast="native_log10({0})", cuda_fast="fast_log10"
    ),
    _library("log1p", np.log1p, math.log1p),
    # Trigonometric and hyperbolic functions
    _library("sin", np.sin, math.sin, opencl_fast="native_sin({0})", cuda_fast="fast_sin"),
    _library("cos", np.cos, math.cos, opencl_fast="native_cos({0})", cuda_fast="fast_cos"),
    _library("tan", np.tan, math.tan, cuda_fast="fast_tan"),
    _library("asin", np.arcsin, math.asin),
    _library("acos", np.arccos, math.acos),
    _library("atan", np.arctan, math.atan),
    _library("atan2", np.arctan2, math.atan2, arity=2),
    _library("sinh", np.sinh, math.sinh),
    _library("cosh", np.cosh, math.cosh),
    _library("tanh", np.tanh, math.tanh),
    _library("asinh", np.arcsinh, math.asinh),
    _library("acosh", np.arccosh, math.acosh),
    _library("atanh", np.arctanh, math.atanh),
    # Special functions
    _library("erf", math.erf),
    _library("erfc", math.erfc),
    _library("tgamma", math.gamma),
    _library("lgamma", math.lgamma),
    # Remainders, and the parts of a float
    _library("fmod", np.fmod, math.fmod, arity=2),
    _library("remainder", math.remainder, arity=2),
    _library("nextafter", np.nextafter, math.nextafter, arity=2),
    _library("ldexp", arity=2, types="T, int32 -> T", fold=folded_by(np.ldexp)),
    _library("logb"),
)
