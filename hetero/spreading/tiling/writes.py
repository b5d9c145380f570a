"""Decides how the writes of different tiles to one array are merged, or that they cannot be."""

from collections.abc import Iterable, Sequence
from itertools import islice, pairwise, product

from hetero.compiler.analysis import dependence
from hetero.compiler.analysis.accesses import AccessSummary, Window, volume
from hetero.compiler.analysis.accumulators import find_accumulators
from hetero.compiler.analysis.integers.jumps import JumpingRanges
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.printer import excerpt
from hetero.language.errors import Error
from hetero.runtime.launch.launch import Launch
from hetero.spreading.tiling.footprints import finder_for
from hetero.spreading.tiling.tiles import Tiling

DISJOINT = "disjoint"  # no two tiles touch the same window, so each is simply copied back
OVERLAPPING = "overlapping"  # only the elements that a tile has changed are copied back
# Any other rule is an atomic operation. Each tile accumulates into a private copy of the array, and
# that operation combines the copies.


def merge_rule(launch: Launch, leaf: int, tiling: Tiling, strides: Sequence[int]) -> str:
    """Return `DISJOINT`, `OVERLAPPING`, or the name of an atomic operation such as "add".

    Raises `Error` if one tile might read what another writes.
    """
    cut, finder = (
        {axis for axis, count in enumerate(tiling.counts) if count > 1},
        finder_for(launch),
    )

    def windows(axis: int, most: int | None) -> list[Window]:
        slabs = islice(tiling.stretches(axis), most)
        return [finder.of(finder.slab(axis, *each))[leaf].window for each in slabs]

    # There may be millions of slabs, and an overlap usually shows in the first two, so try those.
    if all(_are_disjoint(windows(axis, most), strides) for most in (2, None) for axis in cut):
        return DISJOINT
    buffer = launch.specialisation.kernel_ir.buffers[leaf]
    if operation := find_accumulators(launch.variant.function.body).get(buffer):
        return operation
    check_independent(launch, leaf, cut)
    return OVERLAPPING


def check_independent(launch: Launch, leaf: int, cut: set[int]) -> None:
    """Raise `Error` if work-items that differ on these axes might read each other's writes."""
    variant, exact = launch.variant, None
    for pair in _pairs(variant.accesses.of(launch.specialisation.kernel_ir.buffers[leaf])):
        first, second = (dependence.reaches(each, variant.ranges, launch.sizes) for each in pair)
        if not (axes := cut & dependence.shared_axes(first, second, launch.box.extent)):
            continue
        exact = exact or JumpingRanges(variant.function, launch.sizes)
        if not all(map(exact.can_reach, pair)):
            continue
        own, other = (dependence.flat_reaches(each, exact) for each in pair)
        for key in own.keys() & other.keys():
            axes &= dependence.shared_axes((own[key],), (other[key],), launch.box.extent)
        if axes:
            raise Error(_refusal(launch, leaf, *pair, min(axes)))


def _are_disjoint(windows: Iterable[Window], strides: Sequence[int]) -> bool:
    """Return whether there is an axis of the array along which no two windows overlap."""
    touched = list(filter(volume, windows))
    return len(touched) < 2 or any(
        stride and all(first[1] <= second[0] for first, second in pairwise(sorted(spans)))
        for stride, spans in zip(strides, zip(*touched, strict=True), strict=True)
    )


def _pairs(accesses: list[AccessSummary]) -> Iterable[tuple[ir.Access, ir.Access]]:
    """Return every pair of a statement that writes and one that only reads."""
    writes = [each.statement for each in accesses if each.writes]
    return product(writes, [each.statement for each in accesses if not each.writes])


def _refusal(launch: Launch, leaf: int, write: ir.Access, read: ir.Access, axis: int) -> str:
    cure = (
        "Atomics can be merged if the array gets only one of add, min and max, and their result "
        "is unused."
        if isinstance(write, ir.Atomic)
        else "Write to a separate array, or pass the array twice: once to read and once to write."
    )
    places = dict.fromkeys(excerpt(each.position) for each in (read, write))
    return "\n".join([
        f"`{launch.name}` cannot be spread: tiles along axis {axis} might see each other's "
        f"writes to `{launch.arguments.names[leaf]}`. {cure}",
        *places,
    ])  # fmt: skip
