"""Arrays that only `ht.spread` can reach: stored, temporary and resident ones.

Among a launch's arguments, such an array is a *stand-in*: a NumPy array of its shape and type, in
which one element stands for all. So a launch checks and analyses it like any other.
"""

from typing import Any, NoReturn

import numpy as np

from hetero.backends.interface import Shape
from hetero.compiler import composites
from hetero.runtime.arguments import foreign, tensors
from hetero.runtime.memory.storage import DeviceArgument, HostArray
from hetero.runtime.support import display


class SpreadArray:
    """The base of the arrays that a `ht.spread` makes."""

    _stand_in: np.ndarray[tuple[int, ...], np.dtype[Any]]

    @property
    def shape(self) -> tuple[int, ...]:
        """Its length along each axis."""
        return self._stand_in.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its elements."""
        return self._stand_in.dtype

    @property
    def ndim(self) -> int:
        """The number of its axes."""
        return self._stand_in.ndim

    def __len__(self) -> int:
        return len(self._stand_in)


class StandInMemory(bytearray):
    """The one element of a stand-in. `sources` has what is really behind each of its fields."""

    sources: dict[int, Any]  # by the field's address


def new_stand_in(shape: Shape, dtype: np.dtype[Any]) -> HostArray:
    memory = StandInMemory(dtype.itemsize)
    return np.ndarray(shape, dtype, memory, strides=(0,) * len(shape))


def stand_in_of(array: SpreadArray) -> HostArray:
    return array._stand_in


def memory_behind(array: object) -> StandInMemory | None:
    while isinstance(array, np.ndarray):
        array = array.base
    return array if isinstance(array, StandInMemory) else None


def needs_spread(value: object) -> bool:
    """Whether it is a stored, temporary or resident array."""
    if isinstance(value, np.ndarray | DeviceArgument | np.generic | type):
        return False
    if tensors.is_tensor(value):  # a nested one raises an error when it is asked for its shape
        return False
    if isinstance(value, SpreadArray):
        return True
    kind = type(value)
    is_sliced = hasattr(kind, "__getitem__") and hasattr(value, "shape") and hasattr(value, "dtype")
    return is_sliced and not (foreign.is_foreign(value) or composites.contents(value))


def refuse(value: object, subject: str, taker: str = "a kernel") -> NoReturn:
    if isinstance(value, SpreadArray):
        cure = ", or pass its .numpy()" * hasattr(value, "numpy")
    else:
        cure = ", which reads it in tiles, or load it with np.asarray"
    raise TypeError(
        f"{subject} is {display.kind_of(value)}, which {taker} takes only inside ht.spread. Put "
        f"this in the block of `with ht.spread():`{cure}."
    )
