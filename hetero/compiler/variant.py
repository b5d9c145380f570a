"""A kernel after the range analysis, from which a program is made for each target.

Each kernel has two variants. The proved one leaves out every check that holds under some conditions
on the launch, such as `extent <= a.shape[0]`. The general one keeps them, and suits any launch.
"""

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
from hetero.compiler.heuristics import LaunchHeuristics
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.verifier import verify
from hetero.compiler.ir.walk import operands, scratch_buffers, scratch_bytes, walk
from hetero.compiler.passes.lower.safepoints import BRIEF_OPERATIONS
from hetero.compiler.passes.manager import Compilation, run_passes
from hetero.compiler.pipelines import CHECK, PREPARE, pipeline_for
from hetero.compiler.program import Program
from hetero.compiler.schedule import Schedule
from hetero.compiler.strides import WIDEST_VECTOR, StrideSpecialisations
from hetero.compiler.target import GRID, THREADS, Target

_STACK_BYTES = 2**16  # any thread may launch, and some have small stacks


class Variant:
    def __init__(self, translation: Translation, precision: str, *, proved: bool) -> None:
        self.translation, self.precision = translation, precision
        self.function = run_passes(PREPARE, self._compilation(translation.function))
        if self.function.group:
            check_barriers(self.function)
        verify(self.function)
        self.ranges = Ranges(self.function, Assumptions(allowed=proved))
        self.conditions = self.ranges.assumptions.conditions
        self._heuristics: dict[Target, LaunchHeuristics] = {}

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
        return cost.most_atomics(self.function.body, self.translation.directives.counters)

    @cached_property
    def checked_body(self) -> ir.Body:
        """Its body once each check is either gone or a plain branch."""
        return run_passes(CHECK, self._compilation(self.function, ranges=self.ranges)).body

    def schedule_for(self, target: Target, sizes: Mapping[str, Any]) -> Schedule:
        if target not in self._heuristics:
            directives = self.translation.directives
            self._heuristics[target] = LaunchHeuristics(self._checked(), directives, target)
        return self._heuristics[target].schedule(sizes)

    def lower(
        self, target: Target, strides: StrideSpecialisations, sample: Sample, schedule: Schedule
    ) -> Program:
        """The program may get conditions of its own, which suit launches like `sample`."""
        assumptions = self.ranges.assumptions.copy()
        compilation = self._compilation(
            self._checked(),
            target=target,
            schedule=schedule,
            strides=strides,
            assumptions=assumptions,
            sample=sample,
        )
        if target.kind == THREADS and sample is MODEST:
            compilation.are_items_brief = self._assume_brief(assumptions)
        body = run_passes(pipeline_for(target), compilation).body
        return _program(replace(self.function, body=body), compilation)

    def _compilation(self, function: ir.Function, **known: Any) -> Compilation:
        return Compilation(function, self.precision, self.translation.directives, **known)

    def _checked(self) -> ir.Function:
        return replace(self.function, body=self.checked_body)

    def _assume_brief(self, assumptions: Assumptions) -> bool:
        most = self.operations * math.prod(self.function.group or ())
        is_bounded = cost.is_bounded(self.function.body, self.ranges)
        return is_bounded and assumptions.grant(-most + BRIEF_OPERATIONS)


def hold(conditions: list[Formula], values: Mapping[str, Any]) -> bool:
    return all(condition.at(values) >= 0 for condition in conditions)


def _program(function: ir.Function, compilation: Compilation) -> Program:
    body, target, schedule = function.body, compilation.target, compilation.schedule
    stores = [each for each in walk(body) if isinstance(each, ir.Store | ir.Atomic | ir.Call)]
    order = schedule.axis_order or tuple(range(len(function.axes)))
    if target.kind == GRID:  # a thread's range counts folded work-items too, but a grid does not
        order = order[: len(order) - len(schedule.folded_extents)]
    return Program(
        function=function,
        kind=target.kind,
        schedule=schedule,
        inputs=_inputs(body, target),
        written=frozenset(each.buffer for each in stores),
        threads=compilation.group_threads,
        precision=compilation.precision,
        driver_may_contract=compilation.directives.driver_may_contract,
        conditions=compilation.assumptions.conditions,
        failures=compilation.failures,
        prints=compilation.prints,
        local_bytes=scratch_bytes(body, "local", WIDEST_VECTOR),  # each starts where a vector may
        private_bytes=scratch_bytes(body, "private"),
        order=order,
        on_heap=_too_large_for_stack(body) if target.kind == THREADS else (),
    )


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
