"""Carries the best value so far along with its place, in a search that keeps only the place.

`if a[p] > a[place]: place = p` loads `a[place]` in every round. But that is the `a[p]` of the last
round which set `place`. The search then has the form `if a[p] > best: best, place = a[p], p`.
"""

from collections.abc import Iterator
from dataclasses import replace

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.walk import definitions, target, walk, with_bodies
from hetero.compiler.passes.canonical.recurrences import first_value
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.passes.scalar.simplify import simplified

_Search = tuple[ir.Assign, ir.Load, ir.Atom, ir.Load]  # `place`, `a[place]`, the test and `a[p]`


@optimisation
def carry_best_values(body: ir.Body, compilation: Compilation) -> ir.Body:
    written = {each.buffer for each in walk(body) if isinstance(each, ir.Store | ir.Atomic)}
    if not any(isinstance(e, ir.For) and any(_searches(e, written)) for e in walk(body)):
        return body
    return simplified(_BestValues(written).run(body))


class _BestValues(Rewriter):
    def __init__(self, written: set[ir.Buffer]) -> None:
        super().__init__()
        self._written = written

    def rewrite(self, statement: ir.Statement) -> None:
        loop = with_bodies(statement, self.run)
        while isinstance(loop, ir.For) and (search := next(_searches(loop, self._written), None)):
            place, old, is_better, new = search
            best = first_value(self, loop, (place,), old)
            read = ir.Assign(old.target, "copy", (best,), position=old.position)
            chosen = ir.Variable(best.hint, best.type)
            update = (
                ir.Assign(chosen, "select", (is_better, new.target, old.target)),
                ir.Assign(best, "copy", (chosen,)),
            )
            loop = replace(loop, body=(*(read if e is old else e for e in loop.body), *update))
        self.draft.append(loop)


def _searches(loop: ir.For, written: set[ir.Buffer]) -> Iterator[_Search]:
    if any(each.body_fields for each in loop.body):
        return
    made, targets = definitions(loop.body), list(map(target, loop.body))
    loads = {(e.buffer, e.indices): e for e in loop.body if isinstance(e, ir.Load)}
    for update in (each for each in loop.body if isinstance(each, ir.Assign)):
        choice = made.get(update.operands[0])
        if not (update.target.mutable and choice and choice.operation == "select"):
            continue
        is_better, taken, kept = choice.operands
        place = made.get(kept)
        if not place or place.operands != (update.target,) or place.operation != "copy":
            continue
        if taken is not loop.target or targets.count(update.target) > 1:
            continue
        for (buffer, indices), old in loads.items():
            new = loads.get((buffer, tuple(taken if each is kept else each for each in indices)))
            is_steady = all(each is kept or each not in (taken, *targets) for each in indices)
            if new and kept in indices and is_steady and buffer not in written:
                yield place, old, is_better, new
