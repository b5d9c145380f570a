"""What the library may call beyond the kernel language. `arrays/handlers.py` translates them."""

from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function")

DISCARDING_NANS: set[object] = set()


def discards_nans(function: _Function) -> _Function:
    """Mark a function that avoids a branch by making a NaN, so that `ht.debug` ignores that."""
    DISCARDING_NANS.add(function)
    return function


def at(a: Any, k: Any) -> Any:
    """Return `a[k]` without a check."""


def put(a: Any, k: Any, value: Any) -> None:
    """Do `a[k] = value` without a check."""


def writable(a: Any, why: str) -> Any:
    """Return a copy in private memory. If it is too large, the error starts with `why`."""


def each(function: Callable[..., Any], x: Any, *others: Any) -> Any:
    """Return `function(x, *others)`, or if `x` is an array, an array of that for each element."""


def small(a: Any) -> Any:
    """Return an array in registers, or refuse one that is too large for `np.linalg`."""


def present(value: Any) -> Any:
    """Return a value that is known not to be None, without a check."""


def is_differentiated() -> Any:
    """Return whether the kernel is being translated for its gradient. This is a constant."""


def differentiate_as(x: Any, like: Any) -> Any:
    """Return `x`, with the derivative of `like`. The value of `like` is never computed."""
