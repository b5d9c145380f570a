"""Records. An array of records has one view for each field, whatever its layout in memory."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hetero.compiler.frontend.aggregates import views
from hetero.compiler.frontend.arrays import elements, storing
from hetero.compiler.frontend.core import joins
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    Diagnostic,
    Instance,
    Lazy,
    Number,
    Record,
    Static,
    Tuple,
    Value,
    Vector,
    View,
    describe,
    holding,
    views_in,
)
from hetero.compiler.frontend.numbers import promotion
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer

FieldMaker = Callable[[str, np.dtype[Any], tuple[ir.Atom, ...]], Value]


def assembled(
    name: str, dtype: np.dtype[Any], shape: tuple[ir.Atom, ...], field: FieldMaker
) -> Value:
    """Return an array of `dtype`. `field` is called to make the view of each field of numbers."""
    dtype, shape = dtype.base, shape + tuple(map(integer, dtype.shape))
    if dtype.subdtype:
        return assembled(name, dtype, shape, field)
    if dtype.names is None:
        return field(name, dtype, shape)
    items = (assembled(f"{name}[{each!r}]", dtype[each], shape, field) for each in dtype.names)
    return Record(tuple(items), dtype.names, len(shape), dtype)


def shape_of(record: Record) -> tuple[ir.Atom, ...]:
    return next(views_in(record)).shape[: record.rank] if record.rank else ()


def place_of(record: Record, key: object) -> int:
    """Return the position of a field, given its name or its number."""
    key = key.object if isinstance(key, Static) else getattr(key, "constant", key)
    if isinstance(key, int) and -len(record.names) <= key < len(record.names):
        return key
    if not isinstance(key, int | str):
        raise Diagnostic("a record's field is picked by its name, or by a constant number.")
    if key not in record.names:
        raise Diagnostic(f"this record has no field {key!r}. It has {', '.join(record.names)}.")
    return record.names.index(str(key))


def read(context: Context, value: Value) -> Value:
    """Load a field that is a single number, as NumPy does. Return any other value unchanged."""
    return views.loaded_if_0d(context, joins.usable(value, "this field"))


def subscript(context: Context, record: Record, subscripts: Sequence[views.Subscript]) -> Record:
    """Index an array of records.

    The sources of all the fields are put in one view and indexed together, so that each index is
    checked only once.
    """
    fields = list(views_in(record))
    sources = tuple(source for each in fields for source in each.sources)
    carrier = fields[0]._replace(shape=shape_of(record), sources=sources)
    carrier = views.subscript(context, carrier, subscripts)
    moved = iter(carrier.sources)

    def rebuilt(value: Value) -> Value:
        if isinstance(value, Record):
            rank = value.rank - record.rank + len(carrier.shape)
            return value._replace(items=tuple(map(rebuilt, value.items)), rank=rank)
        if not isinstance(value, View):  # a field that kernels cannot use
            return value
        shape = carrier.shape + value.shape[record.rank :]
        return value._replace(shape=shape, sources=tuple(next(moved) for _ in value.sources))

    return record._replace(items=tuple(map(rebuilt, record.items)), rank=len(carrier.shape))


def copy(context: Context, record: Value, /) -> Value:
    """Load a record or a row, and return a value that later stores to the array do not change."""
    if not isinstance(record, Record):
        value = elements.in_registers(context, record)
        # A new object, so that `warn_if_shared` sees no other name for it.
        return Vector(value.items) if isinstance(value, Vector) else value
    if record.rank:
        return Vector(tuple(copy(context, each) for each in parts(context, record)))
    return record._replace(items=tuple(copy(context, each) for each in record.items), is_copy=True)


def store(context: Context, place: Value, value: Value) -> None:
    """Assign to a record or a row. Fields are matched by position, as in NumPy."""
    if isinstance(place, View):
        storing.store(context, place, value)
        return
    place = joins.usable(place, "a field of this record")
    assert isinstance(place, Record)
    value = copy(context, Tuple(value.items) if isinstance(value, Instance) else value)
    places = parts(context, place) if place.rank else place.items
    if isinstance(value, Tuple | Vector) or (isinstance(value, Record) and not place.rank):
        items = value.items
    else:
        items = (value,) * len(places)
    if len(items) != len(places):
        raise Diagnostic(f"{describe(value)} cannot be assigned to {len(places)} fields.")
    for each, item in zip(places, items, strict=True):
        store(context, each, item)


def replaced(context: Context, old: Value, new: Value) -> Value:
    """Convert `new` to the type and length of `old`, the part of a vector or record it replaces."""
    if isinstance(old, Number):
        number = views.as_number(context, new)
        takes_type = old.type.weak and number.type.kind in "fc"
        return number if takes_type else promotion.cast(context, number, old.type)
    assert isinstance(old, Vector | Record)
    if isinstance(new, View | Lazy) and len(new.shape) == rank_of(old):
        new = elements.in_registers(context, new, len(old.items))
    new = copy(context, new)
    if isinstance(old, Record) and isinstance(new, Record):
        new = Tuple(new.items)
    pairs = zip(old.items, spread(new, rank_of(old), len(old.items)), strict=True)
    return holding(old, (replaced(context, *pair) for pair in pairs))


def spread(value: Value, rank: int, count: int) -> list[Value]:
    """Broadcast `value` as NumPy does, and return its `count` items along the first axis.

    `rank` is the number of axes of the broadcast result.
    """
    if not isinstance(value, Vector | Tuple) or rank_of(value) < rank:
        return [value] * count
    if len(value.items) not in (1, count):
        raise Diagnostic(f"these vectors have {count} and {len(value.items)} elements. Match them.")
    return list(value.items) * (count // len(value.items))


def rank_of(value: Value) -> int:
    return 1 + rank_of(value.items[0]) if isinstance(value, Vector | Tuple) and value.items else 0


def parts(context: Context, record: Record) -> Sequence[Value]:
    """Split an array of records along its first axis, whose length must be constant."""
    length = shape_of(record)[0]
    if not isinstance(length, ir.Constant):
        raise Diagnostic(
            f"this is {describe(record)}. Index it down to one record, or write a loop."
        )
    return [
        row(context, record, ir.Constant(each, length.type)) for each in range(int(length.value))
    ]


def row(context: Context, record: Record, index: ir.Atom) -> Record:
    """Return `record[index]` without a check. The index must be in range."""
    items = [
        row(context, each, index)
        if isinstance(each, Record)
        else views.drop_axis(context, each, 0, index)
        if isinstance(each, View)
        else each
        for each in record.items
    ]
    return record._replace(items=tuple(items), rank=record.rank - 1)
