"""Translates `for`, `while`, `break` and `continue`."""

import ast
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from hetero.compiler.frontend.core import joins, scopes
from hetero.compiler.frontend.core.context import Context, JumpTarget, LoopTargets
from hetero.compiler.frontend.core.values import Rounds, Value, is_list
from hetero.compiler.frontend.objects import sequences
from hetero.compiler.frontend.syntax import expressions, places, rounds
from hetero.compiler.frontend.syntax.iteration import iterate
from hetero.compiler.ir import nodes as ir


def _assigned(context: Context, node: ast.For | ast.While) -> tuple[str, ...]:
    """Return the keys of the variables that a loop plainly assigns.

    `v[0] = x` assigns `v` if that is a vector or a copied record, but not if it is in memory.
    """
    roots = [*node.body, node.target if isinstance(node, ast.For) else node.test]
    names = list(scopes.assigned_names(roots))
    for part in (each for root in roots for each in ast.walk(root)):
        if isinstance(part, ast.Subscript | ast.Attribute) and isinstance(part.ctx, ast.Store):
            names += [name] if places.is_value(_value(context, name := _root(part))) else []
    by_yield = context.frame.consumer.assigned if context.frame.consumer else ()
    return *filter(None, map(context.frame.scope.key, names)), *by_yield


def _root(node: ast.AST) -> str:
    """Return the name `a` for an expression such as `a[i].x`, or "" if it starts with no name."""
    while isinstance(node, ast.Subscript | ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _value(context: Context, name: str) -> Value | None:
    return context.variables.get(context.frame.scope.key(name) or "")


def _resized(context: Context, loop: ast.For) -> Iterator[Value | None]:
    """Yield the variables whose length the loop would change, if they are lists."""
    for node in (each for root in loop.body for each in ast.walk(root)):
        match node:
            case ast.Call(ast.Attribute(ast.Name(name), method)) if method in sequences.RESIZING:
                yield _value(context, name)
            case ast.AugAssign(ast.Name(name)):
                yield _value(context, name)


def _round(context: Context, node: ast.For | ast.While, breaks: JumpTarget) -> None:
    """Translate the loop's body once, with a place at its end for `continue` to jump to."""
    before, continues, frame = dict(context.variables), JumpTarget(), context.frame
    frame.loops.append(LoopTargets(breaks, continues))
    with context.inside(ir.Block(continues.label, ())):
        context.execute(node.body)
        joins.fall_into(context, continues)
    frame.loops.pop()
    joins.resume(context, continues.edges, before)


def _for(context: Context, node: ast.For) -> None:
    whole = context.evaluate(node.iter)

    def run(breaks: JumpTarget) -> None:
        def body(item: Value) -> None:
            context.bind(node.target, item)
            _round(context, node, breaks)

        context.point_at(node.iter)
        plan = Rounds(body, _assigned(context, node), any(map(is_list, _resized(context, node))))
        rounds.repeat(context, iterate(context, whole), plan, getattr(node.target, "id", "index"))

    _with_breaks(context, node, run)


def _while(context: Context, node: ast.While) -> None:
    def run(breaks: JumpTarget) -> None:
        test, body = (
            partial(expressions.test, context, node.test),
            partial(_round, context, node, breaks),
        )
        rounds.repeat_while(context, test, body, _assigned(context, node))

    _with_breaks(context, node, run)


def _with_breaks(
    context: Context, node: ast.For | ast.While, run: Callable[[JumpTarget], None]
) -> None:
    before, breaks = dict(context.variables), JumpTarget()
    context.open_breaks.append(breaks)
    with context.inside(ir.Block(breaks.label, ())):
        run(breaks)
        context.execute(node.orelse)
        joins.fall_into(context, breaks)
    context.open_breaks.pop()
    joins.resume(context, breaks.edges, before)


def _break(context: Context, node: ast.Break | ast.Continue) -> None:
    loop = context.frame.loops[-1]
    target = loop.breaks if isinstance(node, ast.Break) else loop.continues
    context.jump(target, context.variables)


LOOPS: dict[type, Callable[[Context, Any], None]] = {
    ast.For: _for,
    ast.While: _while,
    ast.Break: _break,
    ast.Continue: _break,
}
