"""Reduces whatever a `for` loop runs over to a length, and a function that gives each item."""

import ast
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from hetero.compiler.frontend.aggregates import records, views
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    ZERO,
    Diagnostic,
    Record,
    Static,
    Tuple,
    Value,
    Vector,
    View,
    describe,
    python_int,
)
from hetero.compiler.frontend.numbers import arithmetic, casts, routines
from hetero.compiler.frontend.syntax import calls, unpacking
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer


class Counting(NamedTuple):
    """The bounds of a `range` whose step is constant."""

    start: ir.Atom
    stop: ir.Atom
    step: int


class Iteration(NamedTuple):
    """What a `for` loop runs over. `item` emits the code that gets the item at an index."""

    length: ir.Atom
    item: Callable[[ir.Atom], Value]
    # The number of rounds, if the loop must be unrolled because a tuple's items may differ in type.
    unrolled: int | None = None
    counting: Counting | None = None  # set for a plain range; the loop's counter is then the item
    # For `range(id, stop, size)`: a number of rounds that suits all work-items, and the `stop`.
    striding: tuple[ir.Atom, ir.Atom] | None = None


def iterate(context: Context, node: ast.expr) -> Iteration:
    if isinstance(node, ast.Call) and isinstance(callee := context.evaluate(node.func), Static):
        for function, handler in _ITERATORS.items():
            if callee.object is function:
                keywords = calls.keywords_of(context, node)
                return calls.call(context, handler, function.__name__, node.args, keywords)
    value = context.evaluate(node)
    if isinstance(value, Record) and value.rank:
        return Iteration(records.shape_of(value)[0], partial(records.row, context, value))
    if isinstance(value, Tuple | Vector):
        count = len(value.items)
        return Iteration(integer(count), partial(views.tuple_item, context, value), count)
    if isinstance(value, View) and value.shape:
        return Iteration(value.shape[0], partial(_row, context, value))
    context.point_at(node)
    raise Diagnostic(f"`for` runs over a range, a tuple or an array, not {describe(value)}.")


def _row(context: Context, view: View, index: ir.Atom) -> Value:
    row = views.drop_axis(context, view, 0, index)
    return row if row.shape else views.load(context, row)


def _range(context: Context, /, *nodes: ast.expr) -> Iteration:
    values = unpacking.unpacked(context, nodes)
    if not 1 <= len(values) <= 3:
        raise Diagnostic("range() takes one to three integers.")
    start, stop = (views.as_index(context, each) for each in (ZERO, *values[:2])[-2:])
    step = views.nonzero_step(context, values[2], "range") if len(values) == 3 else integer(1)

    def item(index: ir.Atom) -> Value:
        return python_int(context.emit("add", start, context.emit("multiply", index, step)))

    length = views.integer_routine(context, routines.range_length, start, stop, step)
    counting = Counting(start, stop, int(step.value)) if isinstance(step, ir.Constant) else None
    if any(start is axis.id and step is axis.size for axis in context.axes):
        most = views.integer_routine(context, routines.strides_to_cover, stop, step)
        return Iteration(length, item, striding=(most, stop))
    return Iteration(length, item, counting=counting)


def _enumerate(context: Context, node: ast.expr, /, start: ast.expr | Value = ZERO) -> Iteration:
    inner = iterate(context, node)
    first = python_int(
        views.as_index(context, context.evaluate(start) if isinstance(start, ast.expr) else start)
    )

    def item(index: ir.Atom) -> Value:
        return Tuple(
            (arithmetic.operate(context, "add", first, python_int(index)), inner.item(index))
        )

    return Iteration(inner.length, item, inner.unrolled)


def _zip(context: Context, /, *nodes: ast.expr, strict: Value = ZERO) -> Iteration:
    inners = [iterate(context, node) for node in nodes]
    lengths = [each.length for each in inners] or [integer(0)]
    if context.signature.checked:
        failure = context.failure(ValueError, "zip() got lengths {value} and {limit}")
        for length in lengths[1:]:
            differs = context.emit("not_equal", lengths[0], length)
            fails = context.emit("bitwise_and", casts.condition(context, strict), differs)
            context.fail_if(fails, failure, lengths[0], length)
    return Iteration(
        context.chain("minimum", lengths),
        lambda index: Tuple(tuple(each.item(index) for each in inners)),
        min((each.unrolled for each in inners if each.unrolled is not None), default=None),
    )


def _reversed(context: Context, node: ast.expr, /) -> Iteration:
    inner = iterate(context, node)
    last = context.emit("subtract", inner.length, 1)
    return Iteration(
        inner.length,
        lambda index: inner.item(context.emit("subtract", last, index)),
        inner.unrolled,
    )


_ITERATORS: dict[type, Callable[..., Iteration]] = {
    range: _range,
    enumerate: _enumerate,
    zip: _zip,
    reversed: _reversed,
}
