"""Brings Python's objects from outside the kernel into it, as constants or as further arguments."""

import enum
from types import ModuleType, UnionType
from typing import Any

import numpy as np

from hetero.compiler import composites
from hetero.compiler.frontend import captures
from hetero.compiler.frontend.core import limits
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.forms import BRANCH_HINT
from hetero.compiler.frontend.core.values import (
    Diagnostic,
    Instance,
    Static,
    Tuple,
    Value,
    python_int,
)
from hetero.compiler.frontend.numbers import promotion
from hetero.compiler.signature import STATIC_TYPES

RANDOM_HINT = "Use ht.random.uniform(seed, index) or ht.random.normal(seed, index)."

_STATIC = (*STATIC_TYPES, ModuleType, UnionType, str, enum.Enum, np.finfo, np.iinfo)
_SINGLETONS = (None, Ellipsis, NotImplemented, object.__setattr__)


def read(
    context: Context, owner: object, name: str, label: str, *, may_change: bool = True
) -> Value | None:
    """Return the value of `name` in `owner`, or None if it has none. `label` is for messages."""
    value = captures.read(owner, name)
    is_changing = label in context.signature.changing and captures.is_numbers(value)
    if is_argument(value) or (is_changing and may_change and context.frame.lines):
        return context.as_argument(owner, name, label)
    context.capture(owner, name, may_change, label)
    return None if value is captures.MISSING else from_python(context, value, label)


def is_argument(value: Any) -> bool:
    """Return whether a value can change in place, so that each launch has to read it again."""
    if isinstance(value, tuple):
        limits.check_tuple(value)
        return any(map(is_argument, value))
    if isinstance(value, (*_STATIC, np.generic)):
        return False
    is_array = hasattr(value, "shape") or hasattr(value, "__dlpack__")
    return is_array or composites.contents(value) is not None


def from_python(context: Context, value: Any, name: str) -> Value:
    """Convert a Python object that cannot change to a constant, or refuse it."""
    value = composites.original(value)
    if isinstance(value, int | float | complex | np.generic) and not isinstance(value, str):
        return promotion.number_from(context, value)
    if isinstance(value, tuple):
        items = tuple(from_python(context, item, name) for item in value)
        fields = getattr(value, "_fields", ())
        return Tuple(items, fields, type(value) if fields else tuple)
    if composites.is_instance(value) and value.__dataclass_params__.frozen:
        parts, names = composites.contents(value) or ((), ())
        return Instance(
            tuple(from_python(context, e, name) for e in parts), names, type(value), None
        )
    if isinstance(value, range):
        return context.call(Static(range), *map(python_int, (value.start, value.stop, value.step)))
    if isinstance(value, _STATIC) or any(value is each for each in _SINGLETONS):
        return Static(value)
    if composites.numbas_function(value):
        return Static(value)
    if type(value).__module__.startswith("numba.") and hasattr(value, "bitwidth"):
        return Static(np.dtype(value.name).type)  # such as `numba.float32`
    kind = type(value).__name__.lstrip("_")
    raise Diagnostic(f"`{name}` is a {kind}, which a kernel cannot use. {_instead_of(value)}")


def _instead_of(value: Any) -> str:
    """Return advice on what to write in place of an object that a kernel cannot use."""
    if isinstance(value, dict) and value and all(map(callable, value.values())):
        return BRANCH_HINT
    if is_argument(value):
        return "It could change unseen. Make it a tuple or a frozen dataclass, or a global."
    if isinstance(value, type(np.r_) | type(np.c_)):
        return "Use np.concatenate, np.append or np.column_stack."
    if "random" in type(getattr(value, "__self__", value)).__module__:
        return RANDOM_HINT
    if hasattr(value, "__wrapped__") or (callable(value) and hasattr(value, "__name__")):
        return "Kernels call plain Python functions: leave out the decorator, @ht.kernel too."
    return "Make it a dataclass or a named tuple, or put its numbers in plain variables."
