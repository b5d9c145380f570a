"""Arithmetic on vectors, which is done element by element."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from hetero.compiler.frontend.aggregates import records, rows
from hetero.compiler.frontend.aggregates.views import as_number, as_numbers
from hetero.compiler.frontend.builtins import functions
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    NONE,
    Diagnostic,
    Handler,
    Number,
    Tuple,
    Value,
    Vector,
    describe,
    is_none,
)
from hetero.compiler.frontend.numbers import arithmetic, casts, promotion
from hetero.language import vectors

_PAIRWISE = 8  # NumPy's sum keeps this many partial sums


def elementwise(context: Context, function: Callable[..., Value], *values: Value) -> Value:
    """Apply a function of numbers to each element of the vectors in `values`, with broadcasting."""
    if not any(map(rows.is_vector, values)):
        return function(*values)
    given = max((len(each.items) for each in values if isinstance(each, Vector)), default=None)
    operands = [
        rows.as_vector(context, each)
        if isinstance(each, Tuple)
        else rows.loaded(context, each, given)
        for each in values
    ]
    rank = max(map(rows.rank_of, operands))
    count = max(
        len(each.items)
        for each in operands
        if isinstance(each, Vector) and rows.rank_of(each) == rank
    )
    columns = zip(*(rows.spread(each, rank, count) for each in operands), strict=True)
    results = [elementwise(context, function, *each) for each in columns]
    if rank > 1:
        return Vector(tuple(results))
    if isinstance(results[0], Tuple):  # a function such as divmod gives a tuple of vectors
        by_place = zip(*(each.items for each in results if isinstance(each, Tuple)), strict=True)
        return Tuple(tuple(_gathered(context, each) for each in by_place))
    return _gathered(context, results)


def works_on_vectors(function: Any) -> bool:
    is_cast = isinstance(function, type) and issubclass(function, np.generic)
    others = (abs, pow, divmod, np.clip, np.round, np.around, np.real, np.imag)
    return is_cast or isinstance(function, np.ufunc) or any(function is each for each in others)


def with_type_of(context: Context, old: Vector, new: Value) -> Vector:
    """Convert the result of `old += x` to the type of `old`, as NumPy does for an array."""
    if isinstance(old.items[0], Vector) and isinstance(new, Vector):
        pairs = zip(old.items, new.items, strict=False)
        return Vector(tuple(with_type_of(context, *pair) for pair in pairs))
    items, type = rows.as_vector(context, new).items, old.items[0].type
    if type.weak:
        return Vector(items)
    if not np.can_cast(items[0].type.dtype, type.dtype, "same_kind") or len(items) > len(old.items):
        raise Diagnostic(
            f"{describe(new)} cannot update {describe(old)} in place. Write v = v + x."
        )
    return Vector(tuple(promotion.cast(context, each, type) for each in items))


def _gathered(context: Context, values: Sequence[Value]) -> Vector:
    return rows.of_one_type(context, as_numbers(context, values))


def _vector(context: Context, /, *elements: Value, dtype: Value = NONE) -> Value:
    if not 2 <= len(elements) <= rows.LONGEST_VECTOR:
        raise Diagnostic(
            f"ht.vector takes 2 to {rows.LONGEST_VECTOR} numbers, not {len(elements)}."
        )
    if is_none(dtype):
        return _gathered(context, elements)
    type = casts.named_dtype(context, dtype)
    return Vector(
        tuple(promotion.cast(context, as_number(context, each), type) for each in elements)
    )


def _astype(context: Context, a: Value, /, dtype: Value) -> Value:
    type = casts.named_dtype(context, dtype)
    items = rows.as_vector(context, a).items
    return Vector(tuple(promotion.cast(context, each, type) for each in items))


def _operator(context: Context, name: str) -> Callable[[Number, Number], Number]:
    return lambda *pair: as_number(context, arithmetic.operate(context, name, *pair))


def _widened(context: Context, a: Value) -> list[Number]:
    items = rows.as_vector(context, a).items
    if items[0].type.weak:
        return list(items)
    return [promotion.for_summing(context, each) for each in items]


def _sum(context: Context, a: Value, /) -> Value:
    """Add the elements in NumPy's order, so that `precision="exact"` gives the same bits."""
    items, add = _widened(context, a), _operator(context, "add")
    if whole := len(items) // _PAIRWISE * _PAIRWISE:
        sums = [reduce(add, items[place:whole:_PAIRWISE]) for place in range(_PAIRWISE)]
        while len(sums) > 1:
            sums = list(map(add, sums[::2], sums[1::2]))
        items = sums + items[whole:]
    return reduce(add, items)


def _product(context: Context, a: Value, /) -> Value:
    return reduce(_operator(context, "multiply"), _widened(context, a))


def _folded(ufunc: np.ufunc, context: Context, a: Value, /) -> Value:
    items: Sequence[Value] = rows.as_vector(context, a).items
    return reduce(partial(functions.HANDLERS[ufunc], context), items[1:] or items, items[0])


def dot(context: Context, a: Value, b: Value, /) -> Value:
    first, second = (rows.as_vector(context, each).items for each in (a, b))
    if len(first) != len(second):
        raise Diagnostic(f"`@` needs vectors of one length, not {len(first)} and {len(second)}.")
    return reduce(_operator(context, "add"), map(_operator(context, "multiply"), first, second))


METHODS: dict[str, Handler] = {
    "sum": _sum,
    "prod": _product,
    "min": partial(_folded, np.minimum),
    "max": partial(_folded, np.maximum),
    "any": partial(_folded, np.logical_or),
    "all": partial(_folded, np.logical_and),
    "dot": dot,
    "astype": _astype,
    "copy": lambda context, a, /: records.copy(context, a),
}
HANDLERS: dict[object, Handler] = {
    vectors.vector: _vector,
    np.matmul: dot,
    **{getattr(np, name): handler for name, handler in METHODS.items()},
}
