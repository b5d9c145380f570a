"""Derives the adjoint of a kernel: the steps from its IR to the kernels that `AdjointPlan` lists.

logs         loads that cannot be repeated come from a log (only if some are needed)
conversion   to the functional form
reverse      the adjoint of one work-item, with an atomic add for each load
gathers      most of those adds move into kernels that need no atomics
lowering     back to ordinary IR, which is then compiled like any other
"""

from collections.abc import Collection, Iterable
from dataclasses import replace

from hetero.compiler.analysis.integers.assumptions import Assumptions
from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.directives import Directives
from hetero.compiler.gradients import lowering
from hetero.compiler.gradients.activity import Activity
from hetero.compiler.gradients.conversion import to_functional
from hetero.compiler.gradients.functional import (
    Liveness,
    copied,
    is_write,
    origin_of,
    pruned,
    read_in,
    rewritten,
    written_in,
    zero,
)
from hetero.compiler.gradients.gathers import Gathers, GatherWriter
from hetero.compiler.gradients.indices import IndexReader
from hetero.compiler.gradients.interface import (
    AdjointArguments,
    AdjointPart,
    AdjointPlan,
    AdjointRequest,
    KernelSummary,
    Leaves,
    NoAdjointError,
)
from hetero.compiler.gradients.logs import Logs
from hetero.compiler.gradients.ordering import after_writes, with_accumulations
from hetero.compiler.gradients.reverse import (
    ReverseSweep,
    as_values,
    refuse_old_value,
    without_writes,
)
from hetero.compiler.gradients.selections import with_winners
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import freeze
from hetero.compiler.ir.walk import is_global_write, scratch_buffers, target, walk
from hetero.compiler.kernel_ir import KernelIR
from hetero.compiler.passes.scalar.fma import Contraction
from hetero.compiler.passes.scalar.simplify import simplified

_NONE: Leaves = frozenset()


def summary_of(kernel_ir: KernelIR, precision: str, count: int) -> KernelSummary:
    """`kernel_ir` is the prepared translation for differentiation, and has `count` leaves."""
    body = kernel_ir.function.body
    # The adjoint must take the branches that the kernel took, so it has to round in the same way.
    if precision != "exact" and kernel_ir.directives.may_contract:
        body = simplified(Contraction(body).run(body))
    kernel_ir = kernel_ir._replace(function=replace(kernel_ir.function, body=body), reads=())
    body = pruned(to_functional(_without_reports(body)), is_write)
    activity, leaf_of = Activity(body), _leaves_by_key(kernel_ir)
    read, written = (
        {each: leaf_of[each.key] for each in buffers if each.space == "global"}
        for buffers in (read_in(body), written_in(body))
    )
    reached = {
        leaf: activity.varied_by([buffer]) for buffer, leaf in read.items() if buffer.type.is_float
    }
    flows = {
        leaf: frozenset(source for source, found in reached.items() if buffer in found)
        for buffer, leaf in written.items()
        if buffer.type.is_float
    }
    every, results = frozenset(kernel_ir.buffers), frozenset(flows)
    try:
        plan = adjoint_of(kernel_ir, count, AdjointRequest(every, results, results, _NONE, every))
    except NoAdjointError:
        return KernelSummary(kernel_ir, flows, frozenset(read.values()), True)
    return KernelSummary(kernel_ir, flows, plan.values, False)


def adjoint_of(kernel_ir: KernelIR, count: int, request: AdjointRequest) -> AdjointPlan:
    """`kernel_ir` is that of the kernel's summary."""
    verdicts = Ranges(kernel_ir.function, Assumptions(allowed=False)).verdicts
    plain = {target(check) for check, each in verdicts.items() if not each.may_be_negative}
    function = replace(kernel_ir.function, body=_without_reports(kernel_ir.function.body))
    kernel_ir, logged = kernel_ir._replace(function=function), set[ir.Atom]()
    try:
        while missing := (made := _Derivation(kernel_ir, count, request, plain, logged)).missing:
            logged = logged | missing
        return made.plan()
    except RecursionError:
        reason = "its branches, loops and early exits nest too deeply. Split it into two kernels."
        raise NoAdjointError(reason, function.body[0].position) from None


def _without_reports(body: ir.Body) -> ir.Body:
    """The launch has passed its checks, and has printed. Only the checks of indices stay."""
    reports = ir.Fail | ir.Fits | ir.Print
    return rewritten(body, lambda each: () if isinstance(each, reports) else (each,))


def _leaves_by_key(kernel_ir: KernelIR) -> dict[str, int]:
    """An array of float16 has a second buffer with its key, of the floats that its bits stand for."""
    return {buffer.key: leaf for leaf, buffer in kernel_ir.buffers.items()}


class _Derivation:
    """One try. If `missing` has loads that must be logged too, another try is needed."""

    def __init__(
        self,
        kernel_ir: KernelIR,
        count: int,
        request: AdjointRequest,
        plain: Collection[ir.Atom | None],
        logged: Collection[ir.Atom],
    ) -> None:
        self._kernel_ir, self._function, self._request = kernel_ir, kernel_ir.function, request
        self._leaf_of, self._plain = _leaves_by_key(kernel_ir), plain
        self._arguments = AdjointArguments(kernel_ir, count)
        self._logs = Logs(self._function, logged, self._arguments)
        body = with_accumulations(to_functional(self._logs.replaying()))
        self._body = body = with_winners(pruned(body, _is_effect))
        later = after_writes(body, IndexReader(body, plain))
        sources = self._among(read_in(body), request.sources)
        varied = Activity(body).varied_by(sources)
        self._shadows = self._shadows_for({*sources, *varied})
        overwritten = {each.buffer for each in later if isinstance(each, ir.Store)}
        results = self._among(self._among(written_in(body), request.results), request.own)
        self._read_only = set(results) - overwritten - read_in(body)

        sweep = ReverseSweep(self._function.axes, varied, self._shadows, self._read_only)
        sweep.sweep(body, ())
        self._main = pruned(freeze(sweep.draft), _is_effect)
        self._clearing = pruned(self._clearing_code(), _is_effect)
        unrepeatable = {target(e) for e in later if e.buffer not in self._logs.buffers.values()}
        needed = (target(each) for each in walk(self._main + self._clearing))
        self.missing = {origin_of(each) for each in needed if each} & unrepeatable
        self._refuse_old_values(body, map(target, walk(self._main + self._clearing)))

    def _among(self, buffers: Collection[ir.Buffer], leaves: Leaves) -> list[ir.Buffer]:
        """The arrays of floats among these that are some of the leaves, in the order of leaves."""
        found = (e for e in buffers if e.type.is_float and self._leaf_of.get(e.key) in leaves)
        return sorted(found, key=lambda each: self._leaf_of[each.key])

    def _leaves(self, buffers: Iterable[ir.Buffer]) -> Leaves:
        return frozenset(self._leaf_of[each.key] for each in buffers if each.key in self._leaf_of)

    def _shadows_for(self, varied: Collection[object]) -> dict[ir.Buffer, ir.Buffer]:
        carriers = {each for each in read_in(self._body) if each in varied}
        carriers.update(self._among(written_in(self._body), self._request.results))
        shadows = {
            each: replace(each, name=f"{each.name}_gradient")
            for each in scratch_buffers(self._body)
            if each in carriers
        }
        for each in self._among(carriers, frozenset(self._leaf_of.values())):
            shadows[each] = self._arguments.gradient(self._leaf_of[each.key], each)
        return shadows

    def _clearing_code(self) -> ir.Body:
        """The kernel, storing zeros in the gradients that the adjoint has only read."""
        cleared = self._among(self._read_only, self._request.cleared)

        def change(statement: ir.Statement) -> ir.Body:
            if isinstance(statement, ir.Store) and statement.buffer in cleared:
                shadow = self._shadows[statement.buffer]
                return (replace(statement, buffer=shadow, value=zero(shadow.type)),)
            return (statement,) if statement.body_fields else without_writes((statement,))

        return rewritten(copied(self._body, {}), change) if cleared else ()

    def _refuse_old_values(self, body: ir.Body, needed: Iterable[object]) -> None:
        origins = {origin_of(each) for each in needed if isinstance(each, ir.Variable)}
        for statement in walk(body):
            if isinstance(statement, ir.Atomic) and statement.target in origins:
                raise refuse_old_value(statement.position)

    # --- the kernels

    def plan(self) -> AdjointPlan:
        recording, main, gathers = self._recording(), self._main, list[AdjointPart]()
        if not (recording or self._function.group):
            main, gathers = self._gathered()
        parts = [self._part(self._main_kernel(recording, main, () if gathers else self._clearing))]
        if recording and not self._logs.is_private:
            first = self._part(self._kernel("log", recording))
            parts.insert(0, first._replace(rewritten=self._leaves(written_in(recording))))
        if gathers:
            parts += [*gathers, self._part(self._kernel("clearing of gradients", self._clearing))]
        parts = [
            each for each in parts if any(map(is_global_write, walk(each.kernel_ir.function.body)))
        ]
        accesses = (each for part in parts for each in walk(part.kernel_ir.function.body))
        values = self._leaves(each.buffer for each in accesses if isinstance(each, ir.Access))
        return AdjointPlan(tuple(parts), tuple(self._arguments.extras), values)

    def _recording(self) -> ir.Body:
        if not self._logs.buffers:
            return ()
        body = as_values(to_functional(self._logs.recording()))
        own = (each for each in walk(body) if isinstance(each, ir.Access))
        ours = {*self._logs.buffers.values(), *self._arguments.buffers.values()}
        ours -= {*self._kernel_ir.buffers.values()}
        barriers = [each for each in walk(body) if isinstance(each, ir.Barrier)]
        liveness = Liveness(body, [*barriers, *(each for each in own if each.buffer in ours)])
        self._refuse_old_values(body, liveness.needed)
        return liveness.kept(body)

    def _gathered(self) -> tuple[ir.Body, list[AdjointPart]]:
        request = self._request
        inputs = self._among(self._shadows.keys() - written_in(self._body), request.sources)
        leaf_of = {self._shadows[each]: self._leaf_of[each.key] for each in inputs}
        shared = [e for e, leaf in leaf_of.items() if leaf not in request.own | request.scattered]
        if not shared:
            return self._main, []
        own = [each for each, leaf in leaf_of.items() if leaf in request.own - request.scattered]
        function = replace(self._function, body=self._main)
        gathers, parts = Gathers(function, self._plain, shared, own, self._arguments), []
        for gather in gathers.kernels.values():
            places = [[(leaf_of[e], axis) for axis in axes] for e, axes in gather.axes.items()]
            part = self._part(GatherWriter(gathers, gather).function)
            leaves = frozenset(map(leaf_of.__getitem__, gather.axes))
            parts.append(part._replace(covers=tuple(zip(*places, strict=True)), gathered=leaves))
        return pruned(gathers.main, _is_effect), parts

    def _main_kernel(self, recording: ir.Body, main: ir.Body, clearing: ir.Body) -> ir.Function:
        own = [self._shadows[each] for each in self._among(self._shadows, self._request.own)]
        writer, axes = lowering.AdjointWriter(own), self._function.axes
        if self._logs.is_private:
            writer.write(copied(recording, {}))
        writer.position = None
        writer.clear(
            [each for each in scratch_buffers(main) if each in self._shadows.values()], axes
        )
        body = copied(main, {}) + clearing
        if self._function.group:
            body = lowering.with_uniform_control(body, self._logs.buffers.values())
        writer.write(body)
        name = f"{self._function.name}: adjoint"
        return replace(self._function, name=name, body=freeze(writer.draft))

    def _kernel(self, what: str, body: ir.Body) -> ir.Function:
        writer = lowering.AdjointWriter()
        writer.write(body)
        name = f"{self._function.name}: {what}"
        return replace(self._function, name=name, body=freeze(writer.draft))

    def _part(self, function: ir.Function) -> AdjointPart:
        eagerness = self._kernel_ir.directives.eagerness
        directives = Directives(may_contract=False, has_users_ids=False, eagerness=eagerness)
        function = replace(function, body=lowering.contracted(function.body))
        asked = frozenset(range(len(function.axes)))
        return AdjointPart(KernelIR(function, self._arguments.buffers, asked, {}, {}, directives))


def _is_effect(statement: ir.Statement) -> bool:
    return is_global_write(statement) or isinstance(statement, ir.Barrier | ir.Fail)
