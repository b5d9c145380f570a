"""Builds the atomics that a device lacks from a compare-and-exchange of the element's bits."""

from dataclasses import replace

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter, freeze
from hetero.compiler.ir.types import Type
from hetero.compiler.passes.manager import Compilation, required
from hetero.compiler.passes.workgroup.combining import as_bits, combine
from hetero.compiler.target import GRID

_MIRRORS = {"minimum": "maximum", "maximum": "minimum"}


@required
def narrow_counters(body: ir.Body, compilation: Compilation) -> ir.Body:
    """On a device without 64-bit atomics, a counter is raised one 32-bit half at a time."""
    counters = compilation.directives.counters
    is_needed = counters and not compilation.target.has_64_bit_atomics
    return _NarrowCounters(counters).run(body) if is_needed else body


class _NarrowCounters(Rewriter):
    def __init__(self, counters: frozenset[ir.Buffer]) -> None:
        super().__init__()
        self._counters = counters

    def rewrite(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Atomic) and statement.buffer in self._counters:
            self.add(ir.Call("next_slot", statement.buffer, (), statement.target))
        else:
            super().rewrite(statement)


@required
def lower_atomics(body: ir.Body, compilation: Compilation) -> ir.Body:
    target = compilation.target
    # A GPU's own atomic addition flushes subnormals to zero, which "exact" does not allow.
    native_bits = target.atomic_float_bits if compilation.precision != "exact" else ()
    runs_groups_alone = target.kind != GRID or compilation.group_threads == (1, 1, 1)
    is_grid = target.kind == GRID
    return _AtomicLowering(native_bits, runs_groups_alone, has_extremes=is_grid).run(body)


class _AtomicLowering(Rewriter):
    """If one thread runs a whole group alone, then local memory needs no atomics."""

    def __init__(
        self, native_bits: tuple[int, ...], runs_groups_alone: bool, *, has_extremes: bool
    ) -> None:
        """`has_extremes` says that an integer minimum or maximum is one instruction."""
        super().__init__()
        self.native_bits, self.runs_groups_alone = native_bits, runs_groups_alone
        self.has_extremes = has_extremes

    def rewrite(self, statement: ir.Statement) -> None:
        if not isinstance(statement, ir.Atomic):
            super().rewrite(statement)
            return
        type = statement.buffer.type
        if self.runs_groups_alone and statement.buffer.space == "local":
            old = self.load(statement.buffer, statement.indices[0])
            self.add(ir.Store(statement.buffer, statement.indices, self._updated(statement, old)))
        elif not type.is_float or self._is_native_sum(statement):
            self.add(statement)
            return
        elif self.has_extremes and statement.operation in _MIRRORS and not statement.target:
            self._extreme(statement)
            return
        elif statement.operation == "exchange":
            bits = self._on_bits(statement, "exchange", as_bits(self, statement.values[0]))
            old = self.emit("reinterpret", bits, type=type)
        else:
            old = self._retried(statement)
        if statement.target:
            self.assign(statement.target, old)

    def _is_native_sum(self, atomic: ir.Atomic) -> bool:
        return atomic.operation == "add" and atomic.buffer.type.bits in self.native_bits

    def _updated(self, atomic: ir.Atomic, old: ir.Atom) -> ir.Atom:
        """The value that the atomic leaves in an element which held `old`."""
        expected, value = atomic.values[0], atomic.values[-1]
        if atomic.operation == "exchange":
            return value
        if atomic.operation != "compare_exchange":
            return combine(self, atomic.operation, old, value)
        same_bits = self.emit("equal", as_bits(self, old), as_bits(self, expected))
        matches = self.emit("bitwise_or", same_bits, self.emit("equal", old, expected))
        return self.emit("select", matches, value, old)

    def _on_bits(self, atomic: ir.Atomic, operation: str, *values: ir.Atom) -> ir.Atom:
        old = ir.Variable("old", values[0].type)
        self.add(replace(atomic, operation=operation, values=values, target=old))
        return old

    def _extreme(self, atomic: ir.Atomic) -> None:
        """Positive floats sort as their bits do, and negative ones in the opposite order.

        A NaN with the right sign then beats every number. One with the other sign loses, so if the
        element held a NaN, a second update puts one back.
        """
        (value,), type = atomic.values, atomic.buffer.type
        signed, unsigned = (Type(kind, type.bits) for kind in "iu")
        nan = ir.Constant(signed.highest if atomic.operation == "maximum" else -1, signed)
        bits = self.emit("reinterpret", value, type=signed)
        bits = self.emit("select", self.emit("not_equal", value, value), nan, bits)

        def update(bits: ir.Atom) -> ir.Atom:
            old = self.variable("old", ir.Constant(0, signed))
            with self.into() as positive:
                self.assign(old, self._on_bits(atomic, atomic.operation, bits))
            with self.inside(ir.If(self.emit("less", bits, 0), (), freeze(positive))):
                seen = self._on_bits(
                    atomic, _MIRRORS[atomic.operation], self.convert(bits, unsigned)
                )
                self.assign(old, self.convert(seen, signed))
            return self.emit("reinterpret", self.read(old), type=type)

        old = update(bits)
        with self.inside(ir.If(self.emit("not_equal", old, old), ())):
            update(nan)

    def _retried(self, atomic: ir.Atomic) -> ir.Atom:
        """A loop that guesses the old value, and tries again with the real one if that was wrong.

        It compares bits and not floats, or a NaN would make it spin for ever.
        """
        type, done = atomic.buffer.type, ir.Label()

        def after(bits: ir.Atom) -> ir.Atom:
            return as_bits(self, self._updated(atomic, self.emit("reinterpret", bits, type=type)))

        seen = self.variable("seen", ir.Constant(0, Type("u", type.bits)))
        with self.inside(ir.Block(done, ())), self.inside(ir.Loop(())):
            guess = self.read(seen)
            actual = self._on_bits(atomic, "compare_exchange", guess, after(guess))
            self.assign(seen, actual)
            self.exit_if(self.emit("equal", actual, guess), done)
            self.exit_if(self.emit("equal", actual, after(actual)), done)
        return self.emit("reinterpret", self.read(seen), type=type)
