"""Lays neighbouring launches on one grid of cells.

The arrays that they write become *fields*. Views of one array that differ only by a shift, such as
`a[1:-1]` and `a[2:]`, are parts of one field. Each launch is a sweep over a box of the cells.
"""

import itertools
from collections.abc import Iterable, Sequence
from operator import add, sub

from hetero.compiler.ir import nodes as ir
from hetero.compiler.stencils.bodies import NotBlockedError
from hetero.compiler.stencils.steps import Point, Tap
from hetero.graphs.stencils.sweeps import StencilLaunch, Sweep
from hetero.graphs.stencils.thin_launches import thin_boxes
from hetero.runtime.arguments.overlaps import may_overlap, overlaps_itself
from hetero.runtime.memory.storage import Region, byte_bounds, part_size

_UNLIKE_VIEWS = "the launches use views of one array that differ by more than a shift"


class CellGrid:
    """The fields and sweeps of some launches. It raises `NotBlockedError` if they have none."""

    def __init__(self, launches: Sequence[StencilLaunch]) -> None:
        self.fields: list[Region] = []
        wide = [each for each in launches if not each.is_thin]
        self.is_periodic = [False] * len(wide[0].stencil.axes)
        written = _distinct(
            each.array(access.buffer)
            for each in wide
            for access in each.stencil.accesses
            if isinstance(access, ir.Store)
        )
        views = [{} if each.is_thin else _views(each, written) for each in launches]
        for view in _distinct(view for each in views for view in each.values()):
            self._include(view)
        self._check_fields()
        self.shape = tuple(map(max, zip(*(each.shape for each in self.fields), strict=True)))
        self.sweeps = [
            self._thin_sweep(each) if each.is_thin else self._sweep(each, own)
            for each, own in zip(launches, views, strict=True)
        ]

    @property
    def has_neighbours(self) -> bool:
        """Whether some work-item reads a field at another cell than its own."""
        return any(each.radius(axis) for each in self.sweeps for axis in range(len(self.shape)))

    def _include(self, view: Region) -> None:
        for number, field in enumerate(self.fields):
            if may_overlap(field, view):
                self.fields[number] = _hull(field, view)
                return
        self.fields.append(view)

    def _check_fields(self) -> None:
        for number, field in enumerate(self.fields):
            is_stored = 0 <= field.offset <= field.storage.memory.nbytes - byte_bounds(field)[1]
            meets = any(may_overlap(field, other) for other in self.fields[:number])
            if meets or overlaps_itself(field) or not is_stored:
                raise NotBlockedError(_UNLIKE_VIEWS)

    def _place(self, view: Region) -> tuple[int, Point]:
        """The field that holds a view, and the cell of the view's first element."""
        number = next(n for n, field in enumerate(self.fields) if may_overlap(field, view))
        return number, _cells_apart(self.fields[number], view)

    def _sweep(self, source: StencilLaunch, views: dict[ir.Access, Region]) -> Sweep:
        known = {_key(view): view for view in views.values()}
        found = {key: self._place(view) for key, view in known.items()}
        places = {access: found[_key(view)] for access, view in views.items()}
        offsets = {access: source.stencil.neighbourhoods[access].anywhere for access in views}
        shifts = {
            tuple(map(add, places[access][1], offset))
            for access in views
            if isinstance(access, ir.Store) and offsets[access]
            for offset in itertools.product(*offsets[access])
        }
        if len(shifts) != 1:
            raise NotBlockedError(f"a work-item of `{source.name}` writes more than its own cell")
        (shift,), taps = shifts, {}
        for access, (field, origin) in places.items():
            moves = enumerate(zip(offsets[access], map(sub, origin, shift), strict=False))
            distances = (
                {each: self._distance(each + move, axis) for each in possible}
                for axis, (possible, move) in moves
            )
            taps[access] = Tap(field, tuple(distances))
        axes = tuple(map(source.stencil.axes.index, source.launch.variant.function.axes))
        return Sweep(source, axes, shift, taps)

    def _thin_sweep(self, source: StencilLaunch) -> Sweep:
        boxes, taps = thin_boxes(source, self.fields), {}
        (stored,) = (box for access, box in boxes.items() if isinstance(access, ir.Store))
        for access, (field, first, _) in boxes.items():
            moves = enumerate(map(sub, first, stored.first))
            taps[access] = Tap(field, tuple({0: self._distance(n, axis)} for axis, n in moves))
        return Sweep(source, stored.axes, stored.first, taps)

    def _distance(self, cells: int, axis: int) -> int:
        """A reach over most of an axis is a short one round its end, if all fields end there."""
        length = self.shape[axis]
        if abs(cells) > length // 2 and all(each.shape[axis] == length for each in self.fields):
            self.is_periodic[axis] = True
            cells -= length if cells > 0 else -length
        return cells


def _key(view: Region) -> object:
    return view.address, view.form


def _distinct(views: Iterable[Region]) -> list[Region]:
    return list({_key(view): view for view in views}.values())


def _views(source: StencilLaunch, written: list[Region]) -> dict[ir.Access, Region]:
    """For each access to memory that some launch writes, the elements that lie on the grid."""
    stencil, views = source.stencil, {}
    arrays = {each.buffer: source.array(each.buffer) for each in stencil.accesses}
    changing = {one for one, array in arrays.items() if any(may_overlap(array, e) for e in written)}
    for access in (each for each in stencil.accesses if each.buffer in changing):
        array, subject = arrays[access.buffer], source.subject(access.buffer)
        if access not in stencil.neighbourhoods:
            raise NotBlockedError(f"an index into {subject} is not near the work-item's id")
        if array.blocks or min(array.strides) <= 0:
            raise NotBlockedError(f"{subject} is reversed, broadcast or stored in blocks")
        component = stencil.neighbourhoods[access].component
        # The two halves of a complex number are one more axis.
        lengths, steps = (*array.shape, 2), (*array.strides, part_size(array.dtype))
        axes = list(zip(component, lengths, steps, strict=False))
        shape, strides = zip(*(each[1:] for each in axes if each[0] is None), strict=True)
        offset = array.offset + sum((index or 0) * stride for index, _, stride in axes)
        views[access] = Region(array.storage, access.buffer.type.dtype, shape, strides, offset)
    return views


def _cells_apart(field: Region, view: Region) -> Point:
    """The index that the view's first element has in the field, or would have in a larger one."""
    rest, cells = view.address - field.address, [0] * len(field.shape)
    for axis in sorted(range(len(cells)), key=lambda axis: -field.strides[axis]):
        cells[axis] = (rest + field.strides[axis] // 2) // field.strides[axis]
        rest -= cells[axis] * field.strides[axis]
    if rest or (field.strides, field.dtype.itemsize) != (view.strides, view.dtype.itemsize):
        raise NotBlockedError(_UNLIKE_VIEWS)
    return tuple(cells)


def _hull(field: Region, view: Region) -> Region:
    """The smallest region that holds both."""
    origin = _cells_apart(field, view)
    starts = [min(0, each) for each in origin]
    stops = map(max, field.shape, map(add, origin, view.shape))
    offset = field.offset + sum(map(int.__mul__, starts, field.strides))
    return Region(field.storage, field.dtype, tuple(map(sub, stops, starts)), field.strides, offset)
