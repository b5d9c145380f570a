"""Tests a value against a pattern of a `match`, and binds the pattern's names."""

import ast
from collections.abc import Callable, Sequence
from functools import partial

from hetero.compiler.frontend.arrays import elements
from hetero.compiler.frontend.core import identities, joins, scopes
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    FALSE,
    NONE,
    Diagnostic,
    Maybe,
    Tuple,
    Value,
    python_bool,
)
from hetero.compiler.frontend.numbers.casts import condition
from hetero.compiler.frontend.objects import classes, comparisons, outer
from hetero.compiler.ir import nodes as ir

_TRUE = python_bool(True)
# In `int(x)`, as a pattern, `x` is matched against the whole value.
_MATCH_THEMSELVES = (bool, int, float, str, tuple, list)


def matches(context: Context, pattern: ast.pattern, value: Value) -> Value:
    """Return a Python bool."""
    context.point_at(pattern)
    match pattern:
        case ast.MatchAs(inner, name):
            truth = matches(context, inner, value) if inner else _TRUE
            if name:
                scopes.set_variable(context, name, value)
            return truth
        case _ if isinstance(value, Maybe):
            sides = (partial(matches, context, pattern, each) for each in (value.items[1], NONE))
            return joins.choose(context, value.items[0].atom, *sides)
        case ast.MatchValue(node):
            is_equal = comparisons.compare("equal", context, value, context.evaluate(node))
            return python_bool(condition(context, is_equal))
        case ast.MatchSingleton(constant):
            return comparisons.identical(context, value, outer.from_python(context, constant, ""))
        case ast.MatchOr(options):
            return _until(
                context, True, [partial(matches, context, each, value) for each in options]
            )
        case ast.MatchSequence(patterns):
            return _sequence(context, patterns, value)
        case ast.MatchClass():
            return _instance(context, pattern, value)
    raise Diagnostic("a kernel has no dicts to match. Use a dataclass or a named tuple.")


def _until(context: Context, wanted: bool, tests: Sequence[Callable[[], Value]]) -> Value:
    """Run the tests until one gives `wanted`, and return the last result."""

    def is_wanted(test: Callable[[], Value]) -> ir.Atom:
        truth = condition(context, test())
        return truth if wanted else context.emit("invert", truth)

    links = [(partial(is_wanted, each), partial(python_bool, wanted)) for each in tests]
    return joins.flat_chain(context, links, partial(python_bool, not wanted))


def _all_match(context: Context, patterns: Sequence[ast.pattern], values: Sequence[Value]) -> Value:
    pairs = zip(patterns, values, strict=True)
    return _until(context, False, [partial(matches, context, *pair) for pair in pairs])


def _sequence(context: Context, patterns: list[ast.pattern], value: Value) -> Value:
    if elements.is_array(value):
        raise Diagnostic("an array never matches a sequence in Python. Match tuple(...) of it.")
    if not (isinstance(value, Tuple) and issubclass(value.kind, tuple | list)):
        return FALSE
    items, patterns = list(value.items), list(patterns)
    for place, pattern in enumerate(patterns):
        if isinstance(pattern, ast.MatchStar):
            if len(items) < len(patterns) - 1:
                return FALSE
            rest = slice(place, len(items) - (len(patterns) - 1 - place))
            items[rest] = [identities.new_list(context, items[rest])]
            patterns[place] = ast.copy_location(ast.MatchAs(None, pattern.name), pattern)
    return _all_match(context, patterns, items) if len(items) == len(patterns) else FALSE


def _instance(context: Context, pattern: ast.MatchClass, value: Value) -> Value:
    kind = context.evaluate(pattern.cls)

    def by_fields() -> Value:
        thing = getattr(kind, "object", None)
        names = [None] if thing in _MATCH_THEMSELVES else getattr(thing, "__match_args__", ())
        if len(pattern.patterns) > len(names):
            raise Diagnostic(
                f"{ast.unparse(pattern.cls)}() takes {len(names)} patterns by position."
            )
        wanted = [*names[: len(pattern.patterns)], *pattern.kwd_attrs]
        fields = [context.attribute(value, each) if each else value for each in wanted]
        return _all_match(context, [*pattern.patterns, *pattern.kwd_patterns], fields)

    return joins.choose(
        context, classes.is_instance(context, value, kind).atom, by_fields, lambda: FALSE
    )
