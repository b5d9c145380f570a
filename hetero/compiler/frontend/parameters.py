"""The values that a kernel's parameters start with, and the IR inputs behind them."""

from functools import partial
from itertools import count
from types import MethodType
from typing import Any

import numpy as np

from hetero.compiler import composites
from hetero.compiler.frontend import captures
from hetero.compiler.frontend.aggregates import lists, records
from hetero.compiler.frontend.core import identities
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    Conflict,
    Diagnostic,
    Instance,
    Number,
    Partial,
    Record,
    Static,
    Tuple,
    Value,
    View,
    buffers_in,
    whole_view,
)
from hetero.compiler.ir import nodes as ir
from hetero.compiler.kernel_ir import array_buffer, lengths, number_inputs
from hetero.compiler.signature import (
    ArgumentType,
    ArrayType,
    ListType,
    MemberType,
    NumberType,
    RecordType,
    TupleType,
    UnusableType,
    is_supported,
)
from hetero.language.errors import CompileError


class Parameters:
    """Makes the value of each parameter.

    It numbers the arrays and scalars (the *leaves*) in the order in which the runtime flattens the
    arguments, so that both sides agree on the name of each input.
    """

    def __init__(self, context: Context) -> None:
        self.context = context
        self.leaf_numbers = count()
        self.buffers: dict[int, ir.Buffer] = {}
        self._captured: dict[object, Value] = {}

    def value(self, name: str, type: ArgumentType) -> Value:
        if isinstance(type, TupleType):
            return self._composite(name, type)
        if isinstance(type, UnusableType):
            return Conflict(f"cannot be used in a kernel: {type.reason}")
        if isinstance(type, MemberType):
            return self._number(name, type.number, next(self.leaf_numbers))._replace(enum=type.enum)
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

    def captured(self, owner: object, name: str, label: str) -> Value:
        """Make a value from outside the kernel one more parameter, if it is not one yet."""
        context, key = self.context, (id(owner), name, True)
        if key in self._captured:
            return self._captured[key]
        try:
            context.arguments = context.arguments.extended(label, captures.read(owner, name))
        except (TypeError, ValueError, CompileError) as error:
            raise Diagnostic(str(error)) from None
        type = context.arguments.types[-1]
        context.captures[key] = captures.Capture(owner, name, type, label=label, is_argument=True)
        with context.into(context.start):
            value = self._captured[key] = self.value(label, type)
        self._mark(value)
        return value

    def _mark(self, value: Value) -> None:
        """Note which parts of a capture are tables, and which are numbers that were constants."""
        if isinstance(value, Tuple):
            for each in value.items:
                self._mark(each)
        elif isinstance(value, Number):
            self.context.changing.update(value.parts)
        elif isinstance(value, View | Record):
            reason = (
                "an array from outside the kernel, which it may only read. Pass it as an argument."
            )
            self.context.read_only |= dict.fromkeys(buffers_in(value), reason)

    def _composite(self, name: str, type: TupleType) -> Value:
        names = composites.item_names(name, len(type.items), type.fields)
        items = tuple(map(self.value, names, type.items))
        if issubclass(type.kind, partial | MethodType):
            return Partial(items, type.fields)
        if issubclass(type.kind, tuple | set | frozenset):
            return Tuple(items, type.fields, type.kind)
        identity = identities.new_identity(self.context, is_given=True)
        if issubclass(type.kind, list):
            return Tuple(items, (), list, identity)
        return Instance(items, type.fields, type.kind, identity)

    def _number(self, name: str, type: NumberType, leaf: int) -> Number:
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

        def field(path: str, dtype: np.dtype[Any], shape: tuple[ir.Atom, ...]) -> Value:
            if not is_supported(dtype):
                return Conflict(
                    f"is of type {dtype}, which kernels do not have. Use the other fields."
                )
            return self._array(path, *next(waiting), shape)

        return records.assembled(name, type.dtype, whole, field)

    def _array(self, name: str, type: ArrayType, leaf: int, shape: tuple[ir.Atom, ...]) -> View:
        self.context.named_type(type.dtype, f"`{name}`")  # raises if the device lacks the type
        buffer = self.buffers[leaf] = array_buffer(name, type, leaf, shape)
        return whole_view(buffer, type.dtype, shape)
