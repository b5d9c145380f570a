"""Notes the steps of a tape, while its block runs."""

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from hetero.gradients import moves
from hetero.gradients.history import History, SavedContents
from hetero.gradients.steps import SlotPlace, TapeSlot, TapeStep, Work
from hetero.language.errors import Error
from hetero.runtime.device import deferred
from hetero.runtime.device.devices import scope
from hetero.runtime.memory.storage import Region, Storage
from hetero.runtime.support import display

_UNSEEN = (
    "the gradient would pass through an array that was changed while the tape was recording, in a "
    "way that it could not see: by another thread, by another library or as part of a ht.List."
)


class TapeRecording:
    """With a limit on `memory`, it also keeps what it needs to run all the steps again."""

    def __init__(self, memory: int | None, *, saves_shared: bool) -> None:
        self.memory, self.steps = memory, list[TapeStep]()
        self.history, self._given = (
            History(saves_shared=saves_shared),
            History(saves_shared=saves_shared),
        )
        self._first: dict[TapeSlot, SavedContents] = {}
        self._seen: set[TapeSlot] = set()
        self._reference = weakref.ref(self)
        self.is_open, self._is_running = True, False
        self.failure = ""  # why no gradient can be right

    @property
    def given(self) -> dict[TapeSlot, Any]:
        """What each allocation from outside held when it was first used."""
        return {slot: contents.storage for slot, contents in self._first.items()}

    @property
    def given_bytes(self) -> int:
        return self._given.nbytes

    def slots_of(self, storage: Storage) -> list[TapeSlot]:
        """The slots that it has had, the first one first."""
        return [each for each in storage.watchers if each.recording is self._reference]

    def slot_of(self, storage: Storage) -> TapeSlot:
        for slot in reversed(storage.watchers):
            if slot.recording is self._reference:
                return slot  # type: ignore[no-any-return]
        return self.track(storage)

    def track(self, storage: Storage, *, is_new: bool = False) -> TapeSlot:
        slot, first = TapeSlot(storage, self._reference, is_new=is_new), self.slots_of(storage)[:1]
        others = (e for e in storage.watchers if e.recording() not in (None, self))
        storage.watchers = (*others, *first, slot)
        return slot

    def run(
        self, work: Work, given: Sequence[Any], action: Callable[..., object], *values: Any
    ) -> None:
        """Note a step, whose leaves are regions and numbers, and then do it by calling `action`."""
        leaves, storages = list(given), {}
        for leaf in work.arrays:
            region = given[leaf]
            storages[leaf] = storage = region.storage
            leaves[leaf] = SlotPlace(self.slot_of(storage), region.form, region.offset)
        step = TapeStep(work, leaves)
        written = [storages[leaf] for leaf in step.writes]
        self.compute_readers(written)
        tape, pending = scope.tape, scope.pending
        scope.tape, scope.pending, self._is_running = None, deferred.UNCAPTURED, True
        try:
            self._save_for(step, storages)
            self.steps.append(step)
            action(*values)
            if self.memory and not work.is_repeatable:
                for storage in dict.fromkeys(written):
                    self.succeed(storage, moves.RENEWAL)
        except BaseException as error:
            self.failure = f"a step of it raised {type(error).__name__}"
            raise
        finally:
            scope.tape, scope.pending, self._is_running = tape, pending, False

    def compute_readers(self, written: Sequence[Storage]) -> None:
        """Compute the block's own deferred results now, while they are still recorded."""
        deferred.compute_readers(scope.pending, written)

    def _save_for(self, step: TapeStep, storages: dict[int, Storage]) -> None:
        history, before = self.history, self.history.nbytes
        if self.memory:
            self._keep_first(step, storages)
        step.saved = history.before_step(step, storages)
        step.cost = history.nbytes - before
        if (
            self.memory
            and not history.only_counts
            and history.nbytes + self.given_bytes > self.memory
        ):
            history.forget()
            for each in (*self.steps, step):
                each.saved = {}
        if self.memory and self.given_bytes > self.memory:
            raise Error(
                f"the tape's memory= is {display.size(self.memory)}, but it has to keep at least "
                f"{display.size(self.given_bytes)}: the first contents of the arrays that are "
                "overwritten, and the data that comes from the host. Give it more."
            )

    def _keep_first(self, step: TapeStep, storages: dict[int, Storage]) -> None:
        unseen = {e: slot for e in storages if (slot := step.leaves[e].slot) not in self._seen}
        for leaf, slot in unseen.items():
            self._seen.add(slot)
            if not (slot.is_new or (leaf in step.writes and step.writes[leaf].is_total)):
                self._first[slot] = self._given.keep(slot, storages[leaf]).contents
        for (slot, _, _), _ in step.writes.values():
            self._given.save(slot)

    def succeed(self, storage: Storage, work: Work, others: Iterable[Region] = ()) -> None:
        """Give an allocation a new slot, since no step that can be repeated makes its contents."""
        old = self.slot_of(storage)
        self._save(old)
        slots = (self.track(storage), old, *(self.slot_of(each.storage) for each in others))
        self.steps.append(TapeStep(work, [SlotPlace(each, None, 0) for each in slots]))  # type: ignore[arg-type]

    def _save(self, slot: TapeSlot) -> None:
        """The write may come from anywhere, so the copy must be neither recorded nor captured."""
        scope.leave_capture_for_now()
        scope.tape = None
        try:
            self.history.save(slot)
            self._given.save(slot)
        finally:
            scope.leave()

    def before_other_write(self, slot: TapeSlot, storage: Storage) -> None:
        if not self.is_open:
            self._save(slot)
        elif not (self._is_running or scope.is_capturing) and slot is self.slot_of(storage):
            self.succeed(storage, moves.Succession(problem=_UNSEEN))
