"""The operators of reductions and scans."""

import operator
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np


class Operator(NamedTuple):
    function: Callable[[Any, Any], Any]
    dtype: np.dtype[Any]  # of the results
    # Only the built-in operators have one. They are commutative too, so any order will do.
    neutral: np.generic | None


def operator_for(op: Any, dtype: np.dtype[Any]) -> Operator:
    if any(op is each for each in (np.sum, np.prod, np.min, np.max, sum)):
        raise TypeError(f'op combines two values, so write op="{op.__name__}" for this one.')
    if callable(op):
        return Operator(_for_kernels(op), dtype, None)
    if not isinstance(op, str) or op not in _FUNCTIONS:
        raise (ValueError if isinstance(op, str) else TypeError)(
            f'op must be "sum", "prod", "min", "max" or a function of two values, not {op!r}.'
        )
    if op in ("sum", "prod"):
        dtype = np.zeros(0, dtype).sum().dtype
        return Operator(_FUNCTIONS[op], dtype, dtype.type(op == "prod"))
    functions = _COMPLEX_FUNCTIONS if dtype.kind == "c" else _FUNCTIONS
    return Operator(functions[op], dtype, dtype.type(_limits(dtype)[op == "min"]))


def _for_kernels(function: Any) -> Any:
    """A lambda that is written in the call is a new object each time, and would compile anew."""
    if not isinstance(function, FunctionType):
        return _OPERATORS.get(function, function)
    if function.__closure__ or function.__defaults__ or function.__kwdefaults__:
        return function
    first = _first_of_its_kind(function.__code__, id(function.__globals__))
    first += [function] * (not first)
    return first[0] if first[0].__code__ == function.__code__ else function


@lru_cache(maxsize=256)
def _first_of_its_kind(code: CodeType, globals_id: int) -> list[FunctionType]:
    return []


def _limits(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    most = complex(np.inf, np.inf) if dtype.kind == "c" else np.inf
    return (False, True) if dtype.kind == "b" else (-most, most)


def _complex_minimum(a: Any, b: Any) -> Any:
    return a if np.isnan(a) or (a <= b and not np.isnan(b)) else b


def _complex_maximum(a: Any, b: Any) -> Any:
    return a if np.isnan(a) or (a >= b and not np.isnan(b)) else b


_FUNCTIONS: dict[str, Any] = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}
_OPERATORS: dict[Any, np.ufunc] = {
    operator.add: np.add,
    operator.mul: np.multiply,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
}
_COMPLEX_FUNCTIONS = {"min": _complex_minimum, "max": _complex_maximum}


def combine(op: Any, kind: Any, first: Any, second: Any) -> Any:
    """For kernels."""
    return kind(op(kind(first), kind(second)))
