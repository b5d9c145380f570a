"""Captures: the globals and closure variables that were compiled into a kernel as constants.

A launch checks that they still have the same values, and compiles again if they do not.
"""

from types import CellType, FunctionType
from typing import Any, NamedTuple

import numpy as np

MISSING = object()


class Capture(NamedTuple):
    """Records that `name` had `value` in `owner`, which is a dict, cell, module or function."""

    owner: Any
    name: str
    value: object
    may_change: bool = True  # False for a name that is taken to be constant, such as `math.pi`

    def read(self) -> object:
        return read(self.owner, self.name)

    def holds(self) -> bool:
        """Return whether the name still has the value that was compiled in."""
        return _same(self.read(), self.value)


def read(owner: Any, name: str) -> object:
    if isinstance(owner, dict):
        return owner.get(name, MISSING)
    try:
        return getattr(owner, name)
    except (AttributeError, ValueError):  # an empty cell raises ValueError
        return MISSING


def cell_of(function: FunctionType, name: str) -> CellType | None:
    """The cell of a closure variable, or None if the function has none of that name."""
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)).get(
        name
    )


def _same(first: object, second: object) -> bool:
    """Return whether two constants compile to the same code. So 1 differs from 1.0."""
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    if isinstance(first, np.generic) and isinstance(second, np.generic):
        return first.tobytes() == second.tobytes()
    return isinstance(first, int | float | complex) and repr(first) == repr(second)
