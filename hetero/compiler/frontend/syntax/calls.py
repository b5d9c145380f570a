"""Translates calls. Each function that a kernel may call has a *handler* that emits its IR."""

import ast
import inspect
from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import Any, TypeVar

import numpy as np

from hetero.compiler.frontend.aggregates import vectors
from hetero.compiler.frontend.builtins import atomics, functions, groups
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    Diagnostic,
    Handler,
    Method,
    Static,
    Value,
    describe,
)
from hetero.compiler.frontend.numbers import casts
from hetero.compiler.frontend.syntax import names
from hetero.compiler.frontend.syntax.unpacking import unpacked

Result = TypeVar("Result")

_HANDLERS = functions.HANDLERS | groups.HANDLERS | atomics.HANDLERS | vectors.HANDLERS
_ITERATORS = (range, enumerate, zip, reversed)
INSTEAD = {
    **dict.fromkeys(("zeros", "empty", "ones", "full"), "Use ht.private_array(shape, dtype)."),
    "array": "Use ht.vector(x, y, ...), or a tuple.",
    "where": "Write `x if condition else y`.",
    "isclose": "Use math.isclose.",
    "random": names.RANDOM_HINT,
}


def evaluate(context: Context, node: ast.Call) -> Value:
    callee = context.evaluate(node.func)
    name = ast.unparse(node.func)
    if isinstance(callee, Method):
        values = (callee.owner, *unpacked(context, node.args))
        return call(context, callee.handler, name, values, keywords_of(context, node))
    if not isinstance(callee, Static):
        raise Diagnostic(f"`{name}` is {describe(callee)}, not a function. To index, write [...].")
    function = callee.object
    handler = _handler(function, name)
    values, keywords = unpacked(context, node.args), keywords_of(context, node)

    def on(*given: Value) -> Value:
        return call(context, handler, name, given, keywords)

    is_elementwise = function is not np.matmul and vectors.works_on_vectors(function)
    return vectors.elementwise(context, on, *values) if is_elementwise else on(*values)


def keywords_of(context: Context, node: ast.Call) -> dict[str, Value]:
    if any(each.arg is None for each in node.keywords):
        raise Diagnostic("`**` is not supported in a call. Name each argument.")
    return {str(each.arg): context.evaluate(each.value) for each in node.keywords}


def call(
    context: Context,
    handler: Callable[..., Result],
    name: str,
    values: Sequence[Any],
    keywords: dict[str, Value],
) -> Result:
    """Call a handler. If the arguments do not match its parameters, report the user's mistake."""
    try:
        return handler(context, *values, **keywords)
    except TypeError:
        # The arguments are checked only after a failure, because checking first would slow every
        # call.
        try:
            inspect.signature(handler).bind(context, *values, **keywords)
        except TypeError as mismatch:
            raise Diagnostic(f"{name}() in a kernel: {mismatch}.") from None
        raise


def _handler(function: Any, name: str) -> Handler:
    if function in _HANDLERS:
        return _HANDLERS[function]
    if isinstance(function, type) and issubclass(function, np.number | np.bool):
        return partial(casts.cast_to, np.dtype(function))
    if isinstance(function, FunctionType) and not str(function.__module__).startswith("numpy."):
        return lambda context, /, *values, **keywords: context.inline(function, *values, **keywords)
    if any(function is each for each in _ITERATORS):
        raise Diagnostic(f"{name}() can be used only at the head of a `for` loop.")
    if cure := INSTEAD.get(getattr(function, "__name__", "")):
        raise Diagnostic(f"`{name}` cannot be called in a kernel. {cure}")
    raise Diagnostic(
        f"`{name}` cannot be called in a kernel. Kernels call plain Python functions, math, cmath "
        "and NumPy's ufuncs on single numbers. Write a loop, or compute it before the launch."
    )
