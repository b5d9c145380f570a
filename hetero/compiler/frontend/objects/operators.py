"""Translates Python's arithmetic operators for any values. Each goes by its ufunc's name."""

import enum
import operator

from hetero.compiler.frontend.aggregates import views
from hetero.compiler.frontend.arrays import elements, elementwise, products
from hetero.compiler.frontend.core import identities, joins, limits, lints
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    Diagnostic,
    Instance,
    Number,
    OneOf,
    Static,
    Text,
    Tuple,
    Value,
    describe,
    is_list,
    python_int,
)
from hetero.compiler.frontend.numbers import arithmetic, promotion
from hetero.compiler.frontend.objects import classes, enums, outer, sequences

# The word in the name of each operator's method, such as `__sub__` and `__rsub__`.
WORDS = {
    "add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "matmul": "matmul",
    "floor_divide": "floordiv", "remainder": "mod", "power": "pow",
    "left_shift": "lshift", "right_shift": "rshift",
    "bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor",
    "negative": "neg", "positive": "pos", "invert": "invert",
}  # fmt: skip


def operate(context: Context, name: str, *values: Value) -> Value:
    if all(isinstance(each, Number) and not each.enum for each in values) and name != "matmul":
        return on_numbers(context, name, *values)
    values = tuple(joins.definite(context, each) for each in values)
    if result := by_methods(context, (f"__{WORDS[name]}__", f"__r{WORDS[name]}__"), values):
        return result
    if any(isinstance(each, Instance) for each in values):
        raise Diagnostic(
            f"this operator is not defined for {' and '.join(map(describe, values))}. Give the "
            f"class a method __{WORDS[name]}__, or work on its fields."
        )
    if any(classes.class_of(each).__module__ in ("numpy", "ml_dtypes") for each in values):
        values = tuple(map(_as_numpy_sees_it, values))
    if name == "matmul":
        return products.matmul(context, *values)
    if any(isinstance(each, Static | OneOf | Text) for each in values):
        return _on_constants(context, name, values)
    if any(isinstance(e, Tuple) for e in values) and not any(map(elements.is_array, values)):
        return _on_sequences(context, name, values)
    flags = [each for each in map(classes.class_of, values) if issubclass(each, enum.IntFlag)]
    if flags and name == "invert":
        name, values = "bitwise_xor", (*values, python_int(int(~flags[0](0))))
    result = on_arrays(context, name, *values)
    if flags and name.startswith("bitwise"):
        return views.as_number(context, result)._replace(enum=flags[0])
    return result


def _as_numpy_sees_it(value: Value) -> Value:
    """To NumPy, a member of an IntEnum is an int64, and not a Python int."""
    return promotion.strong(value) if isinstance(value, Number) and value.enum else value


def on_numbers(context: Context, name: str, *values: Value) -> Value:
    result = arithmetic.operate(context, name, *views.as_numbers(context, values))
    lints.warn_if_numba_widens(context, name, result)
    return result


def on_arrays(context: Context, name: str, *values: Value) -> Value:
    return elementwise.elementwise(context, lambda *each: on_numbers(context, name, *each), *values)


def by_methods(context: Context, names: tuple[str, ...], values: tuple[Value, ...]) -> Value | None:
    """Try the method of the first operand, and then the reflected method of the second."""
    for name, (owner, *others) in zip(names, (values, values[::-1])[: len(values)], strict=False):
        if method := classes.special(context, owner, name):
            result = context.call(method, *others)
            if not (isinstance(result, Static) and result.object is NotImplemented):
                return result
    return None


def _on_sequences(context: Context, name: str, values: tuple[Value, ...]) -> Value:
    match name, values:
        case "add", (Tuple() as first, Tuple() as second):
            items = first.items + second.items
        case "multiply", (Tuple() as first, Number() as count) | (
            Number() as count,
            Tuple() as first,
        ) if count.type.kind in "iu":
            items = first.items * sequences.repeats(context, count)
        case _:
            raise Diagnostic(
                f"this operator is not defined for {' and '.join(map(describe, values))}. To "
                "compute with each item, make an array: np.array(...), or ht.vector(x, y, ...)."
            )
    limits.check_tuple(items)
    return identities.new_list(context, items) if is_list(first) else Tuple(items)


def _on_constants(context: Context, name: str, values: tuple[Value, ...]) -> Value:
    """Join strings, or let Python compute such things as `int | float` and `Flag.A | Flag.B`."""
    are_strings = [issubclass(classes.class_of(each), str) for each in values]
    if name == "add" and all(are_strings) and not all(isinstance(each, Static) for each in values):
        return Text(values, (("", ""),) * 2)
    if name == "remainder" and are_strings[0]:
        raise Diagnostic('`%` does not format text in a kernel. Use an f-string: f"x is {x:.2f}".')
    if not all(isinstance(each, Static | OneOf) for each in values):
        return on_numbers(context, name, *values)  # which says what is wrong

    def result(*things: object) -> Value:
        if len(things) < len(values):
            return enums.for_each_option(context, values[len(things)], lambda e: result(*things, e))
        try:
            return outer.from_python(
                context, getattr(operator, f"__{WORDS[name]}__")(*things), name
            )
        except TypeError as error:
            raise Diagnostic(f"{error}.") from None

    return result()
