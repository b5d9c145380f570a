"""Estimates how much one work-item does, counted in simple operations such as an addition."""

import math
from collections.abc import Iterable
from itertools import product

from hetero.compiler.analysis.integers.assumptions import SMALL
from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.analysis.integers.symbolic import Formula, floor_divided, formula, greatest
from hetero.compiler.analysis.integers.transfer import looser_ends
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import bodies
from hetero.compiler.ir.operations import OPERATIONS
from hetero.compiler.ir.walk import contains, escaping_labels, walk

_GUESSED_ROUNDS = 256  # for a loop whose length depends on data
_MOST_LIKELY_ROUNDS = 2**30


def weight(statement: ir.Statement) -> int:
    """Return the cost of one statement, without the statements inside it."""
    if isinstance(statement, ir.Assign):
        return OPERATIONS[statement.operation].cost
    if isinstance(statement, ir.Atomic | ir.Collective):
        return 8
    return 2 if isinstance(statement, ir.Access) else 0


def operations(body: ir.Body, ranges: Ranges) -> Formula:
    """Return the cost of a body, as a formula in the launch's inputs.

    Both sides of a branch count, because SIMD lanes may have to run both.
    """
    simple, loops = 0, formula(0)
    for statement in body:
        if statement in ranges.facts_at:
            simple += weight(statement)
            for inner in bodies(statement):
                loops += operations(inner, ranges) * _rounds(statement, ranges)
    return loops + simple


def is_countable(body: ir.Body, ranges: Ranges) -> bool:
    """Return whether `operations` is close to the true count.

    That needs every loop to run to its end, for a number of rounds that the launch fixes.
    """
    loops = [each for each in body if contains([each], ir.For, ir.Loop)]
    return not (loops and escaping_labels(body)) and all(
        isinstance(each, ir.For)
        and each in ranges.facts_at
        and _length(each, ranges).is_fixed
        and not escaping_labels(each.body)
        and is_countable(each.body, ranges)
        for each in loops
    )


def is_bounded(body: ir.Body, ranges: Ranges) -> bool:
    """Return whether `operations` is an upper bound, because it guesses no loop's length."""
    reached = (each for each in walk(body) if each in ranges.facts_at)
    return all(_most_rounds(each, ranges) is not None for each in reached)


def most_atomics(body: ir.Body, buffers: frozenset[ir.Buffer]) -> float:
    """Return the most atomics that one work-item can make on these arrays; inf if in a loop."""

    def count(statements: Iterable[ir.Statement]) -> int:
        return sum(
            isinstance(each, ir.Atomic) and each.buffer in buffers for each in walk(statements)
        )

    loops = [each for each in walk(body) if isinstance(each, ir.For | ir.Loop)]
    return math.inf if count(loops) else count(body)


def _length(loop: ir.For, ranges: Ranges) -> Formula:
    return ranges.formula(loop.stop) - ranges.formula(loop.start)


def _rounds(statement: ir.Statement, ranges: Ranges) -> Formula:
    most = _most_rounds(statement, ranges)
    return formula(1 if ir.is_rare(statement) else _GUESSED_ROUNDS) if most is None else most


def _most_rounds(statement: ir.Statement, ranges: Ranges) -> Formula | None:
    """Return the most times that a statement runs its body, or None if data decides that."""
    if not isinstance(statement, ir.For) or statement.is_rare:
        return None if isinstance(statement, ir.Repeating) else formula(1)
    low, high = map(
        ranges.formula, (statement.start, statement.stop)[:: 1 if statement.step > 0 else -1]
    )
    # `range(max(i - r, 0), min(i + r, n))` is no longer than it would be without its clamps.
    unclamped = product(looser_ends(low, "maximum"), looser_ends(high, "minimum"))
    distances = (last - first for first, last in unclamped if not first.is_fixed)
    distance = next((each for each in distances if each.is_fixed), high - low)
    longest = ranges.facts_at[statement].interval(distance).high
    if longest.evaluate(SMALL) >= _MOST_LIKELY_ROUNDS:
        return None
    if abs(statement.step) > 1:
        longest = floor_divided(longest, formula(abs(statement.step))) + 1
    return greatest(longest, formula(0))
