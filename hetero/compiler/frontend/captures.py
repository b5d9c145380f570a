"""Captures: the globals, closure variables and attributes of classes that a kernel reads.

Most are compiled in as constants. A launch checks that they still have the same values, and
compiles again if they do not. Arrays and objects are passed as further arguments instead.
"""

import functools
import os
import sys
from collections import Counter
from collections.abc import Iterable
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

MISSING = object()
# What a class may hold that is called, or turned into a method, when it is looked up.
DESCRIPTORS = (FunctionType, property, functools.cached_property, staticmethod, classmethod)  # noqa: TID251

_MOST_REBINDINGS = 2
_STANDARD = os.path.dirname(os.__file__)
_LIBRARIES = {"hetero", "ml_dtypes", "numpy", "scipy", *sys.stdlib_module_names}


class Capture(NamedTuple):
    """Records that `name` had `value` in `owner`, which is a dict, cell, class or other object."""

    owner: Any
    name: str
    value: object
    may_change: bool = True  # False for a name that is taken to be constant, such as `math.pi`
    label: str = ""  # what the kernel calls it
    is_argument: bool = False  # if so, `value` is its `ArgumentType`

    def read(self) -> object:
        return read(self.owner, self.name)

    def holds(self) -> bool:
        """Return whether the name still has the value that was compiled in."""
        return _same(self.read(), self.value)


class Rebindings:
    """Counts how often each captured number has caused a compile of one kernel."""

    def __init__(self, changing: Iterable[str] = ()) -> None:
        self._counts = Counter(dict.fromkeys(changing, _MOST_REBINDINGS))
        self._constant: set[str] = set()

    def note(self, captures: Iterable[Capture]) -> None:
        """`captures` are those of the last compile, which does not suit the present launch."""
        for each in captures:
            if is_numbers(each.value) and not each.holds() and is_numbers(each.read()):
                # A named tuple is an object, whose fields are expected to change.
                self._counts[each.label] += (
                    _MOST_REBINDINGS if hasattr(each.value, "_fields") else 1
                )

    @property
    def changing(self) -> tuple[str, ...]:
        """The names that should be arguments, and no longer constants."""
        often = {name for name, count in self._counts.items() if count >= _MOST_REBINDINGS}
        return tuple(sorted(often - self._constant))

    def keep_constant(self, names: Iterable[str]) -> None:
        self._constant.update(names)


def read(owner: Any, name: str) -> object:
    if isinstance(owner, dict):
        return owner.get(name, MISSING)
    if isinstance(owner, type):  # `getattr` would bind a class method anew each time
        return vars(owner).get(name, MISSING)
    try:
        return getattr(owner, name)
    except (AttributeError, ValueError):  # an empty cell raises ValueError
        return MISSING


def is_library(module: str) -> bool:
    """Return whether a module is one of Python's, NumPy's or hetero's, and so is not the user's."""
    package = module.partition(".")[0]
    if package.startswith("namedtuple_"):  # the globals of a named tuple's `__new__`
        return True
    # A user's own `code.py` or `types.py` may hide one of Python's.
    file = getattr(sys.modules.get(package), "__file__", None)
    is_hidden = package in sys.stdlib_module_names and file and not file.startswith(_STANDARD)
    return package in _LIBRARIES and not is_hidden


def names_in(code: CodeType) -> list[str]:
    """Return the globals and attributes that some code mentions, also in its inner functions."""
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in names_in(each))]


def cell_of(function: FunctionType, name: str) -> CellType | None:
    """The cell of a closure variable, or None if the function has none of that name."""
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)).get(
        name
    )


def is_numbers(value: object) -> bool:
    """Return whether this is a number or a tuple of them, and so could be an argument instead."""
    if isinstance(value, tuple):
        return bool(value) and all(is_numbers(each) or isinstance(each, bool) for each in value)
    return isinstance(value, int | float | complex | np.number) and not isinstance(value, bool)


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
