"""A launch as a value: a kernel, its arguments, and the work-items that are to run."""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple, TypeVar

from hetero.backends.interface import Shape
from hetero.caching import cached_property
from hetero.compiler.analysis.accesses import Window
from hetero.compiler.signature import input_key
from hetero.compiler.variant import Variant
from hetero.runtime.arguments import tensors
from hetero.runtime.arguments.flattening import AnyArray, Arguments
from hetero.runtime.arguments.overlaps import Overlap, place_of
from hetero.runtime.device.devices import scope
from hetero.runtime.jit.specialisations import Definition, Specialisation
from hetero.runtime.launch import rules
from hetero.runtime.memory.storage import Region, Storage

Value = TypeVar("Value")


class Box(NamedTuple):
    """A rectangular set of work-items: the first id and the length on each axis."""

    origin: Shape
    extent: Shape

    def halves(self, axis: int, unit: int = 1) -> tuple["Box", "Box"]:
        """Cut the box in two along `axis`, at a multiple of `unit` from its origin."""
        step = [0] * len(self.extent)
        step[axis] = self.extent[axis] // (2 * unit) * unit
        first = tuple(half or length for half, length in zip(step, self.extent, strict=True))
        moved = tuple(map(int.__add__, self.origin, step))
        return Box(self.origin, first), Box(moved, tuple(map(int.__sub__, self.extent, step)))

    def inputs(self) -> dict[str, int]:
        return _by_axis("origin", self.origin) | _by_axis("extent", self.extent)


class Launch:
    """One call of a kernel. Creating it checks the requirements in `rules`, but runs nothing.

    `is_checked` skips those checks, for a launch that is made from one that has passed them.
    """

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
        self.sizes: dict[str, Any] = {}
        rules.check(self, [rules.rank_matches_group])  # the compiler relies on this one
        self.specialisation, self.arguments = definition.specialise(
            arguments, len(shape), float64=float64
        )
        whole = shape or (1,)
        self.box = box or Box((0,) * len(whole), whole)
        self.count = math.prod(self.box.extent)
        self.sizes = self.arguments.sizes | _by_axis("size", whole) | self.box.inputs()
        self.has_written_to_host = False  # until then, another device could start it afresh
        self.overlaps = [] if is_checked else list(self._overlaps())
        if not is_checked:
            rules.check(self)
        self.snapshots = rules.snapshots_of(self)

    def narrowed(
        self,
        box: Box,
        arrays: dict[int, AnyArray] | None = None,
        sizes: dict[str, Any] | None = None,
    ) -> "Launch":
        """The same launch for only the work-items in `box`.

        `arrays`, if given, replace its arrays. They must be ones that need no snapshots.
        `sizes` add to its sizes, or replace some.
        """
        part = _twin(self)
        for name in ("variant", "operations"):
            vars(part).pop(name, None)
        part.box, part.count, part.sizes = box, math.prod(box.extent), self.sizes | box.inputs()
        part.sizes.update(sizes or ())
        if arrays is not None:
            part.arguments, part.snapshots = _twin(self.arguments), set()
            part.arguments.arrays = arrays
        return part

    def instrumented(self, specialisation: Specialisation, arguments: Arguments) -> "Launch":
        """The same launch with other code, which takes more arguments after this one's."""
        launch = self.narrowed(self.box, None, arguments.sizes | self.sizes)
        launch.specialisation, launch.arguments = specialisation, arguments
        vars(launch).pop("given_leaves", None)
        return launch

    def with_list_buffers(self, arrays: dict[int, AnyArray]) -> "Launch":
        """The same launch, with real arrays in place of the empty ones that stand for its lists."""
        launch = self.narrowed(self.box, arrays)
        launch.snapshots = self.snapshots
        for leaf in self.arguments.list_leaves:
            launch.sizes[input_key("shape", leaf, 0)] = arrays[leaf].shape[0]
        return launch

    @cached_property
    def given_leaves(self) -> list[int]:
        """The leaves of the arrays that the kernel uses, except those that belong to lists."""
        return [leaf for leaf in self.specialisation.used if leaf not in self.arguments.list_leaves]

    def without_float64(self) -> "Launch":
        lower = Launch(
            self.definition,
            self.shape,
            self.arguments.explicit,
            self.box,
            float64=False,
            is_checked=True,
        )
        lower.overlaps, lower.snapshots = self.overlaps, self.snapshots
        return lower

    @property
    def name(self) -> str:
        return self.definition.source.name

    @property
    def is_users(self) -> bool:
        return self.definition.is_users

    @property
    def written_storages(self) -> list[Storage]:
        written = (self.arguments.arrays[leaf] for leaf in self.specialisation.writes)
        return [each.storage for each in written if isinstance(each, Region)]

    @cached_property
    def variant(self) -> Variant:
        return self.specialisation.variant_for(self.sizes)

    @cached_property
    def operations(self) -> int:
        """An estimate of the number of operations that one work-item does."""
        return max(1, self.variant.operations.at(self.sizes))

    @property
    def most_appends(self) -> float:
        """The most items that the launch can append, to all of its lists together."""
        return self.count * self.variant.most_appends

    def window(self, leaf: int) -> Window:
        """A box of indices that holds every element of an array that the launch touches."""
        rank = len(self.arguments.arrays[leaf].shape)
        return self.variant.accesses.window(*self.access_question(leaf))[:rank]

    def overwrites(self, leaf: int) -> bool:
        """Whether the launch replaces all of the array's window without reading the old values."""
        return self.variant.accesses.overwrites(*self.access_question(leaf))

    def access_question(self, leaf: int) -> tuple[Any, Shape, dict[str, Any]]:
        array = self.arguments.arrays[leaf]
        shape = array.shape + (2,) * (array.dtype.kind == "c")
        return self.specialisation.kernel_ir.buffers[leaf], shape, self.sizes

    def warn_of_races(self) -> None:
        """Call this once the launch is accepted. `ht.debug` finds the real races instead."""
        is_debugged = scope.debugger and scope.debugger.checks.races
        if self.specialisation.suspicions and self.count > 1 and self.is_users and not is_debugged:
            self.specialisation.warn_of_races(self.sizes)

    def note_tensor_writes(self) -> None:
        for leaf in self.arguments.tensors.keys() & self.specialisation.writes:
            tensors.note_write(self.arguments.tensors[leaf])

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


def _by_axis(role: str, lengths: Shape) -> dict[str, int]:
    return {input_key(role, axis): length for axis, length in enumerate(lengths)}


def _twin(value: Value) -> Value:
    """Like `copy.copy`, which takes several times as long."""
    twin = object.__new__(type(value))
    vars(twin).update(vars(value))
    return twin
