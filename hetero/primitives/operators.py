"""The operators of reductions and scans."""

import operator
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from hetero.compiler.composites import original
from hetero.compiler.signature import NumberType, is_half


class Operator(NamedTuple):
    function: Callable[[Any, Any], Any]
    dtype: np.dtype[Any]  # of the results
    # Only built-in operators have a neutral element. They also commute, so any order will do.
    neutral: np.generic | None


def operator_for(op: Any, dtype: np.dtype[Any]) -> Operator:
    op = original(op)
    if any(op is each for each in (np.sum, np.prod, np.min, np.max, sum)):
        raise TypeError(f'op combines two values, so write op="{op.__name__}" for this one.')
    if isinstance(op, np.ufunc) and (op.nin, op.nout) != (2, 1):
        raise TypeError(f"op must combine two values into one, and np.{op.__name__} does not.")
    if callable(op):
        return Operator(for_kernels(op), dtype, None)
    if not isinstance(op, str) or op not in _FUNCTIONS:
        raise (ValueError if isinstance(op, str) else TypeError)(
            f'op must be "sum", "prod", "min", "max" or a function of two values, not {op!r}.'
        )
    return _built_in(op, dtype)


@lru_cache(maxsize=128)
def _built_in(op: str, dtype: np.dtype[Any]) -> Operator:
    dtype = np.dtype(np.float32) if is_half(dtype) else dtype  # the result is rounded at the end
    if op in ("sum", "prod"):
        dtype = np.zeros(0, dtype).sum().dtype
        return Operator(_FUNCTIONS[op], dtype, dtype.type(op == "prod"))
    functions = _COMPLEX_FUNCTIONS if dtype.kind == "c" else _FUNCTIONS
    return Operator(functions[op], dtype, dtype.type(_limits(dtype)[op == "min"]))


def operator_into(op: Any, dtype: np.dtype[Any], out: np.dtype[Any]) -> Operator:
    """The operator for results of type `out`. As in NumPy, it computes in the wider type."""
    usual = operator_for(op, dtype)
    if NumberType(out).kind not in _KINDS_OF_OUT[NumberType(usual.dtype).kind]:
        raise TypeError(
            f"out is {out}, but the result is {usual.dtype}. Only its width may differ: convert "
            "x, or pass another out."
        )
    # The low bits of a sum or product are the same in any width.
    if out.kind in "iu" and usual.function in _WIDENING_NAMES:
        return Operator(usual.function, out, None if callable(op) else out.type(op == "prod"))
    if is_half(dtype) or is_half(out):
        return operator_for(op, out) if out.itemsize > usual.dtype.itemsize else usual
    wider = np.promote_types(dtype, out)
    return operator_for(op, wider) if wider.kind in _KINDS_OF_OUT[dtype.kind] else usual


def wrapping_warning(operator: Operator) -> str | None:
    """A warning, if the operator adds or multiplies in a narrower type than NumPy would."""
    dtype, function = operator.dtype, operator.function
    if dtype.kind not in "biu" or dtype.itemsize == 8 or function not in _WIDENING_NAMES:
        return None
    name, is_bool = _WIDENING_NAMES[function], dtype.kind == "b"
    if is_bool and name == "prod":
        return None
    return (
        f"a function as op keeps the type of x, so this {name} of {dtype} "
        f"{'is True or False, and no count' if is_bool else 'wraps round when it overflows'}. "
        f'Write op="{name}" for a 64-bit result like that of np.{name}, or pass an out of the type '
        "that you want."
    )


def for_kernels(function: Any) -> Any:
    """Return one object for all equivalent functions, so that kernels are compiled only once.

    In `ht.reduce(x, lambda a, b: a | b)`, the lambda is a new object at each call.
    """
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
_WIDENING_NAMES: dict[Any, str] = {np.add: "sum", np.multiply: "prod"}
_KINDS_OF_OUT = {"b": "biu", "i": "iu", "u": "iu", "f": "f", "c": "c"}  # by the result's kind
_COMPLEX_FUNCTIONS = {"min": _complex_minimum, "max": _complex_maximum}


def combine(op: Any, kind: Any, first: Any, second: Any) -> Any:
    """Apply `op` inside a kernel, with both operands and the result cast to `kind`."""
    return kind(op(kind(first), kind(second)))
