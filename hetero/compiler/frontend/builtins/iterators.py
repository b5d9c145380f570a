"""Translates `range`, `zip` and the other iterators, and the builtins that take one."""

import functools
import itertools
from collections.abc import Sized
from functools import partial, reduce
from typing import Any

import numpy as np

from hetero.compiler.frontend.aggregates import records, views
from hetero.compiler.frontend.arrays import elements
from hetero.compiler.frontend.core import identities, joins, limits
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    NONE,
    ZERO,
    Counting,
    Diagnostic,
    Handler,
    Iteration,
    Number,
    PushIterator,
    Record,
    Rounds,
    Static,
    Tuple,
    Value,
    View,
    describe,
    is_none,
    python_int,
)
from hetero.compiler.frontend.library import iterables
from hetero.compiler.frontend.numbers import arithmetic, casts, routines
from hetero.compiler.frontend.syntax import rounds
from hetero.compiler.frontend.syntax.iteration import can_iterate, counted, items_of, iterate
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.signature import MOST_ITEMS

_EMPTY = Tuple(())
_ONE = python_int(1)


def _range(context: Context, /, *values: Value) -> Iteration:
    if not 1 <= len(values) <= 3:
        raise Diagnostic("range() takes one to three integers.")
    start, stop = (views.as_index(context, each) for each in (ZERO, *values[:2])[-2:])
    step = views.nonzero_step(context, values[2], "range") if len(values) == 3 else integer(1)

    def item(index: ir.Atom) -> Value:
        return python_int(context.emit("add", start, context.emit("multiply", index, step)))

    length = views.integer_routine(context, routines.range_length, start, stop, step)
    whole = Iteration(length, item, bounds=(start, stop, step))
    if any(start is axis.id and step is axis.size for axis in context.axes):
        most = views.integer_routine(context, routines.strides_to_cover, stop, step)
        return whole._replace(striding=(most, stop))
    is_constant = isinstance(step, ir.Constant)
    return (
        whole._replace(counting=Counting(start, stop, int(getattr(step, "value", 0))))
        if is_constant
        else whole
    )


def _enumerate(context: Context, iterable: Value, start: Value = ZERO) -> Iteration:
    inner, first = counted(context, iterable), python_int(views.as_index(context, start))

    def item(index: ir.Atom) -> Value:
        return Tuple(
            (arithmetic.operate(context, "add", first, python_int(index)), inner.item(index))
        )

    return Iteration(inner.length, item, inner.unrolled, origin=context.origin())


def _zip(context: Context, /, *values: Value, strict: Value = ZERO) -> Iteration:
    inners = [counted(context, each) for each in values]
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
        origin=context.origin(),
    )


def _map(context: Context, function: Value, first: Value, /, *others: Value) -> Value:
    if isinstance(first, PushIterator) and not others:
        return context.inline(iterables.mapped, function, first)
    inner = _zip(context, first, *others)

    def item(index: ir.Atom) -> Value:
        given = inner.item(index)
        assert isinstance(given, Tuple)
        return context.call(function, *given.items)

    return inner._replace(item=item)


def _reversed(context: Context, value: Value, /) -> Iteration:
    inner = counted(context, value)
    last = context.emit("subtract", inner.length, 1)
    return Iteration(
        inner.length,
        lambda index: inner.item(context.emit("subtract", last, index)),
        inner.unrolled,
        origin=context.origin(),
    )


def _product(context: Context, /, *values: Value, repeat: Value = _ONE) -> PushIterator:
    """Translate `itertools.product` to nested loops."""
    sources = [counted(context, each) for each in values]
    sources *= min(views.as_constant(context, repeat, "repeat"), MOST_ITEMS)

    def run(chosen: tuple[Value, ...], consumer: Rounds) -> None:
        if len(chosen) == len(sources):
            consumer.body(Tuple(chosen))
        else:
            plan = consumer._replace(body=lambda item: run((*chosen, item), consumer))
            rounds.repeat(context, sources[len(chosen)], plan)

    return PushIterator(partial(run, ()), context.origin())


def _ndindex(context: Context, /, *shape: Value) -> PushIterator:
    sides = shape[0].items if len(shape) == 1 and isinstance(shape[0], Tuple) else shape
    return _product(context, *(_range(context, each) for each in sides))


def _selections(function: Any, context: Context, iterable: Value, r: Value = NONE) -> Value:
    items = items_of(context, iterable)
    every = function(items, len(items) if is_none(r) else views.as_constant(context, r, "r"))
    return _tuple(context, Tuple(tuple(map(Tuple, itertools.islice(every, MOST_ITEMS + 1)))))


def _tuple(context: Context, values: Value = _EMPTY, /) -> Value:
    limits.check_tuple(items := items_of(context, values))
    return Tuple(tuple(items))


def _list(context: Context, values: Value = _EMPTY, /) -> Value:
    return identities.new_list(context, items_of(context, values))


def _extreme(
    function: Any, context: Context, /, *values: Value, key: Value = NONE, **options: Value
) -> Value:
    """Translate `min` or `max`. `options` may have a default."""
    if options.keys() - {"default"}:
        raise Diagnostic(f"{function.__name__}() takes only the keywords key and default.")
    whole = joins.definite(context, values[0]) if len(values) == 1 else Tuple(values)
    if not values or not can_iterate(whole):
        raise Diagnostic(
            f"{function.__name__}() needs two numbers or more, or something to loop over."
        )
    items = [views.loaded_if_0d(context, each) for each in getattr(whole, "items", ())]
    if items and is_none(key) and all(isinstance(each, Number) for each in items):
        name = "minimum" if function is min else "maximum"
        return reduce(partial(arithmetic.extreme, context, name), views.as_numbers(context, items))
    source = iterate(context, whole)._replace(origin=context.origin())
    if isinstance(source, PushIterator) or options or source.unrolled == 0:
        return context.inline(iterables.best_of, source, Static(function), key, *options.values())
    if context.signature.checked:  # an empty view has always been an IndexError
        kind = IndexError if isinstance(whole, View) else ValueError
        context.require_at_most(
            integer(1), source.length, f"{function.__name__}() needs at least one item", kind
        )
    # An array's first item is met twice, to keep its loop aligned. A generator may have effects.
    others = whole if elements.is_array(whole) else _after_first(context, source)
    return context.inline(
        iterables.best_after, source.item(integer(0)), others, Static(function), key
    )


def _after_first(context: Context, whole: Iteration) -> Iteration:
    return Iteration(
        context.emit("subtract", whole.length, 1),
        lambda index: whole.item(context.emit("add", index, 1)),
        whole.unrolled and whole.unrolled - 1,
    )


def _len(context: Context, value: Value, /) -> Value:
    match value := joins.definite(context, value):
        case Record() if value.rank:
            return python_int(records.shape_of(value)[0])
        case Record(items) | Tuple(items) if not issubclass(getattr(value, "kind", tuple), set):
            return python_int(len(items))
        case Iteration() if value.bounds:
            return python_int(value.length)
        case Static(thing) if isinstance(thing, Sized) and not isinstance(thing, np.dtype):
            return python_int(len(thing))
    if elements.is_array(value):
        return python_int(elements.shape_of(value)[0])
    raise Diagnostic(
        f"{describe(value)} has no len(). It takes a tuple, a list or an array with an axis."
    )


def _inlined(routine: Any, context: Context, /, *values: Value, **keywords: Value) -> Value:
    return context.inline(routine, *values, **keywords)


HANDLERS: dict[Any, Handler] = {
    range: _range,
    enumerate: _enumerate,
    zip: _zip,
    map: _map,
    reversed: _reversed,
    itertools.product: _product,
    itertools.combinations: partial(_selections, itertools.combinations),
    itertools.permutations: partial(_selections, itertools.permutations),
    itertools.chain: partial(_inlined, iterables.chained),
    itertools.pairwise: partial(_inlined, iterables.pairwise),
    next: partial(_inlined, iterables.first_of),
    np.ndindex: _ndindex,
    tuple: _tuple,
    list: _list,
    len: _len,
    min: partial(_extreme, min),
    max: partial(_extreme, max),
    sum: partial(_inlined, iterables.total),
    any: partial(_inlined, iterables.is_any),
    all: partial(_inlined, iterables.are_all),
    sorted: partial(_inlined, iterables.in_order),
    filter: partial(_inlined, iterables.passing),
    functools.reduce: partial(_inlined, iterables.folded),
}
