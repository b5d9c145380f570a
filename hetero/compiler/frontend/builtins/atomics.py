"""Translates `ht.atomic_add` and the other atomics."""

from collections.abc import Sequence
from functools import partial

from hetero.compiler.frontend.aggregates import views
from hetero.compiler.frontend.arrays import elements, elementwise, lengths, storing, traversal
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    NONE,
    Diagnostic,
    Handler,
    Number,
    Source,
    Tuple,
    Value,
    View,
    describe,
    is_list,
)
from hetero.compiler.frontend.numbers import promotion
from hetero.compiler.ir import nodes as ir
from hetero.compiler.signature import NumberType
from hetero.language import atomics

_OPERATIONS = {
    atomics.atomic_add: "add",
    atomics.atomic_min: "minimum",
    atomics.atomic_max: "maximum",
    atomics.atomic_and: "bitwise_and",
    atomics.atomic_or: "bitwise_or",
    atomics.atomic_xor: "bitwise_xor",
    atomics.atomic_exchange: "exchange",
}


def _place(context: Context, operation: str, array: Value, index: Value) -> View:
    """Return the elements that an atomic updates, or refuse an unsuitable array or index."""
    if not isinstance(array, View):
        raise Diagnostic(
            f"an atomic takes an array argument and an index, not {describe(array)}. "
            "Write ht.atomic_add(a, i, x), not ht.atomic_add(a[i], ...)."
        )
    is_bitwise = operation.startswith("bitwise")
    if array.dtype.kind not in ("iu" if is_bitwise else "iuf") or array.dtype.itemsize < 4:
        kinds = "integers" if is_bitwise else "integers and floats"
        raise Diagnostic(
            f"this atomic takes 32 and 64-bit {kinds}, not {array.dtype}. Use such an array."
        )
    if any(source.buffer.space == "private" for source in array.sources):
        raise Diagnostic("a private array is one work-item's, and needs no atomics. Assign to it.")
    if elements.is_array(index) or is_list(index):
        raise Diagnostic("an atomic takes one index for each axis, in a tuple. Write tuple(index).")
    return views.subscript(context, array, index.items if isinstance(index, Tuple) else [index])


def _update(context: Context, operation: str, array: Value, index: Value, *given: Value) -> Value:
    """Update an element, or each element of a row by an atomic of its own."""
    place = _place(context, operation, array, index)
    operands = [elements.operand(context, each) for each in given]
    if place.shape and all(isinstance(each, Number) for each in operands):
        raise Diagnostic(
            f"this atomic has one number for a whole row. Index every axis of {describe(array)}, "
            "or give a vector."
        )
    if not place.shape:
        return _of_element(context, operation, place, operands)
    shape = lengths.resolved(context, place.shape)
    for each in operands:
        shape = storing.fitted(context, shape, elements.shape_of(each))
    readers = [elementwise.stretched(context, each, shape) for each in operands]

    def update(indices: elements.Indices) -> Number:
        numbers = [read(indices) for read in readers]
        return _of_element(context, operation, views.at(context, place, indices), numbers)

    if elements.is_small(shape):
        return elements.build(context, shape, update)
    traversal.traverse(context, shape, lambda indices, state: (update(indices), state)[1])
    return NONE


def _of_element(context: Context, operation: str, element: View, given: Sequence[Value]) -> Number:
    type = NumberType(element.dtype)
    atoms = [promotion.cast(context, views.as_number(context, each), type).atom for each in given]

    def update(source: Source) -> Value:
        views.check_writable(context, source.buffer)
        old = ir.Variable("old", type.part)
        context.add(ir.Atomic(source.buffer, source.starts, operation, tuple(atoms), old))
        return Number(type, (old,))

    return views.as_number(context, views.for_chosen_source(context, element, update))


def _atomic(operation: str, context: Context, a: Value, index: Value, value: Value) -> Value:
    return _update(context, operation, a, index, value)


def _compare_exchange(
    context: Context, a: Value, index: Value, expected: Value, value: Value
) -> Value:
    return _update(context, "compare_exchange", a, index, expected, value)


HANDLERS: dict[object, Handler] = {
    **{function: partial(_atomic, operation) for function, operation in _OPERATIONS.items()},
    atomics.atomic_compare_exchange: _compare_exchange,
}
