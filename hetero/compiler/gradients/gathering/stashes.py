"""Cuts out of an adjoint the code that some of its atomic adds need, for a gather to run.

A gather runs that code once for each element and work-item, so what is costly or cannot be repeated
is *stashed* instead: the adjoint's main kernel stores it, in an array with a number for each
work-item. An example is the mean of a row, in the gradient of a layer norm's weights.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from hetero.compiler.analysis.cost import weight
from hetero.compiler.gradients.form.functional import (
    Conditional,
    FoldLoop,
    FunctionalBuilder,
    alike,
    defined_by,
    pruned,
    rewritten,
    used_in,
    with_paths,
    written_in,
)
from hetero.compiler.gradients.interface import STASH, AdjointArguments
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.types import stored_as
from hetero.compiler.ir.walk import target, walk

_COSTLIEST = 100  # operations that a gather repeats, outside loops, before it stashes their results


class Stashes:
    def __init__(self, body: ir.Body, ids: Sequence[ir.Atom], arguments: AdjointArguments) -> None:
        self._body, self._ids, self._arguments = body, tuple(ids), arguments
        self.buffers: dict[ir.Atom, ir.Buffer] = {}
        written = written_in(body)
        self._outside_loops: set[ir.Atom] = set()
        self._unrepeatable: set[ir.Atom] = set()
        for each, path in with_paths(body):
            if not any(isinstance(outer, FoldLoop) for outer in path):
                made = each.outputs if isinstance(each, FoldLoop) else defined_by(each)
                self._outside_loops.update(made)
                if isinstance(each, FoldLoop) or getattr(each, "buffer", None) in written:
                    self._unrepeatable.update(made)

    def slice_for(self, sites: Collection[ir.Atomic]) -> tuple[ir.Body, list[ir.Atom]]:
        """The code that these sites need, and the variables in it that must come from stashes."""
        given = self._unrepeatable
        body = self._sliced(sites, given)
        outside = (each for each in walk(body) if target(each) in self._outside_loops)
        if sum(map(weight, outside)) > _COSTLIEST:
            inner = tuple(
                each for each in walk(body) if isinstance(each, FoldLoop) or each in sites
            )
            floats = {each for each in used_in(inner) & self._outside_loops if each.type.is_float}
            body = self._sliced(sites, given := given | floats)
        return body, [each.target for each in walk(body) if isinstance(each, _Stashed)]

    def _sliced(self, sites: Collection[ir.Atomic], given: Collection[ir.Atom]) -> ir.Body:
        def change(statement: ir.Statement) -> ir.Body:
            made = [each for each in defined_by(statement) if each in given]
            if made and isinstance(statement, FoldLoop | Conditional):
                outputs = (alike([e])[0] if e in given else e for e in statement.outputs)
                return (replace(statement, outputs=tuple(outputs)), *map(_Stashed, made))
            return tuple(map(_Stashed, made)) or (statement,)

        return pruned(rewritten(self._body, change), sites.__contains__)

    def with_loads(self, body: ir.Body) -> ir.Body:
        """Make a slice read its stashes. From now on, `with_stores` fills them."""

        def change(statement: ir.Statement) -> ir.Body:
            if not isinstance(statement, _Stashed):
                return (statement,)
            builder, variable = FunctionalBuilder(), statement.target
            if variable not in self.buffers:
                type, rank = stored_as(variable.type), len(self._ids)
                self.buffers[variable] = self._arguments.array(STASH, variable.hint, type, rank)
            value = builder.fetch(self.buffers[variable], *self._ids)
            builder.assign(variable, builder.convert(value, variable.type))
            return tuple(builder.draft)  # type: ignore[arg-type]

        return rewritten(body, change)

    def with_stores(self, body: ir.Body) -> ir.Body:
        def change(statement: ir.Statement) -> ir.Body:
            builder = FunctionalBuilder()
            for variable in defined_by(statement):
                if buffer := self.buffers.get(variable):
                    builder.add(ir.Store(buffer, self._ids, builder.convert(variable, buffer.type)))
            return (statement, *builder.draft)  # type: ignore[arg-type]

        return rewritten(body, change)


@ir.node
class _Stashed(ir.Statement):
    target: ir.Variable
