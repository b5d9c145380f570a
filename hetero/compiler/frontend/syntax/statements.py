"""Translates each kind of Python statement, except loops and assignments."""

import ast
from collections.abc import Callable, Sequence
from typing import Any

from hetero.compiler.frontend.core import joins
from hetero.compiler.frontend.core.context import Context, Edge, JumpTarget, Variables
from hetero.compiler.frontend.core.values import NONE, Diagnostic
from hetero.compiler.frontend.syntax import assignments, expressions
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Draft, integer, unfinished


def resume(context: Context, edges: Sequence[Edge], before: Variables) -> None:
    """Continue the translation at the place where `edges` meet."""
    context.frame.variables = joins.merge(context, edges, before)
    context.frame.reachable = bool(edges)


def fall_into(context: Context, target: JumpTarget) -> None:
    """Count the current path as one that reaches `target`, unless it has already jumped away."""
    if context.frame.reachable:
        target.edges.append(context.edge(context.frame.variables))


def _if(context: Context, node: ast.If) -> None:
    chain = [node]
    while len(chain[-1].orelse) == 1 and isinstance(chain[-1].orelse[0], ast.If):
        chain.append(chain[-1].orelse[0])
    if len(chain) > joins.LONGEST_NESTED_CHAIN:
        _flat_chain(context, chain)
        return
    truth = expressions.test(context, node.test)
    if isinstance(truth, ir.Constant):
        context.execute(node.body if truth.value else node.orelse)
        return
    before, end = context.frame.variables, JumpTarget()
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
    """Translate a long chain of `elif` as consecutive `if`s that each jump to its end."""
    before, end = context.frame.variables, JumpTarget()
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
        raise Diagnostic("a kernel returns nothing. Store the result in an array argument.")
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
    ast.Assign: assignments.assign,
    ast.AnnAssign: assignments.assign,
    ast.AugAssign: assignments.augmented_assign,
    ast.If: _if,
    ast.Return: _return,
    ast.Assert: _assert,
    ast.Expr: _expression,
    ast.Pass: lambda context, node: None,
}
