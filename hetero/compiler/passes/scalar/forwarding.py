"""Keeps in registers what one part of a fused kernel hands to the next.

These passes rely on three things that were shown before the kernels were fused. No other work-item
writes an element that this one reads back. Different buffers share no element that is written. And
different indices into one buffer reach different elements.
"""

from collections.abc import Iterable

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.walk import escaping_labels, walk, with_bodies
from hetero.compiler.passes.manager import Compilation, optimisation

Place = tuple[ir.Buffer, tuple[ir.Atom, ...]]


@optimisation
def forward_values(body: ir.Body, compilation: Compilation) -> ir.Body:
    return forwarded(body)


@optimisation
def drop_dead_stores(body: ir.Body, compilation: Compilation) -> ir.Body:
    return without_dead_stores(body)


def forwarded(body: ir.Body, known: dict[Place, ir.Atom] | None = None) -> ir.Body:
    """Store-to-load forwarding: a load of an element whose value is `known` becomes a copy."""
    known, result = dict(known or {}), []
    for statement in body:
        if isinstance(statement, ir.Load) and _place(statement) in known:
            value = known[_place(statement)]
            statement = ir.Assign(statement.target, "copy", (value,), position=statement.position)
        writes = _places([statement], ir.Store, ir.Atomic)
        after = _apart_from(known, writes)
        inside = after if isinstance(statement, ir.For | ir.Loop) else known
        result.append(with_bodies(statement, lambda inner: forwarded(inner, inside)))  # noqa: B023
        known = after
        if isinstance(statement, ir.Load | ir.Store):
            value = statement.target if isinstance(statement, ir.Load) else statement.value
            if _are_settled(value, *statement.indices):
                known[_place(statement)] = value
    return tuple(result)


def without_dead_stores(body: ir.Body) -> ir.Body:
    """Drop each store that a later one always overwrites before anything reads it."""
    overwritten: dict[Place, ir.Atom] = {}
    result = []
    for statement in reversed(body):
        if isinstance(statement, ir.Store):
            if _place(statement) in overwritten:
                continue
            if _are_settled(*statement.indices):
                overwritten[_place(statement)] = statement.value
        reads = _places([statement], ir.Load, ir.Atomic)
        overwritten = {} if escaping_labels([statement]) else _apart_from(overwritten, reads)
        result.append(with_bodies(statement, without_dead_stores))
    return tuple(reversed(result))


def _place(access: ir.Access) -> Place:
    return access.buffer, access.indices


def _places(body: Iterable[ir.Statement], *kinds: type[ir.Access]) -> list[Place]:
    return [_place(each) for each in walk(body) if isinstance(each, kinds)]


def _are_settled(*atoms: ir.Atom) -> bool:
    return not any(each.mutable for each in atoms)


def _apart_from(values: dict[Place, ir.Atom], others: list[Place]) -> dict[Place, ir.Atom]:
    if not others:
        return values
    return {
        place: value
        for place, value in values.items()
        if all(_are_apart(place, other) for other in others)
    }


def _are_apart(first: Place, second: Place) -> bool:
    return first[0] is not second[0] or any(
        isinstance(one, ir.Constant) and isinstance(other, ir.Constant) and one != other
        for one, other in zip(first[1], second[1], strict=True)
    )
