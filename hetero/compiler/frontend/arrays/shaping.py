"""Translates the functions that move elements: transposing, reshaping and joining arrays."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import numpy as np

from hetero.compiler.frontend.aggregates import views
from hetero.compiler.frontend.arrays import creation, elements
from hetero.compiler.frontend.arrays.elements import Indices, Operand
from hetero.compiler.frontend.arrays.lengths import Shape
from hetero.compiler.frontend.arrays.reductions import axes_of
from hetero.compiler.frontend.core import joins
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    NONE,
    ZERO,
    Diagnostic,
    Handler,
    Lazy,
    Number,
    Tuple,
    Value,
    View,
    is_none,
    python_int,
)
from hetero.compiler.frontend.numbers import promotion
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.signature import NumberType


def _as_it_is(context: Context, value: Value) -> Operand:
    """Return an array, without compiling in the lengths of a view."""
    return value if isinstance(value, View) else elements.as_array(context, value)


def permuted(context: Context, array: Operand, order: Sequence[int]) -> Operand:
    """Return the array whose axis `k` is the axis `order[k]` of this one."""
    if isinstance(array, Number) or list(order) == sorted(order):
        return array
    if isinstance(array, View):
        return views.permuted(array, order)
    shape = tuple(elements.shape_of(array)[each] for each in order)
    places = [order.index(each) for each in range(len(order))]
    return elements.rearranged(context, array, shape, lambda k: tuple(k[each] for each in places))


def transpose(context: Context, a: Value, /, *given: Value, axes: Value = NONE) -> Value:
    array = _as_it_is(context, a)
    rank, axes = len(elements.shape_of(array)), _one_or_many(given) if given else axes
    order = axes_of(context, axes, rank)
    if len(order) != rank:
        raise Diagnostic(f"a transpose of an array with {rank} axes has to name them all.")
    return permuted(context, array, order[::-1] if is_none(axes) else order)


def _swapaxes(context: Context, a: Value, /, axis1: Value, axis2: Value) -> Value:
    array = _as_it_is(context, a)
    order = list(range(len(elements.shape_of(array))))
    (first,), (second,) = (axes_of(context, each, len(order)) for each in (axis1, axis2))
    order[first], order[second] = second, first
    return permuted(context, array, order)


def _one_or_many(given: tuple[Value, ...]) -> Value:
    """Methods take a shape or axes in one tuple, or as separate arguments."""
    return given[0] if len(given) == 1 else Tuple(given)


def _reshape(context: Context, a: Value, /, *given: Value, shape: Value = NONE) -> Value:
    array, shape = elements.as_array(context, a), _one_or_many(given) if given else shape
    size = elements.size_of(context, elements.shape_of(array))
    wanted = [
        views.as_index(context, e) for e in (shape.items if isinstance(shape, Tuple) else [shape])
    ]
    others = [python_int(each) for each in wanted if each != integer(-1)]
    atoms = list(creation.shape_given(context, Tuple(tuple(others))))
    if len(atoms) < len(wanted) - 1:
        raise Diagnostic("only one length of a shape can be -1.")
    if len(atoms) < len(wanted):
        rest = context.emit("floor_divide", size, elements.size_of(context, atoms))
        atoms.insert(wanted.index(integer(-1)), rest)
    elements.matched(context, size, elements.size_of(context, atoms))
    return reshaped(context, array, tuple(atoms))


def reshaped(context: Context, array: Operand, shape: Shape) -> Operand:
    old = elements.shape_of(array)
    if old == shape:
        return array
    if isinstance(array, View) and len(old) == 1:
        strides = [elements.size_of(context, shape[axis + 1 :]) for axis in range(len(shape))]
        return views.split(context, array, shape, strides)
    if isinstance(array, Number):
        return elements.build(context, shape, lambda _: promotion.strong(array))

    def source(indices: Indices) -> Indices:
        flat: ir.Atom = integer(0)
        for length, index in zip(shape, indices, strict=True):
            flat = context.emit("add", context.emit("multiply", flat, length), index)
        found = []
        for length in reversed(old[1:]):
            found.append(context.emit("mod", flat, length))
            flat = context.emit("floor_divide", flat, length)
        return flat, *reversed(found)

    return elements.rearranged(context, array, shape, source)


def ravel(context: Context, a: Value, /) -> Operand:
    array = elements.as_array(context, a)
    return reshaped(context, array, (elements.size_of(context, elements.shape_of(array)),))


def _flatten(context: Context, a: Value, /) -> Value:
    return creation.made(elements.copied(context, ravel(context, a)))


def _diagonal(context: Context, a: Value, /, offset: Value = ZERO) -> Value:
    array, shift = elements.as_array(context, a), views.as_index(context, offset)
    if isinstance(array, Number) or len(shape := elements.shape_of(array)) != 2:
        raise Diagnostic("a diagonal is that of a matrix. Index the array down to two axes.")
    starts = [context.emit("maximum", each, 0) for each in (context.emit("negative", shift), shift)]
    rows, columns = (context.emit("subtract", *each) for each in zip(shape, starts, strict=True))
    length = context.emit("maximum", context.emit("minimum", rows, columns), 0)
    return elements.rearranged(
        context, array, (length,), lambda k: tuple(context.emit("add", each, *k) for each in starts)
    )


def _arrays_in(context: Context, arrays: Value) -> tuple[Value, ...]:
    if not isinstance(arrays, Tuple) or not arrays.items:
        raise Diagnostic("this takes a tuple or a list of arrays, as in np.stack((a, b)).")
    return arrays.items


def _stack(context: Context, arrays: Value, /, axis: Value = ZERO) -> Value:
    array = elements.stacked(context, _arrays_in(context, arrays))
    order = list(range(1, len(elements.shape_of(array))))
    order.insert(axes_of(context, axis, len(order) + 1)[0], 0)
    return creation.made(permuted(context, array, order))


def _concatenate(context: Context, arrays: Value, /, axis: Value = ZERO) -> Value:
    parts = [elements.operand(context, each) for each in _arrays_in(context, arrays)]
    shapes = list(map(elements.shape_of, parts))
    if len(set(map(len, shapes))) > 1 or is_none(axis):
        raise Diagnostic("np.concatenate takes one axis, and arrays with the same number of axes.")
    (along,) = axes_of(context, axis, len(shapes[0]))
    ends = list(accumulate((each[along] for each in shapes), partial(context.emit, "add")))
    sides = enumerate(zip(*shapes, strict=True))
    shape = tuple(ends[-1] if n == along else elements.matched(context, *each) for n, each in sides)
    type = promotion.promoted(
        context, [Number(NumberType(elements.type_of(e).dtype), ()) for e in parts]
    )

    def from_part(number: int, indices: Indices) -> Number:
        def here() -> Number:
            index = context.emit(
                "subtract", indices[along], ends[number - 1] if number else integer(0)
            )
            own = (*indices[:along], index, *indices[along + 1 :])
            return promotion.cast(context, elements.element(context, parts[number], own), type)

        if number == len(parts) - 1:
            return here()
        is_here = context.emit("less", indices[along], ends[number])
        return views.as_number(
            context, joins.choose(context, is_here, here, partial(from_part, number + 1, indices))
        )

    return creation.made(elements.build(context, shape, partial(from_part, 0)))


def _size(context: Context, a: Value, /, axis: Value = NONE) -> Value:
    shape = elements.shape_of(a if isinstance(a, Lazy) else elements.as_array(context, a))
    return python_int(
        elements.size_of(context, [shape[e] for e in axes_of(context, axis, len(shape))])
    )


def shape_tuple(context: Context, a: Value, /) -> Tuple:
    return Tuple(tuple(map(python_int, elements.shape_of(_as_it_is(context, a)))))


METHODS: dict[str, Handler] = {
    "transpose": transpose,
    "swapaxes": _swapaxes,
    "reshape": _reshape,
    "ravel": ravel,
    "diagonal": _diagonal,
}
HANDLERS: dict[object, Handler] = {
    **{getattr(np, name): handler for name, handler in METHODS.items()},
    np.stack: _stack,
    np.concatenate: _concatenate,
    np.size: _size,
    np.shape: shape_tuple,
    np.ndim: lambda context, a, /: python_int(len(shape_tuple(context, a).items)),
}
METHODS["flatten"] = _flatten
