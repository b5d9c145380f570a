"""What the launches of one `KernelWork` do with each of their arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

from hetero.gradients.kernels.adjoint_launches import outline
from hetero.gradients.kernels.derived import DerivedKernels
from hetero.gradients.kernels.geometry import Geometries
from hetero.gradients.sweep import (
    is_inexact,
)
from hetero.primitives.recipes import form_of
from hetero.runtime.arguments.overlaps import overlaps_itself
from hetero.runtime.device.devices import Device
from hetero.runtime.launch.launch import Launch
from hetero.runtime.memory.storage import Region


class LeafRoles:
    """`regions` has the arrays that the kernel uses, with copies in place of those on the host."""

    def __init__(self, launch: Launch, regions: Mapping[int, Region]) -> None:
        self.derived, self.shape = DerivedKernels.of(launch), launch.shape
        self.device: Device = next(iter(regions.values())).device
        self.operations = launch.count * launch.operations
        reads, writes = launch.specialisation.reads, launch.specialisation.writes
        self.used = list(regions)
        self.floats = [leaf for leaf, each in regions.items() if is_inexact(each.dtype)]
        self.read = [leaf for leaf in self.floats if leaf in reads]
        self.written = list(self.derived.summary.flows)
        self.overlapping = {leaf for leaf in self.read if overlaps_itself(regions[leaf])}
        self.inputs = {*self.read} - {*self.written} - self.overlapping
        # Integers may be the bits of floats, which a later step could read as floats again.
        bits = [e for e in regions if e not in self.floats and not regions[e].storage.packing]
        self.bits_read = [leaf for leaf in bits if leaf in reads]
        self.bits_written = [leaf for leaf in bits if leaf in writes]
        forms = {
            e: form_of(array) for e, array in (launch.arguments.arrays | dict(regions)).items()
        }
        self.geometries = Geometries(launch, forms, self.floats)
        self._outlines = {leaf: outline(self.device, form) for leaf, form in forms.items()}

    def with_outlines(self, leaves: Sequence[Any]) -> list[Any]:
        """Arguments for a step's leaves: its numbers, and arrays that have only shapes."""
        values = list(leaves)
        for leaf, each in self._outlines.items():
            values[leaf] = each
        return values
