"""The gradients of one call of `tape.gradient`, on their way back through the steps.

The gradient by an allocation is another allocation with the same layout, its *shadow*. So a view,
a field of records or a complex array finds its gradient where it finds its elements. The gradients
of float16 and bfloat16 are float32, with every distance doubled.
"""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from hetero.arrays.array import Array
from hetero.compiler.gradients.interface import Margins
from hetero.compiler.signature import is_half
from hetero.gradients.history import Rewinder, copy_of
from hetero.gradients.steps import SlotPlace, TapeSlot, TapeStep
from hetero.language.atomics import atomic_add
from hetero.language.errors import Error
from hetero.language.ids import global_id
from hetero.primitives import copying
from hetero.runtime.arguments.overlaps import overlaps_itself
from hetero.runtime.kernel import kernel
from hetero.runtime.memory.storage import Form, Region, Storage, byte_bounds, part_size, region_of

_SINGLE, _WORD, _BYTE = map(np.dtype, ("f4", "u4", "u1"))

AS_BITS = (
    "floats are read or written as numbers of another type there, through a view, and bits have "
    "no gradient. Convert with astype, or use ht.stop_gradient before the view."
)


class Shadow(NamedTuple):
    storage: Storage
    size: int  # the bytes of each float in the allocation. Records have sizes of their own.
    is_seed: bool = False  # it is the user's own array, which must be copied before any write


class StaleBox(NamedTuple):
    array: SlotPlace
    box: SlotPlace
    margins: Margins


def is_inexact(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "fc" or is_half(dtype)


class GradientSweep:
    def __init__(self, steps: Sequence[TapeStep], inputs: Iterable[TapeSlot]) -> None:
        self.shadows: dict[TapeSlot, Shadow] = {}  # a gradient that is all zeros has none
        # Boxes of shadows that are to be cleared. The next adjoint may overwrite one instead.
        self.stale: dict[TapeSlot, StaleBox] = {}
        self.rewinder, self.now = Rewinder(), len(steps)
        self.shown: dict[str, None] | None = None  # for `tape.source`, the code of the kernels
        self.backend: str | None = None
        # The step from which each allocation varies with the inputs. No other gets a gradient.
        self.since = since = dict.fromkeys(inputs, -1)
        for number, step in enumerate(steps):
            leaves = step.leaves
            for written, sources in step.work.flows:
                slot = leaves[written].slot
                if slot not in since and (
                    sources is None or any(leaves[e].slot in since for e in sources)
                ):
                    since[slot] = number

    def is_varied(self, slot: TapeSlot) -> bool:
        """Whether it varies with the inputs before the present step."""
        return self.since.get(slot, self.now) < self.now

    def run(self, steps: Sequence[TapeStep], start: int, stop: int) -> None:
        for self.now in range(stop - 1, start - 1, -1):
            step = steps[self.now]
            if self.stale and not step.work.takes_stale_boxes:
                for each in step.leaves:
                    if isinstance(each, SlotPlace):
                        self.clear(each.slot)
            step.work.reverse(step, self)

    def clear(self, slot: TapeSlot) -> None:
        """Zero the stale box of a shadow, if it has one."""
        if stale := self.stale.pop(slot, None):
            copying.fill(self.gradient(stale.box), 0)

    def gradient(self, place: SlotPlace) -> Region:
        """The array's gradient, to add to."""
        if (shadow := self.shadows.get(place.slot)) is None:
            shadow = self.shadows[place.slot] = zero_shadow(place)
        elif shadow.is_seed:
            shadow = self.shadows[place.slot] = writable(shadow)
        return gradient_in(shadow, place)

    def sow(self, output: SlotPlace, seed: Region) -> None:
        """Add a seed to the gradient by an output. One with the same layout is not copied."""
        size, slot = part_size(seed.dtype), output.slot
        is_alike = seed.form[:4] == output.form[:4] and seed.storage.nbytes == slot.nbytes
        is_plain = seed.is_dense and not (
            seed.offset or size == 2 or slot.packing or seed.storage.packing
        )
        if is_alike and is_plain and output.is_whole and slot not in self.shadows:
            self.shadows[slot] = Shadow(seed.storage, size, is_seed=True)
        else:
            self.add(output, seed)

    def add(self, place: SlotPlace, terms: Region) -> None:
        """Add to an array's gradient. The first terms for a whole allocation are only copied."""
        if place.slot in self.shadows or not place.is_whole or not place.is_dense:
            add_into(self.gradient(place), terms)
        else:
            self.shadows[place.slot] = shadow = unset_shadow(place)
            copying.copy(gradient_in(shadow, place), terms)


def writable(shadow: Shadow) -> Shadow:
    return Shadow(copy_of(shadow.storage), shadow.size) if shadow.is_seed else shadow


def unset_shadow(place: SlotPlace) -> Shadow:
    size = part_size(place.form[1])
    return Shadow(place.slot.allocate(2 if size == 2 and not place.slot.packing else 1), size)


def zero_shadow(place: SlotPlace) -> Shadow:
    storage = (shadow := unset_shadow(place)).storage
    unit = _BYTE if storage.nbytes % 4 else _WORD
    if count := storage.nbytes // unit.itemsize:
        copying.fill(Region(storage, unit, (count,), (unit.itemsize,)), 0)
    return shadow


def gradient_in(shadow: Shadow, place: SlotPlace) -> Region:
    slot, form, offset = place
    if form[1].itemsize == shadow.size > 2 and form[1].kind != "c":  # the usual case
        return place.within(shadow.storage)
    size = part_size(form[1])
    if size != shadow.size and not slot.packing:
        raise Error(f"there is no gradient through this work: {AS_BITS}")
    if size != 2:
        return place.within(shadow.storage)
    if slot.packing:
        raise Error(f"a field of {form[1]} in records has no gradient. Make that field float32.")
    return SlotPlace(slot, _widened(form), 2 * offset).within(shadow.storage)


@lru_cache(maxsize=1024)
def _widened(form: Form) -> Form:
    device, _, strides, blocks, _, shape = form
    return device, _SINGLE, tuple(2 * each for each in strides), blocks, -1, shape


def add_into(to: Region, terms: Region) -> None:
    """Do `to += terms`. Where elements of `to` share their memory, it gets the terms of all."""
    if 0 in to.shape:
        return
    axes = tuple(k for k, stride in enumerate(to.strides) if not stride and to.shape[k] > 1)
    target, addend = Array(to), Array(terms)
    if axes:
        target = target[tuple(slice(1 if k in axes else None) for k in range(len(to.shape)))]
        addend = addend.sum(axes, keepdims=True)
    if not overlaps_itself(region_of(target)):
        target += addend
        return
    for part in ("real", "imag")[: 1 + (to.dtype.kind == "c")]:  # atomics take real numbers
        _add_overlapping(region_of(getattr(target, part)), getattr(addend, part))


def _add_overlapping(to: Region, terms: Array) -> None:
    """As for a sliding window."""
    size, (low, high) = to.dtype.itemsize, byte_bounds(to)
    flat = Array(to.like(to.dtype, ((high - low) // size,), (size,), low))
    steps = tuple(each // size for each in to.strides)
    _add_at_offsets[math.prod(to.shape)](flat, -low // size, to.shape, steps, terms.reshape(-1))


@kernel
def _add_at_offsets(flat: Any, offset: int, shape: Any, steps: Any, terms: Any) -> None:
    rest = global_id()
    for length, step in zip(shape[::-1], steps[::-1], strict=True):
        offset += rest % length * step
        rest //= length
    atomic_add(flat, offset, terms[global_id()])
