"""Makes local and private arrays, and copies other arrays into private ones."""

from typing import Any

import numpy as np

from hetero.compiler.frontend.aggregates import views
from hetero.compiler.frontend.arrays import elements, lengths, traversal
from hetero.compiler.frontend.arrays.elements import Indices
from hetero.compiler.frontend.arrays.lengths import Shape
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    NONE,
    Array,
    Diagnostic,
    Lazy,
    Value,
    View,
    whole_view,
)
from hetero.compiler.frontend.library import building
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.signature import NumberType


def allocate(
    context: Context, space: str, name: str, dtype: np.dtype[Any], shape: tuple[int, ...]
) -> View:
    type = NumberType(dtype)
    buffer = ir.scratch(name, type.stored, shape + (2,) * (type.kind == "c"), space)
    context.scratch.append(buffer)
    return whole_view(buffer, dtype, tuple(map(integer, shape)))


def require_room(context: Context, shape: Shape, why: str) -> tuple[int, ...]:
    if room := lengths.room_for(context, shape):
        return room
    raise Diagnostic(
        f"{why}, so each work-item has to keep all of it. That takes an array of at most "
        f"{lengths.MOST_IN_MEMORY:,} elements, whose lengths have a bound at the launch, as those "
        "of a[i] or a[k : k + n] do. Slice it, or store it in an array argument and use that."
    )


def check_room(context: Context, shape: Shape, room: tuple[int, ...]) -> None:
    for length, most in zip(shape, room, strict=True):
        if isinstance(length, ir.Variable):
            message = "a length of {value} is more than the {last} that this was compiled for"
            context.require_at_most(length, integer(most), message)


def kept(context: Context, array: Array, why: str) -> View:
    """Copy an array to new private memory. `why` is the start of the error if it is too large."""
    if isinstance(array, Lazy) and array.selection:
        picked = context.inline(building.masked, *array.selection)
        assert isinstance(picked, View)
        return picked
    room = require_room(context, elements.shape_of(array), why)
    name, dtype = context.assigning or "array", elements.type_of(array).dtype
    return copied_into(context, allocate(context, "private", name, dtype, room), array)


def copied_into(context: Context, room: View, array: Array) -> View:
    """Copy an array to the start of a private one, and return the part that it fills."""
    shape, most = elements.shape_of(array), lengths.numbers_in(room.shape)
    assert most
    check_room(context, shape, most)
    fill(context, room, array, shape)
    return room._replace(shape=shape)


def fill(context: Context, room: View, array: Array, shape: Shape) -> None:
    """Copy an array of this shape to a view that is large enough, and shares no element with it."""

    def copy(indices: Indices, state: Value = NONE) -> Value:
        number = elements.element(context, array, indices)
        views.store(context, views.at(context, room, indices), number)
        return state

    if traversal.is_unrolled(shape):
        for indices in traversal.every_index(shape):
            copy(indices)
    else:
        traversal.traverse(context, shape, copy)
