"""One function for each kind of Python statement but the loops."""

import ast
from collections.abc import Callable, Sequence
from typing import Any

from hetero.compiler.frontend import expressions, joins, views
from hetero.compiler.frontend.context import Context, Edge, Target, Variables
from hetero.compiler.frontend.values import NONE, Number, Refusal, Tuple, Value, View, describe
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Draft, integer, unfinished

# Longer chains of `elif` are laid out flat, since generated code cannot nest without limit.
_LONGEST_NESTED_CHAIN = 8


def bind(context: Context, target: ast.expr, value: Value) -> None:
    context.point_at(target)
    match target:
        case ast.Name():
            context.frame.variables[target.id] = value
        case ast.Subscript():
            views.store(context, _element(context, target), value)
        case ast.Tuple() | ast.List():
            for inner, item in _unpack(target.elts, value):
                bind(context, inner, item)
        case _:
            raise Refusal("a kernel assigns only to variables and to elements of arrays.")


def _element(context: Context, target: ast.Subscript) -> View:
    owner = context.evaluate(target.value)
    if not isinstance(owner, View):
        raise Refusal(f"{describe(owner)} cannot be assigned into. Only arrays can.")
    return expressions.select(context, owner, target.slice)[0]


def _unpack(targets: list[ast.expr], value: Value) -> list[tuple[ast.expr, Value]]:
    if not isinstance(value, Tuple):
        cure = "ht.global_id() is a tuple only if the launch has several axes."
        if isinstance(value, View):
            cure = "Read its elements one by one."
        raise Refusal(f"{describe(value)} cannot be unpacked into {len(targets)} names. {cure}")
    items = list(value.items)
    for place, target in enumerate(targets):
        if isinstance(target, ast.Starred) and len(items) >= len(targets) - 1:
            rest = slice(place, len(items) - (len(targets) - 1 - place))
            items[rest] = [Tuple(tuple(items[rest]))]
    if len(items) != len(targets):
        raise Refusal(f"{describe(value)} cannot be unpacked into {len(targets)} names.")
    plain = [each.value if isinstance(each, ast.Starred) else each for each in targets]
    return list(zip(plain, items, strict=True))


def _assign(context: Context, node: ast.Assign | ast.AnnAssign) -> None:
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


def _augmented_assign(context: Context, node: ast.AugAssign) -> None:
    if isinstance(node.target, ast.Subscript):
        context.point_at(node.target)
        place: Value = _element(context, node.target)
    else:
        place = context.evaluate(node.target)
    old = views.as_number(context, place) if isinstance(place, View) else place
    context.point_at(node)
    value = expressions.binary(context, node.op, old, context.evaluate(node.value))
    if isinstance(place, View):
        views.store(context, place, value)
        return
    if isinstance(node.target, ast.Name):
        _warn_of_narrow_total(context, node.target.id, node.op, value)
    bind(context, node.target, value)


def _warn_of_narrow_total(context: Context, name: str, operator: ast.operator, new: Value) -> None:
    old = context.frame.variables.get(name)
    starts_as_constant = isinstance(old, Number) and old.literals
    is_narrow = isinstance(new, Number) and new.type.kind in "iu" and new.type.part.bits <= 16
    if starts_as_constant and is_narrow and isinstance(operator, ast.Add | ast.Sub | ast.Mult):
        context.warnings[context.position] = (
            f"`{name}` becomes {describe(new)} here, as in NumPy, and will wrap round. "
            f"For a wide total, convert each term: {name} += int(...)."
        )


def resume(context: Context, edges: Sequence[Edge], before: Variables) -> None:
    """Carry on where `edges` meet."""
    context.frame.variables = joins.merge(context, edges, before)
    context.frame.reachable = bool(edges)


def fall_into(context: Context, target: Target) -> None:
    if context.frame.reachable:
        target.edges.append(context.edge(context.frame.variables))


def _if(context: Context, node: ast.If) -> None:
    chain = [node]
    while len(chain[-1].orelse) == 1 and isinstance(chain[-1].orelse[0], ast.If):
        chain.append(chain[-1].orelse[0])
    if len(chain) > _LONGEST_NESTED_CHAIN:
        _flat_chain(context, chain)
        return
    truth = expressions.test(context, node.test)
    if isinstance(truth, ir.Constant):
        context.execute(node.body if truth.value else node.orelse)
        return
    before, end = context.frame.variables, Target()
    drafts: list[Draft] = [[], []]
    for draft, statements in zip(drafts, (node.body, node.orelse), strict=True):
        context.frame.variables, context.frame.reachable = dict(before), True
        with context.into(draft):
            context.execute(statements)
            fall_into(context, end)
    context.point_at(node.test)
    context.add(ir.If(truth, *map(unfinished, drafts)))
    resume(context, end.edges, before)


def _flat_chain(context: Context, chain: list[ast.If]) -> None:
    before, end = context.frame.variables, Target()
    last = chain[-1].orelse
    with context.inside(ir.Block(end.label, ())):
        for link in chain:
            truth = expressions.test(context, link.test)
            if isinstance(truth, ir.Constant):
                if truth.value:
                    last = link.body
                    break
                continue
            with context.inside(ir.If(truth, ())):
                context.frame.variables = dict(before)
                context.execute(link.body)
                if context.frame.reachable:
                    context.jump(end, context.frame.variables)
            context.frame.variables, context.frame.reachable = dict(before), True
        context.execute(last)
        fall_into(context, end)
    resume(context, end.edges, before)


def _return(context: Context, node: ast.Return) -> None:
    value = context.evaluate(node.value) if node.value else NONE
    if len(context.frames) == 1 and value != NONE:
        raise Refusal("a kernel returns nothing. Store the result in an array argument.")
    context.jump(context.frame.returns, {joins.RESULT: value})


def _assert(context: Context, node: ast.Assert) -> None:
    if not context.signature.checked:
        return
    truth = expressions.test(context, node.test)
    context.point_at(node)
    text = node.msg.value if isinstance(node.msg, ast.Constant) else None
    message = str(text or f"assert {ast.unparse(node.test)} failed")
    failure = context.failure(AssertionError, message.replace("{", "{{").replace("}", "}}"))
    context.fail_if(context.emit("invert", truth), failure, integer(0), integer(0))


def _expression(context: Context, node: ast.Expr) -> None:
    context.evaluate(node.value)


STATEMENTS: dict[type, Callable[[Context, Any], None]] = {
    ast.Assign: _assign,
    ast.AnnAssign: _assign,
    ast.AugAssign: _augmented_assign,
    ast.If: _if,
    ast.Return: _return,
    ast.Assert: _assert,
    ast.Expr: _expression,
    ast.Pass: lambda context, node: None,
}
