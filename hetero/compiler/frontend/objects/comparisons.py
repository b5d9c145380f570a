"""Translates `==`, `<` and their kin, `is` and `in`, for values of any kind."""

import dataclasses
import enum
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from hetero.compiler.frontend.aggregates import views
from hetero.compiler.frontend.arrays import elements
from hetero.compiler.frontend.core import identities, joins
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    NONE,
    Diagnostic,
    Instance,
    Iteration,
    Maybe,
    Number,
    OneOf,
    Static,
    Tuple,
    Value,
    describe,
    is_list,
    is_none,
    python_bool,
    python_int,
)
from hetero.compiler.frontend.library import iterables
from hetero.compiler.frontend.numbers import arithmetic
from hetero.compiler.frontend.numbers.casts import condition
from hetero.compiler.frontend.objects import classes, enums, operators
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.types import BOOL
from hetero.compiler.signature import PYTHON_BOOL

# The method for each comparison, and the one for swapped operands.
_METHODS = {
    "equal": ("__eq__", "__eq__"), "not_equal": ("__ne__", "__ne__"),
    "less": ("__lt__", "__gt__"), "less_equal": ("__le__", "__ge__"),
    "greater": ("__gt__", "__lt__"), "greater_equal": ("__ge__", "__le__"),
}  # fmt: skip
_FALSE, _TRUE = ir.Constant(False, BOOL), ir.Constant(True, BOOL)

Relation = Callable[[Value, Value], Value]


def negated(context: Context, value: Value) -> Number:
    return python_bool(context.emit("invert", condition(context, value)))


def compare(name: str, context: Context, left: Value, right: Value) -> Value:
    if isinstance(left, Number) and isinstance(right, Number):
        return arithmetic.compare(context, name, left, right)
    is_equality, pair = name in ("equal", "not_equal"), (left, right)
    if is_equality and any(isinstance(each, Maybe) for each in pair):
        return _unless_none(context, partial(compare, name, context), left, right)
    pair = left, right = joins.definite(context, left), joins.definite(context, right)
    if result := operators.by_methods(context, _METHODS[name], pair):
        return result
    if all(isinstance(each, Static | OneOf) for each in pair):
        return _by_python(context, arithmetic.COMPARISONS[name], left, right)
    is_object = any(isinstance(each, Static | OneOf | Instance) for each in pair)
    if not is_object and (
        any(map(elements.is_array, pair)) or not any(isinstance(e, Tuple) for e in pair)
    ):
        return operators.on_arrays(context, name, left, right)
    if name == "not_equal":
        return negated(context, compare("equal", context, left, right))
    return _of_items(context, name, left, right)


def _unless_none(context: Context, relation: Relation, left: Value, right: Value) -> Value:
    """Apply a relation to a value that may be None, in one branch for each case."""
    if not isinstance(left, Maybe):
        return _unless_none(context, lambda a, b: relation(b, a), right, left)
    is_there, present = left.items
    if is_none(right):  # the usual case, which needs no branch
        answers = [condition(context, relation(each, right)) for each in (present, NONE)]
        is_plain = answers == [_TRUE, _FALSE]
        return (
            is_there if is_plain else python_bool(context.emit("select", is_there.atom, *answers))
        )
    sides = (partial(relation, each, right) for each in (present, NONE))
    return joins.choose(context, is_there.atom, *sides)


def _by_python(
    context: Context, relation: Callable[[Any, Any], Any], left: Value, right: Value
) -> Value:
    def answer(first: object, second: object) -> Value:
        try:
            return python_bool(bool(relation(first, second)))
        except TypeError as error:
            raise Diagnostic(f"{error}.") from None

    return enums.for_each_option(
        context, left, lambda a: enums.for_each_option(context, right, partial(answer, a))
    )


def _of_items(context: Context, name: str, left: Value, right: Value) -> Value:
    """Compare tuples, lists or dataclasses, item by item."""
    if isinstance(left, Instance) and isinstance(right, Instance) and left.kind is right.kind:
        if classes.is_generated(context, left.kind, _METHODS[name][0]):
            names = [each.name for each in dataclasses.fields(left.kind) if each.compare]
            left, right = (
                Tuple(tuple(context.attribute(e, n) for n in names)) for e in (left, right)
            )
        elif name == "equal":
            return identical(context, left, right)
    if not (isinstance(left, Tuple) and isinstance(right, Tuple)):
        if name == "equal" and not any(
            isinstance(e, Number) for e in (left, right) if Tuple in map(type, (left, right))
        ):
            return python_bool(False)
        raise Diagnostic(f"{describe(left)} and {describe(right)} cannot be compared like this.")
    if is_list(left) != is_list(right) or not all(
        issubclass(e.kind, tuple | list) for e in (left, right)
    ):
        raise Diagnostic("compare a tuple with a tuple, or a list with a list.")
    result: ir.Atom = ir.Constant(
        arithmetic.COMPARISONS[name](len(left.items), len(right.items)), BOOL
    )
    for pair in reversed(list(zip(left.items, right.items, strict=False))):
        is_same = condition(context, compare("equal", context, *pair))
        if name == "equal":
            result = context.emit("bitwise_and", result, is_same)
        else:
            result = context.emit(
                "select", is_same, result, condition(context, compare(name, context, *pair))
            )
    return python_bool(result)


def identical(context: Context, left: Value, right: Value) -> Value:
    """Translate `left is right`."""
    pair = left, right
    if any(isinstance(each, Maybe) for each in pair):
        return _unless_none(context, partial(identical, context), left, right)
    if all(isinstance(each, Static | OneOf) for each in pair):
        return _by_python(context, operator.is_, left, right)
    if isinstance(left, Number) and isinstance(right, Number):
        if (left.enum and right.enum) or left.type == right.type == PYTHON_BOOL:
            is_same = arithmetic.compare(context, "equal", left, right)
            return is_same if left.enum is right.enum else python_bool(False)
    elif any(isinstance(each, Static | OneOf) for each in pair) or classes.class_of(
        left
    ) is not classes.class_of(right):
        return python_bool(False)
    first, second = (getattr(each, "identity", None) for each in pair)
    if first and second:
        is_one = identities.are_same(context, first, second)
        if is_one == _TRUE or not (first.is_given and second.is_given):
            return python_bool(is_one)
    cure = "Use == or !=." + " For `match`, write bool(...)." * (classes.class_of(right) is bool)
    raise Diagnostic(
        f"a kernel cannot tell whether {describe(left)} `is` {describe(right)}. {cure}"
    )


def contains(context: Context, item: Value, container: Value) -> Value:
    """Translate `item in container`."""
    container = joins.definite(context, container)
    if method := classes.special(context, container, "__contains__"):
        return python_bool(condition(context, context.call(method, item)))
    if all(isinstance(each, Static | OneOf) for each in (item, container)):
        return _by_python(context, lambda a, b: a in b, item, container)
    if isinstance(container, Number) and issubclass(container.enum or int, enum.Flag):
        bits = operators.on_numbers(context, "bitwise_and", container, item)
        return compare("equal", context, bits, item)
    if isinstance(container, Tuple):
        tests = (condition(context, compare("equal", context, item, e)) for e in container.items)
        return python_bool(context.chain("bitwise_or", [_FALSE, *tests]))
    if isinstance(container, Iteration) and container.bounds:
        number = views.as_number(context, item)
        return context.inline(iterables.is_in_range, number, *map(python_int, container.bounds))
    routine = iterables.is_in_array if elements.is_array(container) else iterables.is_among
    return context.inline(routine, item, container)
