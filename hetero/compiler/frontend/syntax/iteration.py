"""Reduces whatever a loop runs over to a length, and a function that gives each item."""

import enum
from collections.abc import Callable
from functools import partial

from hetero.compiler.frontend.aggregates import records, views
from hetero.compiler.frontend.arrays import elements, lengths
from hetero.compiler.frontend.core import identities, joins, ownership
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    Diagnostic,
    Iteration,
    Lazy,
    PushIterator,
    Record,
    Rounds,
    Static,
    Tuple,
    Value,
    Vector,
    View,
    describe,
)
from hetero.compiler.frontend.objects import enums
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.signature import MOST_ITEMS


def can_iterate(value: Value) -> bool:
    if isinstance(value, Static):
        return isinstance(value.object, enum.EnumType)
    is_array = elements.is_array(value) or (isinstance(value, Record) and value.rank > 0)
    return is_array or isinstance(value, Tuple | Iteration | PushIterator)


def iterate(context: Context, value: Value) -> Iteration | PushIterator:
    """Start a loop over a value. That uses up an iterator, such as a generator or a `zip`."""
    match value := joins.definite(context, value):
        case Iteration() | PushIterator():
            if value.origin in context.used_up:
                raise Diagnostic(
                    "this iterator has been used up. Make it again, or make a list of it."
                )
            context.used_up.update([value.origin] if value.origin else [])
            return value
        case Static(enum.EnumType() as kind):
            return iterate(context, enums.members(context, kind))
        case Tuple() if issubclass(value.kind, set | frozenset):
            raise Diagnostic("a kernel can only test what is `in` a set. To loop, use a tuple.")
        case Tuple(items) if identities.can_change_variables(value):
            return Iteration(integer(len(items)), _live_items(context, value), len(items))
        case Tuple(items):
            return Iteration(
                integer(len(items)), partial(views.tuple_item, context, value), len(items)
            )
        case Vector(items):
            ownership.note_use(context, value)
            item = partial(_item_of_vector, context, value, next(context.clock))
            return Iteration(integer(len(items)), item, len(items))
        case Record() if value.rank:
            return Iteration(records.shape_of(value)[0], partial(records.row, context, value))
        case View(_, (length, *_)) | Lazy(_, (length, *_)):
            return Iteration(length, partial(elements.part, context, value))
    raise Diagnostic(
        f"a loop runs over a range, a tuple, a list or an array, not {describe(value)}."
    )


def _item_of_vector(context: Context, vector: Vector, start: int, index: ir.Atom) -> Value:
    ownership.check_unwritten(context, vector, start)
    return elements.part(context, vector, index)


def _live_items(context: Context, whole: Tuple) -> Callable[[ir.Atom], Value]:
    """One round may change the list, or an object in it, that a later round gets."""
    key = identities.hold(context, whole)

    def item(index: ir.Atom) -> Value:
        now = joins.usable(context.variables.get(key, whole), "what this loop runs over")
        if not (isinstance(now, Tuple) and len(now.items) == len(whole.items)):
            raise Diagnostic("this list changes its length while a loop runs over it.")
        return views.tuple_item(context, now, index)

    return item


def counted(context: Context, value: Value) -> Iteration:
    """Like `iterate`, for `zip` and the others that have to know where each item is."""
    if isinstance(found := iterate(context, value), Iteration):
        return found
    raise Diagnostic(
        "this takes something that has a length, and not a generator with `if` or several `for`s, "
        "or a product of ranges. Write the loop out, with a counter."
    )


def rounds_to_unroll(context: Context, iteration: Iteration) -> int:
    """Return the number of items, where that has to be known while compiling."""
    count = lengths.constant(context, iteration.length, MOST_ITEMS)
    if count is None:
        count = lengths.known(context, iteration.length, MOST_ITEMS)
    if count is None and (count := lengths.likely(context, iteration.length)):
        elements.matched(context, integer(count), iteration.length)
    if count is None or count > MOST_ITEMS:
        raise Diagnostic(
            f"a list's length has to be known while compiling, and at most {MOST_ITEMS:,}. Feed a "
            "generator to sum(), min() or max(), or use an array."
        )
    return count


def items_of(context: Context, value: Value) -> list[Value]:
    """Return all the items of a value, as `list(value)` does."""
    if isinstance(value, Tuple) and not issubclass(value.kind, set | frozenset):
        return list(value.items)
    found = identities.Held(context)
    if isinstance(iteration := iterate(context, value), PushIterator):
        iteration.run(Rounds(found.add, must_unroll=True))
    else:
        for place in range(rounds_to_unroll(context, iteration)):
            found.add(iteration.item(integer(place)))
    return list(found.release())
