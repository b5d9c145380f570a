"""Applies the parts of a schedule that depend on the lengths of a large launch.

An image of shape (height, width, 3) shows why. With the 3 compiled in, a loop over the colours can
be unrolled. And a launch over all three axes has too few colours to fill SIMD lanes, so one
work-item does all three, and the lanes go along the width.
"""

import itertools
import math
from collections.abc import Iterable
from dataclasses import replace

from hetero.compiler.analysis.integers.symbolic import symbol
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.ir.nodes import operands
from hetero.compiler.ir.types import INT64
from hetero.compiler.ir.walk import clone, walk
from hetero.compiler.passes.loops.unrolling import MOST_STATEMENTS, unrolled
from hetero.compiler.passes.manager import Compilation, applies_schedule
from hetero.compiler.passes.scalar.fma import form_fma
from hetero.compiler.passes.scalar.simplify import share_loads, simplified
from hetero.compiler.settings import disabled_passes


@applies_schedule(axis_order=(), folded_extents=())  # what is folded depends on the order
def reorder_axes(body: ir.Body, compilation: Compilation) -> ir.Body:
    function, order = compilation.function, compilation.schedule.axis_order
    if order:
        compilation.function = replace(function, axes=tuple(function.axes[each] for each in order))
    return body


@applies_schedule(fixed_lengths=())
def fix_lengths(body: ir.Body, compilation: Compilation) -> ir.Body:
    if not (lengths := compilation.schedule.fixed_lengths):
        return body
    _assume(lengths, compilation)
    # The schedule may come from the disk cache, where its scalars are copies of the body's.
    values = {length.key: value for length, value in lengths}
    inputs = (e for each in walk(body) for e in operands(each) if isinstance(e, ir.Input))
    constants = {e: ir.Constant(values[e.key], e.type) for e in inputs if e.key in values}
    return unrolled(simplified(clone(_contracted(body, compilation), constants)))


@applies_schedule(folded_extents=())
def fold_axes(body: ir.Body, compilation: Compilation) -> ir.Body:
    if not (extents := compilation.schedule.folded_extents):
        return body
    kept, folded = (axes := compilation.function.axes)[: -len(extents)], axes[-len(extents) :]
    for axis, extent in zip(folded, extents, strict=True):
        _assume([(axis.origin, 0), (axis.extent, extent)], compilation)
    compilation.function = replace(compilation.function, axes=kept)
    body = _for_each_id(_contracted(body, compilation), [axis.id for axis in folded], extents)
    return share_loads.run(body, compilation)


def _assume(lengths: Iterable[tuple[ir.Input, int]], compilation: Compilation) -> None:
    for length, value in lengths:
        is_granted = compilation.assumptions.grant(symbol(length) - value, -symbol(length) + value)
        assert is_granted


def _contracted(body: ir.Body, compilation: Compilation) -> ir.Body:
    """Form the multiply-adds now, before any loop is unrolled.

    After unrolling, `form_fma` might join different products and sums. The rounding of a result
    would then depend on the schedule.
    """
    return body if form_fma.name in disabled_passes() else form_fma.run(body, compilation)


def _for_each_id(body: ir.Body, ids: list[ir.Variable], extents: tuple[int, ...]) -> ir.Body:
    """A short body is written out for each value of the ids, and a long one goes in loops."""
    if math.prod(extents) * len(list(walk(body))) <= MOST_STATEMENTS:
        places = itertools.product(*(map(integer, range(each)) for each in extents))
        copies = (clone(body, dict(zip(ids, place, strict=True))) for place in places)
        return tuple(itertools.chain(*copies))
    for id, extent in zip(reversed(ids), reversed(extents), strict=True):
        counter = ir.Variable("id", INT64)
        body = (ir.For(counter, integer(0), integer(extent), 1, clone(body, {id: counter})),)
    return body
