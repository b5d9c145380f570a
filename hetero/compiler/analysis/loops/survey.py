"""Sums up a kernel's loops and accesses in small values, from which a schedule is chosen."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from hetero.caching import cached_property
from hetero.compiler.analysis import cost
from hetero.compiler.analysis.integers.assumptions import SMALL, Assumptions
from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.analysis.integers.symbolic import Formula, floor_divided, formula, symbol
from hetero.compiler.analysis.loops.nests import jammable
from hetero.compiler.analysis.loops.reuse import Reuse, stageable_loads
from hetero.compiler.analysis.loops.rounds import ObstacleError
from hetero.compiler.analysis.loops.sharing import KernelLoops, LoopSplit, weight_of
from hetero.compiler.analysis.loops.sources import DATA, STATE, Sources
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.types import FLOAT64
from hetero.compiler.ir.walk import contains, walk
from hetero.compiler.schedule import Obstacle, Sizes
from hetero.compiler.target import Target

FAR = 2**40  # elements; the distance between two accesses that are not a known step apart
_GUESSED_ROUNDS = 32  # of a loop whose length depends on data, unless an array shows more
_MOST_LIKELY_ROUNDS = 2**30


class Touch(NamedTuple):
    """One access to an argument, and how its indices move."""

    is_load: bool
    itemsize: int
    strides: tuple[ir.Atom, ...]
    along_axes: tuple[tuple[int | None, ...], ...]  # the step of each index, for each id
    along_loop: tuple[int | None, ...]

    def distance(self, axis: int | None, sizes: Sizes) -> int:
        """The elements from one work-item's access to the next one's; for None, one round's."""
        steps = self.along_loop if axis is None else self.along_axes[axis]
        if None in steps:
            return FAR
        strides = (sizes[each.key] if isinstance(each, ir.Input) else 1 for each in self.strides)
        return abs(sum((step or 0) * stride for step, stride in zip(steps, strides, strict=True)))


class LoopFacts(NamedTuple):
    """What is known of one loop that threads might share."""

    rounds: Formula  # the most that one work-item does
    # For a loop whose ends come from data: the length of an array that it goes through, and the
    # axes of the launch on which its ends depend.
    data: tuple[Formula, tuple[int, ...]] | None
    repeats: Formula  # how often the loops round it run it
    weight: Formula  # the operations in a round
    statements: int
    touches: tuple[Touch, ...]  # the accesses that move from round to round
    chain: int  # the operations in a round that must be done in order
    is_late: bool  # it stores running results
    is_scan: bool  # and those are sums or the like, so it can be cut in parts
    has_common_atomics: bool  # it updates elements that other work-items may update too
    position: ir.Position | None  # The parts of a search have the same one.
    obstacle: Obstacle | None


class SharedLoops(NamedTuple):
    """The loops that would be shared, and the operations that a work-item does outside them."""

    loops: tuple[LoopFacts, ...]
    rest: Formula


class ReuseFacts(NamedTuple):
    """What is known of a kernel whose loops load values that are shared along two sides."""

    sides: tuple[tuple[int, ...], tuple[int, ...]]
    rounds: Formula  # of its longest innermost loop
    weight: int  # the operations in a round that no other work-item shares
    words: int  # the registers that a work-item needs for its variables
    shared_bytes: int  # of the values that one side shares in a round
    is_wide: bool  # its variables have 64 bits, whose arithmetic takes twice as long
    statements: int  # outside those loops
    can_split: bool
    touches: tuple[Touch, ...]


class Survey:
    """All that the choice of a schedule needs to know. It holds no statements, so it is small."""

    def __init__(self, function: ir.Function, precision: str, target: Target) -> None:
        kernel = KernelLoops(function.body, function.axes, precision, target)
        surveyor = _Surveyor(function, kernel)
        self.conditions = kernel.conditions
        self.outer, self.inner = (surveyor.sharing(is_inner=each) for each in (False, True))
        self.reuse = surveyor.reuse() if len(function.axes) > 1 else None
        self.jam = surveyor.jam()
        self.loads = tuple(
            surveyor.touches(tuple(e for e, _ in stageable_loads(kernel, is_hopeful=True)), None)
        )
        self.stores = tuple(e for e in surveyor.touches(kernel.body, None) if not e.is_load)
        self.scattered = surveyor.scattered()
        loops = (each for each in walk(kernel.body) if isinstance(each, ir.Loop))
        reason = "threads do not share the loop, because its rounds cannot be counted beforehand"
        self.uncounted = [Obstacle(reason, e.position) for e in loops if contains(e.body, ir.Load)]

    def suits(self, sizes: Sizes) -> bool:
        return all(each.at(sizes) >= 0 for each in self.conditions)


class _Surveyor:
    def __init__(self, function: ir.Function, kernel: KernelLoops) -> None:
        self.kernel, self.function = kernel, function

    @cached_property
    def ranges(self) -> Ranges:
        return Ranges(replace(self.function, body=self.kernel.body), Assumptions(allowed=True))

    def touches(self, body: ir.Body, loop: ir.For | None) -> Iterator[Touch]:
        counters = self.kernel.counters(loop) if loop else []
        for each in walk(body):
            if isinstance(each, ir.Access) and each.buffer.space == "global":
                steps = self.kernel.affine.steps(each)
                if loop and not any(counter in one for one in steps for counter in counters):
                    continue
                *along_axes, along_loop = (
                    tuple(one.get(variable, 0) for one in steps)
                    for variable in (*self.kernel.ids, *(counters[-1:] or [STATE]))
                )
                buffer, is_load = each.buffer, isinstance(each, ir.Load)
                yield Touch(
                    is_load, buffer.type.bits // 8, buffer.strides, tuple(along_axes), along_loop
                )

    def sharing(self, *, is_inner: bool) -> SharedLoops:
        loops = list(self.kernel.candidates(self.kernel.body, is_inner=is_inner))
        facts, rest = [], formula(0)

        def visit(body: ir.Body, repeats: Formula) -> None:
            nonlocal rest
            for each in self.kernel.usual(body):
                if isinstance(each, ir.For) and each in loops:
                    facts.append(self._facts(each, repeats))
                    continue
                rest += repeats * cost.weight(each)
                for inner in ir.bodies(each):
                    visit(inner, repeats * self._rounds(each))

        if loops:
            visit(self.kernel.body, formula(1))
        return SharedLoops(tuple(facts), rest)

    def _rounds(self, statement: ir.Statement) -> Formula:
        if not isinstance(statement, ir.For) or statement not in self.ranges.facts_at:
            return formula(_GUESSED_ROUNDS if isinstance(statement, ir.Repeating) else 1)
        start, stop = map(self.kernel.sources.polynomial, (statement.start, statement.stop))
        if start is not None and stop is not None:
            return floor_divided(
                stop - start if statement.step > 0 else start - stop, formula(abs(statement.step))
            )
        length = self.ranges.formula(statement.stop) - self.ranges.formula(statement.start)
        facts = self.ranges.facts_at[statement]
        most = facts.interval(length if statement.step > 0 else -length).high
        if most.evaluate(SMALL) >= _MOST_LIKELY_ROUNDS:
            return formula(_GUESSED_ROUNDS)
        return floor_divided(most, formula(abs(statement.step)))

    def _facts(self, loop: ir.For, repeats: Formula) -> LoopFacts:
        chain, is_late, is_scan, obstacle = 0, False, False, None
        try:
            split = LoopSplit(loop, self.kernel)
            chain, is_late = weight_of(split.chain) + bool(split.ordered), split.is_late
            is_scan = split.totals(self.kernel) is not None
            self._check_gain(split)
        except ObstacleError as error:
            obstacle = error.obstacle
        weight, touches = (
            cost.operations(loop.body, self.ranges),
            tuple(self.touches(loop.body, loop)),
        )
        return LoopFacts(
            self._rounds(loop),
            self._data(loop),
            repeats,
            weight,
            len(list(walk(loop.body))),
            touches,
            chain,
            is_late,
            is_scan,
            self._has_common_atomics(loop),
            loop.position,
            obstacle,
        )

    def _check_gain(self, split: LoopSplit) -> None:
        if split.ordered and not (split.inputs or split.effects or split.reduced):
            raise ObstacleError("all of a round depends on the round before", split.loop)

    def _has_common_atomics(self, loop: ir.For) -> bool:
        atomics = (each for each in walk(loop.body) if isinstance(each, ir.Atomic))
        steps = map(self.kernel.affine.steps, atomics)
        return not all(any(e.get(id) for e in each for id in self.kernel.ids) for each in steps)

    def _data(self, loop: ir.For) -> tuple[Formula, tuple[int, ...]] | None:
        sources = self.kernel.sources.of(loop.start, loop.stop)
        if sources.isdisjoint([DATA, STATE]):
            return None
        axes = [n for n, id in enumerate(self.kernel.ids) if id in sources or STATE in sources]
        for each in (each for each in walk(loop.body) if isinstance(each, ir.Access)):
            for index, length in zip(each.indices, each.buffer.shape, strict=False):
                if loop.target in (own := self.kernel.sources.of(index)) and isinstance(
                    length, ir.Input
                ):
                    return symbol(length), tuple(axes) * (not own.isdisjoint([DATA, STATE]))
        return None

    def scattered(self) -> list[Formula]:
        """The bytes in each array that gets atomics, unless some atomic's place is fixed."""
        atomics = [each for each in walk(self.kernel.body) if isinstance(each, ir.Atomic)]
        if not all(self.kernel.sources.of(*each.indices) for each in atomics):
            return []
        lengths = (
            [*map(self.kernel.sources.polynomial, e.buffer.shape), formula(e.buffer.type.bits // 8)]
            for e in atomics
        )
        return [reduce(Formula.__mul__, filter(None, each)) for each in lengths]

    def jam(self) -> tuple[Formula, int] | None:
        """The rounds of the outer loop that could be jammed, and the weight of its inner loop."""
        body = self.function.body
        sources = Sources(body, self.kernel.ids)
        for loop in (each for each in walk(body) if isinstance(each, ir.For)):
            if parts := jammable(loop, sources):
                start, stop = map(sources.polynomial, (loop.start, loop.stop))
                assert start is not None and stop is not None
                return stop - start, sum(map(cost.weight, walk(parts.inner.body)))
        return None

    def reuse(self) -> ReuseFacts | Obstacle | None:
        """The facts for tiles, or what rules them out although loads are shared."""
        if not self._has_shared_loads():
            return None
        try:
            reuse = Reuse(self.kernel)
        except ObstacleError as error:
            return Obstacle(f"the loop is not tiled, because {error.reason}", error.position)
        if not (sides := reuse.sides()):
            return None
        rounds = list(reuse.rounds.values())
        values = [[reuse.shared_values(e, *pair) for e in rounds] for pair in (sides, sides[::-1])]
        if not all(map(any, values)):
            return None

        def is_own(atoms: tuple[ir.Variable, ...]) -> bool:
            return all(reuse.ids_of(atoms) & side for side in sides)

        longest = max((self._rounds(each.loop) for each in rounds), key=lambda e: e.evaluate(SMALL))
        variables = {each for round in rounds for each in round.before if is_own((each,))}
        rows, columns = (tuple(n for n, id in enumerate(self.kernel.ids) if id in e) for e in sides)
        return ReuseFacts(
            (rows, columns),
            longest,
            weight=max(weight_of([e for e in one.steps if is_own(e.results)]) for one in rounds),
            words=sum(max(each.type.bits // 32, 1) for each in variables),
            shared_bytes=max(sum(e.type.bits // 8 for e in one) for side in values for one in side),
            is_wide=any(each.type == FLOAT64 for each in variables),
            statements=len([*walk(self.kernel.body)])
            - sum(len([*walk(e.loop.body)]) for e in rounds),
            can_split=reuse.only_split() is not None,
            touches=tuple(each for one in rounds for each in self.touches(one.loop.body, one.loop)),
        )

    def _has_shared_loads(self) -> bool:
        """Whether some loop has two loads that each depend on an id which the other does not."""
        for loop in (each for each in walk(self.kernel.body) if isinstance(each, ir.For)):
            if not contains(loop.body, ir.For):
                loads = (each for each in self.touches(loop.body, loop) if each.is_load)
                axes = [{n for n, e in enumerate(one.along_axes) if set(e) != {0}} for one in loads]
                if any(one - other and other - one for one in axes for other in axes):
                    return True
        return False
