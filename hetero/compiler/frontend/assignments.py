"""Assignment: to variables, to elements, rows and records, and to parts of values."""

import ast

from hetero.compiler.frontend import expressions, functions, joins, records, rows, vectors, views
from hetero.compiler.frontend.context import Context
from hetero.compiler.frontend.values import (
    Number,
    Record,
    Refusal,
    Tuple,
    Value,
    Vector,
    View,
    describe,
    python_int,
)

Part = ast.Subscript | ast.Attribute


def bind(context: Context, target: ast.expr, value: Value) -> None:
    context.point_at(target)
    match target:
        case ast.Name():
            context.frame.variables[target.id] = value
        case ast.Subscript() | ast.Attribute():
            owner = context.evaluate(target.value)
            if is_value(owner):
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
    assert isinstance(owner, Vector | Record)
    key = context.evaluate(target.slice) if isinstance(target, ast.Subscript) else None
    items: list[Value] = list(owner.items)
    if isinstance(owner, Record):
        name = getattr(target, "attr", None) or records.field_name(key or owner)
        place = records.place_of(owner, str(name))
        items[place] = records.replaced(context, items[place], value)
        return owner._replace(items=tuple(items))
    if key is None:
        raise Refusal("a vector has no attributes to assign. Assign its elements.")
    places = Tuple(tuple(map(python_int, range(len(items)))))
    chosen = views.as_index(
        context, functions.tuple_item(context, places, views.as_index(context, key))
    )
    new = records.replaced(context, items[0], value)
    for number, old in enumerate(items):
        is_chosen = context.convert(context.emit("equal", chosen, number), chosen.type)
        items[number] = joins.pick(context, (old, new), is_chosen)
    return rows.of_one_type(context, [views.as_number(context, each) for each in items])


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
    old = rows.loaded(context, place) if isinstance(place, View) else place
    context.point_at(node)
    value = expressions.binary(context, node.op, old, context.evaluate(node.value))
    if isinstance(old, Vector):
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
    starts_as_constant = isinstance(old, Number) and old.literals
    is_narrow = isinstance(new, Number) and new.type.kind in "iu" and new.type.part.bits <= 16
    if starts_as_constant and is_narrow and isinstance(operator, ast.Add | ast.Sub | ast.Mult):
        context.warnings[context.position] = (
            f"`{name}` becomes {describe(new)} here, as in NumPy, and will wrap round. "
            f"For a wide total, convert each term: {name} += int(...)."
        )
