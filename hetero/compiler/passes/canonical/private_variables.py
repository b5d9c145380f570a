"""Scalar replacement: a private array whose indices are all constants becomes a set of variables.

The loop schedules can then see sums in `totals[0]`, `totals[1]` and `totals[2]`.
"""

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, Rewriter, freeze
from hetero.compiler.ir.operations import constant
from hetero.compiler.ir.walk import walk
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.passes.scalar.simplify import simplified

_MOST_ELEMENTS = 64


@optimisation
def replace_private_arrays(body: ir.Body, compilation: Compilation) -> ir.Body:
    accesses = [e for e in walk(body) if isinstance(e, ir.Access) and e.buffer.space == "private"]
    kept = {each.buffer for each in accesses if not _has_fixed_place(each)}
    places = dict.fromkeys((e.buffer, e.indices) for e in accesses if e.buffer not in kept)
    if not places or compilation.function.group:
        return body
    start = Builder()
    variables = {each: start.variable(each[0].name, constant(0, each[0].type)) for each in places}
    return simplified((*freeze(start.draft), *_Replacing(variables).run(body)))


def _has_fixed_place(access: ir.Access) -> bool:
    is_plain = isinstance(access, ir.Load | ir.Store) and access.buffer.length <= _MOST_ELEMENTS
    return is_plain and all(isinstance(each, ir.Constant) for each in access.indices)


class _Replacing(Rewriter):
    def __init__(self, variables: dict[tuple[ir.Buffer, tuple[ir.Atom, ...]], ir.Variable]) -> None:
        super().__init__()
        self._variables = variables

    def rewrite(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Load(buffer, indices, target) if (buffer, indices) in self._variables:
                self.assign(target, self._variables[buffer, indices])
            case ir.Store(buffer, indices, value) if (buffer, indices) in self._variables:
                self.assign(self._variables[buffer, indices], value)
            case _:
                super().rewrite(statement)
