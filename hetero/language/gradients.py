"""`ht.stop_gradient`."""

from typing import Any, TypeVar

_Value = TypeVar("_Value")


def stop_gradient(x: _Value) -> _Value:
    """Return `x` as a constant, through which no gradient flows.

    It takes a number or an array inside a kernel, and a `ht.Array` outside.
    """
    stop: Any = getattr(x, "_stop_gradient", None)
    return stop() if stop else x
