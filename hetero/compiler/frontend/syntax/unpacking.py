"""Unpacks a tuple, a row or a record, for `*values` and for `a, b = values`."""

import ast
from collections.abc import Sequence

from hetero.compiler.frontend.aggregates import records
from hetero.compiler.frontend.arrays import elements
from hetero.compiler.frontend.core import identities, joins
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    Diagnostic,
    Instance,
    Lazy,
    Record,
    Tuple,
    Value,
    View,
    describe,
)
from hetero.compiler.frontend.syntax import iteration
from hetero.compiler.ir.builder import integer


def _items_of(context: Context, value: Value, expected: int | None = None) -> list[Value] | None:
    """Return the items that unpacking gives, or None if the value cannot be unpacked."""
    value = joins.definite(context, value)
    if isinstance(value, Record) and value.rank:
        return list(records.parts(context, value))
    if isinstance(value, Record):
        return [records.read(context, each) for each in value.items]
    if isinstance(value, View | Lazy) and value.shape:
        count = elements.count_of(context, value, expected)
        return [elements.part(context, value, integer(each)) for each in range(count)]
    return iteration.items_of(context, value) if iteration.can_iterate(value) else None


def unpacked(context: Context, nodes: Sequence[ast.expr]) -> tuple[Value, ...]:
    """Evaluate the arguments of a call or the items of a tuple, and expand each `*values`."""
    add_to(values := identities.Held(context), context, nodes)
    return values.release()


def add_to(values: identities.Held, context: Context, nodes: Sequence[ast.expr]) -> None:
    for node in nodes:
        if not isinstance(node, ast.Starred):
            values.add(context.evaluate(node))
        elif (items := _items_of(context, value := context.evaluate(node.value))) is not None:
            for each in items:
                values.add(each)
        else:
            raise Diagnostic(f"`*` unpacks tuples, lists, rows and records, not {describe(value)}.")


def matched(
    context: Context, targets: list[ast.expr], value: Value
) -> list[tuple[ast.expr, Value]]:
    """Pair each target of `a, *b = value` with the part of `value` that it gets."""
    has_star = any(isinstance(each, ast.Starred) for each in targets)
    items = _items_of(context, value, None if has_star else len(targets))
    if items is None:
        cure = "ht.global_id() is a tuple only if the launch has several axes."
        if isinstance(value, View | Record):
            cure = "Index it down to one row or one record."
        elif isinstance(value, Instance):
            cure = "Name its fields, or use dataclasses.astuple(...)."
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
