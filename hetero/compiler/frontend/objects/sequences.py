"""The methods of Python's lists. A list's length is known while compiling."""

from collections.abc import Callable
from functools import partial

from hetero.compiler.frontend.aggregates import views
from hetero.compiler.frontend.core import identities, joins, limits
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    NONE,
    Diagnostic,
    Handler,
    Static,
    Tuple,
    Value,
    python_int,
)
from hetero.compiler.ir.types import INT64
from hetero.compiler.signature import MOST_ITEMS

RESIZING = ("append", "extend", "insert", "pop", "clear")
_LAST = python_int(-1)


def change(context: Context, owner: Tuple, edit: Callable[[list[Value]], object]) -> Value:
    """Change a list under all its names. `edit` does to a Python list what is to be done."""

    def edited(old: Tuple) -> Tuple:
        edit(items := list(old.items))
        limits.check_tuple(items)
        return old._replace(items=tuple(items))

    identities.update(context, owner, edited)
    return NONE


def set_item(context: Context, owner: Tuple, key: Value, value: Value) -> None:
    numbers = Tuple(tuple(map(python_int, range(len(owner.items)))))
    index = views.as_index(
        context, views.tuple_item(context, numbers, views.as_index(context, key))
    )

    def edit(items: list[Value]) -> None:
        for place, old in enumerate(items):
            is_chosen = context.convert(context.emit("equal", index, place), INT64)
            items[place] = joins.pick(context, (old, value), is_chosen)

    change(context, owner, edit)


def extend(context: Context, owner: Tuple, values: Value, /) -> Value:
    more = context.call(Static(tuple), values)
    assert isinstance(more, Tuple)
    return change(context, owner, lambda items: items.extend(more.items))


def repeats(context: Context, times: Value) -> int:
    """Return the count in `items * times`, cut to just past the limit for a quick refusal."""
    return min(views.as_constant(context, times, "a list's length"), MOST_ITEMS + 1)


def _repeat(context: Context, owner: Tuple, times: Value, /) -> Value:
    count = repeats(context, times)
    return change(context, owner, lambda items: items.__imul__(count))


def _append(context: Context, owner: Tuple, value: Value, /) -> Value:
    return change(context, owner, lambda items: items.append(value))


def _insert(context: Context, owner: Tuple, index: Value, value: Value, /) -> Value:
    place = views.as_constant(context, index, "this index")
    return change(context, owner, lambda items: items.insert(place, value))


def _pop(context: Context, owner: Tuple, index: Value = _LAST, /) -> Value:
    place = views.as_constant(context, index, "this index")
    if not -len(owner.items) <= place < len(owner.items):
        raise Diagnostic("this list has no such item. Its length has to be known while compiling.")
    change(context, owner, lambda items: items.pop(place))
    return owner.items[place]


def _sort(context: Context, owner: Tuple, /, **options: Value) -> Value:
    ordered = context.call(Static(sorted), owner, **options)
    assert isinstance(ordered, Tuple)
    return change(context, owner, lambda items: items.__setitem__(slice(None), ordered.items))


def _plainly(edit: Callable[[list[Value]], None], context: Context, owner: Tuple, /) -> Value:
    return change(context, owner, edit)


IN_PLACE = {"add": extend, "multiply": _repeat}
METHODS: dict[str, Handler] = {
    "append": _append,
    "extend": extend,
    "insert": _insert,
    "pop": _pop,
    "sort": _sort,
    "clear": partial(_plainly, list.clear),
    "reverse": partial(_plainly, list.reverse),
    "copy": lambda context, owner, /: identities.new_list(context, owner.items),
}
