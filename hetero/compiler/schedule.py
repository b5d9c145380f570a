"""A schedule says how work-items are laid out on the hardware.

No result depends on it, except that it decides the order of float sums where none is promised.

`scheduling/` and `heuristics.py` choose one, the passes apply it, and `explain` prints it.
"""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from hetero.compiler.ir import nodes as ir

GRID_STRIDE = 0  # as `items_per_thread`: each thread loops until the launch is done

Sizes = Mapping[str, Any]  # a launch's lengths, strides and scalars, by the keys of their inputs


class Obstacle(NamedTuple):
    """Something in a kernel that rules out a better schedule. `explain` prints it."""

    reason: str  # a clause, such as "the loop is not shared among threads, because it can break"
    position: ir.Position | None


class Magnitudes(NamedTuple):
    """How the values that the innermost id is compared with relate to the length of its axis."""

    short: tuple[str, ...] = ()  # the keys of inputs that are much shorter, as a radius is
    long: tuple[str, ...] = ()  # the keys of scalars that are not
    row: int = 0  # a constant of the kernel that is about that length, if it has one


class FlatShape(NamedTuple):
    """A launch of one axis as rows and columns. Both lengths are compiled in."""

    rows: int
    columns: int
    key: str  # of the input that gives the columns; empty if the kernel has them as a constant


class Schedule(NamedTuple):
    # The launch's axes from outermost to innermost. Empty if they keep their order.
    axis_order: tuple[int, ...] = ()
    # Short lengths that are compiled in as constants, such as the 3 of RGB, or a radius.
    fixed_lengths: tuple[tuple[ir.Input, int], ...] = ()
    # The extents of the innermost axes, if one work-item is to do all of them in turn.
    folded_extents: tuple[int, ...] = ()
    # The innermost axis is cut into tiles of this size, and a thread does all rows of one tile
    # before the next. Empty if it is not cut.
    tile_sizes: tuple[int, ...] = ()
    items_per_thread: int = 1  # on a GPU's grid
    vector_width: int = 0  # work-items in SIMD lanes: 1 for none, and 0 until it is chosen
    # How the loops inside the work-items are tiled or shared, if they are. Each kind is a small
    # value of plain numbers in `scheduling/`, and `str` describes it.
    loops: Hashable = None
    flat_shape: FlatShape | None = None  # if `loops` takes a launch of one axis as two
    obstacles: tuple[Obstacle, ...] = ()
    # The places, among the kernel's `%` operations, of those that wrap round at most once.
    single_wraps: tuple[int, ...] = ()
    # A launch of one axis is run as rows of this length, which is a number or an input's key.
    row_length: int | str = 0
    magnitudes: Magnitudes = Magnitudes()
    gathers_strides: bool = False  # each work-item does one stretch of `range(id, stop, size)`

    def __str__(self) -> str:
        lengths = ", ".join(f"{length.hint} = {value}" for length, value in self.fixed_lengths)
        choices = {
            f"axes in the order {self.axis_order}": self.axis_order,
            f"lengths compiled in ({lengths})": lengths,
            f"innermost extents {self.folded_extents} in one work-item": self.folded_extents,
            f"tiles of {' x '.join(map(str, self.tile_sizes))} work-items": self.tile_sizes,
            "periodic indices without division": self.single_wraps,
            "flat ids run as rows and columns": self.row_length or self.flat_shape,
            "a loop that strides over the launch runs in stretches": self.gathers_strides,
            str(self.loops): self.loops is not None,
            f"{self.items_per_thread} work-items for each thread": self.items_per_thread > 1,
            "threads stride over the launch": self.items_per_thread == GRID_STRIDE,
            f"{self.vector_width} work-items in SIMD lanes": self.vector_width > 1,
        }
        made = [text for text, is_made in choices.items() if is_made]
        return "; ".join(made) or "one work-item at a time in each thread"
