"""Finds the box of work-items that blocks have to cover, which may not be the launch's own.

A kernel that starts with `if i >= n or j >= m: return` works only on a smaller box. Blocks cover
just that, and need no guard. And a flat launch that runs as rows and columns has as many rows as
fit into it.
"""

from collections.abc import Iterator

from hetero.compiler.analysis.integers.symbolic import floor_divided, formula, symbol
from hetero.compiler.analysis.loops.sources import Sources
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder
from hetero.compiler.ir.types import BOOL, INT64
from hetero.compiler.ir.walk import clone, definitions
from hetero.compiler.passes.loops.partitioning import versions
from hetero.compiler.passes.manager import Compilation
from hetero.compiler.scheduling.scatters import as_formula
from hetero.compiler.scheduling.thread_schedules import Blocking, Transposing, guarded_arm

Bound = tuple[ir.Atom, ir.Atom] | None  # an id and a value that it is below; None for other tests


class BlockDomain:
    """`body` is the code of a work-item in the box. It is right if the conditions are granted."""

    def __init__(
        self, body: ir.Body, shape: Blocking | Transposing, compilation: Compilation
    ) -> None:
        self.body, self._axes = versions(body)[1], compilation.function.axes
        self._row, self._bounds = shape.flat_row, list[tuple[ir.Atom, ir.Atom]]()
        self.sources = Sources(self.body, [axis.id for axis in self._axes])
        self._made = definitions(self.body)
        while arm := guarded_arm(self.body):
            guard = self.body[-1]
            assert isinstance(guard, ir.If)
            bounds = list(self._bounds_from(guard.condition, is_true=bool(guard.body)))
            if not all(bounds):
                break
            self._bounds += filter(None, bounds)
            self.body = (*self.body[:-1], *arm)

    def grant(self, fewest_columns: int, compilation: Compilation) -> bool:
        last = self._axes[-1]
        margins = [as_formula(last.extent) - fewest_columns]
        for id, bound in self._bounds:
            if id is last.id and fewest_columns > 1:
                if not (value := self.sources.polynomial(bound)):
                    return False
                margins.append(value - symbol(last.origin) - fewest_columns)
        if self._row:
            if not compilation.schedule.row_length:  # the pass that makes the rows is turned off
                return False
            items, length = symbol(self._axes[0].extent), as_formula(last.extent) - self._row
            margins += [
                length,
                -length,
                floor_divided(items, formula(self._row)) * self._row - items,
            ]
        return compilation.assumptions.grant(*margins)

    def axes(self, builder: Builder) -> tuple[ir.Axis, ...]:
        """Write the code that computes the box, and return axes with its extents."""
        extents: dict[ir.Atom, ir.Atom] = {axis.id: axis.extent for axis in self._axes}
        if self._row:
            extents[self._axes[0].id] = builder.emit("quotient", self._axes[0].extent, self._row)
        origins: dict[ir.Atom, ir.Atom] = {axis.id: axis.origin for axis in self._axes}
        for id, bound in self._bounds:
            names: dict[ir.Atom, ir.Atom] = {}
            builder.draft += clone(self.sources.slice([bound]), names)
            stop = builder.emit("maximum", names.get(bound, bound), origins[id])
            own = builder.emit("subtract", stop, origins[id])
            extents[id] = builder.emit("minimum", extents[id], own)
        return tuple(axis._replace(extent=extents[axis.id]) for axis in self._axes)  # type: ignore[arg-type]

    def _bounds_from(self, test: ir.Atom, *, is_true: bool) -> Iterator[Bound]:
        """Yield bounds that all hold exactly where the test has this value."""
        made, never = self._made.get(test), ir.Constant(not is_true, BOOL)
        match made and made.operation, made.operands if made else (), is_true:
            case "invert", (inner,), _:
                yield from self._bounds_from(inner, is_true=not is_true)
            case ("bitwise_and", (one, other), True) | ("bitwise_or", (one, other), False):
                yield from self._bounds_from(one, is_true=is_true)
                yield from self._bounds_from(other, is_true=is_true)
            case "select", (first, one, other), _ if never in (one, other):
                yield from self._bounds_from(first, is_true=other == never)
                yield from self._bounds_from(one if other == never else other, is_true=is_true)
            case ("less", (id, bound), True) | ("less_equal", (bound, id), False):
                is_id = id.type == INT64 and any(id is axis.id for axis in self._axes)
                yield (id, bound) if is_id and not self.sources.of(bound) else None
            case _:
                yield None
