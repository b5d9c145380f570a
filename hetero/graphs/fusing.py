"""Decides which neighbouring launches of a graph can be fused, and makes the fused launch.

In a fused kernel, one work-item may start the second part before another has finished the first.
So two launches are fused only if no element that one of them writes is touched by a different
work-item in the other. `b[i] = a[i]` fuses with `c[i] = b[i]`, but not with `c[i] = b[i + 1]`.
"""

import inspect
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import count, product
from typing import NamedTuple

from hetero.backends.interface import Shape
from hetero.compiler.analysis import dependence
from hetero.compiler.analysis.accesses import as_index
from hetero.compiler.analysis.cost import weight
from hetero.compiler.fusion import FusedPart, fused, joined_name, stored_constants
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import operands
from hetero.compiler.ir.walk import target, walk
from hetero.compiler.kernel_ir import GivenArguments, KernelIR
from hetero.compiler.signature import Signature
from hetero.primitives.geometry import part
from hetero.runtime.arguments.flattening import Arguments
from hetero.runtime.arguments.overlaps import may_overlap
from hetero.runtime.device.devices import Device, state_of
from hetero.runtime.jit.sources import KernelSource
from hetero.runtime.jit.specialisations import Definition
from hetero.runtime.launch.launch import Launch
from hetero.runtime.memory.storage import Region

_HEAVIEST_KERNEL = 1500  # operations in a fused kernel; more would take seconds to compile
_MOST_PRIVATE_BYTES = 2**12  # for all parts together
_OTHER_WORDS = 32  # 8-byte arguments that any kernel may take, for its box and its errors


class _Touch(NamedTuple):
    """One access to an array, with the elements that it can reach from each work-item."""

    reaches: dependence.Reaches
    writes: bool
    is_atomic: bool


class _Use(NamedTuple):
    """All that one launch does with one array."""

    launch: Launch
    leaf: int
    touches: frozenset[_Touch]

    @property
    def writes(self) -> bool:
        return self.leaf in self.launch.specialisation.writes

    @property
    def window(self) -> Region:
        array = self.launch.arguments.arrays[self.leaf]
        region: Region = part(array, as_index(self.launch.window(self.leaf)))
        return region

    def __str__(self) -> str:
        return f"`{self.launch.arguments.names[self.leaf]}` of `{self.launch.name}`"


class FusionGroup:
    """Neighbouring launches that will run as one kernel."""

    def __init__(self, first: Launch, device: Device) -> None:
        self.launches: list[Launch] = []
        self._device, self._weight, self._private_bytes = device, 0, 0
        self._words: set[object] = set()
        self._precision: str | None = None  # stays None until a launch computes with floats
        self._uses: dict[object, dict[frozenset[_Touch], _Use]] = defaultdict(dict)
        self.add(first)

    def add(self, launch: Launch) -> None:
        self.launches.append(launch)
        self._weight += _weight(launch)
        self._private_bytes += launch.specialisation.private_bytes
        self._words |= _words(launch)
        self._precision = self._precision or precision_of(launch)
        for use in _uses(launch):
            self._uses[_view(launch, use.leaf)].setdefault(use.touches, use)

    def obstacle(self, launch: Launch) -> str | None:
        """Why the launch cannot join this group, in words for `explain`. None if it can."""
        first = self.launches[0]
        if problem := _unfusable(first) or _unfusable(launch):
            return problem
        if launch.shape != first.shape:
            return f"its shape is {launch.shape}, not {first.shape}"
        if len({self._precision, precision_of(launch)} - {None}) > 1:
            return f'its precision is "{precision_of(launch)}", not "{self._precision}"'
        return next(filter(None, self._conflicts(launch)), None) or self._excess(launch)

    def _conflicts(self, launch: Launch) -> Iterator[str | None]:
        for use in _uses(launch):
            view = _view(launch, use.leaf)
            for earlier_view, uses in self._uses.items():
                for earlier in uses.values():
                    if use.writes or earlier.writes:
                        yield (_conflict if view == earlier_view else _overlap)(earlier, use)

    def _excess(self, launch: Launch) -> str | None:
        """The limit that the fused kernel would exceed with this launch in it, if any."""
        if self._weight + _weight(launch) > _HEAVIEST_KERNEL:
            return "the fused kernel would take too long to compile"
        if self._private_bytes + launch.specialisation.private_bytes > _MOST_PRIVATE_BYTES:
            return "the fused kernel's private arrays would be too large"
        words = len(self._words | _words(launch)) + _OTHER_WORDS
        if 8 * words > state_of(self._device).properties.argument_bytes:
            return f"the fused kernel would have more arguments than {self._device} allows"
        return None

    def launch(self) -> Launch:
        """The one launch that does the work of all. Its arguments have been checked already."""
        first = self.launches[0]
        if len(self.launches) == 1:
            return first
        numbers, views, parts = count(), dict[object, int](), []
        for launch in self.launches:
            leaves = [next(numbers) for _ in launch.arguments.names]
            for leaf in launch.arguments.arrays:
                leaves[leaf] = views.setdefault(_view(launch, leaf), leaves[leaf])
            parts.append(FusedPart(launch.variant, tuple(leaves)))
        keys = tuple(launch.specialisation.key for launch in self.launches)
        definition = _definition(
            tuple(parts), keys, first.definition.group, self._precision or "standard"
        )
        values = [value for launch in self.launches for value in launch.arguments.terminals]
        constants = stored_constants(each.variant for each in parts)
        values += [each.type.dtype.type(each.value) for each in constants]
        arguments = Arguments(["fused"] * len(values), values)
        return Launch(definition, first.shape, arguments, is_checked=True)


class _FusedSource(KernelSource):
    """Makes the IR of a fused kernel. `keys` are those of its parts in the disk cache."""

    def __init__(self, parts: tuple[FusedPart, ...], keys: tuple[str | None, ...]) -> None:
        super().__init__(fused)
        self._parts, self._keys = parts, keys

    @property
    def name(self) -> str:
        return joined_name(each.variant for each in self._parts)

    @property
    def parameters(self) -> inspect.Signature:
        return inspect.Signature([inspect.Parameter("fused", inspect.Parameter.VAR_POSITIONAL)])

    @property
    def identity(self) -> object:
        if None in self._keys:  # if a part cannot be cached on disk, neither can the whole
            return self
        return self._keys, tuple((each.variant.kind, each.leaves) for each in self._parts)

    def build(self, signature: Signature, arguments: GivenArguments) -> KernelIR:
        return fused(self._parts)


@lru_cache(maxsize=64)
def _definition(
    parts: tuple[FusedPart, ...], keys: tuple[str | None, ...], group: Shape | None, precision: str
) -> Definition:
    return Definition(_FusedSource(parts, keys), group, precision, checked=True)


def _view(launch: Launch, leaf: int) -> object:
    """A value that is equal for two arguments if they are the same view of the same memory."""
    region = launch.arguments.arrays[leaf]
    assert isinstance(region, Region)
    return region.address, region.form


def _uses(launch: Launch) -> Iterator[_Use]:
    variant = launch.variant
    for leaf in launch.specialisation.used:
        touches = (
            _Touch(
                dependence.reaches(each.statement, variant.ranges, launch.sizes),
                each.writes,
                isinstance(each.statement, ir.Atomic),
            )
            for each in variant.accesses.of(variant.kernel_ir.buffers[leaf])
        )
        yield _Use(launch, leaf, frozenset(touches))


def _unfusable(launch: Launch) -> str | None:
    """Why the launch cannot be fused with any other, or None if it can."""
    if launch.specialisation.proved.function.group:
        return f"the groups of `{launch.name}` work together, through barriers or local memory"
    if any(isinstance(each, ir.Atomic) and each.target for each in _statements(launch)):
        return f"`{launch.name}` uses the result of an atomic"
    if launch.snapshots:
        return f"`{launch.name}` reads a copy of an array that overlaps one that it writes"
    for leaf in launch.specialisation.writes:
        array = launch.arguments.arrays[leaf]
        axes = zip(array.shape, array.strides, strict=True)
        if any(length > 1 and not stride for length, stride in axes):
            return f"`{launch.name}` writes to an array that is broadcast"
    return None


def _conflict(earlier: _Use, later: _Use) -> str | None:
    """What stops two launches that use the same view of an array from being fused."""
    shape = later.launch.box.extent
    for first, second in product(earlier.touches, later.touches):
        if first.is_atomic or second.is_atomic:
            return f"{later} is {earlier}, and an atomic updates it"
        if (first.writes or second.writes) and dependence.shared_axes(
            first.reaches, second.reaches, shape
        ):
            action = "overwrite" if second.writes else "read"
            deed = "written" if first.writes else "yet to read"
            return f"a work-item may {action} in {later} what another has {deed} in {earlier}"
    return None


def _overlap(earlier: _Use, later: _Use) -> str | None:
    """What stops two launches that use different views from being fused: a shared element."""
    if may_overlap(earlier.window, later.window):
        return f"{later} and {earlier} are different views of some of the same elements"
    return None


def _statements(launch: Launch) -> Iterator[ir.Statement]:
    return walk(launch.variant.checked_body)


def _weight(launch: Launch) -> int:
    return sum(map(weight, _statements(launch)))


def precision_of(launch: Launch) -> str | None:
    """The launch's precision, or None if that cannot matter since it computes no floats."""
    for statement in _statements(launch):
        atoms = (*operands(statement), target(statement))
        is_move = isinstance(statement, ir.Load | ir.Store) or (
            isinstance(statement, ir.Assign) and statement.operation == "copy"
        )
        if not is_move and any(each and each.type.is_float for each in atoms):
            return launch.definition.precision
    return None


def _words(launch: Launch) -> set[object]:
    """A token for each 8-byte word that the launch's arguments may take.

    Launches that use the same view get the same tokens for it, since a fused kernel takes it once.
    """
    words: set[object] = {
        (launch, key) for key in launch.arguments.sizes if not key.startswith("shape")
    }
    words.update(stored_constants([launch.variant]))
    inputs = {getattr(each, "key", "") for one in _statements(launch) for each in operands(one)}
    for leaf, array in launch.arguments.arrays.items():
        if leaf in launch.specialisation.used or any(f"shape_{leaf}_" in key for key in inputs):
            words.update(product([_view(launch, leaf)], range(2 + 2 * len(array.shape))))
    return words
