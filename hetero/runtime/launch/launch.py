"""A launch as a value: which work-items of which kernel run on what."""

import copy
import math
from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from hetero.backends.interface import Shape
from hetero.caching import cached_property
from hetero.compiler.analysis.accesses import Window
from hetero.compiler.frontend.aggregates.views import NUMBA_HINT
from hetero.compiler.signature import input_key
from hetero.compiler.variant import Variant
from hetero.runtime.arguments.flattening import AnyArray, Arguments
from hetero.runtime.arguments.overlaps import check_writable, may_share, place_of
from hetero.runtime.jit.specialisations import Definition, Specialisation
from hetero.runtime.memory.storage import outline_of


class Box(NamedTuple):
    origin: Shape
    extent: Shape

    def halves(self, axis: int, unit: int = 1) -> tuple["Box", "Box"]:
        """The cut is at a multiple of `unit`."""
        step = [0] * len(self.extent)
        step[axis] = self.extent[axis] // (2 * unit) * unit
        first = tuple(half or length for half, length in zip(step, self.extent, strict=True))
        moved = tuple(map(int.__add__, self.origin, step))
        return Box(self.origin, first), Box(moved, tuple(map(int.__sub__, self.extent, step)))

    def inputs(self) -> dict[str, int]:
        return _by_axis("origin", self.origin) | _by_axis("extent", self.extent)


class Overlap(NamedTuple):
    """Two arrays in one address space, of which at least one is written."""

    first: int
    second: int
    distance: int  # from the first's address to the second's
    touching: range  # the distances at which their bounds would meet


class Launch:
    """Making one checks the arguments, and runs nothing."""

    def __init__(
        self,
        definition: Definition,
        shape: Shape,
        arguments: Arguments,
        box: Box | None = None,
        *,
        float64: bool = True,
        is_checked: bool = False,
    ) -> None:
        self.definition, self.shape, self.arguments = definition, shape, arguments
        self._check_rank()
        self.specialisation: Specialisation = definition.specialise(
            arguments, len(shape), float64=float64
        )
        whole = shape or (1,)
        self.box = box or Box((0,) * len(whole), whole)
        self.count = math.prod(self.box.extent)
        self.sizes: dict[str, Any] = arguments.sizes | _by_axis("size", whole) | self.box.inputs()
        self.has_written_to_host = False  # until then, another device could start it afresh
        if not is_checked:
            self._check_shape()
            self._check_writable()
        self.overlaps = [] if is_checked else list(self._overlaps())
        self.snapshots = {leaf for overlap in self.overlaps for leaf in self._to_snapshot(overlap)}

    def narrowed(self, box: Box, arrays: dict[int, AnyArray] | None = None) -> "Launch":
        """Some of its work-items. `arrays` stand in for its own, and need no snapshots."""
        part = copy.copy(self)
        for name in ("variant", "operations"):
            vars(part).pop(name, None)
        part.box, part.count, part.sizes = box, math.prod(box.extent), self.sizes | box.inputs()
        if arrays is not None:
            part.arguments, part.snapshots = copy.copy(self.arguments), set()
            part.arguments.arrays = arrays
        return part

    def with_list_buffers(self, arrays: dict[int, AnyArray]) -> "Launch":
        """With real arrays in the place of those that stand for its lists."""
        launch = self.narrowed(self.box, arrays)
        launch.snapshots = self.snapshots
        for leaf in self.arguments.list_leaves:
            launch.sizes[input_key("shape", leaf, 0)] = arrays[leaf].shape[0]
        return launch

    @cached_property
    def given_leaves(self) -> list[int]:
        """Those of the arrays that it uses, apart from its lists'."""
        return [leaf for leaf in self.specialisation.used if leaf not in self.arguments.list_leaves]

    def without_float64(self) -> "Launch":
        lower = Launch(
            self.definition, self.shape, self.arguments, self.box, float64=False, is_checked=True
        )
        lower.overlaps, lower.snapshots = self.overlaps, self.snapshots
        return lower

    @property
    def name(self) -> str:
        return self.definition.function.__name__

    @cached_property
    def variant(self) -> Variant:
        return self.specialisation.variant_for(self.sizes)

    @cached_property
    def operations(self) -> int:
        """Of one work-item."""
        return max(1, self.variant.operations.at(self.sizes))

    @property
    def most_appends(self) -> float:
        """To all its lists together."""
        return self.count * self.variant.most_appends

    def window(self, leaf: int) -> Window:
        """A box that holds all that the launch touches of an array."""
        rank = len(self.arguments.arrays[leaf].shape)
        return self.variant.accesses.window(*self.access_question(leaf))[:rank]

    def overwrites(self, leaf: int) -> bool:
        """Whether the array's old contents, within its window, do not matter."""
        return self.variant.accesses.overwrites(*self.access_question(leaf))

    def access_question(self, leaf: int) -> tuple[Any, Shape, dict[str, Any]]:
        array = self.arguments.arrays[leaf]
        shape = array.shape + (2,) * (array.dtype.kind == "c")
        return self.specialisation.translation.buffers[leaf], shape, self.sizes

    def _check_rank(self) -> None:
        name, group = self.name, self.definition.group
        if group and len(group) != len(self.shape):
            raise ValueError(
                f"`{name}` has group={group}, so its launch needs {len(group)} axes, "
                f"not {self.shape}."
            )

    def _check_shape(self) -> None:
        name, group = self.name, self.specialisation.proved.function.group
        if group and any(map(int.__mod__, self.shape, group)):
            raise ValueError(
                f"the groups of `{name}` work together, so its shape {self.shape} must be a "
                f"multiple of group={group}. Launch with ht.round_up(shape, group), and put an "
                "`if` round the accesses that would be out of range."
            )
        if self.count and (race_check := self.specialisation.race_check):
            race_check.check(self.sizes)
        for axis, length in enumerate(self.shape):
            if length > 1 and axis not in self.specialisation.translation.axes_asked:
                raise ValueError(
                    f"`{name}` is launched with shape {self.shape}, but never asks for its id on "
                    f"axis {axis}, so {length} work-items would do the same work. {NUMBA_HINT}"
                )

    def _check_writable(self) -> None:
        for leaf in self.specialisation.writes:
            name = self.arguments.names[leaf]
            check_writable(self.arguments.arrays[leaf], f"`{name}`", f"`{self.name}`")

    def _overlaps(self) -> Iterator[Overlap]:
        places = {leaf: place_of(self.arguments.arrays[leaf]) for leaf in self.specialisation.used}
        owners = self.arguments.owners
        for (first, one), (second, other) in combinations(places.items(), 2):
            are_fields = owners.get(first, -1) == owners.get(second)  # which never share a byte
            if (
                one.space == other.space
                and not are_fields
                and self.specialisation.writes & {first, second}
            ):
                touching = range(one.low - other.high + 1, one.high - other.low)
                yield Overlap(first, second, other.address - one.address, touching)

    def _to_snapshot(self, overlap: Overlap) -> list[int]:
        """The array that has to be copied first, so that it is read as it was before the launch."""
        if overlap.distance not in overlap.touching or not self.count:
            return []
        writes = self.specialisation.writes
        read, written = sorted(overlap[:2], key=writes.__contains__)
        source, target = (self.arguments.arrays[leaf] for leaf in (read, written))
        if read in writes:
            if np.shares_memory(outline_of(source), outline_of(target)):
                names = " and ".join(f"`{self.arguments.names[leaf]}`" for leaf in overlap[:2])
                raise ValueError(
                    f"{names} share elements, and both are written. Pass separate arrays."
                )
            return []
        if not may_share(source, target):
            return []
        forms = {(each.dtype, each.shape, each.strides) for each in (source, target)}
        buffers = self.specialisation.translation.buffers
        is_same = not overlap.distance and len(forms) == 1
        if is_same and self.variant.accesses.may_share(buffers[read], buffers[written]):
            return []
        return [read]


def _by_axis(role: str, lengths: Shape) -> dict[str, int]:
    return {input_key(role, axis): length for axis, length in enumerate(lengths)}
