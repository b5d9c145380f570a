"""Writes code for a thread's *block* of work-items, such as 8 x 8, which it runs together.

A value that depends on the row alone is computed once for each of the 8 rows, and not 64 times.
"""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any

from hetero.compiler.analysis.loops.reuse import Reuse, as_step
from hetero.compiler.analysis.loops.rounds import Round, Step
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.types import UINT64
from hetero.compiler.ir.walk import contains, target, walk
from hetero.compiler.passes.grid.covering import Covering, Names, small
from hetero.compiler.program import Side
from hetero.compiler.scheduling.grid_schedules import Tiles

_LANE_COLUMNS = 8  # a warp runs 4 x 8 blocks, which read fewer values than 1 x 32 would

Place = tuple[int | None, int | None]  # a row and a column of a block; None stands for all
_WHOLE: Place = (None, None)


def on_side(number: int, own: int) -> Place:
    """The place of a row, for side 0, or of a column."""
    return (None, own) if number else (own, None)


class ThreadBlock:
    """Creating one finds the thread's place in the tile. Call `name_ids` before writing code."""

    def __init__(self, builder: Covering, reuse: Reuse, tiles: Tiles, sides: list[Side]) -> None:
        self.builder, self.reuse, self.tiles, self.sides = builder, reuse, tiles, sides
        self.side_ids = [frozenset(builder.kernel.ids[e] for e in side.axes) for side in sides]
        self.runs = [min(builder.run, each) for each in tiles.items]
        rows, columns = tiles.threads
        lanes = min(columns, _LANE_COLUMNS)
        lane_rows = min(rows, builder.compilation.target.lockstep // lanes)
        counts = map(small, (rows // lane_rows, columns // lanes, lane_rows, lanes))
        *highs, row, column = builder.unravelled(builder.thread, list(counts))
        starts = map(builder.times, highs, (lane_rows, lanes))
        self._seat = list(map(builder.plus, starts, (row, column)))
        self.names: dict[Place, Any] = {_WHOLE: ChainMap()}
        # If only some work-items get to the loops, this has a bit for each of those in the block.
        self.mask: ir.Atom | None = None

    def offset(self, number: int, own: ir.Atom | int) -> ir.Atom:
        """Where one of the block's rows, or columns, lies in the tile. They come in short runs."""
        builder, run = self.builder, self.runs[number]
        turn, step = (
            map(small, divmod(own, run)) if isinstance(own, int) else builder.divided(own, run)
        )
        base = builder.plus(builder.times(turn, self.tiles.threads[number] * run), step)
        return builder.plus(builder.times(self._seat[number], run), base)

    def name_ids(self) -> None:
        for number, (side, run) in enumerate(zip(self.sides, self.runs, strict=True)):
            for first in range(0, self.tiles.items[number], run):
                has_runs = self.tiles.has_runs[number]
                ids = self.builder.run_of(side, self.offset(number, first), run, has_runs=has_runs)
                for own, names in enumerate(ids, first):
                    self.names[on_side(number, own)] = self.common.new_child(names)
        for row, column in self.items():
            maps = (self.names[row, None].maps[0], *self.names[None, column].maps)
            self.names[row, column] = ChainMap({}, *maps)

    @property
    def common(self) -> Any:
        """The names of the values that all of the block's work-items share."""
        return self.names[_WHOLE]

    def items(self) -> Iterator[tuple[int, int]]:
        return product(*map(range, self.tiles.items))  # type: ignore[return-value]

    def places(self, atoms: Iterable[ir.Atom], within: Place = _WHOLE) -> list[Place]:
        """One place for each set of work-items that may have other values of these atoms."""
        ids, choices = self.reuse.ids_of(atoms), list[Sequence[int | None]]()
        for own, count, only in zip(self.side_ids, self.tiles.items, within, strict=True):
            choices.append([None] if not ids & own else range(count) if only is None else [only])
        return list(product(*choices))  # type: ignore[arg-type]

    def copies(self, atoms: Iterable[ir.Atom], within: Place = _WHOLE) -> list[Names]:
        return [self.names[each] for each in self.places(atoms, within)]

    def write(self, step: Step, within: Place = _WHOLE) -> None:
        for row, column in self.places([*step.reads, *step.results], within):
            if (
                self.mask
                and row is not None
                and column is not None
                and contains(step.body, ir.Load, ir.Fail)
            ):
                with self.builder.when(self.is_in_mask(row, column)):
                    self.builder.together([step], [self.names[row, column]])
            else:
                self.builder.together([step], [self.names[row, column]])

    def write_round(
        self, round: Round, counter: ir.Atom, given: dict[Place, Names], within: Place = _WHOLE
    ) -> None:
        """`given` has the round's values that need not be computed."""
        builder = self.builder
        made = [target(each) for step in round.steps for each in walk(step.body)]
        for names, each in product(self.names.values(), made):
            names.maps[0].pop(each, None)
        self.common[round.loop.target] = counter
        for place, values in given.items():
            self.names[place].update(values)
        for variable, old in round.before.items():
            for names in self.copies([variable], within):
                names[old] = builder.read(names[variable])
        for step in round.slice(round.after.values(), {e for own in given.values() for e in own}):
            self.write(step, within)
        for variable, new in round.after.items():
            for names in self.copies([variable], within):
                builder.assign(names[variable], names.get(new, new))

    def is_in_mask(self, row: int, column: int) -> ir.Atom:
        assert self.mask
        bit = ir.Constant(1 << row * self.tiles.items[1] + column, UINT64)
        return self.builder.emit("not_equal", self.builder.emit("bitwise_and", self.mask, bit), 0)

    @contextmanager
    def if_present(self, row: int, column: int) -> Iterator[list[ir.Atom]]:
        """Write code for a work-item that may lie past the launch's end. Yields its offsets."""
        offsets = [self.offset(0, row), self.offset(1, column)]
        tests = (
            [self.is_in_mask(row, column)]
            if self.mask
            else map(self.builder.is_inside, self.sides, offsets)
        )
        with self.builder.when(*tests):
            yield offsets

    def write_for_each(self, body: ir.Body) -> None:
        """Write code that may store or fail, for those work-items of the block that exist."""
        builder = self.builder
        is_straight = all(isinstance(each, ir.Assign | ir.Load | ir.Store) for each in body)
        run = self.runs[1] if is_straight and self.tiles.has_runs[1] else 1
        kept = [each for each in as_step(ir.Loop(body)).results if each.mutable]
        for row, first in (each for each in self.items() if each[1] % run == 0):
            with self.if_present(row, first):
                copies = [self.names[row, first + each].new_child() for each in range(run)]
                for names, variable in product(copies, kept):
                    if variable in names:  # other work-items may share it, so it must not change
                        names[variable] = builder.variable("own", builder.read(names[variable]))
                builder.together(map(as_step, body), copies)
