"""The order of the passes: from a translated kernel to a program for one kind of device."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

from hetero.caching import cached_property
from hetero.compiler.analysis import cost
from hetero.compiler.analysis.accesses import Accesses
from hetero.compiler.analysis.barriers import check_barriers
from hetero.compiler.analysis.integers.assumptions import MODEST, Assumptions, Sample
from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.analysis.integers.symbolic import Formula
from hetero.compiler.frontend.translate import Translation
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.ir.verifier import verify
from hetero.compiler.ir.walk import operands, scratch_buffers, scratch_bytes, walk
from hetero.compiler.passes.cutoffs import detect_cutoffs
from hetero.compiler.passes.loops.unrolling import unroll
from hetero.compiler.passes.lower.aosoa_addressing import Blocks
from hetero.compiler.passes.lower.atomics import Atomics, NarrowAppends
from hetero.compiler.passes.lower.checks import lower_checks
from hetero.compiler.passes.lower.exits import lower_exits
from hetero.compiler.passes.lower.index_flattening import WIDEST_VECTOR, StrideSpecialisations
from hetero.compiler.passes.lower.reports import Reports
from hetero.compiler.passes.lower.safepoints import BRIEF_OPERATIONS, add_safepoints
from hetero.compiler.passes.scalar.compaction import fill_without_branches
from hetero.compiler.passes.scalar.if_conversion import nest_early_exits
from hetero.compiler.passes.scalar.simplify import share_loads, simplify
from hetero.compiler.passes.workgroup.collectives import Collectives
from hetero.compiler.passes.workgroup.early_exit import leave_together
from hetero.compiler.program import Program, Target
from hetero.compiler.schedules import Scheduler
from hetero.compiler.tailoring import Fit, Tailor

_STACK_BYTES = 2**16  # any thread may launch, and some have small stacks


class Variant:
    """A kernel's proved or general form, before anything that depends on the device."""

    def __init__(self, translation: Translation, precision: str, *, proved: bool) -> None:
        self.precision = precision
        self.translation = translation
        self.function = replace(
            translation.function, body=unroll(simplify(translation.function.body))
        )
        if self.function.group:
            body = simplify(self.function.body, _divided_ids(self.function))
            self.function = replace(self.function, body=body)
            check_barriers(self.function)
        verify(self.function)
        self.ranges = Ranges(self.function, Assumptions(allowed=proved))
        self.conditions = self.ranges.assumptions.conditions
        self._tailors: dict[Target, Tailor] = {}

    @cached_property
    def accesses(self) -> Accesses:
        return Accesses(self.function, self.ranges)

    @cached_property
    def operations(self) -> Formula:
        return cost.operations(self.function.body, self.ranges)

    @cached_property
    def is_countable(self) -> bool:
        return cost.is_countable(self.function.body, self.ranges)

    @cached_property
    def most_appends(self) -> float:
        return cost.most_appends(self.function.body)

    @cached_property
    def checked_body(self) -> ir.Body:
        return share_loads(nest_early_exits(lower_checks(self.function, self.ranges)))

    def fit(self, target: Target, sizes: Mapping[str, Any]) -> Fit:
        if target not in self._tailors:
            self._tailors[target] = Tailor(replace(self.function, body=self.checked_body), target)
        return self._tailors[target].fit(sizes)

    def lower(
        self, target: Target, arrangements: StrideSpecialisations, sample: Sample, fit: Fit
    ) -> Program:
        """On a grid, it uses 32-bit arithmetic wherever that would do for the launch `sample`."""
        function = replace(self.function, body=fill_without_branches(self.checked_body))
        if function.group:
            body = Collectives(function.axes, target.warp).run(function.body)
            function = replace(function, body=simplify(body))
        assumptions = self.ranges.assumptions.copy()
        scheduler = Scheduler(function, target, arrangements, assumptions, self.precision)
        body, items, threads = scheduler.schedule(sample, fit)
        is_alone = bool(target.lanes) or threads == (1, 1, 1)
        # A GPU's own addition flushes subnormals.
        native = target if self.precision != "exact" else Target()
        body = Atomics(native.adds_floats, native.takes_ptx, runs_groups_alone=is_alone).run(body)
        if not target.has_64_bit_atomics:
            body = NarrowAppends().run(body)
        body = Blocks().run(detect_cutoffs(body) if target.cuts_loops else body)
        reports = Reports(body)
        body = simplify(leave_together(reports.run(body)))
        runs_range = bool(target.lanes) and not target.finds_range
        if runs_range:
            is_brief = sample is MODEST and self._assume_brief(assumptions)
            body = add_safepoints(body, are_items_brief=is_brief)
        body = lower_exits(body)
        stores = [each for each in walk(body) if isinstance(each, ir.Store | ir.Atomic | ir.Call)]
        order = fit.order or tuple(range(len(function.axes)))
        if not target.lanes:  # a thread's range counts folded work-items too, but a grid does not
            order = order[: len(order) - len(fit.folded)]
        return Program(
            replace(function, body=body),
            _inputs(body, target),
            frozenset(each.buffer for each in stores),
            runs_range,
            target.finds_range,
            threads,
            self.precision,
            assumptions.conditions,
            items,
            reports.failures,
            reports.prints,
            scratch_bytes(body, "local", WIDEST_VECTOR),  # each starts where a vector may
            scratch_bytes(body, "private"),
            order,
            _too_large_for_stack(body) if runs_range else (),
        )

    def _assume_brief(self, assumptions: Assumptions) -> bool:
        most = self.operations * math.prod(self.function.group or ())
        is_bounded = cost.is_bounded(self.function.body, self.ranges)
        return is_bounded and assumptions.grant(-most + BRIEF_OPERATIONS)


def hold(conditions: list[Formula], values: Mapping[str, Any]) -> bool:
    return all(condition.at(values) >= 0 for condition in conditions)


def _divided_ids(function: ir.Function) -> dict[ir.Variable, ir.Atom]:
    """`id // side` is the group's id, which the whole group is known to share."""
    parts: dict[tuple[object, ...], ir.Atom] = {}
    for axis in function.axes:
        parts["floor_divide", axis.id, integer(axis.side)] = axis.group
        if axis.side.bit_count() == 1:
            parts["right_shift", axis.id, integer(axis.side.bit_length() - 1)] = axis.group
        parts["mod", axis.id, integer(axis.side)] = axis.local
    return {
        each.target: parts[key]
        for each in walk(function.body)
        if isinstance(each, ir.Assign) and (key := (each.operation, *each.operands)) in parts
    }


def _too_large_for_stack(body: ir.Body) -> tuple[ir.Buffer, ...]:
    """The smallest local and private arrays stay on the stack, as many as fit."""
    buffers = sorted(scratch_buffers(body), key=lambda each: each.nbytes)
    totals = accumulate(each.nbytes for each in buffers)
    return tuple(each for each, total in zip(buffers, totals, strict=True) if total > _STACK_BYTES)


def _inputs(body: ir.Body, target: Target) -> tuple[ir.Input | ir.Buffer, ...]:
    """Buffers first, then numbers, each in the order of first use. A thread's own are apart."""
    statements = list(walk(body))
    used = [each.buffer for each in statements if isinstance(each, ir.Access | ir.Call)]
    buffers = dict.fromkeys(each for each in used if each.space == "global")
    buffers.pop(ir.WATCH, None)
    atoms = [
        *(buffer.offset for buffer in buffers if not (target.has_pointers or buffer.blocks)),
        *(atom for each in statements for atom in operands(each)),
    ]
    numbers = dict.fromkeys(atom for atom in atoms if isinstance(atom, ir.Input))
    return (*buffers, *(each for each in numbers if each not in (ir.BEGIN, ir.END)))
