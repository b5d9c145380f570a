"""The values that a kernel's parameters start with, and the IR inputs behind them."""

from itertools import count

from hetero.compiler.frontend.aggregates import lists, records
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import Number, Static, Tuple, Value, View, whole_view
from hetero.compiler.ir import nodes as ir
from hetero.compiler.kernel_ir import array_buffer, lengths, number_inputs
from hetero.compiler.signature import (
    ArgumentType,
    ArrayType,
    ListType,
    NumberType,
    RecordType,
    TupleType,
)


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
            return self._array(name, type, leaf, lengths(name, "shape", type.ndim, leaf))
        if isinstance(type, NumberType):
            return self._number(name, type, next(self.leaf_numbers))
        return Static(type.value)

    def _number(self, name: str, type: NumberType, leaf: int) -> Value:
        if type.weak:
            type = self.context.derived_type(type.dtype, weak=True)
        else:
            type = self.context.named_type(type.dtype, f"`{name}`")
        inputs = number_inputs(name, type, leaf)
        if type.kind == "b":
            return Number(type, (self.context.emit("not_equal", inputs[0], 0),))
        return Number(type, inputs)

    def _records(self, name: str, type: RecordType) -> Value:
        """Make an array of records. Each field is a leaf, and all use the first field's shape."""
        leaves = [(field, next(self.leaf_numbers)) for field in type.fields]
        whole, waiting = lengths(name, "shape", type.ndim, leaves[0][1]), iter(leaves)

        return records.assembled(
            name, type.dtype, whole, lambda path, _, shape: self._array(path, *next(waiting), shape)
        )

    def _array(self, name: str, type: ArrayType, leaf: int, shape: tuple[ir.Atom, ...]) -> View:
        self.context.named_type(type.dtype, f"`{name}`")  # raises if the device lacks the type
        buffer = self.buffers[leaf] = array_buffer(name, type, leaf, shape)
        return whole_view(buffer, type.dtype, shape)
