"""Translates `owner[...]` for arrays, records, tuples and vectors."""

import ast

from hetero.compiler.frontend.aggregates import records, rows, views
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    NONE,
    Diagnostic,
    Number,
    Record,
    Static,
    Tuple,
    Value,
    Vector,
    View,
    describe,
    is_none,
)
from hetero.compiler.frontend.syntax.unpacking import unpacked
from hetero.compiler.ir import nodes as ir
from hetero.language.errors import NUMBA_HINT


def evaluate(context: Context, node: ast.Subscript) -> Value:
    owner = context.evaluate(node.value)
    if isinstance(owner, View):
        part, is_element = select(context, owner, node.slice)
        return views.load(context, part) if is_element else part
    if isinstance(owner, Record):
        return records.read(context, of_record(context, owner, node.slice))
    if isinstance(owner, Tuple):
        if isinstance(node.slice, ast.Slice):
            return _item(context, owner, _slice(context, node.slice))
        return _item(context, owner, context.evaluate(node.slice))
    keys = keys_of(context, node.slice, rows.rank_of(owner))
    if not isinstance(owner, Vector) and (keys or not isinstance(owner, Number)):
        raise Diagnostic(f"{describe(owner)} cannot be indexed. Only arrays and tuples can.")
    return _of_value(context, owner, keys)


def select(context: Context, view: View, node: ast.expr) -> tuple[View, bool]:
    """Return the part of `view` that a subscript names, and whether that is a single element."""
    subscripts = keys_of(context, node, len(view.shape))
    part = views.subscript(context, view, subscripts)
    return part, not part.shape and not any(map(views.is_ellipsis, subscripts))


def of_record(context: Context, record: Record, node: ast.expr) -> Value:
    """Return a field, chosen by name or by number, or else a part of an array of records."""
    subscripts = keys_of(context, node, record.rank)
    only = subscripts[0] if len(subscripts) == 1 else None
    is_name = isinstance(only, Static) and isinstance(only.object, str)
    if is_name or record.is_copy or (isinstance(only, Number) and not record.rank):
        return record.items[records.place_of(record, only)]
    return records.subscript(context, record, subscripts)


def keys_of(context: Context, node: ast.expr, rank: int) -> list[views.Subscript]:
    """Evaluate a subscript to its indices and slices. In `a[t]`, a tuple `t` gives several."""
    nodes = node.elts if isinstance(node, ast.Tuple) else [node]
    subscripts: list[views.Subscript] = []
    for each in nodes:
        subscripts += (
            [_slice(context, each)] if isinstance(each, ast.Slice) else unpacked(context, [each])
        )
    if not isinstance(node, ast.Tuple) and isinstance(only := subscripts[0], Tuple):
        if only.is_id and len(only.items) > rank:
            raise Diagnostic(f"{len(only.items)} ids cannot index a {rank}-D array. {NUMBA_HINT}")
        return list(only.items)
    return subscripts


def constant_slice(context: Context, bounds: views.Slice) -> slice:
    ends = [None if is_none(end) else views.as_index(context, end) for end in bounds]
    if any(isinstance(end, ir.Variable) for end in ends) or getattr(ends[2], "value", 1) == 0:
        raise Diagnostic("this slice needs constant bounds, and a step other than zero.")
    return slice(*(getattr(end, "value", None) for end in ends))


def _slice(context: Context, node: ast.Slice) -> views.Slice:
    ends = (node.lower, node.upper, node.step)
    if not any(ends):
        return views.EVERYTHING
    return views.Slice(*(context.evaluate(end) if end else NONE for end in ends))


def _of_value(context: Context, owner: Value, keys: list[views.Subscript]) -> Value:
    if not keys:
        return owner
    if not isinstance(owner, Vector):
        raise Diagnostic("these are too many indices for this vector.")
    part = _item(context, owner, keys[0])
    if isinstance(keys[0], views.Slice) and isinstance(part, Vector):
        return Vector(tuple(_of_value(context, each, keys[1:]) for each in part.items))
    return _of_value(context, part, keys[1:])


def _item(context: Context, owner: Tuple | Vector, key: views.Subscript) -> Value:
    if not isinstance(key, views.Slice):
        return views.tuple_item(context, owner, views.as_index(context, key))
    items = owner.items[constant_slice(context, key)]
    if isinstance(owner, Vector) and not items:
        raise Diagnostic("this slice of a vector is empty.")
    return type(owner)(items)
