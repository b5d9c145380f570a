"""Compiles in the short lengths of a large launch, such as the 3 of RGB or of x, y and z.

A loop over one can then be unrolled. And where a launch's last axis is too short for SIMD lanes,
one work-item does all of it, so that the lanes can go along the axis before.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, freeze, integer
from hetero.compiler.ir.types import INT64
from hetero.compiler.ir.walk import clone, walk
from hetero.compiler.passes.simplify import share_loads, simplify
from hetero.compiler.passes.unrolling import MOST_STATEMENTS, unroll

_FEWEST_ITEMS = 2**14  # fewer would not repay compiling for each length
_LONGEST_LOOP = 8
_MOST_FOLDED = 16  # work-items that become one
_MOST_PICKS = 8  # if the lengths keep changing, compiling stops


class Lengths(NamedTuple):
    values: tuple[tuple[ir.Input, int], ...] = ()
    folded: tuple[int, ...] = ()  # the extents of the last axes, which one work-item does


class Shortness:
    """Picks the lengths for each launch of one kernel, on one kind of device."""

    def __init__(self, function: ir.Function, lanes: int) -> None:
        stops = dict.fromkeys(each.stop for each in walk(function.body) if isinstance(each, ir.For))
        self._stops = [each for each in stops if isinstance(each, ir.Input) and each.rank]
        self._function, self._lanes = function, lanes
        self._picked: set[Lengths] = set()

    def lengths(self, sizes: Mapping[str, Any]) -> Lengths:
        if math.prod(sizes[axis.extent.key] for axis in self._function.axes) < _FEWEST_ITEMS:
            return Lengths()
        lengths = self._short_ones(sizes)
        if len(self._picked) < _MOST_PICKS:
            self._picked.add(lengths)
        return lengths if lengths in self._picked else Lengths()

    def _short_ones(self, sizes: Mapping[str, Any]) -> Lengths:
        values = {each: sizes[each.key] for each in self._stops if sizes[each.key] <= _LONGEST_LOOP}
        folded: list[int] = []
        for axis in () if self._function.group else reversed(self._function.axes[1:]):
            extent = sizes[axis.extent.key]
            is_short = extent < self._lanes and extent * math.prod(folded) <= _MOST_FOLDED
            if sizes[axis.origin.key] or not is_short:
                break
            values |= {axis.origin: 0, axis.extent: extent}
            folded.insert(0, extent)
        return Lengths(tuple(values.items()), tuple(folded))


def with_lengths(function: ir.Function, lengths: Lengths) -> ir.Function:
    constants = {each: integer(value) for each, value in lengths.values}
    function = replace(function, body=unroll(simplify(clone(function.body, constants))))
    return _folded(function, lengths.folded) if lengths.folded else function


def _folded(function: ir.Function, extents: tuple[int, ...]) -> ir.Function:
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
