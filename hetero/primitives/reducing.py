"""Reductions. Each launch shortens the axis, until one element is left.

Values are combined in trees whose shape depends only on the array and the device, so a float sum
is about as accurate as a pairwise one, and the same from run to run.
"""

import math
from functools import cache
from typing import Any

from hetero.language.groups import barrier, group_id, local_array, local_id
from hetero.language.ids import global_id
from hetero.primitives.geometry import (
    SharedAxis,
    along,
    axes_of,
    in_memory_order,
    merged,
    part,
)
from hetero.primitives.operators import Operator, combine
from hetero.primitives.recipes import Operand, Recipe, form_of
from hetero.rounding import divided_up, power_of_two_within, rounded_up
from hetero.runtime.arguments.flattening import as_array
from hetero.runtime.device.devices import Device, state_of
from hetero.runtime.kernel import MOST_AXES, Kernel, kernel

TREE = 16  # a work-item loads this many values at once, and combines them as a tree
_MOST_TREES = 16  # the most trees that one work-item then combines in sequence
_ENOUGH_GROUPS = 4096
_SHORT_ON_CPU = 2**15  # one thread reduces this many elements in about the time of another launch
_GPU_GROUP = 256
_RUN = 33  # one value and four trees of eight; more rows at once defeat a CPU's prefetcher


def _two(op: Any, kind: Any, x: Any, k: int, step: int) -> Any:
    return combine(op, kind, x[k], x[k + step])


def _four(op: Any, kind: Any, x: Any, k: int, step: int) -> Any:
    return combine(op, kind, _two(op, kind, x, k, step), _two(op, kind, x, k + 2 * step, step))


def _eight(op: Any, kind: Any, x: Any, k: int, step: int) -> Any:
    return combine(op, kind, _four(op, kind, x, k, step), _four(op, kind, x, k + 4 * step, step))


def _ids(out: Any) -> Any:
    return (global_id(),) if out.ndim == 1 else global_id()


# Error messages show a kernel's name, so these are named after the function that users call.
@kernel
def reduce(out: Any, x: Any, op: Any, run: int) -> None:
    """Each work-item combines `run` consecutive elements of the first axis, in their order."""
    number, *others = _ids(out)
    column, kind = x[:, *others], out.dtype.type
    start, stop = number * run, min(number * run + run, len(x))
    total = kind(column[start])
    for end in range(start + 9, stop + 1, 8):
        total = combine(op, kind, total, _eight(op, kind, column, end - 8, 1))
    for k in range(max(stop - (stop - start - 1) % 8, 0), stop):
        total = combine(op, kind, total, column[k])
    out[number, *others] = total


@cache
def _fold_stretches(rank: int, size: int) -> Kernel:
    """A kernel in which each group combines `stretch` consecutive elements of the last axis.

    Neighbouring work-items read neighbouring elements, so that a GPU's loads are coalesced.
    """
    tile, halvings = TREE * size, size.bit_length() - 1

    @kernel(group=(1,) * (rank - 1) + (size,))
    def reduce(out: Any, x: Any, op: Any, neutral: Any, stretch: int) -> None:
        *others, _ = _ids(out)
        row, kind, local = x[*others, :], out.dtype.type, local_id(-1)
        start = group_id(-1) * stretch
        stop, total = min(start + stretch, len(row)), neutral
        for end in range(start + tile, stop + 1, tile):
            first = _eight(op, kind, row, end - tile + local, size)
            second = _eight(op, kind, row, end - tile // 2 + local, size)
            total = combine(op, kind, total, combine(op, kind, first, second))
        for k in range(max(stop - (stop - start) % tile, 0), stop, size):
            if k + local < len(row):
                total = combine(op, kind, total, row[k + local])
        totals = local_array(size, out.dtype)
        totals[local] = total
        for halving in range(halvings):
            barrier()
            distance = size // 2 >> halving
            if local < distance:
                totals[local] = _two(op, kind, totals, local, distance)
        if local == 0:
            out[*others, group_id(-1)] = totals[0]

    return reduce


def group_for(device: Device) -> int:
    """The size of the groups in a reduction on this device. It is a power of two."""
    if state_of(device).properties.is_gpu:
        return min(_GPU_GROUP, power_of_two_within(device.max_group_size))
    return 2 * max(state_of(device).hardware.compiler.target.lanes, 8)


def _reduce_slices(device: Device, operator: Operator, out: Any, x: Any) -> None:
    """Reduce the last axis of an array that has too many others for one launch."""
    out, x = as_array(out, "out"), as_array(x, "x")
    for index in range(x.shape[0]):
        arrays, recipe = (part(out, index), part(x, index)), Recipe(device)
        to, source = (recipe.array(form_of(each)) for each in arrays)
        Reduction(recipe, operator).reduce(to, source, (len(source.shape) - 1,))
        recipe.finished()(*arrays)


class Reduction:
    """Notes the launches of a reduction in `recipe`. None of the arrays may be empty."""

    def __init__(self, recipe: Recipe, operator: Operator, group: int | None = None) -> None:
        self.recipe, self.operator = recipe, operator
        self.group = group or group_for(recipe.device)

    def reduce(self, out: Operand, x: Operand, axes: tuple[int, ...]) -> None:
        every = axes_of(x)
        reduced = [every[number] for number in sorted(axes)]
        kept = [axis for number, axis in enumerate(every) if number not in axes]
        if self.operator.neutral is not None:
            reduced = in_memory_order(reduced)
        *earlier, last = merged(reduced) or [SharedAxis(1, (x.dtype.itemsize,))]
        if not earlier:
            self._reduce_last(out, along(x, [*kept, last]))
            return
        rest = self.allocate(*(axis.length for axis in (*kept, *earlier)))
        self._reduce_last(rest, along(x, [*kept, *earlier, last]))
        self.reduce(out, rest, tuple(range(len(kept), len(rest.shape))))

    def allocate(self, *shape: int) -> Operand:
        return self.recipe.allocate(shape, self.operator.dtype)

    def _reduce_last(self, out: Operand, x: Operand) -> None:
        *others, last = axes_of(x)
        kept = merged(in_memory_order(axes_of(along(x, others), out)))
        x, one = along(x, [*kept, last]), SharedAxis(1, (0, out.dtype.itemsize))
        if len(kept) >= MOST_AXES:
            self.recipe.call(
                _reduce_slices, self.recipe.device, self.operator, along(out, kept, 1), x
            )
            return
        shape, length = [axis.length for axis in kept], last.length
        is_row = all(abs(last.strides[0]) <= abs(axis.strides[0]) for axis in kept)
        if is_row and self.operator.neutral is not None and length >= 2 * self.group:
            while (count := divided_up(length, stretch := self._stretch(x))) > 1:
                x, length = self.stretches(self.allocate(*shape, count), x, stretch), count
            self.stretches(along(out, [*kept, one], 1), x, stretch)
            return
        x = along(x, [last, *kept])
        while (length := divided_up(length, _RUN)) > 1:
            x = self.runs(self.allocate(length, *shape), x, _RUN)
        self.runs(along(out, [one, *kept], 1), x, _RUN)

    def _stretch(self, x: Operand) -> int:
        """How many elements one group combines.

        More leaves less for the next launch, but there must be enough groups to keep a GPU busy.
        """
        tile = TREE * self.group
        trees = divided_up(math.prod(x.shape), tile * _ENOUGH_GROUPS)
        if not state_of(self.recipe.device).properties.is_gpu and x.shape[-1] <= _SHORT_ON_CPU:
            return rounded_up(_SHORT_ON_CPU, tile)
        is_short = x.shape[-1] <= tile * _MOST_TREES // 4
        return tile * (_MOST_TREES if is_short else min(trees, _MOST_TREES))

    def stretches(self, out: Operand, x: Operand, stretch: int) -> Operand:
        """Reduce each `stretch` elements of the last axis. The group's size must divide that."""
        shape, (function, _, neutral) = (*out.shape[:-1], out.shape[-1] * self.group), self.operator
        fold = _fold_stretches(len(shape), self.group)
        self.recipe.launch(fold, shape, out, x, function, neutral, stretch)
        return out

    def runs(self, out: Operand, x: Operand, run: int) -> Operand:
        self.recipe.launch(reduce, out.shape, out, x, self.operator.function, run)
        return out
