"""The ways in which a GPU's groups can run work-items, other than one in each thread.

Axes are numbered as the user launched them. Several axes in a tuple are taken as one, whose last
axis changes fastest. `passes/grid/` carries these schedules out.
"""

from typing import NamedTuple

MOST_ITEMS = 2**31 - 2**16  # along one side of a block, and the most groups, so places fit int32
RUN = 4  # neighbouring elements that a thread takes together, so that one access can move them


class Tiles(NamedTuple):
    """A group runs a tile of work-items, and loads what they share only once."""

    rows: tuple[int, ...]
    columns: tuple[int, ...]
    threads: tuple[int, int]  # along the rows and the columns
    items: tuple[int, int]  # that each thread keeps in registers
    depth: int  # the rounds whose shared values are in local memory at a time
    has_runs: tuple[bool, bool]  # that side starts at 0, and its last extent is a multiple of `RUN`
    parts: int = 1  # how many groups share the loop of one tile
    registers: int = 128  # the most for each thread

    @property
    def lengths(self) -> tuple[int, int]:
        return self.threads[0] * self.items[0], self.threads[1] * self.items[1]

    def __str__(self) -> str:
        return (
            "tiles of {} x {} work-items share their loads, with {} x {} in each thread's registers"
        ).format(*self.lengths, *self.items) + _in_parts(self.parts)


class Teams(NamedTuple):
    """A team of threads shares the rounds of each work-item's long loops."""

    axes: tuple[int, ...]
    items: int  # in a group
    size: int  # threads in a team
    batch: int  # rounds whose loads a thread has in flight at once
    is_across: bool  # neighbouring threads serve neighbouring work-items, and not the same one
    is_inner: bool  # of a loop within a loop, the inner one is shared
    parts: int = 1  # how many teams, in different groups, serve one work-item
    is_jammed: bool = False  # the inner loops of a batch's rounds share their loads, as in `Jam`

    def __str__(self) -> str:
        way = "columns" if self.is_across else "rows"
        return f"teams of {self.size} threads share each work-item's loops along {way}" + _in_parts(
            self.parts
        )


class RoundPool(NamedTuple):
    """The long loops of a group's work-items are put end to end, and all its threads share them."""

    axes: tuple[int, ...]
    items: int  # in a group
    threads: int
    batch: int

    def __str__(self) -> str:
        return f"{self.threads} threads share the uneven loops of {self.items} work-items"


class Scatter(NamedTuple):
    """No thread strides over the launch, since the arrays that it updates are too large to copy."""

    axes: tuple[int, ...] = ()  # if the launch has several
    items: int = 1  # for each thread

    def __str__(self) -> str:
        share = f"{self.items} work-items" if self.items > 1 else "each work-item"
        return f"atomics go straight to memory, from a thread for {share}"


class Jam(NamedTuple):
    """Several rounds of an outer loop run their inner loops as one, in each work-item's thread."""

    rounds: int

    def __str__(self) -> str:
        return f"{self.rounds} rounds of the outer loop share the inner loop's loads"


class Transposition(NamedTuple):
    """A group loads a tile along its rows' axes, and then runs it along its columns' axes."""

    rows: tuple[int, ...]
    columns: tuple[int, ...]
    lengths: tuple[int, int]
    threads: int
    has_runs: tuple[bool, bool]  # as for `Tiles`

    def __str__(self) -> str:
        return f"tiles of {' x '.join(map(str, self.lengths))} are transposed in local memory"


def _in_parts(parts: int) -> str:
    return f"; each loop is cut in {parts} parts, which a second pass merges" * (parts > 1)
