"""How tiles get their parts of one array, and how what they write comes back.

There is a kind of feed for each kind of array. It is a context manager, round one run of a job.
"""

import math
import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from hetero.compiler.analysis.accesses import Window, as_index, volume
from hetero.compiler.ir.types import type_of
from hetero.compiler.passes.workgroup.combining import identity
from hetero.compiler.signature import canonical
from hetero.language.errors import KernelWarning
from hetero.runtime.arguments.stand_ins import new_stand_in
from hetero.runtime.launch.plan import Piece, is_usable_in_place, piece_in
from hetero.runtime.memory.storage import HostArray
from hetero.runtime.support.packings import dense_strides
from hetero.spreading.arrays.chunks import ChunkReader, ChunkWriter
from hetero.spreading.arrays.resident import ResidentSource
from hetero.spreading.arrays.stored import StoredField
from hetero.spreading.tiling import areas, memmap
from hetero.spreading.tiling.areas import Area
from hetero.spreading.tiling.footprints import Footprint
from hetero.spreading.tiling.writes import DISJOINT, OVERLAPPING
from hetero.spreading.workers.interface import ArrayPart, Worker

Change = Callable[[HostArray], object]

_MOST_PASSES = 4  # over a stored array in one launch, after which there is a warning
_CHEAP_BYTES = 2**28  # decoding no more than this is not worth one


class Feed:
    """This base serves a temporary, which exists only in the buffers of the tiles."""

    def __init__(self, array: HostArray, rule: str | None = None) -> None:
        """`rule` is a rule of `writes.py`, or None if the tiles do not write the array."""
        self._array, self._rule, self._dtype = array, rule, canonical(array.dtype)

    def __enter__(self) -> "Feed":
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        """There is nothing to finish."""

    def part(self, footprint: Footprint, worker: Worker, is_shared: bool) -> ArrayPart | None:
        """Return what a tile gets, or None if the worker uses the array in place."""
        return self._unfilled(footprint.area)._replace(is_cleared=not footprint.is_overwritten)

    def before(self, part: ArrayPart) -> HostArray | None:
        """Return the values with which `commit` finds the elements that the tile has changed."""
        is_compared = self._rule == OVERLAPPING and part.piece.is_downloaded
        return part.piece.host.copy() if is_compared else None

    def commit(self, footprint: Footprint, part: ArrayPart, before: HostArray | None) -> None:
        """Merge what a finished tile has downloaded into the array."""
        new, area = part.piece.host, footprint.area
        if part.holes:
            for window, place in areas.blocks_of(area):
                index = as_index(place)
                self._merge(window, new[index], None if before is None else before[index])
        elif new.size:
            self._merge(footprint.window, new, before)

    def _merge(self, window: Window, new: HostArray, before: HostArray | None) -> None:
        if self._rule == DISJOINT:
            self.write(window, new)
        elif before is not None:
            bits = f"u{new.itemsize}" if new.itemsize <= 8 else f"V{new.itemsize}"
            if (changed := new.view(bits) != before.view(bits)).any():
                self._update(window, lambda old: np.copyto(old, new, where=changed))
        else:
            combine = np.errstate(all="ignore")(getattr(np, str(self._rule)))
            self._update(window, lambda old: combine(old, new, out=old))

    def release(self, footprint: Footprint) -> None:
        """Hear that a tile has ended."""

    def write(self, window: Window, values: HostArray) -> None:
        raise NotImplementedError

    def _update(self, window: Window, change: Change) -> None:
        raise NotImplementedError

    def _read_into(self, out: HostArray, window: Window) -> None:
        raise NotImplementedError

    def _unfilled(self, area: Area) -> ArrayPart:
        """A part that packs an area densely, and is copied neither way."""
        shape = areas.packed_shape(area) if all(area) else (0,) * len(area)
        strides, holes, offset = dense_strides(shape, self._dtype.itemsize), [], 0
        for axis, ((start, stop), *later) in enumerate(area) if all(area) else ():
            offset -= start * strides[axis]
            holes += [(axis, after, after - stop) for after, _ in later]
        piece = Piece(new_stand_in(shape, self._dtype), strides, offset, False, False)
        return ArrayPart(piece, holes=tuple(holes))

    def _on_host(self, footprint: Footprint) -> ArrayPart:
        """A part in a new host array, which has the old values if the tile needs them."""
        part = self._unfilled(area := footprint.area)
        host = np.empty(part.piece.host.shape, self._dtype)
        is_uploaded = self._rule != DISJOINT or not footprint.is_overwritten
        if self._rule not in (None, DISJOINT, OVERLAPPING):
            host[...] = self._neutral
        elif is_uploaded and host.size:
            for window, place in areas.blocks_of(area):
                self._read_into(host[as_index(place)], window)
        piece = part.piece._replace(
            host=host, is_uploaded=is_uploaded, is_downloaded=bool(self._rule)
        )
        return part._replace(piece=piece, is_direct=True, is_private=True)

    @property
    def _neutral(self) -> Any:
        return identity(str(self._rule), type_of(self._dtype)).value


class HostFeed(Feed):
    """A NumPy array."""

    def __init__(
        self,
        array: HostArray,
        rule: str | None = None,
        *,
        may_be_in_place: bool = True,
        is_aliased: bool = False,
    ) -> None:
        super().__init__(array, rule)
        self._is_in_place = may_be_in_place and is_usable_in_place(array)
        self._is_aliased, self._is_map = is_aliased, memmap.map_behind(array) is not None
        self._merging = threading.Lock()

    def part(self, footprint: Footprint, worker: Worker, is_shared: bool) -> ArrayPart | None:
        if worker.works_in_place and self._is_in_place:
            return None
        piece = piece_in(
            self._array, footprint.window, not footprint.is_overwritten, bool(self._rule)
        )
        if self._rule in (None, DISJOINT):
            return ArrayPart(piece, is_shared, not (piece.is_uploaded or self._is_aliased))
        own = np.empty(piece.host.shape, self._dtype)
        own[...] = piece.host if self._rule == OVERLAPPING else self._neutral
        return ArrayPart(
            piece._replace(host=own, is_uploaded=True), is_direct=True, is_private=True
        )

    def commit(self, footprint: Footprint, part: ArrayPart, before: HostArray | None) -> None:
        if self._rule != DISJOINT:  # such a part is a view of the array itself
            super().commit(footprint, part, before)

    def release(self, footprint: Footprint) -> None:
        if self._is_map:
            memmap.release(self._array[as_index(footprint.window)])

    def write(self, window: Window, values: HostArray) -> None:
        self._array[as_index(window)] = values
        memmap.release(self._array[as_index(window)])

    def _update(self, window: Window, change: Change) -> None:
        with self._merging:
            change(piece_in(self._array, window, True, True).host)


class StoredFeed(Feed):
    def __init__(
        self,
        array: HostArray,
        rule: str | None,
        source: StoredField,
        reader: ChunkReader | None,
        new_writer: Callable[[], ChunkWriter] | None,
    ) -> None:
        super().__init__(array, rule)
        self._source, self._reader, self._new_writer = source, reader, new_writer
        self._shared: ArrayPart | None = None
        self._sharing = threading.Lock()

    def __enter__(self) -> Feed:
        if self._new_writer:
            self._writer = self._new_writer()
        most = max(_MOST_PASSES * self._array.size, _CHEAP_BYTES // self._array.itemsize)
        self._too_much: float = self._source.decoded + most
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._shared = None
        if self._reader:
            self._reader.forget()
        if self._new_writer:
            self._writer.close(error)

    def part(self, footprint: Footprint, worker: Worker, is_shared: bool) -> ArrayPart | None:
        if self._source.decoded > self._too_much:
            self._warn()
        if not is_shared:
            return self._on_host(footprint)
        with self._sharing:
            self._shared = self._shared or self._on_host(footprint)._replace(is_shared=True)
            return self._shared

    def _warn(self) -> None:
        self._too_much = math.inf
        warnings.warn(
            f"{self._source.store.subject} has been read {_MOST_PASSES} times over in one launch, "
            "since the tiles cannot keep the chunks that they share. Allow more memory, or store "
            "the arrays in smaller chunks of one shape.",
            KernelWarning,
            stacklevel=1,
        )

    def write(self, window: Window, values: HostArray) -> None:
        self._writer.write(window, values)

    def _update(self, window: Window, change: Change) -> None:
        self._writer.update(window, change)

    def _read_into(self, out: HostArray, window: Window) -> None:
        if self._reader:
            self._reader.read_into(out, window)
        else:
            out[...] = self._source.read(window)


class ResidentFeed(Feed):
    """A tile works in its device's own part where it can. Else it gathers what it reads there.

    What it writes outside that part goes by way of the host, once all the tiles have ended.
    """

    def __init__(
        self,
        array: HostArray,
        rule: str | None,
        source: ResidentSource,
        may_be_in_place: bool = True,
    ) -> None:
        super().__init__(array, rule)
        self._source, self._may_be_in_place = source, may_be_in_place
        self._parts = {worker.name: part for part, worker in enumerate(source.workers)}
        self._later: list[Callable[[], None]] = []

    def __enter__(self) -> Feed:
        self._source.check()
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        later, self._later = self._later, []
        try:
            for write in () if error else later:
                write()
        except BaseException as late:
            error = late
            raise
        finally:
            if error and self._rule:
                self._source.spoil(error)

    def part(self, footprint: Footprint, worker: Worker, is_shared: bool) -> ArrayPart | None:
        source, window = self._source, footprint.window
        if self._may_be_in_place and (own := self._parts.get(worker.name)) is not None:
            (first, last), (start, stop) = (*window, (0, 1))[0], source.bounds[own : own + 2]
            if (start <= first and last <= stop) or not volume(window):
                whole = ((start, stop), *areas.whole_window(source.shape)[1:])[: len(window)]
                return self._unfilled(tuple(zip(whole)))._replace(held=source.tokens[own])
        if self._rule:
            return self._on_host(footprint)
        rows = (*footprint.area[:1], *(((0, length),) for length in source.shape[1:]))
        is_wide = areas.size_of(rows) <= 2 * areas.size_of(footprint.area)
        area = rows if is_wide else footprint.area  # whole rows take one plain copy
        halos = tuple(halo for each in areas.blocks_of(area) for halo in source.halos(*each))
        return self._unfilled(area)._replace(halos=halos)

    def write(self, window: Window, values: HostArray) -> None:
        self._later.append(lambda: self._source.write(window, values))

    def _update(self, window: Window, change: Change) -> None:
        self._later.append(lambda: self._source.update(window, change))

    def _read_into(self, out: HostArray, window: Window) -> None:
        self._source.read_into(out, window)
