"""Atomic privatisation: cuts the contention of atomics whose old value nobody reads.

An *accumulator* is an array that the kernel only updates atomically, always with the same
operation, as a histogram is. Updates of one fixed element are combined in a register. If the array
is small, the other updates go to a copy in local memory. Both reach the real array only once, when
the thread or the group has done all its work.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hetero.compiler.analysis.accumulators import find_accumulators
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, Rewriter, freeze, integer
from hetero.compiler.ir.types import INT32, UINT64
from hetero.compiler.ir.walk import walk
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.passes.workgroup.combining import as_bits, combine, identity
from hetero.compiler.schedule import GRID_STRIDE
from hetero.compiler.target import GRID

_ELEMENTS_PER_ITEM = 16  # a CPU thread copies an array only if it has few elements for each item


class Sharing(NamedTuple):
    """How much room there is for the copies, and which threads share them."""

    nbytes: int  # for all copies together; 0 if there may be none
    place: ir.Atom = integer(0)  # this thread's number among those that share them
    threads: ir.Atom = integer(1)
    most: ir.Atom | None = None  # the longest copy that is worth the time to clear it


class _LocalCopy(NamedTuple):
    buffer: ir.Buffer
    length: ir.Atom  # updates of lower addresses go to the copy, and the rest to the real array


@optimisation
def privatise_atomics(body: ir.Body, compilation: Compilation) -> ir.Body:
    """Collect the updates of each accumulator in registers or a local copy, and apply them last.

    `body` is all that a thread does. A thread that returns early loses the updates that it has
    collected, so it may do so only after a failed check.
    """
    is_on_grid = compilation.target.kind == GRID
    # On a plain grid, a thread past the launch's end returns early, and would miss the barriers.
    can_return = (
        is_on_grid
        and not compilation.function.group
        and compilation.schedule.items_per_thread != GRID_STRIDE
    )
    if can_return or not (accumulators := find_accumulators(body)):
        return body
    start = Builder()
    sharing = (_share_in_group if is_on_grid else _keep_in_thread)(start, compilation)
    return (*freeze(start.draft), *_Privatisation(body, accumulators, sharing).wrap(body))


def _keep_in_thread(builder: Builder, compilation: Compilation) -> Sharing:
    most = builder.emit("subtract", ir.END, ir.BEGIN)
    sides = compilation.function.group or [side.length for side in compilation.cover]
    for factor in (*sides, _ELEMENTS_PER_ITEM):
        most = builder.emit("multiply", most, factor)
    return Sharing(compilation.target.privatised_bytes, most=most)


def _share_in_group(builder: Builder, compilation: Compilation) -> Sharing:
    if compilation.function.group:  # the kernel's author has planned its local memory
        return Sharing(nbytes=0)

    def hardware(name: str, dimension: int) -> ir.Atom:
        return builder.emit(name, ir.Constant(dimension, INT32), hint=name)

    sides = [hardware("group_size", dimension) for dimension in range(3)]
    place = hardware("local_id", 2)
    for dimension in (1, 0):
        place = builder.emit("multiply", place, sides[dimension])
        place = builder.emit("add", place, hardware("local_id", dimension))
    return Sharing(compilation.target.privatised_bytes, place, builder.chain("multiply", sides))


class _Privatisation(Rewriter):
    def __init__(self, body: ir.Body, accumulators: dict[ir.Buffer, str], sharing: Sharing) -> None:
        super().__init__()
        self.accumulators, self.sharing = accumulators, sharing
        self.fixed = _fixed_variables(body)
        self.copies: dict[ir.Buffer, _LocalCopy] = {}
        self.registers: list[tuple[ir.Buffer, ir.Variable, ir.Variable]] = []

    def wrap(self, body: ir.Body) -> ir.Body:
        if self.sharing.nbytes:
            self.copies = {buffer: self._cleared_copy(buffer) for buffer in self.accumulators}
        self._wait()
        body = self.run(body)
        self.position = None
        for buffer, address, total in self.registers:
            self.assign(address, 0)
            self.assign(total, identity(self.accumulators[buffer], buffer.type))
        self.draft += body
        for buffer, address, total in self.registers:
            with self._if_updated(buffer, value := self.read(total)):
                self._update_copy(buffer, self.read(address), value)
        self._wait()
        for buffer, copy in self.copies.items():
            with self._each_element(copy) as index:
                value = self.load(copy.buffer, index)
                with self._if_updated(buffer, value):
                    self._update(buffer, buffer, index, value)
        return freeze(self.draft)

    def rewrite(self, statement: ir.Statement) -> None:
        if not isinstance(statement, ir.Atomic) or statement.buffer not in self.accumulators:
            super().rewrite(statement)
            return
        buffer, (index,), (value,) = statement.buffer, statement.indices, statement.values
        if not _is_fixed(index, self.fixed):
            self._update_copy(buffer, index, value)
            return
        address = ir.Variable("address", index.type, mutable=True)
        total = ir.Variable(buffer.name, buffer.type, mutable=True)
        self.registers.append((buffer, address, total))
        self.assign(address, index)
        self.assign(total, combine(self, statement.operation, self.read(total), value))

    def _cleared_copy(self, buffer: ir.Buffer) -> _LocalCopy:
        capacity = self.sharing.nbytes // len(self.accumulators) // (buffer.type.bits // 8)
        span: ir.Atom = integer(1)
        for length, stride in zip(buffer.shape, buffer.strides, strict=True):
            reach = self.emit("multiply", self.emit("subtract", length, 1), stride)
            span = self.emit("add", span, self.emit("maximum", reach, 0))
        most = self.emit("minimum", self.sharing.most or integer(capacity), capacity)
        copy = _LocalCopy(
            ir.scratch(f"{buffer.name} copy", buffer.type, (capacity,), "local"),
            self.emit("select", self.emit("less_equal", span, most), span, 0),
        )
        with self._each_element(copy) as index:
            self.add(
                ir.Store(copy.buffer, (index,), identity(self.accumulators[buffer], buffer.type))
            )
        return copy

    @contextmanager
    def _each_element(self, copy: _LocalCopy) -> Iterator[ir.Atom]:
        ends = (self.sharing.place, copy.length, self.sharing.threads)
        with self.striding(*(self.convert(each, ends[0].type) for each in ends)) as index:
            yield index

    def _wait(self) -> None:
        if self.copies and self.sharing.threads != integer(1):
            self.add(ir.Barrier())

    @contextmanager
    def _if_updated(self, buffer: ir.Buffer, value: ir.Atom) -> Iterator[None]:
        pair = (value, identity(self.accumulators[buffer], buffer.type))
        with self.inside(
            ir.If(self.emit("not_equal", *(as_bits(self, each) for each in pair)), ())
        ):
            yield

    def _update(
        self, accumulator: ir.Buffer, buffer: ir.Buffer, index: ir.Atom, value: ir.Atom
    ) -> None:
        self.add(ir.Atomic(buffer, (index,), self.accumulators[accumulator], (value,)))

    def _update_copy(self, buffer: ir.Buffer, index: ir.Atom, value: ir.Atom) -> None:
        with self.into() as direct:
            self._update(buffer, buffer, index, value)
        if buffer not in self.copies:
            self.draft.append(direct)
            return
        copy, unsigned = self.copies[buffer], UINT64._replace(bits=index.type.bits)
        is_copied = self.emit(
            "less", *(self.convert(each, unsigned) for each in (index, copy.length))
        )
        with self.inside(ir.If(is_copied, (), freeze(direct))):
            self._update(buffer, copy.buffer, index, value)


def _fixed_variables(body: ir.Body) -> set[ir.Atom]:
    """The variables that have the same value in every work-item of a launch."""
    fixed: set[ir.Atom] = set()
    for each in walk(body):
        if isinstance(each, ir.Assign) and not each.target.mutable:
            is_pure = each.operation not in ("local_id", "group_id", "shuffle")
            if is_pure and all(_is_fixed(atom, fixed) for atom in each.operands):
                fixed.add(each.target)
    return fixed


def _is_fixed(atom: ir.Atom, fixed: set[ir.Atom]) -> bool:
    return isinstance(atom, ir.Constant | ir.Input) or atom in fixed
