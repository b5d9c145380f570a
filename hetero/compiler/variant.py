"""A kernel after the range analysis, from which a program is made for each target.

The proved variant leaves out every check that cannot fail as long as the launch meets some
conditions, such as `extent <= a.shape[0]`. The general one keeps those checks, and so suits any
launch. A kernel that begins with a guard such as `if i < n` also has an unguarded variant, for the
launches in which that always holds. And if a large launch misses some of the conditions, it gets a
variant that is fitted to it, which keeps only the checks that those would have removed.

A loop whose rounds are independent can be *lifted*: it becomes one more axis of the launch, in a
variant of its own.

The passes are imported by the functions that run them. A process that finds all its kernels in the
disk cache then never imports them.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from hetero.caching import cached_property
from hetero.compiler.analysis import cost
from hetero.compiler.analysis.accesses import Accesses
from hetero.compiler.analysis.barriers import check_barriers
from hetero.compiler.analysis.integers.assumptions import MODEST, Assumptions, Sample
from hetero.compiler.analysis.integers.guards import Unguarded, has_guards
from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.analysis.integers.symbolic import Formula
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import operands
from hetero.compiler.ir.verifier import verify
from hetero.compiler.ir.walk import contains, scratch_buffers, scratch_bytes, walk
from hetero.compiler.kernel_ir import KernelIR
from hetero.compiler.program import Program
from hetero.compiler.schedule import Schedule, Sizes
from hetero.compiler.scheduling.launches import FEWEST_ITEMS, FEWEST_OPERATIONS, LaunchHeuristics
from hetero.compiler.scheduling.lifted_loops import LiftedLoop
from hetero.compiler.strides import WIDEST_VECTOR, StrideSpecialisations
from hetero.compiler.target import GRID, THREADS, Target

if TYPE_CHECKING:
    from hetero.compiler.passes.manager import Compilation

UNGUARDED, PROVED, GENERAL = "unguarded", "proved", "general"
_MOST_LIFTED = 3  # loops
_MOST_GROWTH = 4  # the factor by which lifting may add to the operations of a launch
_STACK_BYTES = 2**16  # any thread may launch a kernel, and some threads have small stacks


def prepare(kernel_ir: KernelIR, precision: str) -> KernelIR:
    """Run the passes that come before the range analysis. All variants start from the result."""
    from hetero.compiler.passes.manager import Compilation, run_passes
    from hetero.compiler.pipelines import PREPARE

    function = run_passes(PREPARE, Compilation(kernel_ir.function, precision, kernel_ir.directives))
    if function.group:
        check_barriers(function)
    verify(function)
    return kernel_ir._replace(function=function)


class Variant:
    """One of a prepared kernel's variants. Each fact about it is worked out at first use."""

    def __init__(
        self, kernel_ir: KernelIR, precision: str, kind: str, lifted: tuple[LiftedLoop, ...] = ()
    ) -> None:
        self.kernel_ir, self.function = kernel_ir, kernel_ir.function
        self.precision, self.kind, self.lifted = precision, kind, lifted

    def __getstate__(self) -> dict[str, Any]:
        """The disk cache gets what launches ask for. The rest is large, and can be made again."""
        given = ("kernel_ir", "function", "precision", "kind", "lifted")
        asked = ("conditions", "accesses", "operations", "is_countable", "most_appends")
        return {name: getattr(self, name) for name in given + asked}

    @cached_property
    def ranges(self) -> Ranges:
        analysis = Unguarded if self.kind.startswith(UNGUARDED) else Ranges
        known = {key: value for each in self.lifted for key, value in each.inputs.items()}
        return analysis(self.function, Assumptions(allowed=self.is_proved), known)

    @property
    def is_proved(self) -> bool:
        return self.kind != GENERAL

    def with_unguarded(self) -> list["Variant"]:
        """This proved variant, after the unguarded one if that would differ from it."""
        unguarded = Variant(self.kernel_ir, self.precision, UNGUARDED)
        differs = has_guards(self.function, self.ranges) and unguarded.conditions != self.conditions
        return [unguarded, self] if differs else [self]

    def fitted(self, sizes: Sizes) -> "Variant":
        """A variant with only those conditions that a launch of these sizes meets."""
        assumptions = Assumptions(allowed=True, sizes=dict(sizes))
        ranges = Unguarded(self.function, assumptions)
        # The answers decide the analysis, so they can name its programs in the disk cache.
        variant = Variant(self.kernel_ir, self.precision, f"fitted to {assumptions.answers}")
        variant.ranges = ranges
        return variant

    def with_lifted_loops(self) -> list["Variant"]:
        """The variants in which one loop of this one is lifted, two loops, and so on."""
        from hetero.compiler.passes.manager import run_passes
        from hetero.compiler.pipelines import LIFT

        if len(self.lifted) == _MOST_LIFTED:
            return []
        compilation = self._compilation(self.function, ranges=self.ranges)
        function = run_passes(LIFT, compilation)
        if not compilation.lifted:
            return []
        kernel_ir = self.kernel_ir._replace(function=function, reads=())
        lifted = (*self.lifted, compilation.lifted)
        variant = Variant(kernel_ir, self.precision, f"{self.kind}, lifted", lifted)
        variant.conditions = [*self.conditions, *variant.conditions]
        if contains(variant.checked_body, ir.Fail):
            return []
        return [variant, *variant.with_lifted_loops()]

    def pays(self, unlifted: "Variant", sizes: Sizes) -> bool:
        """Whether lifting gains, although each round repeats the code outside the lifted loops."""
        rounds = math.prod(sizes[self.function.axes[each.axis].extent.key] for each in self.lifted)
        is_cheap = self.operations.at(sizes) * rounds <= _MOST_GROWTH * unlifted.operations.at(
            sizes
        )
        return is_cheap and self.lifted[-1].is_long_enough(sizes)

    @cached_property
    def conditions(self) -> list[Formula]:
        """A launch may use this variant only if none of these is negative."""
        axes = self.function.axes
        ties = (each for loop in self.lifted for each in loop.conditions(axes[loop.axis]))
        return [*self.ranges.assumptions.conditions, *ties]

    @cached_property
    def accesses(self) -> Accesses:
        return Accesses(self.function, self.ranges)

    @cached_property
    def operations(self) -> Formula:
        """A rough count of the operations that one work-item does."""
        return cost.operations(self.function.body, self.ranges)

    @cached_property
    def is_countable(self) -> bool:
        """Whether that count is near the truth, because no loop's length depends on data."""
        return cost.is_countable(self.function.body, self.ranges)

    @cached_property
    def most_appends(self) -> float:
        """How often one work-item can append to lists. It is infinite if it does so in a loop."""
        return cost.most_atomics(self.function.body, self.kernel_ir.directives.counters)

    @cached_property
    def checked_body(self) -> ir.Body:
        """The body after each check has been either removed or turned into a plain branch."""
        from hetero.compiler.passes.manager import run_passes
        from hetero.compiler.pipelines import CHECK

        return run_passes(CHECK, self._compilation(self.function, ranges=self.ranges)).body

    def is_large(self, sizes: Sizes) -> bool:
        """Whether a launch may be large enough to repay compiling a schedule of its own."""
        count: int = math.prod(sizes[axis.extent.key] for axis in self.function.axes)
        if count >= FEWEST_ITEMS or not self.is_countable:
            return True
        eagerness = self.kernel_ir.directives.eagerness
        return count * self.operations.at(sizes) * eagerness >= FEWEST_OPERATIONS

    def heuristics(self, target: Target) -> LaunchHeuristics:
        directives = self.kernel_ir.directives
        return LaunchHeuristics(self._checked(), self.ranges, self.precision, directives, target)

    def lower(
        self, target: Target, strides: StrideSpecialisations, sample: Sample, schedule: Schedule
    ) -> Program:
        """Run the target's passes. They may add conditions that a launch like `sample` meets."""
        from hetero.compiler.passes.manager import run_passes
        from hetero.compiler.pipelines import pipeline_for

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
        # A launch asks a proved variant whether two arguments may be one array, so this must too.
        if target.kind != GRID and self.is_proved and not contains(self.function.body, ir.Print):
            compilation.are_items_repeatable = self.accesses.is_repeatable()
        body = run_passes(pipeline_for(target), compilation).body
        program = _program(replace(self.function, body=body), compilation)
        return program._replace(
            conditions=[*dict.fromkeys([*program.conditions, *self.conditions])]
        )

    def _compilation(self, function: ir.Function, **known: Any) -> "Compilation":
        from hetero.compiler.passes.manager import Compilation

        return Compilation(function, self.precision, self.kernel_ir.directives, **known)

    def _checked(self) -> ir.Function:
        return replace(self.function, body=self.checked_body)

    def _assume_brief(self, assumptions: Assumptions) -> bool:
        """Try to assume that each work-item ends soon, so that its loops need no safepoints."""
        from hetero.compiler.passes.lower.safepoints import BRIEF_OPERATIONS

        most = self.operations * math.prod(self.function.group or ())
        is_bounded = cost.is_bounded(self.function.body, self.ranges)
        return is_bounded and assumptions.grant(-most + BRIEF_OPERATIONS)


def hold(conditions: list[Formula], values: Mapping[str, Any]) -> bool:
    """Whether a launch with these sizes and numbers meets all the conditions."""
    return all(condition.at(values) >= 0 for condition in conditions)


def _program(function: ir.Function, compilation: "Compilation") -> Program:
    body, target, schedule = function.body, compilation.target, compilation.schedule
    stores = [each for each in walk(body) if isinstance(each, ir.Store | ir.Atomic | ir.Call)]
    order = schedule.axis_order or tuple(range(len(function.axes)))
    if target.kind == GRID:  # axes that were folded into one work-item are not part of a grid
        order = order[: len(order) - len(schedule.folded_extents)]
    return Program(
        function=function,
        target=target,
        schedule=schedule,
        inputs=_inputs(body, target),
        written=frozenset(each.buffer for each in stores),
        threads=compilation.group_threads,
        cover=compilation.cover,
        stages=compilation.stages,
        most_registers=compilation.most_registers,
        precision=compilation.precision,
        driver_may_contract=compilation.directives.driver_may_contract,
        conditions=compilation.assumptions.conditions,
        failures=compilation.failures,
        prints=compilation.prints,
        local_bytes=scratch_bytes(body, "local", WIDEST_VECTOR),  # each starts where a vector may
        private_bytes=scratch_bytes(body, "private"),
        order=order,
        on_heap=_too_large_for_stack(body) if target.kind == THREADS else (),
        emitted={},
    )


def _too_large_for_stack(body: ir.Body) -> tuple[ir.Buffer, ...]:
    """The smallest local and private arrays stay on the stack, as many as fit."""
    buffers = sorted(scratch_buffers(body), key=lambda each: each.nbytes)
    totals = accumulate(each.nbytes for each in buffers)
    return tuple(each for each, total in zip(buffers, totals, strict=True) if total > _STACK_BYTES)


def _inputs(body: ir.Body, target: Target) -> tuple[ir.Input | ir.Buffer, ...]:
    """What a launch passes: the buffers, then the numbers, each in the order of first use.

    A CPU thread's watch and range are left out, since the thread pool supplies those.
    """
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
