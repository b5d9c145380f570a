"""Runs a kernel as plain Python, so that `breakpoint()` finds the kernel's own frame."""

import inspect
import threading
from collections.abc import Callable
from functools import partialmethod
from typing import Any

import numpy as np

from hetero.backends.interface import Shape
from hetero.compiler import composites
from hetero.language.errors import Error
from hetero.language.ids import in_python
from hetero.primitives import copying
from hetero.runtime.arguments import foreign, tensors
from hetero.runtime.arguments.flattening import as_array, map_leaves
from hetero.runtime.arguments.lists import ListArgument
from hetero.runtime.jit.specialisations import Definition
from hetero.runtime.memory.storage import DeviceArgument, HostArray, Region


def interpret(definition: Definition, shape: Shape, values: tuple[Any, ...]) -> None:
    """Device arrays are copied to the host, and those that the kernel has changed back."""
    copies: dict[int, tuple[Region, HostArray, bytes]] = {}
    borrowed: list[tuple[object, HostArray, bytes]] = []

    def on_host(value: Any) -> Any:
        if isinstance(value, ListArgument):
            raise Error("a kernel with breakpoint() cannot append to a ht.List. Use print.")
        if not (isinstance(value, np.ndarray | DeviceArgument) or foreign.is_foreign(value)):
            return composites.original(value)
        if isinstance(array := as_array(value, "an argument"), Region):
            if id(value) not in copies:
                copies[id(value)] = array, (host := copying.to_host(array)), host.tobytes()
            array = copies[id(value)][1]
        elif tensors.is_tensor(value):
            borrowed.append((value, array, array.tobytes()))
        return array.view(np.recarray) if array.dtype.names else array

    given = dict(zip(definition.parameters.parameters, map_leaves(on_host, values), strict=True))
    bound = definition.parameters.bind_partial()
    bound.arguments.update(given)
    try:
        _run_groups(definition, shape, lambda: definition.function(*bound.args, **bound.kwargs))
    finally:
        for region, host, before in copies.values():
            if host.tobytes() != before:
                copying.upload(region, host)
                copying.settle(region)
        for tensor, host, before in borrowed:
            if host.tobytes() != before:
                tensors.note_write(tensor)


def _run_groups(definition: Definition, shape: Shape, kernel: Callable[[], object]) -> None:
    sides = definition.group or (1,) * len(shape)
    counts = tuple(-(-length // side) for length, side in zip(shape, sides, strict=True))
    for place in np.ndindex(counts):
        group = _Group(shape, sides, counts, place)
        items = [_WorkItem(group, local) for local in np.ndindex(sides)]
        items = [each for each in items if all(map(int.__lt__, each.ids, shape))]
        if definition.group:
            group.run_in_turns(items, kernel)
        else:
            items[0].run(kernel)


class _AbandonedError(BaseException):
    """Ends a work-item that waits at a barrier, after another one has failed."""


class _Group:
    """Each work-item has a thread, but only one runs at a time, from one barrier to the next."""

    def __init__(self, shape: Shape, sides: Shape, counts: Shape, place: Shape) -> None:
        self.shape, self.sides, self.counts, self.place = shape, sides, counts, place
        self.arrays: dict[object, HostArray] = {}
        self.offered: dict[Shape, Any] = {}
        self.paused = threading.Semaphore(0)
        self.failures: list[BaseException] = []

    def run_in_turns(self, items: "list[_WorkItem]", kernel: Callable[[], object]) -> None:
        try:
            while items and not self.failures:
                for each in items:
                    if not self.failures:
                        each.resume(kernel)
                        self.paused.acquire()
                items = [each for each in items if not each.has_ended]
        except BaseException as interrupt:
            self.failures.append(interrupt)
        for each in items:
            each.turn.release()
        if self.failures:
            raise self.failures[0]


class _WorkItem:
    """It has a method for each of hetero's kernel functions."""

    def __init__(self, group: _Group, local: Shape) -> None:
        self._group, self._local = group, local
        self.ids = tuple(map(int.__add__, map(int.__mul__, group.place, group.sides), local))
        self.turn, self.has_ended = threading.Semaphore(0), False
        self._thread: threading.Thread | None = None

    def run(self, kernel: Callable[[], object]) -> None:
        in_python.work_item = self
        try:
            with np.errstate(all="ignore"):
                kernel()
        finally:
            in_python.work_item = None

    def resume(self, kernel: Callable[[], object]) -> None:
        if self._thread:
            self.turn.release()
        else:
            self._thread = threading.Thread(target=self._run_alone, args=(kernel,), daemon=True)
            self._thread.start()

    def _run_alone(self, kernel: Callable[[], object]) -> None:
        try:
            self.run(kernel)
        except BaseException as error:
            self._group.failures.append(error)
        self.has_ended = True
        self._group.paused.release()

    def global_id(self, axis: int | None) -> Any:
        return _on_axis(self.ids, axis)

    def global_size(self, axis: int | None) -> Any:
        return _on_axis(self._group.shape, axis)

    def local_id(self, axis: int | None) -> Any:
        return _on_axis(self._local, axis)

    def group_id(self, axis: int | None) -> Any:
        return _on_axis(self._group.place, axis)

    def group_size(self, axis: int | None) -> Any:
        return _on_axis(self._group.sides, axis)

    def group_count(self, axis: int | None) -> Any:
        return _on_axis(self._group.counts, axis)

    def private_array(self, shape: Any, dtype: Any) -> HostArray:
        array = np.zeros(shape, dtype)
        return array.view(np.recarray) if array.dtype.names else array

    def local_array(self, shape: Any, dtype: Any) -> HostArray:
        """As in compiled code, there is one array for each place in the source and its callers."""
        frame: Any = inspect.currentframe()
        places = []
        while frame.f_code is not _WorkItem.run.__code__:
            places.append((frame.f_code, frame.f_lasti))
            frame = frame.f_back
        return self._group.arrays.setdefault(tuple(places), self.private_array(shape, dtype))

    def barrier(self) -> None:
        self._group.paused.release()
        self.turn.acquire()
        if self._group.failures:
            raise _AbandonedError

    def _together(self, combine: Callable[..., Any], x: Any, *, is_scan: bool = False) -> Any:
        self._group.offered[self._local] = x
        self.barrier()
        offers = self._group.offered.items()
        result = combine([value for local, value in offers if not is_scan or local <= self._local])
        self.barrier()
        return result

    def _atomic(self, combine: Callable[..., Any], a: Any, index: Any, *values: Any) -> Any:
        old = a[index]
        a[index] = combine(old, *(np.asarray(each).astype(a.dtype) for each in values))
        return old

    group_sum = partialmethod(_together, np.sum)
    group_min = partialmethod(_together, np.min)
    group_max = partialmethod(_together, np.max)
    group_scan = partialmethod(_together, np.sum, is_scan=True)
    atomic_add = partialmethod(_atomic, np.add)
    atomic_min = partialmethod(_atomic, np.minimum)
    atomic_max = partialmethod(_atomic, np.maximum)
    atomic_and = partialmethod(_atomic, np.bitwise_and)
    atomic_or = partialmethod(_atomic, np.bitwise_or)
    atomic_xor = partialmethod(_atomic, np.bitwise_xor)
    atomic_exchange = partialmethod(_atomic, lambda old, new: new)
    atomic_compare_exchange = partialmethod(
        _atomic,
        lambda old, wanted, new: new if old == wanted or old.tobytes() == wanted.tobytes() else old,
    )


def _on_axis(values: Shape, axis: int | None) -> Any:
    if axis is not None:
        return values[axis]
    return values[0] if len(values) == 1 else values
