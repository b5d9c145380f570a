"""Chooses the gathers of an adjoint: kernels in which each element adds up its own gradient.

For `out[i] = u[i - 1] * u[i + 1]`, element `e` runs what work-item `e + 1` would add at its first
site, and what work-item `e - 1` would add at its second. For `c[i, j] += a[i, k] * b[k, j]`,
element `(i, k)` of a's gradient loops over `j`. That is a matrix product again, and gets tiles.

Where an index is a guess, the gather takes the work-items for which the guess is right. The
others lie at the edges, and keep their atomic adds.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

from hetero.compiler.gradients.form.functional import (
    FoldLoop,
    FunctionalBuilder,
    is_effect,
    is_write,
    pruned,
    rewritten,
)
from hetero.compiler.gradients.form.indices import IndexReader, sum_of
from hetero.compiler.gradients.gathering.sites import GatherSite, gather_sites
from hetero.compiler.gradients.gathering.stashes import Stashes
from hetero.compiler.gradients.interface import AdjointArguments
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import freeze
from hetero.compiler.ir.walk import walk

_MOST_GROUPS = 128  # each is a copy of some of the adjoint's code
_MOST_STATEMENTS = 20_000  # in all of those copies


@dataclass
class Gather:
    """One kernel. Each group of its sites has the same work-item and round for an element."""

    axes: dict[ir.Buffer, tuple[int, ...]] = field(default_factory=dict)  # the solved ones
    groups: list[tuple[list[GatherSite], ir.Body]] = field(default_factory=list)


class Gathers:
    """Chooses the sites to gather, and leaves the rest of the adjoint in `main` and `edges`.

    Sites in `own` arrays need no atomics as they are. They join a gather only if that is there
    anyway, which often leaves nothing for the main kernel.
    """

    def __init__(
        self,
        function: ir.Function,
        plain: Collection[ir.Atom],
        shared: Collection[ir.Buffer],
        own: Collection[ir.Buffer],
        arguments: AdjointArguments,
    ) -> None:
        self.function, self.arguments = function, arguments
        self.reader, ids = IndexReader(function.body, plain), [e.id for e in function.axes]
        self._stashes = Stashes(function.body, ids, arguments)
        self.kernels: dict[object, Gather] = {}
        self._taken: dict[ir.Statement, GatherSite] = {}
        self._statements = 0
        groups: dict[object, list[GatherSite]] = {}
        for site in gather_sites(function.body, self.reader, ids, [*shared, *own]):
            if site.statement.buffer in shared or not (site.loops or site.guessed):
                groups.setdefault((*site.solved.values(), *site.loops), []).append(site)
        for is_shared in (True, False) if len(groups) <= _MOST_GROUPS else ():
            for sites in groups.values():
                if is_shared == any(each.statement.buffer in shared for each in sites):
                    self._take(sites, is_needed=is_shared)
        self._at_edges: set[ir.Statement] = set()
        rest = rewritten(function.body, self._left_of)
        self.edges = pruned(rest, self._at_edges.__contains__)
        if all(each in self._at_edges for each in filter(is_write, walk(self.edges))):
            rest = rewritten(rest, lambda each: () if each in self._at_edges else (each,))
        else:  # they need what the main kernel writes, so they stay in it
            self.edges = ()
        self.main = pruned(self._stashes.with_stores(rest), is_effect)
        guessed = {site.solved[k].variable for site in self._taken.values() for k in site.guessed}
        self.edged_axes = tuple(number for number, id in enumerate(ids) if id in guessed)

    def _take(self, sites: list[GatherSite], *, is_needed: bool) -> None:
        first = sites[0]
        body, stashed = self._stashes.slice_for([each.statement for each in sites])
        self._statements += sum(1 for _ in walk(body))
        is_cheap = first.variables in self.kernels and not stashed
        if self._statements > _MOST_STATEMENTS or not (is_needed or is_cheap):
            return
        if not _can_run_alone(body, sites):
            return
        gather = self.kernels.setdefault(first.variables, Gather())
        # For a[i, 0] and a[0, i], different work-items of one gather would meet at a[0, 0].
        for site in sites:
            gather.axes.setdefault(site.statement.buffer, tuple(site.solved))
        taken = [each for each in sites if gather.axes[each.statement.buffer] == tuple(each.solved)]
        if taken:
            gather.groups.append((taken, self._stashes.with_loads(body)))
            self._taken |= {each.statement: each for each in taken}

    def _left_of(self, statement: ir.Statement) -> ir.Body:
        """What the main kernel has to do in place of a statement."""
        if not (site := self._taken.get(statement)):
            return (statement,)
        if not site.guessed:
            return ()
        builder = FunctionalBuilder()
        builder.position = statement.position
        misses = []
        for axis in site.guessed:
            variable, sign, rest = site.solved[axis]
            guess = sum_of(builder, ((variable, sign), *rest), {})
            misses.append(builder.emit("not_equal", site.statement.indices[axis], guess))
        builder.only_if(
            builder.chain("bitwise_or", misses), lambda: builder.draft.append(statement)
        )
        self._at_edges.add(statement)
        return freeze(builder.draft)


def _can_run_alone(body: ir.Body, sites: list[GatherSite]) -> bool:
    """Whether a slice writes only at its sites, and a round of its loops needs no other round."""
    allowed, taken_out = {each.statement for each in sites}, sites[0].counters
    return not any(
        each.counter in taken_out and each.params
        if isinstance(each, FoldLoop)
        else is_write(each) and each not in allowed
        for each in walk(body)
    )
