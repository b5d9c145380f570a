"""Finds the loops in a work-item whose rounds could be work-items themselves.

    for j in range(m):
        out[i, j] = 0
    for p in range(n):
        for j in range(m):
            out[i, j] += a[i, p] * b[p, j]

Here each `j` has elements of `out` to itself, and no variable goes from one `j` to another. So the
whole kernel can be done for one `j` at a time, in any order.
"""

from collections import defaultdict
from collections.abc import Iterator

from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.analysis.integers.symbolic import Formula
from hetero.compiler.analysis.loops.sources import DATA, Sources
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import bodies
from hetero.compiler.ir.operations import COMBINATIONS
from hetero.compiler.ir.walk import contains, escaping_labels, scratch_buffers, target, walk


def parallel_loops(function: ir.Function, ranges: Ranges) -> list[ir.For]:
    """Return loops that hold all the kernel's writes, and that one new id could stand for.

    That is right only in a launch in which they all have the same ends. Every other loop is inside
    one of them or round one, since it would be repeated for each value of that id.
    """
    body = function.body
    can_fail = any(each.may_fail for each in ranges.verdicts.values()) or any(
        isinstance(each, ir.Fail) and each in ranges.facts_at for each in walk(body)
    )
    if function.group or can_fail or scratch_buffers(body) or contains(body, ir.Print):
        return []
    finder = _ParallelFinder(function, ranges)
    return next(filter(finder.are_enough, finder.choices()), [])


def _nested(body: ir.Body, around: tuple[ir.For, ...]) -> Iterator[tuple[ir.Access, list[ir.For]]]:
    for statement in body:
        if isinstance(statement, ir.Access):
            yield statement, list(around)
        loops = (*around, statement) if isinstance(statement, ir.For) else around
        for inner in bodies(statement):
            yield from _nested(inner, loops)


class _ParallelFinder:
    def __init__(self, function: ir.Function, ranges: Ranges) -> None:
        self._ranges, self._body = ranges, function.body
        self._sources = Sources(function.body, [axis.id for axis in function.axes])
        # For each written array, its accesses with the loops round them, the outermost first.
        self._accesses = defaultdict[ir.Buffer, dict[ir.Access, list[ir.For]]](dict)
        for access, loops in _nested(function.body, ()):
            if access.buffer in self._sources.written and access in ranges.facts_at:
                self._accesses[access.buffer][access] = list(filter(self._is_regular, loops))

    def choices(self) -> Iterator[list[ir.For]]:
        """Start from each loop round the first write, and find a loop for every other access."""
        firsts = (loops for each in self._accesses.values() for loops in each.values())
        for first in next(firsts, []):
            found = [first]
            for accesses in self._accesses.values():
                options = [*self._by_index(accesses), *self._for_atomics(accesses)]
                if not options:
                    break
                found += max(options, key=lambda loops: len({*loops} & {*found}))
            else:
                yield list(dict.fromkeys(found))

    def are_enough(self, loops: list[ir.For]) -> bool:
        inside = [each for loop in loops for each in walk(loop.body)]
        others = {each for each in walk(self._body) if isinstance(each, ir.Repeating)}
        return {*loops}.isdisjoint(inside) and all(
            any(each in loops for each in walk([other])) for other in others - {*inside}
        )

    def _is_regular(self, loop: ir.For) -> bool:
        """Whether the launch fixes its ends, and no variable comes out of a round."""
        if loop.step != 1 or loop not in self._ranges.facts_at or escaping_labels(loop.body):
            return False
        assigned = set(map(target, walk(loop.body)))
        is_closed = not loop.carried and assigned.isdisjoint(self._sources.outside(loop))
        return is_closed and all(self._ranges.formula(e).is_fixed for e in (loop.start, loop.stop))

    def _by_index(self, accesses: dict[ir.Access, list[ir.For]]) -> Iterator[list[ir.For]]:
        """For each axis on which a counter divides up the array, the loop of each access."""
        for axis in range(len(next(iter(accesses)).indices)):
            places = [self._place(each, axis, loops) for each, loops in accesses.items()]
            found = list(filter(None, places))
            if len(found) == len(places) and len({each[1:] for each in found}) == 1:
                yield [loop for loop, _, _ in found]

    def _place(
        self, access: ir.Access, axis: int, loops: list[ir.For]
    ) -> tuple[ir.For, Formula, Formula] | None:
        """An index as `counter * step + rest`, if the rest is the same in all of a work-item."""
        index = self._ranges.formula(access.indices[axis])
        for loop in loops:
            step, rest = index.split(self._ranges.factor(loop.target))
            if step.value and all(e in self._ranges.ids for e in rest.symbols() if e.is_local):
                return loop, step, rest
        return None

    def _for_atomics(self, accesses: dict[ir.Access, list[ir.For]]) -> Iterator[list[ir.For]]:
        """Updates at places that data chooses can go in any order, as a histogram's can."""
        operations = {getattr(each, "operation", None) for each in accesses}
        if len(operations) == 1 and operations <= {*COMBINATIONS} and all(accesses.values()):
            loaded = self._loaded()
            if all(not target(e) and not loaded.isdisjoint(e.indices) for e in accesses):
                yield [loops[0] for loops in accesses.values()]

    def _loaded(self) -> set[ir.Atom]:
        checks = (each for each in walk(self._body) if isinstance(each, ir.Index))
        return {each.target for each in checks if DATA in self._sources.of(each.index)}
