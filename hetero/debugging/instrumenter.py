"""Adds the checks of `ht.debug` to a kernel's IR."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter, freeze, integer
from hetero.compiler.ir.types import INT64, UINT8, Type
from hetero.compiler.ir.walk import contains, walk, with_bodies
from hetero.compiler.kernel_ir import KernelIR, array_buffer, lengths, number_inputs
from hetero.compiler.passes.scalar.fma import Contraction, unordered_sums
from hetero.compiler.signature import PYTHON_INT, ArrayType
from hetero.debugging import arithmetic_checks as arithmetic
from hetero.debugging import race_states, sites
from hetero.debugging.race_states import NotedAccess, Stamps, atomic, bits_of
from hetero.debugging.sites import Checks, Site

_KINDS = {ir.Load: sites.READ, ir.Store: sites.STORE, ir.Atomic: sites.ATOMIC}


class Instrumentation(NamedTuple):
    """What to check in one launch. Launches with equal ones can share their code."""

    checks: Checks
    raced: tuple[int, ...]  # the leaves of the arrays in which a race is not ruled out
    marked: tuple[int, ...]  # the leaves of those that have unset elements
    types: tuple[ArrayType | None, ...]  # by leaf
    is_users: bool  # hetero's own kernels get only the check for unset arguments


class Extra(NamedTuple):
    """An argument that the checks add. `leaf` is that of the array that it is about."""

    role: str
    leaf: int = 0
    number: int = 0  # an axis, or the elements that are needed for each element or group


class Instrumenter(Rewriter):
    """`kernel_ir` is the result. Its arguments are the kernel's own, and then the `extras`."""

    def __init__(self, prepared: KernelIR, watch: Instrumentation, precision: str) -> None:
        super().__init__()
        self.extras: list[Extra] = []
        self.sites: list[Site] = []
        self._watch, self._function = watch, prepared.function
        self._buffers, self._leaves = dict(prepared.buffers), count(len(watch.types))
        self._leaf_of = {buffer: leaf for leaf, buffer in prepared.buffers.items()}
        self._added: dict[object, Any] = {}
        body = _contracted(prepared, precision)
        self._has_barriers = contains(body, ir.Barrier, ir.Collective)
        self._magnitudes = arithmetic.BitBounds(self._function.axes)
        made = (each.buffer for each in walk(body) if isinstance(each, ir.Probe))
        self._declared = set(made) if watch.checks.unset and watch.is_users else set()
        self._report = self._array(Extra("report"), np.int64)
        self._number_work_item()
        self._first_nan = arithmetic.FirstNan(self, body if watch.checks.nans else ())
        self.draft += self.run(body)
        self._report_nan()
        function = replace(self._function, body=freeze(self.draft))
        directives = prepared.directives._replace(may_contract=False)
        self.kernel_ir = prepared._replace(
            function=function, buffers=self._buffers, directives=directives, warnings={}, reads=()
        )

    def rewrite(self, statement: ir.Statement) -> None:
        self._magnitudes.note(statement)
        if isinstance(statement, ir.Probe):
            getattr(self, f"_probe_{statement.kind}")(statement)
            return
        if isinstance(statement, ir.Access):
            self._check_races(statement)
            self._check_unset(statement)
        elif isinstance(statement, ir.Barrier | ir.Collective):
            self.assign(self._barriers, self.emit("add", self.read(self._barriers), 1))
        elif arithmetic.may_fail_for_nan(statement):
            self._report_nan()
        super().rewrite(statement)

    # --- the added arguments

    def _new_leaf(self, extra: Extra) -> int:
        self.extras.append(extra)
        return next(self._leaves)

    def _number(self, extra: Extra) -> ir.Atom:
        if extra not in self._added:
            (self._added[extra],) = number_inputs(extra.role, PYTHON_INT, self._new_leaf(extra))
        number: ir.Atom = self._added[extra]
        return number

    def _array(self, extra: Extra, dtype: Any, key: object = None) -> ir.Buffer:
        """A 1-D array, which starts as zeros."""
        if (key := key or extra) not in self._added:
            leaf, type = self._new_leaf(extra), ArrayType(np.dtype(dtype), 1, None)
            buffer = array_buffer(extra.role, type, leaf, lengths(extra.role, "shape", 1, leaf))
            self._added[key] = self._buffers[leaf] = buffer
        array: ir.Buffer = self._added[key]
        return array

    def _marks_of(self, leaf: int) -> ir.Buffer:
        """An array that lies as an argument does, and is zero where that is unset."""
        if (extra := Extra("marks", leaf)) not in self._added:
            own, type, buffer = self._new_leaf(extra), self._watch.types[leaf], self._buffers[leaf]
            assert type
            marks = array_buffer("marks", type, own, buffer.shape[: type.ndim])
            self._added[extra] = self._buffers[own] = replace(
                marks, type=Type("u", marks.type.bits)
            )
        return self._added[extra]  # type: ignore[no-any-return]

    def _number_work_item(self) -> None:
        """Count in C order. Where groups cooperate, their work-items follow each other."""
        axes, group = self._function.axes, self._function.group
        self._group: ir.Atom = integer(0)
        for number, axis in enumerate(axes):
            first, extent = (self._number(Extra(role, 0, number)) for role in ("first", "extent"))
            own = self.emit("subtract", axis.group if group else axis.id, first)
            self._group = self._step(self._group, extent, own)
        self._size = integer(math.prod(group or ()))
        self._item = self._group
        if group:
            self._item = self._step(self._group, self._size, self.place_in_group(axes))
        self._barriers = self.variable("barriers", integer(0))

    def _step(self, outer: ir.Atom, length: ir.Atom, inner: ir.Atom) -> ir.Atom:
        return self.emit("add", self.emit("multiply", outer, length), inner)

    def _place_of(self, access: ir.Access) -> ir.Atom:
        """The element's number: among those of all groups, or in the window that is touched."""
        buffer = access.buffer
        place = self._group if buffer.space == "local" else integer(0)
        for axis, (index, length) in enumerate(zip(access.indices, buffer.shape, strict=True)):
            if buffer.space == "global":
                leaf = self._leaf_of[buffer]
                index = self.emit("subtract", index, self._number(Extra("start", leaf, axis)))
                length = self._number(Extra("length", leaf, axis))
            place = self._step(place, length, index)
        return place

    # --- reports

    def _site(self, site: Site) -> int:
        if site not in self._added:
            self._added[site] = len(self.sites)
            self.sites.append(site)
        return int(self._added[site])

    def _site_of(self, access: ir.Access) -> int:
        buffer = access.buffer
        given = self._watch.types[self._leaf_of[buffer]] if buffer.space == "global" else None
        rank, kind = given.ndim if given else len(buffer.shape), _KINDS[type(access)]
        return self._site(Site(access.position, buffer.name, kind, buffer.space == "local", rank))

    def _report_once(self, slot: int, site: ir.Atom, details: Sequence[ir.Atom]) -> None:
        """The work-item goes on afterwards, so that none is missing at a barrier."""
        start = integer(slot * sites.SLOT_WORDS)
        with self._when(self.emit("equal", self.load(self._report, start), 0)):
            claim = integer(0), self.emit("add", self.convert(site, INT64), 1)
            old = atomic(self, "compare_exchange", self._report, start, *claim)
            with self._when(self.emit("equal", old, 0)):
                for place, word in enumerate((self._item, *details), int(start.value) + 1):
                    self.add(ir.Store(self._report, (integer(place),), bits_of(self, word)))

    @contextmanager
    def _when(self, condition: ir.Atom) -> Iterator[None]:
        with self.inside(ir.If(condition, ())):
            yield

    # --- accesses

    def _check_races(self, access: ir.Access) -> None:
        """One record is about the work-items between two barriers, and another about the groups."""
        buffer, leaf = access.buffer, self._leaf_of.get(access.buffer)
        is_local = buffer.space == "local" and self._watch.checks.races and self._watch.is_users
        if not (is_local or leaf in self._watch.raced):
            return
        words = race_states.WORDS * (2 if self._has_barriers and not is_local else 1)
        extra = (
            Extra("groups", 0, words * buffer.length)
            if is_local
            else Extra("records", leaf or 0, words)
        )
        records, site = self._array(extra, np.int64, (buffer, "records")), self._site_of(access)
        number = integer(next(n for n, each in self._buffers.items() if each is records))
        place = self.emit("multiply", self._place_of(access), words)
        touches = self._touches(site, _KINDS[type(access)], getattr(access, "value", None))
        for offset, touch in zip(range(0, words, race_states.WORDS), touches, strict=False):
            own = self.emit("add", place, offset)
            with race_states.on_race(self, records, own, touch) as state:
                details = state, number, own, touch.own.length
                self._report_once(sites.RACE, integer(site), (*details, *access.indices))

    def _touches(self, site: int, kind: int, value: ir.Atom | None) -> Iterator[NotedAccess]:
        items, zero = self._number(Extra("items")), integer(0)
        barriers = self.read(self._barriers) if self._has_barriers else zero
        first = self.emit("multiply", barriers, items)
        stamp = self.emit("add", first, self._item)
        yield NotedAccess(
            site, kind, stamp, Stamps(first, items), Stamps(stamp, integer(1)), barriers, value
        )
        group = Stamps(self.emit("multiply", self._group, self._size), self._size)
        yield NotedAccess(site, kind, self._item, Stamps(zero, items), group, zero, value)

    def _check_unset(self, access: ir.Access) -> None:
        buffer = access.buffer
        if (leaf := self._leaf_of.get(buffer)) is not None and leaf in self._watch.marked:
            marks, indices = self._marks_of(leaf), access.indices
        elif buffer in self._declared:
            marks, indices = self._marks_for(buffer), (self._place_of(access),)
        else:
            return
        if not isinstance(access, ir.Store) and self._watch.checks.unset:
            self.add(ir.Load(marks, indices, mark := ir.Variable("mark", marks.type)))
            is_replaced = (
                isinstance(access, ir.Atomic)
                and not access.target
                and access.operation == "exchange"
            )
            with self._when(self.emit("equal", mark, 0)):
                if not is_replaced:
                    self._report_once(sites.UNSET, integer(self._site_of(access)), access.indices)
        if not isinstance(access, ir.Load):
            self.add(ir.Store(marks, indices, ir.Constant(marks.type.highest, marks.type)))

    def _marks_for(self, buffer: ir.Buffer) -> ir.Buffer:
        if buffer.space == "local":
            return self._array(Extra("groups", 0, buffer.length), np.uint8, (buffer, "marks"))
        own = ir.scratch("marks", UINT8, (buffer.length,), "private")
        return self._added.setdefault((buffer, "marks"), own)  # type: ignore[no-any-return]

    # --- probes

    def _probe_new(self, probe: ir.Probe) -> None:
        if probe.buffer and probe.buffer.space == "private" and probe.buffer in self._declared:
            with self.striding(integer(0), integer(probe.buffer.length), integer(1)) as place:
                self.add(ir.Store(self._marks_for(probe.buffer), (place,), ir.Constant(0, UINT8)))

    def _probe_float(self, probe: ir.Probe) -> None:
        if self._watch.checks.nans and arithmetic.may_make_nan(probe):
            types = tuple(each.type for each in probe.values[: -probe.results])
            site = Site(probe.position, probe.operation, rank=probe.results, types=types)
            self._first_nan.note(self, probe, self._site(site))

    def _report_nan(self) -> None:
        if self._first_nan.operands:
            site, *operands = self._first_nan.read(self)
            with self._when(self.emit("less_equal", 0, site)):
                self._report_once(sites.NAN, site, operands)

    def _probe_int(self, probe: ir.Probe) -> None:
        if self._magnitudes.may_wrap(probe):
            flag = integer(sites.FLAGS + self._site(Site(probe.position, probe.operation)))
            with self._when(arithmetic.has_wrapped(self, probe)):
                self.add(ir.Store(self._report, (flag,), integer(1)))


def _contracted(prepared: KernelIR, precision: str) -> ir.Body:
    """Form the multiply-adds now, since a product that a check also uses would stay apart."""

    def unprobed(body: ir.Body) -> ir.Body:
        return tuple(with_bodies(e, unprobed) for e in body if not isinstance(e, ir.Probe))

    body = prepared.function.body
    if not prepared.directives.may_contract:
        return body
    sums = unordered_sums(body) if precision == "exact" else None
    return Contraction(unprobed(body), sums).run(body)
