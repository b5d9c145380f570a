"""Reads and writes windows of a stored array, such as one of Zarr or h5py, from many threads."""

import operator
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from hetero.backends.interface import Shape
from hetero.compiler.analysis.accesses import Window, as_index, volume
from hetero.compiler.signature import canonical
from hetero.runtime.dtypes import element_type
from hetero.runtime.memory.storage import HostArray, new_host_array
from hetero.runtime.support.packings import host_fields
from hetero.spreading.arrays.sources import (
    ElementSource,
    fields_in,
    grown,
    stand_in_for,
    windows_in,
)
from hetero.spreading.tiling import areas, memmap
from hetero.spreading.workers.threads import check_interrupt

# Threads use the arrays of these libraries at once. Any other array gets one call at a time.
_THREAD_SAFE = ("dask", "h5py", "tensorstore", "zarr")
_ONE_CALL_IN_ALL = {"netCDF4": threading.Lock()}  # its C library shares state between all files
_PAUSES_AFTER_FAILED_READS = (0.01, 0.1)  # seconds; a network's store may fail now and then
_COPIED_AT_ONCE = 2**22  # bytes


def _library_of(array: object) -> str:
    return type(array).__module__.partition(".")[0]


def _identity_of(array: Any) -> Hashable:
    """A key that is equal for two objects that open the same array, where that can be told."""
    if _library_of(array) == "h5py" and hasattr(array, "id"):
        return array.id  # type: ignore[no-any-return]
    if _library_of(array) == "zarr" and hasattr(array, "store_path"):
        # An array that is made again in the same place may be encoded in another way.
        encoding = array.metadata.to_dict() | {"attributes": None}
        return _place_of(array.store_path.store, array.store_path.path), repr(encoding)
    return id(array)


def _place_of(store: Any, path: str) -> Hashable:
    """Where a Zarr array lies. Opening it again makes a new object for the same store."""
    if (kind := type(store).__name__) == "LocalStore":
        return Path(store.root, path).resolve()
    if kind == "FsspecStore":
        system = getattr(store.fs, "sync_fs", store.fs)
        options = system.storage_options | {"asynchronous": None}
        return system.protocol, repr(sorted(options.items())), PurePosixPath("/", store.path, path)
    return str(store) if kind == "MemoryStore" else id(store), path


def _is_writable(array: Any) -> bool:
    """Assigning to a Dask array would only change its graph."""
    can_write = hasattr(array, "__setitem__") and not hasattr(array, "__dask_graph__")
    return can_write and getattr(array, "read_only", False) is not True


def _sides(chunks: Any, shape: Shape) -> Shape | None:
    """Dask lists every chunk's length on each axis, and the first ones stand for all."""
    if not isinstance(chunks, tuple | list) or len(chunks) != len(shape):
        return None
    firsts = (each[0] if isinstance(each, tuple | list) else each for each in chunks)
    return tuple(max(operator.index(each), 1) for each in firsts)


class Stores:
    """The stored arrays that launches are using. Each is known once, however it was opened."""

    def __init__(self) -> None:
        self._known: weakref.WeakValueDictionary[Hashable, StoreAccess] = (
            weakref.WeakValueDictionary()
        )

    def stand_in(self, array: Any, subject: str) -> HostArray:
        key = _identity_of(array), tuple(array.shape), str(array.dtype)
        if (store := self._known.get(key)) is None:
            store = self._known[key] = StoreAccess(array, subject)
        stand_in = store.stand_in().view()
        if _is_writable(array):
            store.array = array
        else:
            stand_in.flags.writeable = False
        return stand_in


class StoreAccess:
    """A user's stored array. A write changes whole chunks, so it waits until it has them alone."""

    def __init__(self, array: Any, subject: str) -> None:
        self.array, self.subject = array, subject
        try:
            self.shape, self.dtype = tuple(map(operator.index, array.shape)), np.dtype(array.dtype)
        except TypeError:
            raise TypeError(
                f"{subject} has shape {array.shape} and dtype {array.dtype}. A stored array needs "
                "known lengths, and a type that NumPy has."
            ) from None
        element_type(self.dtype, subject, skips_fields=True)
        self.chunks = _sides(getattr(array, "chunks", None), self.shape)
        self.written_chunks = _sides(getattr(array, "shards", None), self.shape) or self.chunks
        self._is_thread_safe = _library_of(array) in _THREAD_SAFE
        self._library = _ONE_CALL_IN_ALL.get(_library_of(array), nullcontext())
        self._in_use: list[tuple[Window, bool]] = []  # each window, and whether it is written
        self._freed = threading.Condition()
        self._stand_in: Callable[[], HostArray | None] = lambda: None

    def stand_in(self) -> HostArray:
        """It keeps this store alive, and so this keeps it only weakly."""
        if (array := self._stand_in()) is None:
            fields = enumerate(fields_in(self.shape, self.dtype))
            sources = [StoredField(self, number, *each) for number, each in fields]
            self._stand_in = weakref.ref(array := stand_in_for(self.shape, self.dtype, sources))
        return array

    def read(self, window: Window) -> HostArray:
        with self._using(window, writes=False):
            return self._read(window)

    def write(self, window: Window, values: HostArray) -> None:
        with self._using(window, writes=True):
            self._quickest_for(window, values)[as_index(window)[:-1]] = values

    def _quickest_for(self, window: Window, values: HostArray) -> Any:
        """Zarr leaves out a chunk that holds only the fill value, and testing that takes a fifth of
        a write's time. A few of each chunk's elements usually show that it need not test.
        """
        array = self.array
        if _library_of(array) != "zarr" or not (self.chunks and hasattr(array, "with_config")):
            return array
        for part in windows_in(window, self.chunks):
            chunk = values[as_index(areas.within(window, part))]
            few = chunk[tuple(slice(None, None, 1 + length // 16) for length in chunk.shape)]
            if not ((few != array.fill_value) & (few == few)).any():
                return array
        return array.with_config({"write_empty_chunks": True})

    def update(self, window: Window, change: Callable[[HostArray], object]) -> None:
        with self._using(window, writes=True):
            change(values := np.array(self._read(window)))
            self.array[as_index(window)[:-1]] = values

    def _read(self, window: Window) -> HostArray:
        index = as_index(window)[:-1]
        for pause in (*_PAUSES_AFTER_FAILED_READS, None):
            try:
                values = np.asanyarray(self.array[index])
                break
            except Exception as error:
                if pause is None:
                    error.add_note(f"It came from reading {self.subject} at {text_of(window)}.")
                    raise
                time.sleep(pause)
        if np.any(getattr(values, "mask", False)):
            raise TypeError(f"{self.subject} has masked elements, which a kernel cannot take.")
        is_alike = np.can_cast(values.dtype, self.dtype, "equiv")
        if values.shape != areas.shape_of_window(window) or not is_alike:
            raise TypeError(
                f"{self.subject} has shape {self.shape} and type {self.dtype}, but its part "
                f"{text_of(window)} came with shape {values.shape} and type {values.dtype}."
            )
        return np.asarray(values)

    @contextmanager
    def _using(self, window: Window, *, writes: bool) -> Iterator[None]:
        if self._is_thread_safe and self.written_chunks:
            pairs = zip(window, self.written_chunks, strict=True)
            use = tuple((a // side, (b - 1) // side + 1) for (a, b), side in pairs), writes
        else:
            use = (), writes or not self._is_thread_safe
        with self._freed:
            while any(_conflict(use, each) for each in self._in_use):
                self._freed.wait()
            self._in_use.append(use)
        try:
            with self._library:
                check_interrupt()
                yield
        finally:
            with self._freed:
                self._in_use.remove(use)
                self._freed.notify_all()


def _conflict(one: tuple[Window, bool], other: tuple[Window, bool]) -> bool:
    return (one[1] or other[1]) and bool(volume(areas.intersection(one[0], other[0])))


def text_of(window: Window) -> str:
    return f"[{', '.join(f'{start}:{stop}' for start, stop in window) or '()'}]"


class StoredField(ElementSource):
    """The numbers of a stored array: all of it, or one field of its records."""

    def __init__(self, store: StoreAccess, number: int, shape: Shape, dtype: np.dtype[Any]) -> None:
        super().__init__(shape, dtype)
        self.store, self._number, self._rank = store, number, len(store.shape)
        inner = shape[self._rank :]
        self.chunks = store.chunks and store.chunks + inner
        self.written_chunks = store.written_chunks and store.written_chunks + inner
        self.decoded = 0  # elements so far, counting all of each chunk that was read

    def read(self, window: Window) -> HostArray:
        """The result may be the store's own memory, so it must not be changed."""
        self._count(window)
        return self._field(self.store.read(window[: self._rank]), window)

    def write(self, window: Window, values: HostArray) -> None:
        if self.store.dtype.names:
            self.update(window, lambda old: np.copyto(old, values))
        else:
            self.store.write(window, values)

    def update(self, window: Window, change: Callable[[HostArray], object]) -> None:
        """Read a window, let `change` alter that in place, and write it, all in one turn."""
        self._count(window)
        self.store.update(window[: self._rank], lambda old: change(self._field(old, window)))

    def copy(self) -> HostArray:
        """A copy of all of it, in a temporary file if it is large."""
        dtype, most = canonical(self.dtype), _COPIED_AT_ONCE // self.dtype.itemsize
        if self.nbytes <= _COPIED_AT_ONCE:
            copy = new_host_array(self.shape, dtype)
        else:
            with tempfile.TemporaryFile() as file:
                copy = np.asarray(np.memmap(file, dtype, "w+", shape=self.shape))
        sides = grown(self.chunks or (1,) * len(self.shape), self.shape, most)
        for window in windows_in(areas.whole_window(self.shape), sides):
            copy[as_index(window)] = self.read(window)
            memmap.release(copy[as_index(window)])
        return copy

    def _count(self, window: Window) -> None:
        chunks = areas.rounded_out(window, self.chunks) if self.chunks else window
        self.decoded += volume(areas.intersection(chunks, areas.whole_window(self.shape)))

    def _field(self, records: HostArray, window: Window) -> HostArray:
        if not self.store.dtype.names:
            return records
        return host_fields(records)[self._number][..., *as_index(window[self._rank :])[:-1]]
