"""Finds the loops whose rounds several threads can share, and the part that one thread must do."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace

from hetero.compiler.analysis.affine import Affine
from hetero.compiler.analysis.cost import weight
from hetero.compiler.analysis.loops.nests import Collapsing, coalesced
from hetero.compiler.analysis.loops.reductions import LoopReduction, Partial, find_reductions
from hetero.compiler.analysis.loops.rounds import ObstacleError, Round, Step
from hetero.compiler.analysis.loops.searches import SearchesInParts
from hetero.compiler.analysis.loops.sources import Sources
from hetero.compiler.analysis.loops.tallies import with_atomic_tallies
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, Rewriter
from hetero.compiler.ir.nodes import bodies
from hetero.compiler.ir.operations import COMBINATIONS
from hetero.compiler.ir.walk import (
    accesses_by_buffer,
    contains,
    escaping_labels,
    scratch_buffers,
    target,
    walk,
)
from hetero.compiler.target import Target

SHORTEST_LOOP = 32  # rounds; a shorter loop is not worth sharing
_HEAVIEST_REPEATED = 4  # a value that costs more is passed to the chain, and not computed again


class KernelLoops:
    """A work-item's code with its nests collapsed, and the analyses that loop schedules ask."""

    def __init__(
        self, body: ir.Body, axes: tuple[ir.Axis, ...], precision: str, sharer: Target | None = None
    ) -> None:
        """With a `sharer`, it makes changes that pay only if that GPU's threads share the loops."""
        self.ids, self.may_reorder = [axis.id for axis in axes], precision == "fast"
        body = coalesced(body)
        searches = SearchesInParts(sources := Sources(body, self.ids))
        if sharer:
            widest = 64 if sharer.has_64_bit_atomics else 32
            body = searches.run(with_atomic_tallies(body, sources, widest))
        self.affine = Affine(body, axes)  # it knows the counters as they were written
        collapsing = Collapsing(Sources(body, self.ids))
        self.body = collapsing.run(body)
        self.conditions, self._nests = collapsing.conditions, collapsing.nests
        self.sources = Sources(self.body, self.ids)
        self._fallbacks = _fallbacks(self.body)
        self._fallbacks.update(e for e in walk(self.body) if target(e) in searches.last_rounds)

    def counters(self, loop: ir.For) -> list[ir.Variable]:
        """The counters of the loops that this one stands for, the outermost first."""
        return [each.target for each in self._nests.get(loop.target, [loop])]

    def is_uniform(self, loop: ir.For) -> bool:
        """Whether the launch alone decides the loop's rounds, so that all work-items agree."""
        return not self.sources.of(loop.start, loop.stop) and not escaping_labels(loop.body)

    def usual(self, body: ir.Body) -> ir.Body:
        """Leave out rare loops, the exact versions of loops, and the last rounds of searches."""
        return tuple(each for each in body if each not in self._fallbacks)

    def candidates(self, body: ir.Body, *, is_inner: bool) -> Iterator[ir.For]:
        """The loops to share: the outermost ones, or if `is_inner`, those inside them."""
        for statement in self.usual(body):
            if isinstance(statement, ir.If | ir.Block):
                for inner in bodies(statement):
                    yield from self.candidates(inner, is_inner=is_inner)
            elif isinstance(statement, ir.For):
                has_inner = any(self.candidates(statement.body, is_inner=False))
                if has_inner and (is_inner or _is_short(statement)) and self.is_uniform(statement):
                    yield from self.candidates(statement.body, is_inner=is_inner)
                elif not _is_short(statement):
                    yield statement


def _fallbacks(body: ir.Body) -> set[ir.Statement]:
    """The loops that are rare, or that run only if an index is bad and so have more checks."""
    fewest: dict[ir.Position | None, int] = {}
    found = set[ir.Statement]()
    for loop in (each for each in walk(body) if isinstance(each, ir.For)):
        checks = sum(isinstance(each, ir.Fail) for each in walk(loop.body))
        if loop.is_rare or checks > fewest.setdefault(loop.position, checks):
            found.add(loop)
    return found


def _is_short(loop: ir.For) -> bool:
    match loop.start, loop.stop:
        case ir.Constant(start), ir.Constant(stop):
            return (stop - start) / loop.step < SHORTEST_LOOP
    return False


def weight_of(steps: list[Step]) -> int:
    return sum(weight(each) for step in steps for each in walk(step.body))


class LoopSplit:
    """A loop's round, split into work for many threads and work for one.

    The variables that are not in `reductions` are `ordered`. One thread updates those, round after
    round, by the steps in `chain`. Other threads compute its `inputs` beforehand. If the loop
    stores running results, they also take its `outputs` afterwards, and do the `effects`.

    Creating this raises `ObstacleError` if the rounds cannot be shared.
    """

    def __init__(self, loop: ir.For, kernel: KernelLoops) -> None:
        self.loop, self.round = loop, (round := Round(loop, kernel.sources))
        self.effects = [step for step in round.steps if step.has_effect]
        _check_memory(loop, kernel, self.effects, has_checks=round.rerun in round.before)
        self._written = kernel.sources.written
        self._divide(find_reductions(round, may_reorder=kernel.may_reorder or loop.may_reorder))

    def with_only_alarms(self) -> "LoopSplit":
        """The split in which all is ordered but the flags that call for the exact version."""
        guards = (
            e
            for step in self.round.steps
            for e in step.body
            if getattr(e, "operation", 0) == "guard"
        )
        guarded = self.round.dependents(filter(None, map(target, guards)))
        alarms = [self.round.rerun, *(e for e, new in self.round.after.items() if new in guarded)]
        twin = copy(self)
        twin._divide([each for each in self.reductions if each.variables[0] in alarms])
        return twin

    def totals(self, kernel: KernelLoops) -> "LoopSplit | None":
        """The split of the loop without its effects, if all variables are then reductions.

        A running sum can be cut in parts: each begins with the total of those before it.
        """
        if not self.is_late or self.round.rerun in self.round.before:
            return None
        split = LoopSplit(replace(self.loop, body=_WithoutEffects().run(self.loop.body)), kernel)
        return None if split.ordered or split.round.rerun in split.round.before else split

    def without_inputs(self, values: list[ir.Variable]) -> "LoopSplit":
        """The split for threads that need not compute these inputs, since others do."""
        twin = copy(self)
        twin.inputs = [each for each in self.inputs if each not in values]
        return twin

    def shared_steps(self) -> list[Step]:
        """The steps that need no ordered variable: all but the chain and the late effects."""
        effects, news = (
            [] if self.is_late else self.effects,
            map(self.round.after.get, self.reduced),
        )
        reads = (each for step in effects for each in step.reads)
        return [*self.round.slice([*self.inputs, *filter(None, news), *reads]), *effects]

    def _divide(self, reductions: list[LoopReduction]) -> None:
        round, self.reductions = self.round, reductions
        self.reduced = [each for reduction in self.reductions for each in reduction.variables]
        self.ordered = [each for each in round.before if each not in self.reduced]
        olds, news = ([values[e] for e in self.ordered] for values in (round.before, round.after))
        on_chain = round.dependents(olds)
        steps = [step for step in round.slice(news) if on_chain.intersection(step.results)]
        read = {atom for step in steps for atom in step.reads}.union(news) - on_chain
        self.inputs = [e for step in round.steps for e in step.results if e in read]
        self.inputs = list(filter(self._is_costly, self.inputs))
        self.chain = round.slice(news, given=self.inputs)
        known = [*olds, *(each for step in steps for each in step.results)]
        read = {atom for step in self.with_sources(self.effects, known) for atom in step.reads}
        self.outputs = [each for each in known if each in read and isinstance(each, ir.Variable)]
        loads = (each for step in steps for each in walk(step.body) if isinstance(each, ir.Load))
        # Whether the effects must wait for the chain.
        self.is_late = bool(self.outputs) or any(e.buffer in self._written for e in loads)

    def empty(self, firsts: Partial) -> Partial:
        """The values of `reduced` with which a part starts, given those before the loop."""
        return self._for_each(lambda reduction, own: reduction.empty(own), firsts)

    def merged(self, builder: Builder, one: Partial, other: Partial) -> Partial:
        return self._for_each(lambda reduction, *own: reduction.merged(builder, *own), one, other)

    def _for_each(self, function: Callable[..., Partial], *partials: Partial) -> Partial:
        results: list[ir.Atom] = []
        for reduction in self.reductions:
            own = slice(len(results), len(results) + len(reduction.variables))
            results += function(reduction, *(each[own] for each in partials))
        return results

    def with_sources(self, steps: list[Step], given: Sequence[ir.Atom]) -> list[Step]:
        """The steps, after those that compute what they read."""
        return [*self.round.slice((e for step in steps for e in step.reads), given), *steps]

    def _is_costly(self, value: ir.Atom) -> bool:
        steps = self.round.slice([value])
        has_load = any(contains(step.body, ir.Load, ir.Repeating) for step in steps)
        return has_load or weight_of(steps) > _HEAVIEST_REPEATED


class _WithoutEffects(Rewriter):
    def rewrite(self, statement: ir.Statement) -> None:
        if not isinstance(statement, ir.Store | ir.Atomic):
            super().rewrite(statement)


def _check_memory(
    loop: ir.For, kernel: KernelLoops, effects: list[Step], *, has_checks: bool
) -> None:
    """Raise `ObstacleError` unless each round keeps to elements that no other round writes."""
    if scratch_buffers(kernel.body):
        raise ObstacleError("the kernel indexes a private array by a variable", loop)
    if any(step.results for step in effects):
        raise ObstacleError("it uses the result of an atomic, or of a loop that writes", loop)
    for buffer, accesses in accesses_by_buffer(loop.body).items():
        are_loads = [isinstance(each, ir.Load) for each in accesses]
        operations = {getattr(each, "operation", None) for each in accesses}
        if all(are_loads) or any(operations == {each} for each in COMBINATIONS):
            continue
        reads_first = are_loads == sorted(are_loads, reverse=True)
        is_own = all(_tells_apart(accesses, each, loop, kernel) for each in kernel.counters(loop))
        if not (is_own and reads_first and operations == {None}):
            reason = f"an element of `{buffer.name}` may be used again after a round has written it"
            raise ObstacleError(reason, accesses[-1])
        if has_checks and any(are_loads):
            raise ObstacleError(f"it updates `{buffer.name}`, and has a check", accesses[-1])


def _tells_apart(
    accesses: list[ir.Access], counter: ir.Variable, loop: ir.For, kernel: KernelLoops
) -> bool:
    """Whether the accesses share an index that moves with this counter, and with no other here."""
    loops = (each for each in walk([loop]) if isinstance(each, ir.For))
    others = {each for inner in loops for each in kernel.counters(inner)} - {counter}
    indices = zip(*(each.indices for each in accesses), strict=True)
    return any(
        len(set(atoms)) == 1 and steps.get(counter) and others.isdisjoint(steps)
        for atoms, steps in zip(indices, kernel.affine.steps(accesses[0]), strict=True)
    )
