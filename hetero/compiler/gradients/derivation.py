"""Derives the adjoint of a kernel: the steps from its IR to the kernels that `AdjointPlan` lists.

logs         loads that cannot be repeated come from a log (only if some are needed)
conversion   to the functional form
reverse      the adjoint of one work-item, with an atomic add for each load
gathers      most of those adds move into kernels that need no atomics
lowering     back to ordinary IR, which is then compiled like any other
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from hetero.compiler.analysis.integers.assumptions import Assumptions
from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.gradients.assembly import AdjointAssembly, AdjointCode
from hetero.compiler.gradients.form.activity import Activity
from hetero.compiler.gradients.form.conversion import to_functional
from hetero.compiler.gradients.form.forwarding import with_forwarded_stores
from hetero.compiler.gradients.form.functional import (
    Liveness,
    copied,
    is_effect,
    is_write,
    origin_of,
    pruned,
    read_in,
    rewritten,
    written_in,
    zero,
)
from hetero.compiler.gradients.form.indices import IndexReader
from hetero.compiler.gradients.form.ordering import after_writes, with_accumulations
from hetero.compiler.gradients.interface import (
    AdjointArguments,
    AdjointPlan,
    AdjointRequest,
    KernelSummary,
    Leaves,
    NoAdjointError,
)
from hetero.compiler.gradients.logs import Logs
from hetero.compiler.gradients.selections import with_winners
from hetero.compiler.gradients.sweep.reverse import (
    ReverseSweep,
    as_values,
    refuse_old_value,
    without_writes,
)
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import freeze
from hetero.compiler.ir.walk import scratch_buffers, target, walk
from hetero.compiler.kernel_ir import KernelIR
from hetero.compiler.passes.scalar.fma import Contraction
from hetero.compiler.passes.scalar.simplify import simplified

_NONE: Leaves = frozenset()


def summary_of(kernel_ir: KernelIR, precision: str, count: int) -> KernelSummary:
    """`kernel_ir` is the prepared translation for differentiation, and has `count` leaves."""
    body = contracted_as_usual(kernel_ir, precision)
    kernel_ir = kernel_ir._replace(function=replace(kernel_ir.function, body=body), reads=())
    body = pruned(to_functional(without_reports(body)), is_write)
    activity, leaf_of = Activity(body), AdjointArguments(kernel_ir, count).leaf_of
    read, written = (
        {each: leaf_of(each) for each in buffers if each.space == "global"}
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
    checks = (each for each in verdicts if isinstance(each, ir.Index))
    plain = {each.target for each in checks if not verdicts[each].may_be_negative}
    function = replace(kernel_ir.function, body=without_reports(kernel_ir.function.body))
    kernel_ir, logged = kernel_ir._replace(function=function), set[ir.Atom]()
    try:
        while missing := (made := _Derivation(kernel_ir, count, request, plain, logged)).missing:
            logged = logged | missing
        return made.plan()
    except RecursionError:
        reason = "its branches, loops and early exits nest too deeply. Split it into two kernels."
        raise NoAdjointError(reason, function.body[0].position) from None


def contracted_as_usual(kernel_ir: KernelIR, precision: str) -> ir.Body:
    """Derived code must take the branches that the kernel took, so it has to round alike."""
    body = kernel_ir.function.body
    is_contracted = precision != "exact" and kernel_ir.directives.may_contract
    return simplified(Contraction(body).run(body)) if is_contracted else body


def without_reports(body: ir.Body) -> ir.Body:
    """The launch has passed its checks, and has printed. Only the checks of indices stay."""
    reports = ir.Fail | ir.Fits | ir.Print
    return rewritten(body, lambda each: () if isinstance(each, reports) else (each,))


class _Derivation:
    """One try. If `missing` has loads that must be logged too, another try is needed."""

    def __init__(
        self,
        kernel_ir: KernelIR,
        count: int,
        request: AdjointRequest,
        plain: Collection[ir.Atom],
        logged: Collection[ir.Atom],
    ) -> None:
        self._kernel_ir, self._function, self._request = kernel_ir, kernel_ir.function, request
        self._plain, self._starts = plain, dict[ir.Buffer, Any]()
        self._arguments = AdjointArguments(kernel_ir, count)
        self._logs = Logs(self._function, logged, self._arguments)
        body = with_accumulations(with_forwarded_stores(to_functional(self._logs.replaying())))
        self._body = body = with_winners(pruned(body, is_effect))
        later = after_writes(body, IndexReader(body, plain))
        sources = self._arguments.among(read_in(body), request.sources)
        varied = Activity(body).varied_by(sources)
        self._shadows = self._shadows_for({*sources, *varied})
        overwritten = {each.buffer for each in later if isinstance(each, ir.Store)}
        results = self._arguments.among(
            self._arguments.among(written_in(body), request.results), request.own
        )
        self._read_only = set(results) - overwritten - read_in(body)

        sweep = ReverseSweep(
            self._function.axes,
            varied,
            self._shadows,
            self._read_only,
            self._starts,
            sums_widely=request.sums_widely,
        )
        sweep.sweep(body, ())
        self._main = pruned(freeze(sweep.draft), is_effect)
        self._clearing = pruned(self._clearing_code(), is_effect)
        unrepeatable = {target(e) for e in later if e.buffer not in self._logs.buffers.values()}
        needed = (target(each) for each in walk(self._main + self._clearing))
        self.missing = {origin_of(each) for each in needed if each} & unrepeatable
        self._refuse_old_values(body, map(target, walk(self._main + self._clearing)))

    def _shadows_for(self, varied: Collection[object]) -> dict[ir.Buffer, ir.Buffer]:
        carriers = {each for each in read_in(self._body) if each in varied}
        carriers.update(self._arguments.among(written_in(self._body), self._request.results))
        shadows = {
            each: replace(each, name=f"{each.name}_gradient")
            for each in scratch_buffers(self._body)
            if each in carriers
        }
        given = self._arguments.among(carriers, self._kernel_ir.buffers)
        wholes: dict[int, ir.Buffer] = {}
        starts = {leaf: (first, start) for leaf, first, start in self._request.views}
        for each in given:
            if (leaf := self._arguments.leaf_of(each)) not in starts:
                shadows[each] = self._arguments.gradient(each)
                continue
            first, start = starts[leaf]
            if first not in wholes:
                like = replace(each, key=self._kernel_ir.buffers[first].key)
                wholes[first] = self._arguments.gradient(like, is_larger=True)
            shadows[each], self._starts[each] = wholes[first], start
        return shadows

    def _clearing_code(self) -> ir.Body:
        """The kernel, storing zeros in the gradients that the adjoint has only read."""
        cleared = self._arguments.among(self._read_only, self._request.cleared)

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

    def plan(self) -> AdjointPlan:
        code = AdjointCode(self._recording(), self._main, self._clearing, self._shadows, self._logs)
        untouched = self._shadows.keys() - written_in(self._body)
        inputs = self._arguments.among(untouched, self._request.sources)
        assembly = AdjointAssembly(self._kernel_ir, self._request, self._arguments, self._plain)
        return assembly.plan(code, inputs)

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
