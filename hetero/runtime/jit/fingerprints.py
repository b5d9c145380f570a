"""Describes what a kernel was compiled from, in terms that are the same in another process.

The front end reads Python values: the code of helpers, globals, closure variables, defaults and
the attributes of modules. Each read has an owner and a name, such as a function's globals and
"SCALE". Every owner is reached from the kernel, from an argument or from an earlier read. So
owners are numbered as they are met, and a read is stored as a path: its owner's number and its
name. Another process follows the same paths, and gets the same key only if it finds equal values.
"""

import builtins
import struct
import sys
from collections.abc import Iterable
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from hetero.backends import cache as disk
from hetero.compiler import settings
from hetero.compiler.frontend import source
from hetero.compiler.frontend.captures import MISSING, Capture, read
from hetero.compiler.signature import ArrayType

_MOST_VALUES = 2**16
_LIBRARIES = {"numpy", *sys.stdlib_module_names}
_PARTS_OF_CODE = (
    "co_code", "co_names", "co_varnames", "co_freevars", "co_cellvars", "co_flags", "co_argcount",
    "co_posonlyargcount", "co_kwonlyargcount", "co_filename", "co_firstlineno", "co_linetable",
)  # fmt: skip


class IndescribableError(Exception):
    """Another process could not tell whether it has the same value, so nothing is cached."""


class ReadPath(NamedTuple):
    owner: int
    name: str
    may_change: bool


class Fingerprint:
    """A growing description of some values, and of what was read from them."""

    def __init__(self, *values: object) -> None:
        self._owners: list[object] = []
        self._numbers: dict[int, int] = {}  # the place of each owner in that list, by its id
        self._count = 0
        self._number(vars(builtins))
        self._parts = [self._describe(values)]

    def record(self, capture: Capture) -> ReadPath:
        """Add a read that the front end has made, and return the path to it."""
        if id(capture.owner) not in self._numbers:
            raise IndescribableError
        path = ReadPath(self._numbers[id(capture.owner)], capture.name, capture.may_change)
        self._parts.append((path, self._describe(capture.value)))
        if capture.name == "__code__":  # errors quote the source, comments included
            self._parts.append(source.versions(capture.owner))
        return path

    def follow(self, path: ReadPath) -> Capture:
        """Make the read that another process recorded, and add what it finds here."""
        if path.owner >= len(self._owners):
            raise IndescribableError
        owner = self._owners[path.owner]
        if path.name == "__code__" and not isinstance(owner, FunctionType):
            raise IndescribableError
        self.record(capture := Capture(owner, path.name, read(owner, path.name), path.may_change))
        return capture

    def key(self, *more: object) -> str:
        versions = (sys.version, np.__version__, sys.modules["hetero"].__version__)
        return disk.key(versions, compiler_settings(), self._parts, more)

    def _describe(self, value: Any) -> object:
        self._count += 1
        if self._count > _MOST_VALUES:
            raise IndescribableError
        kind = type(value).__name__
        match value:
            case np.generic():
                return self._describe(value.dtype), value.tobytes()
            case int() | float() | complex() | str() if type(value).__module__ != "builtins":
                raise IndescribableError  # A subclass, such as an enum, may behave in its own way.
            case int():
                return kind, hex(value)
            case float() | complex():  # by its bits, so that 0.0 and -0.0 differ
                return kind, struct.pack("2d", value.real, value.imag)
            case str():
                return kind, value.encode(errors="surrogatepass")
            case tuple():
                return kind, getattr(value, "_fields", ()), list(map(self._describe, value))
            case np.dtype():
                return value.char, repr(value)
            case ArrayType():
                return kind, self._describe((value.dtype, value.ndim, value.blocks))
            case CodeType():
                return _code(value)
            case FunctionType() if id(value) not in self._numbers:
                return self._function(value)
            case FunctionType() | dict():
                return kind, self._number(value)
            case ModuleType():
                return kind, self._number(value), value.__name__
        if value is None or value is Ellipsis or value is MISSING:
            return kind
        return _library_name(value)

    def _function(self, function: FunctionType) -> object:
        if "__signature__" in vars(function):
            raise IndescribableError
        owners = [function, function.__globals__, *(function.__closure__ or ())]
        owners += [function.__kwdefaults__] if function.__kwdefaults__ else []
        return (
            list(map(self._number, owners)),
            (function.__module__, function.__name__, function.__qualname__),
            _code(function.__code__),
            # The front end reads defaults only where there are some, so their absence counts here.
            len(function.__defaults__ or ()),
            sorted(function.__kwdefaults__ or ()),
        )

    def _number(self, owner: object) -> int:
        if id(owner) not in self._numbers:
            self._numbers[id(owner)] = len(self._owners)
            self._owners.append(owner)
        return self._numbers[id(owner)]


def compiler_settings() -> Iterable[object]:
    """The environment's say in how a kernel is compiled."""
    return sorted(settings.disabled_passes()), settings.is_set(settings.VERIFY)


def _code(code: CodeType) -> object:
    try:
        constants = [_code(c) if isinstance(c, CodeType) else repr(c) for c in code.co_consts]
    except ValueError:  # Python refuses to write out a very long int
        raise IndescribableError from None
    return constants, [getattr(code, part) for part in _PARTS_OF_CODE]


def _library_name(value: object) -> str:
    """The name of a type or a compiled function of Python or NumPy, such as "math.sin"."""
    module = str(getattr(value, "__module__", "numpy"))  # the ufuncs of older NumPy have none
    name = str(getattr(value, "__name__", ""))
    is_there = getattr(sys.modules.get(module), name, None) is value
    if not is_there or module.partition(".")[0] not in _LIBRARIES:
        raise IndescribableError
    return f"{module}.{name}"
