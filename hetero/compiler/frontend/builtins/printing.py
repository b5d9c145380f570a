"""Translates `print`, f-strings and the messages of errors, to a template and its numbers."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from hetero.compiler.frontend.aggregates import records
from hetero.compiler.frontend.aggregates.views import as_number
from hetero.compiler.frontend.arrays import elements
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    NONE,
    Breakpoint,
    Diagnostic,
    Handler,
    Instance,
    Lazy,
    Maybe,
    Number,
    OneOf,
    Record,
    Static,
    Text,
    Tuple,
    Value,
    Vector,
    View,
    changed,
    describe,
    is_list,
    is_none,
)
from hetero.compiler.frontend.numbers import promotion
from hetero.compiler.frontend.objects import classes
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.text import Slot, Switch, Template, filled, formatted
from hetero.compiler.ir.types import INT64

_NO_SPEC = Static("")


class TextWriter:
    """Collects a template, and the atoms that fill it."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._pieces: list[str | Slot | Switch] = []
        self.atoms: list[ir.Atom] = []

    @property
    def template(self) -> Template:
        return tuple(self._pieces)

    def write(self, value: Value, conversion: str = "s", spec: str = "") -> None:
        """Write a value as the f-string `{value!conversion:spec}` would."""
        context = self._context
        match value:
            case Static(thing):
                self._pieces.append(_formatted(thing, conversion, spec))
            case OneOf(options, chosen):
                self._switch(chosen, list(map(Static, options)), conversion, spec)
            case Maybe((is_there, present)):
                self._switch(is_there.atom, [NONE, present], conversion, spec)
            case Text() | Tuple() | Instance() | Record() if spec:
                raise Diagnostic(
                    f"a format such as :{spec} is for a number, not {describe(value)}."
                )
            case Text(items, formats):
                for item, how in zip(items, formats, strict=True):
                    self.write(item, *how)
            case Tuple() | Instance():
                self._object(value, conversion)
            case Record() if not value.rank:
                self.write_all(
                    "(", [records.read(context, each) for each in value.items], ", ", ")"
                )
            case _ if elements.is_array(value) and not spec:
                rows = elements.in_registers(context, value)
                assert isinstance(rows, Vector)
                self.write_all("[", rows.items, " ", "]")
            case _:
                self._number(as_number(context, value), conversion, spec)

    def write_all(self, start: str, items: Sequence[Value], between: str | Value, end: str) -> None:
        self._pieces.append(start)
        for place, item in enumerate(items):
            if place:
                self.write(Static(between) if isinstance(between, str) else between)
            self.write(item, "r" if start and isinstance(item, Static | OneOf) else "s")
        self._pieces.append(end)

    def _switch(self, chosen: ir.Atom, options: list[Value], conversion: str, spec: str) -> None:
        self.atoms.append(self._context.convert(chosen, INT64))
        templates = []
        for option in options:
            writer = TextWriter(self._context)
            writer.write(option, *(("s", "") if is_none(option) else (conversion, spec)))
            templates.append(writer.template)
            self.atoms += writer.atoms
        self._pieces.append(Switch(tuple(templates)))

    def _object(self, value: Tuple | Instance, conversion: str) -> None:
        names = ("__str__", "__repr__")[conversion == "r" :]
        if method := next(
            filter(None, (classes.special(self._context, value, e) for e in names)), None
        ):
            self.write(self._context.call(method))
        elif isinstance(value, Instance) or value.fields:
            shown = (
                [e.name for e in dataclasses.fields(value.kind) if e.repr]
                if isinstance(value, Instance)
                else value.fields
            )
            fields = [(Static(f"{each}="), self._context.attribute(value, each)) for each in shown]
            items = [
                Text(e, (("s", ""), ("r" if isinstance(e[1], Static | OneOf) else "s", "")))
                for e in fields
            ]
            self.write_all(f"{value.kind.__name__}(", items, ", ", ")")
        elif is_list(value):
            self.write_all("[", value.items, ", ", "]")
        else:
            self.write_all("(", value.items, ", ", ",)" if len(value.items) == 1 else ")")

    def _number(self, number: Number, conversion: str, spec: str) -> None:
        number = promotion.signed(self._context, number)
        is_single = number.type.dtype.char in "fF"  # so a Python float too, without float64
        kind = number.type.dtype.type if is_single else classes.class_of(number._replace(enum=None))
        if number.type.is_python_int and number.constant is not None:  # it may not fit a word
            self._pieces.append(_formatted(kind(number.constant), conversion, spec))
            return
        _formatted(kind(0), conversion, spec)
        self._pieces.append(Slot(number.type.held_as, kind, conversion, spec))
        self.atoms += number.parts


def _formatted(thing: object, conversion: str, spec: str) -> str:
    try:
        return formatted(thing, conversion, spec)
    except (TypeError, ValueError) as error:
        raise Diagnostic(f"this format does not suit its value: {error}.") from None


def constant_text(context: Context, value: Value) -> str | None:
    """Return the text of a value if it is known while compiling."""
    (writer := TextWriter(context)).write(value)
    return None if writer.atoms else filled(writer.template, iter(()))


def _print(
    context: Context, /, *values: Value, sep: Value = NONE, end: Value = NONE, flush: Value = NONE
) -> Value:
    writer = TextWriter(context)
    writer.write_all("", values, " " if is_none(sep) else sep, "")
    writer.write(Static("\n") if is_none(end) else end)
    context.add(ir.Print(writer.template, tuple(writer.atoms)))
    return NONE


def text(context: Context, values: Sequence[Value], formats: Sequence[tuple[str, str]]) -> Value:
    """Make the value of an f-string. It shows arrays and objects as they are now."""

    def frozen(part: Value) -> Value:
        part = elements.in_registers(context, part) if isinstance(part, View | Lazy) else part
        if isinstance(part, Vector):
            return Vector(part.items)
        return (
            part._replace(identity=None)
            if isinstance(part, Instance | Tuple) and part.identity
            else part
        )

    whole = Text(tuple(changed(each, frozen) for each in values), tuple(formats))
    is_constant = all(isinstance(each, Static) for each in values)
    return Static(constant_text(context, whole)) if is_constant else whole


def _format(context: Context, value: Value, spec: Value = _NO_SPEC, /) -> Value:
    if (known := constant_text(context, spec)) is None:
        raise Diagnostic("a format has to be known while compiling.")
    return text(context, [value], [("", known)])


def _breakpoint(context: Context, /, *values: Value, **keywords: Value) -> Value:
    raise Breakpoint(
        "breakpoint() works only in a launch inside `with ht.debug():`, which runs this kernel as "
        "plain Python. A graph cannot capture that."
    )


HANDLERS: dict[Any, Handler] = {
    breakpoint: _breakpoint,
    print: _print,
    format: _format,
    str: lambda context, value, /: text(context, [value], [("s", "")]),
    repr: lambda context, value, /: text(context, [value], [("r", "")]),
}
