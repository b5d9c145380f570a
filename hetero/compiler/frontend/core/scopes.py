"""Finds the local names of a function, and reads and sets variables."""

import ast
from collections.abc import Iterable, Iterator
from functools import lru_cache

from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    Closure,
    Iteration,
    PushIterator,
    Scope,
    Value,
    parts_of,
)

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def new_scope(context: Context, names: Iterable[str], parent: Scope | None = None) -> Scope:
    return Scope(next(context.clock), frozenset(names), parent)


@lru_cache(maxsize=1024)
def local_names(node: ast.FunctionDef | ast.Lambda) -> frozenset[str]:
    body = node.body if isinstance(node.body, list) else [node.body]
    outer = (each for each in _own_nodes(body) if isinstance(each, ast.Nonlocal | ast.Global))
    parameters = (each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg))
    return frozenset(
        {*parameters, *assigned_names(body)} - {e for each in outer for e in each.names}
    )


@lru_cache(maxsize=1024)
def is_generator(node: ast.FunctionDef | ast.Lambda) -> bool:
    body = node.body if isinstance(node.body, list) else []
    return any(isinstance(each, ast.Yield | ast.YieldFrom) for each in _own_nodes(body))


def assigned_names(roots: Iterable[ast.AST]) -> Iterator[str]:
    """Yield the names that this code binds, but not those of its comprehensions and functions."""
    for node in _own_nodes(roots):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.FunctionDef(name=name):
                yield name
            case ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)):
                yield name


def _own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    waiting = list(roots)
    for node in waiting:  # the list grows while the loop runs
        yield node
        if isinstance(node, ast.comprehension):
            waiting += (node.iter, *node.ifs)
        elif not isinstance(node, _FUNCTIONS):
            waiting += ast.iter_child_nodes(node)


def set_variable(context: Context, name: str, value: Value) -> None:
    key = context.frame.scope.key(name)
    assert key
    context.variables[key] = value


def without_locals(context: Context, scope: Scope, result: Value) -> dict[str, Value]:
    """Return the variables that outlive a scope. Its own do if the result may still read them."""
    kept = dict(context.variables)
    if not any(isinstance(each, Closure | Iteration | PushIterator) for each in parts_of(result)):
        for name in scope.names:
            kept.pop(f"{name} {scope.number}", None)
    return kept
