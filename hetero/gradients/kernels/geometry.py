"""What a recorded launch touches of its arrays, which may depend on its integer arguments."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from hetero.backends.interface import Shape
from hetero.caching import cached_property
from hetero.compiler.analysis import dependence
from hetero.compiler.analysis.accesses import AccessSummary, volume
from hetero.compiler.signature import input_key
from hetero.compiler.variant import Variant
from hetero.primitives.recipes import remember
from hetero.runtime.jit.specialisations import Specialisation
from hetero.runtime.launch.launch import Launch
from hetero.runtime.memory.storage import Form, form_of_view


class WrittenPart(NamedTuple):
    form: Form
    shift: int
    is_replaced: bool  # every element of the array is written, and none is read


class Geometry:
    """The answers for one set of integer arguments. Each is worked out at its first use."""

    def __init__(self, owner: "Geometries", variant: Variant, sizes: Mapping[str, Any]) -> None:
        self._owner, self._variant, self._sizes = owner, variant, sizes
        self._buffers = owner.specialisation.kernel_ir.buffers
        self._are_own: dict[tuple[int, ...], bool] = {}
        self.written = {leaf: self._part(leaf) for leaf in sorted(owner.specialisation.writes)}

    def _part(self, leaf: int) -> WrittenPart:
        form, shift = _part_of(self._owner, self._variant, self._sizes, leaf, only_writes=True)
        _, dtype, _, _, _, shape = self._owner.forms[leaf]
        whole, accesses = shape + (2,) * (dtype.kind == "c"), self._variant.accesses
        question = self._buffers[leaf], whole, self._sizes
        is_whole = volume(accesses.window(*question)) == math.prod(whole)
        return WrittenPart(form, shift, is_whole and accesses.overwrites(*question))

    @cached_property
    def own(self) -> frozenset[int]:
        """The arrays of floats of which no two work-items touch the same element."""
        return frozenset(leaf for leaf in self._owner.floats if self.are_own((leaf,)))

    def are_own(self, leaves: tuple[int, ...]) -> bool:
        """Whether that holds for some leaves together, if they are all one array."""
        if leaves not in self._are_own:
            variant, shape = self._variant, self._owner.shape
            accesses = [each for e in leaves for each in variant.accesses.of(self._buffers[e])]
            meet = dependence.may_meet(accesses, variant.ranges, self._sizes, shape)
            self._are_own[leaves] = not meet
        return self._are_own[leaves]


def _part_of(
    owner: "Geometries", variant: Variant, sizes: Mapping[str, Any], leaf: int, *, only_writes: bool
) -> tuple[Form, int]:
    """The form of the box that a launch touches of an array, and the bytes to its first element."""
    _, dtype, strides, _, _, shape = form = owner.forms[leaf]
    buffer, whole = owner.specialisation.kernel_ir.buffers[leaf], shape + (2,) * (dtype.kind == "c")
    window = variant.accesses.window(buffer, whole, sizes, only_writes)[: len(shape)]
    shift = sum(start * stride for (start, _), stride in zip(window, strides, strict=True))
    lengths = tuple(stop - start for start, stop in window)
    return form_of_view(form, dtype, lengths, strides, shift), shift


class Geometries:
    """Those of the launches of a specialisation with one shape and the same forms of arrays."""

    def __init__(self, launch: Launch, forms: Mapping[int, Form], floats: Sequence[int]) -> None:
        self.specialisation: Specialisation = launch.specialisation
        self.shape: Shape = launch.shape or (1,)
        self.forms, self.floats = forms, floats
        self.sizes: dict[Any, Any] = dict(launch.sizes)
        keys = {leaf: input_key("scalar", leaf) for leaf in range(len(launch.arguments.names))}
        self._integers = {e: key for e, key in keys.items() if isinstance(self.sizes.get(key), int)}
        self._last: tuple[list[Any], Geometry] | None = None
        self._deciding: dict[Variant, list[str]] = {}
        self._known: dict[object, Geometry] = {}

    def _sizes_for(self, leaves: Sequence[Any]) -> dict[str, Any]:
        return self.sizes | {key: int(leaves[leaf]) for leaf, key in self._integers.items()}

    def part_used(self, leaf: int, leaves: Sequence[Any]) -> tuple[Form, int]:
        sizes = self._sizes_for(leaves)
        return _part_of(
            self, self.specialisation.variant_for(sizes), sizes, leaf, only_writes=False
        )

    def of(self, leaves: Sequence[Any]) -> Geometry:
        numbers, last = [leaves[each] for each in self._integers], self._last
        if last and last[0] == numbers:
            return last[1]
        sizes = self._sizes_for(leaves)
        variant = self.specialisation.variant_for(sizes)
        if variant not in self._deciding:
            self._deciding[variant] = sorted({*self._integers.values()} & self._symbols(variant))
        key = variant, *map(sizes.get, self._deciding[variant])
        found = self._known.get(key) or remember(self._known, key, Geometry(self, variant, sizes))
        self._last = numbers, found
        return found

    def _symbols(self, variant: Variant) -> set[str]:
        """The inputs on which the answers may depend.

        The `t` of `source[t]` is not one, since all work-items share that element whatever it is.
        """
        buffers, found = self.specialisation.kernel_ir.buffers, set[str]()
        for leaf in {*self.floats, *self.specialisation.writes}:
            accesses = variant.accesses.of(buffers[leaf])
            is_shared = any(all(index.is_fixed for index in each.indices) for each in accesses)
            if leaf in self.specialisation.writes or not is_shared:
                found.update(_symbols_of(accesses))
        return found


def _symbols_of(accesses: Iterable[AccessSummary]) -> Iterable[str]:
    for access in accesses:
        for each in (*access.indices, *(end for interval in access.intervals for end in interval)):
            yield from map(str, each.symbols())
