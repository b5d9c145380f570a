"""The values that a kernel's parameters start with, and the IR inputs behind them."""

from itertools import count

from hetero.compiler.frontend.aggregates import lists, records
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import Number, Static, Tuple, Value, View, whole_view
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.ir.types import INT64, UINT8
from hetero.compiler.signature import (
    ArgumentType,
    ArrayType,
    ListType,
    NumberType,
    RecordType,
    TupleType,
    input_key,
)


def launch_axes(rank: int, group: tuple[int, ...] | None) -> tuple[ir.Axis, ...]:
    """Return the IR's axes for a launch. A launch of shape () gets one hidden axis of length 1."""
    rank = max(rank, 1)
    return tuple(
        ir.Axis(
            ir.Variable("id", INT64),
            _length("origin", rank, "origin", axis),
            _length("extent", rank, "extent", axis),
            _length("size", rank, "size", axis),
            group[axis] if group else 1,
            ir.Variable("group", INT64),
            ir.Variable("local", INT64),
        )
        for axis in range(rank)
    )


def _length(hint: str, rank: int, role: str, *numbers: int) -> ir.Input:
    return ir.Input(hint, INT64, key=input_key(role, *numbers), rank=rank)


def _lengths(name: str, role: str, rank: int, leaf: int) -> tuple[ir.Atom, ...]:
    return tuple(_length(f"{name}_{role}", rank, role, leaf, axis) for axis in range(rank))


class Parameters:
    """Makes the value of each parameter.

    It numbers the arrays and scalars (the *leaves*) in the order in which the runtime flattens the
    arguments, so that both sides agree on the name of each input.
    """

    def __init__(self, context: Context) -> None:
        self.context = context
        self.leaf_numbers = count()
        self.buffers: dict[int, ir.Buffer] = {}

    def value(self, name: str, type: ArgumentType) -> Value:
        if isinstance(type, TupleType):
            items = [self.value(f"{name}[{place}]", item) for place, item in enumerate(type.items)]
            return Tuple(tuple(items), type.fields)
        if isinstance(type, ListType):
            if type.parts:
                parts = tuple(self.value(name, each) for each in type.parts.items)
                self.context.lists.append(lists.KernelList(self.context, parts))
            return Static(self.context.lists[type.number])
        if isinstance(type, RecordType):
            return self._records(name, type)
        if isinstance(type, ArrayType):
            leaf = next(self.leaf_numbers)
            return self._array(name, type, leaf, _lengths(name, "shape", type.ndim, leaf))
        if isinstance(type, NumberType):
            return self._number(name, type, next(self.leaf_numbers))
        return Static(type.value)

    def _number(self, name: str, type: NumberType, leaf: int) -> Value:
        if type.weak:
            type = self.context.derived_type(type.dtype, weak=True)
        else:
            type = self.context.named_type(type.dtype, f"`{name}`")
        if type.kind == "b":
            byte = ir.Input(name, UINT8, key=input_key("scalar", leaf))
            return Number(type, (self.context.emit("not_equal", byte, 0),))
        roles = ("scalar", "imaginary") if type.kind == "c" else ("scalar",)
        return Number(
            type, tuple(ir.Input(name, type.part, key=input_key(role, leaf)) for role in roles)
        )

    def _records(self, name: str, type: RecordType) -> Value:
        """Make an array of records. Each field is a leaf, and all use the first field's shape."""
        leaves = [(field, next(self.leaf_numbers)) for field in type.fields]
        whole, waiting = _lengths(name, "shape", type.ndim, leaves[0][1]), iter(leaves)

        return records.assembled(
            name, type.dtype, whole, lambda path, _, shape: self._array(path, *next(waiting), shape)
        )

    def _array(self, name: str, type: ArrayType, leaf: int, shape: tuple[ir.Atom, ...]) -> View:
        element = self.context.named_type(type.dtype, f"`{name}`")
        is_complex = element.kind == "c"
        buffer = self.buffers[leaf] = ir.Buffer(
            name,
            input_key("data", leaf),
            UINT8 if element.kind == "b" else element.part,
            _length(f"{name}_offset", type.ndim, "offset", leaf),
            shape + (integer(2),) * is_complex,
            _lengths(name, "stride", type.ndim, leaf) + (integer(1),) * is_complex,
            blocks=type.blocks,
        )
        return whole_view(buffer, type.dtype, shape)
