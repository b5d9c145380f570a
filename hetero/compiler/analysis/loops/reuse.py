"""Finds the values that work-items share along axes of the launch, so that tiles can reuse them.

In `t += a[i, p] * b[p, j]`, all work-items of a row need the same `a[i, p]`, and all those of a
column the same `b[p, j]`. The rest of the loop's body plays no part.
"""

from collections.abc import Iterable, Iterator

from hetero.compiler.analysis.loops.reductions import Fold
from hetero.compiler.analysis.loops.rounds import ObstacleError, Round, Step
from hetero.compiler.analysis.loops.sharing import KernelLoops, LoopSplit
from hetero.compiler.analysis.loops.sources import STATE
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import bodies, operands
from hetero.compiler.ir.walk import contains, escaping_labels, scratch_buffers, target, walk

Ids = frozenset[ir.Variable]


def as_step(statement: ir.Statement) -> Step:
    statements = list(walk([statement]))
    results = tuple(dict.fromkeys(filter(None, map(target, statements))))
    reads = frozenset(atom for each in statements for atom in operands(each))
    return Step((statement,), reads, results)


Guards = tuple[tuple[ir.Atom, bool], ...]  # conditions, each with the value that it must have


def stageable_loads(
    kernel: KernelLoops, *, is_hopeful: bool = False
) -> Iterator[tuple[ir.Load, Guards]]:
    """The loads outside loops that any thread can do for a work-item, and their conditions.

    One that follows a check or an exit may rely on that, so it is left out. `is_hopeful` allows any
    condition, for code in which `a and b` is still a branch that a later pass will remove.
    """

    def visit(body: ir.Body, guards: Guards) -> Iterator[tuple[ir.Load, Guards]]:
        for each in body:
            if isinstance(each, ir.Load) and STATE not in kernel.sources.of(each.target):
                yield each, guards
            if isinstance(each, ir.If) and (
                is_hopeful or STATE not in kernel.sources.of(each.condition)
            ):
                yield from visit(each.body, (*guards, (each.condition, True)))
                yield from visit(each.otherwise, (*guards, (each.condition, False)))
            if contains([each], ir.Fail) or escaping_labels([each]):
                return

    return visit(kernel.body, ())


class Reuse:
    """A kernel as `head`, which only computes and ends with its last loop, and then `tail`.

    `rounds` has the innermost loops of the head on whose rounds all work-items agree. Creating this
    raises `ObstacleError` if several work-items cannot run the head together.
    """

    def __init__(self, kernel: KernelLoops, widest_counter: int = 64) -> None:
        self.widest_counter = widest_counter  # in bits, of a loop whose ends vary
        self.kernel, body = kernel, kernel.body
        self.guarded: ir.Body = ()  # the innermost arm that holds the loops, if they are in one
        if not self._has_loop(body := self._unguarded(body)):
            raise ObstacleError("it is short, and has been unrolled", None)
        end = 1 + max(place for place, each in enumerate(body) if self._has_loop([each]))
        self.head, self.tail = body[:end], body[end:]
        self.rounds: dict[ir.For, Round] = {}
        if scratch_buffers(body):
            raise ObstacleError("the kernel has a private array", body[end - 1])
        self._ids: dict[ir.Atom, Ids] = {id: frozenset([id]) for id in kernel.ids}
        steps = list(self._steps(self.head))
        while self._spread(steps):
            pass

    def _has_loop(self, body: Iterable[ir.Statement]) -> bool:
        return any(isinstance(each, ir.For) for each in self.kernel.usual(tuple(walk(body))))

    def _unguarded(self, body: ir.Body) -> ir.Body:
        """The code of a work-item that gets to the loops."""
        holders = [each for each in body if self._has_loop([each])]
        if len(holders) != 1 or not isinstance(branch := holders[0], ir.If):
            return body
        arms = [each for each in bodies(branch) if self._has_loop(each)]
        if len(arms) != 1:
            return body
        self.guarded, place = arms[0], body.index(branch)
        return (*body[:place], *self._unguarded(arms[0]), *body[place + 1 :])

    def ids_of(self, atoms: Iterable[ir.Atom]) -> Ids:
        """The ids on which any of the atoms depends."""
        return frozenset().union(*(self._ids.get(each, ()) for each in atoms))

    def loads(self, round: Round) -> list[Step]:
        """The steps of a round that load something new each time."""
        moving = round.dependents([round.loop.target, *round.before.values()])
        return [
            e for e in round.steps if contains(e.body, ir.Load) and moving.intersection(e.reads)
        ]

    def sides(self) -> tuple[Ids, Ids] | None:
        """Two sets of ids, such that every load in the loops is shared along one of them."""
        uses = [self.ids_of(e.reads) for round in self.rounds.values() for e in self.loads(round)]
        for one in uses:
            for other in uses:
                pair = (one - other, other - one)
                if all(pair) and not any(each & pair[0] and each & pair[1] for each in uses):
                    return pair
        return None

    def shared_values(self, round: Round, own: Ids, other: Ids) -> list[ir.Variable]:
        """The last values of a round that come from loads, and depend on `own` but not `other`."""
        on_chain, found = round.dependents(round.before.values()), []
        loaded = round.dependents(each for step in self.loads(round) for each in step.results)
        for value in (each for step in round.steps for each in step.results):
            ids = self.ids_of([value])
            if value in loaded - on_chain and ids & own and not ids & other:
                found += [value] if self._is_pure(round.slice([value]), own) else []
        rest = [step for step in round.steps if not set(found).issuperset(step.results)]
        read = {atom for step in rest for atom in step.reads}.union(round.after.values())
        return [each for each in found if each in read]

    def only_split(self) -> LoopSplit | None:
        """The head's one loop, if it ends the head, and all its variables are sums or the like."""
        loop = self.head[-1]
        if not (isinstance(loop, ir.For) and list(self.rounds) == [loop]):
            return None
        if self.guarded or not self.kernel.is_uniform(loop):
            return None
        split = LoopSplit(loop, self.kernel)
        are_folds = all(isinstance(each, Fold) for each in split.reductions)
        return split if are_folds and split.reduced and not split.ordered else None

    def _is_pure(self, steps: list[Step], own: Ids) -> bool:
        """Whether a thread can do the steps for any of these ids."""
        sources, made = self.kernel.sources, {each for step in steps for each in step.results}
        outer = [e for step in steps for e in step.reads - made if self.ids_of([e]) & own]
        loads = (each for step in steps for each in walk(step.body) if isinstance(each, ir.Load))
        return STATE not in sources.of(*outer) and all(map(sources.is_constant_load, loads))

    def _steps(self, body: ir.Body) -> Iterator[Step]:
        for statement in body:
            if not contains([statement], ir.For):
                if contains([statement], ir.Store, ir.Atomic, ir.Print):
                    raise ObstacleError("the kernel writes before its last loop ends", statement)
                yield as_step(statement)
            elif not isinstance(statement, ir.For):
                raise ObstacleError(
                    "it has a check, can end early, or is beside another in a branch",
                    statement,
                )
            elif not (self.kernel.is_uniform(statement) or self._has_common_rounds(statement)):
                reason = "can end early" if escaping_labels(statement.body) else "varies in length"
                raise ObstacleError(f"it {reason}", statement)
            elif contains(statement.body, ir.For):
                yield from self._steps(statement.body)
            else:
                yield from self._of_round(statement)

    def _has_common_rounds(self, loop: ir.For) -> bool:
        """Whether neighbours are likely to share most rounds, as they do in `range(i + 1)`."""
        is_plain = loop.step == 1 and loop.target.type.bits <= self.widest_counter
        is_plain = is_plain and not (self.guarded or contains(loop.body, ir.For))
        sources = self.kernel.sources.of(loop.start, loop.stop)
        return is_plain and sources <= set(self.kernel.ids) and not escaping_labels(loop.body)

    def _of_round(self, loop: ir.For) -> Iterator[Step]:
        round = self.rounds[loop] = Round(loop, self.kernel.sources)
        if round.rerun in round.before or any(step.has_effect for step in round.steps):
            raise ObstacleError("it writes to an array, or has a check", loop)
        yield from round.steps
        for variable, old in round.before.items():
            yield Step((), frozenset([round.after[variable], loop.start, loop.stop]), (variable,))
            yield Step((), frozenset([variable]), (old,))

    def _spread(self, steps: list[Step]) -> bool:
        """Give each result the ids of what it is computed from. Returns whether any has changed."""
        before = dict(self._ids)
        for step in steps:
            kept = (each for each in step.results if each.mutable)
            self._ids |= dict.fromkeys(step.results, self.ids_of([*step.reads, *kept]))
        return self._ids != before
