"""Translates the functions that make an array: `np.zeros`, `np.array` and their kin."""

from functools import partial

import numpy as np

from hetero.compiler.frontend.aggregates import views
from hetero.compiler.frontend.arrays import elements, elementwise, lengths, memory, storing
from hetero.compiler.frontend.arrays.elements import Indices, Operand
from hetero.compiler.frontend.arrays.lengths import Shape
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
    Vector,
    View,
    is_none,
    python_int,
)
from hetero.compiler.frontend.numbers import casts, promotion
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.signature import NumberType
from hetero.language import vectors


def made(array: Operand) -> Operand:
    """Mark an array as one that all its names share, as in NumPy. See `ownership.py`."""
    return array._replace(is_computed=False) if isinstance(array, Vector | Lazy) else array


def _type(context: Context, dtype: Value, otherwise: NumberType) -> NumberType:
    return (
        context.derived_type(otherwise.dtype)
        if is_none(dtype)
        else casts.named_dtype(context, dtype)
    )


def shape_given(context: Context, shape: Value) -> Shape:
    """Return a `shape` argument, with each length that the launch decides compiled in."""
    atoms = [
        views.as_index(context, e) for e in (shape.items if isinstance(shape, Tuple) else [shape])
    ]
    counts = [lengths.constant(context, each, lengths.MOST_IN_MEMORY) for each in atoms]
    if any(each is not None and each < 0 for each in counts):
        raise Diagnostic("an array cannot have a negative length.")
    pairs = zip(atoms, counts, strict=True)
    return tuple(_not_negative(context, atom) if n is None else integer(n) for atom, n in pairs)


def _not_negative(context: Context, length: ir.Atom) -> ir.Atom:
    if context.signature.checked:
        failure = context.failure(ValueError, "an array cannot have the length {value}")
        context.fail_if(context.emit("less", length, 0), failure, length, length)
    return length


def _filled(context: Context, shape: Shape, value: Value, type: NumberType) -> Value:
    given = elements.copied(context, elements.operand(context, value), type)
    shape = storing.fitted(context, shape, elements.shape_of(given))
    array = made(elements.build(context, shape, elementwise.stretched(context, given, shape)))
    # Such an array is made to be written, so it goes to memory without a second translation.
    is_kept = (
        isinstance(array, Lazy) and lengths.numbers_in(shape) and lengths.room_for(context, shape)
    )
    return memory.kept(context, array, "") if is_kept and isinstance(array, Lazy) else array


def _full(context: Context, shape: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    type = _type(context, dtype, elements.type_of(elements.as_array(context, fill_value)))
    return _filled(context, shape_given(context, shape), fill_value, type)


def _of_number(number: int, context: Context, shape: Value, dtype: Value = NONE) -> Value:
    type = _type(context, dtype, NumberType(np.dtype(float)))
    return _filled(context, shape_given(context, shape), python_int(number), type)


def _full_like(context: Context, a: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    like = elements.as_array(context, a)
    type = _type(context, dtype, elements.type_of(like))
    return _filled(context, elements.shape_of(like), fill_value, type)


def _like(number: int, context: Context, a: Value, /, dtype: Value = NONE) -> Value:
    return _full_like(context, a, python_int(number), dtype)


def _eye(
    context: Context,
    N: Value,  # noqa: N803
    M: Value = NONE,  # noqa: N803
    k: Value = ZERO,
    dtype: Value = NONE,
) -> Value:
    shape = shape_given(context, Tuple((N, N if is_none(M) else M)))
    type, shift = _type(context, dtype, NumberType(np.dtype(float))), views.as_index(context, k)

    def compute(indices: Indices) -> Number:
        is_one = context.emit("equal", context.emit("add", indices[0], shift), indices[1])
        return promotion.cast(context, Number(promotion.NUMPY_BOOL, (is_one,)), type)

    return made(elements.build(context, shape, compute))


def _array(context: Context, a: Value, /, dtype: Value = NONE) -> Value:
    type = None if is_none(dtype) else casts.named_dtype(context, dtype)
    if isinstance(a, Tuple):
        return made(elements.stacked(context, a.items, type))
    array = elements.operand(context, a)
    return made(elements.copied(context, array, _type(context, dtype, elements.type_of(array))))


def _asarray(context: Context, a: Value, /, dtype: Value = NONE) -> Value:
    if elements.is_array(a) and elements.type_of(a) == _type(context, dtype, elements.type_of(a)):
        return a if isinstance(a, View) else made(a)
    return _array(context, a, dtype)


def _astype(context: Context, a: Value, /, dtype: Value) -> Value:
    return elements.copied(context, elements.operand(context, a), casts.named_dtype(context, dtype))


def _copy(context: Context, a: Value, /) -> Value:
    return elements.copied(context, elements.operand(context, a))


def _vector(context: Context, /, *given: Value, dtype: Value = NONE) -> Value:
    if not 2 <= len(given) <= lengths.LONGEST_SIDE:
        raise Diagnostic(f"ht.vector takes 2 to {lengths.LONGEST_SIDE} numbers, not {len(given)}.")
    numbers = views.as_numbers(context, given)
    if is_none(dtype):
        return elements.of_one_type(context, numbers)
    type = casts.named_dtype(context, dtype)
    return Vector(tuple(promotion.cast(context, each, type) for each in numbers))


_NUMBERS = {"zeros": 0, "ones": 1, "empty": 0}
METHODS: dict[str, Handler] = {"astype": _astype, "copy": _copy}
HANDLERS: dict[object, Handler] = {
    **{getattr(np, name): partial(_of_number, each) for name, each in _NUMBERS.items()},
    **{getattr(np, f"{name}_like"): partial(_like, each) for name, each in _NUMBERS.items()},
    np.full: _full,
    np.full_like: _full_like,
    np.eye: _eye,
    np.identity: lambda context, n, dtype=NONE: _eye(context, n, dtype=dtype),
    np.array: _array,
    np.asarray: _asarray,
    np.astype: _astype,
    np.copy: _copy,
    vectors.vector: _vector,
}
