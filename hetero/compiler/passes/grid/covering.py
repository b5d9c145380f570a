"""What these passes share: groups that each cover a block of the launch, and their local memory."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hetero.compiler.analysis.integers.symbolic import Formula, floor_divided, formula
from hetero.compiler.analysis.loops.rounds import ObstacleError, Step
from hetero.compiler.analysis.loops.sharing import KernelLoops
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, Operand, freeze
from hetero.compiler.ir.types import INT32, INT64, UINT32, Type, stored_as
from hetero.compiler.ir.walk import clone, scratch_bytes, walk
from hetero.compiler.passes.manager import Compilation
from hetero.compiler.passes.scalar.simplify import simplified
from hetero.compiler.program import PARTIAL_BYTES, Side
from hetero.compiler.schedule import Obstacle
from hetero.compiler.scheduling.grid_schedules import MOST_ITEMS, RUN, RoundPool, Teams
from hetero.compiler.strides import WIDEST_VECTOR

Names = dict[Any, Any]  # what stands for each variable in one copy of some code; see `clone`
_SPARE_BYTES = 64  # of local memory, for the flags of `exit_uniformly`


def small(value: int) -> ir.Constant:
    return ir.Constant(value, INT32)


def covered(
    body: ir.Body,
    compilation: Compilation,
    attempts: Iterable[Callable[[KernelLoops, Compilation], "Covering"]],
) -> ir.Body:
    """Return the body that the first attempt writes which fits into local memory.

    If there is none, the schedule is given up, and the reason is noted for `explain`.
    """
    axes = tuple(e._replace(id=ir.Variable("id", INT32)) for e in compilation.function.axes)
    pairs = zip(compilation.function.axes, axes, strict=True)
    widened = (ir.Assign(old.id, "convert", (new.id,)) for old, new in pairs)
    target = compilation.target
    sharer = target if isinstance(compilation.schedule.loops, Teams | RoundPool) else None
    narrow = simplified(clone((*widened, *body), {}))
    kernel = KernelLoops(narrow, axes, compilation.precision, sharer)
    obstacle = Obstacle("a better schedule would need more room than a group has", None)
    try:
        for attempt in attempts if compilation.has_32_bit_ids else ():
            (covering := attempt(kernel, compilation)).write()
            result = simplified(freeze(covering.draft))
            needed = scratch_bytes(result, "local", WIDEST_VECTOR) + _SPARE_BYTES
            fits = needed <= target.local_bytes and covering.threads <= target.largest_group
            if fits and covering.commit():
                return result
    except ObstacleError as error:
        obstacle = error.obstacle
    compilation.choose(loops=None, obstacles=(obstacle,))
    return body


class Covering(Builder):
    """The base of the builders that write a thread's code for one of the schedules.

    Each of `sides` is a block's length along some axes. The block is one work-item long on any
    other axis. Groups lie along x, and the parts of a work-item along y.
    """

    threads: int  # in a group
    most_registers = 0

    def __init__(self, kernel: KernelLoops, compilation: Compilation, *sides: Side) -> None:
        super().__init__()
        self.kernel, self.compilation, self.axes = kernel, compilation, compilation.function.axes
        self.conditions = list(kernel.conditions)
        self.stages: tuple[int, ...] = (1,)
        self.stand_ins: dict[Side, ir.Buffer] = {}  # see `guarded_tiles.py`
        self._arrays: dict[Hashable, ir.Buffer] = {}
        loops = [each for each in walk(kernel.body) if isinstance(each, ir.For)] or kernel.body
        widest = max(
            (e.buffer.type.bits for e in walk(loops) if isinstance(e, ir.Access)), default=8
        )
        self.run = min(RUN, 8 * WIDEST_VECTOR // widest)  # elements that fill one vector
        named = {axis for side in sides for axis in side.axes}
        others = Side(tuple(axis for axis in range(len(self.axes)) if axis not in named), 1)
        self.cover = (others, *sides) if others.axes else sides
        self.thread = self.emit("local_id", small(0), hint="thread")
        self.part = self.emit("group_id", small(1), hint="part")
        self.counts = {side: self._count(side) for side in self.cover}
        groups = [
            self.plus(self.divided(self.plus(self.counts[e], -1), e.length)[0], 1)
            for e in self.cover
        ]
        places = self.unravelled(self.emit("group_id", small(0)), groups)
        self.firsts = {
            e: self.times(at, e.length) for e, at in zip(self.cover, places, strict=True)
        }
        if others.axes:
            self.bind(self.ids(others, self.firsts[others]))

    def write(self) -> None:
        raise NotImplementedError

    def commit(self) -> bool:
        """Tell the compilation how the code is launched. Returns False if it cannot assume so."""
        compilation, groups = self.compilation, formula(1)
        for side in self.cover:
            count = self.count_formula(side)
            groups *= floor_divided(count + side.length - 1, formula(side.length))
            self.conditions.append(-count + MOST_ITEMS)
        if not compilation.assumptions.grant(*self.conditions, -groups + MOST_ITEMS):
            return False
        compilation.group_threads, compilation.cover = (self.threads, 1, 1), self.cover
        compilation.stages, compilation.most_registers = self.stages, self.most_registers
        return True

    # --- arithmetic on places, which never wraps

    def plus(self, first: Operand, second: Operand) -> ir.Atom:
        return self.emit("add", first, second, cannot_wrap=True)

    def minus(self, first: Operand, second: Operand) -> ir.Atom:
        return self.emit("subtract", first, second, cannot_wrap=True)

    def times(self, first: Operand, second: Operand) -> ir.Atom:
        return self.emit("multiply", first, second, cannot_wrap=True)

    def divided(self, value: ir.Atom, divisor: ir.Atom | int) -> tuple[ir.Atom, ir.Atom]:
        """The quotient and the rest, of a value that is not negative."""
        if divisor == 1:
            return value, ir.Constant(0, value.type)
        unsigned = UINT32._replace(bits=value.type.bits)
        by = divisor if isinstance(divisor, int) else self.convert(divisor, unsigned)
        pair = (self.emit(name, self.convert(value, unsigned), by) for name in ("quotient", "rest"))
        quotient, rest = (self.convert(each, value.type) for each in pair)
        return quotient, rest

    def unravelled(self, flat: ir.Atom, lengths: Sequence[ir.Atom]) -> list[ir.Atom]:
        places = []
        for length in reversed(lengths[1:]):
            flat, place = self.divided(flat, length)
            places.append(place)
        return [flat, *reversed(places)]

    @contextmanager
    def when(self, *conditions: ir.Atom) -> Iterator[None]:
        with self.inside(ir.If(self.chain("bitwise_and", conditions), ())):
            yield

    # --- ids

    def count_formula(self, side: Side) -> Formula:
        count = formula(1)
        for axis in side.axes:
            count *= self._formula(self.axes[axis].extent)
        return count

    def _formula(self, length: ir.Atom) -> Formula:
        found = self.kernel.sources.polynomial(length)
        assert found is not None
        return found

    def _count(self, side: Side) -> ir.Atom:
        return self.chain("multiply", (self.convert(self.axes[e].extent, INT32) for e in side.axes))

    def is_inside(self, side: Side, offset: ir.Atom) -> ir.Atom:
        """Whether the launch has the work-item at this offset in the block."""
        return self.emit("less", self.plus(self.firsts[side], offset), self.counts[side])

    def ids(self, side: Side, flat: ir.Atom, run: int = 1) -> Names:
        """The ids of a work-item, given its number along a side, or that of the run it starts."""
        *others, last = (self.axes[axis] for axis in side.axes)
        lengths = [self.convert(axis.extent, INT32) for axis in (*others, last)]
        *places, place = self.unravelled(flat, [*lengths[:-1], self.divided(lengths[-1], run)[0]])
        origins = [self.convert(axis.origin, INT32) for axis in (*others, last)]
        if run > 1:
            extent, origins[-1] = self._formula(last.extent), small(0)
            whole = floor_divided(extent, formula(run)) * run
            self.conditions += [-self._formula(last.origin), whole - extent]
        ids = map(self.plus, origins, (*places, self.times(place, run)))
        return {self.kernel.ids[axis]: id for axis, id in zip(side.axes, ids, strict=True)}

    def run_of(self, side: Side, offset: ir.Atom, length: int, *, has_runs: bool) -> list[Names]:
        """The ids of `length` work-items from an offset in the block, which is a multiple of that.

        One past the launch's end gets the ids of one inside it, so its loads are safe. With
        `has_runs`, the ids are plainly consecutive, which lets their accesses be merged.
        """
        first, last = self.plus(self.firsts[side], offset), self.plus(self.counts[side], -1)
        if not has_runs or length == 1:
            offsets = (self._stand_in(side, self.plus(offset, each)) for each in range(length))
            places = (self.plus(self.firsts[side], each) for each in offsets)
            return [self.ids(side, self.emit("minimum", each, last)) for each in places]
        assert RUN % length == 0
        ids = self.ids(side, self.divided(self.emit("minimum", first, last), length)[0], length)
        id = self.kernel.ids[side.axes[-1]]
        return [ids | {id: self.plus(ids[id], each)} for each in range(length)]

    def _stand_in(self, side: Side, offset: ir.Atom) -> ir.Atom:
        if not (table := self.stand_ins.get(side)):
            return offset
        own, other = (self.get(table, [each], INT32) for each in (offset, small(side.length)))
        return self.emit("select", self.emit("equal", own, offset), offset, other)

    def item_at(self, sides: Sequence[Side], offsets: Sequence[ir.Atom]) -> Names:
        pairs = zip(sides, offsets, strict=True)
        runs = (self.run_of(side, offset, 1, has_runs=False)[0] for side, offset in pairs)
        return {id: value for names in runs for id, value in names.items()}

    def bind(self, ids: Names) -> None:
        self.assign_all(list(ids), list(ids.values()))

    def assign_all(self, variables: Sequence[ir.Variable], values: Sequence[ir.Atom]) -> None:
        for variable, value in zip(variables, values, strict=True):
            self.assign(variable, value)

    def turn_of(self, turn: ir.Atom | int, inner: int) -> tuple[ir.Atom, ir.Atom]:
        """This thread's row and column in a table `inner` wide, which the group takes in turns."""
        start = self.times(turn if isinstance(turn, ir.Atom) else small(turn), self.threads)
        if self.threads % inner:
            return self.divided(self.plus(start, self.thread), inner)
        outer, first = self.divided(self.thread, inner)
        rows = self.threads // inner
        return self.plus(
            outer, self.times(turn if isinstance(turn, ir.Atom) else small(turn), rows)
        ), first

    def is_contiguous(self, body: ir.Body, side: Side) -> bool:
        """Whether neighbours along the side load neighbouring elements somewhere in the body."""
        id, known = self.kernel.ids[side.axes[-1]], self.compilation.strides
        for load in (each for each in walk(body) if isinstance(each, ir.Load)):
            steps = [each.get(id, 0) for each in self.kernel.affine.steps(load)]
            strides = (*known[load.buffer].strides, 1) if load.buffer in known else ()
            moves = [
                (step, stride) for step, stride in zip(steps, strides, strict=False) if step != 0
            ]
            if moves and all(step and stride and abs(step * stride) <= 2 for step, stride in moves):
                return True
        return False

    # --- copies of the kernel's code

    def computed(self, atoms: Sequence[ir.Atom], names: Names) -> list[ir.Atom]:
        """Compute values again, for the ids in `names`."""
        self.draft += clone(self.kernel.sources.slice(atoms), names)
        return [names.get(each, each) for each in atoms]

    def together(self, steps: Iterable[Step], copies: Sequence[Names]) -> None:
        """Write each step for all the copies before the next, so that their loads overlap."""
        self.draft += [
            each for step in steps for names in copies for each in clone(step.body, names)
        ]

    def round_count(self, loop: ir.For, start: ir.Atom, stop: ir.Atom) -> ir.Atom:
        type = start.type if _counts_up(loop, start) else INT64  # the ends may be 2**32 apart
        low, high = (self.convert(e, type) for e in (start, stop)[:: 1 if loop.step > 0 else -1])
        beyond_first = self.emit("subtract", self.emit("subtract", high, low), 1)
        count = self.emit("add", self.divided(beyond_first, abs(loop.step))[0], 1)
        return self.emit("select", self.emit("less", low, high), count, 0, hint="rounds")

    def counter(
        self, loop: ir.For, start: ir.Atom, number: ir.Atom, *, may_wrap: bool = False
    ) -> ir.Atom:
        """The loop's counter in the round with this number."""
        is_safe = _counts_up(loop, start) and not may_wrap
        distance = self.emit("multiply", self.convert(number, start.type), loop.step)
        return self.emit("add", start, distance, hint=loop.target.hint, cannot_wrap=is_safe)

    # --- memory

    def local(self, value: ir.Atom, *shape: int) -> ir.Buffer:
        name = getattr(value, "hint", "values")
        return ir.scratch(f"shared {name}", stored_as(value.type), shape, "local")

    def reused(self, array: ir.Buffer, role: Hashable) -> ir.Buffer:
        """The array, or an equal one that has had this role in an earlier loop."""
        return self._arrays.setdefault((array.type, array.shape, role), array)

    def put(self, buffer: ir.Buffer, indices: Sequence[ir.Atom], value: ir.Atom) -> None:
        self.add(ir.Store(buffer, tuple(indices), self.convert(value, buffer.type)))

    def get(self, buffer: ir.Buffer, indices: Sequence[ir.Atom], type: Type) -> ir.Atom:
        self.add(ir.Load(buffer, tuple(indices), value := ir.Variable("shared", buffer.type)))
        return self.convert(value, type)

    def wait(self) -> None:
        self.add(ir.Barrier())

    def is_stage(self, stage: int, relation: str = "equal") -> ir.Atom:
        return self.emit(relation, small(stage), ir.STAGE)

    def partial_arrays(
        self, variables: Sequence[ir.Variable], length: Formula
    ) -> list[tuple[ir.Buffer, int]]:
        """Make room in `ir.partials` for `length` values of each variable, and say where it is."""
        nbytes = PARTIAL_BYTES // len(variables) // WIDEST_VECTOR * WIDEST_VECTOR
        types = [stored_as(each.type) for each in variables]
        self.conditions.append(-length * max(each.bits // 8 for each in types) + nbytes)
        buffers = {each: ir.partials(each) for each in types}
        return [(buffers[e], place * nbytes * 8 // e.bits) for place, e in enumerate(types)]


def _counts_up(loop: ir.For, start: ir.Atom) -> bool:
    return loop.step == 1 and isinstance(start, ir.Constant) and start.value >= 0


def halvings(first: int, last: int = 1) -> Iterator[int]:
    while first >= last:
        yield first
        first //= 2
