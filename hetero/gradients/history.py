"""Saves the contents of arrays that an adjoint will need, just before they are overwritten.

Nothing is copied when a step reads an array. A later write to much of the array copies all of it.
A write to a small part saves only that part, as a *patch* that undoes the write.
"""

from collections.abc import Mapping
from typing import NamedTuple

from hetero.gradients.steps import SlotPlace, TapeSlot, TapeStep
from hetero.primitives import copying
from hetero.runtime.launch.interceptors import Transfer
from hetero.runtime.memory.storage import Region, Storage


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


def copy_of(storage: Storage) -> Storage:
    twin = Storage(storage.device, storage.nbytes, storage.packing)
    if storage.nbytes:
        Transfer(twin, 0, storage, 0, storage.nbytes).queue()
    return twin


class History:
    """`nbytes` counts the copies, and the temporary arrays that only this may be keeping alive."""

    def __init__(self, *, saves_shared: bool = False) -> None:
        self._saves_shared = saves_shared
        self._open: dict[TapeSlot, SavedContents] = {}
        self._counted: set[TapeSlot] = set()
        self.nbytes = 0
        self.only_counts = False

    def keep(self, slot: TapeSlot, storage: Storage) -> Version:
        """Note that the present contents of an allocation will be needed."""
        if (contents := self._open.get(slot)) is None:
            contents = self._open[slot] = SavedContents(None if self.only_counts else storage)
            if slot.is_new and slot not in self._counted:
                self._counted.add(slot)
                self.nbytes += slot.nbytes
            if storage.is_shared and self._saves_shared:  # no write of another library is heard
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

    def before_step(self, step: TapeStep, storages: Mapping[int, Storage]) -> dict[int, Version]:
        """Save what a step will overwrite, and return the versions that its adjoint needs."""
        leaves = step.leaves
        saved = {leaf: self.keep(leaves[leaf].slot, storages[leaf]) for leaf in step.work.values}
        for touched, _ in step.writes.values():
            if contents := self._open.get(touched.slot):
                self._save_part(contents, touched)
        return {} if self.only_counts else saved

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

    def storage_of(self, slot: TapeSlot, wanted: Version) -> Storage:
        contents, count = wanted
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
