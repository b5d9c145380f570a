"""The order of the passes: from a translated kernel to a program for one kind of device."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from hetero.compiler.analysis import cost
from hetero.compiler.analysis.accesses import Accesses
from hetero.compiler.analysis.assumptions import Assumptions
from hetero.compiler.analysis.interior import Interior
from hetero.compiler.analysis.ranges import Ranges
from hetero.compiler.analysis.symbolic import Formula, symbol
from hetero.compiler.frontend.translate import Translation
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.types import INT32, INT64
from hetero.compiler.ir.verifier import verify
from hetero.compiler.ir.walk import operands, walk
from hetero.compiler.passes import grid, lanes, threads
from hetero.compiler.passes.addresses import Addresses, UnitAxes
from hetero.compiler.passes.checks import lower_checks
from hetero.compiler.passes.contraction import Contraction
from hetero.compiler.passes.exits import lower_exits
from hetero.compiler.passes.integers import Integers
from hetero.compiler.passes.reports import Reports
from hetero.compiler.passes.selects import Selects, nest_early_exits
from hetero.compiler.passes.shorts import Shorts
from hetero.compiler.passes.simplify import simplify
from hetero.compiler.passes.streaming import stream_results


class Target(NamedTuple):
    """What the passes need to know of a device."""

    lanes: int = 0  # float32 values in a SIMD register, where threads run ranges; 0 on a grid
    items_per_thread: int = 1  # on a grid, for kernels that memory holds back


class Program(NamedTuple):
    """A kernel ready to be printed, with what is needed to launch it and to read its reports."""

    function: ir.Function
    inputs: tuple[ir.Input | ir.Buffer, ...]
    written: frozenset[ir.Buffer]
    runs_range: bool  # takes `begin` and `end` after its inputs
    precision: str
    conditions: list[Formula]  # none of them may be negative
    items_per_thread: int  # or in SIMD lanes
    failures: list[ir.Failure]
    prints: list[ir.Print]


class Variant:
    """A kernel's proved or general form, before anything that depends on the device."""

    def __init__(self, translation: Translation, precision: str, *, proved: bool) -> None:
        self.precision = precision
        self.translation = translation
        self.function = replace(translation.function, body=simplify(translation.function.body))
        verify(self.function)
        self.ranges = Ranges(self.function, Assumptions(allowed=proved))
        self.conditions = self.ranges.assumptions.conditions

    @cached_property
    def accesses(self) -> Accesses:
        return Accesses(self.function, self.ranges)

    @cached_property
    def operations(self) -> Formula:
        return cost.operations(self.function.body, self.ranges)

    @cached_property
    def checked_body(self) -> ir.Body:
        return simplify(nest_early_exits(lower_checks(self.function.body, self.ranges)))

    def lower(self, target: Target, unit_axes: UnitAxes) -> Program:
        function = replace(self.function, body=self.checked_body)
        assumptions = self.ranges.assumptions.copy()
        schedule = self._on_threads if target.lanes else self._on_grid
        body, items = schedule(function, target, unit_axes, assumptions)
        reports = Reports(body)
        function = replace(function, body=lower_exits(simplify(reports.run(body))))
        stores = [each for each in walk(function.body) if isinstance(each, ir.Store | ir.Call)]
        return Program(
            function,
            _inputs(function.body),
            frozenset(each.buffer for each in stores),
            bool(target.lanes),
            self.precision,
            assumptions.conditions,
            items,
            reports.failures,
            reports.prints,
        )

    def _to_machine(
        self, function: ir.Function, ranges: Ranges, unit_axes: UnitAxes, small: bool
    ) -> ir.Body:
        """Down to machine arithmetic and flat addresses."""
        body = Integers(ranges, assume_small=small).run(function.body)
        body = Addresses(unit_axes, ranges.assumptions if small else None).run(body)
        body = simplify(Selects().run(simplify(body, ranges.replacements)))
        if self.precision != "exact":
            body = simplify(Contraction(body).run(body))
        verify(replace(function, body=body))
        return body

    def _on_threads(
        self, function: ir.Function, target: Target, unit_axes: UnitAxes, assumptions: Assumptions
    ) -> tuple[ir.Body, int]:
        edge = self._to_machine(function, Ranges(function, assumptions), unit_axes, small=False)
        inside = Interior(function, assumptions)
        is_split = bool(inside.firsts or inside.lasts)
        body = self._to_machine(function, inside, unit_axes, small=False) if is_split else edge
        # A loop's rounds wait for each other, so two registers' worth keep the units busier.
        has_loops = any(isinstance(each, ir.For | ir.Loop) for each in walk(body))
        count = target.lanes * (2 if has_loops else 1)
        interior = None
        if vectorised := lanes.vectorise(body, function.axes[-1].id, count):
            vectorised = stream_results(vectorised, function.axes)
            interior = threads.InteriorBody(vectorised, count, inside.firsts, inside.lasts)
        elif is_split:
            interior = threads.InteriorBody(body, 1, inside.firsts, inside.lasts)
        return threads.loop_over_range(
            replace(function, body=edge), interior
        ), interior.lanes if interior else 1

    def _on_grid(
        self, function: ir.Function, target: Target, unit_axes: UnitAxes, assumptions: Assumptions
    ) -> tuple[ir.Body, int]:
        ends = [symbol(axis.origin) + symbol(axis.extent) for axis in function.axes]
        small = assumptions.grant(*(-end + INT32.highest for end in ends))
        body = self._to_machine(function, Ranges(function, assumptions), unit_axes, small)
        body = Shorts(function.axes[-1]).run(body)
        items = target.items_per_thread if grid.can_share_thread(body) else 1
        return grid.place_on_grid(
            replace(function, body=body), INT32 if small else INT64, items
        ), items


def hold(conditions: list[Formula], values: Mapping[str, Any]) -> bool:
    return all(condition.at(values) >= 0 for condition in conditions)


def _inputs(body: ir.Body) -> tuple[ir.Input | ir.Buffer, ...]:
    """Buffers first, then numbers, each in the order of first use. A thread's range is apart."""
    statements = list(walk(body))
    buffers = dict.fromkeys(
        each.buffer for each in statements if isinstance(each, ir.Access | ir.Call)
    )
    atoms = [
        *(buffer.offset for buffer in buffers),
        *(atom for each in statements for atom in operands(each)),
    ]
    numbers = dict.fromkeys(atom for atom in atoms if isinstance(atom, ir.Input))
    return (*buffers, *(each for each in numbers if each not in (ir.BEGIN, ir.END)))
