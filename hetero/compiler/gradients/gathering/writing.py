"""Writes the kernel of one gather."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from hetero.compiler.gradients.form.conversion import FromFunctional
from hetero.compiler.gradients.form.functional import (
    FALSE,
    TRUE,
    FoldLoop,
    Names,
    copied,
    is_write,
    rewritten,
    zero,
)
from hetero.compiler.gradients.form.indices import Terms, sum_of
from hetero.compiler.gradients.gathering.gathers import Gather, Gathers
from hetero.compiler.gradients.gathering.sites import GatherSite, SolvedAxis
from hetero.compiler.gradients.interface import Margins
from hetero.compiler.gradients.sweep.adjoints import IS_NONZERO, SUM
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import freeze, integer
from hetero.compiler.ir.types import FLOAT64, INT64
from hetero.compiler.ir.walk import walk
from hetero.compiler.kernel_ir import launch_axes

Range = tuple[ir.Atom, ir.Atom, int]


class GatherWriter(FromFunctional):
    """Writes one gather as `function`. It adds to each array, except in its box in `boxes`."""

    def __init__(
        self, gathers: Gathers, gather: Gather, boxes: Mapping[ir.Buffer, Margins], *, is_wide: bool
    ) -> None:
        super().__init__()
        self._boxes = boxes
        self._reader, self._axes = gathers.reader, gathers.function.axes
        self._shape = gathers.arguments.launch_shape()
        self._names = gathers.arguments.launch_inputs()
        axes = launch_axes(len(gather.groups[0][0][0].solved), None)
        self._element = [each.id for each in axes]
        self._sites: dict[ir.Statement, GatherSite | None] = {}
        firsts = (sites[0] for sites, _ in gather.groups)
        self._has_loops = any(self._ranges(each).keys() - each.variables for each in firsts)
        self._sums: dict[object, tuple[GatherSite, ir.Variable]] = {}
        self._is_wide = is_wide and self._has_loops
        if is_inside := self._is_interior(gather):
            with self.into() as interior:
                self._whole(gather)
            with self.into() as edges:
                self._whole(gather)
            self.add(ir.If(is_inside, freeze(interior), freeze(edges)))
        else:
            self._whole(gather)
        name = f"gradient of {', '.join(e.name.removesuffix('_gradient') for e in gather.axes)}"
        self.function = ir.Function(f"{gathers.function.name}: {name}", axes, freeze(self.draft))

    def _is_interior(self, gather: Gather) -> ir.Atom | None:
        """For a stencil, whether the element is far from every edge.

        The code for such elements is the same, but the range analysis can drop its branches. A GPU
        then starts all of its loads at once.
        """
        solved = [list(sites[0].solved.values()) for sites, _ in gather.groups]
        terms = [term for axes in solved for each in axes for term in each.rest]
        if self._has_loops or not terms or any(key for key, _ in terms):
            return None
        sizes, tests = dict(zip((each.id for each in self._axes), self._shape, strict=True)), []
        for place, axes in enumerate(zip(*solved, strict=True)):
            # The work-item lies one offset from the element, and tests for an edge as far again.
            margin = 2 * max((abs(weight) for each in axes for _, weight in each.rest), default=0)
            lengths = [buffer.shape[own[place]] for buffer, own in gather.axes.items()]
            last = self.emit("add", self._element[place], margin)
            tests.append(self.emit("less_equal", margin, self._element[place]))
            tests += [
                self.emit("less", last, e) for e in [*lengths, sizes.get(axes[0].variable)] if e
            ]
        return self.chain("bitwise_and", tests)

    def _whole(self, gather: Gather) -> None:
        self._sums = {}
        for site in (each for sites, _ in gather.groups for each in sites):
            if (key := _element_of(site)) not in self._sums:
                type = FLOAT64 if self._is_wide else site.statement.buffer.type
                self._sums[key] = site, self.variable(SUM, zero(type))
        # A sum that starts from the old gradient has that loaded while it waits for its terms.
        buffers = Counter(site.statement.buffer for site, _ in self._sums.values())
        early = [e for e, count in buffers.items() if count == 1 and not self._has_loops]
        for site, total in self._sums.values():
            if (buffer := site.statement.buffer) in early:
                with self._at_element(site) as place:
                    self.assign(total, self._old(buffer, place))
        self._add_up(gather)
        for site, total in self._sums.values():
            with self._at_element(site) as place:
                value = self.convert(self.read(total), (buffer := site.statement.buffer).type)
                if buffer not in early:
                    value = self.emit("add", self._old(buffer, place), value)
                self.add(ir.Store(buffer, place, value))

    def _old(self, buffer: ir.Buffer, place: tuple[ir.Atom, ...]) -> ir.Atom:
        if buffer not in self._boxes:
            return self.fetch(buffer, *place)
        tests: list[ir.Atom] = [FALSE]
        for index, length, (before, after) in zip(
            place, buffer.shape, self._boxes[buffer], strict=True
        ):
            tests += [self.emit("less", index, before)] if before else []
            tests += (
                [self.emit("less_equal", length, self.emit("add", index, after))] if after else []
            )
        old = self.variable("old", zero(buffer.type))
        with self.inside(ir.If(self.chain("bitwise_or", tests), ())):
            self.assign(old, self.fetch(buffer, *place))
        return self.read(old)

    def _add_up(self, gather: Gather) -> None:
        """In a loop, the tests for adjoints of 0 would cost as much as the products themselves.

        So the sums are first made without them. That is right unless it gives a NaN.
        """
        groups = gather.groups
        if not self._has_loops:
            for sites, body in groups:
                self._group(sites, body)
            return
        for sites, body in groups:
            self._group(sites, rewritten(body, _without_test))
        totals = [total for _, total in self._sums.values()]
        nans = (self.emit("not_equal", each, each) for each in map(self.read, totals))
        with self.inside(ir.If(self.chain("bitwise_or", nans), ())):
            for total in totals:
                self.assign(total, 0)
            for sites, body in groups:
                self._group(sites, rewritten(body, _as_rare), is_rare=True)

    def _fixed(self, terms: Terms) -> ir.Atom:
        """Compute a sum here, with any values in it that the launch fixes."""
        names = dict(self._names)
        for key, _ in terms:
            self.write(copied(self._reader.computing(key), names))
        return sum_of(self, terms, names)

    def _ranges(self, site: GatherSite) -> dict[ir.Atom, Range]:
        """Those of the ids, and of the counters that are taken out of a site's code."""
        ranges: dict[ir.Atom, Range] = {
            axis.id: (integer(0), length, 1)
            for axis, length in zip(self._axes, self._shape, strict=True)
        }
        for loop in site.loops:
            if loop.counter in site.counters:
                start, stop = (self._fixed(((each, 1),)) for each in (loop.start, loop.stop))
                ranges[loop.counter] = start, stop, loop.step
        return ranges

    def _group(self, sites: list[GatherSite], body: ir.Body, *, is_rare: bool = False) -> None:
        """Loop over what an element does not tell. Work out the rest as far outside as may be."""
        first, names, ranges = sites[0], dict(self._names), self._ranges(sites[0])
        with ExitStack() as nest:
            for looped in None, *(each for each in ranges if each not in first.variables):
                if looped:
                    names[looped] = counter = ir.Variable("item", INT64)
                    loop = ir.For(counter, *ranges[looped], (), may_reorder=True, is_rare=is_rare)
                    nest.enter_context(self.inside(loop))
                for element, axis in zip(self._element, first.solved.values(), strict=False):
                    waiting = {key for key, _ in axis.rest if key in ranges} - names.keys()
                    if axis.variable not in names and not waiting:
                        names[axis.variable] = value = self._solved(element, axis, names)
                        nest.enter_context(self._within(value, *ranges[axis.variable][:2]))
            self._round(sites, body, names)

    def _solved(self, element: ir.Atom, axis: SolvedAxis, names: Names) -> ir.Atom:
        fixed = tuple(each for each in axis.rest if self._reader.is_fixed(each[0]))
        others = sum_of(self, tuple(each for each in axis.rest if each not in fixed), names)
        distance = self.emit("subtract", self.emit("subtract", element, others), self._fixed(fixed))
        return self.emit("multiply", distance, axis.sign)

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
                term = self.convert(statement.values[0], total.type)
                self.assign(total, self.emit("add", self.read(total), term, hint=SUM))

    @contextmanager
    def _at_element(self, site: GatherSite) -> Iterator[tuple[ir.Atom, ...]]:
        """Yield the indices of this work-item's element, in a branch for when the array has it."""
        buffer, self.position = site.statement.buffer, site.statement.position
        indices: dict[int, ir.Atom] = dict(zip(site.solved, self._element, strict=False))
        with ExitStack() as nest:
            for axis, element in indices.items():
                nest.enter_context(self._within(element, integer(0), buffer.shape[axis]))
            for axis, terms in site.fixed.items():
                index, length = self._fixed(terms), buffer.shape[axis]
                # The site may be under a branch that keeps its index in range.
                nest.enter_context(self._within(index, self.emit("negative", length), length))
                indices[axis] = wrapped = ir.Variable("index", INT64)
                self.add(ir.Index(wrapped, index, length, None))
            yield tuple(indices[each] for each in sorted(indices))


def _element_of(site: GatherSite) -> object:
    return site.statement.buffer, *site.fixed.items()


def _without_test(statement: ir.Statement) -> ir.Body:
    if isinstance(statement, ir.Assign) and statement.target.hint == IS_NONZERO:
        return (replace(statement, operation="copy", operands=(TRUE,)),)
    return (statement,)


def _as_rare(statement: ir.Statement) -> ir.Body:
    return (replace(statement, is_rare=True) if isinstance(statement, FoldLoop) else statement,)
