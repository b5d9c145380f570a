"""Translates `owner[...]` for arrays, records, tuples, lists and objects."""

import ast
import enum

from hetero.compiler.frontend.aggregates import records, views
from hetero.compiler.frontend.aggregates.views import Slice, Subscript
from hetero.compiler.frontend.arrays import elements, indexing
from hetero.compiler.frontend.core import identities, joins
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    NONE,
    Diagnostic,
    Instance,
    Iteration,
    Lazy,
    Number,
    Record,
    Static,
    Tuple,
    Value,
    Vector,
    View,
    describe,
    first_element,
    is_list,
    is_none,
)
from hetero.compiler.frontend.objects import classes
from hetero.compiler.frontend.syntax.unpacking import unpacked
from hetero.language.errors import NUMBA_HINT


def evaluate(context: Context, node: ast.Subscript) -> Value:
    held = identities.Held(context)
    held.add(owner := joins.definite(context, context.evaluate(node.value)))
    keys = keys_of(context, node.slice, owner)
    return item_of(context, held.release()[0], keys)


def item_of(context: Context, owner: Value, keys: list[Subscript]) -> Value:
    match owner:
        case View() if not any(map(indexing.is_index_array, keys)):
            part = views.subscript(context, owner, keys)
            return (
                part
                if part.shape or any(map(views.is_ellipsis, keys))
                else views.load(context, part)
            )
        case Record():
            return records.read(context, of_record(context, owner, keys))
        case Vector() if not isinstance(first_element(owner), Number):
            return _of_records(context, owner, keys)
        case View() | Vector() | Lazy():
            return indexing.subscript(context, owner, keys)
        case Tuple() | Instance() if method := classes.special(context, owner, "__getitem__"):
            return context.call(method, only_key(keys))
        case Tuple() if not issubclass(owner.kind, set | frozenset):
            return _of_sequence(context, owner, keys[0])
        case Iteration() if owner.bounds:
            failure = context.failure(IndexError, "index {value} is outside a range of {limit}")
            return owner.item(
                views.checked_index(
                    context, views.as_index(context, only_key(keys)), owner.length, failure
                )
            )
        case Number() if not keys:
            return owner
        case Static(enum.EnumType()) if isinstance(name := getattr(keys[0], "object", None), str):
            return context.attribute(owner, name)
    raise Diagnostic(f"{describe(owner)} cannot be indexed. Only arrays, tuples and lists can.")


def only_key(keys: list[Subscript]) -> Value:
    if isinstance(keys[0], Slice):
        raise Diagnostic("this takes an index, and not a slice.")
    return keys[0]


def of_record(context: Context, record: Record, keys: list[Subscript]) -> Value:
    """Return a field, chosen by name or by number, or else a part of an array of records."""
    only = keys[0] if len(keys) == 1 else None
    is_name = isinstance(only, Static) and isinstance(only.object, str)
    if is_name or record.is_copy or (isinstance(only, Number) and not record.rank):
        return record.items[records.place_of(record, only)]
    return records.subscript(context, record, keys)


def keys_of(context: Context, node: ast.expr, owner: Value) -> list[Subscript]:
    """Evaluate a subscript to its indices and slices. For an array, a tuple gives several."""
    has_axes = isinstance(owner, View | Vector | Lazy | Record | Number)
    nodes = node.elts if has_axes and isinstance(node, ast.Tuple) else [node]
    keys: list[Subscript] = []
    for each in nodes:
        keys += (
            [_slice(context, each)] if isinstance(each, ast.Slice) else unpacked(context, [each])
        )
    is_single = has_axes and not isinstance(node, ast.Tuple)
    if is_single and isinstance(only := keys[0], Tuple) and issubclass(only.kind, tuple):
        rank = owner.rank if isinstance(owner, Record) else len(elements.shape_of(owner))  # type: ignore[arg-type]
        if only.is_id and len(only.items) > rank:
            raise Diagnostic(f"{len(only.items)} ids cannot index a {rank}-D array. {NUMBA_HINT}")
        keys = list(only.items)
    return [Slice(*e.items) if isinstance(e, Tuple) and e.kind is slice else e for e in keys]


def constant_slice(context: Context, bounds: Slice) -> slice:
    ends = [
        None if is_none(e) else views.as_constant(context, e, "each end of this slice")
        for e in bounds
    ]
    if ends[2] == 0:
        raise Diagnostic("the step of a slice must not be zero.")
    return slice(*ends)


def _slice(context: Context, node: ast.Slice) -> Slice:
    ends = (node.lower, node.upper, node.step)
    if not any(ends):
        return views.EVERYTHING
    return Slice(*(context.evaluate(end) if end else NONE for end in ends))


def _of_records(context: Context, owner: Value, keys: list[Subscript]) -> Value:
    """Index the copy of a sub-array of records."""
    if not keys:
        return owner
    if not isinstance(owner, Vector):
        raise Diagnostic("these are too many indices for this vector.")
    if not isinstance(keys[0], Slice):
        return _of_records(
            context, views.tuple_item(context, owner, views.as_index(context, keys[0])), keys[1:]
        )
    if not (items := owner.items[constant_slice(context, keys[0])]):
        raise Diagnostic("this slice of a vector is empty.")
    return Vector(tuple(_of_records(context, each, keys[1:]) for each in items))


def _of_sequence(context: Context, owner: Tuple, key: Subscript) -> Value:
    if not isinstance(key, Slice):
        return views.tuple_item(context, owner, views.as_index(context, key))
    items = owner.items[constant_slice(context, key)]
    return identities.new_list(context, items) if is_list(owner) else Tuple(items)
