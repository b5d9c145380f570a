"""Launches as temporal blocking sees them, and the kernels that it makes of them."""

import inspect
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from hetero.compiler.ir import nodes as ir
from hetero.compiler.kernel_ir import GivenArguments, KernelIR
from hetero.compiler.signature import Signature
from hetero.compiler.stencils.offsets import Stencil
from hetero.compiler.stencils.steps import Point, Tap
from hetero.runtime.jit.sources import KernelSource
from hetero.runtime.jit.specialisations import Definition
from hetero.runtime.launch.launch import Launch
from hetero.runtime.memory.storage import Region


class StencilLaunch(NamedTuple):
    launch: Launch
    name: str
    stencil: Stencil
    is_thin: bool  # it writes few of the grid's cells, such as one edge

    @property
    def identity(self) -> Hashable:
        """What tells its kernel from others. It suits the disk cache, if the kernel does."""
        variant = self.launch.variant
        return self.launch.specialisation.key or variant, variant.is_proved

    def array(self, buffer: ir.Buffer) -> Region:
        buffers = self.launch.variant.kernel_ir.buffers
        leaf = next(leaf for leaf, each in buffers.items() if each is buffer)
        array = self.launch.arguments.arrays[leaf]
        assert isinstance(array, Region)
        return array

    def subject(self, buffer: ir.Buffer) -> str:
        return f"`{buffer.name}` of `{self.name}`"


class Sweep(NamedTuple):
    """A launch that is laid on the grid. Each work-item writes only its own cell."""

    source: StencilLaunch
    axes: Point  # for each axis of the launch, the one of the grid that it runs along
    shift: Point  # the cell of its first work-item
    taps: dict[ir.Access, Tap]

    @property
    def extent(self) -> Point:
        """The shape of the box of cells that have a work-item."""
        lengths = dict(zip(self.axes, self.source.launch.box.extent, strict=True))
        return tuple(lengths.get(axis, 1) for axis in range(len(self.shift)))

    @property
    def tables(self) -> list[Region]:
        """The arrays that it reads and no sweep writes."""
        others = (each.buffer for each in self.source.stencil.accesses if each not in self.taps)
        return list(map(self.source.array, dict.fromkeys(others)))

    def radius(self, axis: int) -> int:
        """How far from its own cell a work-item may read."""
        reached = (tap.distances[axis] for tap in self.taps.values() if tap.distances)
        return max((abs(each) for distances in reached for each in distances.values()), default=0)


class DerivedKernel(KernelSource):
    """A kernel whose IR `write` makes from that of others. `identity` must decide that IR."""

    def __init__(
        self, name: str, write: Callable[[Signature], KernelIR], identity: Hashable
    ) -> None:
        super().__init__(write)
        self._name, self._identity = name, (name, identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DerivedKernel) and self.identity == other.identity

    def __hash__(self) -> int:
        return hash(self.identity)

    @property
    def name(self) -> str:
        return self._name

    @property
    def parameters(self) -> inspect.Signature:
        return inspect.Signature([inspect.Parameter("given", inspect.Parameter.VAR_POSITIONAL)])

    @property
    def identity(self) -> object:
        return self._identity

    def build(self, signature: Signature, arguments: GivenArguments) -> KernelIR:
        kernel_ir: KernelIR = self.function(signature)
        return kernel_ir._replace(function=replace(kernel_ir.function, name=self._name))


@lru_cache(maxsize=256)
def definition_of(source: DerivedKernel, group: Point | None, precision: str) -> Definition:
    return Definition(source, group, precision, checked=False)
