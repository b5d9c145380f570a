"""`ht.stop_gradient`."""

import copy
import dataclasses
from typing import Any, TypeVar, cast

_Value = TypeVar("_Value")


def stop_gradient(x: _Value) -> _Value:
    """Return `x` as a constant, through which no gradient flows.

    It takes a number or an array, or a tuple, a list or a dataclass of those. It works inside a
    kernel, and on a `ht.Array` outside.
    """
    value: Any = x
    if stop := getattr(value, "_stop_gradient", None):
        value = stop()
    elif isinstance(value, tuple | list):
        value = getattr(type(value), "_make", type(value))(map(stop_gradient, value))
    elif isinstance(value, dict):
        value = {key: stop_gradient(each) for key, each in value.items()}
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, stop_gradient(getattr(value, field.name)))
    return cast(_Value, value)
