"""Writes the gathers of an adjoint: kernels in which each element adds up its own gradient.

For `out[i] = u[i - 1] * u[i + 1]`, element `e` runs what work-item `e + 1` would add at its first
site, and what work-item `e - 1` would add at its second. For `c[i, j] += a[i, k] * b[k, j]`,
element `(i, k)` of a's gradient loops over `j`. That is a matrix product again, and gets tiles.

Where an index is a guess, the gather takes the work-items for which the guess is right. The main
kernel keeps an atomic add for the others, which lie at the edges.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from hetero.compiler.gradients.form.conversion import FromFunctional
from hetero.compiler.gradients.form.functional import (
    FoldLoop,
    FunctionalBuilder,
    Names,
    copied,
    is_write,
    rewritten,
    zero,
)
from hetero.compiler.gradients.form.indices import IndexReader, Terms
from hetero.compiler.gradients.gathering.sites import GatherSite, gather_sites
from hetero.compiler.gradients.gathering.stashes import Stashes
from hetero.compiler.gradients.interface import AdjointArguments
from hetero.compiler.gradients.sweep.adjoints import SUM
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, freeze, integer
from hetero.compiler.ir.nodes import operands
from hetero.compiler.ir.types import INT64
from hetero.compiler.ir.walk import walk
from hetero.compiler.kernel_ir import launch_axes

_MOST_GROUPS = 128  # each is a copy of some of the adjoint's code
_MOST_STATEMENTS = 20_000  # in all of those copies
_DEEPEST_SUNK = 12


@dataclass
class Gather:
    """One kernel. Each group of its sites has the same work-item and round for an element."""

    axes: dict[ir.Buffer, tuple[int, ...]] = field(default_factory=dict)  # the solved ones
    groups: list[tuple[list[GatherSite], ir.Body]] = field(default_factory=list)


class Gathers:
    """Chooses the sites to gather, and leaves the rest of the adjoint in `main`.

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
        self.main = self._stashes.with_stores(rewritten(function.body, self._left_of))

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

        def add_at_edge() -> None:  # the other work-items then need not compute the value at all
            chain = _chain(site.statement.values, self.reader, _DEEPEST_SUNK, site)
            builder.draft += copied((*chain, statement), {})

        builder.only_if(builder.chain("bitwise_or", misses), add_at_edge)
        return freeze(builder.draft)


def _can_run_alone(body: ir.Body, sites: list[GatherSite]) -> bool:
    """Whether a slice writes only at its sites, and a round of its loops needs no other round."""
    allowed, taken_out = {each.statement for each in sites}, _counters_of(sites[0])
    return not any(
        each.counter in taken_out and each.params
        if isinstance(each, FoldLoop)
        else is_write(each) and each not in allowed
        for each in walk(body)
    )


def _counters_of(site: GatherSite) -> set[ir.Atom | None]:
    """The ids and counters that its indices have."""
    return {*site.variables, *(key for each in site.solved.values() for key, _ in each.rest)}


def _chain(
    atoms: Iterable[ir.Atom | None], reader: IndexReader, depth: int, site: GatherSite | None = None
) -> list[ir.Statement]:
    """The simple statements that compute some atoms, in order, back to a depth."""
    found: dict[ir.Statement, None] = {}

    def visit(atom: Any, left: int) -> None:
        made = reader.definers.get(atom)
        is_simple = isinstance(made, ir.Assign | ir.Index) and (site is None or atom.type.is_float)
        is_simple |= isinstance(made, ir.Load) and made.buffer not in reader.written
        if made and left and is_simple and made not in found:
            for each in operands(made):
                visit(each, left - 1)
            found[made] = None

    for atom in atoms:
        visit(atom, depth)
    return list(found)


def sum_of(builder: Builder, terms: Terms, names: Mapping[Any, ir.Atom]) -> ir.Atom:
    total: ir.Atom = integer(0)
    for key, weight in sorted(terms, key=lambda each: each[0] is None):
        value = integer(1) if key is None else builder.convert(names.get(key, key), INT64)
        total = builder.emit("add", total, builder.emit("multiply", value, weight))
    return total


class GatherWriter(FromFunctional):
    """Writes one gather as `function`. It sets the arrays in `filled`, and adds to the others."""

    def __init__(self, gathers: Gathers, gather: Gather, filled: Collection[ir.Buffer]) -> None:
        super().__init__()
        self._filled = filled
        self._reader, self._axes = gathers.reader, gathers.function.axes
        self._shape = gathers.arguments.launch_shape()
        self._names: Names = {}
        for axis, length in zip(self._axes, self._shape, strict=True):
            self._names |= {axis.origin: integer(0), axis.extent: length, axis.size: length}
        axes = launch_axes(len(gather.groups[0][0][0].solved), None)
        self._element = [each.id for each in axes]
        self._sums: dict[object, tuple[GatherSite, ir.Variable]] = {}
        self._sites: dict[ir.Statement, GatherSite | None] = {}
        for site in (each for sites, _ in gather.groups for each in sites):
            if (key := _element_of(site)) not in self._sums:
                self._sums[key] = site, self.variable(SUM, zero(site.statement.buffer.type))
        for sites, body in gather.groups:
            self._group(sites, body)
        for site, total in self._sums.values():
            self._write_out(site, total)
        name = f"gradient of {', '.join(e.name.removesuffix('_gradient') for e in gather.axes)}"
        self.function = ir.Function(f"{gathers.function.name}: {name}", axes, freeze(self.draft))

    def _fixed(self, terms: Terms, names: Names) -> ir.Atom:
        """Compute a sum here, with any values in it that the launch fixes."""
        missing = [key for key, _ in terms if key not in names]
        self.write(copied(tuple(_chain(missing, self._reader, -1)), own := dict(names)))
        return sum_of(self, terms, own)

    def _group(self, sites: list[GatherSite], body: ir.Body) -> None:
        first, names = sites[0], dict(self._names)
        ranges: dict[ir.Atom, tuple[ir.Atom, ir.Atom, int]] = {
            axis.id: (integer(0), length, 1)
            for axis, length in zip(self._axes, self._shape, strict=True)
        }
        for loop in first.loops:
            if loop.counter in _counters_of(first):
                start, stop = (self._fixed(((each, 1),), names) for each in (loop.start, loop.stop))
                ranges[loop.counter] = start, stop, loop.step
        unsolved = [each for each in ranges if each not in first.variables]
        with ExitStack() as nest:
            for looped in None, *unsolved:
                if looped:
                    names[looped] = counter = ir.Variable("item", INT64)
                    nest.enter_context(
                        self.inside(ir.For(counter, *ranges[looped], (), may_reorder=True))
                    )
                for element, (variable, sign, rest) in zip(
                    self._element, first.solved.values(), strict=False
                ):
                    if variable not in names and all(
                        e in names or e not in ranges for e, _ in rest
                    ):
                        value = self.emit("subtract", element, self._fixed(rest, names))
                        names[variable] = value = self.emit("multiply", value, sign)
                        nest.enter_context(self._within(value, *ranges[variable][:2]))
            self._round(sites, body, names)

    def _within(self, value: ir.Atom, start: ir.Atom, stop: ir.Atom) -> Any:
        tests = self.emit("less_equal", start, value), self.emit("less", value, stop)
        return self.inside(ir.If(self.chain("bitwise_and", tests), ()))

    def _round(self, sites: Sequence[GatherSite], body: ir.Body, names: Names) -> None:
        def taken_out(statement: ir.Statement) -> ir.Body:
            is_pinned = isinstance(statement, FoldLoop) and statement.counter in names
            return statement.body if isinstance(statement, FoldLoop) and is_pinned else (statement,)

        body = rewritten(body, taken_out)
        copy = copied(body, names)
        by_statement: dict[ir.Statement, GatherSite] = {each.statement: each for each in sites}
        originals = map(by_statement.get, filter(is_write, walk(body)))
        self._sites = dict(zip(filter(is_write, walk(copy)), originals, strict=True))
        self.write(copy)

    def plain(self, statement: Any) -> None:
        if statement not in self._sites:
            self.add(statement)
        elif site := self._sites[statement]:
            total, places = self._sums[_element_of(site)][1], list(site.solved)
            with ExitStack() as nest:
                for axis in site.guessed:
                    is_right = self.emit(
                        "equal", statement.indices[axis], self._element[places.index(axis)]
                    )
                    nest.enter_context(self.inside(ir.If(is_right, ())))
                self.assign(total, self.emit("add", self.read(total), *statement.values, hint=SUM))

    def _write_out(self, site: GatherSite, total: ir.Variable) -> None:
        buffer, self.position = site.statement.buffer, site.statement.position
        indices: dict[int, ir.Atom] = dict(zip(site.solved, self._element, strict=False))
        with ExitStack() as nest:
            for axis, element in indices.items():
                nest.enter_context(self._within(element, integer(0), buffer.shape[axis]))
            for axis, terms in site.fixed.items():
                index, length = self._fixed(terms, self._names), buffer.shape[axis]
                # The site may be under a branch that keeps its index in range.
                nest.enter_context(self._within(index, self.emit("negative", length), length))
                indices[axis] = wrapped = ir.Variable("index", INT64)
                self.add(ir.Index(wrapped, index, length, None))
            place, value = tuple(indices[each] for each in sorted(indices)), self.read(total)
            if buffer not in self._filled:
                self.add(ir.Load(buffer, place, old := ir.Variable("old", buffer.type)))
                value = self.emit("add", old, value)
            self.add(ir.Store(buffer, place, value))


def _element_of(site: GatherSite) -> object:
    return site.statement.buffer, *site.fixed.items()
