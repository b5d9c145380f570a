"""Python's functions on anything that a loop can run over."""

from typing import Any

import numpy as np

from hetero.compiler.frontend.library import intrinsics


def total(values: Any, /, start: Any = 0) -> Any:
    total = start
    for value in values:
        total = total + value
    return total


def is_any(values: Any, /) -> Any:
    for value in values:  # noqa: SIM110
        if value:
            return True
    return False


def are_all(values: Any, /) -> Any:
    for value in values:  # noqa: SIM110
        if not value:
            return False
    return True


def best_after(first: Any, others: Any, choose: Any, key: Any) -> Any:
    """Return the least or the greatest item. `choose` is `min` or `max`."""
    best, best_key = first, None if key is None else key(first)
    for value in others:
        best, best_key = _better(best, best_key, value, choose, key)
    return best


def best_of(values: Any, choose: Any, key: Any, *default: Any) -> Any:
    """The same where there may be no items. Until there is one, `best` is None."""
    best = None
    for value in values:
        if best is None:
            best = value, None if key is None else key(value)
        else:
            old, old_key = intrinsics.present(best)
            best = _better(old, old_key, value, choose, key)
    if best is not None:
        return intrinsics.present(best)[0]
    if default:
        return default[0]
    raise ValueError("min() and max() need at least one item, or a default")


def _better(best: Any, best_key: Any, value: Any, choose: Any, key: Any) -> Any:
    if key is None and isinstance(value, int | float | np.generic):
        return choose(best, value), None
    old, new = (best, value) if key is None else (best_key, key(value))
    if new < old if choose is min else new > old:
        return value, None if key is None else new
    return best, best_key


def in_order(values: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    """Sort by exchanging neighbours, which is stable and needs no index from data."""
    rows = [(value if key is None else key(value), value) for value in values]
    for turn in tuple(range(len(rows))):
        for k in tuple(range(turn % 2, len(rows) - 1, 2)):
            first, second = rows[k], rows[k + 1]
            if first[0] < second[0] if reverse else second[0] < first[0]:
                rows[k], rows[k + 1] = second, first
    return [row[1] for row in rows]


def is_among(item: Any, values: Any) -> Any:
    return any(item == value for value in values)


def is_in_array(item: Any, a: Any) -> Any:
    return bool((a == item).any())


def is_in_range(x: Any, start: Any, stop: Any, step: Any) -> Any:
    is_inside = (start <= x) & (x < stop) if step > 0 else (stop < x) & (x <= start)
    return bool(is_inside & (x == int(x)) & ((step == 1) or int(x) % step == start % step))


def places_of(item: Any, members: Any, values: Any) -> Any:
    return [item in pair for pair in zip(members, values)]  # noqa: B905


def index(values: Any, item: Any, /) -> Any:
    for place, value in enumerate(values):
        if value == item:
            return place
    raise ValueError("this item is not in the tuple or list")


def count(values: Any, item: Any, /) -> Any:
    return sum(int(value == item) for value in values)


def passing(test: Any, values: Any, /) -> Any:
    return (value for value in values if (value if test is None else test(value)))


def folded(function: Any, values: Any, /, *start: Any) -> Any:
    if not start:
        first, *others = values
        return folded(function, others, first)
    (result,) = start
    for value in values:
        result = function(result, value)
    return result


def first_of(values: Any, /, *default: Any) -> Any:
    for value in values:
        return value
    if default:
        return default[0]
    raise StopIteration("next() found no item, and has no default")


def mapped(function: Any, values: Any) -> Any:
    return (function(value) for value in values)


def chained(*sources: Any) -> Any:
    return (value for values in sources for value in values)


def pairwise(values: Any, /) -> Any:
    return zip(values, values[1:])  # noqa: B905, RUF007


def item_getter(key: Any) -> Any:
    return lambda value: value[key]


def field_getter(name: Any) -> Any:
    return lambda value: getattr(value, name)
