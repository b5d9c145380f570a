"""Translates a call of a Python function by translating its body in place."""

import ast
import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from types import FunctionType
from typing import Any

from hetero.compiler import composites
from hetero.compiler.frontend import source
from hetero.compiler.frontend.core import identities, joins, limits, ownership, scopes
from hetero.compiler.frontend.core.context import Context, Frame, JumpTarget, Variables
from hetero.compiler.frontend.core.values import (
    NEVER,
    NONE,
    Closure,
    Diagnostic,
    PushIterator,
    Rounds,
    Scope,
    Tuple,
    Value,
)
from hetero.compiler.frontend.objects import outer
from hetero.compiler.ir import nodes as ir

_OWN_MODULES = ("hetero.compiler.frontend.", "hetero.random")


def is_own(function: FunctionType) -> bool:
    """Return whether it is one of hetero's own routines, which never change and never show."""
    return str(function.__module__).startswith(_OWN_MODULES)


_own_source = lru_cache(maxsize=None)(source.definition)


class Inliner:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._sources: dict[FunctionType, source.FunctionSource] = {}

    def call(self, callee: Any, arguments: tuple[Value, ...], keywords: dict[str, Value]) -> Value:
        """`callee` is a `Closure`, a function, or a function under one of numba's decorators."""
        context = self._context
        if isinstance(callee, Closure):
            frame = self._frame(callee.function, callee.node, callee.scope)
            frame.is_numbas = context.frame.is_numbas
            defaults = dict(zip(_with_defaults(callee.node), callee.items, strict=True))
            given = _bound(frame, arguments, keywords, defaults.__getitem__)
            return self._started(frame, given, shares=True)
        function = composites.numbas_function(callee) or callee
        frame = self.frame_for(function)
        frame.is_numbas = function is not callee or (
            bool(frame.lines) and composites.is_jitable(function)
        )
        given = _bound(frame, arguments, keywords, lambda name: self._default(frame, name))
        shares = any(map(identities.can_change_variables, given.values()))
        return self._started(frame, given, shares=shares)

    def _started(self, frame: Frame, given: Variables, *, shares: bool) -> Value:
        """A generator function is translated later, where a loop takes its items."""
        if not (frame.node and scopes.is_generator(frame.node)):
            return self.run(frame, given, shares=shares)
        context, held = self._context, identities.Held(self._context)
        for value in given.values():
            held.add(value)

        def run(consumer: Rounds) -> None:
            if consumer.must_unroll:
                raise Diagnostic(
                    f"a list's length has to be known while compiling, and `{frame.name}` has "
                    "`yield`. Let it return a list, or feed it to sum(), min(), max() or a loop."
                )
            ownership.check_unwritten(context, Tuple(tuple(given.values())), origin.number)
            fresh = replace(frame, consumer=consumer, returns=JumpTarget())
            fresh.unset_reads = context.frame.unset_reads
            self.run(fresh, dict(zip(given, held.release(), strict=True)), shares=True)

        return PushIterator(run, origin := context.origin())

    def frame_for(self, function: FunctionType) -> Frame:
        if inspect.iscoroutinefunction(function):
            raise Diagnostic(f"`{function.__name__}` is async. Define it with a plain `def`.")
        return self._frame(function, self._source(function).node, None)

    def _source(self, function: FunctionType) -> source.FunctionSource:
        if function not in self._sources:
            self._sources[function] = (_own_source if is_own(function) else source.definition)(
                function
            )
        return self._sources[function]

    def _frame(
        self, function: FunctionType, node: ast.FunctionDef | ast.Lambda, parent: Scope | None
    ) -> Frame:
        context, lines = self._context, None if is_own(function) else self._source(function).lines
        scope = scopes.new_scope(context, scopes.local_names(node), parent)
        frame = Frame(
            function, lines, scope, context.site if context.frames else None, node, context.position
        )
        if len(context.frames) > limits.DEEPEST_CALL:
            raise Diagnostic(
                f"helpers may call each other {limits.DEEPEST_CALL} deep. Merge some of them."
            )
        if (
            lines
            and sum(each.node is node and each.function is function for each in context.frames) > 1
        ):
            raise Diagnostic(
                f"`{frame.name}` calls itself, and kernels have no recursion. Write a loop."
            )
        return frame

    def _default(self, frame: Frame, name: str) -> Value:
        context, function, code = self._context, frame.function, frame.function.__code__
        named, defaults = function.__kwdefaults__ or {}, function.__defaults__ or ()
        place = code.co_varnames.index(name) - code.co_argcount
        value = named[name] if name in named else defaults[place]
        # Keyword defaults are in a dict, which can change in place.
        if not (frame.lines and (name in named or outer.is_argument(value))):
            return outer.from_python(context, value, name)
        context.frames.append(frame)
        owner, key = (named, name) if name in named else (function, "__defaults__")
        found = outer.read(context, owner, key, name)
        context.frames.pop()
        assert found
        return found.items[place] if name not in named and isinstance(found, Tuple) else found

    def run(self, frame: Frame, given: Variables, *, shares: bool) -> Value:
        """Translate a function's body, and return its result.

        It starts without the caller's variables unless it `shares` them, which makes joins cheap.
        """
        context, node = self._context, frame.node
        assert node
        outer, here = context.variables, context.node
        frame.hidden, before = ({}, outer) if shares else (outer, {})
        context.frames.append(frame)
        context.variables = before | {frame.scope.key(name) or "": e for name, e in given.items()}
        for attribute in (
            "__code__",
            "__defaults__",
            "__kwdefaults__",
        ):  # autoreload replaces these
            if getattr(frame.function, attribute) is not None:
                context.capture(frame.function, attribute)
        with context.inside(ir.Block(frame.returns.label, ())):
            context.execute(
                [ast.copy_location(ast.Return(node.body), node.body)]
                if isinstance(node, ast.Lambda)
                else node.body
            )
            if context.reachable:
                variables = scopes.without_locals(context, frame.scope, NONE)
                frame.returns.edges.append(context.edge(variables | {joins.RESULT: NONE}))
        context.frames.pop()
        context.position, context.node, context.reachable = frame.caller, here, True
        after = joins.merge(context, frame.returns.edges, before)
        result = after.pop(joins.RESULT, NEVER)
        context.variables = outer | after if after else outer
        return joins.usable(result, f"the result of `{frame.name}`")


def _with_defaults(node: ast.FunctionDef | ast.Lambda) -> list[str]:
    given = node.args
    positional = [*given.posonlyargs, *given.args]
    named = [each for each, value in zip(given.kwonlyargs, given.kw_defaults, strict=True) if value]
    return [each.arg for each in (*positional[len(positional) - len(given.defaults) :], *named)]


@lru_cache(maxsize=1024)
def _signature(node: ast.FunctionDef | ast.Lambda, optional: tuple[str, ...]) -> inspect.Signature:
    given, kinds = node.args, inspect.Parameter
    groups = (
        (kinds.POSITIONAL_ONLY, given.posonlyargs),
        (kinds.POSITIONAL_OR_KEYWORD, given.args),
        (kinds.VAR_POSITIONAL, [given.vararg] if given.vararg else []),
        (kinds.KEYWORD_ONLY, given.kwonlyargs),
    )
    return inspect.Signature([
        inspect.Parameter(each.arg, kind, default=None if each.arg in optional else kinds.empty)
        for kind, group in groups
        for each in group
    ])  # fmt: skip


def _bound(
    frame: Frame,
    arguments: tuple[Value, ...],
    keywords: dict[str, Value],
    default: Callable[[str], Value],
) -> Variables:
    """Return a value for each parameter."""
    node = frame.node
    assert node
    if node.args.kwarg:
        raise Diagnostic(
            f"`{frame.name}` takes **{node.args.kwarg.arg}. Name each parameter instead."
        )
    signature = _signature(node, _optional(frame))
    try:
        given = signature.bind(*arguments, **keywords).arguments
    except TypeError as mismatch:
        taken = f" In a kernel it takes {', '.join(signature.parameters)}." * (not frame.lines)
        raise Diagnostic(f"{frame.name}(): {mismatch}.{taken}") from None
    if rest := node.args.vararg:
        limits.check_tuple(given.get(rest.arg, ()))
        given[rest.arg] = Tuple(given.get(rest.arg, ()))
    return {name: given.get(name) or default(name) for name in signature.parameters}


def _optional(frame: Frame) -> tuple[str, ...]:
    """Return the parameters that have defaults. A program may have changed those of a function."""
    assert frame.node
    if frame.scope.parent:
        return tuple(_with_defaults(frame.node))
    function, count = frame.function, frame.function.__code__.co_argcount
    last = function.__code__.co_varnames[max(count - len(function.__defaults__ or ()), 0) : count]
    return *last, *(function.__kwdefaults__ or ())
