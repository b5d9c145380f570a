"""Finds the arrays of a launch that are shifted views of one array, such as u[1:] and u[:-1].

An adjoint cannot write two arrays that overlap. So it gets the gradient of the whole array once,
and adds each view's start to its indices. An expression's slices are then an ordinary stencil.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from hetero.backends.interface import Shape
from hetero.gradients.kernels.adjoint_launches import outline
from hetero.gradients.steps import SlotPlace
from hetero.runtime.arguments.overlaps import overlaps_itself
from hetero.runtime.memory.storage import Form, byte_bounds, form_of_view, region_of


class EnclosingView(NamedTuple):
    form: Form
    shift: int  # the bytes from the first view's first element to its own
    low: int  # and to where its bytes start and stop
    high: int
    starts: tuple[Shape, ...]  # of each view, within it


def joined_views(
    leaves: Sequence[SlotPlace], candidates: Sequence[int]
) -> Iterator[tuple[list[int], SlotPlace, tuple[Shape, ...]]]:
    """Yield each set of such leaves, with the array that holds them and their starts in it."""
    sets: dict[object, list[int]] = {}
    for leaf in candidates:
        sets.setdefault((leaves[leaf].slot, leaves[leaf].form[1:4]), []).append(leaf)
    for members in (each for each in sets.values() if len(each) > 1):
        slot, _, offset = leaves[members[0]]
        forms = tuple(leaves[each].form for each in members)
        distances = tuple(leaves[each].offset - offset for each in members)
        found = _enclosing_view(forms, distances)
        if found and offset + found.low >= 0 and offset + found.high <= slot.nbytes:
            yield members, SlotPlace(slot, found.form, offset + found.shift), found.starts


@lru_cache(maxsize=1024)
def _enclosing_view(forms: tuple[Form, ...], distances: tuple[int, ...]) -> EnclosingView | None:
    """The least array that holds all the views. `distances` count bytes from the first one."""
    _, dtype, strides, blocks, _, _ = first = forms[0]
    if blocks or 0 in strides or not first[0]:
        return None
    starts = [_as_indices(each, strides) for each in distances]
    if not all(each is not None for each in starts):
        return None
    axes = range(len(strides))
    boxes = [(start or (), form[-1]) for start, form in zip(starts, forms, strict=True)]
    lows = [min(start[k] for start, _ in boxes) for k in axes]
    shape = tuple(max(start[k] + lengths[k] for start, lengths in boxes) - lows[k] for k in axes)
    shift = sum(map(int.__mul__, lows, strides))
    inner = tuple(tuple(map(int.__sub__, start, lows)) for start, _ in boxes)
    form = form_of_view(first, dtype, shape, strides, shift)
    whole = region_of(outline(first[0], form))
    low, high = byte_bounds(whole)
    is_sound = not overlaps_itself(whole) and math.prod(shape) <= sum(
        math.prod(e[-1]) for e in forms
    )
    return EnclosingView(form, shift, shift + low, shift + high, inner) if is_sound else None


def _as_indices(distance: int, strides: Sequence[int]) -> Shape | None:
    """The short steps along the axes that go this many bytes, if there are any."""
    steps = [0] * len(strides)
    for axis in sorted(range(len(strides)), key=lambda each: -abs(strides[each])):
        steps[axis] = round(distance / strides[axis])
        distance -= steps[axis] * strides[axis]
    return None if distance else tuple(steps)
