"""Notes the steps of a tape, while its block runs."""

import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from hetero.gradients import moves
from hetero.gradients.history import History, SavedContents
from hetero.gradients.steps import SlotPlace, TapeSlot, TapeStep, Work
from hetero.language.errors import Error
from hetero.primitives import copying
from hetero.runtime.device import deferred
from hetero.runtime.device.devices import Device, scope, state_of
from hetero.runtime.memory.storage import Region, Storage
from hetero.runtime.support import display

_UNSEEN = (
    "the gradient may pass through an array that the tape did not see being written: by another "
    "thread, which also computes an expression when it first reads it, or as part of a ht.List. "
    "Do that work in the tape's own thread, or make the array a constant with ht.stop_gradient."
)

_new = tuple.__new__  # a third of the time of calling a named tuple


class TapeRecording:
    """With a limit on `memory`, it also keeps what it needs to run all the steps again."""

    def __init__(self, memory: int | None) -> None:
        self.memory, self.steps = memory, list[TapeStep]()
        self.history, self._given = History(), History()
        self._first: dict[TapeSlot, SavedContents] = {}
        self._seen: set[TapeSlot] = set()
        self._reference = weakref.ref(self)
        self.is_open = True
        self._device: Device | None = None
        self._runner: int | None = None  # the thread that is doing a step
        self.failure = ""  # why no gradient can be right

    @property
    def given(self) -> dict[TapeSlot, Any]:
        """What each allocation from outside held when it was first used."""
        return {slot: contents.storage for slot, contents in self._first.items()}

    @property
    def given_bytes(self) -> int:
        return self._given.nbytes

    def close(self) -> None:
        self.is_open = False
        if self._device:
            state_of(self._device).pool.expect(min(self.history.nbytes, self.memory or sys.maxsize))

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
        self._device = storage.device
        slot.is_temporary |= any(each.is_temporary for each in first)
        storage.watchers = (*others, *first, slot)
        return slot

    def run(
        self, work: Work, given: Sequence[Any], action: Callable[..., object], *values: Any
    ) -> None:
        """Note a step, whose leaves are regions and numbers, and then do it by calling `action`."""
        leaves = list(given)
        for leaf in work.arrays:
            region = given[leaf]
            watchers = region.storage.watchers
            is_last = watchers and watchers[-1].recording is self._reference
            slot = watchers[-1] if is_last else self.slot_of(region.storage)
            leaves[leaf] = _new(SlotPlace, (slot, region.form, region.offset))
        step = TapeStep(work, leaves)
        written = [given[leaf].storage for leaf in step.writes]
        tape, pending = scope.tape, scope.pending
        if pending:
            self.compute_readers(written)
        scope.tape, scope.pending, self._runner = None, deferred.UNCAPTURED, threading.get_ident()
        try:
            self._save_for(step, given)
            self.steps.append(step)
            action(*values)
            if self.memory and work is moves.UPLOAD:
                leaves.append(copying.duplicate(given[0], None))
                self._given.nbytes += given[0].nbytes
            if self.memory and not work.is_repeatable:
                for storage in dict.fromkeys(written):
                    self.succeed(storage, moves.RENEWAL)
        except BaseException as error:
            self.failure = f"a step of it raised {type(error).__name__}"
            raise
        finally:
            scope.tape, scope.pending, self._runner = tape, pending, None

    def compute_readers(self, written: Sequence[Storage]) -> None:
        """Compute the block's own deferred results now, while they are still recorded."""
        deferred.compute_readers(scope.pending, written)

    def _save_for(self, step: TapeStep, regions: Sequence[Any]) -> None:
        history, before = self.history, self.history.nbytes
        if not self.memory:
            step.saved = history.before_step(step, regions)
            return
        self._keep_first(step, regions)
        step.saved = history.before_step(step, regions)
        step.cost = history.nbytes - before
        if not history.only_counts and history.nbytes + self.given_bytes > self.memory:
            history.forget()
            for each in (*self.steps, step):
                each.saved = {}
        if self.given_bytes > self.memory:
            raise Error(
                f"the tape's memory= is {display.size(self.memory)}, but it has to keep at least "
                f"{display.size(self.given_bytes)}: the first contents of the arrays that are "
                "overwritten, and the data that comes from the host. Give it more, or make "
                "ht.Arrays of NumPy arrays before the block."
            )

    def _keep_first(self, step: TapeStep, regions: Sequence[Any]) -> None:
        unseen = {
            e: slot for e in step.work.arrays if (slot := step.leaves[e].slot) not in self._seen
        }
        for leaf, slot in unseen.items():
            self._seen.add(slot)
            if not (slot.is_new or (leaf in step.writes and step.writes[leaf].is_total)):
                self._first[slot] = self._given.keep(slot, regions[leaf].storage).contents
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
            return
        is_recorded = self._runner == threading.get_ident() or scope.is_capturing
        if not is_recorded and slot is self.slot_of(storage):
            self.lose(storage)

    def lose(self, storage: Storage) -> None:
        """Note that an allocation has got contents from work that was not recorded."""
        self.succeed(storage, moves.Succession(None, _UNSEEN))
