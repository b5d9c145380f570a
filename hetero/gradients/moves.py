"""The steps that are not kernels with adjoints: copies, fills, and writes that a tape cannot see.

A copy moves bits, whatever they stand for. If a gradient reaches it, that tells their type.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from hetero.arrays import transfers
from hetero.arrays.array import Array
from hetero.gradients.steps import SlotPlace, TapeStep, Work, Write
from hetero.gradients.sweep import (
    AS_BITS,
    GradientSweep,
    Shadow,
    gradient_in,
    is_inexact,
    writable,
)
from hetero.language.errors import Error
from hetero.primitives import copying
from hetero.runtime.launch.interceptors import Transfer
from hetero.runtime.memory.storage import Region, Storage, part_size, region_of
from hetero.runtime.support.packings import Packing

BYTE = np.dtype(np.uint8)

Pair = tuple[SlotPlace, SlotPlace | None]


class Assignment(Work):
    """Copies leaf 1 to leaf 0, which has its shape. If leaf 1 is no array, it sets constants."""

    def __init__(self, *, has_source: bool) -> None:
        self.arrays = (0, 1) if has_source else (0,)
        self.flows = ((0, self.arrays[1:]),)

    def writes_of(self, leaves: Sequence[Any]) -> Mapping[int, Write]:
        return {0: Write(leaves[0], leaves[0].is_whole)}

    def reverse(self, step: TapeStep, sweep: GradientSweep) -> None:
        to, source = step.leaves[0], step.leaves[1] if 1 in self.arrays else None
        if not (shadow := sweep.shadows.get(to.slot)):
            return
        source = source if source and sweep.is_varied(source.slot) else None
        if is_over := to.is_whole or not sweep.is_varied(to.slot):
            del sweep.shadows[to.slot]
        else:
            shadow = sweep.shadows[to.slot] = writable(shadow)
        if source and _is_twin(to, source) and source.slot not in sweep.shadows:
            sweep.shadows[source.slot] = shadow
            return
        for written, read in self.floats(to, source, shadow) if source or not is_over else ():
            taken = terms = gradient_in(shadow, written)
            # The source may be on another device, or overlap the elements that are to be cleared.
            if read and (read.slot.device is not taken.device or read.slot is to.slot):
                part = taken if read.form[1].kind == "c" else region_of(Array(taken).real)
                terms = transfers.copied(part, part.dtype, read.slot.device)
            if read and terms is taken:
                sweep.add(read, terms)
            if not is_over:
                copying.fill(taken, 0)
            if read and terms is not taken:
                sweep.add(read, terms)

    def floats(self, to: SlotPlace, source: SlotPlace | None, shadow: Shadow) -> Iterator[Pair]:
        """Yield the parts of both arrays that may hold floats, as arrays of floats."""
        dtype = to.form[1]
        if dtype.kind == "c" or dtype.itemsize in ((4, 8) if to.slot.packing else (2, 4, 8)):
            floats = dtype if dtype.kind == "c" else np.dtype(f"f{dtype.itemsize}")
            yield _typed(to, floats), source and _typed(source, floats)
        elif not to.slot.packing:
            yield to, source  # `gradient_in` refuses it


class ElementCopy(Assignment):
    def repeat(self, leaves: Sequence[Any]) -> None:
        to, source = leaves
        if 1 in self.arrays:
            copying.copy(to, source)
        else:  # a real number is given as its bits, in a signed int
            copying.fill(to, np.array(source).astype(to.dtype)[()])


class ByteCopy(Assignment):
    """A `Transfer`. Both leaves are rows of bytes.

    An upload's leaf 1 is a copy of what arrived, which a tape keeps if it may have to repeat it.
    """

    def repeat(self, leaves: Sequence[Any]) -> None:
        to, source = leaves
        Transfer(to.storage, to.offset, source.storage, source.offset, to.shape[0]).queue()

    def floats(self, to: SlotPlace, source: SlotPlace | None, shadow: Shadow) -> Iterator[Pair]:
        packing = to.slot.packing
        if not packing and any(each % shadow.size for each in (to.offset, to.nbytes)):
            raise Error(f"there is no gradient through this work: {AS_BITS}")
        for dtype, shape, strides, shift in (
            _fields_in(packing, to.offset, to.nbytes) if packing else [_row(shadow.size, to.nbytes)]
        ):
            written, read = (
                each
                and SlotPlace(
                    each.slot, (each.form[0], dtype, strides, None, -1, shape), each.offset + shift
                )
                for each in (to, source)
            )
            assert written
            yield written, read


def _row(size: int, nbytes: int) -> tuple[np.dtype[Any], Any, Any, int]:
    return np.dtype(f"f{size}"), (nbytes // size,), (size,), 0


def _fields_in(packing: Packing, offset: int, nbytes: int) -> Iterator[tuple[Any, Any, Any, int]]:
    """The floats in some dense bytes of records: those of whole records, or a part of one field."""
    stride = packing.places[0].record_stride
    if packing.layout == "aos" and not (offset % stride or nbytes % stride):
        for dtype, shape, strides, shift, _, _ in packing.places:
            if is_inexact(dtype):
                yield dtype, (nbytes // stride, *shape), (stride, *strides), shift
        return
    start = offset % stride if packing.layout == "aos" else offset
    field = max((e for e in packing.places if e.offset <= start), key=lambda each: each.offset)
    if is_inexact(field.dtype):
        yield _row(part_size(field.dtype), nbytes)


def _typed(place: SlotPlace, dtype: np.dtype[Any]) -> SlotPlace:
    device, _, *rest = place.form
    return place._replace(form=(device, dtype, *rest))  # type: ignore[arg-type]


def _is_twin(to: SlotPlace, source: SlotPlace) -> bool:
    """Whether one whole allocation is copied to another, so that its shadow can change hands."""
    are_alike = to[1:] == source[1:] and to.slot.packing is source.slot.packing
    return are_alike and to.is_whole and source.is_whole


class Crossing(Assignment):
    """Follows the upload by which an array has come from another device."""

    def writes_of(self, leaves: Sequence[Any]) -> Mapping[int, Write]:
        return {}

    def floats(self, to: SlotPlace, source: SlotPlace | None, shadow: Shadow) -> Iterator[Pair]:
        yield to, source


class Succession(Work):
    """Leaf 0 is the allocation of leaf 1 under a new slot, whose contents count as given.

    With a `problem`, they have changed in a way that has no adjoint. They may then depend on any of
    the `count` leaves, or if that is None, on anything.
    """

    def __init__(self, count: int | None = 2, problem: str = "") -> None:
        self.flows = ((0, range(1, count) if count else None),)
        self._problem, self.may_refuse = problem, bool(problem)

    def reverse(self, step: TapeStep, sweep: GradientSweep) -> None:
        if shadow := sweep.shadows.pop(step.leaves[0].slot, None):
            if self._problem:
                raise Error(f"{self._problem}{step.origin}")
            sweep.shadows[step.leaves[1].slot] = shadow


class Untracked(Work):
    """Work that has no effect on any gradient."""

    def reverse(self, step: TapeStep, sweep: GradientSweep) -> None:
        pass


NOTHING = Untracked()
COPY, FILL = ElementCopy(has_source=True), ElementCopy(has_source=False)
TRANSFER, UPLOAD = ByteCopy(has_source=True), ByteCopy(has_source=False)
CROSSING, RENEWAL = Crossing(has_source=True), Succession()


def bytes_of(storage: Storage, offset: int, nbytes: int) -> Region:
    return Region(storage, BYTE, (nbytes,), (1,), offset)
