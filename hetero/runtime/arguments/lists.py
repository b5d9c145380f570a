"""What the runtime knows of a `ht.List`, which is defined in a higher layer.

To a compiled kernel, a list is just a few arrays that it appends to.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hetero.runtime.device.devices import Device

# An ordered list keeps two keys with each entry, to sort by: the number of the work-item that
# appended it, and how many entries that work-item had appended before.
SORT_KEY_TYPES = (np.dtype(np.int64), np.dtype(np.int64))

# Repeats a launch. It takes new arguments of the same form, and the `ht.List`s among them.
Rerun = Callable[[tuple[Any, ...], list[Any]], None]


class ListBuffers(NamedTuple):
    """The arrays that a kernel gets in place of one list.

    `compiler/frontend/aggregates/lists.py` says what each of them is for.
    """

    number: int  # among the launch's lists; a list that is passed twice has one number
    parts: tuple[Any, ...]


class ListParameter(NamedTuple):
    """Describes one list of a launch, and says which of the launch's leaves are its arrays."""

    name: str
    dtype: np.dtype[Any]
    is_ordered: bool
    leaves: range


class ListState(ABC):
    """The internal side of a `ht.List`. `state_of_list` returns it."""

    def __init__(self, dtype: np.dtype[Any], is_ordered: bool, device: Device | None) -> None:
        self.dtype, self.is_ordered, self.device = dtype, is_ordered, device
        # Launches with two lists of the same form are compiled and placed in the same way.
        self.form = (dtype, is_ordered, device)

    def placeholder(self, number: int) -> ListBuffers:
        """Return arrays of the right types with no room. Each launch allocates the real ones."""
        values, counter = np.empty(0, self.dtype), np.empty(1, np.int64)
        keys = (np.empty(0, each) for each in SORT_KEY_TYPES * self.is_ordered)
        return ListBuffers(number, (values, counter, *keys))

    @abstractmethod
    def run(self, launch: Any, named: Any) -> Rerun | None:
        """Run a launch that appends to this list, and perhaps to others.

        `named` is the device that the user chose, or None. If the launch can be repeated more
        quickly, return a function that does so.
        """


class ListArgument:
    """The base class of `ht.List`, by which the runtime recognises one."""

    _state: ListState


def state_of_list(value: ListArgument) -> ListState:
    return value._state
