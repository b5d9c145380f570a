"""What a kernel is compiled for: the types of its arguments, and its options."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from hetero.compiler.ir.nodes import Blocks
from hetero.compiler.ir.types import UINT32, Type, type_of

PRECISIONS = ("standard", "exact", "fast")
# The ways to append to a list.
RESERVE, COUNT, FILL, FILL_DENSELY = "reserve", "count", "fill", "fill densely"
MARKS = UINT32  # a word with a bit for each work-item, which says whether it appends
MARKED_CHUNK = MARKS.bits**2  # so that one more word can mark its words


class NumberType(NamedTuple):
    dtype: np.dtype[Any]
    weak: bool = False  # a Python number, which takes the type of a NumPy operand

    def __str__(self) -> str:
        names = {"b": "bool", "i": "int", "u": "int", "f": "float", "c": "complex"}
        return f"Python {names[self.kind]}" if self.weak else str(self.dtype)

    @property
    def kind(self) -> str:
        return self.dtype.kind

    @property
    def part(self) -> Type:
        return type_of(self.dtype)

    @property
    def is_python_int(self) -> bool:
        return self.weak and self.kind in "iu"


@dataclass(frozen=True)  # as a tuple, a 0-d array would equal a number
class ArrayType:
    dtype: np.dtype[Any]
    ndim: int
    blocks: Blocks | None = None


class RecordType(NamedTuple):
    dtype: np.dtype[Any]
    ndim: int
    fields: tuple[ArrayType, ...]  # of numbers, with nested records flattened


class TupleType(NamedTuple):
    items: tuple["ArgumentType", ...]
    fields: tuple[str, ...]  # of a named tuple


class ListType(NamedTuple):
    number: int
    parts: TupleType | None  # None where an earlier parameter has the same list


class StaticType(NamedTuple):
    """A function, a dtype or None: an argument that is compiled in."""

    value: Hashable


ArgumentType = NumberType | ArrayType | RecordType | TupleType | ListType | StaticType

PYTHON_BOOL = NumberType(np.dtype(bool), weak=True)
PYTHON_INT = NumberType(np.dtype(np.int64), weak=True)
PYTHON_FLOAT = NumberType(np.dtype(np.float64), weak=True)
PYTHON_COMPLEX = NumberType(np.dtype(np.complex128), weak=True)


class Signature(NamedTuple):
    arguments: tuple[ArgumentType, ...]
    rank: int
    precision: str
    checked: bool
    float64: bool  # whether the device has it
    group: tuple[int, ...] | None
    appending: str = RESERVE
    chunk: int = 1  # work-items that a thread takes in turn, to count or to fill


def is_supported(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biu" or dtype.char in "fdFD"


@lru_cache(maxsize=64)
def canonical(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """In native byte order, and one object for NumPy's twins such as `long` and `longlong`."""
    return np.dtype(f"{dtype.kind}{dtype.itemsize}")


@lru_cache(maxsize=4096)
def input_key(role: str, *numbers: int) -> str:
    """The name of one flattened argument: its role, then its leaf's number and an axis."""
    return "_".join((role, *map(str, numbers)))
