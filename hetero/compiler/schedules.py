"""Places a kernel's work-items on a CPU's threads or on a GPU's grid."""

import math
from dataclasses import replace
from typing import NamedTuple

from hetero.compiler.analysis.integers.assumptions import Assumptions, Sample
from hetero.compiler.analysis.integers.partitioning import Interior
from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.analysis.integers.symbolic import symbol
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, freeze
from hetero.compiler.ir.types import INT32, INT64, Type
from hetero.compiler.ir.verifier import verify
from hetero.compiler.passes.loops.fixed_lengths import (
    with_folded_axes,
    with_folded_range,
    with_lengths,
)
from hetero.compiler.passes.loops.row_unrolling import widen_and_merge
from hetero.compiler.passes.loops.versioning import EarlyMisses
from hetero.compiler.passes.lower.index_flattening import Addresses, StrideSpecialisations
from hetero.compiler.passes.mapping import grid, threads
from hetero.compiler.passes.quirks import Quirks
from hetero.compiler.passes.scalar.exact_division import RoundedInFloat64
from hetero.compiler.passes.scalar.fma import Contraction
from hetero.compiler.passes.scalar.if_conversion import Selects
from hetero.compiler.passes.scalar.index_narrowing import Integers
from hetero.compiler.passes.scalar.range_checks import Bounds
from hetero.compiler.passes.scalar.rsqrt import Roots
from hetero.compiler.passes.scalar.simplify import simplify
from hetero.compiler.passes.vector import vectorise
from hetero.compiler.passes.vector.non_temporal import stream_results
from hetero.compiler.passes.workgroup.group_loops import loop_over_group
from hetero.compiler.passes.workgroup.privatisation import Sharing, combine_tallies, find_tallies
from hetero.compiler.program import Target
from hetero.compiler.tailoring import Fit, lane_count

_TALLY_ELEMENTS_PER_ITEM = 16


class Scheduled(NamedTuple):
    body: ir.Body  # of one thread
    items_per_thread: int
    threads: tuple[int, int, int] | None = None


class Scheduler:
    """It adds to `assumptions` whatever else the result relies on."""

    def __init__(
        self,
        function: ir.Function,
        target: Target,
        arrangements: StrideSpecialisations,
        assumptions: Assumptions,
        precision: str,
    ) -> None:
        self.function, self.target, self.arrangements = function, target, arrangements
        self.assumptions, self.precision = assumptions, precision

    def schedule(self, sample: Sample, fit: Fit) -> Scheduled:
        launched = self.function
        self._adopt(fit)
        if not self.target.lanes:
            return self._on_grid(sample)
        body, count, _ = (
            self._groups_on_threads() if launched.group else self._on_threads(fit.lanes)
        )
        if fit.folded:
            body = with_folded_range(body, math.prod(fit.folded))
        body = self._with_tallies_of_thread(EarlyMisses().run(body))
        if self.target.finds_range:
            body = grid.range_on_grid(replace(launched, body=body), count)
            return Scheduled(body, count, (1, 1, 1))
        return Scheduled(body, count)

    def _adopt(self, fit: Fit) -> None:
        function = self.function
        if fit.order:
            function = replace(function, axes=tuple(function.axes[each] for each in fit.order))
        for length, value in fit.lengths:
            is_granted = self.assumptions.grant(symbol(length) - value, -symbol(length) + value)
            assert is_granted
        if fit.lengths:  # contracted first, so that unrolling does not change its results
            function = with_lengths(self._contracted(function), dict(fit.lengths))
        self.function = with_folded_axes(function, fit.folded) if fit.folded else function

    def _contracted(self, function: ir.Function) -> ir.Function:
        if self.precision == "exact" or function.is_contracted:
            return function
        body = simplify(Contraction(function.body).run(function.body))
        return replace(function, body=body, is_contracted=True)

    def _to_machine(self, ranges: Ranges, small: Sample | None = None) -> ir.Function:
        """Down to machine arithmetic and flat addresses."""
        function = self.function
        has_lanes = function.group and self.target.lanes
        lane = ranges.factor(function.axes[-1].local) if has_lanes else None
        body = Integers(ranges, small, lane).narrow(function.body)
        body = Addresses(self.arrangements, self.assumptions if small else None).run(body)
        body = simplify(Selects().run(simplify(body, ranges.replacements)))
        if self.target.lanes:
            body = simplify(Bounds().run(body))
        body = self._contracted(replace(function, body=body)).body
        if self.precision != "exact" and self.target.has_reciprocal_root:
            body = simplify(Roots().run(body))
        if self.precision == "exact" and self.target.divides_in_float64:
            body = simplify(RoundedInFloat64().run(body))
        function = replace(function, body=body)
        verify(function)
        return function

    def _on_threads(self, fewer_lanes: int) -> Scheduled:
        edge = self._to_machine(Ranges(self.function, self.assumptions))
        inside = Interior(self.function, self.assumptions)
        is_split = bool(inside.firsts or inside.lasts)
        body = (self._to_machine(inside) if is_split else edge).body
        count, interior = fewer_lanes or lane_count(self.target, body), None
        if not edge.is_chunk and (vectorised := self._in_lanes(body, count)):
            interior = threads.InteriorBody(vectorised, count, inside.firsts, inside.lasts)
        elif is_split:
            interior = threads.InteriorBody(body, 1, inside.firsts, inside.lasts)
        return Scheduled(threads.loop_over_range(edge, interior), interior.lanes if interior else 1)

    def _in_lanes(self, body: ir.Body, count: int) -> ir.Body | None:
        axes, merges = self.function.axes, not self.target.finds_range
        vectorised = vectorise.vectorise(body, axes[-1].id, count, merges_rows=merges)
        if vectorised and merges:
            return stream_results(widen_and_merge(vectorised, self.arrangements), axes, count)
        return vectorised

    def _groups_on_threads(self) -> Scheduled:
        function = self._to_machine(Ranges(self.function, self.assumptions))
        count = lane_count(self.target, function.body)
        function = replace(function, body=loop_over_group(function, count))
        return Scheduled(threads.loop_over_range(function, None), count)

    def _with_tallies_of_thread(self, body: ir.Body) -> ir.Body:
        builder = Builder()
        most = builder.emit("subtract", ir.END, ir.BEGIN)
        for factor in (*(self.function.group or ()), _TALLY_ELEMENTS_PER_ITEM):
            most = builder.emit("multiply", most, factor)
        sharing = Sharing(self.target.tally_bytes, most=most)
        return (*freeze(builder.draft), *combine_tallies(body, sharing))

    def _on_grid(self, sample: Sample) -> Scheduled:
        ends = [symbol(axis.origin) + symbol(axis.extent) for axis in self.function.axes]
        small = self.assumptions.grant(*(-end + INT32.highest for end in ends))
        function = self._to_machine(
            Ranges(self.function, self.assumptions), sample if small else None
        )
        body = widen_and_merge(function.body, self.arrangements)
        function = replace(function, body=Quirks(function.axes[-1]).run(body))
        id_type = INT32 if small else INT64
        if function.group:
            return self._groups_on_grid(function, function.group, id_type)
        if find_tallies(function.body):
            return self._tallies_on_grid(function, id_type)
        items = self.target.items_per_thread if grid.can_share_thread(function.body) else 1
        return Scheduled(grid.place_on_grid(function, id_type, items), items)

    def _groups_on_grid(
        self, function: ir.Function, group: tuple[int, ...], id_type: Type
    ) -> Scheduled:
        threads = (group[-1], math.prod(group[:-1]), 1)
        body = grid.place_groups_on_grid(function, id_type)
        # Its local memory is the user's to plan.
        return Scheduled(combine_tallies(body, Sharing(nbytes=0)), 1, threads)

    def _tallies_on_grid(self, function: ir.Function, id_type: Type) -> Scheduled:
        start, sharing = grid.share_in_group(self.target.tally_bytes)
        body = combine_tallies(grid.stride_over_grid(function, id_type), sharing)
        return Scheduled((*start, *body), 0)
