"""Replaces a CPU's scattered atomics by plain updates, which are several times quicker.

That is safe only while no other launch makes atomics. So the thread pool tells each launch, in its
`WATCH`, which of three ways to use. `privatisation.py` explains accumulators.

| way | an update of an accumulator is |
| --- | --- |
| `ALONE` | a plain load and store, since one thread runs the whole launch |
| `IN_COPIES` | the same, in the thread's own copy. Copies are merged under locks, piece by piece |
| `ATOMICALLY` | an atomic |

An atomic first prefetches its element, and then waits in a short queue, so that many cache misses
overlap. So does a plain update, if the array is too large for the cache.
"""

from typing import NamedTuple

from hetero.compiler.analysis.accumulators import find_accumulators
from hetero.compiler.analysis.integers.symbolic import formula
from hetero.compiler.analysis.uniformity import Uniformity
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter, freeze, integer
from hetero.compiler.ir.types import BOOL
from hetero.compiler.ir.walk import clone, walk
from hetero.compiler.passes.blocking.blocks import BlockBuilder, IdRange
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.passes.scalar.simplify import simplified
from hetero.compiler.passes.workgroup.combining import as_bits, combine, identity
from hetero.compiler.scheduling.scatters import (
    ALONE,
    IN_COPIES,
    LOCK_COUNT,
    LOCK_WORDS,
    WAY_WORD,
    Scattering,
    as_formula,
    span_of,
)

_QUEUE_LENGTH = 32
_PIECE = 2**13  # elements that are merged under one lock


@optimisation
def scatter_without_atomics(body: ir.Body, compilation: Compilation) -> ir.Body:
    choice = compilation.schedule.loops
    if not isinstance(choice, Scattering):
        return body
    accumulators = {
        buffer: operation
        for buffer, operation in find_accumulators(body).items()
        if buffer.key in choice.arrays
    }
    nbytes = sum((span_of(each) * (each.type.bits // 8) for each in accumulators), formula(0))
    lengths = (as_formula(one) - 1 for each in accumulators for one in each.shape)
    margins = (*lengths, *[-nbytes + choice.nbytes] * choice.has_copies)
    if not (accumulators and compilation.assumptions.grant(*margins)):
        compilation.choose(loops=None)
        return body
    return _PlainUpdates(choice, compilation.target.lanes).wrap(body, accumulators)


class _Queue(NamedTuple):
    """The updates that are waiting for their elements. It starts full of ones that do nothing."""

    indices: ir.Buffer
    values: ir.Buffer
    oldest: ir.Variable


class _Accumulator(NamedTuple):
    buffer: ir.Buffer
    operation: str
    elements: IdRange  # the lowest index, and one more than the highest
    copy: ir.Buffer | None
    queue: _Queue | None

    @property
    def nothing(self) -> ir.Constant:
        return identity(self.operation, self.buffer.type)


class _PlainUpdates(Rewriter, BlockBuilder):
    def __init__(self, choice: Scattering, lanes: int) -> None:
        super().__init__()
        self.choice, self.lanes = choice, lanes
        way = self.load(ir.WATCH, integer(WAY_WORD))
        self.is_alone, self.is_copied = (self.emit("equal", way, e) for e in (ALONE, IN_COPIES))

    def wrap(self, body: ir.Body, accumulators: dict[ir.Buffer, str]) -> ir.Body:
        self.accumulators = {each: self._start(each, accumulators[each]) for each in accumulators}
        self.draft += self.run(body)
        self.position = None
        for each in self.accumulators.values():
            if each.queue:
                length = self.emit("select", self.is_copied, 0, integer(_QUEUE_LENGTH))
                with self.counting("slot", IdRange(integer(0), length)) as slot:
                    self._directly(each, *(self.load(one, slot) for one in each.queue[:2]))
            if each.copy:
                with self.inside(ir.If(self.is_copied, ())):
                    self._merge(each, each.copy)
        return freeze(self.draft)

    def rewrite(self, statement: ir.Statement) -> None:
        match statement:
            case ir.For() if self._updates_rows(statement):
                self._rows_in_lanes(statement)
            case ir.Atomic(buffer, (index,), _, (value,)) if buffer in self.accumulators:
                self._update(self.accumulators[buffer], index, value)
            case _:
                super().rewrite(statement)

    def _updates_rows(self, loop: ir.For) -> bool:
        """Whether it is a loop over work-items that update neighbouring elements."""
        if not loop.is_parallel or loop.step != 1 or self.choice.is_random:
            return False
        uniformity = Uniformity(loop.body, {loop.target: 1})
        atomics = (each for each in walk(loop.body) if isinstance(each, ir.Atomic))
        return all(uniformity.step(each.indices[0]) == 1 for each in atomics)

    def _rows_in_lanes(self, loop: ir.For) -> None:
        """Write the loop once for each way, since only plain updates can go in SIMD lanes."""
        is_alone, is_copied = self.is_alone, self.is_copied
        otherwise: ir.Body = (loop,)
        for test in (is_alone, is_copied)[: 1 + self.choice.has_copies]:
            known = {each: ir.Constant(each is test, BOOL) for each in (is_alone, is_copied)}
            body = simplified(clone(self.run(loop.body), known))
            with self.into() as draft:
                self.each_id(loop.target, IdRange(loop.start, loop.stop), body, self.lanes)
            otherwise = (ir.If(test, freeze(draft), otherwise),)
        self.draft += otherwise

    def _start(self, buffer: ir.Buffer, operation: str) -> _Accumulator:
        low, high = integer(0), integer(1)
        elements = IdRange(low, high)
        for length, stride in zip(buffer.shape, buffer.strides, strict=True):
            reach = self.emit("multiply", self.emit("subtract", length, 1), stride)
            ends = (self.emit(each, reach, 0) for each in ("minimum", "maximum"))
            elements = IdRange(
                *(self.emit("add", *each) for each in zip(elements, ends, strict=True))
            )
        copy = queue = None
        nothing = identity(operation, buffer.type)
        if self.choice.has_copies:
            capacity = self.choice.nbytes // (buffer.type.bits // 8)
            copy = ir.scratch(f"{buffer.name} copy", buffer.type, (capacity,), "local")
            with self.inside(ir.If(self.is_copied, ())):
                self._fill(copy, self.emit("subtract", elements.stop, elements.start), nothing)
        if self.choice.is_random:
            arrays = (
                ir.scratch("queue", e.type, (_QUEUE_LENGTH,), "local") for e in (low, nothing)
            )
            queue = _Queue(next(arrays), next(arrays), self.variable("oldest", low))
            self._fill(queue.indices, integer(_QUEUE_LENGTH), low)
            self._fill(queue.values, integer(_QUEUE_LENGTH), nothing)
        return _Accumulator(buffer, operation, elements, copy, queue)

    def _fill(self, array: ir.Buffer, length: ir.Atom, value: ir.Atom) -> None:
        with self.counting("index", IdRange(integer(0), length)) as index:
            self.add(ir.Store(array, (index,), value))

    def _update(self, accumulator: _Accumulator, index: ir.Atom, value: ir.Atom) -> None:
        buffer, operation, elements, copy, _ = accumulator
        with self.into() as queued:
            self._directly(accumulator, *self._queued(accumulator, index, value))
        if not copy:
            self.draft += queued
            return
        with self.into() as direct, self.inside(ir.If(self.is_alone, (), freeze(queued))):
            self._plainly(buffer, operation, index, value)
        with self.inside(ir.If(self.is_copied, (), freeze(direct))):
            self._plainly(copy, operation, self.emit("subtract", index, elements.start), value)

    def _queued(self, accumulator: _Accumulator, *update: ir.Atom) -> tuple[ir.Atom, ...]:
        """Put an index and a value in the queue, and take out the oldest pair."""
        if not (queue := accumulator.queue):
            return update
        self.add(ir.Call("prefetch_to_write", accumulator.buffer, update[:1]))
        slot = self.read(queue.oldest)
        oldest = tuple(self.load(each, slot) for each in queue[:2])
        for array, value in zip(queue[:2], update, strict=True):
            self.add(ir.Store(array, (slot,), value))
        following = self.emit("add", slot, 1)
        self.assign(queue.oldest, self.emit("bitwise_and", following, _QUEUE_LENGTH - 1))
        return oldest

    def _directly(self, accumulator: _Accumulator, index: ir.Atom, value: ir.Atom) -> None:
        buffer, operation, *_ = accumulator
        atomic = ir.Atomic(buffer, (index,), operation, (value,))
        with self.inside(ir.If(self.is_alone, (), (atomic,))):
            self._plainly(buffer, operation, index, value)

    def _plainly(self, array: ir.Buffer, operation: str, index: ir.Atom, value: ir.Atom) -> None:
        new = combine(self, operation, self.load(array, index), value)
        self.add(ir.Store(array, (index,), new))

    def _merge(self, accumulator: _Accumulator, copy: ir.Buffer) -> None:
        """Only updated elements are written, since the array's gaps may belong to another."""
        buffer, operation, elements, *_ = accumulator
        index = ir.Variable("index", elements.start.type)
        with self.into() as one:
            value = self.load(copy, self.emit("subtract", index, elements.start))
            bits = (as_bits(self, each) for each in (value, accumulator.nothing))
            with self.inside(ir.If(self.emit("not_equal", *bits), ())):
                self._plainly(buffer, operation, index, value)
        with self.counting("piece", elements, _PIECE) as start:
            number = self.emit("quotient", self.emit("subtract", start, elements.start), _PIECE)
            lock = self.emit("multiply", self.emit("rest", number, LOCK_COUNT), LOCK_WORDS)
            lock = self.emit("add", lock, WAY_WORD + LOCK_WORDS)
            with self.inside(ir.Block(taken := ir.Label(), ())), self.inside(ir.Loop(())):
                old = ir.Variable("was_locked", ir.WATCH.type)
                self.add(ir.Atomic(ir.WATCH, (lock,), "exchange", (integer(1),), old))
                self.exit_if(self.emit("equal", old, 0), taken)
            stop = self.emit("minimum", self.emit("add", start, _PIECE), elements.stop)
            self.each_id(index, IdRange(start, stop), freeze(one), self.lanes)
            self.add(ir.Atomic(ir.WATCH, (lock,), "exchange", (integer(0),)))
