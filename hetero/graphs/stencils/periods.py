"""Finds the step that a run of sweeps repeats, and how the fields change places between steps.

`heat(b, a)` and then `heat(a, b)` are the same step twice, with `a` and `b` swapped in between.
"""

from typing import Any, NamedTuple

from hetero.graphs.stencils.fields import CellGrid
from hetero.graphs.stencils.sweeps import Sweep

_LONGEST_STEP = 16  # sweeps


class Period(NamedTuple):
    start: int  # the first sweep of the first step
    length: int  # the sweeps in a step
    steps: int
    successors: dict[int, int]  # for each field, the one that plays its part in the next step
    is_cyclic: bool  # the steps go on in the same way if all the sweeps are run again


def period_of(grid: CellGrid, *, may_cycle: bool) -> Period | None:
    """The shortest step that covers the most sweeps."""
    sweeps = [
        (_likeness(sweep), [tap.field for tap in sweep.taps.values()]) for sweep in grid.sweeps
    ]
    forms = [(each.shape, each.dtype) for each in grid.fields]
    lengths, total = range(1, min(len(sweeps), _LONGEST_STEP) + 1), len(sweeps)
    for length in lengths if may_cycle else ():
        count, successors = _repeats(sweeps * 2, length, forms)
        if count * length == 2 * total and total % length == 0:
            return Period(0, length, total // length, successors, is_cyclic=True)
    found = (
        Period(start, length, *_repeats(sweeps[start:], length, forms), is_cyclic=False)
        for length in lengths
        for start in range(min(total, _LONGEST_STEP))
    )
    repeating = (each for each in found if each.steps > 1)
    return max(repeating, key=lambda each: (each.steps - 1) * each.length, default=None)


def _likeness(sweep: Sweep) -> object:
    """A value that is equal for sweeps that differ only in their fields."""
    tables = [(each.address, each.form) for each in sweep.tables]
    distances = [(access, tap.distances) for access, tap in sweep.taps.items()]
    return sweep.source.stencil, repr(sweep.source.launch.sizes), sweep[1:3], distances, tables


def _repeats(
    sweeps: list[tuple[object, list[int]]], length: int, forms: list[Any]
) -> tuple[int, dict[int, int]]:
    """How many steps of `length` sweeps these start with, and the successors of their fields."""
    successors: dict[int, int] = {}
    matched = length
    for (likeness, fields), (later, later_fields) in zip(sweeps, sweeps[length:], strict=False):
        pairs = {*successors.items(), *zip(fields, later_fields, strict=False)}
        is_one_to_one = len(pairs) == len(dict(pairs)) == len({new for _, new in pairs})
        if likeness != later or not is_one_to_one or any(forms[a] != forms[b] for a, b in pairs):
            break
        successors, matched = dict(pairs), matched + 1
    is_closed = successors.keys() == set(successors.values())
    return (matched // length if is_closed else 0), successors
