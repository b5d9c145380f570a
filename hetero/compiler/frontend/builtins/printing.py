"""Translates `print` to pieces of text, and the numbers that go between them."""

from typing import Any

from hetero.compiler.frontend.aggregates import rows
from hetero.compiler.frontend.aggregates.views import as_number
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    NONE,
    Handler,
    Static,
    Tuple,
    Value,
    is_none,
)
from hetero.compiler.frontend.numbers import promotion
from hetero.compiler.ir import nodes as ir


def _print(
    context: Context, /, *values: Value, sep: Value = NONE, end: Value = NONE, flush: Value = NONE
) -> Value:
    pieces: list[tuple[str, str]] = []
    atoms: list[ir.Atom] = []

    def write(value: Value) -> None:
        if isinstance(value, Static) and isinstance(value.object, str):
            pieces.append(("text", value.object))
        elif isinstance(value, Tuple):
            write(Static("("))
            write_all(value.items, Static(", "))
            write(Static(",)" if len(value.items) == 1 else ")"))
        elif rows.is_vector(value):
            write(Static("["))
            write_all(rows.as_vector(context, value).items, Static(" "))
            write(Static("]"))
        elif (number := as_number(context, value)).type.is_python_int and number.constant:
            write(Static(str(number.constant)))
        elif number.is_unsigned:
            write(promotion.signed(context, number))
        else:
            pieces.append(("number", number.type.dtype.name))
            atoms.extend(number.parts)

    def write_all(items: tuple[Value, ...], separator: Value) -> None:
        for place, item in enumerate(items):
            if place:
                write(separator)
            write(item)

    write_all(values, Static(" ") if is_none(sep) else sep)
    write(Static("\n") if is_none(end) else end)
    context.add(ir.Print(tuple(pieces), tuple(atoms)))
    return NONE


HANDLERS: dict[Any, Handler] = {print: _print}
