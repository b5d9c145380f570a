"""A kernel as IR, which is where compiling starts, and a builder for writing one directly."""

from collections.abc import Mapping
from itertools import count
from typing import Any, NamedTuple, Protocol, Self

from hetero.compiler.directives import Directives
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, freeze, integer
from hetero.compiler.ir.types import INT64, UINT8
from hetero.compiler.signature import (
    ArgumentType,
    ArrayType,
    NumberType,
    Signature,
    StaticType,
    TupleType,
    input_key,
)


class GivenArguments(Protocol):
    """What the compiler may know of the arguments of the launch that needs a kernel."""

    types: tuple[ArgumentType, ...]
    sizes: dict[str, Any]

    def extended(self, name: str, value: object) -> Self:
        """The same arguments and one more, which the kernel has captured."""


class SizeTest(NamedTuple):
    """Asks whether a length is above a number or, with `is_multiple`, whether it is a multiple."""

    key: str
    number: int
    is_multiple: bool = False

    def __str__(self) -> str:
        return (
            f"{self.key} % {self.number} == 0"
            if self.is_multiple
            else f"{self.key} > {self.number}"
        )

    def answer(self, sizes: Mapping[str, Any]) -> bool:
        size: int = sizes[self.key]
        return size % self.number == 0 if self.is_multiple else size > self.number


class KernelIR(NamedTuple):
    """The IR of a kernel for one signature, with what the runtime must know to launch it.

    It may come from Python source, from fusing other kernels, or from a `KernelBuilder`.
    """

    function: ir.Function
    buffers: dict[int, ir.Buffer]  # the array behind each leaf of the flattened arguments
    axes_asked: frozenset[int]  # the axes of the launch whose ids it uses
    fixed: dict[str, int]  # integers that are compiled in; a launch with others needs new IR
    warnings: dict[ir.Position | None, str]
    directives: Directives = Directives()
    reads: tuple[Any, ...] = ()  # a `Capture` for each Python value that was compiled in, in order
    # What it relies on of the lengths that are not compiled in. Other answers need new IR.
    answers: tuple[tuple[SizeTest, bool], ...] = ()

    @property
    def captures(self) -> list[Any]:
        """The constants that each launch checks again, since a program may rebind them."""
        return [each for each in self.reads if each.may_change and not each.is_argument]

    @property
    def captured_arguments(self) -> list[Any]:
        """The reads that each launch makes again, and passes after its own arguments."""
        return [each for each in self.reads if each.is_argument]


class KernelBuilder(Builder):
    """Writes the IR of a kernel that has no Python source. For `out[i] = a[i] * factor`:

        out, a, factor = map(builder.parameter, ("out", "a", "factor"), signature.arguments)
        i = builder.global_id()
        builder.set_element(out, [i], builder.emit("multiply", builder.element(a, [i]), factor))
        kernel = builder.finish("scale")

    Nothing is promoted: the operands of an operation must have the same type already.
    """

    def __init__(self, signature: Signature) -> None:
        super().__init__()
        self.signature, self.axes = signature, launch_axes(signature.rank, signature.group)
        self._leaves, self._axes_asked = count(), set[int]()
        self._buffers: dict[int, ir.Buffer] = {}

    def parameter(self, name: str, type: ArgumentType) -> Any:
        """Declare the next parameter. An array gives a buffer, and a real number gives an input.

        A complex number gives a pair of inputs, a tuple gives a tuple, and a function or a dtype
        gives itself. A boolean arrives as a uint8, alone or in an array.
        """
        if isinstance(type, TupleType):
            items = enumerate(type.items)
            return tuple(self.parameter(f"{name}[{place}]", item) for place, item in items)
        if isinstance(type, ArrayType):
            leaf = next(self._leaves)
            shape = lengths(name, "shape", type.ndim, leaf)
            return self._buffers.setdefault(leaf, array_buffer(name, type, leaf, shape))
        if isinstance(type, NumberType):
            parts = number_inputs(name, type, next(self._leaves))
            return parts if type.kind == "c" else parts[0]
        if isinstance(type, StaticType):
            return type.value
        raise TypeError(f"`{name}` is a list or has records, which this kernel cannot take.")

    def global_id(self, axis: int = 0) -> ir.Variable:
        self._axes_asked.add(axis)
        return self.axes[axis].id

    def element(self, buffer: ir.Buffer, indices: list[ir.Atom]) -> ir.Variable:
        """Load an element. As in Python, negative indices wrap and the rest are checked."""
        result = ir.Variable(buffer.name, buffer.type)
        self.add(ir.Load(buffer, self._checked(buffer, indices), result))
        return result

    def set_element(self, buffer: ir.Buffer, indices: list[ir.Atom], value: ir.Atom) -> None:
        self.add(ir.Store(buffer, self._checked(buffer, indices), value))

    def finish(self, name: str) -> KernelIR:
        function = ir.Function(name, self.axes, freeze(self.draft))
        return KernelIR(function, self._buffers, frozenset(self._axes_asked), {}, {})

    def _checked(self, buffer: ir.Buffer, indices: list[ir.Atom]) -> tuple[ir.Atom, ...]:
        targets = tuple(ir.Variable("index", INT64) for _ in buffer.shape)
        for axis, (target, index) in enumerate(zip(targets, indices, strict=True)):
            message = (
                f"index {{value}} is out of bounds for axis {axis} of `{buffer.name}`, "
                "of length {limit}"
            )
            failure = ir.Failure(IndexError, message, None) if self.signature.checked else None
            self.add(ir.Index(target, index, buffer.shape[axis], failure))
        return targets


def launch_axes(rank: int, group: tuple[int, ...] | None) -> tuple[ir.Axis, ...]:
    """A launch of shape () is treated as one of shape (1,), whose id the kernel cannot ask for."""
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


def array_buffer(name: str, type: ArrayType, leaf: int, shape: tuple[ir.Atom, ...]) -> ir.Buffer:
    """The buffer of an array argument. The two halves of complex numbers are one more axis."""
    is_complex = type.dtype.kind == "c"
    return ir.Buffer(
        name,
        input_key("data", leaf),
        NumberType(type.dtype).stored,
        _length(f"{name}_offset", type.ndim, "offset", leaf),
        shape + (integer(2),) * is_complex,
        lengths(name, "stride", type.ndim, leaf) + (integer(1),) * is_complex,
        blocks=type.blocks,
    )


def number_inputs(name: str, type: NumberType, leaf: int) -> tuple[ir.Input, ...]:
    """The input of a number argument, or the two of a complex one. A boolean is a uint8."""
    roles = ("scalar", "imaginary") if type.kind == "c" else ("scalar",)
    part = UINT8 if type.kind == "b" else type.part
    return tuple(ir.Input(name, part, key=input_key(role, leaf)) for role in roles)


def lengths(name: str, role: str, rank: int, leaf: int) -> tuple[ir.Atom, ...]:
    """An input for each axis of an array. `role` is "shape" or "stride"."""
    return tuple(_length(f"{name}_{role}", rank, role, leaf, axis) for axis in range(rank))


def _length(hint: str, rank: int, role: str, *numbers: int) -> ir.Input:
    return ir.Input(hint, INT64, key=input_key(role, *numbers), rank=rank)
