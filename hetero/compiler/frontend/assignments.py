"""Assignment: to variables, to elements, rows and records, and to parts of values."""

import ast

from hetero.compiler.frontend import (
    expressions,
    joins,
    records,
    rows,
    vectors,
    views,
)
from hetero.compiler.frontend.context import Context
from hetero.compiler.frontend.values import (
    Number,
    Record,
    Refusal,
    Static,
    Tuple,
    Value,
    Vector,
    View,
    describe,
    holding,
    python_int,
)
from hetero.compiler.ir.types import INT64

Part = ast.Subscript | ast.Attribute


def bind(context: Context, target: ast.expr, value: Value) -> None:
    context.point_at(target)
    match target:
        case ast.Name():
            context.frame.variables[target.id] = value
        case ast.Subscript() | ast.Attribute():
            owner = context.evaluate(target.value)
            if is_value(owner):
                _warn_if_shared(context, target.value, owner)
                bind(context, target.value, _with_part(context, owner, target, value))
            else:
                records.store(context, _place(context, owner, target), value)
        case ast.Tuple() | ast.List():
            for inner, item in _unpack(context, target.elts, value):
                bind(context, inner, item)
        case _:
            raise Refusal("a kernel assigns only to variables and to elements of arrays.")


def is_value(owner: Value | None) -> bool:
    return isinstance(owner, Vector) or (isinstance(owner, Record) and owner.is_copy)


def _place(context: Context, owner: Value, target: Part) -> Value:
    if isinstance(target, ast.Subscript) and isinstance(owner, View):
        return expressions.select(context, owner, target.slice)[0]
    if isinstance(owner, Record):
        if isinstance(target, ast.Attribute):
            return owner.items[records.place_of(owner, target.attr)]
        return expressions.of_record(context, owner, target.slice)
    if isinstance(target, ast.Attribute):
        raise Refusal("a kernel assigns only to variables and to elements of arrays.")
    raise Refusal(f"{describe(owner)} cannot be assigned into. Only arrays can.")


def _with_part(context: Context, owner: Value, target: Part, value: Value) -> Value:
    """A value never changes: its variable gets a new one."""
    if isinstance(target, ast.Attribute):
        return _with_keys(context, owner, [Static(target.attr)], value)
    keys = expressions.subscripts_of(context, target.slice, rows.rank_of(owner))
    return _with_keys(context, owner, keys, value)


def _with_keys(context: Context, owner: Value, keys: list[views.Subscript], value: Value) -> Value:
    if not keys:
        return records.replaced(context, owner, value)
    if not isinstance(owner, Vector | Record):
        raise Refusal("these are too many indices for this vector.")
    key, rest, items = keys[0], keys[1:], list(owner.items)
    if isinstance(owner, Record):
        place = records.place_of(owner, key)
        items[place] = _with_keys(context, items[place], rest, value)
    elif isinstance(key, views.Slice):
        places = range(len(items))[expressions.constant_slice(context, key)]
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


def _warn_if_shared(context: Context, target: ast.expr, value: Value) -> None:
    """NumPy would change it under its other names too."""
    variables = [each for frame in context.frames for each in frame.variables.values()]
    parts = [part for each in variables if isinstance(each, Record | Tuple) for part in each.items]
    if isinstance(target, ast.Name) and sum(each is value for each in variables + parts) > 1:
        context.warnings[context.position] = (
            f"`{target.id}` is a value, so this changes no other name for it, as NumPy would. "
            f"Write {target.id} = {target.id}.copy() first, and return or store the result."
        )


def _unpack(
    context: Context, targets: list[ast.expr], value: Value
) -> list[tuple[ast.expr, Value]]:
    items = expressions.items_of(context, value, len(targets))
    if items is None:
        cure = "ht.global_id() is a tuple only if the launch has several axes."
        if isinstance(value, View | Record):
            cure = "Index it down to one row or one record."
        raise Refusal(f"{describe(value)} cannot be unpacked into {len(targets)} names. {cure}")
    for place, target in enumerate(targets):
        if isinstance(target, ast.Starred) and len(items) >= len(targets) - 1:
            rest = slice(place, len(items) - (len(targets) - 1 - place))
            items[rest] = [Tuple(tuple(items[rest]))]
    if len(items) != len(targets):
        shown = f"a row of {len(items)}" if isinstance(value, View) else describe(value)
        raise Refusal(f"{shown} cannot be unpacked into {len(targets)} names.")
    plain = [each.value if isinstance(each, ast.Starred) else each for each in targets]
    return list(zip(plain, items, strict=True))


def augmented_assign(context: Context, node: ast.AugAssign) -> None:
    target, owner = node.target, None
    context.point_at(target)
    if isinstance(target, Part):
        owner = context.evaluate(target.value)
    if isinstance(target, Part) and owner and not is_value(owner):
        place = _place(context, owner, target)
    else:
        place = context.evaluate(target)
    old = records.read(context, place)
    operand = context.evaluate(node.value)  # before a row is read, since it may change the row
    context.point_at(node)
    old = rows.loaded(context, old) if rows.is_vector(old) else old
    value = expressions.binary(context, node.op, old, operand)
    if isinstance(old, Vector):
        _warn_if_shared(context, target, old)
        value = vectors.with_type_of(context, old, value)
    if isinstance(place, View):
        rows.store(context, place, value)
        return
    if isinstance(target, ast.Name):
        _warn_of_narrow_total(context, target.id, node.op, value)
    bind(context, target, value)


def assign(context: Context, node: ast.Assign | ast.AnnAssign) -> None:
    if node.value is None:
        return
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    context.assigning = getattr(targets[0], "id", None)
    value = context.evaluate(node.value)
    context.assigning = None
    for target in targets:
        _look_for_totals(context, target, node.value, value)
        bind(context, target, value)


def _look_for_totals(context: Context, target: ast.expr, source: ast.expr, value: Value) -> None:
    match target, source, value:
        case ast.Name(name), ast.BinOp(op=operator), _ if name in _terms(source):
            _warn_of_narrow_total(context, name, operator, value)
        case ast.Tuple(targets), ast.Tuple(sources), Tuple(items):
            for parts in zip(targets, sources, items, strict=False):
                _look_for_totals(context, *parts)


def _terms(node: ast.expr) -> list[str]:
    """The variables that a chain of operators works on."""
    names = []
    while isinstance(node, ast.BinOp):
        names += _terms(node.right)
        node = node.left
    return [*names, node.id] if isinstance(node, ast.Name) else names


def _warn_of_narrow_total(context: Context, name: str, operator: ast.operator, new: Value) -> None:
    old = context.frame.variables.get(name)
    if isinstance(old, Vector) and isinstance(new, Vector):
        old, new = old.items[0], new.items[0]
    starts_as_constant = isinstance(old, Number) and old.literals
    is_narrow = isinstance(new, Number) and new.type.kind in "iu" and new.type.part.bits <= 16
    if starts_as_constant and is_narrow and isinstance(operator, ast.Add | ast.Sub | ast.Mult):
        context.warnings[context.position] = (
            f"`{name}` becomes {describe(new)} here, as in NumPy, and will wrap round. "
            f"For a wide total, convert each term: {name} += int(...), or .astype(int)."
        )
