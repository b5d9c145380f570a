"""Joins a float product and the one sum that uses it into a fused multiply-add.

This is decided here, and not left to each backend, so that all devices round alike.
"""

from collections import Counter

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.nodes import operands
from hetero.compiler.ir.walk import target, walk
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.passes.scalar.simplify import simplified


@optimisation
def form_fma(body: ir.Body, compilation: Compilation) -> ir.Body:
    sums = unordered_sums(body) if compilation.precision == "exact" else None
    if sums == set() or not compilation.directives.may_contract:
        return body
    compilation.directives = compilation.directives._replace(may_contract=False)  # only once
    return simplified(Contraction(body, sums).run(body))


def unordered_sums(body: ir.Body) -> set[ir.Atom]:
    """The new totals of loops that may be reordered. They promise no bits, even under "exact"."""
    found: set[ir.Atom] = set()
    for loop in (each for each in walk(body) if isinstance(each, ir.For) and each.may_reorder):
        carried = loop.carried
        updates = (each for each in loop.body if isinstance(each, ir.Assign))
        found.update(each.operands[0] for each in updates if each.target in carried)
    return found


class Contraction(Rewriter):
    def __init__(self, body: ir.Body, sums: set[ir.Atom] | None = None) -> None:
        """With `sums`, only those are joined with their products."""
        super().__init__()
        self.sums = sums
        uses = Counter(atom for statement in walk(body) for atom in operands(statement))
        self.products: dict[ir.Atom, tuple[ir.Atom, ...]] = {
            each.target: each.operands
            for each in walk(body)
            if _is_float(each, "multiply")
            and isinstance(each, ir.Assign)
            and uses[each.target] == 1
        }

    def rewrite(self, statement: ir.Statement) -> None:
        is_allowed = self.sums is None or target(statement) in self.sums
        if (
            is_allowed
            and isinstance(statement, ir.Assign)
            and _is_float(statement, "add", "subtract")
        ):
            for place, atom in enumerate(statement.operands):
                if atom in self.products:
                    terms = [*self.products[atom], statement.operands[1 - place]]
                    if statement.operation == "subtract":
                        negated = 0 if place else 2
                        terms[negated] = self.emit("negative", terms[negated])
                    self.add(ir.Assign(statement.target, "multiply_add", tuple(terms)))
                    return
        super().rewrite(statement)


def _is_float(statement: ir.Statement, *operations: str) -> bool:
    return (
        isinstance(statement, ir.Assign)
        and statement.target.type.is_float
        and statement.operation in operations
    )
