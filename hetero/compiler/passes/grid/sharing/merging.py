"""Merges the parts of reductions that a team's threads hold, through local memory.

The order of the merges is fixed, so the same launch always gives the same bits.
"""

from collections.abc import Sequence
from typing import NamedTuple

from hetero.compiler.analysis.loops.reductions import Partial
from hetero.compiler.analysis.loops.sharing import LoopSplit
from hetero.compiler.ir import nodes as ir
from hetero.compiler.passes.grid.covering import Covering

_MOST_MERGED = 16  # parts that a thread merges between two barriers
_FEWEST_LEFT = 4


class Seat(NamedTuple):
    """A thread's place in a group of `teams` teams, each with `size` members."""

    teams: int
    size: int
    team: ir.Atom
    member: ir.Atom  # it is `size` or more for a thread that only wants the total
    is_across: bool = False  # neighbouring threads are in different teams

    def ordered(self, team: object, member: object) -> tuple:  # type: ignore[type-arg]
        """Put the two in the order in which neighbouring threads touch neighbouring elements."""
        return (member, team) if self.is_across else (team, member)


def team_total(builder: Covering, split: LoopSplit, seat: Seat) -> Partial:
    """Merge the members' values of the reduced variables. Every thread gets its team's total."""
    values: Partial = list(map(builder.read, split.reduced))
    count = seat.size
    while count > 1:
        arrays = [builder.local(each, *seat.ordered(seat.teams, count)) for each in split.reduced]
        with builder.when(builder.emit("less", seat.member, count)):
            for array, value in zip(arrays, values, strict=True):
                builder.put(array, seat.ordered(seat.team, seat.member), value)
        builder.wait()
        if count <= _MOST_MERGED:
            return _merged(builder, split, seat, arrays, ir.Constant(0, seat.member.type), count)
        left = max(count // _MOST_MERGED, _FEWEST_LEFT)
        totals = [builder.variable("total", each) for each in values]
        with builder.when(builder.emit("less", seat.member, left)):
            first = builder.times(seat.member, count // left)
            builder.assign_all(totals, _merged(builder, split, seat, arrays, first, count // left))
        values, count = list(map(builder.read, totals)), left
    return values


def _merged(
    builder: Covering,
    split: LoopSplit,
    seat: Seat,
    arrays: Sequence[ir.Buffer],
    first: ir.Atom,
    count: int,
) -> Partial:
    places = [seat.ordered(seat.team, builder.plus(first, each)) for each in range(count)]
    pairs = list(zip(arrays, split.reduced, strict=True))
    total, *others = ([builder.get(one, at, each.type) for one, each in pairs] for at in places)
    for other in others:
        total = list(split.merged(builder, total, other))
    return total
