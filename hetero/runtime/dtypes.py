"""Checks the element types and shapes that users pass."""

import operator
from typing import Any

import numpy as np

from hetero.compiler.ir.nodes import LONGEST_AXIS
from hetero.compiler.signature import canonical, is_supported


def element_type(dtype: Any, subject: str) -> np.dtype[Any]:
    given = np.dtype(dtype)
    if not is_supported(given):
        raise TypeError(
            f"{subject} is of type {given}, which kernels do not have. Use bool, an integer type, "
            "float32, float64, complex64 or complex128: convert with .astype(...)."
        )
    return canonical(given)


def shape_of(shape: Any, subject: str) -> tuple[int, ...]:
    lengths = shape if isinstance(shape, tuple | list) else (shape,)
    try:
        result = tuple(map(operator.index, lengths))
    except TypeError:
        raise TypeError(f"{subject} must be an int or a tuple of ints, not {shape!r}.") from None
    if not all(0 <= length <= LONGEST_AXIS for length in result):
        raise ValueError(f"{subject} {shape!r} has a length that is negative or over 2**48.")
    return result
