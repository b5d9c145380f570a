"""Cuts a kernel at its barriers into *barrier regions*, which a work-item runs without waiting.

A region is a `Block` whose label is a `RegionEnd`, and no exit leads out of it. Between the regions
there are only barriers, and control flow that the whole group takes together.
"""

from itertools import groupby
from typing import NamedTuple

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, Draft, Rewriter, freeze
from hetero.compiler.ir.types import BOOL
from hetero.compiler.ir.walk import contains, escaping_labels, with_bodies


class RegionEnd(ir.Label):
    def __init__(self, *, is_waited_for: bool) -> None:
        self.is_waited_for = is_waited_for  # whether a barrier may follow the region


class _Surroundings(NamedTuple):
    """The labels of the blocks that enclose some statements."""

    enclosing: tuple[ir.Label | None, ...] = (None,)  # None stands for the kernel's own end
    past_barrier: tuple[ir.Label | None, ...] = ()  # an exit to one of these skips a barrier

    def before_barrier(self) -> "_Surroundings":
        return self._replace(past_barrier=self.enclosing)


def is_region(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Block) and isinstance(statement.label, RegionEnd)


def split_into_regions(body: ir.Body) -> ir.Body:
    return freeze(_Regions().written(body, _Surroundings()))


class _Regions(Builder):
    """An exit that would leave a region sets a flag instead.

    If the exit skips a barrier, then the whole group takes it, as `analysis/barriers.py` has made
    sure. If it does not, the flag keeps that work-item out of the later regions.
    """

    def __init__(self) -> None:
        super().__init__()
        self.left: dict[ir.Label, ir.Variable] = {}
        self.starts: dict[ir.Label, Draft] = {}

    def written(self, body: ir.Body, place: _Surroundings) -> Draft:
        runs = [(waits, tuple(run)) for waits, run in groupby(body, _has_barrier)]
        waiting = sum(len(run) for waits, run in runs if waits)
        with self.into() as draft:
            for waits, run in runs:
                if not waits:
                    self._region(run, place.before_barrier() if waiting else place)
                for statement in run if waits else ():
                    waiting -= 1
                    self._together(statement, place.before_barrier() if waiting else place)
        return draft

    def _together(self, statement: ir.Statement, place: _Surroundings) -> None:

        if isinstance(statement, ir.For | ir.Loop):
            place = place.before_barrier()
        elif isinstance(statement, ir.Block):
            self.starts[statement.label] = self.placeholder()
            place = place._replace(enclosing=(*place.enclosing, statement.label))
        statement = with_bodies(statement, lambda inner: freeze(self.written(inner, place)))
        self.draft.append(statement)

    def _region(self, body: ir.Body, place: _Surroundings) -> None:
        end, escaping = RegionEnd(is_waited_for=None in place.past_barrier), escaping_labels(body)
        labels = [label for label in place.enclosing if label is not None]
        together = {
            label: ir.Variable("all_leave", BOOL, mutable=True)
            for label in labels
            if label in escaping and label in place.past_barrier
        }
        with self.inside(ir.Block(end, ())):
            for flag in together.values():
                self.assign(flag, False)
            for label in labels:
                if label in self.left:
                    self.exit_if(self._has_left(label), end)
            for label in escaping - together.keys():
                self.left.setdefault(label, ir.Variable("has_left", BOOL, mutable=True))
            flags = {label: (self.left | together)[label] for label in escaping}
            self.draft += _Flagged(flags, end).run(body)
        for label, flag in together.items():
            self.exit_if(flag, label)

    def _has_left(self, label: ir.Label) -> ir.Atom:
        if not self.starts[label]:
            region = ir.Block(RegionEnd(is_waited_for=True), ())
            with self.into(self.starts[label]), self.inside(region):
                self.assign(self.left[label], False)
        return self.read(self.left[label])


class _Flagged(Rewriter):
    def __init__(self, flags: dict[ir.Label, ir.Variable], end: ir.Label) -> None:
        super().__init__()
        self.flags, self.end = flags, end

    def rewrite(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Exit) and statement.label in self.flags:
            self.assign(self.flags[statement.label], True)
            self.add(ir.Exit(self.end))
        else:
            super().rewrite(statement)


def _has_barrier(statement: ir.Statement) -> bool:
    return contains([statement], ir.Barrier)
