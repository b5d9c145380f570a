"""Divides the code of an adjoint among kernels: a log, the main one, gathers, and a clearing."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from hetero.compiler.directives import Directives
from hetero.compiler.gradients import lowering
from hetero.compiler.gradients.form.functional import copied, read_in, used_in, written_in
from hetero.compiler.gradients.form.indices import IndexReader
from hetero.compiler.gradients.gathering.edges import RimWriter
from hetero.compiler.gradients.gathering.gathers import Gathers
from hetero.compiler.gradients.gathering.sites import filling_site
from hetero.compiler.gradients.gathering.writing import GatherWriter
from hetero.compiler.gradients.interface import (
    AdjointArguments,
    AdjointPart,
    AdjointPlan,
    AdjointRequest,
    Equalities,
)
from hetero.compiler.gradients.logs import Logs
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import freeze
from hetero.compiler.ir.walk import accesses_by_buffer, is_global_write, scratch_buffers, walk
from hetero.compiler.kernel_ir import KernelIR


class AdjointCode(NamedTuple):
    """Three bodies in the functional form, each for one work-item, in the order that they run."""

    recording: ir.Body  # fills the logs
    main: ir.Body
    clearing: ir.Body  # zeroes the gradients that `main` has taken but only read
    shadows: Mapping[ir.Buffer, ir.Buffer]
    logs: Logs


class AdjointAssembly:
    def __init__(
        self,
        kernel_ir: KernelIR,
        request: AdjointRequest,
        arguments: AdjointArguments,
        plain: Collection[ir.Atom],
    ) -> None:
        self._function, self._eagerness = kernel_ir.function, kernel_ir.directives.eagerness
        self._request, self._arguments, self._plain = request, arguments, plain
        self._inputs: dict[ir.Buffer, int] = {}
        self._renewed: set[int] = set()
        self._filled: dict[int, Equalities] = {}

    def plan(self, code: AdjointCode, inputs: Sequence[ir.Buffer]) -> AdjointPlan:
        """`inputs` are the arrays that have shadows, and that the kernel only reads."""
        arguments, parts, gathers = self._arguments, [], list[AdjointPart]()
        firsts = {leaf: first for leaf, first, _ in self._request.views}
        for each, leaf in zip(inputs, map(arguments.leaf_of, inputs), strict=True):
            self._inputs[code.shadows[each]] = firsts.get(leaf, leaf)
        if code.recording and not code.logs.is_private:
            rewritten = arguments.leaves_of(written_in(code.recording))
            parts.append(self._plain_part("log", code.recording)._replace(rewritten=rewritten))
        if not (code.recording or self._function.group):
            main, gathers = self._gathered(code.main)
            code = code._replace(main=main)
        if gathers:  # they read what is to be cleared
            gathers.append(self._clearing_part(code.clearing))
            code = code._replace(clearing=())
        parts += [self._main_part(code), *gathers]
        parts = [e for e in parts if any(map(is_global_write, walk(e.kernel_ir.function.body)))]
        body = tuple(each for part in parts for each in part.kernel_ir.function.body)
        written = written_in(body)
        changed = arguments.leaves_of(e for e, shadow in code.shadows.items() if shadow in written)
        values = arguments.leaves_of(accesses_by_buffer(body))
        return AdjointPlan(
            tuple(parts),
            tuple(arguments.extras),
            values,
            changed,
            self._filled,
            frozenset(self._renewed),
        )

    def _gathered(self, main: ir.Body) -> tuple[ir.Body, list[AdjointPart]]:
        """Return what is left of the main code, and the gathers."""
        request, leaf_of = self._request, self._inputs
        allowed = [each for each, leaf in leaf_of.items() if leaf not in request.scattered]
        own = [each for each in allowed if leaf_of[each] in request.own]
        if not (shared := [each for each in allowed if each not in own]):
            return main, []
        function = replace(self._function, body=main)
        gathers, parts = Gathers(function, self._plain, shared, own, self._arguments), []
        main = gathers.main
        untouched, stale = {*allowed} - written_in(main), dict(request.stale)
        for gather in gathers.kernels.values():
            whole = [
                e for e, axes in gather.axes.items() if e in untouched and len(axes) == len(e.shape)
            ]
            untouched -= gather.axes.keys()
            boxes = {each: stale[leaf_of[each]] for each in whole if leaf_of[each] in stale}
            self._renewed.update(map(leaf_of.__getitem__, boxes))
            for each in whole:
                if leaf_of[each] in request.fresh:
                    boxes[each], self._filled[leaf_of[each]] = ((0, 0),) * len(each.shape), ()
            places = [[(leaf_of[e], axis) for axis in axes] for e, axes in gather.axes.items()]
            covers, leaves = zip(*places, strict=True), map(leaf_of.__getitem__, gather.axes)
            writer = GatherWriter(gathers, gather, boxes, is_wide=request.sums_widely)
            part = self._part(writer.function)
            parts.append(part._replace(covers=tuple(covers), gathered=frozenset(leaves)))
        return main, [*parts, self._rim_part(gathers)] if gathers.edges else parts

    def _clearing_part(self, body: ir.Body) -> AdjointPart:
        has_numbers = any(isinstance(e, ir.Input) and not e.rank for e in used_in(body))
        part = self._plain_part("clearing of gradients", body)
        return part._replace(only_clears=not (has_numbers or read_in(body)))

    def _rim_part(self, gathers: Gathers) -> AdjointPart:
        plain = self._plain_part("gradient at the edges", gathers.edges).kernel_ir.function
        writer = RimWriter(plain.name, plain.axes, gathers.edges, self._arguments)
        return self._part(writer.function)._replace(edges=(plain, gathers.edged_axes))

    def _main_part(self, code: AdjointCode) -> AdjointPart:
        writer, axes = lowering.AdjointWriter(), self._function.axes
        if code.logs.is_private:
            writer.write(copied(code.recording, {}))
        writer.position, shadows = None, code.shadows
        writer.clear(
            [each for each in scratch_buffers(code.main) if each in shadows.values()], axes
        )
        own = {shadows[each] for each in self._arguments.among(shadows, self._request.own)}
        body = copied(code.main, {}) + code.clearing
        body = lowering.without_atomics(body, own, self._firsts(body, own))
        if self._function.group:
            body = lowering.with_uniform_control(body, code.logs.buffers.values())
        return self._plain_part("adjoint", body, writer)

    def _firsts(self, body: ir.Body, own: Collection[ir.Buffer]) -> list[ir.Statement]:
        """The adds that are the first to reach every element of a fresh array."""
        reader, found = IndexReader(body, self._plain), []
        for buffer, leaf in self._inputs.items():
            is_empty = buffer in own and leaf in self._request.fresh
            if is_empty and (site := filling_site(body, reader, self._function.axes, buffer)):
                found.append(site[0])
                self._filled[leaf] = site[1]
        return found

    def _plain_part(
        self, what: str, body: ir.Body, writer: lowering.AdjointWriter | None = None
    ) -> AdjointPart:
        writer = writer or lowering.AdjointWriter()
        writer.write(body)
        name = f"{self._function.name}: {what}"
        return self._part(replace(self._function, name=name, body=freeze(writer.draft)))

    def _part(self, function: ir.Function) -> AdjointPart:
        directives = Directives(may_contract=False, has_users_ids=False, eagerness=self._eagerness)
        function = replace(function, body=lowering.contracted(function.body))
        asked = frozenset(range(len(function.axes)))
        return AdjointPart(KernelIR(function, self._arguments.buffers, asked, {}, {}, directives))
