"""Finds the arrays that have to be in memory to mean what they mean in NumPy.

An array that a kernel makes starts as a `Vector` or a `Lazy`, which take no memory. A write to a
vector binds its name to a new one, and a lazy array loads its operands late. Either is wrong at
times:

    m = np.eye(3); row = m[0]; row[1] = 5      # `m` has to change too
    t = a[i] * 2; a[i] = 0; out[i] = t         # `t` has to have the old values

So each array knows its *origins*, and each lazy one its *readings*. When those show such a case,
`NeedsMemory` is raised. The translation starts again, and this time stores the array in a private
buffer where it is made. From there on it is an ordinary view.
"""

from collections.abc import Hashable, Iterable, Iterator

from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    EARLIER,
    Compound,
    Instance,
    Lazy,
    NeedsMemory,
    Origin,
    Reading,
    Tuple,
    Value,
    Vector,
    changed,
    parts_of,
    vector_shape,
)
from hetero.compiler.ir import nodes as ir

# The origin of an array that NumPy would make a view, but that a `View` cannot describe.
BORROWED = frozenset({Origin(None, EARLIER)})


def sites_of(*values: Value) -> frozenset[Hashable]:
    arrays = (each for each in values if isinstance(each, Vector | Lazy))
    return frozenset(origin.site for each in arrays for origin in each.origins)


def readings_of(context: Context, buffers: Iterable[ir.Buffer]) -> frozenset[Reading]:
    now = next(context.clock)
    return frozenset(Reading(each, now) for each in buffers)


def note_use(context: Context, array: Vector | Lazy) -> None:
    """Make sure that what the array was computed from has not changed since."""
    if array.readings:
        context.uses.append((array.readings, array.origins, context.position))
        _check(context, array.readings, array.origins)


def check_uses(context: Context, first: int, start: int) -> None:
    """Check the uses in a loop again, since a store later in its body comes before the next round.

    `first` is how many uses there were before the loop, and `start` the time at which it began.
    """
    here = context.position
    for readings, origins, position in context.uses[first:]:
        context.position = position
        _check(context, (each for each in readings if each.time <= start), origins)
    context.position = here


def _check(context: Context, readings: Iterable[Reading], origins: frozenset[Origin]) -> None:
    for buffer, time in readings:
        if max(context.stored_at.get(each, -1) for each in (buffer, None)) > time:
            raise NeedsMemory(
                f"this array is used after `{buffer.name}`, which it comes from, may have changed. "
                "Use it before that, or take its .copy() first.",
                (each.site for each in origins),
            )


def check_write(context: Context, array: Vector | Lazy, holders: int) -> None:
    """Make sure that a write may just replace the array, where it has `holders` names at most."""
    if (isinstance(array, Vector) and array.readings) or not array.origins.isdisjoint(BORROWED):
        raise written(array)
    sharing = list(_sharing(context, array.origins)) if array.origins else []
    if len(sharing) > holders and not (holders and all(sharing)):
        raise written(array)
    context.written_at |= dict.fromkeys(sites_of(array), next(context.clock))


def check_unwritten(context: Context, value: Value, since: int) -> None:
    """An iterator holds a vector without a name, so it would not see a write to it."""
    for part in parts_of(value):
        if isinstance(part, Vector) and any(
            context.written_at.get(each, -1) > since for each in sites_of(part)
        ):
            raise written(part)


def written(array: Vector | Lazy) -> NeedsMemory:
    return NeedsMemory(
        "this writes to an array that cannot be written here. Write to the array that it comes "
        "from, element by element, or to a .copy() of it.",
        sites_of(array),
    )


def _sharing(context: Context, origins: frozenset[Origin]) -> Iterator[bool]:
    """For each name of an array with one of these origins, yield whether it stands for a value.

    A computed vector does: after `w = v`, `w += 1` leaves `v` alone.
    """
    waiting = [(each, False) for each in context.all_variables()]
    seen: set[frozenset[Origin]] = set()
    while waiting:
        value, is_in_object = waiting.pop()
        if isinstance(value, Vector | Lazy):
            if not origins.isdisjoint(value.origins):
                rank = len(value.shape if isinstance(value, Lazy) else vector_shape(value))
                yield value.is_computed and rank == 1 and not is_in_object
        elif isinstance(value, Compound):
            identity = getattr(value, "identity", None)
            if identity and is_definite(identity.origins):  # one object may have many names
                if identity.origins in seen:
                    continue
                seen.add(identity.origins)
            is_object = is_in_object or bool(identity) or isinstance(value, Instance)
            waiting += ((each, is_object) for each in value.items)


def is_definite(origins: frozenset[Origin]) -> bool:
    """Return whether all values with just these origins are one and the same."""
    return len(origins) == 1 and next(iter(origins)).number != EARLIER


def from_earlier_round(value: Value, start: int) -> Value:
    """Return a value as the next round sees it, in a loop that began at the time `start`."""

    def aged(origins: frozenset[Origin]) -> frozenset[Origin]:
        return frozenset(e._replace(number=EARLIER) if e.number > start else e for e in origins)

    def age(part: Value) -> Value:
        if isinstance(part, Vector):
            readings = frozenset(e._replace(time=min(e.time, start)) for e in part.readings)
            return part._replace(origins=aged(part.origins), readings=readings)
        if isinstance(part, Tuple | Instance) and (identity := part.identity):
            return part._replace(identity=identity._replace(origins=aged(identity.origins)))
        return part

    return changed(value, age)
