"""Runs neighbouring work-items together, one in each SIMD lane.

A value that they all share stays scalar. So does an index that grows evenly from one to the next,
and its access becomes contiguous. Where they disagree on a branch, both arms run, each under a mask
of the lanes that take it.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from hetero.compiler.analysis.spinning import may_wait_for_others
from hetero.compiler.analysis.uniformity import Uniformity
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import freeze, integer
from hetero.compiler.ir.operations import DIVISIONS
from hetero.compiler.ir.types import BOOL, INT64
from hetero.compiler.ir.walk import (
    AnyStatement,
    clone,
    escaping_labels,
    walk,
    with_bodies,
    with_operands,
)
from hetero.compiler.passes.loops.partitioning import joined, versions
from hetero.compiler.passes.lower.exits import CountedLoops
from hetero.compiler.passes.manager import Compilation, applies_schedule
from hetero.compiler.passes.scalar.if_conversion import is_cheap
from hetero.compiler.passes.vector.cost_model import CostModel, is_contiguous
from hetero.compiler.passes.vector.lane_memory import LaneMemory

# In a loop, LLVM takes a time that grows with the square of a run of masked breaks, and a real
# branch ends the run. For the arms of a long `elif`, it is the branches that would be slow.
_MOST_BREAKS_IN_LINE = 16

Vectors = Mapping[ir.Variable, ir.Variable]


@applies_schedule(vector_width=1)
def vectorise(body: ir.Body, compilation: Compilation) -> ir.Body:
    function, lanes = compilation.function, compilation.schedule.vector_width
    if function.group or compilation.cover or lanes == 1:  # groups and blocks do this themselves
        return body
    interior, general = versions(body)
    scalar = clone(general, {}) if interior is None else interior
    loads_rows = compilation.target.loads_rows
    if vectorised := in_lanes(scalar, function.axes[-1].id, lanes, merges_rows=loads_rows):
        return joined(vectorised, general)
    compilation.choose(vector_width=1)
    return body


def in_lanes(
    body: ir.Body, id: ir.Variable, lanes: int, *, merges_rows: bool = False
) -> ir.Body | None:
    """One body for the work-items from `id` to `id + lanes - 1`, or None if that would not pay."""
    body, uniformity = _analysed(body, id, {})
    # A work-item that spins on a lock would never let the lane that holds it go on.
    if may_wait_for_others(body) or CostModel(uniformity, merges_rows).of(body) <= 0:
        return None
    return _written(body, uniformity, lanes, {})


def always_in_lanes(
    body: ir.Body, id: ir.Variable, lanes: int, given: Vectors | None = None
) -> ir.Body:
    """Like `in_lanes`, for a caller that knows that lanes are safe and that they pay.

    `given` has the vector form of the variables that already differ between lanes.
    """
    return _written(*_analysed(body, id, given or {}), lanes, given or {})


def _analysed(body: ir.Body, id: ir.Variable, given: Vectors) -> tuple[ir.Body, Uniformity]:
    steps: dict[ir.Variable, Any] = {id: 1, **dict.fromkeys(given)}
    body = _DivergentLoops(Uniformity(body, steps)).run(body)
    return body, Uniformity(body, steps)


def _written(body: ir.Body, uniformity: Uniformity, lanes: int, given: Vectors) -> ir.Body:
    loops = (each for each in walk(body) if isinstance(each, ir.Repeating))
    breaks = {label for each in loops for label in escaping_labels([each])}
    vectoriser = _Vectoriser(uniformity, lanes, breaks, given)
    vectoriser.write(body, resume=None)
    return freeze(vectoriser.draft)


class _DivergentLoops(CountedLoops):
    """A `For` whose ends differ between lanes becomes a `Loop`, which lanes leave in turn."""

    def __init__(self, uniformity: Uniformity) -> None:
        super().__init__()
        self.uniformity = uniformity

    def applies(self, loop: ir.For) -> bool:
        return loop in self.uniformity.divergent


class _Vectoriser(LaneMemory):
    """Writes the vector form of a body.

    Its methods take `resume`: the label at which the inactive lanes are waiting, or None while all
    lanes are active. Memory is touched only while at least one lane is active.
    """

    def __init__(
        self, uniformity: Uniformity, lanes: int, breaks: set[ir.Label], given: Vectors
    ) -> None:
        super().__init__(lanes)
        self.uniformity = uniformity
        self.mask_type = BOOL.with_lanes(lanes)
        self.active = self.variable("active", ir.Constant(True, BOOL), self.mask_type)
        self.vectors = dict(given)
        self.waiting: dict[ir.Label, ir.Variable] = {}
        self.breaks, self.break_count = breaks, 0  # the labels of exits that leave a loop
        for variable in uniformity.masked.values():  # an assignment under a mask reads it too
            if variable not in self.vectors:
                self.assign(self._vector(variable), 0)

    def write(self, body: ir.Body, resume: ir.Label | None) -> None:
        for statement in body:
            self.position = statement.position
            match statement:
                case ir.Assign():
                    self._assign(statement, resume)
                case ir.Atomic():
                    self.atomic(self._in_lanes(statement), self._mask(resume))
                case ir.Access() if statement.buffer.space == "private":
                    self.private(self._in_lanes(statement), self._mask(resume))
                case ir.Access():
                    self._access(statement, resume)
                case ir.Exit():
                    self._exit(statement, resume)
                case ir.Fail():
                    self.add(with_operands(statement, self._of_first_lane))
                case ir.If() if statement in self.uniformity.divergent:
                    self._branch(statement, resume)
                case ir.Block() if statement in self.uniformity.divergent:
                    self._block(statement, resume)
                case _:
                    self._shared(statement, resume)

    def _varies(self, atom: ir.Atom) -> bool:
        return self.uniformity.step(atom) != 0

    def _vector(self, variable: ir.Variable) -> ir.Variable:
        return self.vectors.setdefault(
            variable, replace(variable, type=variable.type.with_lanes(self.lanes))
        )

    def _lanes_of(self, atom: ir.Atom) -> ir.Atom:
        step = self.uniformity.step(atom)
        if step == 0 or isinstance(atom, ir.Constant):
            return atom
        if step is None:
            return self._vector(atom)
        numbers = self.emit("lane_numbers", integer(step), type=INT64.with_lanes(self.lanes))
        return self.emit("add", atom, numbers)

    def _in_lanes(self, access: AnyStatement) -> AnyStatement:
        changed: Any = with_operands(access, self._lanes_of)
        if isinstance(changed, ir.Store):
            changed = replace(changed, value=self.in_every_lane(changed.value))
        elif changed.target:
            changed = replace(changed, target=self._vector(changed.target))
        return cast(AnyStatement, changed)

    def _mask(self, resume: ir.Label | None) -> ir.Atom | None:
        return self.read(self.active) if resume else None

    def _of_first_lane(self, atom: ir.Atom) -> ir.Atom:
        if not self._varies(atom):
            return atom
        return self.emit("first", self.active, self._lanes_of(atom), type=atom.type)

    def _assign(self, statement: ir.Assign, resume: ir.Label | None) -> None:
        is_masked = statement in self.uniformity.masked
        # Lanes that are switched off compute too, and nothing that was proved holds for them.
        statement = replace(statement, cannot_wrap=statement.cannot_wrap and resume is None)
        if self.uniformity.step(statement.target) is not None:
            self.add(statement)
            return
        result, atoms = (
            self._vector(statement.target),
            list(map(self._lanes_of, statement.operands)),
        )
        if is_masked:
            self.assign(result, self.emit("select", self.active, atoms[0], result))
            return
        if statement.operation in DIVISIONS and resume and self._varies(statement.operands[1]):
            atoms[1] = self.emit("select", self.active, atoms[1], 1)
        self.add(replace(statement, target=result, operands=tuple(atoms)))

    def _access(self, access: ir.Access, resume: ir.Label | None) -> None:
        index = access.indices[0]
        if isinstance(access, ir.Load):
            access = (
                replace(access, target=self._vector(access.target))
                if self._varies(index)
                else access
            )
        elif isinstance(access, ir.Store):
            if not self._varies(index):  # a race, which any one of the work-items may win
                self.add(replace(access, value=self._of_first_lane(access.value)))
                return
            access = replace(access, value=self.in_every_lane(self._lanes_of(access.value)))
        if self._varies(index):
            step, mask = self.uniformity.step(index), self._mask(resume)
            if step and is_contiguous(step):
                access = replace(access, step=step, mask=mask)
            else:
                access = replace(access, indices=(self._lanes_of(index),), mask=mask)
        self.add(access)

    def _shared(self, statement: ir.Statement, resume: ir.Label | None) -> None:
        def written(body: ir.Body) -> ir.Body:
            with self.into() as draft:
                self.write(body, resume)
            return freeze(draft)

        self.draft.append(with_bodies(statement, written))

    def _exit(self, statement: ir.Exit, resume: ir.Label | None) -> None:
        if (waiting := self.waiting.get(statement.label)) is None:
            self.add(statement)
            return
        assert resume is not None
        self.assign(waiting, self.emit("bitwise_or", waiting, self.active))
        self.assign(self.active, False)
        self.add(ir.Exit(resume))

    def _block(self, block: ir.Block, resume: ir.Label | None) -> None:
        waiting = self.variable("waiting", ir.Constant(False, BOOL), self.mask_type)
        self.waiting[block.label] = waiting
        with self.inside(block):
            self.write(block.body, block.label)
        self._carry_on(block, self.emit("bitwise_or", waiting, self.active), resume)

    def _branch(self, branch: ir.If, resume: ir.Label | None) -> None:
        entering, condition = self.read(self.active), self._lanes_of(branch.condition)
        survivors = []
        for arm, taken in (
            (branch.body, condition),
            (branch.otherwise, self.emit("invert", condition)),
        ):
            self.assign(self.active, self.emit("bitwise_and", entering, taken))
            end = ir.Label()
            with self.into() as draft, self.inside(ir.Block(end, ())):
                self.write(arm, end)
            leaves = bool(arm) and isinstance(arm[-1], ir.Exit)
            is_break = bool(arm) and getattr(arm[-1], "label", None) in self.breaks
            self.break_count += is_break
            is_due = is_break and self.break_count % _MOST_BREAKS_IN_LINE == 0
            if is_cheap(arm[:-1] if leaves else arm) and not is_due:
                self.draft.append(draft)
            else:
                self.add(ir.If(self.emit("any", self.active, type=BOOL), freeze(draft)))
            survivors.append(self.read(self.active))
        if escaping_labels([branch]):
            entering = self.emit("bitwise_or", *survivors)
        self._carry_on(branch, entering, resume)

    def _carry_on(self, after: ir.Statement, lanes: ir.Atom, resume: ir.Label | None) -> None:
        """Go on after a statement with the given lanes, or jump to `resume` if none is left."""
        self.assign(self.active, lanes)
        if resume and escaping_labels([after]):
            self.exit_if(self.emit("invert", self.emit("any", lanes, type=BOOL)), resume)
