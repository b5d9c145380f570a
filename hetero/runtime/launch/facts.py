"""What a profile needs to know of a launch."""

import math

from hetero.caching import cached_property
from hetero.runtime.device.devices import Device
from hetero.runtime.launch.launch import Launch


class KernelFacts:
    """Every stub has one, so it keeps no array alive, and analyses nothing until it is asked."""

    def __init__(self, launch: Launch, device: Device) -> None:
        made, arrays = launch.specialisation, launch.arguments.arrays
        self.name, self.device, self.uses_float64 = launch.name, device, made.uses_float64
        self.is_users = launch.is_users
        self._variant, self._count, self._sizes = launch.variant, launch.count, launch.sizes
        self._uses = [
            (
                launch.access_question(leaf),
                arrays[leaf].strides,
                arrays[leaf].dtype.itemsize * ((leaf in made.reads) + (leaf in made.writes)),
            )
            for leaf in launch.given_leaves
        ]

    @cached_property
    def nbytes(self) -> int:
        """An estimate of the bytes that it reads and writes, if each element is moved only once."""
        # A few look-ups in a large table may touch any of its elements, but not all.
        most = self._count * max(1, self._variant.operations.at(self._sizes))
        total = 0
        for question, strides, size in self._uses:
            sides = zip(self._variant.accesses.window(*question), strides, strict=False)
            elements = math.prod(max(stop - start, 0) for (start, stop), step in sides if step)
            total += min(elements, most) * size
        return total
