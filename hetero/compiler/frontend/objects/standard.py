"""Translates Python's own functions on objects: `getattr`, `slice`, `copy` and `operator`."""

import copy
import operator
from functools import partial
from typing import Any

import numpy as np

from hetero.compiler.frontend.arrays import elements
from hetero.compiler.frontend.core import identities, joins
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    NONE,
    Diagnostic,
    Handler,
    Instance,
    Static,
    Tuple,
    Value,
    expect_count,
)
from hetero.compiler.frontend.library import iterables
from hetero.compiler.frontend.numbers.arithmetic import COMPARISONS
from hetero.compiler.frontend.objects import comparisons, operators

_UNARY = ("negative", "positive", "invert")


def _operator(name: str, context: Context, /, *values: Value) -> Value:
    expect_count(1 if name in _UNARY else 2, f"operator.{operators.WORDS[name]}", values)
    return operators.operate(context, name, *values)


def _getattr(context: Context, owner: Value, name: Value, /) -> Value:
    if not (isinstance(name, Static) and isinstance(name.object, str)):
        raise Diagnostic("the name of an attribute has to be known while compiling.")
    return context.attribute(owner, name.object)


def _slice(context: Context, first: Value, /, *others: Value) -> Value:
    ends = (first, *others, NONE)[:3] if others else (NONE, first, NONE)
    return Tuple(ends, ("start", "stop", "step"), slice)


def _copy(context: Context, value: Value, /) -> Value:
    if elements.is_array(value := joins.definite(context, value)):
        return context.call(Static(np.copy), value)
    if isinstance(value, Instance | Tuple) and value.identity:
        return value._replace(identity=identities.new_identity(context))
    return value


HANDLERS: dict[Any, Handler] = {
    **{getattr(operator, f"__{w}__"): partial(_operator, n) for n, w in operators.WORDS.items()},
    **{function: partial(comparisons.compare, name) for name, function in COMPARISONS.items()},
    operator.itemgetter: lambda context, key, /: context.inline(iterables.item_getter, key),
    operator.attrgetter: lambda context, name, /: context.inline(iterables.field_getter, name),
    getattr: _getattr,
    slice: _slice,
    copy.copy: _copy,
}
