"""Saves the contents of arrays that an adjoint will need, just before they are overwritten.

Nothing is copied when a step reads an array. A later write to much of the array copies all of it.
A write to a small part saves only that part, as a *patch* that undoes the write.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hetero.backends.interface import Copy
from hetero.compiler.strides import WIDEST_VECTOR
from hetero.gradients.steps import SlotPlace, TapeSlot, TapeStep
from hetero.primitives import copying
from hetero.runtime.device.devices import scope
from hetero.runtime.launch.interceptors import Transfer
from hetero.runtime.memory.storage import DeviceArgument, Region, Storage, byte_bounds

_SMALLEST_THREADED_COPY = 2**20  # bytes; a CPU's own copy uses one thread
_WORD = np.dtype(np.uint32)


class SavedContents:
    """What an allocation has held, from a step that needs it until it is copied whole.

    `storage` has the last of that. It is the user's own allocation until then.
    """

    __slots__ = ("patched_bytes", "patches", "storage")

    def __init__(self, storage: Storage | None) -> None:
        self.storage = storage
        self.patches: list[tuple[SlotPlace, Region]] = []
        self.patched_bytes = 0


class Version(NamedTuple):
    contents: SavedContents
    patches: int  # how many of them had been made
    start: int = 0  # if only a part of the allocation was copied, the bytes before that


def copy_of(storage: Storage) -> Storage:
    twin, nbytes = Storage(storage.device, storage.nbytes, storage.packing), storage.nbytes
    if storage.state.is_host and nbytes >= _SMALLEST_THREADED_COPY and not nbytes % 4:
        words = (DeviceArgument(Region(e, _WORD, (nbytes // 4,), (4,))) for e in (twin, storage))
        with storage.device:
            copying.copy_elements[nbytes // 4](*words)
    elif scope.profiler and nbytes:
        Transfer(twin, 0, storage, 0, nbytes).queue()
    elif nbytes:  # nothing else knows of the twin, which spares a third of the time of a step
        stream, reads, writes = storage.state.stream, (storage,), (twin,)
        with stream.turn:
            stream.order(reads, writes)
            stream.queue.copy(Copy(twin.memory, 0, storage.memory, 0, nbytes))
            stream.note(reads, writes)
    return twin


class History:
    """`nbytes` counts the copies, and the temporary arrays that only this may be keeping alive."""

    def __init__(self) -> None:
        self._open: dict[TapeSlot, SavedContents] = {}
        self._counted: set[TapeSlot] = set()
        self.nbytes = 0
        self.only_counts = False

    def keep(self, slot: TapeSlot, storage: Storage) -> Version:
        """Note that the present contents of an allocation will be needed."""
        if (contents := self._open.get(slot)) is None:
            contents = self._open[slot] = SavedContents(None if self.only_counts else storage)
            if slot.is_temporary and slot not in self._counted:
                self._counted.add(slot)
                self.nbytes += slot.nbytes
            if storage.is_shared:  # no write of another library is heard
                self.save(slot)
        return Version(contents, len(contents.patches))

    def save(self, slot: TapeSlot) -> None:
        """Copy the whole allocation, if its contents are needed."""
        if contents := self._open.pop(slot, None):
            self.nbytes += slot.nbytes
            contents.storage = contents.storage and copy_of(contents.storage)

    def close(self, slot: TapeSlot) -> None:
        """Note that later writes go to another allocation, so this one need not be copied."""
        self._open.pop(slot, None)

    def before_step(self, step: TapeStep, regions: Sequence[Any]) -> dict[int, Version]:
        """Save what a step will overwrite, and return the versions that its adjoint needs."""
        saved = {}
        for leaf in step.work.values:
            storage = regions[leaf].storage
            part = storage.is_shared and self._part_of_shared(step, leaf, storage)
            saved[leaf] = part or self.keep(step.leaves[leaf].slot, storage)
        for leaf, (touched, is_total) in step.writes.items():
            if contents := self._open.get(touched.slot):
                if not is_total and (exact := step.work.touched_exactly(leaf, regions)):
                    touched = SlotPlace(touched.slot, exact.form, exact.offset)
                self._save_part(contents, touched)
        return {} if self.only_counts else saved

    def _part_of_shared(self, step: TapeStep, leaf: int, storage: Storage) -> Version | None:
        """Such an allocation is copied for each step, so one row of a table is copied alone."""
        part = step.work.part_read(leaf, step.leaves).within(storage)
        low, high = byte_bounds(part)
        start = (part.offset + low) // WIDEST_VECTOR * WIDEST_VECTOR
        nbytes = part.offset + high - start
        if 2 * nbytes > storage.nbytes or not nbytes or leaf in step.writes:
            return None
        self.nbytes += nbytes
        contents = SavedContents(None if self.only_counts else Storage(storage.device, nbytes))
        if contents.storage:
            Transfer(contents.storage, 0, storage, start, nbytes).queue()
        return Version(contents, 0, start)

    def _save_part(self, contents: SavedContents, touched: SlotPlace) -> None:
        nbytes, whole = touched.nbytes, touched.slot.nbytes
        if 2 * nbytes > whole or contents.patched_bytes > whole:
            self.save(touched.slot)
        elif nbytes:
            self.nbytes += nbytes
            contents.patched_bytes += nbytes
            if contents.storage:
                old = copying.duplicate(touched.within(contents.storage), None)
                contents.patches.append((touched, old))

    def forget(self) -> None:
        """Let go of all arrays, and from now on only count what would have been saved."""
        self.only_counts = True
        self._open = {slot: SavedContents(None) for slot in self._open}


class Rewinder:
    """Gives the saved versions back, the latest first. It changes no array but its own copies."""

    def __init__(self) -> None:
        self._working: dict[TapeSlot, tuple[Version, Storage]] = {}

    def argument_for(self, place: SlotPlace, wanted: Version) -> DeviceArgument:
        contents, _, start = wanted
        if start:
            place = place._replace(offset=place.offset - start)
        if contents.patches:
            return DeviceArgument(place.within(self._storage_of(place.slot, wanted)))
        assert contents.storage
        return DeviceArgument(place.within(contents.storage))

    def _storage_of(self, slot: TapeSlot, wanted: Version) -> Storage:
        contents, count, _ = wanted
        assert contents.storage
        if count == len(contents.patches):
            return contents.storage
        reached, storage = self._working.get(slot) or (None, None)
        if not (reached and storage and reached.contents is contents):
            reached, storage = Version(contents, len(contents.patches)), copy_of(contents.storage)
        for place, old in reversed(contents.patches[count : reached.patches]):
            copying.copy(place.within(storage), old)
        self._working[slot] = wanted, storage
        if not count:
            del self._working[slot]
        return storage
