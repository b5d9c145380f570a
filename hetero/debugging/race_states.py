"""Writes the code that finds races, from a record that it keeps for each element.

Two work-items may touch an element between two barriers only if both read it, both use atomics, or
both store the same value. So a record needs just the kinds of access so far, one work-item that
made them, and whether there were others. All that fits in one word, which a compare-and-exchange
updates. Whatever the order of the accesses, one of them then finds the record in conflict with it.

A record has three words: that state, the state before it (for the message), and a hash of the last
value that was stored. A state's bits are, from the lowest:

    4   the kinds of access
    1   several work-items have made them
    1   a race was found, so the state stays as it is
    12  the site of the last access that changed it
    45  the stamp of that access: the barriers passed, times the work-items, plus the work-item
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, integer
from hetero.compiler.ir.types import INT64, UINT64, Type
from hetero.debugging.sites import CHANGE

WORDS, EARLIER, _VALUE = 3, 1, 2
MOST_SITES = 2**12
_KINDS, _SEVERAL, _FROZEN, _SITE_SHIFT, _STAMP_SHIFT = 15, 16, 32, 6, 18
_GOLDEN = 0x9E3779B97F4A7C15
_HASH_BITS = 40


class Stamps(NamedTuple):
    """The stamps from `first` on."""

    first: ir.Atom
    length: ir.Atom


class NotedAccess(NamedTuple):
    """One access. Those with a stamp in `period` may race with it, unless that is in `own`."""

    site: int
    kind: int
    stamp: ir.Atom
    period: Stamps
    own: Stamps
    barriers: ir.Atom
    value: ir.Atom | None  # that is stored


def site_and_stamp(state: int) -> tuple[int, int]:
    return (state >> _SITE_SHIFT) % MOST_SITES, state >> _STAMP_SHIFT


def bits_of(b: Builder, value: ir.Atom) -> ir.Atom:
    """A number's bits, in an int64."""
    if value.type.is_float:
        value = b.emit("reinterpret", value, type=Type("u", value.type.bits))
    return b.convert(value, INT64)


def atomic(b: Builder, name: str, array: ir.Buffer, index: ir.Atom, *values: ir.Atom) -> ir.Atom:
    b.add(ir.Atomic(array, (index,), name, values, old := ir.Variable("old", array.type)))
    return old


@contextmanager
def on_race(
    b: Builder, records: ir.Buffer, place: ir.Atom, touch: NotedAccess
) -> Iterator[ir.Atom]:
    """Note an access. The `with` writes the code for a race, and gets the state in its way."""
    kind = _kind_of(b, records, place, touch)
    state, done = b.variable("state", b.load(records, place)), ir.Label()
    with b.inside(ir.Block(done, ())), b.inside(ir.Loop(())):
        old = b.read(state)
        is_known, is_race, new = _next_state(b, old, kind, touch)
        b.exit_if(is_known, done)
        b.assign(state, found := atomic(b, "compare_exchange", records, place, old, new))
        with b.inside(ir.If(b.emit("equal", found, old), ())):
            with b.inside(ir.If(is_race, ())):
                yield old
            is_later = _all(b, b.emit("invert", is_race), _is_in(b, old, touch.period))
            with b.inside(ir.If(is_later, ())):
                b.add(ir.Store(records, (b.emit("add", place, EARLIER),), old))
            b.add(ir.Exit(done))


def _kind_of(b: Builder, records: ir.Buffer, place: ir.Atom, touch: NotedAccess) -> ir.Atom:
    """A store is a change if the last one since the barrier had another value."""
    if touch.value is None:
        return integer(touch.kind)
    mixed = b.emit("multiply", b.convert(bits_of(b, touch.value), UINT64), _GOLDEN)
    hashed = b.convert(b.emit("right_shift", mixed, 64 - _HASH_BITS), INT64)
    tag = b.emit("add", b.emit("bitwise_and", touch.barriers, 2**22 - 1), 1)
    new = b.emit("bitwise_or", b.emit("left_shift", tag, _HASH_BITS), hashed)
    old = atomic(b, "exchange", records, b.emit("add", place, _VALUE), new)
    is_recent = b.emit("equal", b.emit("right_shift", old, _HASH_BITS), tag)
    is_changed = _all(b, is_recent, b.emit("not_equal", old, new))
    return b.emit("select", is_changed, integer(CHANGE), integer(touch.kind))


def _next_state(b: Builder, old: ir.Atom, kind: ir.Atom, touch: NotedAccess) -> tuple[ir.Atom, ...]:
    """Return whether the state covers the access already, whether they race, and the new state."""
    is_recent = _is_in(b, old, touch.period)
    flags = b.emit("select", is_recent, b.emit("bitwise_and", old, _KINDS | _SEVERAL), integer(0))
    is_other = _all(b, is_recent, b.emit("invert", _is_in(b, old, touch.own)))
    added = b.emit("bitwise_or", kind, b.emit("select", is_other, integer(_SEVERAL), integer(0)))
    joined = b.emit("bitwise_or", flags, added)
    is_alone = b.emit("less", joined, _SEVERAL)
    is_harmless = _all(
        b,
        b.emit("equal", b.emit("bitwise_and", joined, _KINDS), kind),
        b.emit("not_equal", kind, CHANGE),
    )
    is_race = b.emit("invert", b.emit("bitwise_or", is_alone, is_harmless))
    is_frozen = b.emit("not_equal", b.emit("bitwise_and", old, _FROZEN), 0)
    is_known = b.emit("bitwise_or", is_frozen, b.emit("equal", joined, flags))
    origin = b.emit("left_shift", touch.stamp, _STAMP_SHIFT)
    parts = origin, integer(min(touch.site, MOST_SITES - 1) << _SITE_SHIFT), joined
    frozen = b.emit("bitwise_or", old, _FROZEN)
    return is_known, is_race, b.emit("select", is_race, frozen, b.chain("bitwise_or", parts))


def _is_in(b: Builder, state: ir.Atom, span: Stamps) -> ir.Atom:
    distance = b.emit("subtract", b.emit("right_shift", state, _STAMP_SHIFT), span.first)
    is_inside = b.emit("less", b.convert(distance, UINT64), b.convert(span.length, UINT64))
    return _all(b, is_inside, b.emit("not_equal", state, 0))


def _all(b: Builder, *conditions: ir.Atom) -> ir.Atom:
    return b.chain("bitwise_and", conditions)
