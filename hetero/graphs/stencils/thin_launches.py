"""Lays the small launches between stencil steps on the grid, such as boundary conditions.

`a[0, j] = a[1, j]`, `a[:, -1] = 0` and `a[x, y] += 1` each write a thin box of cells. Their arrays
may have any shape, so it is the addresses that tell which cells those are.
"""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, takewhile
from operator import mul
from typing import NamedTuple

from hetero.compiler.analysis.dependence import Reaches, reaches, shared_axes
from hetero.compiler.directives import Directives
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.printer import show
from hetero.compiler.ir.walk import is_global_write, target, walk, with_bodies
from hetero.compiler.kernel_ir import KernelIR
from hetero.compiler.passes.scalar.simplify import simplified
from hetero.compiler.signature import Signature
from hetero.compiler.stencils.bodies import NotBlockedError
from hetero.compiler.stencils.steps import Point
from hetero.graphs.stencils.sweeps import DerivedKernel, StencilLaunch, definition_of
from hetero.runtime.arguments.overlaps import may_overlap
from hetero.runtime.launch.launch import Launch
from hetero.runtime.memory.storage import Region, part_size

_MOST_STORES = 12


class ThinBox(NamedTuple):
    """The cells that one access touches."""

    field: int
    first: Point
    axes: Point  # for each axis of the launch, the one of the grid that it runs along


def split_by_store(source: StencilLaunch) -> Iterator[Launch]:
    """A launch for each of the kernel's stores. In turn, they do what the one launch does."""
    stores = list(filter(is_global_write, source.stencil.accesses))
    if len(stores) == 1:
        yield _narrowed(source.launch, source, stores[0])
        return
    if len(stores) > _MOST_STORES:
        raise NotBlockedError("has too many stores")
    if _may_race(source):
        raise NotBlockedError("has work-items that may touch the same element, such as a corner")
    for store in stores:
        body = simplified(_without(source.stencil.body, {*stores} - {store}))
        if _is_overtaken(source, store, body):
            raise NotBlockedError("keeps a value of an array while it writes it")
        yield _narrowed(_with_body(source, body), source, store)


def _narrowed(launch: Launch, source: StencilLaunch, store: ir.Access) -> Launch:
    """Leave out the last work-items if a test such as `if k < m` keeps them from the store."""
    ranges = source.stencil.whole_ranges()
    if store not in ranges.facts_at:
        return launch
    ids = (ranges.formula(axis.id) for axis in source.launch.variant.function.axes)
    lasts = (ranges.facts_at[store].interval(id).high.at(launch.sizes) for id in ids)
    extent = tuple(max(last + 1, 1) for last in lasts)
    return launch.narrowed(launch.box._replace(extent=extent))


def _may_race(source: StencilLaunch) -> bool:
    """Whether the order of work-items may matter. Splitting the kernel would change that order."""
    ranges, launch = source.stencil.whole_ranges(), source.launch
    accesses = (each for each in source.stencil.accesses if each in ranges.facts_at)
    touched = {each: reaches(each, ranges, launch.sizes) for each in accesses}
    for one, other in combinations(touched, 2):
        values = [each.value for each in (one, other) if isinstance(each, ir.Store)]
        is_harmless = values[:1] == values[1:] and all(type(each) is ir.Constant for each in values)
        if is_harmless:  # two loads, or two stores of the same constant
            continue
        if one.buffer is other.buffer:
            if shared_axes(touched[one], touched[other], launch.box.extent):
                return True
        elif may_overlap(source.array(one.buffer), source.array(other.buffer)):
            return True
    return False


def _is_overtaken(source: StencilLaunch, store: ir.Access, body: ir.Body) -> bool:
    """Whether an earlier store may change what `body` loads, after the kernel has loaded it."""
    needed, loaded = set(map(target, walk(body))), list[Region]()
    for access in takewhile(lambda each: each is not store, source.stencil.accesses):
        array = source.array(access.buffer)
        if isinstance(access, ir.Store) and any(may_overlap(array, each) for each in loaded):
            return True
        if isinstance(access, ir.Load) and access.target in needed:
            loaded.append(array)
    return False


def _without(body: ir.Body, dropped: Container[ir.Statement]) -> ir.Body:
    kept = (each for each in body if each not in dropped)
    return tuple(with_bodies(each, lambda inner: _without(inner, dropped)) for each in kept)


def _with_body(source: StencilLaunch, body: ir.Body) -> Launch:
    launch, whole = source.launch, source.launch.variant.kernel_ir

    def one_store(signature: Signature) -> KernelIR:
        function = replace(whole.function, body=body)
        directives = Directives(may_contract=False)  # the body has its multiply-adds already
        return KernelIR(function, whole.buffers, whole.axes_asked, whole.fixed, {}, directives)

    identity = (source.identity, show(source.stencil.body), show(body))
    kernel = DerivedKernel(launch.name, one_store, identity)
    definition = definition_of(kernel, None, launch.definition.precision)
    return Launch(definition, launch.shape, launch.arguments, is_checked=True)


def thin_boxes(source: StencilLaunch, fields: Sequence[Region]) -> dict[ir.Access, ThinBox]:
    """The box of each access to a field, in a launch with one store. All have the same axes."""
    boxes: dict[ir.Access, ThinBox] = {}
    ranges = source.stencil.whole_ranges()
    for access in source.stencil.accesses:
        array = source.array(access.buffer)
        if isinstance(access, ir.Load) and not any(may_overlap(array, each) for each in fields):
            continue
        indices = (
            reaches(access, ranges, source.launch.sizes) if access in ranges.facts_at else None
        )
        found = None if indices is None else _box(array, indices, source.launch.box.extent, fields)
        if found is None or any(found.axes != each.axes for each in boxes.values()):
            subject = source.subject(access.buffer)
            raise NotBlockedError(f"the elements of {subject} are no line or plane of the grid")
        boxes[access] = found
    return boxes


def _box(
    array: Region, indices: Reaches, extent: Point, fields: Sequence[Region]
) -> ThinBox | None:
    if array.blocks or any(each.low != each.high for each in indices):
        return None
    size = part_size(array.dtype)
    strides = (*array.strides, size)  # the two halves of a complex number are one more axis
    address = array.address + sum(map(mul, (each.low for each in indices), strides))
    steps = [
        sum(map(mul, (each.weights[axis] for each in indices), strides))
        for axis in range(len(extent))
    ]
    for number, field in enumerate(fields):
        first, axes = _cell_at(field, address), _axes_along(field, steps, extent)
        if first and axes and field.dtype.itemsize == size:
            stops = (first[axis] + length for axis, length in zip(axes, extent, strict=True))
            if all(stop <= field.shape[axis] for axis, stop in zip(axes, stops, strict=True)):
                return ThinBox(number, first, axes)
    return None


def _cell_at(field: Region, address: int) -> Point | None:
    rest, cell = address - field.address, [0] * len(field.shape)
    for axis in sorted(range(len(cell)), key=lambda axis: -field.strides[axis]):
        cell[axis], rest = divmod(rest, field.strides[axis])
    is_inside = all(0 <= index < length for index, length in zip(cell, field.shape, strict=True))
    return tuple(cell) if is_inside and not rest else None


def _axes_along(field: Region, steps: list[int], extent: Point) -> Point | None:
    """The field's axis for each of the launch's. One with a single id takes any that is left."""
    moving = [step if length > 1 else None for step, length in zip(steps, extent, strict=True)]
    spare = (axis for axis, stride in enumerate(field.strides) if stride not in moving)
    by_stride = {stride: axis for axis, stride in enumerate(field.strides)}
    axes = tuple(next(spare, -1) if step is None else by_stride.get(step, -1) for step in moving)
    return axes if -1 not in axes and len(set(axes)) == len(axes) else None
