"""Monotonicity analysis: finds the variables that a loop moves in only one direction.

After `k = 0`, a loop whose only change to `k` is `k += 1` never makes it negative.
"""

from collections import defaultdict

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.types import INT64
from hetero.compiler.ir.walk import walk

# A count that starts below 2**62 and takes steps of at most 2**10 would need over 2**51 rounds to
# wrap, so the analysis takes it that it never does.
FARTHEST_START = 2**62
_LONGEST_STEP = 2**10
_LONGEST_CHAIN = 24

UP, DOWN, TO_ZERO, ANY_WAY = "up", "down", "towards zero", "any way"
TO_COUNTER = "to the loop's counter"


class Trends:
    """The directions in which one loop's body moves its variables."""

    def __init__(self, body: ir.Body, counter: ir.Variable | None = None) -> None:
        self._counter = counter
        self._assignments: dict[ir.Atom, list[ir.Assign]] = defaultdict(list)
        for each in walk(body):
            if isinstance(each, ir.Assign):
                self._assignments[each.target].append(each)

    def of(self, variable: ir.Variable) -> str:
        """Return the direction in which all assignments move the variable, or else ANY_WAY."""
        moves: set[str] = set()
        seen: set[ir.Atom] = {variable}
        waiting = list(self._assignments[variable]) if variable.type == INT64 else []
        while waiting and len(seen) < _LONGEST_CHAIN:
            move, source = _move(waiting.pop())
            moves.add(move)
            if source is self._counter:
                moves.add(TO_COUNTER)
                continue
            # Any other mutable variable may have brought a value in from before the loop.
            is_carried = source.mutable and not getattr(source, "is_join", False)
            if source not in seen:
                if is_carried or not self._assignments[source]:
                    return ANY_WAY
                seen.add(source)
                waiting += self._assignments[source]
        moves.discard("")
        return moves.pop() if len(moves) == 1 and not waiting else ANY_WAY


def _move(statement: ir.Assign) -> tuple[str, ir.Atom]:
    """Return a direction, and the operand that it moves. A copy has the direction "" instead."""
    match statement.operation, statement.operands:
        case "copy", (source,):
            return "", source
        case "floor_divide" | "right_shift", (source, ir.Constant(by)) if by > 0:
            return TO_ZERO, source
        case "add" | "subtract", (source, ir.Constant(by)) if abs(by) <= _LONGEST_STEP:
            return UP if (by > 0) == (statement.operation == "add") else DOWN, source
    return ANY_WAY, statement.target
