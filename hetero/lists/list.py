"""`ht.List`, as users see it."""

import operator
from collections.abc import Iterator
from typing import Any, NoReturn, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from hetero.arrays import transfers
from hetero.arrays.array import Array
from hetero.lists import launching
from hetero.lists.contents import ListContents
from hetero.runtime import registry
from hetero.runtime.arguments.lists import ListArgument, Rerun
from hetero.runtime.device.devices import Device
from hetero.runtime.dtypes import element_type
from hetero.runtime.launch.interceptors import refuse_in_capture
from hetero.runtime.launch.launch import Launch
from hetero.runtime.memory.storage import HostArray
from hetero.runtime.placement.dispatcher import Choice


class _RunnableContents(ListContents):
    """Adds `run` here, because the code that it calls imports `ListContents`."""

    def run(self, launch: Launch, named: Choice | None) -> Rerun | None:
        return launching.run(launch, named)


class List(ListArgument):
    """A list that a kernel appends to with `found.append(value)`, and that grows as needed.

    Its elements are in the order that a plain loop over the launch's indices would give, unless
    `ordered` is False. `capacity` is a first guess at how many elements one launch appends. Having
    more than `limit` elements in all is a `MemoryError`. With no `device`, the list follows the
    launches that use it.
    """

    __module__ = "hetero"
    _state: ListContents

    def __init__(
        self,
        dtype: DTypeLike,
        *,
        device: Device | str | None = None,
        capacity: SupportsIndex | None = None,
        limit: SupportsIndex | None = None,
        ordered: bool = True,
    ) -> None:
        if ordered not in (True, False):
            raise TypeError(f"ordered must be True or False, not {ordered!r}.")
        if isinstance(dtype, tuple | np.dtype | str) and np.dtype(dtype).subdtype:
            raise TypeError(
                f"a list holds numbers or records, not {np.dtype(dtype)}. Make that a field: "
                "[('name', dtype, shape)]."
            )
        named = None if device is None else registry.device(device)
        counts = _count(capacity, "capacity"), _count(limit, "limit")
        self._state = _RunnableContents(element_type(dtype, "dtype"), bool(ordered), named, *counts)
        if named:
            transfers.allocate(
                named, (0,), self._state.dtype
            )  # raises if the device lacks the type

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its elements."""
        return self._state.dtype

    @property
    def device(self) -> Device | None:
        """The device that it was made for, or else that of its last launch, or else None."""
        return self._state.device or self._state.last_device

    def append(self, value: Any) -> None:
        """Add a number, or a tuple for a record. This works only inside a kernel."""
        raise TypeError(
            "append works inside a kernel. On the host, join results with np.concatenate."
        )

    def __len__(self) -> int:
        return self._state.length

    def __iter__(self) -> Iterator[Any]:
        return iter(self.numpy())

    def __getitem__(self, index: object) -> NoReturn:
        raise TypeError("a ht.List cannot be indexed. Index its .numpy() or .array().")

    def clear(self) -> None:
        """Drop all its elements. It still remembers how much room a launch needed."""
        refuse_in_capture("a ht.List", "Clear it outside.")
        self._state.clear()

    def numpy(self) -> HostArray:
        """Return a copy of its elements on the host."""
        refuse_in_capture("a ht.List", "Read it outside.")
        elements: HostArray = self._state.copy_to(None)
        return elements

    def array(self) -> Array:
        """Return a copy of its elements on its device, or else where `ht.array` would put one."""
        refuse_in_capture("a ht.List", "Read it outside.")
        return Array(self._state.copy_to(registry.device_or_default(self.device)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> HostArray:
        if copy is False:
            raise ValueError("a ht.List always has to be copied to become a NumPy array.")
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        place = f", on {self.device}" if self.device else ""
        return f"<hetero.List of {self._state.length} {self._state.dtype}{place}>"

    def __reduce__(self) -> str:
        raise TypeError("a ht.List cannot be copied or pickled. Use its .numpy() or .array().")


def _count(value: SupportsIndex | None, name: str) -> int | None:
    try:
        count = None if value is None else operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an int or None, not {value!r}.") from None
    if count is not None and count < 0:
        raise ValueError(f"{name} cannot be negative, and is {count}.")
    return count
