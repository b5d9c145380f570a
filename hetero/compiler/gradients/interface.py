"""What is asked of an adjoint, and the kernels and arguments that it consists of."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.ir.types import UINT8, Type
from hetero.compiler.kernel_ir import KernelIR, array_buffer, lengths, number_inputs
from hetero.compiler.signature import PYTHON_INT, ArrayType

Leaves = frozenset[int]
Margins = tuple[tuple[int, int], ...]  # on each axis, the elements before a box and after it
Equalities = tuple[
    tuple[str | int, str | int], ...
]  # of numbers, or of the lengths with those keys

# An adjoint's kernels take the kernel's own leaves, and then arguments with these roles.
GRADIENT = "gradient"  # of the leaf that is its detail
OUTLINE = "outline"  # an array with the shape of the kernel's launch, which is never read
STASH = "stash"  # one number for each work-item, of the type that is its detail
LOG = "log"  # a row of such numbers for each load that is logged
LOG_LENGTH = "log length"  # one int32, for the most rows that any log needs
FIRST_ID = "first id"  # that of the logs, on the axis that is its detail
RIM = "rim"  # the width of the launch's rim, on that axis


class NoAdjointError(Exception):
    """Its arguments are the reason, and the position of the statement that has no adjoint."""


class AdjointRequest(NamedTuple):
    sources: Leaves  # the arrays whose gradients are wanted
    results: Leaves  # the written arrays that have gradients so far
    cleared: Leaves  # those of them in which a stored element's gradient must then become 0
    own: Leaves  # the arrays of which no two work-items touch the same element
    scattered: Leaves = frozenset()  # the arrays for which a gather would cost more than atomics
    fresh: Leaves = frozenset()  # the sources that have no gradient so far
    # Sources that are shifted views of one array, such as u[1:] and u[:-1], each with the first of
    # them and its start on each axis. That one's gradient argument is then the whole array's, and
    # stands for all of them in the sets above.
    views: tuple[tuple[int, int, tuple[int, ...]], ...] = ()
    # Sources whose gradients count as 0 in a box, although that has not been cleared yet.
    stale: tuple[tuple[int, Margins], ...] = ()
    sums_widely: bool = False  # the loops of gathers and of long reductions add in float64


class ExtraArgument(NamedTuple):
    role: str
    detail: Any = None


class AdjointPart(NamedTuple):
    kernel_ir: KernelIR
    # A gather has, for each axis of its launch, the leaves and their axes that it must cover.
    # With None, the part has the shape of the kernel's own launch.
    covers: tuple[tuple[tuple[int, int], ...], ...] | None = None
    gathered: Leaves = frozenset()
    rewritten: Leaves = frozenset()  # it writes these of the kernel's arrays, so it needs copies
    only_clears: bool = False  # it zeroes gradients, at places that the launch's lengths decide
    # For the part that runs on the rim: its code in the kernel's ids, and the axes with edges.
    edges: tuple[ir.Function, tuple[int, ...]] | None = None


class AdjointPlan(NamedTuple):
    parts: tuple[AdjointPart, ...]  # in the order of their launches; one that logs comes first
    extras: tuple[ExtraArgument, ...]
    values: Leaves  # the arrays that it reads, as they were before the kernel's launch
    changed: Leaves  # the arrays whose gradients it writes
    # The fresh arrays whose gradients it sets whole, so that they need not start as zeros. That
    # holds only if some lengths are equal. If they are not, the array must not be called fresh.
    filled: dict[int, Equalities]
    renewed: Leaves  # the stale arrays whose boxes it overwrites. Others must be cleared first.


class KernelSummary(NamedTuple):
    """What a tape must know when it records a launch, before any input is named."""

    kernel_ir: KernelIR | None  # translated for differentiation; None if it writes no floats
    flows: dict[int, Leaves]  # for each array of floats that it writes, those that this varies with
    values: Leaves  # the arrays that some adjoint of it may read
    may_refuse: bool = False
    is_repeatable: bool = True  # its results do not depend on the order of its work-items


class AdjointArguments:
    """Declares the arguments that follow a kernel's own `count` leaves."""

    def __init__(self, kernel_ir: KernelIR, count: int) -> None:
        self.buffers, self._count = dict(kernel_ir.buffers), count
        self._leaves = {buffer.key: leaf for leaf, buffer in kernel_ir.buffers.items()}
        self._axes = kernel_ir.function.axes
        self.rank = len(self._axes)
        self.extras: list[ExtraArgument] = []
        self._made: dict[ExtraArgument, Any] = {}

    def _leaf(self, role: str, detail: object) -> int:
        self.extras.append(ExtraArgument(role, detail))
        return self._count + len(self.extras) - 1

    def array(self, role: str, name: str, type: Type, rank: int) -> ir.Buffer:
        leaf, kind = self._leaf(role, type), ArrayType(np.dtype(type.dtype), rank)
        self.buffers[leaf] = array_buffer(name, kind, leaf, lengths(name, "shape", rank, leaf))
        return self.buffers[leaf]

    def leaf_of(self, buffer: ir.Buffer) -> int:
        """This goes by its key, which the float32 twin of an array of float16 shares."""
        return self._leaves[buffer.key]

    def leaves_of(self, buffers: Iterable[ir.Buffer]) -> Leaves:
        """The leaves of those that are among the kernel's own arguments."""
        return frozenset(self.leaf_of(each) for each in buffers if each.key in self._leaves)

    def among(self, buffers: Iterable[ir.Buffer], leaves: Collection[int]) -> list[ir.Buffer]:
        """Those arrays that hold floats and are among the leaves, in the order of the leaves."""
        found = (e for e in buffers if e.type.is_float and self._leaves.get(e.key) in leaves)
        return sorted(found, key=self.leaf_of)

    def gradient(self, like: ir.Buffer, *, is_larger: bool = False) -> ir.Buffer:
        """Usually it shares the array's lengths, so what is proved of an index holds for both."""
        assert like.offset
        leaf, rank = self._leaf(GRADIENT, self.leaf_of(like)), like.offset.rank
        own = array_buffer(f"{like.name}_gradient", ArrayType(like.type.dtype, rank), leaf, ())
        strides = own.strides + like.strides[rank:]  # a complex array has one more
        shape = (
            lengths(own.name, "shape", rank, leaf) + like.shape[rank:] if is_larger else like.shape
        )
        self.buffers[leaf] = replace(own, shape=shape, strides=strides, blocks=like.blocks)
        return self.buffers[leaf]

    def launch_shape(self) -> tuple[ir.Atom, ...]:
        if (key := ExtraArgument(OUTLINE)) not in self._made:
            self._made[key] = self.array(OUTLINE, "launch", UINT8, self.rank)
        return self._made[key].shape  # type: ignore[no-any-return]

    def launch_inputs(self) -> dict[ir.Atom, ir.Atom]:
        """What stands for the sizes of the kernel's launch, in a kernel with another shape."""
        names: dict[ir.Atom, ir.Atom] = {}
        for axis, length in zip(self._axes, self.launch_shape(), strict=True):
            names |= {axis.origin: integer(0), axis.extent: length, axis.size: length}
        return names

    def number(self, role: str, axis: int) -> ir.Input:
        if (key := ExtraArgument(role, axis)) not in self._made:
            (self._made[key],) = number_inputs(role.split()[0], PYTHON_INT, self._leaf(*key))
        return self._made[key]  # type: ignore[no-any-return]
