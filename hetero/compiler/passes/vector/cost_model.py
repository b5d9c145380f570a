"""The vectoriser's cost model: a guess at whether SIMD lanes would make a body faster."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from hetero.compiler.analysis.cost import weight
from hetero.compiler.analysis.uniformity import Uniformity
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import bodies
from hetero.compiler.ir.operations import DIVISIONS
from hetero.compiler.ir.types import BOOL, INT64
from hetero.compiler.passes.loops.row_unrolling import can_unroll
from hetero.compiler.passes.vector.lane_memory import is_combinable

LONGEST_SHUFFLED_STEP = 4  # with a longer step, a gather beats a wide load and a shuffle
_LONGEST_STEP = 32  # accesses with a longer step are never merged
_LONGEST_CHEAP_STEP, _WIDE_SHUFFLE = 9, -3
_ROUNDS_OF_A_LOOP = 16
_GATHER, _IDLE_DIVISIONS = -3, -16
_CHAIN = 3  # how long a scalar loop that carries a float waits in each round


def is_contiguous(step: int | None) -> bool:
    return step is not None and -1 <= step <= _LONGEST_STEP and step != 0


class CostModel(NamedTuple):
    uniformity: Uniformity
    merges_rows: bool  # whether the target can load a short row for each lane

    def of(self, body: ir.Body, known: Mapping[ir.Statement, int] = {}) -> float:
        """Roughly the time that lanes would save on each work-item. A loss is negative.

        `known` has the figures for statements that were judged already.
        """
        gain = 0.0
        counts = Counter((type(each), each.buffer) for each in body if isinstance(each, ir.Access))
        for statement in body:
            if isinstance(statement, ir.Print):
                return -float("inf")
            if ir.is_rare(statement):
                continue
            if statement in known:
                gain += known[statement]
            elif isinstance(statement, ir.Access):
                gain += self._of_access(statement, counts[type(statement), statement.buffer])
            elif isinstance(statement, ir.Assign):
                gain += self._of_arithmetic(statement)
            elif isinstance(statement, ir.For | ir.Loop):
                gain += _ROUNDS_OF_A_LOOP * self._of_round(statement)
            else:
                gain += sum(map(self.of, bodies(statement)))
        return gain + self._of_wide_rows(body, counts)

    def _of_wide_rows(self, body: ir.Body, counts: Counter[tuple[type, ir.Buffer]]) -> int:
        """Rows such as those of 4 by 4 matrices take many shuffles to get into lanes and out.

        If they are both read and written, scalar code can use SIMD along each row instead.
        """
        wide = [
            type(each)
            for each in body
            if isinstance(each, ir.Load | ir.Store)
            if _LONGEST_CHEAP_STEP
            < (self.uniformity.step(each.indices[0]) or 0)
            <= counts[type(each), each.buffer]
        ]
        return _WIDE_SHUFFLE * len(wide) if self.merges_rows and len(set(wide)) == 2 else 0

    def _of_round(self, loop: ir.For | ir.Loop) -> float:
        """The gain in one round of a loop.

        LLVM can vectorise a scalar loop along a row by itself, so lanes gain nothing there. But it
        cannot if the loop carries a float, whose sums must keep their order.
        """
        walks = self._along_rows(loop) if isinstance(loop, ir.For) else []
        if walks and any(each.type.is_float for each in loop.carried):
            return _CHAIN + self.of(loop.body, dict.fromkeys(walks, -1))
        return self.of(loop.body, dict.fromkeys(walks, _GATHER))

    def _of_arithmetic(self, statement: ir.Assign) -> float:
        if statement.operation in DIVISIONS and self.uniformity.step(statement.target) != 0:
            # No SIMD unit divides integers, and lanes that are switched off take their turn too.
            is_slow = not isinstance(statement.operands[1], ir.Constant)
            return _IDLE_DIVISIONS if is_slow and statement in self.uniformity.causes else -1
        is_bookkeeping = statement.target.type in (BOOL, INT64)  # few of these fit in a register
        is_free = statement.cannot_wrap or statement.operation in DIVISIONS
        return 0 if is_free else weight(statement) / (4 if is_bookkeeping else 1)

    def _of_access(self, access: ir.Access, count: int) -> int:
        """The gain from doing one load, store or atomic in lanes.

        `count` is how many accesses of the same kind the body makes to this buffer. It matters
        because neighbouring ones may be merged.
        """
        step, is_store = self.uniformity.step(access.indices[0]), isinstance(access, ir.Store)
        if isinstance(access, ir.Atomic):
            return 2 if step == 0 and is_combinable(access) else -4
        if step and step > max(1 if is_store else LONGEST_SHUFFLED_STEP, count):
            step = None
        if access.buffer.space == "private":
            is_dense = step == 0
        else:
            is_shared = not is_store or access.buffer.space == "local"
            is_dense = (step == 0 and is_shared) or is_contiguous(step)
        return 1 if is_dense else _GATHER * (1 + is_store)

    def _along_rows(self, loop: ir.For) -> list[ir.Statement]:
        """The loop's gathers and scatters that `unroll_rows` will turn into wider accesses."""
        if not (self.merges_rows and can_unroll(loop)) or loop in self.uniformity.causes:
            return []
        by_round = Uniformity(loop.body, {loop.target: 1})
        return [
            each
            for each in loop.body
            if isinstance(each, ir.Access)
            and each.buffer.space == "global"
            and self.uniformity.step(each.indices[0]) is None
            and by_round.step(each.indices[0]) == 1
        ]
