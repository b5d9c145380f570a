"""Indexing that a `View` cannot do: of vectors and lazy arrays, and by arrays of indices."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hetero.compiler.frontend.aggregates import views
from hetero.compiler.frontend.aggregates.views import Slice, Subscript
from hetero.compiler.frontend.arrays import elements, elementwise
from hetero.compiler.frontend.arrays.elements import Indices
from hetero.compiler.frontend.arrays.lengths import Shape, resolved
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    Array,
    Diagnostic,
    Lazy,
    Static,
    Tuple,
    Value,
    View,
    describe,
    is_none,
)
from hetero.compiler.frontend.library import building
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer

_NO_MASKS = "a mask has to be the only index here. Write a[mask], or use np.where(mask, a, 0)."


class Selected(NamedTuple):
    """The elements that a subscript names. `source` maps their indices to those in the array."""

    shape: Shape
    source: Callable[[Indices], Indices]


def is_index_array(key: Subscript) -> bool:
    return not isinstance(key, Slice) and (elements.is_array(key) or isinstance(key, Tuple))


def mask_in(keys: Sequence[Subscript]) -> Array | None:
    """Return the mask, if the subscript is one array of bools."""
    match keys:
        case [key] if not isinstance(key, Slice) and elements.is_array(key):
            return key if elements.type_of(key).kind == "b" else None
    return None


def subscript(context: Context, value: Array, keys: Sequence[Subscript]) -> Value:
    if mask := mask_in(keys):
        return _picked(context, value, mask)
    array = elements.as_array(context, value)
    assert elements.is_array(array)
    shape, source = selected(context, array, keys)
    if any(map(is_index_array, keys)):  # NumPy copies
        return elements.build(context, shape, lambda k: elements.element(context, array, source(k)))
    return elements.rearranged(context, array, shape, source)


def _picked(context: Context, array: Array, mask: Array) -> Value:
    """Translate `array[mask]`. Its sum, extremes and length need no copy of its elements."""
    shapes = list(map(elements.shape_of, (array, mask)))
    if len(shapes[0]) != len(shapes[1]) or not context.frame.lines:
        return context.inline(building.masked, array, mask)
    for lengths in zip(*(resolved(context, each) for each in shapes), strict=True):
        elements.matched(context, *lengths)
    parts = tuple(elements.copied(context, elements.operand(context, e)) for e in (array, mask))
    count = views.as_index(context, context.call(Static(np.count_nonzero), parts[1]))
    readings = frozenset().union(*(each.readings for each in parts if isinstance(each, Lazy)))
    return Lazy(
        elements.type_of(array), (count,), NotImplemented, readings=readings, selection=parts
    )


def selected(context: Context, array: Array, keys: Sequence[Subscript]) -> Selected:
    whole = elements.shape_of(array)
    keys = views.expanded(array, len(whole), keys, to_the_end=True)
    lists = {n: _index_array(context, key) for n, key in enumerate(keys) if is_index_array(key)}
    common = elementwise.broadcast(context, *map(elements.shape_of, lists.values()))
    first = _place_of_lists(keys) if lists else 0
    shape: list[ir.Atom] = []
    readers: list[Callable[[Indices, Indices], ir.Atom]] = []

    def checked(axis: int, index: Value) -> ir.Atom:
        return _checked(context, array, axis, index)

    def by_slice(place: int, start: ir.Atom, step: ir.Atom) -> None:
        readers.append(
            lambda own, _: context.emit("add", start, context.emit("multiply", own[place], step))
        )

    def by_list(axis: int, read: elements.Compute) -> None:
        readers.append(lambda _, shared: checked(axis, read(shared)))

    def by_number(index: ir.Atom) -> None:
        readers.append(lambda *_: index)

    for number, key in enumerate(keys):
        if isinstance(key, Slice):
            start, step, length = views.sliced(context, whole[len(readers)], key)
            by_slice(len(shape), start, step)
            shape.append(length)
        elif is_none(key):
            shape.append(integer(1))
        elif number in lists:
            by_list(len(readers), elementwise.stretched(context, lists[number], common))
        else:
            by_number(checked(len(readers), key))

    def source(indices: Indices) -> Indices:
        end = first + len(common)
        return tuple(each(indices[:first] + indices[end:], indices[first:end]) for each in readers)

    return Selected(resolved(context, (*shape[:first], *common, *shape[first:])), source)


def _index_array(context: Context, key: Subscript) -> elements.Operand:
    assert not isinstance(key, Slice)
    array = elements.operand(context, key)
    if elements.type_of(array).kind == "b":
        raise Diagnostic(_NO_MASKS)
    return array


def _place_of_lists(keys: Sequence[Subscript]) -> int:
    """NumPy puts the axes of index arrays where those stand, or first if slices part them."""
    places = [n for n, key in enumerate(keys) if not (isinstance(key, Slice) or is_none(key))]
    return places[0] if places[-1] - places[0] == len(places) - 1 else 0


def _checked(context: Context, array: Array, axis: int, key: Value) -> ir.Atom:
    index, length = views.as_subscript(context, key), elements.shape_of(array)[axis]
    if isinstance(array, View):
        return views.checked_index(
            context, index, length, views.index_failure(context, array, axis)
        )
    if isinstance(index, ir.Constant) and isinstance(length, ir.Constant):
        if not -length.value <= index.value < length.value:
            raise Diagnostic(f"this index is out of range for {describe(array)}.")
        return integer(int(index.value % length.value))
    message = f"index {{value}} is out of bounds for axis {axis} of this array, of length {{limit}}"
    return views.checked_index(context, index, length, context.failure(IndexError, message))
