"""How a higher layer passes a list to a launch: as the arrays that the kernel appends to."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hetero.runtime.device.devices import Device

NOTE_TYPES = (np.dtype(np.int64), np.dtype(np.int64))  # of an entry's work-item, and of its turn

# Does a launch again, given arguments of the same form, and the lists among them.
Rerun = Callable[[tuple[Any, ...], list[Any]], None]


class Sink(NamedTuple):
    """`compiler/frontend/lists.py` says what its parts are."""

    number: int  # among the launch's lists; one that is passed twice has one number
    parts: tuple[Any, ...]


class SinkLeaves(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    is_ordered: bool
    leaves: range


class ListArgument(ABC):
    _dtype: np.dtype[Any]
    _is_ordered: bool
    _device: Device | None

    @property
    def _form(self) -> tuple[object, ...]:
        """All that decides how a launch with it runs."""
        return self._dtype, self._is_ordered, self._device

    def _empty_sink(self, number: int) -> Sink:
        """It stands for the list until a launch makes room."""
        types = (self._dtype, np.dtype(np.int64), *NOTE_TYPES * self._is_ordered)
        return Sink(
            number, tuple(np.empty(int(place == 1), each) for place, each in enumerate(types))
        )

    @abstractmethod
    def _run(self, launch: Any, named: Any) -> Rerun | None:
        """Run a launch that has this list, and perhaps others, on the device named, if any."""
