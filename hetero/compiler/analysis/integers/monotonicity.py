"""Which way a loop moves a variable, where it only ever moves it one way."""

from collections import defaultdict

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.types import INT64
from hetero.compiler.ir.walk import walk

# With steps this short, no computer lives to see a count from 2**62 wrap round.
FARTHEST_START = 2**62
_LONGEST_STEP = 2**10
_LONGEST_CHAIN = 24

UP, DOWN, TO_ZERO, ANY_WAY = "up", "down", "towards zero", "any way"


class Trends:
    def __init__(self, body: ir.Body) -> None:
        self._assignments: dict[ir.Atom, list[ir.Assign]] = defaultdict(list)
        for each in walk(body):
            if isinstance(each, ir.Assign):
                self._assignments[each.target].append(each)

    def of(self, variable: ir.Variable) -> str:
        moves: set[str] = set()
        seen: set[ir.Atom] = {variable}
        waiting = list(self._assignments[variable]) if variable.type == INT64 else []
        while waiting and len(seen) < _LONGEST_CHAIN:
            move, source = _move(waiting.pop())
            moves.add(move)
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
    """How it changes which operand."""
    match statement.operation, statement.operands:
        case "copy", (source,):
            return "", source
        case "floor_divide" | "right_shift", (source, ir.Constant(by)) if by > 0:
            return TO_ZERO, source
        case "add" | "subtract", (source, ir.Constant(by)) if abs(by) <= _LONGEST_STEP:
            return UP if (by > 0) == (statement.operation == "add") else DOWN, source
    return ANY_WAY, statement.target
