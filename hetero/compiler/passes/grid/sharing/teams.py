"""Lets a team of threads share the rounds of each work-item's long loops.

Each member takes a few neighbouring rounds in turn, so the team's loads are coalesced. A member
keeps its own part of each reduction, and the parts are merged in a fixed order, so results repeat.
Variables that must be updated in order go through `ordering.py`.

If there are too few work-items to fill the GPU, several teams serve each. The program then has a
stage for each loop, in which the teams leave their results, and a last one for the code after them.
A loop that stores running sums is run twice: first for each part's total, and then for the results.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from hetero.compiler.analysis.loops.reductions import Partial
from hetero.compiler.analysis.loops.sharing import KernelLoops, LoopSplit
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.walk import walk
from hetero.compiler.passes.grid.covering import covered, halvings, small
from hetero.compiler.passes.grid.sharing.merging import Seat, team_total
from hetero.compiler.passes.grid.sharing.ordering import Pipeline, TeamBuilder
from hetero.compiler.passes.grid.sharing.rounds import write_shares
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.program import Side
from hetero.compiler.scheduling.grid_schedules import Teams
from hetero.rounding import rounded_up


@optimisation
def share_long_loops(body: ir.Body, compilation: Compilation) -> ir.Body:
    if not isinstance(teams := compilation.schedule.loops, Teams):
        return body
    choices = (teams._replace(batch=each) for each in halvings(teams.batch))
    return covered(body, compilation, (partial(_Teams, each) for each in choices))


class _Teams(TeamBuilder):
    def __init__(self, teams: Teams, kernel: KernelLoops, compilation: Compilation) -> None:
        loops = kernel.candidates(kernel.body, is_inner=teams.is_inner)
        splits = [LoopSplit(each, kernel) for each in loops]
        super().__init__(kernel, compilation, Side(teams.axes, teams.items), splits)
        self.teams, self.members = teams, teams.items * teams.size
        self.has_chains = any(each.ordered for each in splits)
        extra = rounded_up(teams.items, compilation.target.lockstep) * self.has_chains
        self.threads = self.members + extra
        shared = [place for place, each in enumerate(kernel.body) if self.has_shared_loop(each)]
        self.head = kernel.body[: max(shared, default=-1) + 1]
        # What the teams leave for later stages, by loop. A loop that stores running results has
        # two.
        self.summed = {e: e.totals(kernel) if e.ordered else e for e in splits}
        is_scan = (
            len(splits) == 1 and splits[0].loop in kernel.body and kernel.is_uniform(splits[0].loop)
        )
        can_have_parts = splits and all(self.summed.values()) and (is_scan or not self.has_chains)
        self.parts = teams.parts if can_have_parts and self._can_repeat(self.head) else 1
        compilation.choose(loops=teams._replace(parts=self.parts))
        self.most_registers = 128 if teams.is_jammed else 64

    def write(self) -> None:
        teams = self.teams
        high, low = self.divided(self.thread, teams.items if teams.is_across else teams.size)
        slot, self.member = (low, high) if teams.is_across else (high, low)
        self.is_member = self.emit("less", self.thread, self.members)
        is_lead = self.emit("equal", self.member, 0)
        if self.has_chains:  # the leads are threads of their own, in warps of their own
            slot = self.emit("select", self.is_member, slot, self.minus(self.thread, self.members))
            is_lead = self.emit("invert", self.is_member)
            is_lead = self.emit("bitwise_and", is_lead, self.emit("less", slot, teams.items))
        self.start(slot, is_lead)
        if self.parts > 1:
            self._plan_stages()
        self.follow(self.head)
        if self.parts > 1:
            self.narrow(self.is_stage(len(self.stages) - 1))
        self.follow(self.kernel.body[len(self.head) :], is_last=True)

    def _can_repeat(self, body: ir.Body) -> bool:
        """Each stage runs the code before its loop again, so that code must do no harm."""
        for each in body:
            if each in self.splits:
                round = self.splits[each].round
                if round.rerun in round.before and self.needs_lead((each,)):
                    return False
            elif isinstance(each, ir.If | ir.Block):
                if not all(map(self._can_repeat, ir.bodies(each))):
                    return False
            elif self.needs_lead((each,)) or self.has_shared_loop(each):
                return False
        return True

    def _plan_stages(self) -> None:
        has_tail = len(self.head) < len(self.kernel.body)
        self.stages = (self.parts,) * (len(self.splits) + self.has_chains)
        self.stages += (1,) * (has_tail or len(self.stages) == 1)
        pairs = [(e, variable) for e in self.summed.values() if e for variable in e.reduced]
        length = self.count_formula(self.side) * self.parts
        arrays = self.partial_arrays([variable for _, variable in pairs], length) if pairs else []
        self.partials = dict(zip(pairs, arrays, strict=True))

    def share(self, split: LoopSplit, count: ir.Atom, start: ir.Atom) -> None:
        if self.parts == 1:
            self._in_one_stage(split, count, start)
        elif split.ordered:
            self._scan_in_parts(split, count, start)
        else:
            stage = list(self.splits).index(split.loop)
            self._sum_in_parts(split, self._share_of(count), start, stage, small(self.parts))

    def _share_of(self, count: ir.Atom) -> ir.Atom:
        """How many rounds this team does. They follow those of the teams before it."""
        spans = self.divided(self.plus(self.span_count(count), self.parts - 1), self.parts)[0]
        first = self.emit(
            "minimum",
            self.times(self.convert(self.part, count.type), spans),
            self.span_count(count),
        )
        self.skipped = self.times(first, self.span)
        left = self.emit("maximum", self.emit("subtract", count, self.skipped), 0)
        return self.emit("minimum", left, self.times(spans, self.span))

    def _in_one_stage(self, split: LoopSplit, count: ir.Atom, start: ir.Atom) -> None:
        with self._reducing(split):
            if split.ordered:
                Pipeline(self, split, count, start).write()
            else:
                self._own_rounds(split, self.if_active(count), start)

    def _sum_in_parts(
        self, split: LoopSplit, count: ir.Atom, start: ir.Atom, stage: int, parts: ir.Atom
    ) -> None:
        """In the loop's own stage a team does its rounds. In later ones it merges some parts."""
        with self._reducing(split) as total:
            with self.when(self.is_stage(stage)):
                self._own_rounds(split, self.if_active(count), start)
            is_later = (self.read(self.active), self.is_member, self.is_stage(stage, "less"))
            with (
                self.when(*is_later),
                self.striding(self.member, parts, small(self.teams.size)) as at,
            ):
                pairs = zip(self._partial_places(split, at), split.reduced, strict=True)
                theirs = [self.get(*place, each.type) for place, each in pairs]
                ours = list(map(self.read, split.reduced))
                self.assign_all(split.reduced, split.merged(self, ours, theirs))
        assert self.is_lead
        with self.when(self.read(self.active), self.is_lead, self.is_stage(stage)):
            for place, value in zip(self._partial_places(split, self.part), total, strict=True):
                self.put(*place, value)
        self.narrow(self.is_stage(stage, "less"))

    def _scan_in_parts(self, split: LoopSplit, count: ir.Atom, start: ir.Atom) -> None:
        totals, count = self.summed[split], self._share_of(count)
        assert totals
        self.assign_all(list(totals.round.added), list(totals.round.added.values()))
        earlier = self.emit("select", self.is_stage(1), self.part, self.parts)
        self._sum_in_parts(totals, count, start, 0, earlier)
        self._in_one_stage(split, self.emit("select", self.is_stage(1), count, 0), start)

    @contextmanager
    def _reducing(self, split: LoopSplit) -> Iterator[list[ir.Atom]]:
        """In the `with` block each member has its own part. The list then gets the team's total."""
        firsts, total = list(map(self.read, split.reduced)), list[ir.Atom]()
        self.assign_all(split.reduced, split.empty(firsts))
        yield total
        if split.reduced:
            total += self._team_total(split)
            self.assign_all(split.reduced, split.merged(self, firsts, total))
        elif not split.ordered:
            self.wait()

    def _own_rounds(self, split: LoopSplit, count: ir.Atom, start: ir.Atom) -> None:
        zero, one = (ir.Constant(each, count.type) for each in (0, 1))
        with self.when(self.is_member), self.striding(zero, self.span_count(count), one) as turn:
            base = self.times(turn, self.span)

            def write(offsets: Sequence[ir.Atom]) -> None:
                write_shares(self, split, self.copies(split, start, base, offsets))

            self.each_batch(self.emit("subtract", count, base), write)

    def _partial_places(
        self, split: LoopSplit, part: ir.Atom
    ) -> list[tuple[ir.Buffer, list[ir.Atom]]]:
        item = self.plus(self.firsts[self.side], self.slot)
        index = self.plus(self.times(part, self.counts[self.side]), item)
        arrays = (self.partials[split, each] for each in split.reduced)
        return [(buffer, [self.plus(index, first)]) for buffer, first in arrays]

    def _team_total(self, split: LoopSplit) -> Partial:
        if self._is_repeated(split):
            self.wait()  # a slow thread may still be reading the last total
        teams, slot = self.teams, self.emit("minimum", self.slot, self.teams.items - 1)
        member = self.emit("select", self.is_member, self.member, teams.size)
        return team_total(self, split, Seat(teams.items, teams.size, slot, member, teams.is_across))

    def _is_repeated(self, split: LoopSplit) -> bool:
        loops = (each for each in walk(self.kernel.body) if isinstance(each, ir.For))
        return any(split.loop in walk(each.body) for each in loops)
