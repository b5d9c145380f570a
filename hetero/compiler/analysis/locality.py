"""Estimates how far apart in memory two neighbouring work-items read and write."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from hetero.compiler.analysis.affine import Affine, Steps
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import bodies, operands
from hetero.compiler.ir.walk import target

_LINE = 64  # bytes in a cache line; a step of this many elements is certain to leave the line
_ROUNDS_OF_A_LOOP = 8


class Locality:
    """The estimate for one axis of a launch.

    It uses the exact step of an index where there is one, and otherwise guesses. It guides only
    choices that change no result, so a wrong guess costs speed at most.
    """

    def __init__(self, body: ir.Body, id: ir.Variable, affine: Affine) -> None:
        self._id, self._affine = id, affine
        # How much each value may differ between neighbours.
        self._guesses: Counter[ir.Atom] = Counter({id: 1})
        self._accesses: Counter[tuple[ir.Buffer, tuple[int, ...]]] = Counter()
        self._survey(body, 1)
        del self._affine, self._guesses  # they are large, and a `Locality` goes into the disk cache

    def traffic(self, sizes: Mapping[str, Any]) -> int:
        """Return the bytes that one more work-item brings into the cache, weighted by use."""
        return sum(weight * min(span, _LINE) for span, weight in self._spans(sizes))

    def reach(self, sizes: Mapping[str, Any]) -> int:
        """Return the distance in bytes between neighbours' accesses, weighted by use."""
        return sum(weight * span for span, weight in self._spans(sizes))

    def _spans(self, sizes: Mapping[str, Any]) -> list[tuple[int, int]]:
        """Return each access's distance between neighbours, and how often it is likely to run."""

        def span(buffer: ir.Buffer, steps: tuple[int, ...]) -> int:
            strides = (
                sizes[each.key] if isinstance(each, ir.Input) else 1 for each in buffer.strides
            )
            elements = sum(step * abs(each) for step, each in zip(steps, strides, strict=True))
            # One element that all work-items share costs about as much as consecutive elements.
            return int(max(elements, 1) * buffer.type.bits // 8)

        return [(span(*access), weight) for access, weight in self._accesses.items()]

    def _survey(self, body: ir.Body, weight: int) -> None:
        for statement in body:
            if isinstance(statement, ir.Access) and statement.buffer.space == "global":
                steps = tuple(map(self._distance, statement.indices, self._affine.steps(statement)))
                uses = 1 if isinstance(statement, ir.Load) else 2  # its line is written back too
                self._accesses[statement.buffer, steps] += weight * uses
            if result := target(statement):
                self._guesses[result] = max(self._guesses[result], self._guess(statement))
            is_loop = isinstance(statement, ir.For | ir.Loop)
            for inner in bodies(statement):
                self._survey(inner, weight * _ROUNDS_OF_A_LOOP if is_loop else weight)

    def _distance(self, index: ir.Atom, steps: Steps) -> int:
        step = steps.get(self._id, 0)
        return self._guesses[index] if step is None else min(abs(step), _LINE)

    def _guess(self, statement: ir.Statement) -> int:
        """Guess the size of a step that is not constant. `min(i + 1, n)` moves about like `i`."""
        atoms = [statement.start] if isinstance(statement, ir.For) else operands(statement)
        step = max((self._guesses[each] for each in atoms), default=0)
        if isinstance(statement, ir.Access):
            return _LINE if step else 0
        if isinstance(statement, ir.Assign) and statement.operation == "multiply":
            factor = next((each.value for each in atoms if isinstance(each, ir.Constant)), _LINE)
            return min(step * (math.ceil(abs(factor)) if abs(factor) < _LINE else _LINE), _LINE)
        return step
