"""What a tape is made of: steps, and the allocations that they read and write."""

import inspect
import linecache
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from hetero.compiler.frontend.captures import is_library
from hetero.compiler.strides import WIDEST_VECTOR
from hetero.runtime.memory.storage import Form, Region, Storage
from hetero.runtime.support.packings import dense_strides


class TapeSlot:
    """An allocation, as one tape knows it. This does not keep the memory alive."""

    __slots__ = ("device", "is_new", "is_temporary", "nbytes", "packing", "recording")

    def __init__(self, storage: Storage, recording: Callable[[], Any], *, is_new: bool) -> None:
        self.device, self.nbytes, self.packing = storage.device, storage.nbytes, storage.packing
        self.recording = recording  # a weak reference
        self.is_new = is_new  # it was allocated inside the block, so it began with no contents
        self.is_temporary = is_new  # the tape may be all that keeps it alive

    def before_write(self, storage: Storage) -> bool:
        """Hear of a write by anyone. Return whether its tape still exists."""
        if recording := self.recording():
            recording.before_other_write(self, storage)
        return recording is not None

    def allocate(self, scale: int = 1) -> Storage:
        return Storage(self.device, self.nbytes * scale, self.packing)


class SlotPlace(NamedTuple):
    """Where an array lies in its allocation."""

    slot: TapeSlot
    form: Form
    offset: int

    def within(self, storage: Storage) -> Region:
        """The array in a copy of that allocation, or in the array of its gradients."""
        _, form, offset = self
        _, dtype, strides, blocks, misalignment, shape = form
        is_alike = (storage.memory.address + offset) % WIDEST_VECTOR == misalignment
        return Region(storage, dtype, shape, strides, offset, blocks, form if is_alike else None)

    @property
    def nbytes(self) -> int:
        return math.prod(self.form[-1]) * self.form[1].itemsize

    @property
    def is_dense(self) -> bool:
        """Whether it has the strides of a new array."""
        _, dtype, strides, blocks, _, shape = self.form
        return not blocks and strides == dense_strides(shape, dtype.itemsize)

    @property
    def is_whole(self) -> bool:
        """Whether it has every byte of the allocation. Its elements must not overlap."""
        return self.nbytes == self.slot.nbytes


class Write(NamedTuple):
    touched: SlotPlace  # it holds all that the step may change of an array
    is_total: bool  # the step replaces the whole allocation


class TapeStep:
    """One launch or copy. Its `leaves` are numbers, and the places of the arrays that it uses."""

    __slots__ = ("cost", "leaves", "origin", "saved", "work", "writes")

    def __init__(self, work: "Work", leaves: Sequence[Any]) -> None:
        self.work, self.leaves = work, leaves
        self.writes = work.writes_of(leaves)
        self.saved: Mapping[int, Any] = {}  # for the arrays that its adjoint reads; see `History`
        self.cost = 0  # the bytes that are saved on its account
        self.origin = users_line() if work.may_refuse else ""


class Work(ABC):
    """What steps of one kind do. It names their arrays by their places in `TapeStep.leaves`."""

    arrays: Sequence[int] = ()
    values: Sequence[int] = ()  # those that the adjoint may read
    # Each written one, with those that it varies with. None stands for every input.
    flows: Sequence[tuple[int, Collection[int] | None]] = ()
    may_refuse = False
    takes_stale_boxes = False  # if not, the sweep clears them before `reverse`
    is_repeatable = True  # running it again on the same arrays gives the same result

    def writes_of(self, leaves: Sequence[Any]) -> Mapping[int, Write]:
        return {}

    def touched_exactly(self, leaf: int, regions: Sequence[Any]) -> Region | None:
        """A part of an array that holds what the step is to write, if that is worth a search."""
        return None

    def part_read(self, leaf: int, leaves: Sequence[Any]) -> SlotPlace:
        """A part of an array that holds what the step reads of it."""
        return leaves[leaf]  # type: ignore[no-any-return]

    def repeat(self, leaves: Sequence[Any]) -> None:  # noqa: B027
        """Do it again. The leaves have regions in place of places."""

    @abstractmethod
    def reverse(self, step: TapeStep, sweep: Any) -> None:
        """Turn the gradients by the arrays after the step into those by the arrays before it."""


def users_line() -> str:
    """The line of the program that has led here, as a traceback shows it."""
    frame = inspect.currentframe()
    while frame and is_library(str(frame.f_globals.get("__name__", __name__))):
        frame = frame.f_back
    if frame is None:
        return ""
    filename, line = frame.f_code.co_filename, frame.f_lineno
    return f'\n  File "{filename}", line {line}\n    {linecache.getline(filename, line).strip()}'
