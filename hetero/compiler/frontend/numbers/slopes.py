"""The derivatives of those routines whose code would give a wrong one at some points.

`logaddexp` has a branch for equal operands, for example, and a complex `exp` has one for a real
operand. Each function here is written in the kernel language. It takes the operands and the result,
and returns the partial derivative by each operand.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np


def _power(z: Any, exponent: Any, w: Any) -> Any:
    by_base = 0 * z if exponent == 0 else exponent * z ** (exponent - 1)
    return by_base, 0 * z if z == 0 else w * np.log(z)


def _shares(a: Any, b: Any, exp: Any) -> Any:
    gap = a - b if a != b else a.dtype.type(0)  # both may be infinite
    return 1 / (1 + exp(-gap)), 1 / (1 + exp(gap))


Slopes = dict[str, Callable[..., Any]]

_REAL: Slopes = {
    "remainder": lambda a, b, y: (1, np.rint((y - a) / b)),
    "logaddexp": lambda a, b, y: _shares(a, b, np.exp),
    "logaddexp2": lambda a, b, y: _shares(a, b, np.exp2),
    "spacing": lambda x, y: (0,),
}
_COMPLEX: Slopes = {
    "power": _power,
    "sqrt": lambda z, w: (0.5 / w,),
    "exp": lambda z, w: (w,),
    "exp2": lambda z, w: (w * math.log(2),),
    "log": lambda z, w: (1 / z,),
    "log2": lambda z, w: (1 / math.log(2) / z,),
    "log10": lambda z, w: (1 / math.log(10) / z,),
    "sin": lambda z, w: (np.cos(z),),
    "cos": lambda z, w: (-np.sin(z),),
    "tan": lambda z, w: (1 + w * w,),
    "sinh": lambda z, w: (np.cosh(z),),
    "cosh": lambda z, w: (np.sinh(z),),
    "tanh": lambda z, w: (1 - w * w,),
    "arcsin": lambda z, w: (1 / np.cos(w),),
    "arccos": lambda z, w: (-1 / np.sin(w),),
    "arctan": lambda z, w: (1 / (1 + z * z),),
    "arcsinh": lambda z, w: (1 / np.cosh(w),),
    "arccosh": lambda z, w: (1 / np.sinh(w),),
    "arctanh": lambda z, w: (1 / (1 - z * z),),
}
SLOPES = {"f": _REAL, "c": _COMPLEX}


def linear(slopes: Any, operands: Any) -> Any:
    return sum([slope * operand for slope, operand in zip(slopes, operands, strict=True)])
