"""Writes each index into local memory as a sum whose last term is its constant part.

Accesses that are a constant apart then plainly share a base. A GPU adds the constant as part of the
access, but its compiler does not find constants that are buried in a sum.
"""

from dataclasses import replace

from hetero.compiler.analysis.affine import Affine
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.passes.scalar.simplify import simplified


@optimisation
def split_offsets(body: ir.Body, compilation: Compilation) -> ir.Body:
    return simplified(_Offsets(Affine(body)).run(body)) if compilation.cover else body


class _Offsets(Rewriter):
    def __init__(self, affine: Affine) -> None:
        super().__init__()
        self.affine = affine

    def rewrite(self, statement: ir.Statement) -> None:
        if not (isinstance(statement, ir.Access) and statement.buffer.space == "local"):
            super().rewrite(statement)
            return
        (index,) = statement.indices
        terms = dict(self.affine.terms(index))
        offset = terms.pop(None, 0)
        if offset > 0 and all(each and each.type == index.type for each in terms):
            base: ir.Atom = ir.Constant(0, index.type)
            for atom, weight in terms.items():
                assert atom is not None
                term = self.emit("multiply", atom, weight, cannot_wrap=True)
                base = self.emit("add", base, term, cannot_wrap=True)
            whole = self.emit("add", base, offset, hint="address", cannot_wrap=True)
            statement = replace(statement, indices=(whole,))
        self.add(statement)
