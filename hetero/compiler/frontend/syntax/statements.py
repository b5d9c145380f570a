"""Translates each kind of Python statement, except loops and assignments."""

import ast
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hetero.compiler.frontend.builtins import printing
from hetero.compiler.frontend.core import joins, scopes
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import NONE, Diagnostic, Static, Tuple, Value, is_none
from hetero.compiler.frontend.objects import patterns
from hetero.compiler.frontend.syntax import assignments, expressions
from hetero.compiler.frontend.syntax.unpacking import unpacked
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.ir.text import MOST_RAISED_VALUES
from hetero.compiler.ir.types import BOOL


def _if(context: Context, node: ast.If) -> None:
    chain = [node]
    while len(chain[-1].orelse) == 1 and isinstance(chain[-1].orelse[0], ast.If):
        chain.append(chain[-1].orelse[0])
    if len(chain) > joins.LONGEST_NESTED_CHAIN:
        links = [
            (partial(expressions.test, context, e.test), partial(context.execute, e.body))
            for e in chain
        ]
        joins.flat_chain(context, links, partial(context.execute, chain[-1].orelse))
        return
    truth = expressions.test(context, node.test)
    context.point_at(node.test)
    joins.branch(
        context, truth, partial(context.execute, node.body), partial(context.execute, node.orelse)
    )


def _match(context: Context, node: ast.Match) -> None:
    """Translate it as the chain of `if` and `elif` that tests each pattern and its guard."""
    subject, branches = context.evaluate(node.subject), list[ast.stmt]()
    for case in reversed(node.cases):
        test = expressions.computed(
            case.pattern, partial(patterns.matches, context, case.pattern, subject)
        )
        if case.guard:
            test = ast.copy_location(ast.BoolOp(ast.And(), [test, case.guard]), case.pattern)
        branches = [ast.copy_location(ast.If(test, case.body, branches), case.pattern)]
    context.execute(branches)


def _return(context: Context, node: ast.Return) -> None:
    value, frame = context.evaluate(node.value) if node.value else NONE, context.frame
    if len(context.frames) == 1 and not is_none(value):
        raise Diagnostic("a kernel returns nothing. Store the result in an array argument.")
    if frame.consumer and not is_none(value):
        raise Diagnostic("a function with `yield` returns nothing in a kernel. Yield this too.")
    context.jump(
        frame.returns, scopes.without_locals(context, frame.scope, value) | {joins.RESULT: value}
    )


def _def(context: Context, node: ast.FunctionDef) -> None:
    function = expressions.closure(context, node)
    for decorator in reversed(unpacked(context, node.decorator_list)):
        function = context.call(decorator, function)
    scopes.set_variable(context, node.name, function)


def _assert(context: Context, node: ast.Assert) -> None:
    if not context.signature.checked:
        return
    truth = expressions.test(context, node.test)
    if truth == ir.Constant(True, BOOL):
        return
    variables, context.variables = context.variables, dict(context.variables)
    with context.inside(ir.If(context.emit("invert", truth), ())):
        message = _message_of_assert(context, node)
        context.point_at(node)
        _fail(context, AssertionError, message)
    context.variables = variables


def _message_of_assert(context: Context, node: ast.Assert) -> printing.TextWriter:
    """A kernel is not refused for a message that it cannot compute, unless that is an f-string."""
    writer, depth = printing.TextWriter(context), len(context.frames)
    try:
        if node.msg and getattr(node.msg, "value", True):
            with context.into() as draft:
                writer.write(context.evaluate(node.msg))
            context.draft.append(draft)
            return writer
    except Diagnostic:
        if isinstance(node.msg, ast.JoinedStr):
            raise
        del context.frames[depth:]
    (writer := printing.TextWriter(context)).write(
        Static(f"assert {ast.unparse(node.test)} failed")
    )
    return writer


def _raise(context: Context, node: ast.Raise) -> None:
    call = node.exc if isinstance(node.exc, ast.Call) else None
    named = context.evaluate(call.func if call else node.exc) if node.exc else NONE
    if not _takes_one_message(kind := getattr(named, "object", None)) or (call and call.keywords):
        raise Diagnostic(
            'a kernel raises a built-in exception, as in `raise ValueError(f"x is {x}")`.'
        )
    given = unpacked(context, call.args) if call else ()
    message: Value = (
        Tuple(given) if given[1:] else given[0] if given else Static("a `raise` was reached")
    )
    context.point_at(node)
    if kind is TypeError and not context.frame.lines:  # in hetero's own routines
        raise Diagnostic(printing.constant_text(context, message))
    (writer := printing.TextWriter(context)).write(message)
    _fail(context, kind, writer)
    context.reachable = False


def _takes_one_message(kind: Any) -> bool:
    if not (isinstance(kind, type) and kind.__module__ == "builtins"):
        return False
    return issubclass(kind, Exception) and not issubclass(kind, UnicodeError | ExceptionGroup)


def _fail(context: Context, kind: Any, message: printing.TextWriter) -> None:
    if len(message.atoms) > MOST_RAISED_VALUES:
        raise Diagnostic(f"a message may show {MOST_RAISED_VALUES} numbers. Print the others.")
    failure = context.failure(kind, "")._replace(template=message.template)
    context.fail(failure, integer(0), integer(0), *message.atoms)


def _with(context: Context, node: ast.With) -> None:
    """A kernel never warns of float errors, so `np.errstate` has nothing to do."""
    for item in node.items:
        manager = context.evaluate(getattr(item.context_expr, "func", item.context_expr))
        if getattr(manager, "object", None) is not np.errstate or item.optional_vars:
            raise Diagnostic("`with` takes only np.errstate in a kernel. Put it round the launch.")
    context.execute(node.body)


def _expression(context: Context, node: ast.Expr) -> None:
    context.evaluate(node.value)


STATEMENTS: dict[type, Callable[[Context, Any], None]] = {
    ast.Assign: assignments.assign,
    ast.AnnAssign: assignments.assign,
    ast.AugAssign: assignments.augmented_assign,
    ast.If: _if,
    ast.Match: _match,
    ast.Return: _return,
    ast.FunctionDef: _def,
    ast.Assert: _assert,
    ast.Raise: _raise,
    ast.With: _with,
    ast.Expr: _expression,
    ast.Pass: lambda context, node: None,
    ast.Nonlocal: lambda context, node: None,
}
