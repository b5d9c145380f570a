"""Assigns to the elements of a view. As in NumPy, the whole value is read first."""

from collections.abc import Sequence

from hetero.compiler.frontend.aggregates import views
from hetero.compiler.frontend.arrays import (
    elements,
    elementwise,
    indexing,
    lengths,
    memory,
    traversal,
)
from hetero.compiler.frontend.arrays.elements import Indices, Operand
from hetero.compiler.frontend.arrays.indexing import Selected
from hetero.compiler.frontend.arrays.lengths import Shape
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    NONE,
    Diagnostic,
    Lazy,
    Number,
    Tuple,
    Value,
    View,
)
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.walk import target, walk
from hetero.compiler.signature import NumberType

_OVERLAPS = "this reads elements that it also writes, in another order"


def store(context: Context, view: View, value: Value, keys: Sequence[views.Subscript] = ()) -> None:
    """Translate `view[...] = value`, or with `keys`, an assignment through arrays of indices."""
    if not view.shape:
        views.store(context, view, value)
        return
    view = view._replace(shape=lengths.resolved(context, view.shape))
    place = indexing.selected(context, view, keys) if keys else Selected(view.shape, lambda k: k)
    if isinstance(value, Tuple):  # each item is converted straight to the array's type
        array = elements.stacked(context, value.items, NumberType(view.dtype))
    else:
        array = elements.operand(context, value)
    shape = fitted(context, place.shape, elements.shape_of(array))

    def write(shape: Shape) -> Value:
        if traversal.is_unrolled(shape):
            _at_once(context, view, place._replace(shape=shape), array)
        else:
            _in_loops(context, view, place._replace(shape=shape), array)
        return NONE

    traversal.in_versions(context, shape, write)


def fitted(context: Context, place: Shape, given: Shape) -> Shape:
    """Return the shape of a place, after a check that a value of the given shape can fill it."""
    spare = max(len(given) - len(place), 0)
    if any(each != elementwise.ONE for each in given[:spare]):
        raise Diagnostic(
            f"an array of shape {elements.shown(given)} cannot be assigned to one of shape "
            f"{elements.shown(place)}. Index it first."
        )
    given = (elementwise.ONE,) * (len(place) - len(given)) + given[spare:]
    pairs = zip(place, given, strict=True)
    return tuple(a if b == elementwise.ONE else elements.matched(context, a, b) for a, b in pairs)


def _at_once(context: Context, view: View, place: Selected, array: Operand) -> None:
    read, every = (
        elementwise.stretched(context, array, place.shape),
        traversal.every_index(place.shape),
    )
    numbers, places = list(map(read, every)), list(map(place.source, every))
    for indices, number in zip(places, numbers, strict=True):
        views.store(context, views.at(context, view, indices), number)


def _in_loops(context: Context, view: View, place: Selected, array: Operand) -> None:
    read = elementwise.stretched(context, array, place.shape)
    if isinstance(array, View | Lazy) and _overlaps(context, view, place, read):
        read = elementwise.stretched(context, memory.kept(context, array, _OVERLAPS), place.shape)

    def step(indices: Indices, state: Value) -> Value:
        number = read(indices)
        views.store(context, views.at(context, view, place.source(indices)), number)
        return state

    traversal.traverse(context, place.shape, step)


def _overlaps(context: Context, view: View, place: Selected, read: elements.Compute) -> bool:
    """Return whether one round of the store's loop may load what another has stored.

    It cannot if on each axis the load's index is the store's, or neither of them moves.
    """
    stores: list[View] = []
    moving: set[ir.Atom | None] = set()

    def one_round(indices: Indices) -> Number:
        moving.update(indices)
        stores.append(views.at(context, view, place.source(indices)))
        return read(indices)

    statements = list(walk(elements.probe(context, len(place.shape), one_round)[1]))
    moving.update(map(target, statements))

    def agree(first: ir.Atom, second: ir.Atom) -> bool:
        is_same = lengths.terms(context, first) == lengths.terms(context, second)
        return is_same or moving.isdisjoint((first, second))

    return any(
        not all(map(agree, load.indices, source.starts))
        for load in statements
        for source in stores[0].sources
        if isinstance(load, ir.Load) and load.buffer is source.buffer
    )
