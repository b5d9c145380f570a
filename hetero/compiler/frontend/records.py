"""Records. An array of them is a view for each field, whatever its layout in memory."""

from collections.abc import Iterator, Sequence

from hetero.compiler.frontend import promotion, rows, views
from hetero.compiler.frontend.context import Context
from hetero.compiler.frontend.values import (
    Number,
    Record,
    Refusal,
    Static,
    Tuple,
    Value,
    Vector,
    View,
    describe,
    holding,
)
from hetero.compiler.ir import nodes as ir


def shape_of(record: Record) -> tuple[ir.Atom, ...]:
    return next(_views(record)).shape[: record.rank] if record.rank else ()


def field_name(value: Value) -> str | None:
    return value.object if isinstance(value, Static) and isinstance(value.object, str) else None


def place_of(record: Record, name: str) -> int:
    if name not in record.names:
        raise Refusal(f"this record has no field {name!r}. It has {', '.join(record.names)}.")
    return record.names.index(name)


def read(context: Context, value: Value) -> Value:
    """A field that is one number is read at once, as NumPy's is."""
    return views.load(context, value) if isinstance(value, View) and not value.shape else value


def subscript(context: Context, record: Record, subscripts: Sequence[views.Subscript]) -> Record:
    """One view carries all the fields through the indexing, so that each index is checked once."""
    fields = list(_views(record))
    sources = tuple(source for each in fields for source in each.sources)
    carrier = fields[0]._replace(shape=shape_of(record), sources=sources)
    carrier = views.subscript(context, carrier, subscripts)
    moved = iter(carrier.sources)

    def rebuilt(value: Value) -> Value:
        if isinstance(value, Record):
            rank = value.rank - record.rank + len(carrier.shape)
            return value._replace(items=tuple(map(rebuilt, value.items)), rank=rank)
        assert isinstance(value, View)
        shape = carrier.shape + value.shape[record.rank :]
        return value._replace(shape=shape, sources=tuple(next(moved) for _ in value.sources))

    return record._replace(items=tuple(map(rebuilt, record.items)), rank=len(carrier.shape))


def copy(context: Context, record: Value, /) -> Value:
    if not isinstance(record, Record):
        return rows.loaded(context, record)
    if record.rank:
        return Tuple(tuple(copy(context, each) for each in _parts(context, record)))
    return record._replace(items=tuple(copy(context, each) for each in record.items), is_copy=True)


def store(context: Context, place: Value, value: Value) -> None:
    """Field by field in order, as NumPy assigns records."""
    if isinstance(place, View):
        rows.store(context, place, value)
        return
    assert isinstance(place, Record)
    value = copy(context, value)
    places = _parts(context, place) if place.rank else place.items
    if isinstance(value, Tuple) or (isinstance(value, Record) and not place.rank):
        items = value.items
    else:
        items = (value,) * len(places)
    if len(items) != len(places):
        raise Refusal(f"{describe(value)} cannot be assigned to {len(places)} fields.")
    for each, item in zip(places, items, strict=True):
        store(context, each, item)


def replaced(context: Context, old: Value, new: Value) -> Value:
    """`new` with the type and the length of `old`, which is a part of a value."""
    if isinstance(old, Number):
        number = views.as_number(context, new)
        return number if old.type.weak else promotion.cast(context, number, old.type)
    assert isinstance(old, Vector | Record | Tuple)
    new = copy(context, new)
    given = new.items if isinstance(new, Vector | Record | Tuple) else (new,)
    pairs = zip(old.items, rows.spread(given, len(old.items)), strict=True)
    return holding(old, (replaced(context, *pair) for pair in pairs))


def _parts(context: Context, record: Record) -> Sequence[Value]:
    length = shape_of(record)[0]
    if not isinstance(length, ir.Constant):
        raise Refusal(f"this is {describe(record)}. Index it down to one record, or write a loop.")
    return [
        row(context, record, ir.Constant(each, length.type)) for each in range(int(length.value))
    ]


def row(context: Context, record: Record, index: ir.Atom) -> Record:
    """For an index that is known to be in range."""
    items = [
        row(context, each, index)
        if isinstance(each, Record)
        else views.drop_axis(context, each, 0, index)
        for each in record.items
        if isinstance(each, Record | View)
    ]
    return record._replace(items=tuple(items), rank=record.rank - 1)


def _views(record: Record) -> Iterator[View]:
    for each in record.items:
        if isinstance(each, Record):
            yield from _views(each)
        elif isinstance(each, View):
            yield each
