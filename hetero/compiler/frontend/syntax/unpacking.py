"""Unpacks a tuple, a row or a record, for `*values` and for `a, b = values`."""

import ast
from collections.abc import Sequence

from hetero.compiler.frontend.aggregates import records, rows
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    Diagnostic,
    Record,
    Tuple,
    Value,
    Vector,
    View,
    describe,
)


def _items_of(context: Context, value: Value, expected: int | None = None) -> list[Value] | None:
    """Return the items that unpacking gives, or None if the value cannot be unpacked."""
    if isinstance(value, Tuple | Vector):
        return list(value.items)
    if isinstance(value, Record) and value.rank:
        return list(records.parts(context, value))
    if isinstance(value, Record):
        return [records.read(context, each) for each in value.items]
    if not isinstance(value, View) or not rows.is_vector(value):
        return None
    return [records.read(context, each) for each in rows.parts(context, value, expected)]


def unpacked(context: Context, nodes: Sequence[ast.expr]) -> tuple[Value, ...]:
    """Evaluate the arguments of a call or the items of a tuple, and expand each `*values`."""
    values: list[Value] = []
    for node in nodes:
        if not isinstance(node, ast.Starred):
            values.append(context.evaluate(node))
        elif (items := _items_of(context, value := context.evaluate(node.value))) is not None:
            values += items
        else:
            raise Diagnostic(f"`*` unpacks only tuples, rows and records, not {describe(value)}.")
    return tuple(values)


def matched(
    context: Context, targets: list[ast.expr], value: Value
) -> list[tuple[ast.expr, Value]]:
    """Pair each target of `a, *b = value` with the part of `value` that it gets."""
    items = _items_of(context, value, len(targets))
    if items is None:
        cure = "ht.global_id() is a tuple only if the launch has several axes."
        if isinstance(value, View | Record):
            cure = "Index it down to one row or one record."
        raise Diagnostic(f"{describe(value)} cannot be unpacked into {len(targets)} names. {cure}")
    for place, target in enumerate(targets):
        if isinstance(target, ast.Starred) and len(items) >= len(targets) - 1:
            rest = slice(place, len(items) - (len(targets) - 1 - place))
            items[rest] = [Tuple(tuple(items[rest]))]
    if len(items) != len(targets):
        shown = f"a row of {len(items)}" if isinstance(value, View) else describe(value)
        raise Diagnostic(f"{shown} cannot be unpacked into {len(targets)} names.")
    plain = [each.value if isinstance(each, ast.Starred) else each for each in targets]
    return list(zip(plain, items, strict=True))
