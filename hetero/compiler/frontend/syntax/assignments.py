"""Translates assignments to variables, to parts of arrays, and to parts of vectors and records."""

import ast
import copy

from hetero.compiler.frontend.aggregates import records, rows, vectors, views
from hetero.compiler.frontend.core import joins, lints
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    Diagnostic,
    Number,
    Record,
    Static,
    Tuple,
    Value,
    Vector,
    View,
    describe,
    holding,
    python_int,
)
from hetero.compiler.frontend.syntax import expressions, subscripts, unpacking
from hetero.compiler.ir.types import INT64

Part = ast.Subscript | ast.Attribute


def bind(context: Context, target: ast.expr, value: Value) -> None:
    """Translate `target = value`."""
    context.point_at(target)
    match target:
        case ast.Name():
            context.frame.variables[target.id] = value
        case ast.Subscript() | ast.Attribute():
            target = _with_indices_run(context, target)
            owner = context.evaluate(target.value)
            if is_value(owner):
                lints.warn_if_shared(context, target.value, owner)
                bind(context, target.value, _with_part(context, owner, target, value))
            else:
                records.store(context, _place(context, owner, target), value)
        case ast.Tuple() | ast.List():
            for inner, item in unpacking.matched(context, target.elts, value):
                bind(context, inner, item)
        case _:
            raise Diagnostic("a kernel assigns only to variables and to elements of arrays.")


def is_value(owner: Value | None) -> bool:
    """Return whether `owner` is a vector or a copied record, which is not held in an array."""
    return isinstance(owner, Vector) or (isinstance(owner, Record) and owner.is_copy)


def root_name(target: ast.AST) -> str:
    """Return the name `a` for a target such as `a[i].x`, or "" if it starts with no name."""
    while isinstance(target, Part):
        target = target.value
    return target.id if isinstance(target, ast.Name) else ""


def _with_indices_run(context: Context, target: Part) -> Part:
    """Evaluate the indices of a target such as `v[f(i)]` once, and put the results in its tree.

    Assigning to a part of a vector or a copied record visits the target more than once, and the
    indices may have side effects.
    """
    if not is_value(context.frame.variables.get(root_name(target))):
        return target
    target = copy.copy(target)
    if isinstance(target.value, Part):
        target.value = _with_indices_run(context, target.value)
    if isinstance(target, ast.Subscript):
        target.slice = _run(context, target.slice)
    return target


def _run(context: Context, index: ast.expr) -> ast.expr:
    match index := copy.copy(index):
        case ast.Tuple():
            index.elts = [_run(context, each) for each in index.elts]
        case ast.Starred():
            index.value = _run(context, index.value)
        case ast.Slice():
            pass  # a slice of a vector has constant bounds, so it has no side effects
        case _:
            evaluated = ast.copy_location(expressions.Evaluated(), index)
            evaluated.value = context.evaluate(index)
            return evaluated
    return index


def _place(context: Context, owner: Value, target: Part) -> Value:
    """Return the view or record in memory that `target` names."""
    if isinstance(target, ast.Subscript) and isinstance(owner, View):
        return subscripts.select(context, owner, target.slice)[0]
    if isinstance(owner, Record):
        if isinstance(target, ast.Attribute):
            return owner.items[records.place_of(owner, target.attr)]
        return subscripts.of_record(context, owner, target.slice)
    if isinstance(target, ast.Attribute):
        raise Diagnostic("a kernel assigns only to variables and to elements of arrays.")
    raise Diagnostic(f"{describe(owner)} cannot be assigned into. Only arrays can.")


def _with_part(context: Context, owner: Value, target: Part, value: Value) -> Value:
    """Return a copy of `owner` in which the part that `target` names is `value`.

    Vectors and copied records are immutable here, so `v[0] = x` binds `v` to a new vector.
    """
    if isinstance(target, ast.Attribute):
        return _with_keys(context, owner, [Static(target.attr)], value)
    keys = subscripts.keys_of(context, target.slice, rows.rank_of(owner))
    return _with_keys(context, owner, keys, value)


def _with_keys(context: Context, owner: Value, keys: list[views.Subscript], value: Value) -> Value:
    if not keys:
        return records.replaced(context, owner, value)
    if not isinstance(owner, Vector | Record):
        raise Diagnostic("these are too many indices for this vector.")
    key, rest, items = keys[0], keys[1:], list(owner.items)
    if isinstance(owner, Record):
        place = records.place_of(owner, key)
        items[place] = _with_keys(context, items[place], rest, value)
    elif isinstance(key, views.Slice):
        places = range(len(items))[subscripts.constant_slice(context, key)]
        rank = rows.rank_of(owner) - sum(not isinstance(each, views.Slice) for each in rest)
        given = rows.spread(rows.loaded(context, value, len(places)), rank, len(places))
        for place, item in zip(places, given, strict=True):
            items[place] = _with_keys(context, items[place], rest, item)
    else:
        numbers = Tuple(tuple(map(python_int, range(len(items)))))
        index = views.tuple_item(context, numbers, views.as_index(context, key))
        for place, old in enumerate(items):
            is_chosen = context.emit("equal", views.as_index(context, index), place)
            pair = (old, _with_keys(context, old, rest, value))
            items[place] = joins.pick(context, pair, context.convert(is_chosen, INT64))
    if isinstance(owner, Vector) and isinstance(items[0], Number):
        return rows.of_one_type(context, views.as_numbers(context, items))
    return holding(owner, items)


def augmented_assign(context: Context, node: ast.AugAssign) -> None:
    target, owner = node.target, None
    context.point_at(target)
    if isinstance(target, Part):
        target = _with_indices_run(context, target)
        owner = context.evaluate(target.value)
    if isinstance(target, Part) and owner and not is_value(owner):
        place = _place(context, owner, target)
    else:
        place = context.evaluate(target)
    old = records.read(context, place)
    # Evaluate this before the row is loaded, since it may change the row.
    operand = context.evaluate(node.value)
    context.point_at(node)
    old = rows.loaded(context, old) if rows.is_vector(old) else old
    value = expressions.binary(context, node.op, old, operand)
    if isinstance(old, Vector):
        lints.warn_if_shared(context, target, old)
        value = vectors.with_type_of(context, old, value)
    if isinstance(place, View):
        rows.store(context, place, value)
        return
    if isinstance(target, ast.Name):
        lints.warn_of_narrow_total(context, target.id, node.op, value)
    bind(context, target, value)


def assign(context: Context, node: ast.Assign | ast.AnnAssign) -> None:
    if node.value is None:
        return
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    context.assigning = getattr(targets[0], "id", None)
    value = context.evaluate(node.value)
    context.assigning = None
    for target in targets:
        lints.look_for_totals(context, target, node.value, value)
        bind(context, target, value)
