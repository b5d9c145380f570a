"""Writes the code that finds a new NaN, or a Python int that has passed 64 bits."""

from collections.abc import Callable, Sequence

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder
from hetero.compiler.ir.types import FLOAT32

_LONGEST = ir.LONGEST_AXIS.bit_length()

# These give a NaN only for a NaN.
_NEVER_NEW = frozenset([
    "absolute", "arctan", "arctan2", "cbrt", "ceil", "conjugate", "copysign", "exp", "exp2",
    "fabs", "floor", "fmax", "fmin", "hypot", "maximum", "minimum", "negative", "positive", "rint",
    "sign", "tanh", "trunc",
])  # fmt: skip

# For an operation on ints: the most bits of its result, from those of its operands.
_BITS: dict[str, Callable[..., float]] = {
    "add": lambda *bits: max(bits) + 1,
    "subtract": lambda *bits: max(bits) + 1,
    "multiply": lambda *bits: sum(bits),
    "negative": lambda bits: bits + 1,
    "absolute": lambda bits: bits + 1,
    "left_shift": lambda bits, count: bits + 2**count,
    "power": lambda bits, count: bits * 2**count,
    "bitwise_and": max,
    "bitwise_or": max,
    "bitwise_xor": max,
    "minimum": max,
    "maximum": max,
    "floor_divide": lambda bits, _: bits + 1,
    "right_shift": lambda bits, _: bits,
    "mod": lambda _, bits: bits,
    "copy": lambda bits: bits,
    "convert": lambda bits: bits,
}
# For those that can wrap: the same operation on floats, which cannot.
_ROUGHLY: dict[str, Callable[..., ir.Atom]] = {
    "add": lambda b, x, y: b.emit("add", x, y),
    "subtract": lambda b, x, y: b.emit("subtract", x, y),
    "multiply": lambda b, x, y: b.emit("multiply", x, y),
    "negative": lambda b, x: b.emit("negative", x),
    "absolute": lambda b, x: b.emit("fabs", x),
    "left_shift": lambda b, x, y: b.emit("multiply", x, b.emit("exp2", y)),
    "power": lambda b, x, y: b.emit("pow", x, y),
}


def may_make_nan(probe: ir.Probe) -> bool:
    return probe.operation not in _NEVER_NEW


def has_nan(b: Builder, atoms: Sequence[ir.Atom]) -> ir.Atom:
    return b.chain("bitwise_or", (b.emit("not_equal", each, each) for each in atoms))


class Magnitudes:
    """A bound on the bits of each int, less its sign. It spares most indices a check."""

    def __init__(self, axes: Sequence[ir.Axis]) -> None:
        ids = (each for axis in axes for each in (axis.id, axis.group, axis.local))
        self._bits: dict[ir.Atom, float] = dict.fromkeys(ids, _LONGEST)

    def of(self, atom: ir.Atom) -> float:
        if isinstance(atom, ir.Constant) and not atom.type.is_float:
            return int(atom.value).bit_length()
        if isinstance(atom, ir.Input) and atom.rank:
            return _LONGEST
        return self._bits.get(atom, 64 if atom.type.is_float else atom.type.bits)

    def note(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.For):
            self._bits[statement.target] = max(self.of(statement.start), self.of(statement.stop))
        elif isinstance(statement, ir.Assign) and not statement.target.mutable:
            self._bits[statement.target] = min(
                self._after(statement.operation, statement.operands), statement.target.type.bits
            )

    def may_wrap(self, probe: ir.Probe) -> bool:
        return probe.operation in _ROUGHLY and self._after(probe.operation, probe.values[:-1]) > 63

    def _after(self, operation: str, operands: Sequence[ir.Atom]) -> float:
        return _BITS[operation](*map(self.of, operands)) if operation in _BITS else 64


def has_wrapped(b: Builder, probe: ir.Probe) -> ir.Atom:
    """Wrapping changes a result by a multiple of 2**64, which even float32 shows."""
    *operands, result = (b.convert(each, FLOAT32) for each in probe.values)
    error = b.emit("subtract", _ROUGHLY[probe.operation](b, *operands), result)
    return b.emit("less", 2.0**63, b.emit("fabs", error))
