"""Finds how far from its own id a work-item reaches into each array.

In `a[max(i - 1, 0)]` the offset is -1, but 0 for the first work-item. In `a[(i - 1) % n]` it is -1,
but `n - 1` for the first. So the range analysis is run once for the interior of a launch, and once
for each id near an edge. It is given the launch's sizes, and its answers hold only for those.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, TypeGuard

from hetero.caching import cached_property
from hetero.compiler.analysis.dependence import reaches
from hetero.compiler.analysis.integers.assumptions import Assumptions
from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter, integer
from hetero.compiler.ir.types import BOOL, INT64
from hetero.compiler.ir.walk import clone, target, walk
from hetero.compiler.passes.scalar.simplify import simplified
from hetero.compiler.schedule import Sizes
from hetero.compiler.stencils.bodies import operations_in, unrolled_body
from hetero.compiler.variant import Variant

_WIDEST_MARGIN = 16
_MOST_OFFSETS = 64  # of one index, for one range of ids

# For each axis of an array, its index if that is constant, as in `velocity[i, j, 0]`. The other
# axes have None, and follow those of the launch.
Component = tuple[int | None, ...]
Offsets = tuple[tuple[int, ...], ...]  # for each axis of the launch, all that the offset may be


class Neighbourhood(NamedTuple):
    """The elements that one access touches, seen from the work-item's id."""

    component: Component
    anywhere: Offsets
    interior: Offsets  # it is empty if only work-items near an edge make this access


class Stencil:
    """A kernel as one launch runs it, with its loops unrolled.

    The interior is the work-items that are at least `margins` from the edges of the launch. There
    the variables in `replacements` have simpler values. An access whose index does not follow the
    ids has no entry in `neighbourhoods`. Margins and offsets are in the order of `axes`.
    """

    def __init__(self, variant: Variant, sizes: Sizes) -> None:
        self._sizes, self.body = sizes, unrolled_body(variant, sizes)
        self.accesses = [each for each in walk(self.body) if _is_global(each)]
        self._function = replace(variant.function, body=_ModuloCases().run(self.body))
        self.axes = self._axes_in_stored_order()
        self._extents = [int(sizes[axis.extent.key]) for axis in self.axes]
        self.margins = self._narrowest_margins()
        inner = self._inner_ranges(self.margins)
        self.replacements = self._replacements(inner)
        self.neighbourhoods = dict(self._neighbourhoods(inner))

    @property
    def has_neighbours(self) -> bool:
        """Whether a work-item in the interior touches several nearby elements of some array."""
        places = {(access.buffer, each.interior) for access, each in self.neighbourhoods.items()}
        return len(places) > len({buffer for buffer, _ in places})

    @cached_property
    def interior_operations(self) -> int:
        return operations_in(simplified(self.body, self.replacements))

    def whole_ranges(self) -> Ranges:
        """The range analysis of `body`, for all the work-items."""
        function = replace(self._function, body=self.body)
        return Ranges(function, Assumptions(allowed=False), self._sizes)

    def _axes_in_stored_order(self) -> tuple[ir.Axis, ...]:
        """The launch's axes as a store indexes them: `out[y, x]` puts that of `y` first."""
        axes, ranges = self._function.axes, self.whole_ranges()
        stores = (each for each in self.accesses if isinstance(each, ir.Store))
        for store in filter(ranges.facts_at.__contains__, stores):
            weights = (each.weights for each in reaches(store, ranges, self._sizes))
            order = [each.index(1) for each in weights if 1 in each]
            if sorted(order) == list(range(len(axes))):
                return tuple(axes[each] for each in order)
        return axes

    def _ranges(self, spans: dict[int, range]) -> Ranges:
        """Analyse the work-items whose ids on some axes are within these spans."""
        numbers, function = dict(self._sizes), self._function
        for place, span in spans.items():
            axis = self.axes[place]
            numbers |= {axis.origin.key: span.start, axis.extent.key: len(span)}
        return Ranges(function, Assumptions(allowed=False), numbers)

    def _inner_span(self, axis: int, margin: int) -> range:
        return range(margin, self._extents[axis] - margin)

    def _inner_ranges(self, margins: list[int]) -> Ranges:
        return self._ranges({axis: self._inner_span(axis, e) for axis, e in enumerate(margins)})

    def _narrowest_margins(self) -> list[int]:
        """The narrowest margins that decide as many tests and clamps as wide ones do."""
        margins = [min(_WIDEST_MARGIN, extent // 4) for extent in self._extents]
        most = self._inner_ranges(margins).replacements.keys()
        for axis in range(len(margins)):
            margins[axis] = 0
            while not self._inner_ranges(margins).replacements.keys() >= most:
                margins[axis] += 1
        return margins

    def _replacements(self, inner: Ranges) -> dict[ir.Variable, ir.Atom]:
        """Integers that the sizes decide are left out, so that the code suits other sizes too."""
        own = {*map(target, walk(self.body)), *(axis.id for axis in self.axes)}
        return {
            variable: value
            for variable, value in inner.replacements.items()
            if variable in own and (value in own or value.type == BOOL)
        }

    def _neighbourhoods(self, inner: Ranges) -> Iterator[tuple[ir.Access, Neighbourhood]]:
        body, axes = self._function.body, range(len(self.axes))
        inside = [self._offsets(inner, body, self.axes[axis].id, axis) for axis in axes]
        every = [self._offsets_anywhere(axis, inside[axis]) for axis in axes]
        for place, access in enumerate(self.accesses):
            interior, anywhere = ([each[place] for each in found] for found in (inside, every))
            if (component := self._components[place]) is not None and None not in anywhere:
                yield access, Neighbourhood(component, _sorted(anywhere), _sorted(interior))

    @cached_property
    def _components(self) -> list[Component | None]:
        """The constant indices of each access, or None if the others do not match the launch."""
        varying: dict[ir.Buffer, set[int]] = {each.buffer: set() for each in self.accesses}
        for access in self.accesses:
            varying[access.buffer].update(
                axis
                for axis, index in enumerate(access.indices)
                if len(access.indices) == len(self.axes) or not isinstance(index, ir.Constant)
            )
        return [
            tuple(
                int(index.value) if isinstance(index, ir.Constant) and axis not in axes else None
                for axis, index in enumerate(access.indices)
            )
            if len(axes := varying[access.buffer]) == len(self.axes)
            else None
            for access in self.accesses
        ]

    def _offsets_anywhere(self, axis: int, inside: list[set[int] | None]) -> list[set[int] | None]:
        id, body = self.axes[axis].id, self._function.body
        span = self._inner_span(axis, self.margins[axis])
        found = [inside, self._offsets(self._ranges({axis: span}), body, id, axis)]
        for edge in (*range(span.start), *range(span.stop, self._extents[axis])):
            function = replace(self._function, body=clone(body, {id: integer(edge)}))
            ranges = Ranges(function, Assumptions(allowed=False), self._sizes)
            found.append(self._offsets(ranges, function.body, integer(edge), axis))
        return [None if None in each else set().union(*each) for each in zip(*found, strict=True)]

    def _offsets(
        self, ranges: Ranges, body: ir.Body, id: ir.Atom, axis: int
    ) -> list[set[int] | None]:
        """The offsets of each access along one axis. None stands for too many."""

        def offsets(access: ir.Access, component: Component | None) -> set[int] | None:
            if component is None or access not in ranges.facts_at:
                return None if component is None else set()
            index = moving_indices(access, component)[axis]
            ends = ranges.facts_at[access].interval(ranges.formula(index) - ranges.formula(id))
            low, high = (end.at(self._sizes) for end in ends)
            return set(range(low, high + 1)) if high - low < _MOST_OFFSETS else None

        return list(map(offsets, filter(_is_global, walk(body)), self._components))


def moving_indices(access: ir.Access, component: Component) -> list[ir.Atom]:
    """The indices of an access that follow the launch's axes."""
    return [index for index, fixed in zip(access.indices, component, strict=True) if fixed is None]


def _sorted(offsets: list[set[int] | None]) -> Offsets:
    return tuple(tuple(sorted(each or ())) for each in offsets) if all(offsets) else ()


def _is_global(statement: ir.Statement) -> TypeGuard[ir.Access]:
    return isinstance(statement, ir.Access) and statement.buffer.space == "global"


class _ModuloCases(Rewriter):
    """Writes `x % n` as `x + k * n` where `k` is small, which the range analysis can follow."""

    def rewrite(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Assign(result, "mod", (value, period)) if result.type == INT64:
                rest = self.emit("mod", value, period)
                for turns in (1, 0, -1, -2):
                    moved = self.emit("add", value, self.emit("multiply", period, turns))
                    tests = self.emit("less_equal", 0, moved), self.emit("less", moved, period)
                    rest = self.emit("select", self.emit("bitwise_and", *tests), moved, rest)
                self.assign(result, rest)
            case _:
                super().rewrite(statement)
