"""`ht.reduce` and `ht.scan` of sums, whose adjoints are far simpler than those of their kernels."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hetero.arrays import creation
from hetero.arrays.array import Array
from hetero.arrays.reductions import scan
from hetero.gradients.steps import TapeStep, Work, Write
from hetero.gradients.sweep import GradientSweep
from hetero.primitives import copying
from hetero.runtime.memory.storage import region_of


class Summation(Work):
    """Leaf 0 gets the sums of leaf 1, in another allocation.

    `summed` has the axes of a reduction. For a scan it is the number of results, 0 or 1, that come
    before the first element's, and are not written.
    """

    arrays, flows = (0, 1), ((0, (1,)),)

    def __init__(self, run: Callable[..., None], summed: tuple[int, ...] | int) -> None:
        self._run, self._summed = run, summed

    def writes_of(self, leaves: Sequence[Any]) -> Mapping[int, Write]:
        return {0: Write(leaves[0], leaves[0].is_whole and self._summed != 1)}

    def repeat(self, leaves: Sequence[Any]) -> None:
        self._run(*leaves)

    def reverse(self, step: TapeStep, sweep: GradientSweep) -> None:
        to, source = step.leaves
        if to.slot not in sweep.shadows:
            return
        taken = Array(sweep.gradient(to))
        if isinstance(self._summed, int):
            taken = taken[self._summed :]
        if sweep.is_varied(source.slot):
            sweep.add(source, region_of(self._spread(taken, source.form[-1])))
        if step.writes[0].is_total or not sweep.is_varied(to.slot):
            del sweep.shadows[to.slot]
        else:
            copying.fill(region_of(taken), 0)

    def _spread(self, taken: Array, shape: tuple[int, ...]) -> Array:
        """Give each element the sum of the gradients of the results that it is in."""
        if isinstance(self._summed, tuple):
            region, kept = region_of(taken), iter(region_of(taken).strides)
            strides = tuple(0 if k in self._summed else next(kept) for k in range(len(shape)))
            return Array(region.like(region.dtype, shape, strides))
        terms = creation.zeros(len(taken) + self._summed, taken.dtype, taken.device)
        scan(taken[::-1], out=terms[: len(taken)][::-1])
        return terms.reshape(shape)
