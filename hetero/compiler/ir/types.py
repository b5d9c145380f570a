"""The types of IR values: a boolean, an integer or a float, alone or in SIMD lanes."""

from typing import Any, NamedTuple

import numpy as np

_KIND_NAMES = {"i": "int", "u": "uint", "f": "float"}


class Type(NamedTuple):
    kind: str  # This is "b", "i", "u" or "f", as in NumPy.
    bits: int
    lanes: int = 1

    def __str__(self) -> str:
        name = "bool" if self.kind == "b" else f"{_KIND_NAMES[self.kind]}{self.bits}"
        return name if self.lanes == 1 else f"{name}x{self.lanes}"

    @property
    def is_integer(self) -> bool:
        return self.kind in "iu"

    @property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"{self.kind}{self.bits // 8}")

    @property
    def lowest(self) -> int:
        return -(1 << (self.bits - 1)) if self.kind == "i" else 0

    @property
    def highest(self) -> int:
        return 1 if self.kind == "b" else self.lowest + (1 << self.bits) - 1

    def holds(self, low: float, high: float) -> bool:
        """Return whether every integer from `low` to `high` fits this type."""
        return self.lowest <= low and high <= self.highest

    def with_lanes(self, lanes: int) -> "Type":
        return Type(self.kind, self.bits, lanes)


def type_of(dtype: np.dtype[Any]) -> Type:
    """Return the IR type of a NumPy dtype. For a complex dtype, that is the type of each part."""
    if dtype.kind == "c":
        return Type("f", dtype.itemsize * 4)
    return Type(dtype.kind, dtype.itemsize * 8)


BOOL = Type("b", 8)
UINT8 = Type("u", 8)
UINT16 = Type("u", 16)
INT32 = Type("i", 32)
UINT32 = Type("u", 32)
INT64 = Type("i", 64)
UINT64 = Type("u", 64)
FLOAT32 = Type("f", 32)
FLOAT64 = Type("f", 64)


def stored_as(type: Type) -> Type:
    """The type of an array that holds such values. Bools are kept as bytes."""
    return UINT8 if type == BOOL else type
