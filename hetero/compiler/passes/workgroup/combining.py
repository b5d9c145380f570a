"""How atomics and group operations combine two values. The order of the two never matters."""

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder
from hetero.compiler.ir.operations import OPERATIONS, constant
from hetero.compiler.ir.types import Type


def identity(operation: str, type: Type) -> ir.Constant:
    """The value that leaves any other unchanged, such as 0 for a sum."""
    value = OPERATIONS[operation].identity
    assert value is not None
    return constant(value, type.with_lanes(1))


def combine(builder: Builder, operation: str, first: ir.Atom, second: ir.Atom) -> ir.Atom:
    """Combine two values as NumPy's ufunc does: a minimum or a maximum with a NaN is NaN."""
    if not first.type.is_float or operation == "add":
        return builder.emit(operation, first, second)
    beats = builder.emit("less", *((second, first) if operation == "minimum" else (first, second)))
    wins = builder.emit("bitwise_or", beats, builder.emit("not_equal", second, second))
    return builder.emit("select", wins, second, first)


def as_bits(builder: Builder, value: ir.Atom) -> ir.Atom:
    return builder.emit("reinterpret", value, type=Type("u", value.type.bits))
