"""A signature is what a kernel is compiled for: the types of its arguments, and its options."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from types import BuiltinFunctionType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from hetero.compiler.ir.nodes import Blocks
from hetero.compiler.ir.types import FLOAT32, UINT8, UINT16, UINT32, Type, type_of

PRECISIONS = ("standard", "exact", "fast")
# The ways in which a kernel appends to a list. frontend/aggregates/lists.py explains them.
RESERVE, COUNT, FILL, FILL_DENSELY = "reserve", "count", "fill", "fill densely"
MARKS = UINT32  # a word with a bit for each work-item, which says whether it appends
# The number of work-items in a chunk that has marks. Their marks fill 32 words, so one more word
# can have a bit for each of those words.
MARKED_CHUNK = MARKS.bits**2

# Arguments of these types are compiled in. `np.clip` stands for NumPy's functions on arrays.
STATIC_TYPES = (FunctionType, BuiltinFunctionType, np.ufunc, type(np.clip), type, np.dtype)
MOST_ITEMS = 4096  # in one tuple, counting those of the tuples inside it
TOO_MANY_ITEMS = f"a tuple may have {MOST_ITEMS:,} items in all. Pass an array instead."


class NumberType(NamedTuple):
    """The type of a scalar."""

    dtype: np.dtype[Any]
    weak: bool = False  # whether it is a Python number, which takes a NumPy operand's type

    def __str__(self) -> str:
        names = {"b": "bool", "i": "int", "u": "int", "f": "float", "c": "complex"}
        return f"Python {names[self.kind]}" if self.weak else str(self.dtype)

    @property
    def kind(self) -> str:
        return "f" if self.is_half else self.dtype.kind

    @property
    def is_half(self) -> bool:
        return is_half(self.dtype)

    @property
    def part(self) -> Type:
        """The IR type of the number, or of each half of a complex number."""
        return FLOAT32 if self.is_half else type_of(self.dtype)

    @property
    def held_as(self) -> np.dtype[Any]:
        """The dtype of its atoms."""
        return self.dtype if self.kind == "c" else self.part.dtype

    @property
    def stored(self) -> Type:
        """The IR type of what stands for it in an array."""
        return UINT16 if self.is_half else UINT8 if self.kind == "b" else self.part

    @property
    def is_python_int(self) -> bool:
        return self.weak and self.kind in "iu"


# Not a NamedTuple, so that the type of a 0-d array never equals a `NumberType`.
@dataclass(frozen=True)
class ArrayType:
    """The type of an array of numbers. `blocks` is set for a field of AoSoA records."""

    dtype: np.dtype[Any]
    ndim: int
    blocks: Blocks | None = None


class RecordType(NamedTuple):
    """The type of an array of records."""

    dtype: np.dtype[Any]
    ndim: int
    fields: tuple[ArrayType, ...]  # one for each field of numbers; nested records are flattened


class TupleType(NamedTuple):
    """The type of an argument that is made of others. `composites.py` lists the kinds."""

    items: tuple["ArgumentType", ...]
    fields: tuple[str, ...]  # the names of the last items, if they have any
    kind: type = tuple


class MemberType(NamedTuple):
    """The type of a member of an IntEnum, which is passed as a Python int."""

    enum: type
    number: NumberType


@dataclass(frozen=True)
class UnusableType:
    """Stands for a field that kernels cannot take. Only a kernel that reads it is refused."""

    reason: str


class ListType(NamedTuple):
    """The type of a `ht.List`. `parts` has the types of the arrays that stand for it."""

    number: int
    parts: TupleType | None  # None where an earlier parameter has the same list


class StaticType(NamedTuple):
    """An argument whose value is compiled in: a function, a dtype, a string, an Enum or None."""

    value: Hashable


ArgumentType = (
    NumberType
    | ArrayType
    | RecordType
    | TupleType
    | ListType
    | StaticType
    | MemberType
    | UnusableType
)

PYTHON_BOOL = NumberType(np.dtype(bool), weak=True)
PYTHON_INT = NumberType(np.dtype(np.int64), weak=True)
PYTHON_FLOAT = NumberType(np.dtype(np.float64), weak=True)
PYTHON_COMPLEX = NumberType(np.dtype(np.complex128), weak=True)


class Signature(NamedTuple):
    """Everything about a launch, other than sizes, that the translation depends on."""

    arguments: tuple[ArgumentType, ...]
    rank: int
    precision: str
    checked: bool
    float64: bool  # whether the device has float64
    group: tuple[int, ...] | None
    appending: str = RESERVE
    chunk: int = 1  # how many work-items one thread runs in turn, to count or to fill a list
    changing: tuple[str, ...] = ()  # the names of captured numbers that are passed as arguments
    is_debugged: bool = False  # the IR gets a `Probe` for each thing that `ht.debug` checks
    is_differentiated: bool = False  # the IR says where a derivative is not that of the code


def is_supported(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biu" or dtype.char in "fdFD" or is_half(dtype)


def is_half(dtype: np.dtype[Any]) -> bool:
    """Whether it is float16 or bfloat16, which kernels hold as a float32 that they round."""
    return dtype.itemsize == 2 and dtype.type.__name__ in ("float16", "bfloat16")


@lru_cache(maxsize=64)
def canonical(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype in native byte order, with aliases such as `longlong` made one dtype."""
    return np.dtype(dtype.type if is_half(dtype) else f"{dtype.kind}{dtype.itemsize}")


@lru_cache(maxsize=4096)
@lru_cache(maxsize=4096)
def input_key(role: str, *numbers: int) -> str:
    """Return the name of one input of the generated code: `shape_2_0` is axis 0 of leaf 2.

    The *leaves* are the arrays and scalars among the arguments, numbered in order after tuples and
    records are flattened.
    """
    return "_".join((role, *map(str, numbers)))
