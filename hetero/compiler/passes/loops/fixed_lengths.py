"""Compiles in the short lengths of a large launch, such as the 3 of RGB or of x, y and z.

A loop over one can then be unrolled. And where a launch's last axis is too short for SIMD lanes,
one work-item does all of it, so that the lanes can go along the axis before.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, freeze, integer
from hetero.compiler.ir.types import INT64
from hetero.compiler.ir.walk import clone, walk
from hetero.compiler.passes.loops.unrolling import MOST_STATEMENTS, unroll
from hetero.compiler.passes.scalar.simplify import share_loads, simplify


def with_lengths(function: ir.Function, lengths: Mapping[ir.Input, int]) -> ir.Function:
    constants = {each: integer(value) for each, value in lengths.items()}
    return replace(function, body=unroll(simplify(clone(function.body, constants))))


def with_folded_axes(function: ir.Function, extents: tuple[int, ...]) -> ir.Function:
    ids, body = [axis.id for axis in function.axes[-len(extents) :]], function.body
    if math.prod(extents) * len(list(walk(body))) <= MOST_STATEMENTS:
        places = itertools.product(*(map(integer, range(each)) for each in extents))
        copies = (clone(body, dict(zip(ids, place, strict=True))) for place in places)
        body = tuple(itertools.chain(*copies))
    else:
        for id, extent in zip(reversed(ids), reversed(extents), strict=True):
            counter = ir.Variable("id", INT64)
            body = (ir.For(counter, integer(0), integer(extent), 1, clone(body, {id: counter})),)
    return replace(function, axes=function.axes[: -len(extents)], body=share_loads(body))


def with_folded_range(body: ir.Body, count: int) -> ir.Body:
    """A thread's range counts the launch's work-items, of which the body does `count` as one."""
    builder = Builder()
    ends = {
        each: builder.emit("quotient", builder.emit("add", each, count - 1), count)
        for each in (ir.BEGIN, ir.END)
    }
    return (*freeze(builder.draft), *clone(body, ends))
