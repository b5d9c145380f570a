"""Describes what a kernel was compiled from, in terms that are the same in another process.

The front end reads Python values: the code of helpers, globals, closure variables, defaults and
the attributes of modules. Each read has an owner and a name, such as a function's globals and
"SCALE". Every owner is reached from the kernel, from an argument or from an earlier read. So
owners are numbered as they are met, and a read is stored as a path: its owner's number and its
name. Another process follows the same paths, and gets the same key only if it finds equal values.
"""

import builtins
import dataclasses
import enum
import functools
import struct
import sys
from collections.abc import Iterable
from types import CodeType, FunctionType, ModuleType, UnionType
from typing import Any, NamedTuple

import numpy as np

from hetero.backends import cache as disk
from hetero.compiler import composites, settings
from hetero.compiler.frontend import source
from hetero.compiler.frontend.captures import MISSING, Capture, is_library, read
from hetero.compiler.signature import ArrayType, UnusableType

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
    label: str
    is_argument: bool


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
        path = ReadPath(self._numbers[id(capture.owner)], capture.name, *capture[3:])
        self._parts.append((path, self._describe(capture.value)))
        if capture.name == "__code__":  # errors quote the source, comments included
            self._parts.append(source.versions(capture.owner))
        return path

    def follow(self, path: ReadPath) -> Capture:
        """Make the read that another process recorded. It has yet to be recorded here."""
        if path.owner >= len(self._owners):
            raise IndescribableError
        owner = self._owners[path.owner]
        if path.name == "__code__" and not isinstance(owner, FunctionType):
            raise IndescribableError
        return Capture(owner, path.name, read(owner, path.name), *path[2:])

    def key(self, *more: object) -> str:
        versions = (sys.version, np.__version__, sys.modules["hetero"].__version__)
        return disk.key(versions, compiler_settings(), self._parts, more)

    def _describe(self, value: Any) -> object:
        self._count += 1
        if self._count > _MOST_VALUES:
            raise IndescribableError
        value = composites.original(value)
        kind = type(value).__name__
        match value:
            case enum.Enum():
                return self._describe(type(value)), self._describe((value.name, value.value))
            case np.generic():
                return self._describe(value.dtype), value.tobytes()
            case int() | float() | complex() | str() if type(value).__module__ != "builtins":
                raise IndescribableError  # A subclass may behave in its own way.
            case int():
                return kind, hex(value)
            case float() | complex():  # by its bits, so that 0.0 and -0.0 differ
                return kind, struct.pack("2d", value.real, value.imag)
            case str():
                return kind, value.encode(errors="surrogatepass")
            case tuple():
                return self._describe(type(value)), list(map(self._describe, value))
            case range():
                return repr(value)
            case np.dtype():
                return value.char, repr(value)
            case ArrayType():
                return kind, self._describe((value.dtype, value.ndim, value.blocks))
            case UnusableType():
                return kind, value.reason
            case type() if not is_library(value.__module__):
                return (
                    (kind, self._number(value))
                    if id(value) in self._numbers
                    else self._class(value)
                )
            case type():
                return kind, value.__module__, value.__qualname__
            case property() | staticmethod() | classmethod() | functools.cached_property():  # noqa: TID251
                parts = ("fget", "fset", "func", "__func__")
                return kind, self._describe(tuple(getattr(value, each, None) for each in parts))
            case UnionType():
                return kind, self._describe(value.__args__)
            case CodeType():
                return _code(value)
            case FunctionType() if id(value) not in self._numbers:
                return self._function(value)
            case FunctionType() | dict():
                return kind, self._number(value)
            case ModuleType():
                return kind, self._number(value), value.__name__
        if any(value is each for each in (None, Ellipsis, NotImplemented, MISSING)):
            return kind
        if function := composites.numbas_function(value):
            return "numba", self._describe(function)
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
            composites.is_jitable(function),
        )

    def _class(self, kind: Any) -> object:
        """Its methods and defaults are described only if they are read."""
        fields = getattr(kind, "__dataclass_fields__", {}).values()
        defaults = getattr(kind, "_field_defaults", None)
        owners = list(map(self._number, [kind, *fields, *([defaults] if defaults else [])]))
        members = getattr(kind, "__members__", {}).items()
        facts = (
            kind.__bases__,
            *(getattr(kind, each, ()) for each in ("_fields", "__match_args__")),
            tuple(
                (name, e.value, *(x for x in vars(e).items() if x[0][0] != "_"))
                for name, e in members
            ),
        )
        declared = [
            (
                e.name,
                e.init,
                e.repr,
                e.compare,
                e.kw_only,
                e.default is dataclasses.MISSING,
                e.default_factory is dataclasses.MISSING,
            )
            for e in fields
        ]
        options = repr(getattr(kind, "__dataclass_params__", None)), sorted(defaults or ())
        return owners, kind.__qualname__, self._describe(facts), declared, options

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
