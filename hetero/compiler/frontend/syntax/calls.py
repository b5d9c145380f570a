"""Translates calls. Each function that a kernel may call has a *handler* that emits its IR."""

import ast
import enum
import inspect
import math
from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import Any, TypeVar

import numpy as np

from hetero.compiler import composites
from hetero.compiler.frontend import captures
from hetero.compiler.frontend.arrays import elementwise, handlers
from hetero.compiler.frontend.builtins import atomics, functions, groups, iterators, printing
from hetero.compiler.frontend.core import identities, joins
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    Closure,
    Diagnostic,
    Handler,
    Method,
    Partial,
    Static,
    Value,
    describe,
)
from hetero.compiler.frontend.numbers import casts
from hetero.compiler.frontend.objects import classes, enums, outer, standard
from hetero.compiler.frontend.syntax import unpacking

Result = TypeVar("Result")


def _partial(context: Context, function: Value, /, *values: Value, **keywords: Value) -> Value:
    return Partial((function, *values, *keywords.values()), tuple(keywords))


_HANDLERS: dict[Any, Handler] = {
    **functions.HANDLERS, **groups.HANDLERS, **atomics.HANDLERS, **handlers.HANDLERS,
    **iterators.HANDLERS, **printing.HANDLERS, **classes.HANDLERS, **standard.HANDLERS,
    partial: _partial,
}  # fmt: skip
_ELEMENTWISE = (abs, pow, divmod, np.clip, np.round, np.around, np.real, np.imag, np.angle)
_PLAINER = "Call it with only its usual arguments, and write the rest as arithmetic."
_FOLDING = (sum, min, max, math.prod)
# The methods by which a class of the user's takes over a builtin.
_SPECIAL: dict[Any, str] = {
    each: f"__{each.__name__}__" for each in (abs, len, int, float, complex, round)
}
INSTEAD = {
    **dict.fromkeys(("zeros", "empty", "full", "array"), "Use np.zeros, np.full or np.array."),
    **dict.fromkeys(("tensordot", "kron", "multi_dot"), "Use `@`, np.outer or np.einsum."),
    **dict.fromkeys(("convolve", "correlate"), "Multiply a window by the weights, and sum that."),
    "bincount": "Make the counts with np.zeros, and add to them in a loop.",
    **dict.fromkeys(("eig", "eigvals"), "For a symmetric matrix, use np.linalg.eigh."),
    **dict.fromkeys(("lstsq", "qr"), "Use np.linalg.pinv, solve or svd."),
    **dict.fromkeys(("argwhere", "unique"), "Write a loop, or append to a ht.List."),
    "deepcopy": "Use copy.copy, or dataclasses.replace with a copy of each field that changes.",
    "dict": "Use a dataclass or a named tuple.",
    "random": outer.RANDOM_HINT,
}


def evaluate(context: Context, node: ast.Call) -> Value:
    if any(each.arg is None for each in node.keywords):
        raise Diagnostic("`**` is not supported in a call. Name each argument.")
    held = identities.Held(context)
    held.add(function := context.evaluate(node.func))
    arguments = [*_without_brackets(function, node.args), *(each.value for each in node.keywords)]
    unpacking.add_to(held, context, arguments)
    callee, *values = held.release()
    count = len(values) - len(node.keywords)
    keywords = {
        str(each.arg): value for each, value in zip(node.keywords, values[count:], strict=True)
    }
    return invoke(context, callee, values[:count], keywords, node.func)


def _without_brackets(function: Value, arguments: list[ast.expr]) -> list[ast.expr]:
    """`sum([x for ...])` needs no list, so its length need not be known."""
    match function, arguments:
        case Static(thing), [ast.ListComp() as only] if any(thing is each for each in _FOLDING):
            return [ast.copy_location(ast.GeneratorExp(only.elt, only.generators), only)]
    return arguments


def invoke(
    context: Context,
    callee: Value,
    values: Sequence[Value],
    keywords: dict[str, Value],
    node: ast.expr | None = None,
) -> Value:
    """Call any value. `node` is what the user wrote for it."""

    def name() -> str:
        thing = getattr(callee, "object", None)
        return (
            ast.unparse(node)
            if node and context.frame.lines
            else getattr(thing, "__name__", "this")
        )

    match callee := joins.definite(context, callee):
        case Method(items, handler):
            return _call(context, handler, name, (*items, *values), keywords)
        case Partial((function, *given), names):
            count = len(given) - len(names)
            named = dict(zip(names, given[count:], strict=True)) | keywords
            return invoke(context, function, (*given[:count], *values), named, node)
        case Closure():
            return context.inline(callee, *values, **keywords)
        case Static(function) if callable(function):
            return _call_static(context, function, name, values, keywords)
    if method := classes.special(context, callee, "__call__"):
        return invoke(context, method, values, keywords, node)
    raise Diagnostic(f"`{name()}` is {describe(callee)}, not a function. To index, write [...].")


def _call_static(
    context: Context,
    function: Any,
    name: Callable[[], str],
    values: Sequence[Value],
    keywords: dict[str, Value],
) -> Value:
    if (
        function in _SPECIAL
        and values
        and (method := classes.special(context, values[0], _SPECIAL[function]))
    ):
        return invoke(context, method, values[1:], keywords)
    handler = _handler(function, name)

    def on(*given: Value) -> Value:
        return _call(context, handler, name, given, keywords)

    is_cast = isinstance(function, type) and issubclass(function, np.generic)
    is_ufunc = isinstance(function, np.ufunc) and not function.signature
    if not (is_cast or is_ufunc or any(function is each for each in _ELEMENTWISE)):
        return on(*values)
    has_two = function is divmod or getattr(function, "nout", 1) == 2
    return (elementwise.pairs if has_two else elementwise.elementwise)(context, on, *values)


def _call(
    context: Context,
    handler: Callable[..., Result],
    name: Callable[[], str],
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
            raise Diagnostic(f"{name()}() in a kernel: {mismatch}. {_PLAINER}") from None
        raise


def _handler(function: Any, name: Callable[[], str]) -> Handler:
    if function in _HANDLERS:
        return _HANDLERS[function]
    if isinstance(function, type):
        if issubclass(function, np.generic):
            return partial(casts.cast_to, np.dtype(function))
        if issubclass(function, enum.Enum):
            return partial(enums.with_value, function)
        if classes.can_construct(function):
            return partial(classes.construct, function)
        if (function.__module__, function.__name__) == ("numba.misc.special", "prange"):
            return _HANDLERS[range]
        if not captures.is_library(function.__module__):
            raise Diagnostic(
                f"`{name()}` cannot be made in a kernel. Make it a dataclass or a named tuple."
            )
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    if isinstance(function, FunctionType) and package in ("numba", "numba_cuda"):
        raise Diagnostic(
            f"`{name()}` is numba's own. Use hetero's, such as ht.global_id, ht.private_array, "
            "ht.local_array, ht.barrier or ht.atomic_add."
        )
    is_plain = isinstance(function, FunctionType) and package not in ("numpy", "copy")
    if is_plain or composites.numbas_function(function):
        return lambda context, /, *values, **keywords: context.inline(function, *values, **keywords)
    if cure := INSTEAD.get(getattr(function, "__name__", "")):
        raise Diagnostic(f"`{name()}` cannot be called in a kernel. {cure}")
    raise Diagnostic(
        f"`{name()}` cannot be called in a kernel. Kernels call plain Python functions, math, "
        "cmath and the common functions of NumPy. Write a loop, or compute it before the launch."
    )
