"""Writes the code that finds a new NaN, or a Python int that has passed 64 bits."""

from collections.abc import Callable, Sequence
from itertools import product

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, integer
from hetero.compiler.ir.types import FLOAT32, FLOAT64, INT32
from hetero.compiler.ir.walk import walk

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


def may_fail_for_nan(statement: ir.Statement) -> bool:
    """Whether the work-item may end here or soon after, as it does at an index made from a NaN."""
    if isinstance(statement, ir.Assign) and statement.operation in ("convert", "truncate"):
        return statement.operands[0].type.is_float and statement.target.type.is_integer
    return isinstance(statement, ir.Fail)


class FirstNan:
    """Variables that keep a work-item's first new NaN: its site, or else -1, and its operands.

    They are updated without branches, so the kernel compiles quickly and keeps its SIMD lanes.
    """

    def __init__(self, b: Builder, body: ir.Body) -> None:
        probes = (e for e in walk(body) if isinstance(e, ir.Probe) and e.kind == "float")
        types = ([one.type for one in each.values[: -each.results]] for each in probes)
        places = {pair for each in types for pair in enumerate(each)}
        self._site = b.variable("site", ir.Constant(-1, INT32))
        self.operands = {e: b.variable("operand", ir.Constant(0.0, e[1])) for e in sorted(places)}

    def note(self, b: Builder, probe: ir.Probe, site: int) -> None:
        operands, results = probe.values[: -probe.results], probe.values[-probe.results :]
        has_nan = b.chain("bitwise_or", (b.emit("not_equal", each, each) for each in results))
        were_numbers = (b.emit("equal", each, each) for each in operands)
        is_first = b.emit("less", b.read(self._site), 0)
        is_new = b.chain("bitwise_and", (has_nan, *were_numbers, is_first))
        kept = (self.operands[place, each.type] for place, each in enumerate(operands))
        for variable, value in (
            (self._site, ir.Constant(site, INT32)),
            *zip(kept, operands, strict=True),
        ):
            b.assign(variable, b.emit("select", is_new, value, b.read(variable)))

    def read(self, b: Builder) -> list[ir.Atom]:
        """The site, and then for each operand a float32 and a float64, of which one is meant."""
        count = max(self.operands)[0] + 1
        kept = map(self.operands.get, product(range(count), (FLOAT32, FLOAT64)))
        return [b.read(self._site), *(b.read(each) if each else integer(0) for each in kept)]


class BitBounds:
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
