"""The table of NumPy's functions on arrays, and that of the arrays' methods."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hetero.compiler.frontend.aggregates import views
from hetero.compiler.frontend.arrays import (
    creation,
    elements,
    elementwise,
    lengths,
    memory,
    products,
    reductions,
    shaping,
    sorting,
    storing,
)
from hetero.compiler.frontend.core import ownership
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    NONE,
    Diagnostic,
    Handler,
    Instance,
    Lazy,
    Maybe,
    Number,
    Record,
    Static,
    Tuple,
    Value,
    Vector,
    View,
    describe,
    expect_count,
    holding,
    python_bool,
    vector_shape,
)
from hetero.compiler.frontend.library import (
    algebra,
    building,
    decompositions,
    intrinsics,
    ordering,
    statistics,
)
from hetero.compiler.frontend.numbers import promotion
from hetero.compiler.frontend.numbers.ufuncs import stopped
from hetero.compiler.ir.builder import integer
from hetero.language.gradients import stop_gradient

_LARGEST_MATRIX = 8
_ROUTINES: dict[Any, Callable[..., Any]] = {
    getattr(owner, name): getattr(module, name)
    for owner, module in (
        (np, statistics), (np, building), (np, ordering), (np, algebra),
        (np.linalg, algebra), (np.linalg, decompositions),
    )
    for name in module.__all__
    if hasattr(owner, name)
}  # fmt: skip


def _inlined(routine: Any, context: Context, /, *values: Value, **keywords: Value) -> Value:
    return context.inline(routine, *values, **keywords)


def _called(function: Any, context: Context, /, *values: Value, **keywords: Value) -> Value:
    return context.call(Static(function), *values, **keywords)


def _in_memory(array: Value) -> View:
    """Return an array that a method is about to change."""
    if isinstance(array, Vector | Lazy):
        raise ownership.written(array)
    assert isinstance(array, View)
    return array


def _fill(context: Context, a: Value, value: Value, /) -> Value:
    storing.store(context, _in_memory(a), views.as_number(context, value))
    return NONE


def _sort(context: Context, a: Value, /, *values: Value, **keywords: Value) -> Value:
    storing.store(context, _in_memory(a), _called(np.sort, context, a, *values, **keywords))
    return NONE


def _where(context: Context, condition: Value, /, *sides: Value) -> Value:
    if not sides:
        return context.inline(building.nonzero, condition)
    expect_count(3, "np.where", (condition, *sides))
    return elementwise.where(context, condition, *sides)


def _at(context: Context, a: Value, k: Value, /) -> Value:
    return elements.element(context, elements.as_array(context, a), (views.as_index(context, k),))


def _put(context: Context, a: View, k: Value, value: Value, /) -> Value:
    views.store(context, views.at(context, a, [views.as_index(context, k)]), value)
    return NONE


def _writable(context: Context, a: Value, why: Static, /) -> Value:
    array = elements.as_array(context, a)
    assert elements.is_array(array)
    return memory.kept(context, array, why.object)


def _each(context: Context, function: Static, x: Value, /, *others: Value) -> Value:
    return elementwise.elementwise(
        context, lambda each: context.inline(function.object, each, *others), x
    )


def _small(context: Context, a: Value, /) -> Value:
    array: Value = elements.operand(context, a)
    if isinstance(array, View | Lazy):
        usual = [lengths.likely(context, each) or 0 for each in array.shape]
        array = (
            elements.in_registers(context, array)
            if elements.is_small(list(map(integer, usual)))
            else array
        )
    if not isinstance(array, Vector) or max(vector_shape(array)) > _LARGEST_MATRIX:
        raise Diagnostic(
            f"np.linalg takes matrices of up to {_LARGEST_MATRIX} by {_LARGEST_MATRIX} here, "
            f"whose shape is known while compiling. This is {describe(array)}: index or slice it."
        )
    return array


def _stop_gradient(context: Context, x: Value, /) -> Value:
    if isinstance(x, Tuple | Instance | Record):
        return holding(x, [_stop_gradient(context, each) for each in x.items])
    if not (isinstance(x, Number) or elements.is_array(x)):
        return x
    return elementwise.elementwise(
        context, lambda e: stopped(context, views.as_number(context, e)), x
    )


def _differentiate_as(context: Context, x: Value, like: Value, /) -> Value:
    def one(*values: Value) -> Value:
        value, model = views.as_numbers(context, values)
        parts = promotion.cast(context, model, value.type).parts
        return Number(value.type, tuple(map(context.differentiate_as, value.parts, parts)))

    return elementwise.elementwise(context, one, x, like)


HANDLERS: dict[object, Handler] = {
    **creation.HANDLERS,
    **products.HANDLERS,
    **reductions.HANDLERS,
    **shaping.HANDLERS,
    **sorting.HANDLERS,
    **{function: partial(_inlined, routine) for function, routine in _ROUTINES.items()},
    np.where: _where,
    stop_gradient: _stop_gradient,
    intrinsics.differentiate_as: _differentiate_as,
    intrinsics.is_differentiated: lambda context: python_bool(context.is_differentiated),
    intrinsics.at: _at,
    intrinsics.put: _put,
    intrinsics.writable: _writable,
    intrinsics.each: _each,
    intrinsics.small: _small,
    intrinsics.present: lambda context, x, /: x.items[1] if isinstance(x, Maybe) else x,
}
_LIKE_FUNCTIONS = (
    "mean std var cumsum cumprod argsort searchsorted trace clip round conj conjugate take repeat"
)
METHODS: dict[str, Handler] = {
    **reductions.METHODS,
    **creation.METHODS,
    **shaping.METHODS,
    **{name: partial(_called, getattr(np, name)) for name in _LIKE_FUNCTIONS.split()},
    "dot": products.dot,
    "tolist": partial(_inlined, building.as_list),
    "fill": _fill,
    "sort": _sort,
}
